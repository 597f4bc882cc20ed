"""Fixtures. One run has one cluster and one control plane, which an option names."""

import shutil
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from harness import ROOT, Upstream
from harness.bootstrap import Json
from harness.door import TOKEN

from .cluster import Cluster
from .cluster.container import Image
from .images import push_new_release
from .manual import blocks, follow
from .platforms import envoy_gateway, istio
from .platforms.base import REDIS_STORE, Platform

_PLANES = {"istio": istio, "envoy_gateway": envoy_gateway}


def pytest_addoption(parser: pytest.Parser) -> None:
    for plane in _PLANES:
        parser.addoption(f"--{plane.replace('_', '-')}", type=Path, help="the directory of its programs")


def _plane(config: pytest.Config) -> str:
    given = [plane for plane in _PLANES if config.getoption(plane)]
    if len(given) != 1:
        raise pytest.UsageError("run these tests with `make test-mesh`")
    return given[0]


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    return collection_path.stem in {f"test_{it}" for it in _PLANES if it != _plane(config)} or None


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "kind" in metafunc.fixturenames:
        metafunc.parametrize("kind", _PLANES[_plane(metafunc.config)].KINDS, scope="module")


@pytest.fixture(scope="session")
def service() -> Iterator[Upstream]:
    with Upstream() as server:
        yield server


@pytest.fixture
def upstream(service: Upstream) -> Upstream:
    """The service, in whichever of its pods."""
    service.forget()
    return service


@pytest.fixture(scope="session")
def cluster(service: Upstream, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        running.node.servers["api"] = service.also_serve
        running.node.images["redis"] = Image({"redis-server": Path(shutil.which("redis-server") or "")})
        running.environment["ONCEWARD_TOKEN"] = TOKEN
        (running.directory / "dist").symlink_to(ROOT / "dist")
        (running.directory / "my.json").write_text(*blocks("json", "Before you install"))
        follow(running, "Before you install")
        push_new_release(running)
        yield running


@pytest.fixture(scope="session")
def platforms(cluster: Cluster, pytestconfig: pytest.Config) -> dict[str, Platform]:
    plane = _plane(pytestconfig)
    installed: dict[str, Platform] = _PLANES[plane].set_up(cluster, pytestconfig.getoption(plane))
    return installed


@pytest.fixture(scope="module")
def platform(platforms: dict[str, Platform], kind: str) -> Iterator[Platform]:
    """The proxies of one kind, which have the platform's JWT and authorisation policies."""
    chosen = platforms[kind]
    chosen.cluster.sh("kubectl apply -f -", chosen.policies)
    yield chosen
    chosen.cluster.sh("kubectl delete -f -", chosen.policies)
    chosen.uninstall()


@pytest.fixture(scope="module", params=["shared_data", "redis"])
def store(platform: Platform, request: pytest.FixtureRequest) -> Iterator[Json]:
    """The config's fields for a store. Redis has two replicas to serve."""
    if request.param == "shared_data":
        yield {}
        return
    platform.scale(2)
    yield REDIS_STORE
    platform.scale(1)


@pytest.fixture
def configure(store: Json) -> Callable[[Json], Json]:
    """Puts a config on the store, in this test's own namespace."""
    namespace = f"t{uuid.uuid4().hex[:12]}"
    return lambda config: config | store | {"namespace": namespace}


@pytest.fixture(autouse=True)
def no_crash(cluster: Cluster) -> Iterator[None]:
    """No container that has served may end by itself."""

    def restarts() -> dict[Path, int]:
        served = (pod for pod in cluster.every_pod() if pod.was_ready)
        return {it.log: it.restarts for pod in served for it in pod.containers.values() if it.restarts}

    before = restarts()
    yield
    assert restarts() == before
