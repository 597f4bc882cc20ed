"""Which requests are detached along their route, and what becomes of the others."""

import gzip
import os

import pytest

from harness import Gate, Reply, Request, http_filter
from harness.configs import keyed, relayed
from harness.manifests import BANNED, RBAC
from harness.scenarios import relayed_calls, retry_after_a_hang_up, rewired, settled

each_version = pytest.mark.parametrize("http2", [False, True], ids=["http1", "http2"])
each_kind = pytest.mark.parametrize("kind", [{}, {"envoy_cluster": "detach"}], ids=["route", "cluster"])
UNKNOWN = (410, "idempotency-outcome-unknown")
GZIP = "type.googleapis.com/envoy.extensions.compression.gzip.decompressor.v3.Gzip"
DECOMPRESSING = http_filter(
    "decompressor", "Decompressor", decompressor_library={"name": "gzip", "typed_config": {"@type": GZIP}}
)
ROUTES = [
    {"match": {"prefix": "/closed"}, "direct_response": {"status": 403}},
    {"match": {"prefix": "/moved"}, "redirect": {"path_redirect": "/"}},
]
EVENT = {"attributes": {"event": {"body": "/id"}}}


def only_one_host(bootstrap):
    bootstrap.connection_manager["route_config"]["virtual_hosts"][0]["domains"] = ["api.test"]


SET_UP = {"routes": ROUTES, "edit": only_one_host, "buffer_limit": 32 * 1024, "http1_trailers": True}


@pytest.fixture(scope="module")
def store(shared_data):
    return shared_data


def undetached(api, namespace):
    return api.metric("onceward_undetached_total", config=namespace)


@each_version
@pytest.mark.parametrize(
    ("fields", "is_detached"),
    [
        ({"body": bytes(1024)}, True),
        ({"body": bytes(1025)}, False),
        ({"body": bytes(1024), "chunked": True}, True),
        ({"body": bytes(1025), "chunked": True}, False),
        ({"body": b"x", "chunked": True, "trailers": {"x-sum": "1"}}, False),
        ({"body": b"x", "chunked": True, "trailers": {"x-sum": "1"}, "headers": {"trailer": "x-sum"}}, False),
        ({"body": b"x", "headers": {"x-name": "\xff"}}, False),
        ({"body": b"x", "headers": {"accept": "application/json, text/event-stream"}}, False),
    ],
    ids=["at_cap", "larger", "chunked", "chunked_larger", "trailers", "announced", "not_utf8", "events"],
)
def test_a_request_that_a_call_cannot_carry_streams(proxy, upstream, namespace, http2, fields, is_detached):
    api = proxy(relayed(max_request="1KiB"), **SET_UP)
    retry = retry_after_a_hang_up(api, upstream, key="k", http2=http2, **fields)
    assert retry.problem == ((200, None) if is_detached else UNKNOWN)
    [run] = upstream.requests
    assert (run.body, dict(run.trailers.lines)) == (fields["body"], fields.get("trailers", {}))
    assert fields.get("headers", {}).items() <= dict(run.headers.lines).items()
    assert undetached(api, namespace) == (0 if is_detached else 1)
    assert api.metric("onceward_relay_bypassed_total", config=namespace) == 0


@each_version
def test_events_reach_the_client_while_the_handler_runs(proxy, upstream, http2):
    gate, events = Gate(), b"data: one\n\ndata: two\n\n"
    upstream.script(Reply(body=events, content_type="text/event-stream", chunked=True, halfway_gate=gate))
    api = proxy(relayed(), **SET_UP)
    request = {"key": "k", "body": b"x", "headers": {"accept": "text/event-stream"}, "http2": http2}
    call = api.start("POST", **request)
    call.wait_for_head()
    gate.open()
    assert (first := call.response()).body == events
    assert api.post(**request).replays(first)


@each_version
def test_a_body_that_grows_past_max_request_streams_on_whole(proxy, upstream, namespace, http2):
    api, body = proxy(relayed(max_request="100KiB"), **SET_UP), os.urandom(1_000_000)
    request = {"key": "k", "chunked": True, "http2": http2}
    call = api.send_headers("POST", **request)
    call.send(body[:150_000])
    run = upstream.wait_for_run()
    call.finish(body[150_000:])
    first = call.response()
    assert (first.status, run.body == body, undetached(api, namespace)) == (200, True, 1)
    assert api.post(**request, body=body).replays(first)
    assert api.post(**request, body=bytes(1) + body).status == 422


@each_version
def test_trailers_after_a_long_body_must_be_announced(proxy, upstream, http2):
    api, body = proxy(relayed(), **SET_UP), os.urandom(100_000)
    request = {"key": "k", "body": body, "chunked": True, "trailers": {"x-sum": "1"}, "http2": http2}
    assert api.post(**request).status == 400
    assert settled(api, **request, headers={"trailer": "x-sum"}).status == 200
    [run] = upstream.requests
    assert (run.body == body, run.trailers["x-sum"]) == (True, "1")


def test_a_later_filter_that_refuses_a_request_leaves_its_key_free(proxy, upstream):
    api = proxy(relayed(), **SET_UP)
    with rewired(api, after=[RBAC]):
        assert api.post(key="k", body=b"x", headers={BANNED: "1"}).status == 403
        assert upstream.requests == []
        assert retry_after_a_hang_up(api, upstream, key="k", body=b"x").replayed


def test_a_body_that_a_later_filter_changes_arrives_changed(proxy, upstream, namespace):
    api, text = proxy(relayed(), **SET_UP), b"one order " * 50
    zipped = {"body": gzip.compress(text), "headers": {"content-encoding": "gzip"}}
    with rewired(api, after=[DECOMPRESSING]):
        for chunked in (False, True):
            request = {"key": f"k-{chunked}", "chunked": chunked, **zipped}
            assert (first := api.post(**request)).status == 200
            assert api.post(**request).replays(first)
        assert retry_after_a_hang_up(api, upstream, key="plain", body=text).replayed
    assert [(run.body, run.headers.get("content-encoding")) for run in upstream.requests] == [
        (text, None)
    ] * 3
    assert undetached(api, namespace) == 2


@pytest.mark.parametrize(
    ("path", "host", "status"),
    [("/closed", "api.test", 403), ("/moved", "api.test", 301), ("/", "no.test", 404)],
)
def test_a_request_that_envoy_answers_itself_makes_no_call(proxy, upstream, namespace, path, host, status):
    api = proxy(relayed(), **SET_UP)
    calls = relayed_calls(api)
    assert api.statuses(2, "POST", path, key="k", body=b"x", headers={"host": host}) == [status] * 2
    assert (upstream.requests, relayed_calls(api)) == ([], calls)
    assert api.metric("onceward_relay_bypassed_total", config=namespace) == 0
    assert api.post(key="k", body=b"x").status == 200


@each_kind
def test_conditions_choose_the_requests_to_detach(proxy, upstream, namespace, kind):
    attributes = {"plan": {"header": "x-plan"}, "mode": {"body": "/mode"}}
    detach = {"when": {"plan": ["team", "pro"]}, "unless": {"mode": "stream"}, **kind}
    api = proxy(keyed(detach=detach) | {"attributes": attributes}, **SET_UP)
    verdicts = {("pro", "batch"): (200, None), ("pro", "stream"): UNKNOWN, ("free", "batch"): UNKNOWN}
    for (plan, mode), verdict in verdicts.items():
        request = {"key": f"{plan}-{mode}", "headers": {"x-plan": plan}, "json": {"mode": mode}}
        assert retry_after_a_hang_up(api, upstream, **request).problem == verdict
    assert (upstream.count(), undetached(api, namespace)) == (3, 0)


@each_kind
def test_a_request_whose_condition_cannot_be_read_streams(proxy, upstream, namespace, kind):
    config = keyed(detach={"when": {"mode": "live"}, **kind}) | {"attributes": {"mode": {"body": "/mode"}}}
    api, large = proxy(config | {"max_body": "64KiB"}, **SET_UP), {"mode": "live", "pad": "x" * 100_000}
    requests = [{"body": b"words"}, {"json": large}, {"json": large, "chunked": True}]
    for key, request in enumerate(requests):
        first = api.post(key=str(key), **request)
        assert (first.status, api.post(key=str(key), **request).replays(first)) == (200, True)
    assert [run.body for run in upstream.runs()] == [Request("POST", **it).content for it in requests]
    assert undetached(api, namespace) == 3


def test_true_on_a_route_sets_aside_the_top_levels_cluster(proxy, upstream):
    routes = [{"match": f"/{word}".lower(), "idempotency": {"detach": word}} for word in (True, False)]
    api = proxy(keyed(detach={"envoy_cluster": "detach", "timeout": "77s"}) | {"routes": routes}, **SET_UP)
    calls = relayed_calls(api)
    retries = [retry_after_a_hang_up(api, upstream, path=path, key=path) for path in ("/", "/true", "/false")]
    assert ([retry.status for retry in retries], relayed_calls(api)) == ([200, 200, 410], calls + 1)
    assert upstream.runs("/true")[0].headers["x-envoy-expected-rq-timeout-ms"] == "77000"


@each_kind
def test_listed_headers_are_dropped_from_a_detached_answer_and_its_replay(proxy, upstream, kind):
    upstream.script(Reply(headers=[("x-debug", "1"), ("x-kept", "2"), ("x-debug", "3")]))
    api = proxy(relayed(remove_response_headers=["X-Debug"], **kind), **SET_UP)
    first, replay = (api.post(key="k") for _ in range(2))
    assert replay.replays(first)
    for response in (first, replay):
        assert (response.headers.all("x-debug"), response.headers["x-kept"]) == ([], "2")
    assert api.post().headers.all("x-debug") == ["1", "3"]


@pytest.mark.parametrize("detach", [True, {"envoy_cluster": "detach"}], ids=["route", "cluster"])
def test_dedupe_detaches_with_no_idempotency_section(proxy, upstream, detach):
    routes = [{"match": "POST /hooks", "dedupe": {"by": ["event"], "detach": detach}}]
    api = proxy(EVENT | {"routes": routes}, **SET_UP)
    again = retry_after_a_hang_up(api, upstream, path="/hooks", json={"id": "evt_1"})
    [run] = upstream.requests
    assert (again.status, again.body) == (200, run.answer)


@pytest.mark.parametrize(("fields", "status"), [({}, 200), ({"detach": False}, 410)], ids=["absent", "off"])
def test_dedupe_detaches_as_idempotency_does_unless_it_says_otherwise(proxy, upstream, fields, status):
    routes = [{"match": "POST /hooks", "dedupe": {"by": ["event"], **fields}}]
    api = proxy(EVENT | relayed() | {"routes": routes}, **SET_UP)
    assert retry_after_a_hang_up(api, upstream, path="/hooks", json={"id": "evt_1"}).status == status
    assert retry_after_a_hang_up(api, upstream, path="/hooks", json={"id": "evt_2"}, key="k").status == 200
    assert upstream.count() == 2
