"""What ten times the usual input costs."""

import json
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from ipaddress import IPv4Address
from pathlib import Path
from statistics import median
from typing import Any

from harness import Envoy, eventually
from harness.numbered import FILLER_ROUTE, send_numbered

from .rig import Pace, Ratio, Variant, side_by_side
from .table import against, print_table
from .traffic import Traffic
from .variants import ALONE, KEYED, STORED, limit_row, many_routes, outcome, payment, per_key, settled

_BY_EMAIL = per_key(10**8, by=["email"]) | {"attributes": {"email": {"body": "/email"}}}


def _routes(count: int) -> Variant:
    return Variant("", "", many_routes(count), options=ALONE)


def _hosts(count: int) -> Variant:
    return Variant("", "", many_routes(count, "tenant-{n}.example.com/{{rest...}}"), options=ALONE)


def _headers(count: int) -> Variant:
    # Every request has three more, and the key comes last.
    padding = {f"x-padding-{n}": "x" * 32 for n in range(count - 4)}
    return limit_row("", "", per_key(), traffic=Traffic(headers=padding | {"x-api-key": "client-{n}"}))


def _overrides(count: int) -> Variant:
    overrides = [{"when": {"api_key": f"partner-{n}"}, "quota": 10**6} for n in range(count)]
    return limit_row("", "", per_key(overrides=overrides))


def _networks(count: int) -> list[str]:
    """None has the client's address, and no two can be joined."""
    return [f"{IPv4Address('10.0.0.0') + 512 * n}/24" for n in range(count)]


def _exempt_ranges(count: int) -> Variant:
    return limit_row("", "", per_key(unless={"ip": {"cidr": _networks(count)}}))


def _trusted_ranges(count: int) -> Variant:
    config = per_key(10**8, by=["ip"]) | {"client_ip": {"trusted_ranges": _networks(count)}}
    return limit_row("", "", config)


def _bans(count: int) -> Variant:
    def ban_everyone(envoy: Envoy, _: ExitStack) -> None:
        for status in (200, 429):
            assert send_numbered(envoy, count, "GET", "/", "x-api-key: client-{n}") == {status: count}

    return Variant(
        "",
        "",
        per_key(1, window="1h", ban={"after": 1, "within": "1h", "for": "1h"}),
        Traffic(distinct=count),
        ALONE | {"routes": [FILLER_ROUTE]},
        prepare=ban_everyone,
        counted_by=[outcome("limit_requests", "banned")],
        responds_with="429 Too Many Requests",
    )


def _slots(count: int) -> Variant:
    def start_uploads(envoy: Envoy, stack: ExitStack) -> None:
        for _ in range(count):
            stack.enter_context(envoy.send_headers("POST", "/", body=b"never sent"))
        eventually(lambda: envoy.metric("onceward_limit_in_flight") == count, "the slots to be taken")

    config = per_key(10**4, algorithm="concurrency", window=None, by=[])
    return limit_row("", "", config, prepare=start_uploads)


def _stored_answer(kib: int) -> Variant:
    return Variant("", "", KEYED, replace(payment(), path=f"/v1/{kib}-kib"), counted_by=STORED)


def _settled_answer(kib: int) -> Variant:
    traffic, unread = Traffic(path=f"/v1/{kib}-kib"), ["onceward_limit_unsettled_total$"]
    return limit_row("", "", settled(), traffic=traffic, never_counted_by=unread)


def _keyed_body(kib: int) -> Variant:
    return Variant("", "", KEYED, payment(kib * 1024), counted_by=STORED)


def _login(document: Mapping[str, Any]) -> Variant:
    """A limit on the last member of a JSON body, so that all of it must be read."""
    body = json.dumps({**document, "email": "ann@example.com"})
    traffic = Traffic("POST", "/v1/login", {"content-type": "application/json"}, body, distinct=1)
    return limit_row("", "", _BY_EMAIL, traffic=traffic, options={})


def _json_size(kib: int) -> Variant:
    # Each item is 32 bytes.
    return _login({"items": [{"sku": "abcdef", "count": 10}] * (kib * 32)})


def _json_depth(depth: int) -> Variant:
    document: dict[str, Any] = {}
    for _ in range(depth - 1):
        document = {"inner": document}
    return _login(document)


# Envoy allows 100 headers, and 1,024 connections to a cluster.
_INPUTS: list[tuple[str, Callable[[int], Variant], int]] = [
    ("Routes, none matching", _routes, 500),
    ("Routes by host, none matching", _hosts, 500),
    ("Overrides, none matching", _overrides, 1000),
    ("Ranges in `unless`, none matching", _exempt_ranges, 1000),
    ("Trusted ranges, none matching", _trusted_ranges, 1000),
    ("Banned clients", _bans, 2000),
    ("Slots taken on one budget", _slots, 90),
    ("KiB of answer, stored", _stored_answer, 10),
    ("KiB of answer, read for its usage", _settled_answer, 10),
    ("Request headers, one limit", _headers, 9),
    ("KiB of body, keyed POST", _keyed_body, 10),
    ("KiB of JSON, limit by a body attribute", _json_size, 10),
    ("JSON depth, limit by a body attribute", _json_depth, 10),
]


def measure(module: Path, pace: Pace) -> None:
    variants = []
    for title, make, usual in _INPUTS:
        for amount in (usual, 10 * usual):
            variant = make(amount)
            options = {**variant.options, "module": module}
            variants.append(replace(variant, name=f"{title} {amount}", options=options))
    with side_by_side(variants) as rig:
        set_up = rig.cpu_nanoseconds()
        costs = rig.cpu_per_request(pace)
        resident = {name: envoy.rss() for name, envoy in rig.envoys.items()}

    rows = []
    for title, _, usual in _INPUTS:
        small, large = f"{title} {usual}", f"{title} {10 * usual}"
        ratio = Ratio.of(costs[large], costs[small])
        others = [each[large] / each[small] for each in (set_up, resident)]
        rows.append(
            [
                *(title, f"{usual:,} and {10 * usual:,}"),
                f"{median(costs[small]):.1f} and {median(costs[large]):.1f}",
                *(ratio, *(f"{each:.2f}" for each in others), against(10, max(ratio.median, *others), 0)),
            ]
        )
    heads = ["Input", "Amounts", "µs a request", "Ratio", "CPU to set up", "Resident memory", "Target"]
    print_table(f"What Envoy takes at ten times the input: {pace}", heads, rows)
