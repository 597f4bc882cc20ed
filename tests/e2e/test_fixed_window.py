"""A fixed window's periods, as a client sees them. The simulator has the calendar's hard cases."""

import time
from collections import Counter
from datetime import UTC, datetime, timedelta, timezone

import pytest

from harness import Reply, Request, becomes
from harness.budgets import FREE_LOOK, remaining
from harness.configs import fixed
from harness.scenarios import in_progress

DAY = 86400
PERIOD_END = {"x-end": "{reset:unix}"}
BILLED_FROM = {"attributes": {"billed_from": {"header": "x-billed-from"}}}


def ends(response):
    return int(response.headers["x-end"])


def after_months(now, months):
    """The next start of a month that is a multiple of `months` from January."""
    index = (now.year * 12 + now.month - 1) // months * months + months
    return datetime(index // 12, index % 12 + 1, 1, tzinfo=UTC)


def midnight(now):
    return now.replace(hour=0, minute=0, second=0, microsecond=0)


CALENDAR = {
    "1h": lambda now: midnight(now) + timedelta(hours=now.hour + 1),
    "1d": lambda now: midnight(now) + timedelta(days=1),
    "7d": lambda now: midnight(now) + timedelta(days=7 - now.weekday()),
    "1mo": lambda now: after_months(now, 1),
    "3mo": lambda now: after_months(now, 3),
    "1y": lambda now: after_months(now, 12),
}


def test_periods_end_by_the_utc_calendar(proxy):
    limits = [
        fixed(9, f"per_{it}", window=it, anchor=None, headers={f"x-{it}": "{reset:unix}"}) for it in CALENDAR
    ]
    api = proxy({"limits": limits})
    before, response, after = datetime.now(UTC), api.get(), datetime.now(UTC)
    for window, end in CALENDAR.items():
        assert int(response.headers[f"x-{window}"]) in {end(now).timestamp() for now in (before, after)}, (
            window
        )


def test_a_burst_gets_exactly_the_quota_and_the_rest_wait_for_the_periods_end(proxy, upstream):
    anchor = int(time.time()) + 1000
    responses = proxy({"limits": [fixed(10, anchor=anchor)]}).flood([Request("GET")] * 100)
    assert Counter(response.status for response in responses) == {200: 10, 429: 90}
    assert upstream.count() == 10
    for refusal in (response for response in responses if response.status == 429):
        assert anchor - time.time() <= int(refusal.headers["retry-after"]) <= 1000


def test_all_units_come_back_at_once(proxy):
    api = proxy({"limits": [fixed(1000, window="1s", cost=1000, headers=PERIOD_END)]})
    first = api.get()
    time.sleep(max(0, ends(first) + 0.005 - time.time()))
    second = api.get()
    assert (first.status, second.status) == (200, 200)
    assert ends(second) > ends(first)


def test_an_anchor_comes_from_the_request_in_any_of_its_forms(proxy):
    fallback, own = int(time.time()) + 5 * DAY, int(time.time()) // DAY * DAY + 10 * DAY
    plan = fixed(
        9, window="1mo", by=["bearer"], anchor=fallback, anchor_from="billed_from", headers=PERIOD_END
    )
    api, moment = proxy(BILLED_FROM | {"limits": [plan]}), datetime.fromtimestamp(own, UTC)
    forms = {
        str(own): own,
        str(own * 1000): own,
        f"{moment:%Y-%m-%d}": own,
        f"{moment:%Y-%m-%dT%H:%M:%SZ}": own,
        moment.astimezone(timezone(timedelta(hours=-5))).isoformat(): own,
        "soon": fallback,
        "": fallback,
    }
    seen = {
        text: ends(api.get(bearer=f"c{n}", headers={"x-billed-from": text})) for n, text in enumerate(forms)
    }
    assert seen == forms


def test_a_new_anchor_gives_no_fresh_quota(proxy):
    now = int(time.time())
    api = proxy(
        BILLED_FROM | {"limits": [fixed(1, window="30d", anchor_from="billed_from", headers=PERIOD_END)]}
    )
    answers = [api.get(headers={"x-billed-from": str(anchor)}) for anchor in (now - DAY, now, now + 100)]
    assert [(it.status, ends(it)) for it in answers] == [
        (status, now + 29 * DAY) for status in (200, 429, 429)
    ]


def test_a_changed_window_keeps_the_count_until_the_earlier_end(proxy):
    anchor = int(time.time()) - 60

    def answer(window):
        response = proxy({"limits": [fixed(1, window=window, anchor=anchor, headers=PERIOD_END)]}).get()
        return response.status, ends(response) - anchor

    assert [answer(window) for window in ("1d", "30d", "1h")] == [(200, DAY), (429, DAY), (429, 3600)]


def test_a_quota_of_a_million_million_is_counted_to_the_unit(proxy):
    api = proxy({"limits": [fixed(10**12, cost=10**9 - 1)]})
    left = [int(api.get().headers["x-ratelimit-remaining"]) for _ in range(2)]
    assert left == [10**12 - 10**9 + 1, 10**12 - 2 * 10**9 + 2]


@pytest.mark.parametrize(("status", "left"), [(200, 4), (500, 5)])
def test_with_refund_on_only_successes_count(proxy, upstream, status, left):
    api = proxy({"limits": [fixed(5, refund_on=["4xx", "5xx"], overrides=FREE_LOOK)]})
    with in_progress(api, upstream, Reply(status=status)) as call:
        assert remaining(api) == {"test": 4}
    assert call.response().headers["x-ratelimit-remaining"] == str(left)
    becomes(lambda: remaining(api), {"test": left})
