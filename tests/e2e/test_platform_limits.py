"""Each kind of limit, among the defaults of Istio and Envoy Gateway."""

import json

import pytest

from harness import Feed, Reply, becomes
from harness.budgets import FREE_LOOK, TOKEN_ATTRIBUTES, event, events, remaining, tokens, usage
from harness.configs import fixed, limited, relayed, slots

pytestmark = pytest.mark.parametrize(
    ("platform", "store"),
    [("istio", "shared_data"), ("gateway", "shared_data")],
    indirect=True,
    scope="module",
)

MODEL = {
    "attributes": TOKEN_ATTRIBUTES | {"most": {"body": "/max_tokens"}},
    "limits": [tokens(1000, "token_bucket"), slots(1, "slots", overrides=FREE_LOOK)],
    "report": {"upstream_header": "x-decision"},
}
# Larger than Envoy Gateway's buffers.
PROMPT = {"json": {"prompt": "x" * 100_000, "max_tokens": 700}, "headers": {"accept-encoding": "gzip"}}


@pytest.mark.parametrize(("ending", "left"), [("last_chunk", 970), ("hang_up", 300)])
def test_a_stream_holds_its_slot_and_is_settled(proxy, platform, upstream, ending, left):
    upstream.script(events(feed := Feed()))
    api = proxy(MODEL, **platform)
    call = api.start("POST", **PROMPT)
    feed.send(chunk := event() * 3000 + event(30))
    assert call.read(len(chunk)) == chunk
    assert api.get().json()["violated-policies"] == ["slots"]
    if ending == "hang_up":
        call.hang_up()
    else:
        feed.end()
        assert call.response().complete
    becomes(lambda: remaining(api), {"tokens": left, "slots": 1})


@pytest.mark.parametrize("rule", [{}, relayed()], ids=["plain", "relayed"])
def test_the_upstream_gets_the_filters_headers_and_its_use_is_settled(proxy, platform, upstream, rule):
    upstream.script(Reply(body=usage(30)))
    api = proxy(MODEL | rule, **platform)
    assert api.post(key="k", **PROMPT).body == usage(30)
    [run] = upstream.runs()
    assert run.headers["accept-encoding"] == "identity"
    told = json.loads(run.headers["x-decision"])["limits"]
    assert {it["name"]: it["remaining"] for it in told} == {"tokens": 300, "slots": 0}
    becomes(lambda: remaining(api), {"tokens": 970, "slots": 1})


def test_a_spent_month_has_its_own_error_and_then_a_ban(proxy, platform):
    ban, error = {"after": 2, "within": "1h", "for": "1h"}, {"status": 402}
    plan = fixed(1, window="1mo", by=["ip"], ban=ban, error=error, headers={"x-left": "{remaining}"})
    api = proxy({"limits": [plan]}, **platform)
    responses = [api.get() for _ in range(4)]
    assert [it.problem for it in responses] == [(200, None), *[(402, "rate-limited")] * 2, (429, "banned")]
    assert {it.headers["x-left"] for it in responses} == {"0"}


def test_the_upstreams_retry_after_starts_a_pause(proxy, platform, upstream):
    upstream.script(Reply(status=429, headers={"retry-after": "100"}))
    api = proxy(limited(9, pause_on=[429]), **platform)
    assert [api.get().problem for _ in range(2)] == [(429, None), (429, "rate-limited")]
    assert upstream.count() == 1
