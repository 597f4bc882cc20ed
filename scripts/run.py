"""Runs Onceward in Envoy on loopback until Ctrl-C. `make run` builds what it needs and calls this."""

import argparse
import base64
import json
import os
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
DEMOS = {"memory": ROOT / "envoy/onceward.json", "redis": ROOT / "envoy/onceward-redis.json"}
HOST = "127.0.0.1"
# Where the `key` and `limit` commands look for the door.
USUAL_DOOR = 9902
START_SECONDS = 60
ENVOY_FLAGS = [
    *("--disable-hot-restart", "--concurrency", "2"),
    *("--log-level", "error", "--component-log-level", "wasm:warn"),
    *("--file-flush-interval-msec", "200"),
]

TOUR = """\
Try these in another terminal:

  pay() {{ curl -si "$@" -H 'Authorization: Bearer alice'; echo; }}

  # The first request runs, and its retry gets the same answer.
  pay {first}/payments -H 'Idempotency-Key: one' -d amount=5
  pay {last}/payments -H 'Idempotency-Key: one' -d amount=5

  # The same key on another request: 422.
  pay {last}/payments -H 'Idempotency-Key: one' -d amount=9

  # Hang up on a slow handler. A retry gets 409 while it runs, and then its answer.
  pay {first}/slow -H 'Idempotency-Key: two' -d amount=5 --max-time 0.5
  pay {last}/slow -H 'Idempotency-Key: two' -d amount=5
  sleep 2; pay {last}/slow -H 'Idempotency-Key: two' -d amount=5

  # Five requests a minute: the last of these gets 429.
  for i in 1 2 3 4; do pay {last}/payments; done

  # Look up the first key and the budget, at the operator's door.
  {export}
  {command} key show one --with bearer=alice{at}
  {command} limit show per_caller --with bearer=alice{at}
"""

OWN_TOUR = """\
Send your requests there. To see which rules a request meets:

  {command} explain {config} POST /your/path

To look up a key or a budget at the operator's door:

  {export}
  {command} key show KEY --with ATTRIBUTE=VALUE --request 'POST /your/path'{at}
  {command} limit show NAME --with ATTRIBUTE=VALUE{at}
"""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envoy", required=True)
    parser.add_argument("--command", required=True, help="the onceward command")
    parser.add_argument("--module", required=True)
    parser.add_argument("--config")
    parser.add_argument("--upstream")
    parser.add_argument("--store", choices=DEMOS, default="memory")
    parser.add_argument("--port", type=int, default=10000)
    parser.add_argument("--admin-port", type=int, default=9901)
    parser.add_argument("--operator-port", type=int)
    return parser.parse_args()


def probe_port(port: int) -> int:
    """Returns the port, or any free one for 0. Envoy itself would share a busy port with another Envoy."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind((HOST, port))
        return int(probe.getsockname()[1])


def reserve(port: int, setting: str) -> int:
    try:
        return probe_port(port)
    except (OSError, OverflowError) as error:
        sys.exit(f"Cannot listen on port {port}: {error}. Choose another with `make run {setting}=...`.")


def reserve_door(chosen: int | None, ports: list[int], admin_ports: list[int]) -> int:
    """The chosen port, or else the first free one after the admin ports."""
    taken = {*ports, *admin_ports}
    if chosen in taken:
        sys.exit("OPERATOR_PORT overlaps with PORT or ADMIN_PORT.")
    if chosen is not None:
        return reserve(chosen, "OPERATOR_PORT")
    for port in sorted({admin_ports[-1] + n for n in range(1, 20)} - taken):
        with suppress(OSError, OverflowError):
            return probe_port(port)
    return probe_port(0)


def accepts_connections(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def envoy_is_ready(admin_port: int) -> bool:
    admin = HTTPConnection(HOST, admin_port, timeout=START_SECONDS)
    try:
        admin.request("GET", "/ready")
        return admin.getresponse().status == 200
    except OSError:
        return False
    finally:
        admin.close()


class Servers(ExitStack):
    """Child processes and their scratch directory, all gone when the block ends."""

    def __init__(self) -> None:
        super().__init__()
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="onceward-")))
        self.running: list[tuple[str, subprocess.Popen[bytes]]] = []

    def start(self, name: str, command: list[str], is_ready: Callable[[], bool]) -> None:
        process = self.enter_context(subprocess.Popen(command, stdin=subprocess.DEVNULL))
        self.callback(process.terminate)
        self.running.append((name, process))
        deadline = time.monotonic() + START_SECONDS
        while not is_ready():
            if time.monotonic() > deadline:
                sys.exit(f"{name} was not ready after {START_SECONDS} seconds.")
            self.watch()

    def watch(self) -> None:
        time.sleep(0.1)
        for name, process in self.running:
            if process.poll() is not None:
                logs = "".join(log.read_text() for log in self.directory.glob("*.log"))
                sys.exit(f"{logs}{name} ended with status {process.returncode}.")


def start_redis(servers: Servers) -> int:
    if not (shutil.which("valkey-server") or shutil.which("redis-server")):
        subprocess.run([ROOT / "scripts/install-tools", "redis-server"], check=True)
    port = probe_port(0)
    settings = {"bind": HOST, "port": port, "dir": servers.directory, "save": "", "logfile": "redis.log"}
    command = [shutil.which("valkey-server") or "redis-server"]
    for name, value in settings.items():
        command += [f"--{name}", str(value)]
    servers.start("Redis", command, lambda: accepts_connections(port))
    return port


def make_missing_keys(store: Any) -> None:
    """The Redis is a throwaway, so its keys can be too. Each Envoy inherits them."""
    for name in (store.get("encrypt") or {}).get("keys_from_env", []):
        if name not in os.environ:
            os.environ[name] = base64.b64encode(os.urandom(32)).decode()
            print(f"{name} is not set, so this run uses a random key.")


def make_token() -> str:
    """Leaves a token in the environment, for `render`. Returns the shell line that shares it."""
    if os.environ.get("ONCEWARD_TOKEN", "").strip():
        return "# Set ONCEWARD_TOKEN as it is set for `make run`."
    os.environ["ONCEWARD_TOKEN"] = secrets.token_hex(16)
    return f"export ONCEWARD_TOKEN={os.environ['ONCEWARD_TOKEN']}"


def read_config(arguments: argparse.Namespace, file: str) -> Any:
    """The config as this run uses it. The command reads the file, which may be YAML."""
    subprocess.run([arguments.command, "check", file], check=True)
    config = json.loads(subprocess.check_output([arguments.command, "render", "config", file, "--quiet"]))
    # This door opens to this run's token.
    config.pop("operator", None)
    store = config.get("store") or {}
    if arguments.store == "redis" and not store.get("redis"):
        config["store"] = store | json.loads(DEMOS["redis"].read_bytes())["store"]
    return config


def render_command(arguments: argparse.Namespace, port: int, admin_port: int, directory: Path) -> list[str]:
    command = [arguments.command, "render", "envoy", "-", "--quiet", "--module", arguments.module]
    # Envoy's default would cut any stream at 15 s. Its idle timeout still ends one that stalls.
    command += ["--route-timeout", "0", "--watch", str(directory / str(port))]
    command += ["--listen", f"{HOST}:{port}", "--admin", f"{HOST}:{admin_port}"]
    if arguments.upstream:
        command += ["--upstream", arguments.upstream]
    return command


def render(command: list[str], config: Any) -> bytes:
    """Returns the bootstrap. An Envoy that is running takes the config at once."""
    return subprocess.check_output(command, input=json.dumps(config, indent=2).encode())


def start_envoy(servers: Servers, envoy: str, bootstrap: bytes, admin_port: int) -> None:
    file = servers.directory / f"envoy-{admin_port}.yaml"
    file.write_bytes(bootstrap)
    command = [envoy, "--config-path", str(file), *ENVOY_FLAGS]
    servers.start("Envoy", command, lambda: envoy_is_ready(admin_port))


def contents(file: str) -> bytes | None:
    """None while an editor has moved the file away."""
    with suppress(OSError):
        return Path(file).read_bytes()
    return None


def apply_edit(arguments: argparse.Namespace, file: str, renders: list[list[str]]) -> None:
    try:
        config = read_config(arguments, file)
        for command in renders:
            render(command, config)
    except subprocess.CalledProcessError:
        print("The old config keeps running. Fix the edit, or start `make run` again.", flush=True)
    else:
        print(f"Applied the edit of {file}.", flush=True)


def serve(arguments: argparse.Namespace) -> None:
    file = arguments.config or os.path.relpath(DEMOS[arguments.store])
    applied = contents(file)
    config = read_config(arguments, file)
    store = config.get("store") or {}

    proxies = range(2 if arguments.store == "redis" else 1)
    ports = [reserve(arguments.port + n, "PORT") for n in proxies]
    admin_ports = [reserve(arguments.admin_port + n, "ADMIN_PORT") for n in proxies]
    if set(ports) & set(admin_ports):
        sys.exit("PORT and ADMIN_PORT overlap. With STORE=redis each also takes the port after it.")
    door = reserve_door(arguments.operator_port, ports, admin_ports)
    export = make_token()

    with Servers() as servers:
        renders = [render_command(arguments, ports[n], admin_ports[n], servers.directory) for n in proxies]
        # Two Envoys share their store, so one door serves both.
        renders[0] += ["--operator", f"{HOST}:{door}"]
        if store.get("redis"):
            redis = f"{HOST}:{start_redis(servers)}"
            renders = [[*command, "--redis", redis] for command in renders]
            print(f"\nRedis is on {redis}.")
        make_missing_keys(store)
        for command, admin_port in zip(renders, admin_ports, strict=True):
            start_envoy(servers, arguments.envoy, render(command, config), admin_port)

        urls = [f"http://{HOST}:{port}" for port in ports]
        print(f"\nOnceward is on {' and '.join(urls)}, in front of {arguments.upstream or 'a demo service'}.")
        print(f"Metrics: http://{HOST}:{admin_ports[0]}/stats/prometheus?filter=wasmcustom")
        print(f"The operator's door: http://{HOST}:{door}")
        print(f"An edit of {file} applies when you save it.")
        tour = OWN_TOUR if arguments.config or arguments.upstream else TOUR
        at = "" if door == USUAL_DOOR else f" --at http://{HOST}:{door}"
        words = {"command": shlex.quote(arguments.command), "config": shlex.quote(file)}
        print(tour.format(first=urls[0], last=urls[-1], export=export, at=at, **words))
        print("Ctrl-C stops it. Requests appear below.\n", flush=True)
        while True:
            before = contents(file)
            servers.watch()
            # The same text twice, so that a file which is still being written is left alone.
            if before not in (None, applied) and before == contents(file):
                applied = before
                apply_edit(arguments, file, renders)


def main() -> None:
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda *_: sys.exit(0))
    try:
        serve(parse_arguments())
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)  # The command has said why.


if __name__ == "__main__":
    main()
