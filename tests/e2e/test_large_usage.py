"""Reading the use of a large answer or a long stream takes constant memory, and delays no chunk."""

import json

import pytest

from harness import Feed, Reply, becomes
from harness.budgets import TOKEN_ATTRIBUTES, event, remaining, tokens

MIB = 1 << 20


def large_answer():
    """100 MB of JSON: one endless string, and then small objects that hold the same names as the use."""
    yield b'{"text": "'
    yield from [b"word \\n " * 12_500] * 500
    yield b'", "choices": ['
    choice = json.dumps({"usage": {"total_tokens": 999}, "text": "x" * 54}).encode() + b", "
    yield from [choice * (100_000 // len(choice)) + b" " * (100_000 % len(choice))] * 500
    yield from (b'null], "usage": {"total_', b'tokens": 4', b"2}}")


def long_stream():
    """Half a million events, of which the first thousand come one by one. Each has a running total."""
    yield from (event(n % 40) for n in range(1000))
    yield from [event(41) * 1000] * 500
    yield from (event(42), b"data: [DONE]\n\n")


@pytest.mark.parametrize(
    ("chunks", "content_type"),
    [(large_answer, "application/json"), (long_stream, "text/event-stream")],
    ids=["100_mb_answer", "long_stream"],
)
def test_reading_the_usage_takes_constant_memory_and_delays_no_chunk(proxy, upstream, chunks, content_type):
    upstream.script(Reply(content_type=content_type, feed=(feed := Feed())))
    api = proxy({"attributes": TOKEN_ATTRIBUTES, "limits": [tokens(1000)]}, workers=1, route_timeout="0s")
    call, lowest, size, growth = api.start("POST", "/?most=700"), api.rss(), 0, 0
    # In lock step: if the filter held any byte back, the next chunk would never be sent.
    for n, chunk in enumerate(chunks()):
        feed.send(chunk)
        assert call.read(len(chunk)) == chunk
        size += len(chunk)
        if n % 50 == 0:
            # Envoy is still giving back what it needed to start, which must not hide any growth.
            lowest = min(lowest, rss := api.rss())
            growth = max(growth, rss - lowest)
    feed.end()
    assert call.response().complete
    becomes(lambda: remaining(api), {"tokens": 1000 - 42})
    print(f"{size:,} bytes in {n + 1:,} chunks grew Envoy by at most {growth / MIB:.1f} MiB")
    assert growth < 8 * MIB
