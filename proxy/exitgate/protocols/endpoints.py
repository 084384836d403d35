"""What a request's head says about its protocol. Nothing here loads a reader's library."""

import re
from contextlib import suppress
from typing import Literal, NamedTuple

from exitgate.protocols.message import Message
from exitgate.protocols.operation import Unreadable

type Protocol = Literal["git", "graphql", "mcp", "model", "json"]

MODEL_LIST = re.compile(r"/v1(?:alpha|beta)?(?:/openai)?/models(?:/[^/:]+)?\Z")

_GIT = re.compile(r"/(?:(info/refs|git-upload-pack|git-receive-pack)\Z|(?:info/lfs|gitlab-lfs)/(.+))")
_MODEL = re.compile(
    r"(?:/v1/messages(?P<anthropic>/count_tokens)?"
    r"|(?:/deployments/(?P<deployment>[^/]+))?"
    r"/(?:(?:chat/)?completions|embeddings|responses(?:/compact|(?P<openai>/input_tokens))?)"
    r"|/models/(?P<model>[^/:]+):"
    r"(?:generateContent|streamGenerateContent|embedContent|batchEmbedContents|(?P<gemini>countTokens))"
    r")\Z"
)
_MODEL_IN_ANY_CASE = re.compile(_MODEL.pattern, re.IGNORECASE)


class GitEndpoint(NamedTuple):
    """`repository` is the path before the endpoint, with its `.git` if it has one."""

    repository: str
    name: str
    lfs: bool


class ModelEndpoint(NamedTuple):
    """`model` is the one that the path names. One that only `counts` tokens spends none."""

    model: str | None
    counts: bool


def git_endpoint(path: str) -> GitEndpoint | None:
    match = _GIT.search(path)
    return GitEndpoint(path[: match.start()], match[1] or match[2], bool(match[2])) if match else None


def other_git_spelling(path: str) -> str:
    """Return the path with `.git` added to its repository, or taken off."""
    if not (found := git_endpoint(path)) or found.repository.endswith(".git.git"):
        return path
    name = found.repository
    return (name.removesuffix(".git") if name.endswith(".git") else f"{name}.git") + path[len(name) :]


def model_endpoint(path: str, *, any_case: bool = False) -> ModelEndpoint | None:
    if not (match := (_MODEL_IN_ANY_CASE if any_case else _MODEL).search(path)):
        return None
    counts = any(match.group("anthropic", "openai", "gemini"))
    return ModelEndpoint(match["model"] or match["deployment"], counts)


def could_be(protocol: str, method: str, path: str) -> bool:
    """False if no headers and no body could make a request one of this protocol."""
    if protocol == "git":
        return git_endpoint(path) is not None
    if protocol == "model":
        return bool(model_endpoint(path) if method == "POST" else MODEL_LIST.search(path))
    methods = {"graphql": ("GET", "POST"), "mcp": ("GET", "POST", "DELETE"), "json": ("POST", "PUT", "PATCH")}
    return method in methods[protocol]


def recognise(head: Message) -> Protocol | None:
    """Guess the protocol of a request that no rule has named one for. A guess never admits anything."""
    with suppress(Unreadable):
        path = head.path
        if git_endpoint(path):
            return "git"
        if head.method == "POST" and model_endpoint(path):
            return "model"
        if path.removesuffix("/").endswith(("/graphql", "/graphql.json")):
            return "graphql"
        accepted = head.header("accept")
        handshake = head.method == "POST" and "text/event-stream" in accepted and "json" in accepted
        if handshake or head.header("mcp-protocol-version") or head.header("mcp-session-id"):
            return "mcp"
    return None
