"""A model that asks for one shell command, and then says what it printed, in two vendors' formats."""

import json

from exitgate.verify.mocks.origin import Reply

USAGE = {"input_tokens": 10, "output_tokens": 5}


def events(*items):
    text = "".join(f"event: {item['type']}\ndata: {json.dumps(item)}\n\n" for item in items)
    return Reply(text.encode(), headers={"Content-Type": "text/event-stream"})


def as_json(value, status=200):
    return Reply(json.dumps(value).encode(), status, {"Content-Type": "application/json"})


def messages(command):
    def answer(seen):
        request = json.loads(seen.body)
        blocks = [b for m in request["messages"] if isinstance(m["content"], list) for b in m["content"]]
        results = [block["content"] for block in blocks if block["type"] == "tool_result"]
        if results or not request.get("tools"):
            block, reason = {"type": "text", "text": ""}, "end_turn"
            delta = {"type": "text_delta", "text": f"Finished: {results}"}
        else:
            block, reason = {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {}}, "tool_use"
            delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": command})}
        message = {"id": f"msg_{len(results)}", "type": "message", "role": "assistant", "content": []}
        return events(
            {"type": "message_start", "message": message | {"model": request["model"], "usage": USAGE}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": USAGE},
            {"type": "message_stop"},
        )

    return answer


def responses(command):
    def answer(seen):
        if seen.method != "POST":
            return Reply(b"", 426)  # No WebSocket here, so Codex falls back to HTTP.
        items = json.loads(seen.body)["input"]
        if results := [item["output"] for item in items if item.get("type") == "function_call_output"]:
            content = [{"type": "output_text", "text": f"Finished: {results}"}]
            item = {"type": "message", "role": "assistant", "id": "msg_1", "content": content}
        else:
            arguments = json.dumps({"cmd": command, "login": False})
            item = {
                "type": "function_call",
                "call_id": "call_1",
                "name": "exec_command",
                "arguments": arguments,
            }
        return events(
            {"type": "response.created", "response": {"id": "resp_1"}},
            {"type": "response.output_item.done", "item": item},
            {
                "type": "response.completed",
                "response": {"id": "resp_1", "usage": USAGE | {"total_tokens": 15}},
            },
        )

    return answer
