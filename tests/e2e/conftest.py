"""Fixtures. Most tests take `proxy` and `upstream`, and so run once on each store."""

import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from typing import Any

import pytest

from harness import Envoy, Upstream, platforms
from harness.authentication import Accounts
from harness.configs import example_config
from harness.door import Door, with_door
from harness.fleet import Fleet
from harness.gateway import module_server
from harness.pool import Pool
from harness.redis_servers import RedisServer, reserve_port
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
def redis(pool: Pool) -> Iterator[Store]:
    """A healthy server that tests share. One that breaks its server starts its own."""
    with RedisServer() as server:
        pool.lasting_ports.add(server.port)
        yield server.store()


@pytest.fixture(scope="module")
def server() -> Iterator[RedisServer]:
    """A Redis for one file's tests, which may look into it or break it."""
    with RedisServer() as own:
        yield own


@pytest.fixture
def namespace() -> str:
    return f"t{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def upstream_port(pool: Pool) -> Iterator[int]:
    """Each file's upstream has this port, so that an Envoy can serve one file after another."""
    with reserve_port() as holder:
        port = holder.getsockname()[1]
        pool.lasting_ports.add(port)
        yield port


@pytest.fixture(scope="module")
def module_upstream(upstream_port: int) -> Iterator[Upstream]:
    with Upstream(upstream_port) as server:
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


@pytest.fixture(scope="session")
def pool() -> Iterator[Pool]:
    with closing(Pool()) as envoys:
        envoys.lasting_ports.add(module_server().port)
        yield envoys


@pytest.fixture(scope="module")
def module_pool(pool: Pool) -> Iterator[Pool]:
    yield pool
    pool.end_file()


@pytest.fixture
def proxy(module_pool: Pool, upstream: Upstream, store: Store, namespace: str) -> Iterator[StartEnvoy]:
    """`proxy(config, **setup)`: an Envoy before `upstream`, on `store`, in this test's own namespace.

    A second call with the same set-up is a reload. Other tests have used the process before.
    """
    yield lambda config, **options: module_pool.lend(
        store.configure(config, namespace), upstream.port, store.set_up(options)
    )
    module_pool.end_test()


@pytest.fixture
def operated(proxy: StartEnvoy) -> Callable[..., tuple[Envoy, Door]]:
    """`operated(config, **setup)`: as `proxy`, with the filters and the door of `render envoy --operator`."""

    def configure(config: Mapping[str, Any], **options: Any) -> tuple[Envoy, Door]:
        api = proxy(config, edit=with_door, **options)
        return api, Door(api)

    return configure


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


@pytest.fixture(scope="session")
def accounts(pool: Pool) -> Iterator[Accounts]:
    with Accounts() as service:
        pool.lasting_ports.add(service.port)
        yield service


@pytest.fixture(scope="module")
def platform(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Mapping[str, Any]:
    """The `Setup` fields of the kind of proxy that the parameter names."""
    return platforms.set_up(request.param, tmp_path_factory.mktemp("ecds"))


@pytest.fixture
def example(proxy: StartEnvoy, accounts: Accounts, platform: Mapping[str, Any]) -> StartEnvoy:
    """`example(name)`: the API of envoy/examples/NAME.json, behind ext_authz, on `platform`."""
    return lambda name: proxy(example_config(name), **accounts.set_up(), **platform)
