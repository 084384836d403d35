import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exitgate.protocols import model, tokens
from exitgate.protocols.operation import Unreadable
from tests.support.messages import message, said, seeded

ANTHROPIC, CHAT, RESPONSES = "/v1/messages?beta=true", "/v1/chat/completions", "/v1/responses"
GEMINI = "/v1beta/models/small:streamGenerateContent?alt=sse"
URL = "https://other.test/a"


def read(path, body):
    return said(model.read(message({"model": "small"} | body, path)).operations)


def saying(*blocks, key="messages"):
    return {key: [{"role": "user", "content": list(blocks)}]}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (ANTHROPIC, {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
        (ANTHROPIC, {"tools": [{"type": "a_tool_of_next_year"}]}),
        (ANTHROPIC, {"Tools": [{"type": "web_fetch_20250910"}]}),
        (ANTHROPIC, {"mcp_servers": [{"name": "a"}]}),
        (ANTHROPIC, saying({"type": "tool_result", "content": [{"source": {"type": "url", "url": URL}}]})),
        (
            ANTHROPIC,
            saying({"tool": {"type": "tool_definition", "definition": {"type": "web_fetch_20250910"}}}),
        ),
        ("/v1/messages/count_tokens", saying({"type": "document", "source": {"type": "url", "url": URL}})),
        (CHAT, {"web_search_options": {}}),
        (CHAT, {"model": "gpt-4o-search-preview"}),
        (CHAT, saying({"type": "image_url", "image_url": {"url": URL, "type": "web_search_result"}})),
        (CHAT, saying({"type": "file", "file": {"file_data": URL}})),
        (CHAT, {"enable_search": True}),
        (CHAT, saying({"type": "input_audio", "input_audio": {"data": URL}})),
        (CHAT, saying({"type": "video", "video": [URL]})),
        ("/v1/embeddings", {"input": [{"image": URL}]}),
        (RESPONSES, {"tools": [{"type": "mcp", "connector_id": "a"}]}),
        (RESPONSES, {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}),
        (RESPONSES, {"input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]}),
        (RESPONSES, {"prompt": {"id": "stored"}}),
        (RESPONSES, {"type": "tool_use"} | saying({"type": "input_file", "file_url": URL}, key="input")),
        (GEMINI, {"tools": [{"functionDeclarations": [], "google_search": {}}]}),
        (GEMINI, {"tools": {"urlContext": {}}}),
        (GEMINI, {"contents": {"parts": {"file_data": {"file_uri": URL}}}}),
        (GEMINI, {"contents": [{"parts": [{"fileData": {"fileUri": "gs://bucket/a"}}]}]}),
    ],
)
def test_a_remote_fetch_is_found(path, body):
    assert any(each.startswith("model remote_fetch ") for each in read(path, body))


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (ANTHROPIC, {"tools": [{"name": "web_search", "input_schema": {"url": URL, "-a": 1, "-A": 1}}]}),
        (ANTHROPIC, {"tools": [{"type": "bash_20250124", "name": "bash"}], "mcp_servers": []}),
        (ANTHROPIC, saying({"type": "tool_use", "input": {"url": URL, "model": "big", "tools": ["a"]}})),
        (ANTHROPIC, saying({"type": "text", "text": URL, "citations": [{"url": URL}]})),
        (CHAT, {"tools": [{"type": "function", "function": {"name": "a", "parameters": {"url": URL}}}]}),
        (CHAT, saying({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}})),
        (CHAT, {"enable_search": False} | saying({"input_audio": {"data": "data:audio/wav;base64,AA//"}})),
        (ANTHROPIC, saying({"type": "document", "source": {"type": "text", "data": f"{URL} is down."}})),
        (
            RESPONSES,
            {"input": [{"type": "local_shell_call", "action": {"env": {"MODEL": "big", "URL": URL}}}]},
        ),
        (RESPONSES, {"client_metadata": {"repository_url": URL}}),
        (RESPONSES, {"input": URL, "tools": [{"type": "shell"}], "metadata": {"url": URL}}),
        (GEMINI, {"tools": [{"function_declarations": [{"name": "a"}]}], "model": "models/small"}),
        (GEMINI, {"contents": [{"parts": [{"functionResponse": {"response": {"url": URL}}}]}]}),
        (GEMINI, {"contents": {"fileUri": "https://generativelanguage.googleapis.com/v1beta/files/a1"}}),
    ],
)
def test_the_clients_own_tools_and_data_are_not(path, body):
    assert read(path, body) == ["model call small"]


@seeded
@given(st.lists(st.sampled_from(["content", "input", "output", "parts", "source", "new", None]), max_size=8))
def test_a_url_is_found_at_any_depth(steps):
    node = {"image_url": URL}
    for step in steps:
        node = {step: node} if step else [{"text": "a"}, node]
    assert read(RESPONSES, {"input": node}) == ["model call small", "model remote_fetch url"]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (ANTHROPIC, {"fallbacks": [{"model": "big"}]}),
        (ANTHROPIC, {"tools": [{"type": "advisor_20260301", "model": "big"}]}),
        (CHAT, {"models": ["big"]}),
        ("/openai/deployments/big/chat/completions?api-version=1", {}),
        ("/v1beta/models/big:generateContent", {}),
    ],
)
def test_every_model_that_is_named_counts(path, body):
    assert sorted(read(path, body)) == ["model call big", "model call small"]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, {"model": None}),
        (CHAT, {"Model": "big"}),
        (CHAT, {"tools": [{"type": {}}]}),
        (CHAT + "?model=big", {}),
        (CHAT, {"tools": [{"type": "function", "Type": "web_search"}]}),
        (GEMINI + "&fields=candidates", {}),
        (GEMINI, {"contents": {"fileData": {}, "file_data": {}}}),
        ("/v1/messages/batches", {}),
        ("/v1/files", {}),
    ],
)
def test_what_is_refused(path, body):
    with pytest.raises(Unreadable):
        read(path, body)


def events(*parts):
    return "".join(f"event: a\r\ndata: {json.dumps(part)}\r\n\r\n" for part in parts).encode()


START = {"message": {"usage": {"input_tokens": 4, "cache_read_input_tokens": 7, "output_tokens": 1}}}
TEXT = {"delta": {"text": '"usage": {"output_tokens": 99999999999}!'}}
OPENAI = {"prompt_tokens": 11, "completion_tokens": 22, "prompt_tokens_details": {"cached_tokens": 5}}
GOOGLE = {"promptTokenCount": 11, "candidatesTokenCount": 20, "thoughtsTokenCount": 2}
ANSWERS = [
    events(START, TEXT, {"usage": {"output_tokens": 22}}),
    events(TEXT | {"usage": None}, {"usage": OPENAI}) + b"data: [DONE]\n\n",
    events(TEXT, {"response": {"usage": {"input_tokens": 11, "output_tokens": 22}}}),
    events({"usageMetadata": {"promptTokenCount": 11}}, TEXT | {"usageMetadata": GOOGLE}),
    json.dumps([TEXT, {"usageMetadata": GOOGLE}], indent=2).encode(),
    json.dumps({"content": [{"input": {"usage": {"input_tokens": 999}}}], "usage": OPENAI}).encode(),
]


def count(answer, size=1 << 20, whole=True):
    counter = tokens.TokenCounter(400, 500, event_stream=answer.startswith(b"event"))
    for at in range(0, len(answer), size):
        counter.feed(answer[at : at + size])
    return counter.finish(whole=whole)


@seeded
@given(st.sampled_from(ANSWERS), st.integers(1, 200))
def test_the_vendors_count_is_taken_however_the_answer_arrives(answer, size):
    assert count(answer, size) == (11, 22)


@seeded
@given(st.sampled_from(ANSWERS), st.integers(0, 300))
def test_no_answer_that_is_cut_off_is_free(answer, end):
    assert min(count(answer[:end], whole=False)) > 0


def test_what_is_not_reported_is_estimated():
    assert count(events(TEXT, TEXT)) == (100, 20)
    assert count(events(START, TEXT), whole=False) == (11, 11)
    assert count(b"", whole=False) == count(b'{"background": true, "usage": null}') == (100, 500)
    assert count(json.dumps({"usage": {"input_tokens": -5, "output_tokens": "0"}} | TEXT).encode()) == (
        100,
        10,
    )
    assert count(b'{"data": [], "usage": {"prompt_tokens": 8}}') == (8, 0)


def test_the_usage_of_a_very_long_answer_is_found_at_its_end(monkeypatch):
    monkeypatch.setattr(tokens, "MAX_PARSED_BYTES", 300)
    answer = {"text": "é" * 1000, "usage": OPENAI}
    assert count(json.dumps(answer).encode(), 64) == count(events({"response": answer}), 64) == (11, 22)
