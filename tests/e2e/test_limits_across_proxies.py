"""Two proxies on one Redis keep one account of tokens, slots and pauses."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Feed, Gate, Reply, Request, becomes, eventually, start_all
from harness.budgets import SETTLING_ALGORITHMS, TOKEN_ATTRIBUTES, event, events, remaining, tokens
from harness.configs import limit, slots


@pytest.fixture
def fleet(two_proxies):
    return lambda *limits: two_proxies({"attributes": TOKEN_ATTRIBUTES, "limits": limits})


def total(envoys, metric, namespace):
    return sum(api.metric(f"onceward_limit_{metric}", config=namespace) for api in envoys)


def open_streams(envoys, upstream, count, query=""):
    """Starts `count` requests at once. Returns the admitted ones in mid-stream, each with its feed."""
    feeds = [Feed() for _ in range(count)]
    for n, feed in enumerate(feeds):
        upstream.script(events(feed), path=f"/{n}")
        feed.send(event())
    streams = []
    for call, feed in zip(
        start_all(envoys, [Request("POST", f"/{n}?{query}") for n in range(count)]), feeds, strict=True
    ):
        if call.status() == 200:
            assert call.read(len(event())) == event()
            streams.append((call, feed))
        else:
            assert call.response().problem == (429, "rate-limited")
    return streams


@pytest.mark.parametrize("algorithm", SETTLING_ALGORITHMS)
def test_200_streaming_clients_stay_within_the_bound_and_settle_what_was_reported_or_reserved(
    fleet, upstream, namespace, algorithm
):
    quota, reservation, dice = 30_000, 100, random.Random(1)
    envoys = fleet(tokens(quota, algorithm))
    admitted, reported, hung_up = [], 0, 0
    # In the second round the budget runs out, and the streams use more than they reserved.
    for most_used in (120, 250, 0):
        charged = reported + hung_up * reservation
        streams = open_streams(envoys, upstream, 200, f"most={reservation}")
        admitted.append(len(streams))
        assert len(streams) == min(200, max(0, quota - charged) // reservation)

        excess = 0
        for call, feed in streams:
            if dice.random() < 0.2:
                call.hang_up()
                hung_up += 1
            else:
                used = dice.randint(1, most_used)
                feed.send(event(used) + b"data: [DONE]\n\n")
                feed.end()
                assert call.response().complete
                reported, excess = reported + used, excess + max(0, used - reservation)

        charged = reported + hung_up * reservation
        assert not streams or charged <= quota + excess
        becomes(lambda: total(envoys, "settled_units_total", namespace), charged)
        becomes(lambda: remaining(envoys[0]), {"tokens": max(0, quota - charged)})
        print(f"{len(streams)} admitted, with {excess=}. So far {reported=}, {hung_up=}, {charged=}")
    assert admitted[0] == 200 > admitted[1] > admitted[2] == 0


@pytest.mark.parametrize("max_delay", ["0s", "25s"])
def test_a_concurrency_of_20_never_has_21_in_flight_at_the_upstream(fleet, upstream, max_delay):
    envoys = fleet(slots(20, max_delay=max_delay))
    upstream.script(Reply(gate=(gate := Gate()), chunked=True, delay=0.02))
    with ThreadPoolExecutor(60) as pool:
        clients = [pool.submit(envoys[n % 2].statuses, 10) for n in range(60)]
        eventually(lambda: upstream.count() >= 20, "every slot to be taken")
        gate.open()
    statuses = [status for client in clients for status in client.result()]
    print(f"{statuses.count(200)} of {len(statuses)} admitted, at most {upstream.most_in_flight} at once")
    assert set(statuses) == ({200, 429} if max_delay == "0s" else {200})
    assert upstream.most_in_flight == 20


def calls_into_a_block(envoys, upstream, number):
    """Queues 30 calls, of which the provider answers this one with 429 and blocks for 1.5 s.

    Returns when that call's client had the 429, and the calls that arrived during the block.
    """
    upstream.forget()
    blocking = Reply(status=429, headers={"retry-after": "1.5"})
    upstream.script(*[Reply()] * (number - 1), blocking, Reply())
    with ThreadPoolExecutor(30) as pool:
        ends = list(pool.map(lambda n: (envoys[n % 2].get().status, time.time()), range(30)))
    assert sorted(status for status, _ in ends) == [200] * 29 + [429]
    blocked, *later = upstream.runs()[number - 1 :]
    print(f"the next call came {later[0].arrived - blocked.arrived:.3f} s after a block of 1.5 s began")
    return max(ends)[1], [run for run in later if run.arrived < blocked.arrived + 1.5 - 0.002]


def test_neither_pacing_proxy_starts_a_call_between_a_429_and_the_end_of_its_block(fleet, upstream):
    # A call that was admitted before the 429 may still be on its way. So a round proves something only if
    # the 429 was back before the next turn fell due, which a stalled machine can prevent.
    for attempt in range(5):
        envoys = fleet(limit(15, f"provider_{attempt}", window="1s", max_delay="25s", pause_on=[429]))
        start = time.time()
        known, intruders = calls_into_a_block(envoys, upstream, 15)
        if known < start + 1:
            break
    assert intruders == []


def test_neither_proxy_takes_the_slot_that_a_429_frees_before_the_end_of_its_block(fleet, upstream):
    pace = limit(100, "pace", algorithm="token_bucket", window="1s", burst=1, max_delay="25s", pause_on=[429])
    _, intruders = calls_into_a_block(fleet(pace, slots(1, max_delay="25s")), upstream, 3)
    assert intruders == []


def test_a_ban_that_is_earned_on_both_proxies_holds_on_both(fleet):
    envoys = fleet(limit(1, by=["bearer"], ban={"after": 4, "within": "1h", "for": "1h"}))
    codes = [envoys[n % 2].get(bearer="ann").problem[1] for n in range(9)]
    assert codes == [None] + ["rate-limited"] * 4 + ["banned"] * 4


# Last, since it costs a proxy.
def test_a_killed_proxys_slots_come_back_within_the_lease(fleet, upstream, server):
    doomed, survivor = fleet(slots(20, lease="2s"))
    streams = open_streams([doomed], upstream, 12) + open_streams([survivor], upstream, 9)
    assert len(streams) == 20
    doomed.kill()
    # Redis has now read the last renewal.
    server.client.ping()
    killed = time.time()

    freed = []
    while len(freed) < 12:
        asked = time.time()
        admitted = open_streams([survivor], upstream, 13 - len(freed))
        freed += admitted
        assert len(freed) == 12 or asked < killed + 2.002
        time.sleep(0.05)
    print(f"12 slots were back {asked - killed:.2f} s after the kill, with a lease of 2 s")
    assert (len(freed), survivor.get().status) == (12, 429)
