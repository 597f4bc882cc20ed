"""The responses of a language model, in the two styles of envoy/examples/llm*.json."""

import json

from .bootstrap import Json
from .script import Reply

WORDS = ("Hello", " there")
_CHAT = {"id": "chatcmpl-1", "created": 1, "model": "large"}
_MESSAGE = {"id": "msg_1", "type": "message", "role": "assistant", "model": "large", "stop_sequence": None}


def _whole(document: Json) -> Reply:
    return Reply(body=json.dumps(document).encode())


def _stream(events: list[str]) -> Reply:
    body = "".join(f"{event}\n\n" for event in events).encode()
    return Reply(body=body, content_type="text/event-stream; charset=utf-8", chunked=True)


def _usage(total: int) -> Json:
    return {"prompt_tokens": 1, "completion_tokens": total - 1, "total_tokens": total}


def completion(total: int) -> Reply:
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": "".join(WORDS)},
        "finish_reason": "stop",
    }
    return _whole(_CHAT | {"object": "chat.completion", "choices": [choice], "usage": _usage(total)})


def completion_stream(total: int | None) -> Reply:
    """With no `total`, it is the stream of a client that did not ask for its usage."""
    chunks: list[Json] = [{"choices": [{"index": 0, "delta": {"content": word}}]} for word in WORDS]
    if total is not None:
        chunks = [*(chunk | {"usage": None} for chunk in chunks), {"choices": [], "usage": _usage(total)}]
    documents = [json.dumps(_CHAT | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
    return _stream([f"data: {data}" for data in (*documents, "[DONE]")])


def message(input_tokens: int, output_tokens: int) -> Reply:
    usage = {"input_tokens": input_tokens, "output_tokens": output_tokens}
    content = [{"type": "text", "text": "".join(WORDS)}]
    return _whole(_MESSAGE | {"content": content, "stop_reason": "end_turn", "usage": usage})


def message_stream(input_tokens: int, *output_totals: int) -> Reply:
    usage = {"input_tokens": input_tokens, "output_tokens": 1}
    texts = [{"type": "text_delta", "text": word} for word in WORDS]
    stop = {"stop_reason": "end_turn", "stop_sequence": None}
    events: list[Json] = [
        {"type": "message_start", "message": _MESSAGE | {"content": [], "stop_reason": None, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "ping"},
        *({"type": "content_block_delta", "index": 0, "delta": text} for text in texts),
        {"type": "content_block_stop", "index": 0},
        *({"type": "message_delta", "delta": stop, "usage": {"output_tokens": n}} for n in output_totals),
        {"type": "message_stop"},
    ]
    return _stream([f"event: {event['type']}\ndata: {json.dumps(event)}" for event in events])
