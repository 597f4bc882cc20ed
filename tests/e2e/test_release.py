"""What leaves the checkout: the archive, the image, a clone and `cargo install`."""

import hashlib
import json
import os
import shutil
import subprocess
import tarfile

import pytest

from harness import ROOT, Client, envoy_binary
from harness.demo import TOUR, free_ports, terminal

# These build everything afresh.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


def run(*command, cwd=None):
    return subprocess.check_output([str(part) for part in command], cwd=cwd, text=True)


def assert_replays_and_limits(api):
    first = api.post("/payments", key="one", bearer="alice", body=b"amount=5")
    assert first.status == 200
    assert api.post("/payments", key="one", bearer="alice", body=b"amount=5").replays(first)
    assert api.statuses(5, bearer="alice") == [200, 200, 200, 200, 429]


@pytest.fixture(scope="module", autouse=True)
def users_shell():
    """Nothing of this run's `make` or build directory reaches the builds, and Envoy is not fetched again."""
    with pytest.MonkeyPatch.context() as shell:
        shell.setenv("ENVOY", envoy_binary())
        for name in ("MAKEFLAGS", "MAKELEVEL", "CARGO_TARGET_DIR"):
            shell.delenv(name, raising=False)
        yield


@pytest.fixture(scope="module")
def git_url(tmp_path_factory):
    """A repository of the checkout as it is on disk, committed or not."""
    origin = tmp_path_factory.mktemp("origin")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (origin / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, origin / name)
    run("git", "init", "--quiet", cwd=origin)
    run("git", "add", ".", cwd=origin)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm.", cwd=origin)
    return origin.as_uri()


@pytest.fixture(scope="module")
def clone(git_url, tmp_path_factory):
    directory = tmp_path_factory.mktemp("clone")
    run("git", "clone", "--quiet", git_url, directory)
    yield directory
    shutil.rmtree(directory)


@pytest.fixture(scope="module")
def dist(clone):
    run("make", "dist", cwd=clone)
    return clone / "dist"


def test_a_fresh_clone_serves_the_tour_with_make_run(clone):
    port = free_ports(2)
    with terminal(["make", "run", f"PORT={port}", f"ADMIN_PORT={port + 1}"], cwd=clone) as screen:
        screen.wait_for("Ctrl-C stops it", timeout=1500)
        assert screen.follow_tour() == TOUR
        screen.press_ctrl_c()
    with pytest.raises(ConnectionRefusedError):
        Client(port).get()


def test_another_clone_in_another_place_makes_the_same_bytes(git_url, dist, tmp_path):
    run("git", "clone", "--quiet", git_url, tmp_path)
    # The dependencies' build products are reused; Onceward's own are built again.
    shutil.copytree(
        dist.parent / "target", tmp_path / "target", ignore=shutil.ignore_patterns("debug", "*onceward*")
    )
    run("sh", "-c", "umask 077 && TZ=Asia/Tokyo make dist", cwd=tmp_path)

    assert (tmp_path / "dist/SHA256SUMS").read_text() == (dist / "SHA256SUMS").read_text()
    assert run("sha256sum", "--check", "SHA256SUMS", cwd=tmp_path / "dist").count(": OK") == 2
    shutil.rmtree(tmp_path / "target")


def test_the_unpacked_archive_serves_a_replay_and_a_429(dist, tmp_path):
    [archive] = dist.glob("*.tar.gz")
    run("tar", "-xzf", archive, cwd=tmp_path)
    [home] = tmp_path.iterdir()
    assert "dist/onceward.wasm: OK" in run("sha256sum", "--check", "SHA256SUMS", cwd=home)

    port = free_ports(2)
    addresses = ["--listen", f"127.0.0.1:{port}", "--admin", f"127.0.0.1:{port + 1}"]
    bootstrap = run(home / "bin/onceward", "render", "envoy", "envoy/onceward.json", *addresses, cwd=home)
    (home / "mine.yaml").write_text(bootstrap)
    with terminal(
        [envoy_binary(), "-c", "mine.yaml", "--disable-hot-restart", "--concurrency", 2], home
    ) as screen:
        screen.wait_for("starting main dispatch loop")
        assert_replays_and_limits(Client(port))


def test_the_image_comes_back_from_a_registry_and_its_module_serves(dist, start_envoy, tmp_path):
    address = f"127.0.0.1:{free_ports(1)}"
    storage = {"filesystem": {"rootdirectory": str(tmp_path / "registry")}}
    settings = tmp_path / "registry.yaml"
    settings.write_text(json.dumps({"version": "0.1", "storage": storage, "http": {"addr": address}}))
    remote, pulled = f"docker://{address}/onceward:0.1.0", tmp_path / "pulled"
    with terminal(["docker-registry", "serve", settings]) as registry:
        registry.wait_for("listening on")
        run("skopeo", "copy", "--dest-tls-verify=false", f"oci-archive:{dist}/onceward.oci.tar", remote)
        run("skopeo", "copy", "--src-tls-verify=false", remote, f"dir:{pulled}")

    manifest = (pulled / "manifest.json").read_bytes()
    with tarfile.open(dist / "onceward.oci.tar") as built:
        assert f"blobs/sha256/{hashlib.sha256(manifest).hexdigest()}" in built.getnames()
    # Istio and Envoy Gateway look for plugin.wasm in a last layer of this type.
    layer = json.loads(manifest)["layers"][-1]
    assert layer["mediaType"] == "application/vnd.oci.image.layer.v1.tar+gzip"
    run("tar", "-xzf", pulled / layer["digest"].removeprefix("sha256:"), "plugin.wasm", cwd=tmp_path)

    config = (ROOT / "envoy/onceward.json").read_text()
    assert_replays_and_limits(start_envoy(config, module=tmp_path / "plugin.wasm"))


def test_cargo_install_from_a_git_url_gives_a_working_command(git_url, clone, tmp_path):
    # It reuses the dependencies that `make run` compiled, and saves a minute by not optimising the rest.
    quick = ["--config", "profile.command.package.onceward.opt-level=0"]
    flags = ["--locked", "--profile", "command", "--root", tmp_path, "--target-dir", clone / "target"]
    run(ROOT / "scripts/cargo", "install", "--git", git_url, *flags, *quick)
    rendered = run(tmp_path / "bin/onceward", "render", "envoy", ROOT / "envoy/onceward.json", cwd=os.sep)
    assert rendered == (ROOT / "envoy/envoy.yaml").read_text()
