"""A field that is turned on or off between a request and its retry never runs it again."""

import pytest

from harness import switches
from harness.encryption import KEYS, encrypting
from harness.switches import ROUTES

BOTH_WAYS = pytest.mark.parametrize("was_on", [False, True], ids=["turned_on", "turned_off"])


@pytest.fixture
def configure(proxy, store):
    # With this policy, a record that the filter took for a failure of the store would run again.
    return lambda is_on, *keys: proxy(
        encrypting(switches.config(is_on, "allow") | {"store": store.section}, *keys), environment=KEYS
    )


@BOTH_WAYS
def test_the_fields_of_a_rule(configure, upstream, was_on):
    with switches.first_requests(configure(was_on), upstream) as firsts:
        api = configure(not was_on)
        switches.assert_unfinished(api)
    switches.assert_replayed(api, firsts)
    assert upstream.count() == 3 * len(ROUTES)


@BOTH_WAYS
def test_encryption(configure, upstream, store, was_on):
    before, after = (["KEY_1"], []) if was_on else ([], ["KEY_1"])
    with switches.first_requests(configure(True, *before), upstream) as firsts:
        api = configure(True, *after)
        switches.assert_unfinished(api)
    if was_on and store.name == "redis":
        for state in firsts:
            retries = switches.send(api, state)
            assert switches.problems(retries) == dict.fromkeys(ROUTES, (503, "store-unavailable"))
        api = configure(True, *before)
    switches.assert_replayed(api, firsts)
    assert upstream.count() == 3 * len(ROUTES)
