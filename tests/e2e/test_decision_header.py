"""`report.upstream_header` tells the service what the limits made of a request. No client can forge it."""

import json

import pytest

from harness import Reply
from harness.configs import detached, limit, relayed

HEADER = "Onceward-Decision"
REPORT = {"report": {"upstream_header": HEADER}}
FORGED = [(HEADER, '{"outcome":"forged"}'), (HEADER.upper(), "again"), (HEADER.replace("-", "_"), "for WSGI")]


def plan(**fields):
    limits = [limit(1, "plan", shadow=True, **fields), limit(9, "burst")]
    return REPORT | {"routes": [{"name": "orders", "match": "/orders", "limits": limits}]}


@pytest.mark.parametrize("by", [[], ["to"]], ids=["streamed", "held"])
@pytest.mark.parametrize("rule", [{}, detached(), relayed()], ids=["plain", "detached", "relayed"])
def test_the_service_learns_which_requests_are_over_the_plan(proxy, upstream, rule, by):
    api = proxy(plan(by=by) | rule | {"attributes": {"to": {"body": "/to"}}})
    responses = [api.post("/orders", key=key, json={"to": "ann"}, headers=FORGED) for key in "ab"]
    assert [(it.status, it.headers.get(HEADER)) for it in responses] == [(200, None)] * 2
    for run, outcome, left in zip(upstream.runs(), ("allowed", "shadow-refused"), (8, 7), strict=True):
        decision = json.loads(run.headers[HEADER])
        assert sorted(decision.pop("limits"), key=lambda it: it["name"]) == [
            {"name": "burst", "outcome": "allowed", "remaining": left},
            {"name": "plan", "outcome": outcome, "remaining": 0},
        ]
        assert decision == {"route": "orders", "outcome": "allowed"}


def test_the_clients_copy_is_removed_from_requests_that_meet_no_rule(proxy, upstream):
    api = proxy(plan())
    preflight = [("origin", "https://app.test"), ("access-control-request-method", "POST")]
    api.request("OPTIONS", "/orders", headers=[*preflight, *FORGED])
    api.get("/elsewhere", headers=FORGED)
    proxy(REPORT).get("/orders", headers=FORGED)
    copies = [run.headers.all(name) for run in upstream.requests for name, _ in FORGED]
    assert copies == [[]] * 9


@pytest.mark.parametrize("rule", [detached(), relayed()], ids=["detached", "relayed"])
def test_a_detached_call_that_meets_no_limit_says_so(proxy, upstream, rule):
    proxy(REPORT | rule).post(key="k", headers=FORGED)
    [run] = upstream.runs()
    assert json.loads(run.headers[HEADER]) == {"route": "other", "outcome": "allowed", "limits": []}


def test_each_hop_of_an_internal_redirect_is_told_of_the_limits_that_were_paid(proxy, upstream):
    upstream.script(Reply(status=307, headers={"location": "http://api.test/moved"}), path="/orders")
    route = {"cluster": "app", "internal_redirect_policy": {"redirect_response_codes": [307]}}
    api = proxy(plan(), routes=[{"match": {"prefix": "/"}, "route": route}])
    assert api.post("/orders", body=b"a").status == 200
    first, second = (json.loads(run.headers[HEADER])["limits"] for run in upstream.runs())
    assert (len(first), second) == (2, first)
