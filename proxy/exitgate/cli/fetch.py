"""`exitgate fetch`: URLs to brief inputs."""

from typing import TYPE_CHECKING

from exitgate.cli import research as shared

if TYPE_CHECKING:
    from exitgate.research.api import Research


@shared.researching(shared.Pages)
def fetch(research: "Research", urls: shared.Urls, render: shared.Render = False) -> None:
    """Fetch pages through the gate: one brief input per URL, in order."""
    shared.emit_pages(research.fetch(*urls, render=render))
