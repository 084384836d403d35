"""The policy in a values file of the Helm chart."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from exitgate.config.load import Loader
from exitgate.config.source import Location, PolicyError, Source
from exitgate.config.textfile import read_text
from exitgate.policy.document import Document, Permissions
from exitgate.policy.model import Policy

if TYPE_CHECKING:
    from exitgate.policy.terms import Terms

CHART_DEFAULTS = {"version": "1", "auth": "required"}


def load_from_values(path: Path, allow: Sequence[str] = ()) -> Policy | None:
    """Return None if this is no values file. Files that the policy names are the pod's, and are not read."""
    source = Source(read_text(path), str(path))
    values = source.data
    if not isinstance(values, dict) or values.keys().isdisjoint(("policy", "policyConfigMap", "image")):
        return None
    if not values.keys().isdisjoint(Document.model_fields.keys() - {"sandbox"}):
        return None  # It is a policy with a wrong key.
    if values.get("policyConfigMap"):
        raise source.error(("policyConfigMap",), "the policy is in this ConfigMap: validate its policy.yaml")
    if not isinstance(given := values.get("policy"), dict):
        raise PolicyError(f"{path}: these values of the chart have no `policy`")
    source.descend("policy")
    # To Helm, a key without a value removes the default.
    source.data = {key: value for key, value in (CHART_DEFAULTS | given).items() if value is not None}
    return _WithoutFiles(path, allow, observe=False).load_top(source)


class _WithoutFiles(Loader):
    def _terms(self, section: Permissions, at: Location) -> Iterator["Terms"]:
        return iter(())
