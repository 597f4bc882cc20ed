"""Mixed traffic with disconnects, reloads and expiry, for long enough to show a leak or a rare race.

It fails unless memory levels off, nothing traps, nothing runs twice, no quota is passed and no slot leaks.
"""

import argparse
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Event

from harness import Envoy, Reply, Upstream
from harness.redis_servers import RedisServer
from harness.stores import SHARED_DATA, Store

from ..command import at_least, run
from ..rig import REQUESTS, start_upstream, total
from ..table import print_table
from ..traffic import NEVER_REPEATS, Traffic, flat_out
from ..variants import payment
from . import findings
from .clients import insist, operate, until
from .rules import KINDS, OPERATIONS, SLOTS, USED_UNITS, WORKERS, config

MIB = 1 << 20
RELOAD_EVERY = 10


def start_api(stack: ExitStack, store: Store) -> tuple[Envoy, Upstream, Upstream]:
    """The proxy, the usual upstream, and the one behind `/slots`."""
    upstream, slotted = stack.enter_context(Upstream()), stack.enter_context(Upstream())
    upstream.script(Reply(delay=0.01))
    upstream.script(Reply(delay=0.01, size=4096, chunked=True), path="/streamed")
    upstream.script(Reply(body=json.dumps({"used": USED_UNITS}).encode()), path="/settled")
    upstream.script(Reply(status=429, headers={"retry-after": "1"}), path="/paused")
    slotted.script(Reply(delay=0.1))
    options = {
        "routes": [
            {"match": {"prefix": "/v1/"}, "route": {"cluster": "bulk"}},
            {"match": {"path": "/slots"}, "route": {"cluster": "slotted"}},
        ],
        "clusters": {"bulk": stack.enter_context(start_upstream(launcher=())).port, "slotted": slotted.port},
        "workers": WORKERS,
        "drain_seconds": 5,
        "access_log": False,
    }
    return (
        stack.enter_context(Envoy(config(store, 0), upstream.port, **store.set_up(options))),
        upstream,
        slotted,
    )


def soak(stack: ExitStack, seconds: int, server: RedisServer | None) -> list[findings.Finding]:
    store = server.store() if server else SHARED_DATA
    api, upstream, slotted = start_api(stack, store)
    envoy_mib, redis_mib = [api.rss() / MIB], []

    with ExitStack() as clients:
        pool, over = clients.enter_context(ThreadPoolExecutor(64)), Event()
        # A failure or Ctrl-C must end the clients before the pool waits for them.
        clients.callback(over.set)
        for traffic in (Traffic(distinct=NEVER_REPEATS), payment(), payment(distinct=100)):
            load = clients.enter_context(flat_out(api.port, traffic, connections=2))
            clients.enter_context(load.running())
        choices = [list(OPERATIONS)] * 4 + [["/slots"]] * (SLOTS + 1)
        operators = [pool.submit(operate, api, over, seed, paths) for seed, paths in enumerate(choices)]
        insisters = {name: [pool.submit(insist, api, over, f"/{name}") for _ in "ab"] for name in KINDS}
        recurring = pool.submit(insist, api, over, "/recurring", key="recurring")
        paused = pool.submit(insist, api, over, "/paused")

        deadline = time.monotonic() + seconds
        for second in until(over):
            time.sleep(1)
            envoy_mib.append(api.rss() / MIB)
            if server:
                redis_mib.append(server.client.info()["used_memory"] / MIB)
            if second % RELOAD_EVERY == RELOAD_EVERY - 1:
                api.check_health()
                api.reload(config(store, api.reloads + 1))
            if second % 60 == 59:
                print(f"{total(api, REQUESTS):,} requests, {envoy_mib[-1]:.0f} MiB resident", flush=True)
            if time.monotonic() >= deadline:
                over.set()

    paused.result()
    endings = [ending for operator in operators for ending in operator.result()]
    runs = [each for each in upstream.runs() if each.path in OPERATIONS] + slotted.runs()
    admitted = {name: [each for one in pair for each in one.result()] for name, pair in insisters.items()}
    return [
        *findings.of_traffic(api),
        findings.of_memory("Envoy's resident", envoy_mib),
        findings.of_growth(envoy_mib),
        *([findings.of_memory("Redis's", redis_mib)] if server else []),
        *findings.of_operations(endings, runs),
        findings.of_expiry(recurring.result(), seconds),
        *findings.of_quotas(admitted, seconds),
        findings.of_pauses(upstream.runs("/paused")),
        *findings.of_slots(api, slotted),
    ]


def main() -> None:
    parser = argparse.ArgumentParser("soak", description=__doc__)
    parser.add_argument(
        "--seconds", type=at_least(20), default=600, help="memory needs some 90 to level off (default: 600)"
    )
    parser.add_argument("--redis", action="store_true", help="keep the state in Redis")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        server = stack.enter_context(RedisServer()) if arguments.redis else None
        found = soak(stack, arguments.seconds, server)
    rows = ([each.what, each.measured, "" if each.holds else "FAILED"] for each in found)
    title = f"{arguments.seconds} s on {'Redis' if server else 'shared data'}, with no trap"
    print_table(title, ["What", "Measured", ""], rows)
    assert all(each.holds for each in found), "the soak failed"


run(main)
