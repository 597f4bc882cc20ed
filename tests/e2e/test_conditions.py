"""Prefixes, presence, ranges and lists of conditions, in each place that takes a condition."""

import pytest

from harness.authentication import jwt, jwt_authn
from harness.configs import limit, limited, relayed
from harness.scenarios import relayed_calls

ATTRIBUTES = {
    "attributes": {
        "mode": {"query": "mode"},
        "key": {"header": "x-api-key"},
        "origin": {"header": "x-origin"},
        "model": {"body": "/model"},
        "coupon": {"body": "/coupon"},
        "scope": {"jwt": "scope"},
    }
}
ANY_OF = [{"mode": {"prefix": "live"}, "key": {"present": False}}, {"origin": {"cidr": "192.0.2.0/24"}}]
# Two requests that meet it, and two that do not.
REQUESTS = [
    {"path": "/?mode=live_eu"},
    {"headers": {"x-origin": "192.0.2.7"}},
    {"path": "/?mode=live_eu", "headers": {"x-api-key": "k"}},
    {"path": "/?mode=test", "headers": {"x-origin": "192.0.3.7"}},
]


@pytest.fixture(scope="module")
def store(shared_data):
    return shared_data


@pytest.fixture
def api_with(proxy):
    return lambda config: proxy(ATTRIBUTES | config, before=[jwt_authn(lists=["scope"], forward=True)])


@pytest.mark.parametrize(
    ("config", "statuses"),
    [
        (limited(0, when=ANY_OF), [429, 429, 200, 200]),
        (limited(0, unless=ANY_OF), [200, 200, 429, 429]),
        (limited(9, overrides=[{"when": ANY_OF, "quota": 0}]), [429, 429, 200, 200]),
    ],
    ids=["when", "unless", "overrides"],
)
def test_a_limit_takes_a_list_of_conditions(api_with, config, statuses):
    api = api_with(config)
    assert [api.post(**request).status for request in REQUESTS] == statuses


def test_dedupe_takes_a_list_of_conditions(api_with):
    api = api_with({"routes": [{"match": "POST /", "dedupe": {"by": ["bearer"], "when": ANY_OF}}]})
    api.post(bearer="t")
    repeats = [api.post(bearer="t", **request) for request in REQUESTS]
    assert ["x-deduplicated" in it.headers for it in repeats] == [True, True, False, False]


def test_detach_takes_a_list_of_conditions(api_with):
    api = api_with(relayed(unless=ANY_OF))
    calls = [relayed_calls(api)]
    for number, request in enumerate(REQUESTS):
        assert api.post(key=str(number), **request).status == 200
        calls.append(relayed_calls(api))
    assert [count - calls[0] for count in calls[1:]] == [0, 0, 1, 2]


def test_the_first_override_wins_whatever_the_length_of_its_prefix(api_with):
    overrides = [
        {"when": {"model": {"prefix": "big-2"}}, "quota": 2},
        {"when": [{"mode": "test"}, {"model": {"prefix": ["big", "huge"]}}], "quota": 3},
        {"when": {"model": {"prefix": "big-3"}}, "quota": 4},
    ]
    api = api_with(limited(9, by=["model"], overrides=overrides))
    responses = [api.post(json={"model": model}) for model in ("big-2.5", "big-3", "huge", "bi")]
    assert [it.headers["x-ratelimit-limit"] for it in responses] == ["2", "3", "3", "9"]


def test_callers_with_and_without_a_token_meet_different_limits(api_with):
    anonymous = limit(1, "anonymous", by=["ip"], when={"bearer": {"present": False}})
    api = api_with({"limits": [anonymous, limit(2, "known", by=["bearer"], on_missing="skip")]})
    assert api.statuses(2) == [200, 429]
    assert api.statuses(3, bearer="t") == [200, 200, 429]


def test_any_member_of_a_listed_claim_can_have_the_prefix(api_with):
    api = api_with(limited(0, unless={"scope": {"prefix": "admin:"}}))
    assert [api.get(bearer=jwt(scope=it)).status for it in ("read admin:x", "read xadmin:")] == [200, 429]


@pytest.mark.parametrize("test", [{"present": True}, {"prefix": "10."}, {"cidr": "10.0.0.0/8"}], ids=str)
def test_a_value_that_the_handler_may_miss_earns_no_exemption(api_with, test):
    api = api_with(limited(0, unless=[{"mode": "test"}, {"coupon": test}]))
    assert api.post(json={"coupon": "10.0.0.1"}).status == 200
    missable = [
        {"json": {"COUPON": "10.0.0.1"}},
        {"json": [{"coupon": "10.0.0.1"}]},
        {"json": {"coupon": "10.0.0.1"}, "headers": {"content-type": "text/plain"}},
        {"json": {}, "path": "/?coupon=10.0.0.1"},
    ]
    assert [api.post(**request).status for request in missable] == [429] * len(missable)


def test_a_value_that_the_handler_may_find_is_not_absent(api_with):
    api = api_with(limited(0, unless={"key": {"present": False}}))
    assert [api.get().status, api.get(headers={"x_api_key": "k"}).status] == [200, 429]


def test_two_odd_spellings_do_not_get_past_a_test_of_absence(api_with):
    api = api_with(limited(0, when={"coupon": "free", "mode": {"present": False}}))
    assert api.post("/?coupon=free&mode=x").status == 200
    assert api.post("/?coupon=free&MODE=x").status == 429


def test_a_prefix_gives_no_spelling_of_a_number_its_own_budget(api_with):
    api = api_with(limited(1, by=["mode"], when={"mode": {"prefix": "1"}}))
    assert [api.get(f"/?mode={it}").status for it in ("15", "15.0", "1_5", "015")] == [200, 429, 429, 429]


def test_a_broken_body_is_refused_only_if_no_other_condition_holds(api_with):
    api = api_with(limited(0, unless=[{"coupon": {"present": True}}, {"mode": "test"}]))
    broken = {"body": b"{", "headers": {"content-type": "application/json"}}
    assert api.post("/?mode=test", **broken).status == 200
    assert api.post(**broken).problem == (400, "attribute-invalid")
