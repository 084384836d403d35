"""The heads of requests and responses: mitmproxy's classes, less two costs that showed in every profile."""

from typing import Any

from mitmproxy import http

# Unless Python runs with -O, mitmproxy checks the type of each field of each message by reflection.
http.MessageData.__post_init__ = lambda self: None  # type: ignore[method-assign]


class Headers(http.Headers):
    """Finds a header in one pass, and a missing one without an exception."""

    def get(self, key: str | bytes, default: Any = None) -> Any:
        wanted = (key if isinstance(key, bytes) else key.encode("utf-8", "surrogateescape")).lower()
        found = [value for name, value in self.fields if name.lower() == wanted]
        return b", ".join(found).decode("utf-8", "surrogateescape") if found else default

    def __contains__(self, key: Any) -> bool:
        return self.get(key) is not None


def quickened[M: (http.Request, http.Response)](message: M) -> M:
    message.data.headers.__class__ = Headers
    return message


def copy_of[M: (http.Request, http.Response)](message: M) -> M:
    """Return a head that addons may change. The layers keep the original, to know how it is framed."""
    twin, data, headers = object.__new__(type(message)), message.data, Headers.__new__(Headers)
    headers.fields = data.headers.fields
    twin.data = object.__new__(type(data))
    twin.data.__dict__.update(data.__dict__, headers=headers)
    return twin
