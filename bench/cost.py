"""CPU time and latency per request, beside Onceward's peers."""

import math
from collections.abc import Collection, Sequence
from pathlib import Path
from statistics import median, quantiles

from .rig import Pace, Ratio, side_by_side
from .table import against, print_table
from .traffic import CONNECTIONS
from .variants import PEERS, TARGETS, for_each_module

ROWS = [variant.name for variant in (*PEERS, *TARGETS)]
# Latency is measured in short turns, so that a slow moment of the machine does not fall on one variant.
_TURN_SECONDS = 0.1


def measure(modules: Sequence[Path], pace: Pace, rows: Collection[str], rate: int) -> None:
    chosen = [variant for variant in (*PEERS, *TARGETS) if variant.name in rows]
    wanted = {name for each in chosen for name in (each.name, each.baseline, each.rival)}
    peers, targets = ([each for each in group if each.name in wanted] for group in (PEERS, TARGETS))
    variants = [*peers, *for_each_module(targets, modules)]
    with side_by_side(variants) as rig:
        costs = rig.cpu_per_request(pace)
        idle = rig.idle_cpu(pace.seconds)
        ratios = {each.name: Ratio.of(costs[each.name], costs[each.baseline]) for each in variants}
        rivalries = {
            each.name: Ratio.of(costs[each.name], costs[each.rival]) for each in variants if each.rival
        }
        print_table(
            f"Envoy's CPU time per request: {CONNECTIONS} connections, {pace}",
            [
                "Row",
                "Work",
                "µs",
                "Ratio to no filter: median (range)",
                "To another row",
                "Target",
                "Idle, µs/s",
            ],
            (
                [
                    *(each.name, each.title, f"{median(costs[each.name]):.1f}"),
                    ratios[each.name],
                    f"{rivalries[each.name]} of {each.rival}" if each.rival else "",
                    against(each.target, rivalries.get(each.name, ratios[each.name]).median),
                    f"{idle[each.name]:.0f}",
                ]
                for each in variants
            ),
        )
        if not rate:
            return
        turns, count = math.ceil(pace.rounds * pace.seconds), max(2, round(rate * _TURN_SECONDS))
        percentiles = {
            name: quantiles(series, n=100) for name, series in rig.latencies(rate, turns, count).items()
        }
        print_table(
            f"Latency at {rate:,} requests a second on one connection, {turns * count:,} requests each",
            ["Row", "p50 µs", "p99 µs"],
            ([name, f"{cuts[49]:.0f}", f"{cuts[98]:.0f}"] for name, cuts in percentiles.items()),
        )
        if behind := [name for name, cuts in percentiles.items() if cuts[49] > 1e6 / rate]:
            print(f"\nThese fell behind, so their figures measure a queue; lower --rate: {', '.join(behind)}")
