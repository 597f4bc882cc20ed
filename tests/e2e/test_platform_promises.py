"""At most once and never over quota, among the defaults of Istio and Envoy Gateway."""

from collections import Counter

import pytest

from harness import Reply, Request, eventually
from harness.authentication import jwt
from harness.configs import ALGORITHMS, detached, keyed, limited, relayed
from harness.gateway import JWT_PROVIDER, Gateway
from harness.redis_servers import reserve_port
from harness.scenarios import hang_up, in_progress, settled

pytestmark = pytest.mark.parametrize(
    "platform", ["istio", "sidecar", "gateway"], indirect=True, scope="module"
)
either_way = pytest.mark.parametrize(
    "rule", [keyed(), detached(), relayed()], ids=["streamed", "detached", "relayed"]
)

ORDER = {"key": "k", "json": {"amount": 5}}
UNKNOWN = (410, "idempotency-outcome-unknown")
# The route takes a request with this header to a service that refuses connections.
DOWN = "x-down"


@pytest.fixture(scope="module")
def closed_port():
    with reserve_port() as holder:
        yield holder.getsockname()[1]


@pytest.fixture
def serve(proxy, platform, closed_port):
    match = {"prefix": "/", "headers": [{"name": DOWN, "present_match": True}]}
    return lambda config: proxy(
        config,
        routes=[{"match": match, "route": {"cluster": "down"}}],
        clusters={"down": closed_port},
        **platform,
    )


@either_way
def test_duplicates_sent_at_once_run_once(serve, upstream, rule):
    api = serve(rule)
    responses = api.flood([Request("POST", **ORDER, http2=n % 2 == 0) for n in range(40)])
    [run] = upstream.runs()
    assert {(it.status, it.body) for it in responses if it.status != 409} == {(200, run.answer)}
    assert settled(api, **ORDER).body == run.answer


@either_way
def test_bodies_larger_than_the_proxys_buffers_are_compared_and_replayed_whole(serve, upstream, rule):
    api, upload = serve(rule), b"x" * 200_000
    upstream.script(Reply(size=200_000))
    first = api.post(key="k", body=upload)
    assert api.post(key="k", body=upload).replays(first)
    assert api.post(key="k", body=upload[:-1] + b"y").status == 422
    assert [(run.body, run.answer) for run in upstream.runs()] == [(upload, first.body)]


@either_way
def test_the_routes_retries_do_not_repeat_a_handler_that_fails(serve, upstream, rule):
    api = serve(rule)
    upstream.script(Reply(status=503))
    assert (api.post(**ORDER).status, upstream.count()) == (503, 1)


@either_way
def test_a_request_whose_connection_is_reset_never_runs_again(serve, upstream, rule):
    api = serve(rule)
    upstream.script(Reply(reset="before_headers"))
    assert api.post(**ORDER).status == 503
    assert settled(api, **ORDER).problem == UNKNOWN
    assert upstream.count() == 1


def test_a_streamed_request_whose_client_hangs_up_never_runs_again(serve, upstream):
    api = serve(keyed())
    with in_progress(api, upstream, **ORDER) as call:
        hang_up(api, call)
    assert settled(api, **ORDER).problem == UNKNOWN
    assert upstream.count() == 1


@pytest.mark.parametrize("rule", [keyed(), relayed()], ids=["streamed", "relayed"])
def test_a_key_is_free_after_the_service_refused_the_connection(serve, upstream, rule):
    api = serve(rule)
    assert api.post(**ORDER, headers={DOWN: "1"}).status == 503
    assert settled(api, **ORDER).status == 200
    assert upstream.count() == 1


def test_a_stalled_upload_is_ended_although_the_proxy_would_wait(serve, upstream):
    api = serve(detached() | {"body_timeout": "200ms"})
    assert api.send_headers("POST", **ORDER).response().status == 408
    assert eventually(lambda: api.post(**ORDER).status == 200, "the key to be free")
    assert upstream.count() == 1


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_burst_gets_exactly_the_quota(serve, upstream, algorithm):
    api = serve(limited(10, algorithm=algorithm))
    responses = api.flood([Request("GET", http2=n % 2 == 0) for n in range(100)])
    assert Counter(response.status for response in responses) == {200: 10, 429: 90}
    assert upstream.count() == 10


def test_a_request_that_the_route_retries_is_charged_once(serve, upstream):
    api = serve(limited(3))
    upstream.script(Reply(status=503), Reply())
    assert api.get(headers={DOWN: "1"}).status == 503
    assert [status == 429 for status in api.statuses(3)] == [False, False, True]


def test_a_limit_reads_a_body_larger_than_the_proxys_buffers(serve):
    api = serve(limited(1, by=["email"]) | {"attributes": {"email": {"body": "/email"}}})
    logins = ({"padding": "x" * 50_000, "email": name} for name in ("ann", "ann", "bob"))
    assert [api.post(json=login).status for login in logins] == [200, 429, 200]


def test_a_condition_matches_any_of_a_tokens_scopes(serve, platform):
    key = JWT_PROVIDER if isinstance(platform["edit"], Gateway) else None
    claims = {"attributes": {"scope": {"jwt": "scope"}}, "jwt_payload_key": key}
    api = serve(limited(1, when={"scope": "trial"}) | claims)
    assert api.statuses(2, bearer=jwt(scope="read trial")) == [200, 429]
    assert api.statuses(2, bearer=jwt(scope="read paid")) == [200, 200]
