"""Real Redis on loopback: one server, a pair or a cluster, and the ways in which it fails."""

import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, Self

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from .stores import Store, redis_store
from .waiting import PATIENCE, eventually

# Set REDIS_SERVER=valkey-server to run on Valkey.
_BINARY = os.environ.get("REDIS_SERVER", "redis-server")
_SLOTS = 16384

DURABLE = ("--appendonly", "yes", "--appendfsync", "always")


def reserve_port() -> socket.socket:
    """Holds a port that a server can listen on, and that nobody is handed while that server is down."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


class RedisServer:
    """A server process with these command-line `settings`. Use it as a context manager."""

    def __init__(
        self,
        *settings: str,
        password: str | None = None,
        launcher: Sequence[str] = (),
        host: str = "127.0.0.1",
        port: int | None = None,
    ) -> None:
        with ExitStack() as stack:
            self._directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="onceward-")))
            own_port, self.bus_port = (stack.enter_context(reserve_port()).getsockname()[1] for _ in "ab")
            self.host, self.port, self.password = host, port or own_port, password
            self._command = [
                *(*launcher, _BINARY, "--bind", host, "--save", ""),
                *("--port", str(self.port), "--cluster-port", str(self.bus_port)),
                *(("--requirepass", password) if password else ()),
                *settings,
            ]
            # Untyped: the library declares each reply as a value or an awaitable.
            self.client: Any = redis.Redis(
                host,
                self.port,
                password=password,
                socket_timeout=PATIENCE,
                retry=Retry(NoBackoff(), 1),
            )
            stack.callback(self.client.close)
            stack.callback(self.kill)
            self.start()
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def store(self, **fields: Any) -> Store:
        """This server as a store. `fields` go into the config's `store.redis`."""
        return redis_store(self.port, password=self.password, **fields)

    def start(self) -> None:
        """Starts on the same port and files, and returns once the data is loaded."""
        log = self._directory / "log"
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                self._command, cwd=self._directory, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )

        def ready() -> bool:
            assert self._process.poll() is None, f"{_BINARY} ended:\n{log.read_text()}"
            return "Ready to accept" in log.read_text()

        eventually(ready, f"{_BINARY} to start")

    def kill(self) -> None:
        """Ends the process at once, as a crash would."""
        if process := getattr(self, "_process", None):
            process.kill()
            process.wait()

    def restart(self) -> None:
        self.kill()
        self.start()

    def listen_on(self, *hosts: str) -> None:
        def rebind() -> bool:
            # A child that was just forked for a replica still has the listening sockets.
            with suppress(redis.ResponseError):
                return bool(self.client.config_set("bind", " ".join(hosts)))
            return False

        eventually(rebind, f"{_BINARY} to listen on {hosts}")

    @contextmanager
    def outage(self, kind: Literal["stopped", "hung", "full", "read_only"]) -> Iterator[None]:
        with ExitStack() as repair:
            match kind:
                case "stopped":
                    self.kill()
                    repair.callback(self.start)
                case "hung":
                    # The kernel still accepts connections and commands for a frozen process.
                    self._process.send_signal(signal.SIGSTOP)
                    repair.callback(self._process.send_signal, signal.SIGCONT)
                case "full":
                    self.client.config_set("maxmemory", 1)
                    repair.callback(self.client.config_set, "maxmemory", 0)
                case "read_only":
                    # A replica of a primary that is not there.
                    self.client.replicaof(*repair.enter_context(reserve_port()).getsockname())
                    repair.callback(self.client.replicaof, "no", "one")
            yield

    def script_calls(self) -> int:
        """How many scripts clients have asked for, failed ones too."""
        stats = self.client.info("commandstats")
        return sum(stats.get(f"cmdstat_{name}", {"calls": 0})["calls"] for name in ("eval", "evalsha"))


class RedisPair:
    """A primary and its replica. As in a managed Redis, one address leads to whichever is the primary."""

    def __init__(self, *settings: str) -> None:
        with ExitStack() as stack:
            port = stack.enter_context(reserve_port()).getsockname()[1]
            settings += ("--repl-diskless-sync-delay", "0")
            self.primary, self._replica = (
                stack.enter_context(
                    RedisServer(*settings, "--replica-announce-ip", host, host=host, port=port)
                )
                for host in ("127.0.0.2", "127.0.0.3")
            )
            self._replica.client.replicaof(self.primary.host, port)
            self._take_address()
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def restart_primary(self) -> None:
        self.primary.restart()
        self._take_address()

    def fail_over(self) -> None:
        """A planned failover, in which the replica catches up first. A crash can lose the last writes."""
        old, new = self.primary, self._replica

        def is_ready() -> bool:
            state = new.client.info()
            # After a full sync, a replica has nothing on disk until it has written its first log.
            is_writing = state["aof_rewrite_in_progress"] or state["aof_rewrite_scheduled"]
            is_known = old.client.info("replication").get("slave0", {}).get("state") == "online"
            return state["master_link_status"] == "up" and is_known and not is_writing

        eventually(is_ready, "the replica")
        old.client.execute_command("FAILOVER")
        eventually(lambda: old.client.info("replication")["master_failover_state"] == "no-failover")
        assert new.client.info("replication")["role"] == "master"
        old.listen_on(old.host)
        self.primary, self._replica = new, old
        self._take_address()
        old.client.client_kill_filter(_type="normal")

    def _take_address(self) -> None:
        self.primary.listen_on(self.primary.host, "127.0.0.1")


class RedisCluster:
    """Primaries that share the hash slots evenly. Use it as a context manager."""

    def __init__(self, password: str | None = None, size: int = 3) -> None:
        self.password = password
        with ExitStack() as stack:
            self.nodes = [
                stack.enter_context(RedisServer("--cluster-enabled", "yes", password=password))
                for _ in range(size)
            ]
            self._form()
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def store(self, **fields: Any) -> Store:
        ports = (node.port for node in self.nodes)
        return redis_store(*ports, password=self.password, cluster=True, sharded=True, **fields)

    def _form(self) -> None:
        first = self.nodes[0]
        for n, node in enumerate(self.nodes):
            start, end = (edge * _SLOTS // len(self.nodes) for edge in (n, n + 1))
            node.client.execute_command("cluster", "addslotsrange", start, end - 1)
            node.client.execute_command("cluster", "set-config-epoch", n + 1)
        for node in self.nodes[1:]:
            node.client.execute_command("cluster", "meet", "127.0.0.1", first.port, first.bus_port)
        eventually(
            lambda: all(node.client.cluster("info")["cluster_state"] == "ok" for node in self.nodes),
            "the cluster to form",
        )
