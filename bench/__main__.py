"""Measures Onceward in real Envoy. It needs Linux, two cores and an otherwise idle machine.

examples:
  make bench
  make bench ARGS="cost --rows empty window first --rounds 3 --seconds 2 --rate 0"
  make bench ARGS="cost --rows window --modules before.wasm dist/onceward.wasm"
"""

import argparse
import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path

from harness import MODULE, envoy_binary

from . import cost, refills, release, scale, simulate, tenfold
from .command import at_least, run
from .rig import Pace

SECTIONS = ["cost", "release", "size", "records", "refills", "hot-key", "tenfold", "simulate"]


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "bench", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)} (default: all)")
    add("--rows", nargs="+", choices=cost.ROWS, default=cost.ROWS, metavar="ROW", help=", ".join(cost.ROWS))
    add("--modules", nargs="+", type=Path, default=[MODULE], metavar="FILE", help="modules to compare")
    add("--rounds", type=at_least(1), default=7, help="(default: %(default)s)")
    add("--seconds", type=at_least(1, float), default=4, help="of a cost round (default: 4)")
    add("--rate", type=at_least(0), default=500, help="a second, for latency; 0 for none (default: 500)")
    add("--clients", type=at_least(2000), default=1_000_000, help="for records (default: a million)")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no section {', '.join(unknown)}; choose from {', '.join(SECTIONS)}")
    for module in arguments.modules:
        if not module.is_file() or not module.read_bytes().startswith(b"\0asm"):
            parser.error(f"{module} is not a Wasm module")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("it takes two cores: one for the proxies and one for the load")
    return arguments


def _machine() -> str:
    version = re.findall(
        r"/(\d+\.\d+\.\d+)", subprocess.check_output([envoy_binary(), "--version"], text=True)
    )
    processor = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    facts = [f"Envoy {version[0]}", *processor[:1], f"{len(os.sched_getaffinity(0))} cores"]
    return f"{', '.join(facts)}, load average {os.getloadavg()[0]:.1f}"


def main() -> None:
    arguments = _arguments()
    sections, modules = arguments.sections or SECTIONS, arguments.modules
    pace = Pace(arguments.rounds, arguments.seconds)
    print(_machine(), flush=True)
    if "cost" in sections:
        cost.measure(modules, pace, arguments.rows, arguments.rate)
    if "size" in sections:
        scale.size(modules)

    one_module_at_a_time: dict[str, Callable[[Path], None]] = {
        "release": lambda module: release.measure(module, pace.shared_by(2), arguments.rows),
        "records": lambda module: scale.records(module, pace.shared_by(4), arguments.clients),
        "refills": refills.measure,
        "hot-key": lambda module: scale.hot_key(module, pace.shared_by(4)),
        "tenfold": lambda module: tenfold.measure(module, pace.shared_by(2)),
    }
    for section in filter(sections.__contains__, one_module_at_a_time):
        for module in modules:
            if len(modules) > 1:
                print(f"\n{module}:")
            one_module_at_a_time[section](module.resolve())
    if "simulate" in sections:
        simulate.measure()


run(main)
