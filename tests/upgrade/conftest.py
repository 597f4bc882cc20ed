import uuid
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from harness import Envoy, Upstream
from harness.encryption import KEYS, encrypting
from harness.last_release import RELEASE
from harness.redis_servers import RedisServer
from harness.stores import Store

Config = dict[str, Any]
Running = tuple[Store, Envoy, Envoy]


@pytest.fixture(scope="module")
def upstream() -> Iterator[Upstream]:
    with Upstream() as server:
        yield server


@pytest.fixture(scope="module")
def set_up() -> dict[str, Any]:
    """The `Setup` fields of today's proxy. A file may have its own."""
    return {"environment": KEYS}


@pytest.fixture(scope="module")
def running(upstream: Upstream, set_up: dict[str, Any]) -> Iterator[Running]:
    """A store, and a proxy of each age in the Envoy config of its own age."""
    with RedisServer() as server:
        options = server.store().set_up({})
        released: dict[str, Any] = {
            "module": RELEASE / "onceward.wasm",
            "base": RELEASE / "envoy/envoy-redis.yaml",
        }
        with (
            Envoy({}, upstream.port, **options | released) as old,
            Envoy({}, upstream.port, **options | set_up) as new,
        ):
            yield server.store(), old, new


@pytest.fixture
def proxies(running: Running, upstream: Upstream) -> Callable[..., tuple[Envoy, Envoy]]:
    """`proxies(old_config, new_config, *keys)`: both proxies, in this test's own namespace."""
    (store, old, new), namespace = running, uuid.uuid4().hex
    upstream.forget()

    def configure(old_config: Config, new_config: Config, *keys: str) -> tuple[Envoy, Envoy]:
        old.reload(store.configure(old_config, namespace))
        new.reload(encrypting(store.configure(new_config, namespace), *keys))
        return old, new

    return configure
