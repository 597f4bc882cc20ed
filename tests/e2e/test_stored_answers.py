"""When Redis is asked for a stored answer, and what becomes of one that is too large or damaged."""

import os

import pytest

from harness import Reply, Request, eventually, start_all
from harness.configs import keyed, limit, limited
from harness.scenarios import in_progress, wait_for_open_requests

MB = 1_000_000
NOT_KEPT = (410, "idempotency-response-unavailable")
# The fingerprint, no prefix, the status 200 and no Location.
RECEIPT_SIZE = 36


@pytest.fixture(scope="module")
def store(server):
    return server.store()


@pytest.fixture
def record(server, namespace):
    def the_only_one():
        [key] = server.client.keys(f"onceward:{namespace}:k:*")
        return key

    return the_only_one


def bytes_sent(server):
    return server.client.info("stats")["total_net_output_bytes"]


def drop_checksum(server, record):
    """Makes it a record of a release that wrote none."""
    server.client.hset(record, "receipt", server.client.hget(record, "receipt")[:RECEIPT_SIZE])


def test_a_retry_that_is_refused_does_not_fetch_the_answer(proxy, server, upstream):
    upstream.script(Reply(size=MB))
    api = proxy(keyed() | limited(5, count_retries=True))
    first, before = api.post(key="k"), bytes_sent(server)
    assert api.post(key="k", body=b"another").status == 422
    retries = api.flood([Request("POST", key="k")] * 300)
    assert sum(retry.replays(first) for retry in retries) == 3
    assert sum(retry.status == 429 for retry in retries) == 297
    assert bytes_sent(server) - before < 4 * MB


def test_a_small_answer_comes_with_the_claim(proxy, server, upstream):
    upstream.script(Reply(size=16_000))
    api = proxy(keyed())
    first, before = api.post(key="k"), server.script_calls()
    assert api.post(key="k").replays(first)
    assert server.script_calls() - before == 1


def test_a_retry_pays_once_and_before_it_waits(proxy, upstream):
    api = proxy(keyed(wait="25s") | limited(3, count_retries=True))
    with in_progress(api, upstream, key="k") as call:
        retries = start_all([api], [Request("POST", key="k")] * 6)
        eventually(lambda: api.log().count("onceward.rate-limited") == 4, "four refusals")
    first, responses = call.response(), [retry.response() for retry in retries]
    assert sum(response.replays(first) for response in responses) == 2


def test_a_waiting_retry_that_gets_to_run_pays_each_limit_once(proxy, upstream):
    api = proxy(keyed(wait="25s") | {"limits": [limit(5, "all", count_retries=True), limit(5, "runs")]})
    with in_progress(api, upstream, Reply(status=500), key="k") as call:
        retry = api.start("POST", key="k")
        # An invalid key is refused with the limits' headers, and charged to none.
        eventually(lambda: "r=3" in api.post(key="x" * 5000).headers["ratelimit"], "the retry's charge")
    assert call.response().status == 500
    response = retry.response()
    assert (response.status, response.headers["ratelimit"].count("r=3")) == (200, 2)


def test_a_body_that_a_limit_read_before_the_wait_is_still_compared(proxy, upstream):
    by_body = {"attributes": {"to": {"body": "/to"}}} | limited(9, by=["to"], count_retries=True)
    api = proxy(keyed(wait="25s") | by_body)
    with in_progress(api, upstream, key="k", json={"to": "ann"}) as call:
        same, other = (api.start("POST", key="k", json={"to": to}) for to in ("ann", "bob"))
        wait_for_open_requests(api, 3)
    assert same.response().replays(call.response())
    assert other.response().problem == (422, "idempotency-key-reused")


def test_large_answers_that_are_fetched_together_all_arrive(proxy, upstream):
    upstream.script(Reply(size=9 * MB))
    api = proxy(keyed(max_response="16MiB") | {"max_buffered": "128MiB"})
    first = api.post(key="k")
    assert all(retry.replays(first) for retry in api.flood([Request("POST", key="k")] * 8))


def test_an_answer_that_no_callout_can_carry_is_unavailable(proxy, server, upstream, record):
    upstream.script(Reply(size=40 * MB))
    api = proxy(keyed(max_response="48MiB"))
    assert len(api.post(key="k").body) == 40 * MB
    assert api.post(key="k").problem == NOT_KEPT
    assert not server.client.hexists(record(), "answer")
    # As an earlier release stored it.
    server.client.hset(record(), "answer", bytes(40 * MB))
    assert api.post(key="k").problem == NOT_KEPT
    assert upstream.count() == 1


@pytest.mark.parametrize("size", [100, 100_000])
def test_a_damaged_answer_is_never_replayed(proxy, server, upstream, record, size):
    upstream.script(Reply(size=size))
    api = proxy(keyed(on_store_failure="allow"))
    first = api.post(key="k")
    answer = server.client.hget(record(), "answer")
    for damaged in (
        answer[:-1],
        answer + b"x",
        answer[:-1] + bytes([answer[-1] ^ 1]),
        b"\0" + os.urandom(size),
    ):
        server.client.hset(record(), "answer", damaged)
        assert api.post(key="k").problem == NOT_KEPT

    drop_checksum(server, record())
    server.client.hset(record(), "answer", b"\x02\x93\xf1\x01\n\0garbage")
    assert api.post(key="k").problem == NOT_KEPT
    server.client.hset(record(), "answer", answer)
    assert api.post(key="k").replays(first)

    server.client.hset(record(), "receipt", b"short")
    assert api.post(key="k").status == 410
    assert upstream.count() == 1


def test_a_user_who_may_not_measure_an_answer_still_gets_it(proxy, server, upstream):
    upstream.script(Reply(size=100_000))
    api = proxy(keyed())
    server.client.execute_command("acl", "setuser", "default", "-hstrlen")
    try:
        first = api.post(key="k")
        assert api.post(key="k").replays(first)
    finally:
        server.client.execute_command("acl", "setuser", "default", "+hstrlen")


def test_only_a_key_stores_cookies_and_only_the_listed_ones(proxy, server, upstream, namespace):
    upstream.script(Reply(headers=[("set-cookie", "sid=listed"), ("set-cookie", "theme=unlisted")]))
    dedupe = {"routes": [{"match": "POST /{id}", "dedupe": {"by": ["id"]}}]}
    proxy(keyed(replay_cookies=["sid"]) | dedupe).post("/7", key="k")
    records = server.client.keys(f"onceward:{namespace}:k:*")
    stored = b"".join(value for record in records for value in server.client.hvals(record))
    assert (len(records), stored.count(b"sid="), stored.count(b"theme=")) == (2, 1, 0)
