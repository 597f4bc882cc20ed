"""The promises, among the platform's own routes, retries and policies."""

import json
from collections import Counter

import pytest

from harness import Reply, Request
from harness.authentication import jwt
from harness.configs import limited, relayed
from harness.manifests import BANNED
from harness.scenarios import in_progress, lose, settled

from .platforms.base import wait_for

ORDER = {"key": "k", "json": {"amount": 5}}
DOOR = ("--operator", "127.0.0.1:9902")


@pytest.fixture
def serve(platform, configure):
    """Every config here takes keys and has the door, so that all have the same wiring."""
    return lambda config: platform.install(configure(relayed() | config), *DOOR)


def test_a_retry_gets_the_first_response(serve, upstream):
    api, upload = serve({}), b"x" * 200_000
    upstream.script(Reply(status=201, size=200_000))
    first = api.post(key="k", body=upload)
    assert all(api.post(key="k", body=upload).replays(first) for _ in range(10))
    assert api.post(key="k", body=b"another").status == 422
    assert [(run.body, run.answer) for run in upstream.runs()] == [(upload, first.body)]


def test_duplicates_sent_at_once_run_once(serve, upstream):
    responses = serve({}).flood([Request("POST", **ORDER)] * 40)
    [run] = upstream.runs()
    assert {(it.status, it.body) for it in responses if it.status != 409} == {(200, run.answer)}


@pytest.mark.parametrize("reply", [Reply(status=503), Reply(reset="before_headers")], ids=["503", "reset"])
def test_the_platforms_retries_do_not_repeat_a_request(serve, upstream, reply):
    api = serve({})
    upstream.script(reply)
    assert api.post(**ORDER).status == 503
    assert (settled(api, **ORDER).status, upstream.count()) == (410, 1)


def test_the_replicas_together_admit_exactly_the_quota(serve, platform, store, upstream):
    api = serve(limited(10))
    responses = api.flood([Request("GET")] * 100)
    assert Counter(response.status for response in responses) == {200: 10, 429: 90}
    assert all("retry-after" in response.headers for response in responses if response.status == 429)
    assert upstream.count() == 10

    def refusals():
        return [platform.limit_requests(pod, "refused") for pod in platform.proxies()]

    wait_for(lambda: sum(refusals()) == 90, "the refusals in the metrics")
    assert [count > 0 for count in refusals()] == [True] * (2 if store else 1)


def test_a_limit_reads_the_body(serve, upstream):
    api = serve(limited(1, by=["email"]) | {"attributes": {"email": {"body": "/email"}}})
    logins = [{"padding": "x" * 50_000, "email": name} for name in ("ann", "ann", "bob")]
    assert [api.post(json=login).status for login in logins] == [200, 429, 200]
    assert [json.loads(run.body) for run in upstream.runs()] == [logins[0], logins[2]]


def test_a_client_that_hung_up_gets_the_answer_of_a_call_that_followed_its_route(serve, platform, upstream):
    api, forged = serve({}), ORDER | {"path": "/v1/pay", "headers": {"x-user": "root"}}
    with in_progress(api, upstream, Reply(status=201), **forged) as call:
        platform.hang_up(call)
        assert api.post(**forged).status == 409
    retry = settled(api, **forged)
    [run] = upstream.runs()
    assert (retry.status, retry.body, retry.replayed) == (201, run.answer, True)
    assert (run.path, run.headers["x-user"], run.closed) == ("/pay", "ann", False)


def test_a_request_that_the_platform_refuses_gets_no_replay_and_no_run(serve, upstream):
    api, valid = serve({}), jwt(iss="accounts")

    def refusals():
        forged = api.post(**ORDER, bearer=jwt(b"another key", iss="accounts"))
        banned = api.post(**ORDER, bearer=valid, headers={BANNED: "1"})
        return [(it.status, it.replayed) for it in (forged, banned)]

    assert refusals() == [(401, False), (403, False)]
    assert upstream.requests == []
    first = api.post(**ORDER, bearer=valid)
    assert refusals() == [(401, False), (403, False)]
    assert api.post(**ORDER, bearer=valid).replays(first)
    assert len(upstream.requests) == 1


def test_the_claims_that_the_platform_verified_name_the_caller(serve, platform):
    claims = {"user": {"jwt": "sub"}, "scope": {"jwt": "scope"}}
    config = relayed() | limited(1, by=["user"], when={"scope": "trial"})
    config["idempotency"]["scope"] = ["user"]
    api = serve(config | {"attributes": claims, "jwt_payload_key": platform.payload_key})

    first, refreshed, other = (api.post(**ORDER, bearer=jwt(iss="accounts", sub=it)) for it in "aab")
    assert (refreshed.replays(first), other.replayed) == (True, False)
    assert api.statuses(2, bearer=jwt(iss="accounts", sub="a", scope="read trial")) == [200, 429]
    assert api.statuses(2, bearer=jwt(iss="accounts", sub="a", scope="read paid")) == [200, 200]


def test_the_door_frees_the_filters_own_key(serve, platform, upstream):
    api = serve({})
    lose(api, upstream, **ORDER)
    assert settled(api, **ORDER).status == 410
    assert platform.operate(platform.proxies()[0], "key release k")["state"] == "free"
    assert api.post(**ORDER).status == 200


def test_the_doctor_finds_nothing_in_the_real_dump(serve, platform):
    serve(limited(1))
    for pod in platform.proxies():
        report = platform.cluster.sh("onceward doctor - --deny-warnings", platform.dump(pod))
        assert "Onceward is on: 0 faults, 0 warnings" in report
