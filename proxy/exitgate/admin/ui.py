"""The page at /ui: its files, and the JSON that it polls. Nothing here changes anything."""

import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from importlib.resources import files

import orjson

from exitgate.admin.overview import Window, overview
from exitgate.admin.recent import MAX_AGE, Recent
from exitgate.admin.reply import Reply, text
from exitgate.admin.stored import StorePanels, meters
from exitgate.audit.filters import Filter
from exitgate.audit.records import Record
from exitgate.config.state import State
from exitgate.errors import ExitgateError
from exitgate.policy.model import Policy

_ASSETS = {
    "/ui": ("index.html", "text/html"),
    "/ui/": ("index.html", "text/html"),
    "/ui/style.css": ("style.css", "text/css"),
    "/ui/app.js": ("app.js", "text/javascript"),
    "/ui/panels.js": ("panels.js", "text/javascript"),
    "/ui/dom.js": ("dom.js", "text/javascript"),
    "/ui/icon.svg": ("icon.svg", "image/svg+xml"),
}
MAX_SEARCH = 200


class Ui:
    """`policy` returns the policy in force. Without it, the page shows no profile's budget."""

    def __init__(
        self, state: State, store_url: str | None, policy: Callable[[], Policy] | None = None
    ) -> None:
        self._recent = Recent(state.audit)
        self._store = StorePanels(state, store_url)
        self._policy: Callable[[], Policy | None] = policy or (lambda: None)

    @staticmethod
    def is_asset(path: str) -> bool:
        """Assets hold no data, so the page can load and ask for the token."""
        return path in _ASSETS

    def answer(self, path: str, query: Mapping[str, str]) -> Reply:
        if path in _ASSETS:
            name, content_type = _ASSETS[path]
            body = files("exitgate.admin").joinpath("static", name).read_bytes()
            return Reply(HTTPStatus.OK, body, f"{content_type}; charset=utf-8")
        routes = {"/ui/overview": self._overview, "/ui/store": self._stored, "/ui/request": self._request}
        if path not in routes:
            return text(HTTPStatus.NOT_FOUND, "Not found.")
        try:
            return Reply(HTTPStatus.OK, orjson.dumps(routes[path](query)), "application/json")
        except ExitgateError as error:
            return text(HTTPStatus.SERVICE_UNAVAILABLE, str(error))

    def _overview(self, query: Mapping[str, str]) -> Record:
        seconds = query.get("range", "")
        window = Window(time.time(), min(max(int(seconds), 60), MAX_AGE) if _is_count(seconds) else 900)
        chosen = {name: [query[name]] if query.get(name) else [] for name in ("client", "decision", "code")}
        where = Filter(
            clients=chosen["client"], decisions=chosen["decision"], codes=chosen["code"], since=window.start
        )
        search = query.get("search", "")[:MAX_SEARCH].strip()
        return overview(self._recent.snapshot(), window, where, search, self._policy())

    def _stored(self, query: Mapping[str, str]) -> Record:
        client, shown = query.get("client"), []
        if client:
            snapshot = self._recent.snapshot()
            if newest := next((r for r in snapshot.requests if r["client"] == client and r["profile"]), None):
                shown = meters(newest, snapshot.grants, self._policy())
        return {"budget": self._store.budget(shown), "briefs": self._store.briefs(client)}

    def _request(self, query: Mapping[str, str]) -> Record:
        found = next((r for r in self._recent.snapshot().requests if r["id"] == query.get("id")), None)
        return {"request": found, "brief": self._store.brief(found["id"]) if found else {}}


def _is_count(value: str) -> bool:
    return value.isdecimal() and len(value) < 10
