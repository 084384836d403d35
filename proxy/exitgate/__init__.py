"""An egress proxy for AI agents.

The names in `__all__` are the public Python API. Everything else may change in any release.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from exitgate.brief.convert import convert
    from exitgate.brief.model import BriefInput
    from exitgate.errors import ExitgateError
    from exitgate.launch.issuer import Grant, Issuer, revoke
    from exitgate.research.api import Research
    from exitgate.research.brand import Brand
    from exitgate.research.search import Search
    from exitgate.research.summary.model import Brief

__all__ = [
    "Brand",
    "Brief",
    "BriefInput",
    "ExitgateError",
    "Grant",
    "Issuer",
    "Research",
    "Search",
    "convert",
    "revoke",
]

# Each name is imported on first use, so that the gate's process never loads a parser.
_HOMES = {
    "Brand": "research.brand",
    "Brief": "research.summary.model",
    "BriefInput": "brief.model",
    "ExitgateError": "errors",
    "Grant": "launch.issuer",
    "Issuer": "launch.issuer",
    "Research": "research.api",
    "Search": "research.search",
    "convert": "brief.convert",
    "revoke": "launch.issuer",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'exitgate' has no attribute {name!r}")
    return getattr(importlib.import_module(f"exitgate.{_HOMES[name]}"), name)
