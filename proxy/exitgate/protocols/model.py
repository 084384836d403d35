"""Requests to model APIs in the shapes of Anthropic, OpenAI and Gemini.

The actions are `call MODEL`, `count MODEL`, `list` and `remote_fetch WHAT`. Vendors add hosted tools and new
places for a URL all the time. So the whole body is walked, and any tool that is not known to stay off the
network counts as a remote fetch, as does any URL outside the places that hold the client's own data.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from exitgate.protocols import strict_json
from exitgate.protocols.endpoints import MODEL_LIST, model_endpoint
from exitgate.protocols.message import Message, fold
from exitgate.protocols.operation import Operation, Reading, Unreadable, checked_name

_OFFLINE_TOOL = re.compile(
    r"function|custom|namespace|local_shell|apply_patch|computer|computer_use_preview|tool_search|clock"
    r"|tool_reference|tool_definition|tool_search_tool_(?:bm25|regex)(?:_[0-9]{8})?"
    r"|(?:bash|text_editor|computer|computer_toolset|memory|advisor|wait)_[0-9]{8}"
)
_SEARCHING_MODEL = re.compile(r"(?:^|[-/:])(?:search|research|online|sonar)(?:$|[-:])", re.IGNORECASE)
_UPLOADED = re.compile(r"data:|(?:https://generativelanguage\.googleapis\.com/v1\w*/)?files/[a-z0-9-]+\Z")
_URL = re.compile(r"\s*[A-Za-z][A-Za-z0-9+.-]{0,30}:/")

# The names below are folded, since Gemini takes each in two spellings.
_OFFLINE_GEMINI_TOOLS = ("functiondeclarations", "computeruse")
_FETCHING_OPTION = re.compile(r"search|\A(?:mcpservers|datasources|plugins)\Z")
# Vendors that copy an API take a URL in these, where the original takes only base64 or an id.
_MEDIA = {"data", "filedata", "fileid", "image", "images", "audio", "video", "videos"}
_STORED_SETTINGS = {
    "prompt",
    "cachedcontent",
    "container",
}  # They may hold tools that the request does not show.
_SCHEMAS = {"inputschema", "outputschema", "parameters", "parametersjsonschema", "schema", "jsonschema"}
_DATA = _SCHEMAS | {"responseschema", "responsejsonschema", "functiondeclarations", "inputexamples"}
_DATA |= {"metadata", "labels", "logitbias", "args", "arguments", "response", "citations", "annotations"}
_DATA |= {"clientmetadata"}
# Each is a key and its parent, under which a request repeats what a tool has already done.
_PAST_ACTIONS = {("url", "action"), ("env", "action"), ("url", "sources")}
_TOOL_USES = ("tool_use", "server_tool_use", "mcp_tool_use")
_PAST_RESULTS = ("web_search_result", "web_fetch_result")
_OUTPUT_LIMITS = {"maxtokens", "maxcompletiontokens", "maxoutputtokens"}

_fold = lru_cache(maxsize=512)(fold)


def read(message: Message) -> Reading:
    if message.method == "GET" and MODEL_LIST.search(message.path):
        message.expect("GET")
        return Reading([Operation("model", "list")])
    if not (endpoint := model_endpoint(message.path)):
        raise Unreadable("its path is not that of a call to a model")
    message.expect("POST")
    message.expect_type("application/json")
    size = len(data := message.read(strict_json.MAX_BYTES))
    body = strict_json.members(strict_json.parse(data), "model")
    _check_parameters(message)
    if not endpoint.model:
        checked_name(body.get("model"), "model")
    walk = _Walk()
    walk.visit(body)
    # The path's model or else the body's comes first, as the one that the log names.
    named = [endpoint.model or body["model"], *walk.models]
    models = dict.fromkeys(checked_name(name, "model").removeprefix("models/") for name in named)
    fetches = [checked_name(what, "tool") for what in walk.fetches] + list(
        filter(_SEARCHING_MODEL.search, models)
    )
    operations = [Operation("model", "count" if endpoint.counts else "call", name) for name in models]
    operations += [Operation("model", "remote_fetch", what) for what in dict.fromkeys(fetches)]
    return Reading(operations, decoded_bytes=size, max_output=walk.max_output)


def _check_parameters(message: Message) -> None:
    """Google's APIs take any field of a request from its URL as well, and can be told to leave out usage."""
    for name in message.parameters():
        if name not in ("beta", "alt", "$alt", "key", "api-version"):
            raise Unreadable(f"its URL has the unknown parameter {name[:40]!r}")
    if message.header("x-goog-fieldmask"):
        raise Unreadable("it asks for only a part of the answer")


class _Walk:
    def __init__(self) -> None:
        self.models: list[object] = []
        self.fetches: list[object] = []
        self.max_output: int | None = None

    def visit(self, value: object, parent: str = "") -> None:
        """`parent` is the folded key that `value` is under, through any lists."""
        if isinstance(value, list):
            for item in value:
                self.visit(item, parent)
        elif isinstance(value, dict):
            self._visit_object(value, parent)
        elif isinstance(value, str):
            self._visit_text(value, parent)
        elif parent in _OUTPUT_LIMITS and isinstance(value, int):
            self.max_output = max(self.max_output or 0, value)

    def _visit_text(self, text: str, key: str) -> None:
        if key in ("model", "models", "fallbacks"):
            self.models.append(text)
        elif key in ("tools", "tool"):
            self.fetches.append(text)
        elif _is_link(key, text):
            self.fetches.append("url")

    def _visit_object(self, node: dict[str, Any], parent: str) -> None:
        members = {_fold(key) if len(key) < 64 else fold(key): value for key, value in node.items()}
        if len(members) < len(node) or "\0" in "".join(node) or ("type" in members) != ("type" in node):
            raise Unreadable("a key in its body could be taken for another")
        kind = members.get("type")
        if parent in ("tools", "tool", "definition"):
            self.fetches += _hosted(node)
        if parent in ("", "generatecontentrequest"):
            self.fetches += _fetching_options(node)
        for key, value in members.items():
            own_input = key == "input" and parent == "content" and kind in _TOOL_USES
            own_text = key == "data" and parent == "source" and kind == "text"
            past_url = key == "url" and parent == "content" and kind in _PAST_RESULTS
            if not (key in _DATA or own_input or own_text or past_url or (key, parent) in _PAST_ACTIONS):
                self.visit(value, key)


def _is_link(key: str, text: str) -> bool:
    if key in _MEDIA:
        return bool(_URL.match(text))
    return key.endswith(("url", "uri", "urls", "uris")) and not _UPLOADED.match(text)


def _hosted(tool: dict[str, Any]) -> Iterator[object]:
    kind = tool.get("type")
    if kind is None and "name" not in tool:
        # Gemini names a tool by its key.
        yield from (k for k, v in tool.items() if v is not None and fold(k) not in _OFFLINE_GEMINI_TOOLS)
    elif kind == "shell":
        if tool.get("environment") not in (None, {"type": "local"}):
            yield kind
    elif kind is not None and not (isinstance(kind, str) and _OFFLINE_TOOL.fullmatch(kind)):
        yield kind
    else:
        # A gateway that translates for Gemini passes such keys on.
        yield from (key for key in tool if re.search("search|retrieval|urlcontext|maps|mcp", fold(key)))


def _fetching_options(body: dict[str, Any]) -> Iterator[str]:
    for key, value in body.items():
        name = fold(key)
        text_prompt = name == "prompt" and not isinstance(value, dict)
        fetches = name in _STORED_SETTINGS or _FETCHING_OPTION.search(name)
        if fetches and value not in (None, []) and value is not False and not text_prompt:
            yield key
