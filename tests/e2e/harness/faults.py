"""Three Envoys on one encrypted Redis, and what can befall them."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

from .configs import detached, keyed, relayed
from .door import Door, with_door
from .encryption import KEYS, encrypting
from .fleet import Fleet
from .redis_servers import DURABLE, RedisPair

PROXIES = 3
LEASE = 2
# Streamed, detached to a named cluster, and detached along the route.
ROUTES = {"/streamed": keyed(), "/named": detached(), "/relayed": relayed()}


class Site:
    """Use it as a context manager. Each fault takes the index of a proxy, and returns once it is over."""

    def __init__(self, upstream_port: int) -> None:
        with ExitStack() as stack:
            self._redis = stack.enter_context(RedisPair(*DURABLE))
            self._store = self._redis.primary.store(timeout=1)
            self._reloads = 0
            options = {"access_log": False, "environment": KEYS, "edit": with_door, "drain_seconds": 5}
            self._fleet = stack.enter_context(
                Fleet(PROXIES, self._config(), upstream_port, **self._store.set_up(options))
            )
            self.ports = [envoy.port for envoy in self._fleet]
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def door(self, proxy: int) -> Door:
        return Door(self._fleet.envoys[proxy])

    def kill_proxy(self, proxy: int) -> None:
        self._fleet.restart(self._fleet.envoys[proxy])

    def freeze_proxy(self, proxy: int) -> None:
        # Past its leases and their grace, so that it wakes as the owner of keys that others gave up on.
        self._fleet.envoys[proxy].stand_still(2 * LEASE + 1)

    def kill_redis(self, _: int) -> None:
        self._redis.restart_primary()

    def freeze_redis(self, _: int) -> None:
        with self._redis.primary.outage("hung"):
            time.sleep(LEASE + 1)

    def fail_over(self, _: int) -> None:
        self._redis.fail_over()

    def reload(self, _: int) -> None:
        self._reloads += 1
        self._fleet.reload(self._config())

    def _config(self) -> dict[str, Any]:
        """Each reload swaps the key that seals, and the way in which retries are compared."""
        is_odd = self._reloads % 2 == 1
        # Records expire, so that a restart takes Redis no longer at the end of a run than at its start.
        config = keyed(lease=f"{LEASE}s", ttl="3m", compare={"parsed": is_odd})
        config["routes"] = [{"match": path, **rule} for path, rule in ROUTES.items()]
        return encrypting(self._store.configure(config, "faults"), *sorted(KEYS, reverse=is_odd))


FAULTS: dict[str, Callable[[Site, int], None]] = {
    "proxy killed": Site.kill_proxy,
    "proxy frozen": Site.freeze_proxy,
    "Redis killed": Site.kill_redis,
    "Redis frozen": Site.freeze_redis,
    "Redis failed over": Site.fail_over,
    "config reloaded": Site.reload,
}
