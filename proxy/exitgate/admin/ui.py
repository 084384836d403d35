"""The page at /ui: its files, the JSON that it polls, and the answers that it gives."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from http import HTTPStatus
from importlib.resources import files

import orjson
from cachetools import TTLCache, cached

from exitgate.admin import history
from exitgate.admin.overview import ROWS, Window, overview
from exitgate.admin.recent import MAX_AGE, Recent
from exitgate.admin.reply import Reply, text
from exitgate.admin.selection import Selection
from exitgate.admin.stored import StorePanels, meters
from exitgate.audit.records import Record
from exitgate.config.state import State
from exitgate.errors import ExitgateError
from exitgate.policy.model import Policy
from exitgate.store.approvals import Choice, NotWaiting
from exitgate.text.printable import printable_lines

_ASSETS = {
    "/ui": ("index.html", "text/html"),
    "/ui/": ("index.html", "text/html"),
    "/ui/style.css": ("style.css", "text/css"),
    "/ui/icon.svg": ("icon.svg", "image/svg+xml"),
    **{
        f"/ui/{name}.js": (f"{name}.js", "text/javascript")
        for name in ("app", "approvals", "dom", "panels", "requests", "server")
    },
}
_CHOICES: dict[str, Choice] = {"once": "once", "client": "client", "reject": "reject"}


class Ui:
    """`policy` returns the policy in force. Without it, the page shows no profile's budget.

    `faults` returns what could not be reloaded, and `proxy` is the URL that clients use.
    """

    def __init__(
        self,
        state: State,
        store_url: str | None,
        policy: Callable[[], Policy] | None = None,
        *,
        faults: Callable[[], Sequence[str]] = lambda: (),
        proxy: str | None = None,
    ) -> None:
        self._log = state.audit
        self._recent = Recent(state.audit)
        self._store = StorePanels(state, store_url)
        self._policy: Callable[[], Policy | None] = policy or (lambda: None)
        self._faults = faults
        self._proxy = proxy
        # The page polls, and a search of the whole log is too slow to repeat each time.
        self._find_older = cached(TTLCache(256, ttl=60), lock=threading.Lock())(self._search_log)

    @staticmethod
    def is_asset(path: str) -> bool:
        """Assets hold no data, so the page can load and ask for the token."""
        return path in _ASSETS

    def answer(self, path: str, query: Mapping[str, str]) -> Reply:
        if path in _ASSETS:
            name, content_type = _ASSETS[path]
            body = files("exitgate.admin").joinpath("static", name).read_bytes()
            return Reply(HTTPStatus.OK, body, f"{content_type}; charset=utf-8")
        routes: dict[str, Callable[[Mapping[str, str]], Record]] = {
            "/ui/overview": self._overview,
            "/ui/older": self._older,
            "/ui/store": self._stored,
            "/ui/request": self._request,
            "/ui/approvals": lambda _: self._store.approvals(),
        }
        if path not in routes:
            return text(HTTPStatus.NOT_FOUND, "Not found.")
        return _json(lambda: routes[path](query))

    def give_answer(self, query: Mapping[str, str], by: str) -> Reply:
        if not (choice := _CHOICES.get(query.get("choice", ""))):
            return text(HTTPStatus.BAD_REQUEST, "The choice is once, client or reject.")
        return _json(lambda: self._store.answer(query.get("id", "")[:64], choice, by))

    def _overview(self, query: Mapping[str, str]) -> Record:
        seconds = query.get("range", "")
        window = Window(time.time(), min(max(int(seconds), 60), MAX_AGE) if _is_count(seconds) else 900)
        gate = {"proxy": self._proxy, "faults": [printable_lines(fault) for fault in self._faults()]}
        return overview(self._recent.snapshot(), window, Selection(query), self._policy()) | gate

    def _older(self, query: Mapping[str, str]) -> Record:
        chosen, before = Selection(query), query.get("before") or "~"
        words = [*chosen.exact.values(), *chosen.words]
        found = history.newest(self._log, ROWS + 1, chosen, before=before, holds=words)
        return {"requests": found[:ROWS], "more": len(found) > ROWS}

    def _stored(self, query: Mapping[str, str]) -> Record:
        client, shown = query.get("client"), []
        if client and (newest := self._find("client", client)):
            shown = meters(newest, self._recent.snapshot().grants, self._policy())
        return {
            "budget": self._store.budget(shown),
            "briefs": self._store.briefs(client),
            "untrusted": self._store.untrusted(client),
        }

    def _request(self, query: Mapping[str, str]) -> Record:
        found = self._find("id", query["id"]) if query.get("id") else None
        return {"request": found, "brief": self._store.brief(found["id"]) if found else {}}

    def _find(self, name: str, value: str) -> Record | None:
        """Return the newest request with this value."""
        held = next(filter(_has(name, value), self._recent.snapshot().requests), None)
        return held or self._find_older(name, value)

    def _search_log(self, name: str, value: str) -> Record | None:
        return next(iter(history.newest(self._log, 1, _has(name, value), holds=[value])), None)


def _has(name: str, value: str) -> Callable[[Record], bool]:
    """A client is known by a request that got as far as its profile."""
    return lambda request: request[name] == value and (name != "client" or request["profile"] is not None)


def _json(make: Callable[[], Record]) -> Reply:
    try:
        return Reply(HTTPStatus.OK, orjson.dumps(make()), "application/json")
    except NotWaiting as error:
        return text(HTTPStatus.CONFLICT, str(error))
    except ExitgateError as error:
        return text(HTTPStatus.SERVICE_UNAVAILABLE, str(error))


def _is_count(value: str) -> bool:
    return value.isdecimal() and len(value) < 10
