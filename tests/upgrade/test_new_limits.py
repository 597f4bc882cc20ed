"""The last release counts one limit with today's module, which has given it fields that the release lacks."""

import pytest

from harness import Reply

EACH_ALGORITHM = pytest.mark.parametrize("algorithm", ["sliding_window", "token_bucket"])


def config(algorithm, **fields):
    limit = {"name": "calls", "algorithm": algorithm, "quota": 10, "window": "1d", "by": ["ip"]}
    return {"limits": [limit | fields]}


def remaining(response):
    return response.status, int(response.headers["x-ratelimit-remaining"])


@EACH_ALGORITHM
@pytest.mark.parametrize(("used", "then"), [(2, (200, 7)), (7, (200, 2)), (10**12, (429, 0))])
def test_the_release_counts_on_from_a_settled_cost(proxies, upstream, algorithm, used, then):
    upstream.script(Reply(headers=[("x-used", str(used))]))
    metered = config(algorithm, cost={"default": 5, "settle": "used"})
    old, new = proxies(config(algorithm), metered | {"attributes": {"used": {"response_header": "x-used"}}})
    assert new.post().status == 200
    assert remaining(old.post()) == then


@EACH_ALGORITHM
def test_a_ban_and_the_shared_count_leave_each_other_alone(proxies, algorithm):
    ban = {"after": 1, "within": "1h", "for": "7d"}
    old, new = proxies(config(algorithm), config(algorithm, ban=ban, pause_on=[429]))
    assert [remaining(proxy.post()) for proxy in 5 * [old, new]] == [(200, n) for n in range(9, -1, -1)]
    assert new.post().problem == (429, "rate-limited")
    assert old.post().problem == (429, "rate-limited")
    assert new.post().problem == (429, "banned")
