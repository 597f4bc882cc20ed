"""A `concurrency` limit holds a slot while a request is in flight, and frees it however that ends."""

import socket
import time

import pytest

from harness import Feed, Gate, Reply, Request, becomes, eventually, start_all
from harness.budgets import FREE_LOOK, event, events, remaining
from harness.configs import detached, keyed, limit, relayed, slots
from harness.redis_servers import reserve_port
from harness.scenarios import hang_up, in_progress, settled

REFUSED = (429, "rate-limited")
HANDSHAKE = {"connection": "upgrade", "upgrade": "websocket"}
GRPC = {"content-type": "application/grpc"}
REDIRECTS = {"redirect_response_codes": [303, 307], "max_internal_redirects": 3}
ROUTES = {
    "/slow": {"cluster": "app", "timeout": "0.1s"},
    "/down": {"cluster": "down"},
    "/http2": {"cluster": "http2"},
    "/tunnel": {"cluster": "tunnel", "upgrade_configs": [{"upgrade_type": "websocket"}]},
    "/hop": {"cluster": "app", "internal_redirect_policy": REDIRECTS},
}

each_version = pytest.mark.parametrize("http2", [False, True], ids=["http1", "http2"])


def speak_http2(bootstrap):
    bootstrap.set_protocol("http2", http2_protocol_options={})


@pytest.fixture(scope="module")
def tunnel():
    """A listener whose connections a test serves by hand."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        yield listener


@pytest.fixture(scope="module")
def set_up(module_upstream, tunnel):
    with reserve_port() as closed:
        ports = {
            "down": closed.getsockname()[1],
            "http2": module_upstream.port,
            "tunnel": tunnel.getsockname()[1],
        }
        routes = [{"match": {"prefix": prefix}, "route": route} for prefix, route in ROUTES.items()]
        routes.append({"match": {"prefix": "/direct"}, "direct_response": {"status": 418}})
        yield {"routes": routes, "clusters": ports, "edit": speak_http2}


@pytest.fixture
def serve(proxy, set_up):
    """`serve(quota, rest_of_config, **limit_fields)`."""

    def configure(quota=1, rest=None, **fields):
        config = {"limits": [slots(quota, overrides=FREE_LOOK, **fields)], **(rest or {})}
        return proxy(config, **set_up)

    return configure


def expect_free(api, count=1):
    becomes(lambda: remaining(api)["test"], count)


def test_a_request_beyond_the_quota_is_refused_with_a_hint(serve, upstream):
    api = serve(2, by=["bearer"])
    with (
        in_progress(api, upstream, bearer="ann") as first,
        in_progress(api, upstream, bearer="ann") as second,
    ):
        refusal = api.get(bearer="ann")
        assert api.get(bearer="bob").status == 200
    assert (refusal.problem, refusal.headers["retry-after"]) == (REFUSED, "1")
    assert refusal.headers["ratelimit-policy"] == '"test";q=2;qu="concurrent-requests"'
    assert [call.response().status for call in (first, second)] == [200, 200]
    becomes(lambda: remaining(api, bearer="ann"), {"test": 2})


def test_a_cost_takes_as_many_slots(serve, upstream):
    api = serve(5, cost=3)
    with in_progress(api, upstream) as call:
        assert (api.get().problem, remaining(api)) == (REFUSED, {"test": 2})
    assert call.response().status == 200
    expect_free(api, 5)


@each_version
@pytest.mark.parametrize("ending", ["last_chunk", "hang_up", "reset"])
def test_a_stream_holds_its_slot_until_it_ends(serve, upstream, ending, http2):
    upstream.script(events(feed := Feed(), reset="halfway" if ending == "reset" else None))
    api = serve()
    call = api.start("GET", http2=http2)
    feed.send(event())
    assert call.read(len(event())) == event()
    assert api.get().problem == REFUSED
    if ending == "hang_up":
        call.hang_up()
    else:
        feed.end()
        assert call.response().complete == (ending == "last_chunk")
    expect_free(api)


@pytest.mark.parametrize(
    ("method", "path", "reply", "status"),
    [
        pytest.param("HEAD", "/", Reply(), 200, id="head"),
        pytest.param("GET", "/", Reply(status=204), 204, id="no_body"),
        pytest.param("GET", "/", Reply(reset="before_headers"), 503, id="reset"),
        pytest.param("GET", "/slow", Reply(gate=Gate()), 504, id="timeout"),
        pytest.param("GET", "/down", Reply(), 503, id="no_connection"),
        pytest.param("GET", "/direct", Reply(), 418, id="envoys_own_reply"),
        pytest.param("GET", "/http2", Reply(trailers={"x-sum": "1"}), 200, id="trailers"),
    ],
)
def test_the_slot_is_free_after(serve, upstream, method, path, reply, status):
    upstream.script(reply)
    api = serve()
    response = api.request(method, path, http2=True)
    assert (response.status, response.headers["x-ratelimit-limit"]) == (status, "1")
    expect_free(api)


def test_a_hang_up_before_the_response_frees_the_slot(serve, upstream):
    api = serve()
    with in_progress(api, upstream) as call:
        call.hang_up()
        expect_free(api)


def test_an_upload_that_breaks_off_frees_the_slot(serve):
    api = serve()
    with api.send_headers("POST", body=b"never sent"):
        expect_free(api, 0)
    expect_free(api)


def test_a_grpc_stream_holds_its_slot_until_its_trailers(serve, upstream):
    upstream.script(
        Reply(content_type="application/grpc", feed=(feed := Feed()), trailers={"grpc-status": "0"})
    )
    api, request = serve(), {"headers": GRPC, "body": b"\0\0\0\0\0", "http2": True}
    call = api.start("POST", "/http2", **request)
    assert call.status() == 200
    assert api.post("/http2", **request).headers["grpc-status"] == "8"
    feed.end()
    assert call.response().trailers["grpc-status"] == "0"
    expect_free(api)


@pytest.mark.parametrize("closer", ["client", "upstream"])
def test_an_upgraded_connection_holds_its_slot_until_it_closes(serve, tunnel, closer):
    api = serve()
    with api.start("GET", "/tunnel", headers=HANDSHAKE) as call, tunnel.accept()[0] as served:
        served.recv(65536)
        served.sendall(
            b"HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n"
        )
        assert call.status() == 101
        assert api.get().problem == REFUSED
        if closer == "client":
            call.hang_up()
        else:
            served.close()
        expect_free(api)


@pytest.mark.parametrize("rule", [detached(), relayed()], ids=["detached", "relayed"])
def test_a_detached_call_holds_its_slot_after_its_client_has_left(serve, upstream, rule):
    api = serve(1, rule)
    with in_progress(api, upstream, key="k") as call:
        hang_up(api, call)
        assert api.get().problem == REFUSED
    assert settled(api, key="k").replayed
    expect_free(api)


def test_a_replay_needs_no_slot(serve, upstream):
    api = serve(1, keyed())
    first = api.post(key="k")
    expect_free(api)
    with in_progress(api, upstream):
        assert api.post(key="k").replays(first)
        assert api.get().problem == REFUSED


@pytest.mark.parametrize("status", [303, 307])
@pytest.mark.parametrize("ending", ["response", "hang_up"])
def test_internal_redirects_hold_one_slot_until_the_last_hop_ends(serve, upstream, status, ending):
    upstream.script(Reply(status=status, headers={"location": "http://api.test/hop/2"}), path="/hop/1")
    upstream.script(Reply(gate=(gate := Gate())), path="/hop/2")
    api = serve(2)
    call = api.start("POST", "/hop/1", body=b"a")
    upstream.wait_for_run(path="/hop/2")
    assert remaining(api) == {"test": 1}
    if ending == "hang_up":
        call.hang_up()
    else:
        gate.open()
        assert call.response().status == 200
    expect_free(api, 2)


def test_a_request_that_another_limit_refuses_keeps_no_slot(serve, upstream):
    api = serve(1, {"routes": [{"match": "/hop/closed", "limits": [limit(0, "closed")]}]})
    upstream.script(Reply(status=307, headers={"location": "http://api.test/hop/closed"}), path="/hop/open")
    for path in ("/hop/closed", "/hop/open"):
        assert api.get(path).json()["violated-policies"] == ["closed"]
        expect_free(api)


def test_a_request_that_outlives_its_config_still_frees_its_slot(serve, upstream):
    with in_progress(serve(1), upstream) as call:
        api = serve(2)
        assert remaining(api) == {"test": 1}
    assert call.response().status == 200
    expect_free(api, 2)


def test_max_delay_waits_for_a_slot(serve, upstream):
    upstream.script(Reply(gate=(gate := Gate())))
    api = serve(3, max_delay="25s")
    calls = start_all([api], [Request("GET")] * 20)
    eventually(lambda: upstream.count() == 3, "three requests at the upstream")
    gate.open()
    assert [call.response().status for call in calls] == [200] * 20
    assert upstream.most_in_flight == 3


def test_max_delay_gives_up_when_no_slot_comes(serve, upstream):
    api = serve(max_delay="200ms")
    with in_progress(api, upstream):
        assert api.get().problem == REFUSED
    expect_free(api)


def test_a_stream_that_outlasts_the_lease_and_its_config_keeps_its_slot(serve, upstream):
    upstream.script(events(feed := Feed()))
    api = serve(lease="2s")
    with api.start("GET") as call:
        assert call.status() == 200
        serve(lease="2s", description="reloaded")
        time.sleep(2.2)
        assert api.get().problem == REFUSED
        feed.end()
