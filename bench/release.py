"""What a config of the last release costs today, beside that release's own module."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from statistics import median

from harness.last_release import RELEASE

from .rig import Pace, Ratio, side_by_side
from .table import against, print_table
from .variants import TARGETS, for_each_module

_TARGETS = {
    "unmatched": 1.02,
    "window": 1.02,
    "three": 1.02,
    "redis": 1.02,
    "first": 1.00,
    "replay": 1.00,
    "detach-cluster": 0.97,
}
# Two processes with one module differ by a percent or two for as long as they live, which no number
# of rounds evens out.
_STARTS = 3


def measure(module: Path, pace: Pace, rows: Collection[str]) -> None:
    chosen = [each for each in TARGETS if each.name in _TARGETS and each.name in rows]
    released = RELEASE / "onceward.wasm"
    costs: dict[str, list[float]] = defaultdict(list)
    for _ in range(_STARTS):
        with side_by_side(for_each_module(chosen, [released, module])) as rig:
            for name, series in rig.cpu_per_request(pace).items():
                costs[name] += series

    table = []
    for each in chosen:
        then, now = costs[f"{each.name} {released}"], costs[f"{each.name} {module}"]
        ratio = Ratio.of(now, then)
        times = (f"{median(series):.1f}" for series in (then, now))
        table.append([each.name, each.title, *times, ratio, against(_TARGETS[each.name], ratio.median)])
    heads = ["Row", "Work", "Release, µs", "Today, µs", "Ratio: median (range)", "Target"]
    print_table(
        f"Envoy's CPU time per request beside the last release: {_STARTS} starts, {pace}", heads, table
    )
