"""The last release, on one Redis with a door, honours what an operator has done to a key."""

import pytest

from harness import Reply
from harness.configs import keyed
from harness.door import Door, with_door
from harness.scenarios import lose

ORDER = {"key": "k", "json": {"amount": 5}}


@pytest.fixture(scope="module")
def set_up():
    return {"edit": with_door}


# With either policy, a record that the release took for a failure of the store would run again.
@pytest.fixture(params=["allow", "local"])
def config(request):
    return keyed(on_store_failure=request.param)


@pytest.fixture(params=["claimed_by_the_release", "claimed_by_today"])
def fleet(request, proxies, config):
    """The proxy that takes the first request, the release, and today's door."""
    old, new = proxies(config, config)
    return old if request.param == "claimed_by_the_release" else new, old, Door(new)


def test_the_release_replays_a_resolved_key(fleet, upstream):
    first, old, door = fleet
    lose(first, upstream, **ORDER)
    door.resolve("k", "--header", "Location: /payments/7", body=b"paid")
    retry = old.post(**ORDER)
    assert (retry.status, retry.replayed, retry.body) == (201, True, b"paid")
    assert (retry.headers["location"], upstream.count()) == ("/payments/7", 1)


def test_the_release_runs_a_released_key_once(fleet, upstream):
    first, old, door = fleet
    lose(first, upstream, **ORDER)
    door.key("release", "k")
    second = old.post(**ORDER)
    assert old.post(**ORDER).replays(second)
    assert (second.status, upstream.count()) == (200, 2)


def test_the_release_refuses_an_erased_key(fleet, upstream):
    first, old, door = fleet
    upstream.script(Reply(status=201, headers={"location": "/payments/7"}))
    first.post(**ORDER)
    door.key("erase", "k")
    retry = old.post(**ORDER)
    assert retry.problem == (410, "idempotency-response-unavailable")
    assert ("location" in retry.headers, upstream.count()) == (False, 1)
