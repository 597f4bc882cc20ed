"""With `detach`, an operation outlives its client's connection."""

import json
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Gate, Reply, eventually
from harness.configs import detached, keyed, limited
from harness.redis_servers import reserve_port
from harness.scenarios import hang_up, in_progress, retry_after_a_hang_up, settled

each_version = pytest.mark.parametrize("http2", [False, True], ids=["http1", "http2"])
DETACH = {"envoy_cluster": "detach"}
ORDER = {"key": "k", "body": b"one order"}
IN_PROGRESS = (409, "idempotency-in-progress")
UNKNOWN = (410, "idempotency-outcome-unknown")


def undetached(api, namespace):
    return api.metric("onceward_undetached_total", config=namespace)


@each_version
@pytest.mark.parametrize("latch", ["same_vm", "own_vm"])
@pytest.mark.parametrize("body", [b"", b"one order"], ids=["empty", "body"])
def test_a_client_that_hangs_up_gets_the_handlers_answer_on_retry(proxy, upstream, latch, http2, body):
    api = proxy(detached(), latch=latch)
    request = {"key": "k", "body": body, "http2": http2}
    with in_progress(api, upstream, Reply(status=201), **request) as call:
        hang_up(api, call)
        assert api.post(**request).problem == IN_PROGRESS
    retry = settled(api, **request)
    [run] = upstream.requests
    assert (retry.status, retry.body, retry.replayed) == (201, run.answer, True)


def test_a_client_that_gives_up_after_200_ms_on_a_2_s_handler_gets_its_answer(proxy, upstream):
    upstream.script(Reply(delay=2))
    api = proxy(detached())
    with api.start("POST", **ORDER):
        upstream.wait_for_run()
        time.sleep(0.2)
    retry = settled(api, **ORDER)
    [run] = upstream.requests
    assert (retry.status, retry.body) == (200, run.answer)


def test_200_clients_that_hang_up_at_random_moments_each_get_their_answer_from_one_run(proxy, upstream):
    upstream.script(Reply(status=201, size=20_000, delay=0.1, reads_body=False))
    api = proxy(detached())

    def order(number):
        chance = random.Random(number)
        request = {"path": f"/{number}", "key": f"k{number}", "body": bytes(5000), "http2": number % 2 == 0}
        with api.send_headers("POST", **request) as call:
            if chance.random() < 0.25:
                call.send(bytes(chance.randrange(5000)))
            else:
                call.finish(request["body"])
            time.sleep(chance.choice([0, 0.002, 0.2]) * chance.random())
        return settled(api, **request)

    with ThreadPoolExecutor(40) as clients:
        answers = list(clients.map(order, range(200)))
    for number, answer in enumerate(answers):
        [run] = upstream.runs(f"/{number}")
        assert (answer.status, answer.body) == (201, run.answer)
    assert {answer.replayed for answer in answers} == {True, False}


@each_version
def test_a_client_that_leaves_before_its_body_is_in_leaves_the_key_free(proxy, upstream, http2):
    upstream.script(Reply(reads_body=False))
    api = proxy(detached())
    call = api.send_headers("POST", **ORDER, http2=http2)
    call.send(b"one")
    hang_up(api, call)
    retry = settled(api, **ORDER)
    assert (retry.status, retry.replayed, len(upstream.requests)) == (200, False, 1)


def test_a_handler_slower_than_the_timeout_is_not_run_again(proxy, upstream):
    api = proxy(keyed(detach=DETACH | {"timeout": "1s"}, unknown_on=[]))
    with in_progress(api, upstream, **ORDER) as call:
        assert call.response().status == 504
    eventually(lambda: upstream.runs()[0].answer)
    assert [settled(api, **ORDER).problem for _ in range(2)] == [UNKNOWN] * 2
    assert upstream.count() == 1


@pytest.mark.parametrize(("reset", "status"), [("before_headers", 503), ("halfway", 410)])
def test_a_handler_whose_connection_breaks_is_not_run_again(proxy, upstream, reset, status):
    upstream.script(Reply(reset=reset), Reply())
    api = proxy(keyed(detach=DETACH, unknown_on=[]))
    assert api.post(**ORDER).status == status
    assert settled(api, **ORDER).problem == UNKNOWN
    assert upstream.count() == 1


def test_an_answer_that_reads_like_envoys_own_connection_failure_does_not_free_the_key(proxy, upstream):
    text = (
        b"upstream connect error or disconnect/reset before headers. reset reason: remote connection failure"
    )
    upstream.script(Reply(status=503, body=text, content_type="text/plain"), Reply())
    api = proxy(detached())
    assert api.post(**ORDER).status == 503
    assert settled(api, **ORDER).problem == UNKNOWN


def test_a_releasing_status_frees_the_key_with_the_client_gone(proxy, upstream):
    api = proxy(detached())
    with in_progress(api, upstream, Reply(status=500), **ORDER) as call:
        hang_up(api, call)
    retry = settled(api, **ORDER)
    assert (retry.status, retry.replayed, upstream.count()) == (200, False, 2)


def test_a_call_that_was_never_sent_leaves_the_key_free(proxy, upstream):
    with reserve_port() as holder:
        clusters = {"not_listening": holder.getsockname()[1]}
        for cluster in ("not_listening", "not_defined"):
            assert proxy(detached(envoy_cluster=cluster), clusters=clusters).post(**ORDER).status == 503
    retry = proxy(detached(), clusters=clusters).post(**ORDER)
    assert (retry.status, retry.replayed, upstream.count()) == (200, False, 1)


def test_an_operation_outlives_its_client_its_config_and_its_lease(start_envoy, store, namespace, upstream):
    config = store.configure(keyed(detach=DETACH, lease="3s"), namespace)
    api = start_envoy(config, **store.set_up({"drain_seconds": 1}))
    with in_progress(api, upstream, **ORDER) as call:
        hang_up(api, call)
        api.reload(config | limited(100))
        eventually(lambda: not any(api.stats(r"^listener_manager\.total_.*_draining").values()))
        lease_end = time.monotonic() + 3
        while time.monotonic() < lease_end:
            assert api.post(**ORDER).problem == IN_PROGRESS
            time.sleep(0.2)
    retry = settled(api, **ORDER)
    [run] = upstream.requests
    assert (retry.status, retry.body) == (200, run.answer)


@each_version
@pytest.mark.parametrize("size", [0, 200_000])
def test_the_upstream_gets_the_request_that_was_sent(proxy, upstream, namespace, http2, size):
    api = proxy(detached(), buffer_limit=32 * 1024)
    headers, body = [("x-a", "1"), ("x-b", "caf\xc3\xa9"), ("x-a", "2")], os.urandom(size)
    for key in ("k", None):
        api.request("PATCH", "/a//b?c=%7e", key=key, headers=headers, body=body, http2=http2)
    # Envoy's router writes the last of these for each route.
    varying = ("idempotency-key", "x-request-id", "x-envoy-expected-rq-timeout-ms")
    through_filter, through_router = (
        (run.method, run.target, sorted(run.headers.without(*varying)), run.body) for run in upstream.requests
    )
    assert through_filter == through_router
    assert (upstream.requests[0].headers["idempotency-key"], undetached(api, namespace)) == ("k", 0)


@each_version
@pytest.mark.parametrize(
    "reply",
    [
        Reply(status=201, headers=[("set-cookie", "a=1"), ("set-cookie", "b=2"), ("x-b", "\xff")]),
        Reply(status=204, content_type=None),
        Reply(size=300_000, chunked=True, content_type="application/pdf"),
        Reply(status=404, body=b"none", content_type=None),
    ],
    ids=["headers", "empty", "large", "untyped"],
)
def test_a_client_that_stays_gets_the_answer_that_was_given(proxy, upstream, reply, http2):
    upstream.script(reply)
    api = proxy(detached() | limited(9), buffer_limit=32 * 1024)
    first, plain = api.post(**ORDER, http2=http2), api.post(http2=http2)
    assert (first.status, first.body, first.replayed) == (reply.status, upstream.runs()[0].answer, False)
    for name in ("set-cookie", "x-b", "content-type", "x-ratelimit-limit"):
        assert first.headers.all(name) == plain.headers.all(name)
    assert api.post(**ORDER).replays(first)


@pytest.mark.parametrize("size", [65537, 5_000_000])
def test_an_answer_too_large_to_store_still_reaches_the_client(proxy, upstream, size):
    upstream.script(Reply(size=size))
    api = proxy(keyed(detach=DETACH, max_response="64KiB"))
    first = api.post(**ORDER)
    assert (first.status, first.body == upstream.wait_for_run().answer) == (200, True)
    assert api.post(**ORDER).problem == (410, "idempotency-response-unavailable")


def test_an_answer_larger_than_envoy_buffers_for_a_call_is_lost_and_not_run_again(proxy, upstream):
    upstream.script(Reply(size=40_000_000))
    api = proxy(detached())
    assert [api.post(**ORDER).problem for _ in range(2)] == [UNKNOWN] * 2
    assert upstream.count() == 1


@pytest.mark.parametrize(
    ("request_fields", "is_detached"),
    [
        ({"body": bytes(1024)}, True),
        ({"body": bytes(1025)}, False),
        ({"body": b"x", "chunked": True}, False),
        ({"body": b"x", "trailers": {"x-sum": "1"}, "http2": True}, False),
        ({"body": b"x", "headers": {"x-name": "\xff"}}, False),
    ],
    ids=["at_the_cap", "larger", "unknown_length", "trailers", "header_not_utf8"],
)
def test_a_request_that_a_call_cannot_carry_streams_undetached(
    proxy, upstream, namespace, request_fields, is_detached
):
    api = proxy(detached(max_request="1KiB"))
    retry = retry_after_a_hang_up(api, upstream, key="k", **request_fields)
    assert retry.problem == ((200, None) if is_detached else UNKNOWN)
    assert [run.body for run in upstream.requests] == [request_fields["body"]]
    assert undetached(api, namespace) == (0 if is_detached else 1)


def test_a_route_can_turn_detach_off(proxy, upstream):
    api = proxy(detached() | {"routes": [{"match": "/off", "idempotency": {"detach": {"enabled": False}}}]})
    assert retry_after_a_hang_up(api, upstream, path="/off", **ORDER).problem == UNKNOWN


def test_a_request_without_a_key_ends_with_its_client(proxy, upstream):
    api = proxy(detached())
    with in_progress(api, upstream, body=b"x") as call:
        hang_up(api, call)
        eventually(lambda: upstream.runs()[0].closed, "Envoy to drop the upstream request")


def test_requests_past_max_buffered_stream_undetached_until_there_is_room(proxy, upstream, namespace):
    sizes = {"max_buffered": "1MiB", "max_body": "1KiB"}
    api = proxy(keyed(detach=DETACH | {"max_request": "256KiB"}, max_response="1KiB") | sizes, workers=1)
    upstream.script(Reply(gate=(gate := Gate())))
    calls = [api.start("POST", key=f"k{n}", body=bytes(250_000)) for n in range(10)]
    eventually(lambda: sum(run.complete for run in upstream.runs()) == 10)
    assert undetached(api, namespace) == 10 - 2
    gate.open()
    assert [call.response().status for call in calls] == [200] * 10
    assert retry_after_a_hang_up(api, upstream, key="later", body=bytes(250_000)).replayed


def test_a_request_that_is_limited_by_its_body_is_detached_too(proxy, upstream):
    api = proxy(detached() | {"attributes": {"to": {"body": "/to"}}} | limited(1, by=["to"]))
    assert retry_after_a_hang_up(api, upstream, key="k", json={"to": "ann"}).replayed
    assert api.post(key="k2", json={"to": "ann"}).status == 429
    assert [json.loads(run.body) for run in upstream.requests] == [{"to": "ann"}]


def test_with_no_latch_nothing_runs(proxy, upstream):
    assert proxy(detached(), latch="none").post(**ORDER).problem == (500, "latch-missing")
    assert upstream.count() == 0


def test_a_key_does_not_open_a_way_past_envoys_routes(proxy, upstream):
    closed = {"match": {"prefix": "/internal"}, "direct_response": {"status": 404}}
    api = proxy(detached(), routes=[closed])
    assert api.post("/internal", key="k", body=b"{}").status == 404
    assert upstream.count() == 0
