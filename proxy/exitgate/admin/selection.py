"""The filters that a person has set on the page."""

from collections.abc import Mapping

from exitgate.audit.records import Record

MAX_SEARCH = 200
_EXACT = ("client", "host", "decision", "code")
_SEARCHED = ("id", "url", "host", "client", "method", "code", "rule", "grant", "address", "detail", "model")


class Selection:
    """A record passes if it has each chosen value exactly, and each word of the search somewhere."""

    def __init__(self, query: Mapping[str, str]) -> None:
        self.exact = {name: query[name] for name in _EXACT if query.get(name)}
        self.words = query.get("search", "")[:MAX_SEARCH].lower().split()

    def __call__(self, record: Record) -> bool:
        if any(record.get(name) != value for name, value in self.exact.items()):
            return False
        if not self.words:
            return True
        text = " ".join([*filter(None, map(record.get, _SEARCHED)), *record.get("operations", ())]).lower()
        return all(word in text for word in self.words)
