"""One request down each main path, on both stores. `make quick` runs this file and no other."""

from harness import Reply
from harness.configs import detached, keyed, limited
from harness.scenarios import hang_up, in_progress, settled

ORDER = {"key": "k", "body": b"one order"}


def test_a_retry_is_replayed(proxy, upstream):
    upstream.script(Reply(status=201))
    api = proxy(keyed())
    first, retry = api.post(**ORDER), api.post(**ORDER)
    [run] = upstream.requests
    assert (first.status, first.body, first.replayed) == (201, run.answer, False)
    assert (retry.status, retry.body, retry.replayed) == (201, run.answer, True)


def test_a_request_past_the_quota_gets_429(proxy, upstream):
    assert proxy(limited(2)).statuses(3) == [200, 200, 429]
    assert upstream.count() == 2


def test_the_latch_holds_a_request_while_a_limit_reads_its_body(proxy, upstream):
    api = proxy({"attributes": {"user": {"body": "/user"}}} | limited(1, by=["user"]))
    ann, bob = b'{"user": "ann"}', b'{"user": "bob"}'
    assert [api.post(body=body).status for body in (ann, ann, bob)] == [200, 429, 200]
    assert [run.body for run in upstream.requests] == [ann, bob]


def test_a_detached_call_outlives_its_client(proxy, upstream):
    api = proxy(detached())
    with in_progress(api, upstream, Reply(status=201), **ORDER) as call:
        hang_up(api, call)
    retry = settled(api, **ORDER)
    [run] = upstream.requests
    assert (retry.status, retry.body, retry.replayed) == (201, run.answer, True)
