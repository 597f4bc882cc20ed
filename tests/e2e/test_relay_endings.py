"""How a call that follows its route can end, and what becomes of its key."""

import itertools
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from harness import Gate, Reply, Request, eventually
from harness.configs import relayed
from harness.redis_servers import reserve_port
from harness.scenarios import hang_up, in_progress, relayed_calls, settled, stat

ORDER = {"key": "k", "body": b"one order"}
IN_PROGRESS = (409, "idempotency-in-progress")
UNKNOWN = (410, "idempotency-outcome-unknown")
REPORT = "x-onceward-exit-report"
TIMEOUTS = {
    "route": {"timeout": "0.5s"},
    "per_try": {"retry_policy": {"retry_on": "5xx,reset", "num_retries": 2, "per_try_timeout": "0.5s"}},
    "idle": {"idle_timeout": "0.5s"},
}
ROUTES = [
    {"match": {"prefix": f"/{name}"}, "route": {"cluster_header": "x-cluster", **fields}}
    for name, fields in (TIMEOUTS | {"": {"timeout": "60s"}}).items()
]
each_protocol = pytest.mark.parametrize("cluster", ["app", "http2"])


def to(cluster, **fields):
    return ORDER | {"headers": {"x-cluster": cluster}} | fields


class Counting(BaseHTTPRequestHandler):
    # As gunicorn's sync workers do, it closes each connection after one answer.
    protocol_version = "HTTP/1.1"
    numbers = itertools.count(1)

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        body = str(next(self.numbers)).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.send_header("connection", "close")
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture(scope="module")
def one_at_a_time():
    with HTTPServer(("127.0.0.1", 0), Counting) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def set_up(module_upstream, one_at_a_time):
    with reserve_port() as closed:

        def edit(bootstrap):
            for name in ("http2", "narrow", "watched"):
                bootstrap.point(name, module_upstream.port)
            bootstrap.set_protocol("http2", http2_protocol_options={"max_concurrent_streams": 100})
            bootstrap.cluster("narrow")["circuit_breakers"] = {"thresholds": [{"max_connections": 1}]}
            bootstrap.point("refusing", closed.getsockname()[1])
            bootstrap.cluster("watched")["outlier_detection"] = {
                "consecutive_5xx": 1,
                "max_ejection_percent": 100,
            }
            bootstrap.point("empty")
            bootstrap.point("single", one_at_a_time.server_port)

        yield {"routes": ROUTES, "edit": edit, "workers": 1}


@pytest.mark.parametrize(
    ("timeout", "cluster"), [("route", "app"), ("route", "http2"), ("per_try", "app"), ("idle", "app")]
)
def test_an_answer_that_comes_after_the_routes_timeout_is_stored(proxy, upstream, set_up, timeout, cluster):
    api, request = proxy(relayed(), **set_up), to(cluster, path=f"/{timeout}")
    with in_progress(api, upstream, Reply(status=201), **request) as call:
        assert call.response().status == 504
        assert api.post(**request).problem == IN_PROGRESS
    retry = settled(api, **request)
    [run] = upstream.requests
    assert (retry.status, retry.body, retry.replayed) == (201, run.answer, True)


def test_a_handler_slower_than_the_calls_timeout_is_not_run_again(proxy, upstream, set_up):
    config = relayed(timeout="1s")
    config["idempotency"]["unknown_on"] = []
    api = proxy(config, **set_up)
    with in_progress(api, upstream, **to("app")) as call:
        first = call.response()
        assert (first.status, REPORT in first.headers) == (504, False)
        eventually(lambda: upstream.runs()[0].closed, "Envoy to drop the call")
    assert [settled(api, **to("app")).problem for _ in range(2)] == [UNKNOWN] * 2
    assert upstream.count() == 1


@pytest.mark.parametrize("cluster", ["refusing", "empty", "not_defined"])
def test_a_request_that_reaches_no_host_leaves_its_key_free(proxy, upstream, set_up, cluster):
    api = proxy(relayed(), **set_up)
    keyed, plain = api.post(**to(cluster)), api.post(**to(cluster, key=None))
    assert (keyed.status, keyed.body) == (503, plain.body)
    retry = settled(api, **to("app"))
    assert (retry.status, retry.replayed, upstream.count()) == (200, False, 1)


def test_a_stream_that_the_upstream_refuses_leaves_its_key_free(proxy, upstream, set_up):
    upstream.script(Reply(reset="refused"), Reply())
    api = proxy(relayed(), **set_up)
    assert [api.post(**to("http2")).status, settled(api, **to("http2")).status] == [503, 200]


@each_protocol
@pytest.mark.parametrize("reset", ["before_headers", "halfway"])
def test_a_handler_whose_connection_breaks_is_not_run_again(proxy, upstream, set_up, cluster, reset):
    upstream.script(Reply(reset=reset), Reply())
    config = relayed()
    config["idempotency"]["unknown_on"] = []
    api = proxy(config, **set_up)
    first = api.post(**to(cluster))
    assert first.status in (410, 502, 503)
    assert REPORT not in first.headers
    assert (settled(api, **to(cluster)).problem, upstream.count()) == (UNKNOWN, 1)


@pytest.mark.parametrize(("unknown_on", "verdict"), [([], (200, None)), ([503], UNKNOWN)])
def test_the_upstreams_own_503_is_judged_by_the_status_lists(proxy, upstream, set_up, unknown_on, verdict):
    upstream.script(Reply(status=503, body=b"busy"), Reply())
    config = relayed()
    config["idempotency"]["unknown_on"] = unknown_on
    api = proxy(config, **set_up)
    first = api.post(**to("app"))
    assert (first.status, first.body) == (503, b"busy")
    assert settled(api, **to("app")).problem == verdict


@each_protocol
def test_an_upstream_cannot_pass_for_the_exit_and_free_its_key(proxy, upstream, set_up, cluster):
    forged = [(REPORT, "0 upstream_reset_before_response_started{remote_connection_failure}")] * 2
    upstream.script(Reply(status=503, headers=forged), Reply(status=201, headers=forged), Reply())
    api = proxy(relayed(), **set_up)
    failed, created = (api.post(**to(cluster, key=key)) for key in ("failed", "created"))
    assert (failed.status, created.status) == (503, 201)
    assert settled(api, **to(cluster, key="failed")).problem == UNKNOWN
    assert (replay := settled(api, **to(cluster, key="created"))).replays(created)
    assert not any(REPORT in response.headers for response in (failed, created, replay))
    assert upstream.count() == 2


def test_a_server_that_serves_one_connection_at_a_time_gets_the_call(proxy, set_up):
    api = proxy(relayed(), **set_up)
    first, other, retry = (api.post(**to("single", key=key)) for key in ("a", "b", "a"))
    assert (first.status, other.status, retry.replays(first)) == (200, 200, True)
    assert int(other.body) == int(first.body) + 1


@pytest.mark.parametrize("http2", [False, True], ids=["http1_client", "http2_client"])
@pytest.mark.parametrize(("status", "size"), [(201, 4 << 20), (303, 0), (204, 0)])
def test_the_placeholder_leaves_nothing_in_the_answer(proxy, upstream, set_up, status, size, http2):
    upstream.script(Reply(status=status, size=size, content_type=None))
    api = proxy(relayed(), **set_up)
    answer, length = api.post(**to("app", http2=http2)), None if status == 204 else str(size)
    assert (answer.status, answer.body, answer.complete) == (status, upstream.runs()[0].answer, True)
    assert (answer.headers.get("content-length"), answer.headers.get("content-type")) == (length, None)


def test_an_answer_that_comes_while_envoys_504_waits_for_its_client_is_stored(proxy, upstream, set_up):
    upstream.script(Reply(status=201, gate=(gate := Gate())))
    api, request = proxy(relayed(), **set_up), Request("POST", **to("app", path="/idle", http2=True))
    with api.connect(request) as call:
        call.set_window(0)
        call.send_head("POST", request.path, request.head(), last=False)
        call.finish(request.content)
        call.wait_for_head()
        gate.open()
        assert settled(api, **to("app", path="/idle")).status == 201
        call.set_window(65535)
        first = call.response()
    assert (first.status, first.body, first.complete, upstream.count()) == (504, b"stream timeout", True, 1)


def test_the_request_that_a_call_stands_in_for_holds_no_connection_and_counts_as_no_failure(
    proxy, upstream, set_up
):
    api = proxy(relayed(), **set_up)
    with in_progress(api, upstream, **to("watched")) as call:
        assert stat(api, "cluster.watched.upstream_cx_active") == 1
    assert call.response().status == 200
    assert stat(api, "cluster.watched.outlier_detection.ejections_enforced_total") == 0
    assert api.stats(r"cluster\.watched\.upstream_rq_\dxx") == {"cluster.watched.upstream_rq_2xx": 1}


def test_a_cluster_with_one_connection_takes_keyed_requests_in_turn(proxy, upstream, set_up):
    upstream.script(Reply(gate=(gate := Gate())))
    api = proxy(relayed(), **set_up)
    calls = [api.start("POST", **to("narrow", key=f"k{n}", path=f"/{n}")) for n in range(5)]
    upstream.wait_for_run()
    eventually(lambda: stat(api, "cluster.narrow.upstream_rq_pending_active") == 4, "the others to queue")
    assert upstream.count() == 1
    gate.open()
    answers = [[call.response().body] for call in calls]
    assert answers == [[run.answer for run in upstream.runs(f"/{n}")] for n in range(5)]


@pytest.mark.parametrize("ending", ["hang-up", "timeout"])
def test_a_request_that_ends_in_the_clusters_queue_leaves_its_key_free(proxy, upstream, set_up, ending):
    api = proxy(relayed(), **set_up)
    request, calls = to("narrow", path="/route" if ending == "timeout" else "/"), relayed_calls(api)
    with in_progress(api, upstream, **to("narrow", key=None, path="/busy")) as busy:
        call = api.start("POST", **request)
        if ending == "timeout":
            assert call.response().status == 504
        else:
            eventually(lambda: stat(api, "cluster.narrow.upstream_rq_pending_active"), "a queued request")
            hang_up(api, call)
    assert (busy.response().status, relayed_calls(api)) == (200, calls)
    retry = settled(api, **request)
    assert (retry.status, retry.replayed, upstream.count(request["path"])) == (200, False, 1)


def test_a_releasing_status_frees_the_key_with_the_client_gone(proxy, upstream, set_up):
    api = proxy(relayed(), **set_up)
    with in_progress(api, upstream, Reply(status=500), **to("app")) as call:
        hang_up(api, call)
    retry = settled(api, **to("app"))
    assert (retry.status, retry.replayed, upstream.count()) == (200, False, 2)
