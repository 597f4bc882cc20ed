"""What a soak has measured, and what must hold of it."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from harness import Envoy, Upstream
from harness.operations import Ending, check_at_most_once
from harness.script import Run

from ..rig import REQUESTS, total
from .clients import Success
from .rules import ALLOWED_GROWTH_MIB, KINDS, QUOTA, SHORT_TTL, SLOTS, SPARE_SLOTS, WINDOW

# Growth from the middle third of the run to the last that still counts as level.
_LEVEL = 0.05
# The bulk traffic is what fills the store, so each of its three kinds must be this much of all requests.
_BULK_SHARE = 0.05
_BULK = {
    "counted": ("/v1/orders", "route_requests", "allowed"),
    "stored": ("/v1/payments", "operations", "stored"),
    "replayed": ("/v1/payments", "route_requests", "replayed"),
}


@dataclass(frozen=True)
class Finding:
    what: str
    measured: object
    holds: bool


def of_traffic(api: Envoy) -> Iterator[Finding]:
    requests, failures = total(api, REQUESTS), api.metric("onceward_store_failures_total")
    yield Finding("Requests, and reloads", f"{requests:,} and {api.reloads}", api.reloads > 0)
    for kind, (route, metric, outcome) in _BULK.items():
        count = api.metric(f"onceward_{metric}_total", route=route, outcome=outcome)
        yield Finding(f"Bulk requests {kind}", f"{count:,}", count > requests * _BULK_SHARE)
    yield Finding("Store failures", failures, failures == 0)
    bans = api.metric("onceward_limit_bans_total")
    yield Finding("Bans", bans, bans > 0)


def of_memory(whose: str, mib: Sequence[float]) -> Finding:
    thirds = [median(mib[n * len(mib) // 3 : (n + 1) * len(mib) // 3]) for n in range(3)]
    listed = ", ".join(f"{each:.1f}" for each in thirds)
    return Finding(f"{whose} MiB, median of each third", listed, thirds[2] <= thirds[1] * (1 + _LEVEL))


def of_growth(mib: Sequence[float]) -> Finding:
    growth = max(mib) - mib[0]
    measured = f"{growth:.0f} of the formula's {ALLOWED_GROWTH_MIB:.0f}"
    return Finding("Envoy's largest growth, MiB", measured, growth <= ALLOWED_GROWTH_MIB)


def of_operations(endings: Sequence[Ending], runs: Sequence[Run]) -> Iterator[Finding]:
    check_at_most_once(endings, runs)
    yield Finding("Keys that ran, each once", f"{len(runs):,}", bool(runs))
    # A hang-up loses the answer, unless the call is detached. So may a reload that closes the connection.
    stayed = Counter(each.verdict for each in endings if each.operation.hang_up_after is None)
    lost = stayed.total() - stayed["answered"]
    yield Finding("Clients that stayed and got no answer", lost, lost < stayed.total() / 100)


def of_quotas(admitted: Mapping[str, Sequence[Success]], seconds: int) -> Iterator[Finding]:
    for name, (_, allowance) in KINDS.items():
        peak, count = _most_within(admitted[name], WINDOW), len(admitted[name])
        is_used = count > QUOTA * seconds / WINDOW / 2
        measured = f"{peak} of {allowance}; {count:,} in all"
        yield Finding(f"Most in one window, {name}", measured, peak <= allowance and is_used)


def of_expiry(runs: Sequence[Success], seconds: int) -> Finding:
    holds = _most_within(runs, SHORT_TTL) == 1 and len(runs) > seconds / SHORT_TTL / 2
    return Finding(f"Runs of one key with a ttl of {SHORT_TTL} s", len(runs), holds)


def of_pauses(runs: Sequence[Run]) -> Finding:
    gap = min(later.arrived - run.arrived for run, later in pairwise(runs))
    # The store counts whole milliseconds.
    return Finding("Shortest pause after `Retry-After: 1`", f"{gap:.3f} s of {len(runs)}", gap >= 0.999)


def of_slots(api: Envoy, upstream: Upstream) -> Iterator[Finding]:
    """Call it once the traffic has ended. No lease runs out within a soak, so a leaked slot still counts."""
    most = upstream.most_in_flight
    yield Finding("Most handlers at once", f"{most} of {SLOTS}", most == SLOTS)
    for path, quota in (("/slots", SLOTS), ("/streamed", SPARE_SLOTS)):
        taken = quota - 1 - int(api.get(path).headers["x-ratelimit-remaining"])
        yield Finding(f"Slots left taken on {path}", taken, taken == 0)


def _most_within(successes: Sequence[Success], seconds: float) -> int:
    """The most that certainly fell within one span of this length."""
    ordered = sorted(successes, key=lambda success: success.sent)
    starts = [success.sent for success in ordered]
    return max(
        sum(each.received < start + seconds for each in ordered[n : bisect_left(starts, start + seconds)])
        for n, start in enumerate(starts)
    )
