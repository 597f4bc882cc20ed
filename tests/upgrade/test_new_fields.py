"""The last release on one Redis with today's module, which uses fields that the release lacks."""

import pytest

from harness import Reply, switches
from harness.configs import keyed
from harness.switches import ROUTES

# With either policy, a record that a module took for a failure of the store would run again.
EACH_POLICY = pytest.mark.parametrize("policy", ["allow", "local"])
NOT_KEPT = (410, "idempotency-response-unavailable")
UNKNOWN = (410, "idempotency-outcome-unknown")


@EACH_POLICY
@pytest.mark.parametrize("keys", [[], ["KEY_1"]], ids=["clear", "encrypting"])
def test_every_field_replays_what_the_release_stored(proxies, upstream, policy, keys):
    old, new = proxies(switches.config(False, policy), switches.config(True, policy), *keys)
    with switches.first_requests(old, upstream) as firsts:
        switches.assert_unfinished(new)
    switches.assert_replayed(new, firsts)
    assert upstream.count() == 3 * len(ROUTES)


@EACH_POLICY
def test_the_release_replays_what_every_field_stored(proxies, upstream, policy):
    old, new = proxies(switches.config(False, policy), switches.config(True, policy))
    with switches.first_requests(new, upstream) as firsts:
        switches.assert_unfinished(old)
    switches.assert_replayed(old, firsts)
    assert upstream.count() == 3 * len(ROUTES)


@EACH_POLICY
def test_the_release_neither_replays_nor_reruns_nor_harms_a_sealed_answer(proxies, upstream, policy):
    old, new = proxies(switches.config(False, policy), switches.config(True, policy), "KEY_1")
    with switches.first_requests(new, upstream) as firsts:
        switches.assert_unfinished(old)
    for state in firsts:
        retries = switches.send(old, state)
        assert switches.problems(retries) == dict.fromkeys(ROUTES, NOT_KEPT)
        assert not any("location" in retry.headers for retry in retries.values())
    switches.assert_replayed(new, firsts)
    assert upstream.count() == 3 * len(ROUTES)


def test_a_reordered_retry_is_a_reuse_unless_both_proxies_parse(proxies, upstream):
    old, new = proxies(keyed(), keyed(compare={"parsed": True}))
    for key, first, second, status in (("a", old, new, 422), ("b", new, old, 422), ("c", new, new, 200)):
        first.post(key=key, json={"a": 1, "b": 2})
        assert second.post(key=key, json={"b": 2, "a": 1}).status == status
    assert upstream.count() == 3


def test_the_release_sets_the_cookies_that_were_stored(proxies, upstream):
    upstream.script(Reply(headers=[("set-cookie", "sid=1"), ("set-cookie", "theme=dark")]))
    old, new = proxies(keyed(), keyed(replay_cookies=["sid"]))
    first, retry = new.post(key="k"), old.post(key="k")
    assert retry.replays(first)
    assert retry.headers.all("set-cookie") == ["sid=1"]


def test_a_run_that_the_release_claimed_is_not_named_as_an_earlier_one(proxies, upstream):
    upstream.script(Reply(status=504))
    old, new = proxies(keyed(on_unknown_outcome="retry"), keyed())
    new.post(key="k")
    assert "first_seen" in new.post(key="k").json()
    assert old.post(key="k").status == 504
    refusal = new.post(key="k")
    assert (refusal.problem, upstream.count()) == (UNKNOWN, 2)
    assert not {"first_seen", "first_request_id"} & set(refusal.json())
