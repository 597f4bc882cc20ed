"""Runs variants side by side, so that whatever else the machine does slows them all alike.

Each variant has an Envoy with one worker. They all share one core; the load, the upstream and Redis share
another. The cost of a variant is the CPU time that the kernel charged its Envoy, per request.
"""

import json
import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness import Envoy, eventually, http_filter
from harness.bootstrap import Config, Json
from harness.numbered import allow_large_answers
from harness.redis_servers import RedisServer

from .traffic import CONNECTIONS, FEW, Connection, Load, Traffic, flat_out

_CORES = sorted(os.sched_getaffinity(0))[-2:]
PROXY_CORE, LOAD_CORE = _CORES[0], _CORES[-1]
ON_LOAD_CORE = ("taskset", "--cpu-list", str(LOAD_CORE))
KIB_ANSWER = "x" * 1024

REQUESTS = r"^http\.main\.downstream_rq_completed$"
PROXIED = r"^cluster\.app\.upstream_rq_200$"
# Even an idle relay has a cost, so only the rows that ask for it have one.
_USUAL_SET_UP = {"workers": 1, "access_log": False, "relay": "none"}
_WARM_UP_SECONDS = 2
# A busy filter updates its counters four times a second.
_COUNTERS_LAG_SECONDS = 0.4


@dataclass(frozen=True)
class Variant:
    name: str
    title: str
    config: Config = None
    traffic: Traffic = field(default_factory=Traffic)
    # The fields of `Setup`.
    options: Mapping[str, Any] = field(default_factory=dict)
    redis: bool = False
    # Puts state into the Envoy before it is measured. What must stay open goes on the stack.
    prepare: Callable[[Envoy, ExitStack], None] | None = None
    # The variant that this one is divided by, and the ratio to stay under.
    baseline: str = "none"
    target: float | None = None
    # Another variant to compare with. The target is then for that ratio.
    rival: str | None = None
    # Evidence that the named work is what gets measured: counters that every request must raise,
    # counters that none may raise, and text that a response must contain.
    counted_by: Sequence[str] = (PROXIED,)
    never_counted_by: Sequence[str] = ()
    responds_with: str = "200 OK"


@dataclass(frozen=True)
class Pace:
    rounds: int
    seconds: float

    def shared_by(self, parts: int) -> "Pace":
        return Pace(self.rounds, self.seconds / parts)

    def __str__(self) -> str:
        return f"{self.rounds} rounds of {self.seconds:g} s"


def direct_route(prefix: str, body: str) -> Json:
    return {"match": {"prefix": prefix}, "direct_response": {"status": 200, "body": {"inline_string": body}}}


def _completion_route(path: str, kib: int) -> Json:
    """A language model's answer. Its use comes last, so a reader must pass everything else."""

    def answer(text: str) -> str:
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 12, "completion_tokens": 180, "total_tokens": 192}
        return json.dumps({"id": "c1", "model": "small", "choices": [choice], "usage": usage})

    route = direct_route(path, answer(("word " * 205 * kib)[: 1024 * kib - len(answer(""))]))
    return route | {
        "response_headers_to_add": [{"header": {"key": "content-type", "value": "application/json"}}]
    }


def start_upstream(launcher: Sequence[str] = ON_LOAD_CORE) -> Envoy:
    """Once it has read a request, it answers with 1 KiB, with the KiB that the path names, or with "ok"."""
    routes = [
        direct_route("/v1/payments", KIB_ANSWER),
        _completion_route("/v1/completions", 1),
        *(_completion_route(f"/v1/{kib}-kib", kib) for kib in (10, 100)),
        direct_route("/", "ok"),
    ]
    buffer = http_filter("buffer", "Buffer", max_request_bytes=1 << 24)
    options: Json = {"workers": 1, "access_log": False, "edit": allow_large_answers}
    return Envoy(None, routes=routes, before=[buffer], launcher=launcher, **options)


def total(envoy: Envoy, pattern: str) -> int:
    return sum(envoy.stats(pattern).values())


def _threads(envoy: Envoy) -> list[Path]:
    return list(Path(f"/proc/{envoy.pid}/task").iterdir())


class Rig:
    def __init__(self, variants: Sequence[Variant], envoys: Sequence[Envoy]) -> None:
        self.variants = variants
        self.envoys = {variant.name: envoy for variant, envoy in zip(variants, envoys, strict=True)}

    def cpu_per_request(self, pace: Pace) -> dict[str, list[float]]:
        """Microseconds for each variant in each round."""
        for envoy in self.envoys.values():
            for thread in _threads(envoy):
                os.sched_setaffinity(int(thread.name), {PROXY_CORE})
        with ExitStack() as stack:
            loads = [
                stack.enter_context(flat_out(self.envoys[variant.name].port, variant.traffic, ON_LOAD_CORE))
                for variant in self.variants
            ]
            eventually(lambda: self._warm_up(loads), "every client to have come once", timeout=120)
            for variant in self.variants:
                self._check_response(variant)
            rounds = [self._round(loads, pace.seconds) for _ in range(pace.rounds)]
        return {name: [costs[name] for costs in rounds] for name in self.envoys}

    def idle_cpu(self, seconds: float) -> dict[str, float]:
        """Microseconds a second with no traffic: timers and sweeps, which `cpu_per_request` includes."""
        before = self.cpu_nanoseconds()
        time.sleep(seconds)
        return {
            name: (after - before[name]) / seconds / 1000 for name, after in self.cpu_nanoseconds().items()
        }

    def latencies(self, rate: int, turns: int, count: int) -> dict[str, list[float]]:
        """Microseconds for each request. The variants take turns of `count` requests, each alone."""
        samples: dict[str, list[float]] = {name: [] for name in self.envoys}
        with ExitStack() as stack:
            stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            os.sched_setaffinity(0, {LOAD_CORE})
            for variant in [*self.variants] * turns:
                with closing(Connection(self.envoys[variant.name].port)) as connection:
                    seconds = connection.latencies(variant.traffic, rate, count)
                samples[variant.name] += [each * 1e6 for each in seconds]
        return samples

    def cpu_nanoseconds(self) -> dict[str, int]:
        return {
            name: sum(int((thread / "schedstat").read_text().split()[0]) for thread in _threads(envoy))
            for name, envoy in self.envoys.items()
        }

    def _run(self, loads: Sequence[Load], seconds: float) -> None:
        with ExitStack() as stack:
            for load in loads:
                stack.enter_context(load.running())
            time.sleep(seconds)
        # Asking the admin port whether the last requests are done would itself cost CPU time.
        eventually(self._is_idle, "the last requests")

    def _is_idle(self) -> bool:
        before = sum(self.cpu_nanoseconds().values())
        time.sleep(0.1)
        return sum(self.cpu_nanoseconds().values()) - before < 10_000_000

    def _warm_up(self, loads: Sequence[Load]) -> bool:
        self._run(loads, _WARM_UP_SECONDS)
        recurring = (variant for variant in self.variants if variant.traffic.distinct <= FEW)
        return all(self._counts(variant)[0] > variant.traffic.distinct for variant in recurring)

    def _check_response(self, variant: Variant) -> None:
        with closing(Connection(self.envoys[variant.name].port)) as connection:
            response = connection.exchange(next(variant.traffic.requests()))
        assert variant.responds_with.encode() in response, f"{variant.name} answered {response[:600]!r}"

    def _counts(self, variant: Variant) -> list[int]:
        return [total(self.envoys[variant.name], pattern) for pattern in (REQUESTS, *variant.counted_by)]

    def _round(self, loads: Sequence[Load], seconds: float) -> dict[str, float]:
        counts = {variant.name: self._counts(variant) for variant in self.variants}
        cpu_before = self.cpu_nanoseconds()
        self._run(loads, seconds)
        cpu = {name: after - cpu_before[name] for name, after in self.cpu_nanoseconds().items()}
        time.sleep(_COUNTERS_LAG_SECONDS)
        costs = {}
        for variant in self.variants:
            pairs = zip(self._counts(variant), counts[variant.name], strict=True)
            requests, *proofs = (after - before for after, before in pairs)
            for pattern, count in zip(variant.counted_by, proofs, strict=True):
                assert count >= requests - CONNECTIONS, f"{variant.name}: {count} of {requests} are {pattern}"
            for pattern in variant.never_counted_by:
                assert not total(self.envoys[variant.name], pattern), f"{variant.name}: some are {pattern}"
            costs[variant.name] = cpu[variant.name] / requests / 1000
        return costs


@contextmanager
def side_by_side(variants: Sequence[Variant]) -> Iterator[Rig]:
    with ExitStack() as stack:
        upstream = stack.enter_context(start_upstream())

        def start(variant: Variant) -> Envoy:
            config, options = variant.config, {**_USUAL_SET_UP, **variant.options}
            if variant.redis:
                assert isinstance(config, Mapping)
                store = stack.enter_context(RedisServer(launcher=ON_LOAD_CORE)).store()
                config = {**config, "store": {**store.section, **config.get("store", {})}}
                config, options = store.configure(config, "bench"), store.set_up(options)
            return stack.enter_context(Envoy(config, upstream.port, **options))

        with ThreadPoolExecutor(2) as pool:
            envoys = list(pool.map(start, variants))
        for variant, envoy in zip(variants, envoys, strict=True):
            if variant.prepare:
                variant.prepare(envoy, stack)
        yield Rig(variants, envoys)


@dataclass(frozen=True)
class Ratio:
    """One series over another, round by round."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, series: Sequence[float], baseline: Sequence[float]) -> "Ratio":
        ratios = [value / base for value, base in zip(series, baseline, strict=True)]
        return cls(statistics.median(ratios), min(ratios), max(ratios))

    def __str__(self) -> str:
        return f"{self.median:.2f} ({self.low:.2f} to {self.high:.2f})"
