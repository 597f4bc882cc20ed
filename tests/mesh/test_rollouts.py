"""Good and bad changes to running proxies."""

import pytest

from harness.configs import limited, relayed

from .images import MISSING_IMAGE, NEW_IMAGE, is_from_new_release
from .manual import follow
from .platforms.base import wait_for
from .platforms.istio import Istio
from .traffic import payments

QUOTA = 123_456


@pytest.fixture
def config(configure):
    return configure(relayed() | limited(QUOTA))


@pytest.fixture
def api(platform, config):
    return platform.install(config)


def only(api, status):
    """Waits until every request gets this status, on whichever replica."""
    wait_for(lambda: set(api.statuses(20)) == {status}, f"only {status}")


def test_a_changed_config_rolls_out_under_traffic(platform, api, config, upstream):
    with payments(api, upstream):
        for quota in (QUOTA + 1, QUOTA + 2):
            platform.install(config | limited(quota))
    assert {api.get().headers["x-ratelimit-limit"] for _ in range(20)} == {str(QUOTA + 2)}
    assert api.get().headers["x-ratelimit-remaining"] == str(QUOTA + 2 - upstream.count())


def test_a_new_image_rolls_out_under_traffic(platform, api, config, store, upstream):
    assert not is_from_new_release(api.get())
    if store or isinstance(platform, Istio):
        with payments(api, upstream):
            platform.upgrade(config, NEW_IMAGE)
    else:
        # The pods are replaced, and shared data goes with them, as the manual says.
        first = api.post(key="k")
        platform.upgrade(config, NEW_IMAGE)
        assert not api.post(key="k").replays(first)
    assert all(is_from_new_release(api.get()) for _ in range(20))


@pytest.mark.parametrize("store", ["redis"], indirect=True)
def test_the_pods_are_replaced_under_traffic(platform, api, upstream):
    old = platform.proxies()
    with payments(api, upstream):
        platform.restart()
        wait_for(lambda: all(pod.is_gone for pod in old), "the old pods to end")


def test_a_refused_config_stops_only_new_pods(platform, api, config, store, upstream):
    first = api.post(key="k")
    platform.cluster.sh(f"sed s/{QUOTA}/-1/ onceward.yaml | kubectl apply -f -")
    wait_for(lambda: all("config refused" in platform.log(pod) for pod in platform.proxies()), "the refusal")
    assert all(platform.findings(pod) == ["config-refused"] for pod in platform.proxies())
    assert all(api.post(key="k").replays(first) for _ in range(10))

    platform.restart()
    only(api, platform.refused_status)
    runs = len(upstream.requests)
    assert api.post(key="k").status == platform.refused_status
    assert len(upstream.requests) == runs

    new = platform.proxies()
    platform.install(config)
    only(api, 200)
    assert platform.proxies() == new
    assert api.post(key="k").replays(first) == bool(store)


def test_a_missing_image_lets_nothing_by_unprotected(platform, api, config, store, upstream):
    on_istio, first, pods = isinstance(platform, Istio), api.post(key="k"), platform.proxies()
    platform.render(config, image=MISSING_IMAGE)
    with pytest.raises(AssertionError, match="manifest unknown"):
        follow(platform.cluster, platform.manual, "Upgrade", IMAGE=MISSING_IMAGE)

    # The next step, for one who skipped that check.
    logged = {pod: len(platform.log(pod)) for pod in pods}
    steps = "wiring, filter" if on_istio else "filter"
    platform.cluster.sh(f"kubectl apply -f onceward.yaml -l 'onceward in ({steps})'")
    if on_istio:
        wait_for(lambda: all("rejected" in platform.log(it)[logged[it] :] for it in pods), "the failed pull")
    else:
        only(api, 500)
    runs, retries = upstream.count(), [api.post(key="k") for _ in range(20)]
    assert all(it.status == (403 if on_istio else 500) or (on_istio and it.replays(first)) for it in retries)
    assert upstream.count() == runs

    platform.install(config)
    only(api, 200)
    assert platform.proxies() == pods
    if store or on_istio:
        assert api.post(key="k").replays(first)
    platform.assert_detaches(upstream)
