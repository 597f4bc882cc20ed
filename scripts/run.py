"""Runs Onceward in Envoy on loopback until Ctrl-C. `make run` builds what it needs and calls this."""

import argparse
import base64
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
DEMOS = {"memory": ROOT / "envoy/onceward.json", "redis": ROOT / "envoy/onceward-redis.json"}
HOST = "127.0.0.1"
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
"""

OWN_TOUR = """\
Send your requests there. To see which rules a request meets:

  {command} explain {config} POST /your/path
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
    return parser.parse_args()


def reserve(port: int, setting: str) -> int:
    """Returns the port, or any free one for 0. Envoy itself would share a busy port with another Envoy."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except (OSError, OverflowError) as error:
            sys.exit(f"Cannot listen on port {port}: {error}. Choose another with `make run {setting}=...`.")
        return int(probe.getsockname()[1])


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
    port = reserve(0, "")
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


def start_envoy(
    servers: Servers, arguments: argparse.Namespace, config: Any, flags: list[str], n: int
) -> None:
    port, admin_port = arguments.port + n, arguments.admin_port + n
    render = [arguments.command, "render", "envoy", "-", "--quiet", "--module", arguments.module, *flags]
    # Envoy's default would cut any stream at 15 s. Its idle timeout still ends one that stalls.
    render += ["--route-timeout", "0"]
    render += ["--listen", f"{HOST}:{port}", "--admin", f"{HOST}:{admin_port}"]
    bootstrap = servers.directory / f"envoy-{port}.yaml"
    with bootstrap.open("wb") as output:
        subprocess.run(render, input=json.dumps(config, indent=2).encode(), stdout=output, check=True)

    command = [arguments.envoy, "--config-path", str(bootstrap), *ENVOY_FLAGS]
    servers.start("Envoy", command, lambda: envoy_is_ready(admin_port))


def serve(arguments: argparse.Namespace) -> None:
    two_proxies = arguments.store == "redis"
    file = arguments.config or os.path.relpath(DEMOS[arguments.store])
    subprocess.run([arguments.command, "check", file], check=True)
    config = json.loads(Path(file).read_bytes())
    store = config.get("store") or {}
    if two_proxies and not store.get("redis"):
        store = config["store"] = store | json.loads(DEMOS["redis"].read_bytes())["store"]

    proxies = range(2 if two_proxies else 1)
    urls = [f"http://{HOST}:{reserve(arguments.port + n, 'PORT')}" for n in proxies]
    admins = [f"http://{HOST}:{reserve(arguments.admin_port + n, 'ADMIN_PORT')}" for n in proxies]
    if set(urls) & set(admins):
        sys.exit("PORT and ADMIN_PORT overlap. With STORE=redis each also takes the port after it.")

    with Servers() as servers:
        flags = ["--upstream", arguments.upstream] if arguments.upstream else []
        if store.get("redis"):
            flags += ["--redis", f"{HOST}:{start_redis(servers)}"]
            print(f"\nRedis is on {flags[-1]}.")
        make_missing_keys(store)
        for n in proxies:
            start_envoy(servers, arguments, config, flags, n)

        print(f"\nOnceward is on {' and '.join(urls)}, in front of {arguments.upstream or 'a demo service'}.")
        print(f"Metrics: {admins[0]}/stats/prometheus?filter=wasmcustom")
        tour = OWN_TOUR if arguments.config or arguments.upstream else TOUR
        print(tour.format(first=urls[0], last=urls[-1], command=arguments.command, config=file))
        print("Ctrl-C stops it. Requests appear below.\n", flush=True)
        while True:
            servers.watch()


def main() -> None:
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda *_: sys.exit(0))
    try:
        serve(parse_arguments())
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)  # The command has said why.


if __name__ == "__main__":
    main()
