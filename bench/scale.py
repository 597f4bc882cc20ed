"""Many clients, many stored answers, and two workers on one key."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from harness import Envoy
from harness.numbered import FILLER_ROUTE, send_numbered

from .rig import REQUESTS, Pace, Ratio, direct_route, side_by_side, start_upstream, total
from .table import against, print_table
from .traffic import FEW, Load, Traffic, flat_out
from .variants import ALONE, KEYED, limit_row, per_key

# Envoy answers /fill itself, which halves the time that it takes to meet a million clients.
_FILLABLE: dict[str, Any] = {
    "routes": [FILLER_ROUTE, direct_route("/fill", "ok")],
    "access_log": False,
    "workers": 1,
    "relay": "none",
}
_ROOMY = {"store": {"max_memory": "1GiB"}}
# A bucket that is full again needs no record, so this one refills too slowly for that.
_SLOW_BUCKET = per_key(1, window="15m", algorithm="token_bucket", burst=20_000) | _ROOMY
_WARM_UP_REQUESTS = 5000


@dataclass(frozen=True)
class _Memory:
    resident: int
    counted: int

    @classmethod
    def of(cls, envoy: Envoy) -> "_Memory":
        """Read once the gauge has caught up with the last write."""
        time.sleep(1.5)
        return cls(envoy.rss(), envoy.metric("onceward_store_bytes"))

    def row(self, before: "_Memory", title: str, count: int, target: int, own_size: int = 0) -> list[str]:
        resident = (self.resident - before.resident) / count - own_size
        counted = (self.counted - before.counted) / count - own_size
        # A few records fit in memory that Envoy had freed, and then show only in the filter's own count.
        verdict = against(target, resident, 0) if resident >= counted else "too few to tell"
        return [title, f"{count:,}", f"{resident:.0f}", f"{counted:.0f}", verdict]


def _meet_clients(envoy: Envoy, title: str, count: int, visits: int) -> list[str]:
    send_numbered(envoy, _WARM_UP_REQUESTS, "GET", "/fill", "x-api-key: warm-up")
    before = _Memory.of(envoy)
    for _ in range(visits):
        assert send_numbered(envoy, count, "GET", "/fill", "x-api-key: client-{n}") == {200: count}
    assert not envoy.metric("onceward_store_failures_total")
    return _Memory.of(envoy).row(before, title, count, target=128)


def _fill_windows(module: Path, count: int) -> list[str]:
    # A tenth of the clients in a tenth of the store, so that as many share the cost of each bucket.
    config = per_key(5, window="1d") | {"store": {"max_memory": "102MiB"}}
    with Envoy(config, module=module, **ALONE, **_FILLABLE) as envoy:
        return _meet_clients(envoy, "A client's full window of 5", count, visits=5)


def _store_answers(module: Path, count: int) -> list[str]:
    with (
        start_upstream(launcher=()) as upstream,
        Envoy(KEYED, upstream.port, module=module, **_FILLABLE) as api,
    ):
        pay = partial(send_numbered, api, method="POST", path="/v1/payments")
        for header in ("x-api-key: no-key", "x-api-key: warm-up\r\nidempotency-key: warm-up"):
            pay(count=_WARM_UP_REQUESTS, header=header)
        before = _Memory.of(api)
        assert pay(count=count, header="x-api-key: client\r\nidempotency-key: key-{n}") == {200: count}
        after = _Memory.of(api)
        assert not api.metric("onceward_store_bodies_dropped_total")
        oldest = api.post("/v1/payments", key="key-1", headers={"x-api-key": "client"})
        assert oldest.replayed, oldest
    # Only what a replay cannot be made without is the answer's own.
    own_size = len(oldest.body) + len("content-type") + len(oldest.headers["content-type"])
    return after.row(before, f"A stored answer, beyond its own {own_size:,} bytes", count, 300, own_size)


def records(module: Path, pace: Pace, clients: int) -> None:
    options = {**ALONE, **_FILLABLE, "module": module}
    few = limit_row("few", "", _SLOW_BUCKET, options=options)
    many = replace(few, name="many", traffic=Traffic(distinct=clients))
    with side_by_side([few, many]) as rig:
        # One core meets the clients. The other fills the rest meanwhile, with a tenth as many records each.
        with ThreadPoolExecutor(2) as pool:
            rows = [
                pool.submit(_meet_clients, rig.envoys["many"], "A client's token bucket", clients, visits=1),
                pool.submit(_fill_windows, module, clients // 10),
                pool.submit(_store_answers, module, clients // 10),
            ]
            heads = ["Record", "Count", "Resident bytes each", "By `onceward_store_bytes`", "Target"]
            print_table("Memory per record", heads, [row.result() for row in rows])
        costs = rig.cpu_per_request(pace)
    ratio = Ratio.of(costs["many"], costs["few"])
    print_table(
        f"CPU time per request by the number of active clients: token bucket, {pace}",
        [f"{FEW:,} clients, µs", f"{clients:,} clients, µs", "Ratio", "Target"],
        [[f"{median(costs['few']):.1f}", f"{median(costs['many']):.1f}", ratio, against(1.15, ratio.median)]],
    )


def _throughput(envoy: Envoy, load: Load, seconds: float) -> float:
    before, started = total(envoy, REQUESTS), time.monotonic()
    with load.running():
        time.sleep(seconds)
    elapsed = time.monotonic() - started
    return (total(envoy, REQUESTS) - before) / elapsed


def _assert_exact(envoy: Envoy, quota: int) -> int:
    """Races the workers past `quota`. A lost update would let more through, a false refusal fewer."""
    statuses = send_numbered(envoy, 2 * quota, "GET", "/fill", "x-api-key: exact")
    assert statuses == {200: quota, 429: quota}, statuses
    return statuses[200]


def hot_key(module: Path, pace: Pace) -> None:
    """Two workers need both cores, so here the variants take turns and nothing is pinned."""
    quota, traffic = 5000, Traffic(distinct=1)
    options = {**ALONE, **_FILLABLE, "module": module, "workers": 2}
    with ExitStack() as stack:
        upstream = stack.enter_context(start_upstream(launcher=()))
        envoys = {"No filter": stack.enter_context(Envoy(None, upstream.port, **options))}
        for algorithm in ("sliding_window", "token_bucket"):
            small = {"when": {"api_key": "exact"}, "quota": quota}
            if algorithm == "token_bucket":
                small |= {"quota": 1, "burst": quota}
            config = per_key(10**8, window="1h", algorithm=algorithm, overrides=[small])
            envoys[f"`{algorithm}`"] = stack.enter_context(Envoy(config, upstream.port, **options))

        admitted = {name: _assert_exact(envoy, quota) for name, envoy in list(envoys.items())[1:]}
        loads = {name: stack.enter_context(flat_out(envoy.port, traffic)) for name, envoy in envoys.items()}
        rates: dict[str, list[float]] = {name: [] for name in envoys}
        for name, envoy in [*envoys.items()] * pace.rounds:
            rates[name].append(_throughput(envoy, loads[name], pace.seconds))
        assert not any(envoy.metric("onceward_store_failures_total") for envoy in envoys.values())
    print_table(
        f"Two workers on one key, {pace}",
        [
            "Filter",
            "Requests a second",
            "Ratio to no filter",
            f"Admitted of {2 * quota:,} at a quota of {quota:,}",
        ],
        (
            [name, f"{median(series):,.0f}", Ratio.of(series, rates["No filter"]), admitted.get(name, "")]
            for name, series in rates.items()
        ),
    )


def size(modules: Sequence[Path]) -> None:
    sizes = {module: module.stat().st_size / 1000 for module in modules}
    rows = ([module.name, f"{kb:.0f}", against(1200, kb, 0)] for module, kb in sizes.items())
    print_table("Module size", ["Module", "KB", "Target"], rows)
