"""What outlives a change of config over time. test_diff.py has what each edit does at once."""

import time

from harness import Reply, eventually
from harness.configs import keyed, limit, limited

# Longer than an idle worker's tick, on which a draining config looks after the store.
TICK = 2.5


def sized(max_memory):
    return {"store": {"max_memory": max_memory}}


def test_a_draining_config_drops_none_of_its_successors_answers(start_envoy, upstream):
    upstream.script(Reply(size=100_000))
    api = start_envoy(limited(100))
    api.reload(keyed() | sized("64KiB"))
    api.reload(limited(100) | keyed())
    firsts = {key: api.post(key=key) for key in "abc"}
    # Nor does a later config that takes no keys.
    api.reload(limited(100))
    time.sleep(TICK)
    api.reload(limited(100) | keyed())
    assert all(api.post(key=key).replays(first) for key, first in firsts.items())
    assert api.metric("onceward_store_bodies_dropped_total") == 0


def test_a_longer_window_forgets_a_client_when_the_shorter_one_would_have(proxy):
    assert proxy(limited(1, window="300ms")).get().status == 200
    api = proxy(limited(1, window="1h"))
    time.sleep(0.4)
    assert api.statuses(2) == [200, 429]


def test_shared_data_goes_with_the_last_listener_that_has_the_filter(start_envoy):
    config = keyed() | {"limits": [limit(1)]}
    api = start_envoy(config, drain_seconds=0, workers=1)
    assert api.post(key="k").status == 200
    api.reload(None)
    eventually(lambda: not any(api.stats(r"wasm.*\.active").values()), "the module to be unloaded")
    api.reload(config)
    retry = api.post(key="k")
    assert (retry.status, retry.replayed) == (200, False)
