"""The brief input: what an agent reads in place of a page."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

type Outcome = Literal["kept", "quarantined", "refused", "unsupported", "failed"]


class Wire(BaseModel):
    """An immutable value whose JSON keys are in camelCase."""

    model_config = ConfigDict(
        frozen=True, alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True
    )


class Link(Wire):
    """A link that a reader of the page could see."""

    text: str
    url: str


class Finding(Wire):
    """Something that was removed or noticed: a code and a count, never the page's words."""

    code: str
    count: int


class BriefInput(Wire):
    """One sanitized page. Unless it was kept, it holds none of the page's words and `code` says why."""

    v: Literal[1] = 1
    id: str
    kind: Literal["web-page"] = "web-page"
    url: str | None = None
    final_url: str | None = None
    status: int | None = None
    content_type: str | None = None
    fetched_at: datetime | None = None
    sha256: str | None = None
    outcome: Outcome
    code: str | None = None
    title: str = ""
    body: str = ""
    links: tuple[Link, ...] = ()
    render_required: bool = False
    truncated: bool = False
    findings: tuple[Finding, ...] = ()
    # JSON leaves these out while they are unset.
    offset: int = Field(default=0, exclude_if=lambda value: not value)
    """Where in the page's whole text `body` starts."""
    next_offset: int | None = Field(default=None, exclude_if=lambda value: value is None)
    """Where to read on, if `body` ends before that text does."""
    reason: str | None = Field(default=None, exclude_if=lambda value: value is None)
    """Why there is no text, or other text than was asked for, in Exitgate's own words."""

    def has(self, finding: str) -> bool:
        return any(each.code == finding for each in self.findings)
