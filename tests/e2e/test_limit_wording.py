"""A limit's own headers and error, and their placeholders."""

import re
import time
from datetime import UTC, datetime

import pytest

from harness import ConfigRefusedError, Reply
from harness.configs import fixed, keyed, limit, limited

COUNTS = {"x-counts": "{name}: {used} + {remaining} = {quota}"}
FORMATS = ("ms", "decimal", "unix", "unix_decimal", "rfc3339", "duration")


def dialects(response):
    return [name for name, _ in response.headers.lines if "ratelimit" in name]


def test_a_limits_own_headers_replace_the_dialects_on_every_kind_of_response(proxy):
    api = proxy(limited(2, headers=COUNTS | {"x-wait": "{retry_after}"}) | keyed())
    first, replay, last, refusal = (api.post(key=key) for key in "aabc")
    assert [it.headers["x-counts"] for it in (first, replay)] == ["test: 1 + 1 = 2"] * 2
    assert [it.headers["x-counts"] for it in (last, refusal)] == ["test: 2 + 0 = 2"] * 2
    assert [it.headers.get("x-wait") for it in (first, replay, last)] == [None] * 3
    assert refusal.headers["x-wait"] == refusal.headers["retry-after"]
    assert [dialects(it) for it in (first, replay, last, refusal)] == [[]] * 4


def test_a_replay_does_not_keep_the_first_responses_values(proxy):
    api = proxy(limited(5, headers={"x-left": "{remaining}"}) | keyed())
    assert [api.post(key=key).headers["x-left"] for key in "aba"] == ["4", "3", "3"]


def test_route_is_the_name_of_the_requests_route(proxy):
    api = proxy(limited(1, headers={"x-route": "{route}"}) | {"routes": [{"name": "orders", "match": "/a"}]})
    assert [api.get(path).headers["x-route"] for path in ("/a", "/b")] == ["orders", "other"]


def test_a_hidden_limit_refuses_but_shows_in_no_dialect(proxy):
    api = proxy({"limits": [limit(1, "hidden", headers=False), limit(9, "shown", headers=True)]})
    responses = [api.get(), api.get()]
    assert [(it.status, it.headers["x-ratelimit-limit"]) for it in responses] == [(200, "9"), (429, "9")]
    assert {it.headers["ratelimit-policy"] for it in responses} == {'"shown";q=9;w=3600'}
    assert int(responses[1].headers["retry-after"]) > 3500


def test_the_tightest_limit_wins_a_header_over_the_dialects_and_the_upstream(proxy, upstream):
    upstream.script(Reply(headers={"x-which": "upstream"}))
    own = {"X-Which": "{name}", "X-RateLimit-Limit": "own {quota}"}
    limits = [limit(9, "loose", headers=own), limit(5, "tight", headers=own), limit(2, "dialect")]
    for order in (limits, limits[::-1]):
        headers = proxy({"limits": order}).get().headers
        assert (headers["x-which"], headers["x-ratelimit-limit"]) == ("tight", "own 5")


@pytest.mark.parametrize("placeholder", ["reset", "retry_after"])
def test_each_format_tells_the_same_time(proxy, placeholder):
    end = int(time.time()) + 1000
    headers = {f"x-{it.replace('_', '-')}": f"{{{placeholder}:{it}}}" for it in FORMATS}
    api = proxy({"limits": [fixed(1, anchor=end, headers=headers | {"x-plain": f"{{{placeholder}}}"})]})
    api.get()
    before, shown, after = time.time(), api.get().headers, time.time()

    assert (shown["x-unix"], shown["x-unix-decimal"]) == (str(end), f"{end}.000")
    assert shown["x-rfc3339"] == f"{datetime.fromtimestamp(end, UTC):%Y-%m-%dT%H:%M:%SZ}"
    ms = int(shown["x-ms"])
    assert end - after - 0.005 <= ms / 1000 <= end - before + 0.005
    assert (shown["x-plain"], shown["x-decimal"]) == (str(-(-ms // 1000)), f"{ms / 1000:.3f}")
    minutes, seconds = re.fullmatch(r"(\d+)m([\d.]+)s", shown["x-duration"]).groups()
    assert round((int(minutes) * 60 + float(seconds)) * 1000) == ms


def test_an_error_is_laid_over_the_routes_field_by_field(proxy):
    errors = {"rate-limited": {"status": 503, "code": "SLOW", "headers": {"x-limit": "{name}"}}}
    refusal = proxy(limited(0, error={"status": 402}) | {"errors": errors}).get()
    assert (refusal.problem, refusal.headers["x-limit"]) == ((402, "SLOW"), "test")


def test_the_refusing_limit_with_the_longest_wait_supplies_the_error(proxy):
    limits = [
        limit(1, "hourly", error={"status": 420}),
        limit(1, "daily", window="1d", error={"status": 402}),
        limit(9, "yearly", window="365d", error={"status": 403}),
    ]
    api = proxy({"limits": limits})
    assert api.statuses(2) == [200, 402]
    assert proxy({"limits": limits[::-1]}).get().status == 402
    assert proxy({"limits": [limits[0], limit(1, "daily", window="1d")]}).get().status == 429


def test_a_string_that_is_one_numeric_placeholder_becomes_a_number(proxy):
    body = {
        "numbers": ["{quota}", "{remaining}", "{retry_after}", "{retry_after:decimal}"],
        "text": ["{quota} an hour", "{name}", "{code}", "{retry_after:duration}", "{other}"],
    }
    assert proxy(limited(0, error={"body": body})).get().json() == {
        "numbers": [0, 0, 3600, 3600.0],
        "text": ["0 an hour", "test", "rate-limited", "1h0m0s", "{other}"],
    }


def test_a_request_that_can_never_fit_has_no_wait_to_show(proxy):
    error = {"body": {"wait": "{retry_after}"}, "headers": {"retry-after-ms": "{retry_after:ms}"}}
    config = limited(5, cost={"reserve": "most"}, error=error) | {"attributes": {"most": {"query": "most"}}}
    refusal = proxy(config).get("/?most=6")
    assert (refusal.status, refusal.json()) == (429, {"wait": None})
    assert [refusal.headers.get(name) for name in ("retry-after", "retry-after-ms")] == [None, None]


def test_a_browser_gets_the_page_with_its_placeholders_escaped(proxy):
    error = {"html": "<style>p { margin: 0 }</style><p>{code}: {retry_after} s</p>", "code": "<a&b>"}
    api = proxy(limited(0, error=error))
    page = api.get(headers={"accept": "text/html,application/xhtml+xml,*/*;q=0.8"})
    assert (page.status, page.headers["content-type"].partition(";")[0]) == (429, "text/html")
    assert page.body == b"<style>p { margin: 0 }</style><p>&#60;a&#38;b&#62;: 3600 s</p>"
    for accept in ("*/*", "text/html; q=0.0, application/json"):
        assert api.get(headers={"accept": accept}).problem == (429, "<a&b>")


def test_any_error_can_have_a_page(proxy):
    api = proxy(keyed(required=True) | {"errors": {"*": {"html": "<p>{code}</p>"}}})
    assert api.post(headers={"accept": "text/html"}).body == b"<p>idempotency-key-missing</p>"


@pytest.mark.parametrize(
    ("fields", "culprit"),
    [
        ({"headers": {"x-left": "{remainig}"}}, "remainig"),
        ({"error": {"body": {"at": "{reset:iso}"}}}, "iso"),
    ],
    ids=["placeholder", "format"],
)
def test_a_misspelt_placeholder_is_refused_at_load(proxy, fields, culprit):
    api = proxy({})
    with pytest.raises(ConfigRefusedError, match=culprit):
        api.reload(limited(1, **fields))
