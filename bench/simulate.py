"""The time and the memory of `onceward simulate`, on a day's log from the same callers at two sizes."""

import json
import random
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from harness.command import COMMAND

from .table import against, print_table

SIZES = (100_000, 1_000_000)
CALLERS = 10_000
TARGET_SECONDS = 10

CONFIG = {
    "limits": [
        {"name": "minute", "quota": 20, "window": "1m", "by": ["ip"]},
        {"name": "day", "algorithm": "fixed_window", "quota": 5000, "window": "1d", "by": ["ip"]},
    ],
    "routes": [
        {
            "match": "POST /orders",
            "limits": [{"name": "writes", "algorithm": "concurrency", "quota": 2, "by": ["ip"]}],
        }
    ],
}
AGENT = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"
REQUEST_ID = "6f1c2a4e-8b7d-4c3a-9e5f-0a1b2c3d4e5f"


@dataclass
class _Request:
    start: datetime
    duration: int
    ip: str
    method: str
    path: str

    @property
    def time(self) -> str:
        return f"{self.start.isoformat(timespec='milliseconds')[:-6]}Z"


def _requests(count: int) -> Iterator[_Request]:
    """In the order of their ends. Half come from a few busy callers."""
    draw, midnight = random.Random(1), datetime(2026, 3, 1, tzinfo=UTC)
    for n in range(count):
        caller = draw.randrange(CALLERS) if n % 2 else int(draw.paretovariate(1)) % CALLERS
        duration = int(draw.expovariate(1 / 200))
        start = midnight + timedelta(days=n / count, milliseconds=-duration)
        method, path = ("GET", f"/orders/{n}?expand=lines") if n % 5 else ("POST", "/orders")
        yield _Request(start, duration, f"10.1.{caller // 256}.{caller % 256}", method, path)


def _envoy(it: _Request) -> str:
    return (
        f'[{it.time}] "{it.method} {it.path} HTTP/1.1" 200 - 0 512 {it.duration} {it.duration} '
        f'"{it.ip}" "{AGENT}" "{REQUEST_ID}" "api.example.com" "10.0.0.2:8080"'
    )


def _istio_json(it: _Request) -> str:
    unset = ("route_name", "connection_termination_details", "upstream_transport_failure_reason")
    addresses = ("upstream_host", "upstream_local_address", "downstream_local_address")
    fields = {
        "start_time": it.time,
        "method": it.method,
        "path": it.path,
        "protocol": "HTTP/1.1",
        "response_code": 200,
        "response_flags": "-",
        "response_code_details": "via_upstream",
        "bytes_received": 0,
        "bytes_sent": 512,
        "duration": it.duration,
        "upstream_service_time": str(it.duration),
        "x_forwarded_for": it.ip,
        "user_agent": AGENT,
        "request_id": REQUEST_ID,
        "authority": "api.example.com",
        "requested_server_name": "api.example.com",
        "upstream_cluster": "outbound|8080||orders.default.svc.cluster.local",
        "downstream_remote_address": f"{it.ip}:40000",
    }
    return json.dumps(fields | dict.fromkeys(unset) | dict.fromkeys(addresses, "10.0.0.2:8080"))


def _run(directory: Path, line: Callable[[_Request], str], count: int) -> tuple[float, float]:
    """Seconds, and the peak of resident memory in MiB."""
    config, log, usage = directory / "config.json", directory / "log", directory / "usage"
    config.write_text(json.dumps(CONFIG))
    with log.open("w") as file:
        file.writelines(f"{line(request)}\n" for request in _requests(count))
    # A child of this process would start with this process's peak.
    timed = ["time", "--format", "%e %M", "--output", str(usage)]
    printed = subprocess.check_output([*timed, COMMAND, "simulate", config, log, "--json"])
    assert json.loads(printed)["requests"] == count
    seconds, kibibytes = usage.read_text().split()
    return float(seconds), int(kibibytes) / 1024


def measure() -> None:
    rows = []
    with tempfile.TemporaryDirectory(prefix="onceward-") as directory:
        for name, line in (("Envoy's text", _envoy), ("Istio's JSON", _istio_json)):
            for count in SIZES:
                seconds, memory = _run(Path(directory), line, count)
                target = against(TARGET_SECONDS if count == max(SIZES) else None, seconds, digits=1)
                rows.append([name, f"{count:,}", f"{seconds:.1f}", target, f"{memory:.0f}"])
    title = f"onceward simulate, with three limits and {CALLERS:,} callers"
    print_table(title, ["Log", "Lines", "Seconds", "Target", "Peak MiB"], rows)
