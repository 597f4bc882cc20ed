"""Fixtures. Most tests take `proxy` and `upstream`, and so run once on each store."""

import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import pytest

from harness import Envoy, Upstream, platforms
from harness.authentication import Accounts
from harness.configs import example_config
from harness.fleet import Fleet
from harness.redis_servers import RedisServer
from harness.services import Services, running_services
from harness.stores import SHARED_DATA, Store

StartEnvoy = Callable[..., Envoy]
STORES = ("shared_data", "redis")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--one-store", action="store_true", help="run each file on one store, picked by its name"
    )


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    def is_on_other_store(item: pytest.Item) -> bool:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        # Some platforms are paired with only one store.
        if parameters.get("platform", "envoy") != "envoy":
            return False
        return parameters.get("store") == STORES[zlib.crc32(item.path.name.encode()) % 2]

    if config.getoption("--one-store"):
        config.hook.pytest_deselected(items=[item for item in items if is_on_other_store(item)])
        items[:] = [item for item in items if not is_on_other_store(item)]


@pytest.fixture(scope="module", params=STORES)
def store(request: pytest.FixtureRequest) -> Store:
    """Each parameter names the fixture that provides that store."""
    provided: Store = request.getfixturevalue(request.param)
    return provided


@pytest.fixture(scope="session")
def shared_data() -> Store:
    return SHARED_DATA


@pytest.fixture(scope="session")
def redis() -> Iterator[Store]:
    """A healthy server that tests share. One that breaks its server starts its own."""
    with RedisServer() as server:
        yield server.store()


@pytest.fixture(scope="module")
def server() -> Iterator[RedisServer]:
    """A Redis for one file's tests, which may look into it or break it."""
    with RedisServer() as own:
        yield own


@pytest.fixture
def namespace() -> str:
    return f"t{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="module")
def module_upstream() -> Iterator[Upstream]:
    with Upstream() as server:
        yield server


@pytest.fixture
def upstream(module_upstream: Upstream) -> Upstream:
    module_upstream.forget()
    return module_upstream


@pytest.fixture(scope="module")
def module_services(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Services]:
    with running_services(tmp_path_factory.mktemp("tls")) as started:
        yield started


@pytest.fixture
def services(module_services: Services) -> Services:
    """The services of a gateway with several. It is also the `Setup.edit` that routes to them."""
    module_services.forget()
    return module_services


@pytest.fixture(scope="module")
def running() -> Iterator[dict[str, Envoy]]:
    """The Envoys that a file's tests share, by their options."""
    envoys: dict[str, Envoy] = {}
    yield envoys
    with ExitStack() as stack:
        for envoy in envoys.values():
            stack.push(envoy)


@pytest.fixture
def proxy(
    running: dict[str, Envoy], upstream: Upstream, store: Store, namespace: str
) -> Iterator[StartEnvoy]:
    """`proxy(config, **setup)`: an Envoy before `upstream`, on `store`, in this test's own namespace.

    A file's tests share one process for each set-up, so a second call with the same set-up is a reload.
    """

    def configure(config: Mapping[str, Any], **options: Any) -> Envoy:
        config, options = store.configure(config, namespace), store.set_up(options)
        key = repr(sorted(options.items()))
        if key in running:
            running[key].reload(config)
        else:
            running[key] = Envoy(config, upstream.port, **options)
        return running[key]

    yield configure
    with ExitStack() as stack:
        for envoy in running.values():
            stack.callback(envoy.forget_log)
            stack.callback(envoy.check_health)


@pytest.fixture
def start_envoy(upstream: Upstream) -> Iterator[StartEnvoy]:
    """`start_envoy(config, **setup)`: a new process before `upstream`, with exactly this config."""
    with ExitStack() as stack:
        yield lambda config, **options: stack.enter_context(Envoy(config, upstream.port, **options))


@pytest.fixture(scope="module")
def module_pair(server: RedisServer, module_upstream: Upstream) -> Iterator[Fleet]:
    store = server.store()
    with Fleet(2, store.configure({}, "idle"), module_upstream.port, **store.set_up({})) as fleet:
        yield fleet


@pytest.fixture
def two_proxies(
    module_pair: Fleet, server: RedisServer, upstream: Upstream, namespace: str
) -> Callable[[Mapping[str, Any]], list[Envoy]]:
    """`two_proxies(config)`: two Envoys before `upstream` that share `server`, in this test's namespace."""

    def configure(config: Mapping[str, Any]) -> list[Envoy]:
        module_pair.reload(server.store().configure(config, namespace))
        return module_pair.envoys

    return configure


@pytest.fixture(scope="module")
def accounts() -> Iterator[Accounts]:
    with Accounts() as service:
        yield service


@pytest.fixture(scope="module")
def platform(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Mapping[str, Any]:
    """The `Setup` fields of the kind of proxy that the parameter names."""
    return platforms.set_up(request.param, tmp_path_factory.mktemp("ecds"))


@pytest.fixture
def example(proxy: StartEnvoy, accounts: Accounts, platform: Mapping[str, Any]) -> StartEnvoy:
    """`example(name)`: the API of envoy/examples/NAME.json, behind ext_authz, on `platform`."""
    return lambda name: proxy(example_config(name), **accounts.set_up(), **platform)
