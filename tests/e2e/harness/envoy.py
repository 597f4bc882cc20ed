"""A running Envoy: start, reload, inspect and stop it."""

import json
import os
import re
import signal
import subprocess
import tempfile
import time
import urllib.parse
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import psutil

from .bootstrap import Bootstrap, Config, Setup
from .client import Client
from .paths import envoy_binary
from .waiting import eventually

_TRAP = re.compile(
    r"^.*(Function: \S+ failed|panicked at|Wasm VM failed(?! Failed to configure)|Caught \w+.*, suspect).*$",
    re.M,
)
_ACCESS_LINE = re.compile(r"^(\d{4}-\d\d-\d\dT[\d:.]+)Z .*\n", re.M)
_LISTENER_TYPE = "type.googleapis.com/envoy.config.listener.v3.Listener"


class ConfigRefusedError(Exception):
    """Envoy did not accept a config. The message is what it logged meanwhile."""


class Envoy(Client):
    """An Envoy process, and a client of its main listener. Use it as a context manager.

    With no `upstream_port`, the base file's demo service answers. `options` are the fields of `Setup`.
    """

    def __init__(self, config: Config, upstream_port: int | None = None, **options: Any) -> None:
        super().__init__(port=0)
        self.config = config
        self.setup = Setup(**options)
        self._upstream_port = upstream_port
        self._temporary = tempfile.TemporaryDirectory(prefix="onceward-")
        self._directory = Path(self._temporary.name)
        self._generation = 0
        self._log_start, self._log_start_time = 0, ""
        self.killed = False
        self._process = self._launch()
        try:
            self._wait_until_ready()
        except BaseException:
            self.kill()
            self._temporary.cleanup()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object = None, *_: object) -> None:
        try:
            # Ctrl-C reaches Envoy too.
            if error is not KeyboardInterrupt:
                self.check_health()
        finally:
            self.kill()
            self._temporary.cleanup()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    @property
    def reloads(self) -> int:
        return self._generation - 1

    def kill(self) -> None:
        """Ends the process at once, as a crash would."""
        self.killed = True
        self._process.kill()
        self._process.wait()

    def stand_still(self, seconds: float) -> None:
        """Freezes the process, so that every timer that falls due meanwhile fires in one instant."""
        self._process.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        self._process.send_signal(signal.SIGCONT)

    def reload(self, config: Config, **options: Any) -> None:
        """Replaces the main listener and returns when every worker has it. `module=` swaps the module."""
        setup = replace(self.setup, **options)
        log_length = len(self.log())
        before = self._listener_updates()
        bootstrap = Bootstrap(config, self._upstream_port, setup)
        self._write_listeners(bootstrap)

        def settled() -> bool:
            created, refused = self._listener_updates()
            if refused > before[1]:
                raise ConfigRefusedError(self.log()[log_length:])
            return created >= before[0] + setup.workers * len(bootstrap.configured)

        eventually(settled, "the new listener")
        self.config, self.setup = config, setup

    def admin(self, path: str, method: str = "GET") -> str:
        response = self._admin.request(method, path)
        assert response.status == 200, response
        return response.body.decode()

    def port_of(self, listener: str) -> int:
        statuses = json.loads(self.admin("/listeners?format=json"))["listener_statuses"]
        [status] = (status for status in statuses if status["name"] == listener)
        return int(status["local_address"]["socket_address"]["port_value"])

    def stats(self, pattern: str = "") -> dict[str, int]:
        """The counters and gauges whose names match a regular expression."""
        text = self.admin(f"/stats?filter={urllib.parse.quote(pattern)}")
        return {name: int(value) for name, value in re.findall(r"^(.*): (\d+)$", text, re.M)}

    def metric(self, name: str, **labels: str) -> int:
        """The sum of one of the filter's metrics over the series that have these labels."""
        series = self.stats(f"{name}$").items()
        return sum(n for stat, n in series if all(f"{k}=.={v};.;" in stat for k, v in labels.items()))

    def rss(self) -> int:
        """Resident memory in bytes."""
        return int(psutil.Process(self.pid).memory_info().rss)

    def log(self) -> str:
        """Envoy's log and access log since the start or `forget_log`. Access lines lag by some 20 ms."""
        with (self._directory / "log").open("rb") as file:
            file.seek(self._log_start)
            text = file.read().decode(errors="replace")
        # The line of a request that was made before `forget_log` may have come after it.
        return _ACCESS_LINE.sub(lambda line: line[0] if line[1] >= self._log_start_time else "", text)

    def wait_for_log(self, pattern: str) -> re.Match[str]:
        return eventually(lambda: re.search(pattern, self.log()), f"{pattern!r} in Envoy's log")

    def forget_log(self) -> None:
        self._log_start = (self._directory / "log").stat().st_size
        self._log_start_time = datetime.now(UTC).replace(tzinfo=None).isoformat(timespec="milliseconds")

    def check_health(self) -> None:
        """Fails if the module trapped or Envoy died."""
        log = self.log()
        if trap := _TRAP.search(log):
            raise AssertionError(f"the module trapped:\n{log[trap.start() :][:4000]}")
        assert self.killed or self.is_running, f"Envoy died:\n{log[-4000:]}"

    def _write_listeners(self, bootstrap: Bootstrap) -> None:
        self._generation += 1
        for listener in bootstrap.configured:
            # Envoy ignores an update that changes nothing.
            listener["filter_chains"][0]["name"] = f"generation-{self._generation}"
        resources = [{"@type": _LISTENER_TYPE, **listener} for listener in bootstrap.configured]
        staged = self._directory / "staged.json"
        staged.write_text(json.dumps({"resources": resources}))
        # Envoy watches for a move, not for a write.
        staged.replace(self._directory / "lds.json")

    def _launch(self) -> subprocess.Popen[bytes]:
        bootstrap = Bootstrap(self.config, self._upstream_port, self.setup)
        self._write_listeners(bootstrap)
        for listener in bootstrap.configured:
            bootstrap.listeners.remove(listener)
        source = {"path_config_source": {"path": str(self._directory / "lds.json")}}
        document = bootstrap.document | {
            "node": {"id": "test", "cluster": "test"},
            "dynamic_resources": {"lds_config": source},
        }
        (self._directory / "envoy.json").write_text(json.dumps(document))
        flags = {
            "--config-path": self._directory / "envoy.json",
            "--admin-address-path": self._directory / "admin",
            "--concurrency": self.setup.workers,
            "--drain-time-s": self.setup.drain_seconds,
            "--file-flush-interval-msec": 20,
        }
        arguments = [str(part) for flag in flags.items() for part in flag]
        with (self._directory / "log").open("ab") as log:
            command = [*self.setup.launcher, envoy_binary(), "--disable-hot-restart", *arguments]
            variables = {**os.environ, **self.setup.environment}
            return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=variables)

    def _wait_until_ready(self) -> None:
        def started() -> bool:
            if self._process.poll() is not None:
                raise ConfigRefusedError(self.log())
            return "starting main dispatch loop" in self.log()

        eventually(started, "Envoy to start", timeout=90)
        self._admin = Client(int((self._directory / "admin").read_text().rpartition(":")[2]))
        eventually(lambda: self.stats("workers_started$")["listener_manager.workers_started"], "the workers")
        if self._listener_updates()[1]:
            raise ConfigRefusedError(self.log())
        self.port = self.port_of("main")

    def _listener_updates(self) -> tuple[int, int]:
        """How many listeners the workers have taken on, and how many updates Envoy has refused."""
        stats = self.stats(r"^listener_manager\.")
        refused = stats["listener_manager.lds.update_rejected"] + stats["listener_manager.lds.update_failure"]
        return stats["listener_manager.listener_create_success"], refused
