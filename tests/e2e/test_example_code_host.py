"""The contract of a code host in the style of GitHub, envoy/examples/code-host.json."""

import json
import os
import subprocess
import time
import uuid
from collections import Counter

import pytest

from harness import ROOT, Gate, Reply, Request, eventually, start_all
from harness.configs import example_config
from harness.contracts import call_until_refused, end_of_period, refusals, scaled

pytest_plugins = ["harness.customers"]

ISSUES, PULLS = "/repos/ann/shop/issues", "/repos/ann/shop/pulls"
# Each limit at one request a second.
TIGHT = {
    "primary": {"divide": {"per_token": 5000}, "windows": {"per_token": "1s"}},
    "secondary": {"divide": {"points": 900}, "windows": {"points": "1s"}},
}


@pytest.fixture(autouse=True)
def hour_end():
    return end_of_period(3600)


@pytest.fixture
def api(contract):
    return contract(example_config("code-host"))


@pytest.fixture
def issue_token(customers):
    return lambda: customers.issue(token_id=uuid.uuid4())


@pytest.fixture
def token(issue_token):
    return issue_token()


def shown(response):
    lines = [line for line in response.headers.lines if "ratelimit" in line[0]]
    return {name.removeprefix("x-ratelimit-"): value for name, value in lines}


def refusal_kind(response):
    assert response.status == 429
    starts = {"API rate limit exceeded": "primary", "You have exceeded a secondary rate limit": "secondary"}
    [kind] = (kind for start, kind in starts.items() if response.json()["message"].startswith(start))
    return kind


def test_5000_an_hour_are_for_each_token_in_any_scheme(contract, issue_token, token):
    api = contract(scaled("code-host", divide={"per_token": 1000}))
    assert api.statuses(5, bearer=token) == [200] * 5
    assert refusal_kind(api.get(headers={"authorization": f"token {token}"}, source="127.0.0.2")) == "primary"
    assert [api.get(bearer=issue_token()).status, api.get().status] == [200, 200]


def test_the_window_resets_all_at_once(contract, token):
    api = contract(scaled("code-host", divide={"per_token": 1000}, windows={"per_token": "1s"}))
    spent = eventually(
        lambda: next((r for r in api.flood([Request("GET", bearer=token)] * 9) if r.status == 429), None)
    )
    time.sleep(max(0, int(shown(spent)["reset"]) - time.time()))
    assert shown(api.get(bearer=token))["remaining"] == "4"


def test_60_an_hour_are_for_each_address_without_a_token(api, token):
    assert Counter(response.status for response in api.flood([Request("GET")] * 60)) == {200: 60}
    refusal = api.get()
    assert (refusal_kind(refusal), shown(refusal)["limit"], shown(refusal)["used"]) == ("primary", "60", "60")
    assert [api.get(source="127.0.0.2").status, api.get(bearer=token).status] == [200, 200]


def test_x_ratelimit_headers_show_that_limit_only_and_the_reset_is_a_unix_time(api, token, hour_end):
    # A write also meets four tighter limits.
    expected = {"limit": "5000", "remaining": "4999", "used": "1", "reset": str(hour_end), "resource": "core"}
    assert shown(api.post(ISSUES, bearer=token)) == expected


@pytest.mark.parametrize("has_token", [True, False], ids=["token", "address"])
def test_get_rate_limit_shows_those_headers_and_costs_nothing(contract, token, has_token):
    api = contract(scaled("code-host", divide={"per_token": 2500, "per_address": 30, "points": 450}))
    caller = {"bearer": token} if has_token else {}
    for remaining in ("1", "0"):
        headers = shown(api.get(ISSUES, **caller))
        looks = [api.get("/rate_limit", **caller) for _ in range(3)]
        assert [(look.status, shown(look)) for look in looks] == [(200, headers)] * 3
        assert headers["remaining"] == remaining


def test_secondary_100_requests_at_once(api, upstream, issue_token, token):
    upstream.script(Reply(gate=(gate := Gate())), path=ISSUES)
    calls = start_all([api], [Request("GET", ISSUES, bearer=token)] * 100)
    upstream.wait_for_run(100)
    refusal = api.get(PULLS, bearer=token)
    assert (refusal_kind(refusal), shown(refusal)["remaining"]) == ("secondary", "4900")
    assert api.get(PULLS, bearer=issue_token()).status == 200
    gate.open()
    assert {call.response().status for call in calls} == {200}
    eventually(lambda: api.get(PULLS, bearer=token).status == 200, "a free slot")


def test_secondary_900_points_a_minute_for_each_endpoint_where_a_read_is_1_and_a_write_5(contract, token):
    api = contract(scaled("code-host", divide={"points": 50}))
    writes = [
        api.request(it, f"{ISSUES}/7", bearer=token).status for it in ("PATCH", "PUT", "DELETE", "POST")
    ]
    assert writes == [200, 200, 200, 429]
    assert api.statuses(3, "GET", f"{ISSUES}/8", bearer=token) == [200] * 3
    refusal = api.get(f"{ISSUES}/9", bearer=token)
    assert refusal_kind(refusal) == "secondary"
    assert 30 < int(refusal.headers["retry-after"]) <= 60
    assert [api.get(path, bearer=token).status for path in (ISSUES, f"{PULLS}/7", "/user")] == [200] * 3


@pytest.mark.parametrize(
    ("divide", "admitted", "window"),
    [({"content_minute": 20}, 4, 60), ({"content_hour": 100}, 5, 3600)],
    ids=["minute", "hour"],
)
def test_secondary_80_a_minute_and_500_an_hour_for_creating_content(
    contract, token, divide, admitted, window
):
    api = contract(scaled("code-host", divide=divide))
    assert api.statuses(admitted, "POST", ISSUES, bearer=token) == [200] * admitted
    refusal = api.post(PULLS, bearer=token)
    assert refusal_kind(refusal) == "secondary"
    assert window - 30 < int(refusal.headers["retry-after"]) <= window
    assert api.get(PULLS, bearer=token).status == 200


@pytest.mark.parametrize("kind", TIGHT)
def test_octokit_meets_a_429_waits_as_told_and_succeeds(contract, upstream, token, kind):
    api = contract(scaled("code-host", **TIGHT[kind]))
    command = ["node", ROOT / "tests/e2e/clients/octokit.cjs", api.url, token]
    modules = {"NODE_PATH": str(ROOT / ".tools/node/node_modules")}
    report = json.loads(subprocess.check_output(command, env=os.environ | modules))
    [wait] = report["waits"]
    # It adds a second to the reset of the primary limit.
    assert (wait["kind"], wait["seconds"] <= 2) == (kind, True)
    assert (refusals(api), upstream.count()) == (1, report["calls"])


@pytest.fixture(scope="module")
def pygithub():
    import github

    return lambda api, token: github.Github(base_url=api.url, auth=github.Auth.Token(token))


@pytest.mark.parametrize("kind", TIGHT)
def test_pygithub_meets_a_429_waits_as_told_and_succeeds(contract, upstream, pygithub, token, kind):
    upstream.script(Reply(body=b'{"login": "ann"}'))
    api = contract(scaled("code-host", **TIGHT[kind]))
    with pygithub(api, token) as client:
        calls = call_until_refused(api, lambda: client.get_user("ann"))
    assert (refusals(api), upstream.count()) == (1, calls)


def test_pygithub_reads_the_headers(api, upstream, pygithub, token, hour_end):
    upstream.script(Reply(body=b'{"login": "ann"}'))
    with pygithub(api, token) as client:
        client.get_user("ann")
        core = client.current_rate_limits.resources.core
    assert (core.limit, core.remaining, core.used, core.reset.timestamp()) == (5000, 4999, 1, hour_end)
