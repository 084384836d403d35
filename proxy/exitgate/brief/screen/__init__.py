"""Tells whether a page speaks to a model rather than to its readers.

This is defence in depth: it knows common wordings, and a writer who tries can find another.
"""

from exitgate.brief.screen.concealed import readings
from exitgate.brief.screen.rules import gives_orders

__all__ = ["addresses_model"]


def addresses_model(text: str) -> bool:
    """Whether `text`, or text that is encoded inside it, gives orders to a model that reads it."""
    return any(map(gives_orders, readings(text)))
