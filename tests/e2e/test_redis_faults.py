"""No operation runs twice while proxies and Redis fail, configs change and an operator erases answers.

FAULT_OPERATIONS and FAULT_SEED pick the run. The seed fixes the operations, the way each try takes, and
which fault comes after how many operations. The machine decides what is in flight at that moment.
"""

import asyncio
import os
import random
import time
from collections import Counter
from contextlib import ExitStack, closing

import pytest

from harness.faults import FAULTS, PROXIES, ROUTES, Site
from harness.operations import Operation
from harness.payments import Payer, Service

OPERATIONS = int(os.environ.get("FAULT_OPERATIONS", "6000"))
SEED = int(os.environ.get("FAULT_SEED", "1"))
CLIENTS = 64
# Even a short run meets each fault.
OPERATIONS_PER_FAULT = min(5000, OPERATIONS // len(FAULTS))
HANG_UP_SHARE = 0.02
ERASURES_PER_FAULT = 5
UNKNOWN, ERASED = "idempotency-outcome-unknown", "idempotency-response-unavailable"


def plan_operations(dice, numbers):
    return [
        Operation(
            key=f"{SEED}-{n}",
            path=dice.choice(list(ROUTES)),
            hang_up_after=dice.uniform(0.001, 0.06) if dice.random() < HANG_UP_SHARE else None,
        )
        for n in numbers
    ]


def plan_faults(dice):
    while True:
        yield from dice.sample(list(FAULTS), len(FAULTS))


async def send(payers, operations, results, seed=""):
    waiting = iter(operations)

    async def work(payer):
        for operation in waiting:
            results[operation.key] = await payer.pay(operation, seed)

    await asyncio.gather(*map(work, payers))


def look_up_and_erase(door, keys):
    """Whether each key was erased for certain. The fault may fail a command."""
    erased = {}
    for key in keys:
        shown = door.run("key", "show", key, "--json")
        assert shown.returncode or b'"done"' in shown.stdout, shown
        erased[key] = door.run("key", "erase", key).returncode == 0
        time.sleep(0.2)
    return erased


class Run:
    def __init__(self, site, service, payers):
        self.site, self.service, self.payers = site, service, payers
        self.dice = random.Random(SEED)
        self.totals, self.faults, self.lost = Counter(), Counter(), Counter()

    async def batch(self, numbers, fault):
        operations, results, late_results = plan_operations(self.dice, numbers), {}, {}
        moment = len(operations) * self.dice.uniform(0.2, 0.6)
        _, erased = await asyncio.gather(
            send(self.payers, operations, results), self.strike(fault, results, moment)
        )
        # A record that the fault has lost shows only when its key comes again.
        retries = [Operation(each.key, each.path) for each in operations]
        await send(self.payers, retries, late_results, seed="late")

        lost_before = self.lost.total()
        for operation in operations:
            self.account(operation, results[operation.key], late_results[operation.key], erased, fault)
        # A fault can cost no more than the operations in flight, and a hang-up no more than its own.
        hang_ups = sum(each.hang_up_after is not None and each.path == "/streamed" for each in operations)
        assert self.lost.total() - lost_before <= CLIENTS + hang_ups, (fault, self.lost)

    async def strike(self, fault, results, moment):
        while len(results) < moment:
            await asyncio.sleep(0.01)
        proxy = self.dice.randrange(PROXIES)
        door = self.site.door((proxy + 1) % PROXIES)
        answered = [key for key, result in results.items() if result.verdict == "answered"]
        _, erased = await asyncio.gather(
            asyncio.to_thread(FAULTS[fault], self.site, proxy),
            asyncio.to_thread(look_up_and_erase, door, answered[:ERASURES_PER_FAULT]),
        )
        self.faults[fault] += 1
        return erased

    def account(self, operation, result, late_result, erased, fault):
        key, runs = operation.key, self.service.runs[operation.key]
        assert runs <= 1, f"{operation} ran {runs} times; {fault}"
        if key in erased:
            assert late_result.verdict in ([ERASED] if erased[key] else [ERASED, "answered"]), operation
        elif result.verdict == "answered":
            assert late_result.verdict == "answered", f"{operation} lost its answer; {fault}"
        else:
            assert result.verdict == UNKNOWN, (operation, result)
            has_hung_up = operation.hang_up_after is not None and operation.path == "/streamed"
            cause = "client hung up" if has_hung_up else fault
            self.lost[cause, operation.path, "ran" if runs else "never ran"] += 1
            self.totals["answered late"] += late_result.verdict == "answered"
        self.totals["tries"] += result.tries + late_result.tries
        self.totals["retried after a fault"] += result.tries > 1 and operation.hang_up_after is None
        self.totals["hung up"] += result.tries > 1 and operation.hang_up_after is not None
        self.totals["erased"] += erased.get(key, False)

    def report(self, seconds):
        runs = self.service.runs
        print(f"\nSeed {SEED}: {OPERATIONS:,} operations in {seconds:.0f} s")
        print(f"{runs.total():9,}  runs\n{runs.total() - len(runs):9,}  repeats")
        for name, count in [*self.totals.items(), *sorted(self.faults.items())]:
            print(f"{count:9,}  {name}")
        print(f"{self.lost.total():9,}  unknown:")
        for row, count in sorted(self.lost.items()):
            print(f"{count:9,}    {', '.join(row)}")


async def run_under_faults():
    service = Service()
    server = await asyncio.start_server(service.serve, "127.0.0.1", backlog=4096)
    with closing(server), Site(server.sockets[0].getsockname()[1]) as site, ExitStack() as stack:
        run = Run(site, service, [stack.enter_context(closing(Payer(site.ports))) for _ in range(CLIENTS)])
        started, faults = time.monotonic(), plan_faults(run.dice)
        for first in range(0, OPERATIONS, OPERATIONS_PER_FAULT):
            await run.batch(range(OPERATIONS)[first : first + OPERATIONS_PER_FAULT], next(faults))
        run.report(time.monotonic() - started)
    return run


@pytest.mark.load
@pytest.mark.timeout(180 + OPERATIONS // 100)
def test_no_operation_runs_twice_under_faults():
    run = asyncio.run(run_under_faults())

    # A frozen proxy may send a request after its batch has been counted.
    assert max(run.service.runs.values()) == 1
    assert set(run.faults) == set(FAULTS)
    assert all(run.totals[event] for event in ("retried after a fault", "hung up", "erased"))
