"""The rows of the cost table: Onceward's peers, and its own kinds of work."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness import ROOT, Bootstrap, http_filter
from harness.configs import limit

from .rig import PROXIED, Variant
from .traffic import NEVER_REPEATS, Traffic

PEERS_MODULE = ROOT / "dist/bench-peers.wasm"
# No latch where limits read headers only.
ALONE: dict[str, Any] = {"latch": "none"}
WITH_RELAY: dict[str, Any] = {"relay": "same_vm"}
_HTTP2: dict[str, Any] = {"http2_upstream": True}
API_KEY = {"attributes": {"api_key": {"header": "x-api-key"}}}
KEYED = API_KEY | {"idempotency": {"scope": ["api_key"]}}
LIMIT_HEADER = "x-ratelimit-remaining: "
COMPLETION = Traffic(path="/v1/completions")

_LUA_COUNTER = """
local counts = {}
local remaining = 0

function envoy_on_request(request)
  local key = request:headers():get("x-api-key")
  counts[key] = (counts[key] or 0) + 1
  remaining = 1000000 - counts[key]
end

function envoy_on_response(response)
  local headers = response:headers()
  headers:add("x-ratelimit-limit", "1000000")
  headers:add("x-ratelimit-remaining", remaining)
  headers:add("x-ratelimit-reset", "60")
end
"""


def outcome(metric: str, name: str) -> str:
    """The pattern of one of the filter's counters, by its outcome label."""
    return rf"outcome=\.={name};\.;.*onceward_{metric}_total$"


ALLOWED = (PROXIED, outcome("limit_requests", "allowed"))
STORED = (PROXIED, outcome("operations", "stored"))


def payment(size: int = 1024, distinct: int = NEVER_REPEATS) -> Traffic:
    """A keyed POST of `size` bytes, which the upstream answers with 1 KiB."""
    headers = {"x-api-key": "client", "idempotency-key": "key-{n}", "content-type": "application/json"}
    body = json.dumps({"note": "x" * (size - len('{"note": ""}'))})
    return Traffic("POST", "/v1/payments", headers, body, distinct)


def _itemised_payment() -> Traffic:
    """The same KiB as 32 members out of order, since one long string would give a parser no work."""
    members = {f"field_{n * 13 % 32:02}": "x" * 16 for n in range(32)}
    return replace(payment(), body=json.dumps(members))


def per_key(quota: int = 10_000, **fields: Any) -> dict[str, Any]:
    """One limit keyed by a header. A thousand clients stay under the default quota."""
    limits = [limit(quota, **{"window": "1m", "by": ["api_key"], **fields})]
    return API_KEY | {"limits": limits, "rate_limit_headers": ["x-ratelimit"]}


def many_routes(count: int, pattern: str = "GET /v1/resource-{n}/{{id}}") -> dict[str, Any]:
    """Routes that match none of the traffic. By default they share their first segment with it."""
    routes = [
        {"match": pattern.format(n=n), "limits": [limit(100, f"limit_{n}", by=["api_key"])]}
        for n in range(count)
    ]
    return API_KEY | {"routes": routes}


def _native_limit() -> dict[str, Any]:
    bucket = {"max_tokens": 10**9, "tokens_per_fill": 10**9, "fill_interval": "60s"}
    always = {"default_value": {"numerator": 100}}
    native = http_filter(
        "local_ratelimit",
        "LocalRateLimit",
        stat_prefix="native",
        token_bucket=bucket,
        filter_enabled=always,
        filter_enforced=always,
        enable_x_ratelimit_headers="DRAFT_VERSION_03",
        always_consume_default_token_bucket=False,
        max_dynamic_descriptors=10_000,
        descriptors=[{"entries": [{"key": "api_key"}], "token_bucket": bucket | {"max_tokens": 10_000}}],
    )

    def by_header(bootstrap: Bootstrap) -> None:
        action = {"request_headers": {"header_name": "x-api-key", "descriptor_key": "api_key"}}
        bootstrap.routes[-1]["route"]["rate_limits"] = [{"actions": [action]}]

    return {"before": [native], "edit": by_header}


def _three_limits() -> dict[str, Any]:
    limits = [
        limit(10_000, "per_key", window="1m", by=["api_key"]),
        limit(10**6, "per_key_daily", window="1d", by=["api_key"]),
        limit(10**8, "per_address", window="1m", by=["ip"], algorithm="token_bucket"),
    ]
    return API_KEY | {"limits": limits}


def settled() -> dict[str, Any]:
    attributes = API_KEY["attributes"] | {"used": {"response_body": "/usage/total_tokens"}}
    return per_key(10**7, cost={"default": 1000, "settle": "used"}) | {"attributes": attributes}


NO_FILTER = Variant("none", "No filter")
_LUA = http_filter("lua", "Lua", default_source_code={"inline_string": _LUA_COUNTER})
_WASM_PEER = {"module": PEERS_MODULE, **ALONE}

PEERS = [
    NO_FILTER,
    Variant(
        "native", "Native `local_ratelimit`", None, options=_native_limit(), responds_with="limit: 10000\r"
    ),
    Variant("empty", "Empty Wasm filter", "empty", options=_WASM_PEER),
    Variant("lua", "Lua counter, per worker", None, options={"before": [_LUA]}, responds_with=LIMIT_HEADER),
    Variant("naive", "Naive Wasm counter", "counter", options=_WASM_PEER, responds_with=LIMIT_HEADER),
    Variant("none-kib", "No filter, an answer of 1 KiB", None, COMPLETION, baseline="none-kib"),
    Variant("none-post", "No filter, POST with 1 KiB each way", None, payment(), baseline="none-post"),
    Variant("none-post-h2", "The same, HTTP/2 upstream", None, payment(), _HTTP2, baseline="none-post-h2"),
    Variant(
        "empty-post",
        "Two empty Wasm filters, the same POST",
        "empty",
        payment(),
        options={"module": PEERS_MODULE},
        baseline="none-post",
    ),
]


def limit_row(name: str, title: str, config: Mapping[str, Any], **fields: Any) -> Variant:
    usual = Variant(name, title, config, options=ALONE, counted_by=ALLOWED, responds_with=LIMIT_HEADER)
    return replace(usual, **fields)


def _keyed_row(name: str, title: str, config: Mapping[str, Any], **fields: Any) -> Variant:
    return replace(Variant(name, title, config, payment(), baseline="none-post", counted_by=STORED), **fields)


def _keyed_with(**fields: Any) -> dict[str, Any]:
    return KEYED | {"idempotency": {"scope": ["api_key"], **fields}}


def _stored_through(cluster: str) -> list[str]:
    return [rf"^cluster\.{cluster}\.upstream_rq_200$", outcome("operations", "stored")]


TARGETS = [
    Variant("unmatched", "No rule matches, 500 routes", many_routes(500), options=ALONE),
    Variant("idle-relay", "No rule matches, with a relay", many_routes(500), options=ALONE | WITH_RELAY),
    limit_row("window", "One limit, sliding window", per_key()),
    limit_row("bucket", "One limit, token bucket", per_key(algorithm="token_bucket")),
    limit_row(
        "fixed", "One limit, fixed window", per_key(algorithm="fixed_window"), rival="window", target=1.02
    ),
    limit_row(
        "concurrency",
        "One limit, concurrency",
        per_key(20, algorithm="concurrency", window=None),
        rival="window",
        target=1.25,
    ),
    limit_row(
        "ban",
        "One limit with a `ban`",
        per_key(ban={"after": 50, "within": "10m", "for": "1h"}),
        rival="window",
    ),
    limit_row("pause", "One limit with `pause_on`", per_key(pause_on=[429]), rival="window"),
    limit_row(
        "report",
        "One limit with a decision record",
        per_key() | {"report": {"attributes": ["api_key"]}},
        rival="window",
    ),
    limit_row(
        "window-kib", "One limit, an answer of 1 KiB", per_key(), traffic=COMPLETION, baseline="none-kib"
    ),
    limit_row(
        "settled",
        "One limit, its cost settled from that answer",
        settled(),
        traffic=COMPLETION,
        baseline="none-kib",
        rival="window-kib",
        target=1.50,
        counted_by=[*ALLOWED, "onceward_limit_settled_units_total$"],
        never_counted_by=["onceward_limit_unsettled_total$"],
    ),
    limit_row("three", "Three limits, default headers", _three_limits()),
    limit_row(
        "refusal",
        "A refusal",
        per_key(1, window="1d"),
        counted_by=[outcome("limit_requests", "refused")],
        responds_with="429 Too Many Requests",
    ),
    _keyed_row("first", "Keyed POST, first request", KEYED),
    _keyed_row(
        "parsed",
        "Keyed POST of 32 JSON members, `compare.parsed`",
        _keyed_with(compare={"parsed": True}),
        traffic=_itemised_payment(),
    ),
    _keyed_row(
        "detach-cluster",
        "Keyed POST, detached to a named cluster",
        _keyed_with(detach={"envoy_cluster": "detach"}),
        counted_by=_stored_through("detach"),
    ),
    _keyed_row(
        "detach-route",
        "Keyed POST, detached along its route",
        _keyed_with(detach=True),
        options=WITH_RELAY,
        counted_by=_stored_through("onceward_exit"),
    ),
    _keyed_row(
        "detach-route-h2",
        "The same, HTTP/2 upstream",
        _keyed_with(detach=True),
        options=WITH_RELAY | _HTTP2,
        baseline="none-post-h2",
        counted_by=_stored_through("onceward_exit"),
    ),
    Variant(
        "replay",
        "Keyed POST, replayed",
        KEYED,
        payment(distinct=1000),
        baseline="none-post",
        counted_by=[outcome("route_requests", "replayed")],
        responds_with="idempotent-replayed: true",
    ),
    limit_row("redis", "One limit on Redis", per_key(), redis=True),
    _keyed_row("first-redis", "Keyed POST on Redis", KEYED, redis=True),
    _keyed_row(
        "encrypt",
        "Keyed POST on Redis, with `encrypt`",
        KEYED | {"store": {"encrypt": {"keys_from_env": ["BENCH_KEY"]}}},
        options={"environment": {"BENCH_KEY": base64.b64encode(bytes(range(32))).decode()}},
        redis=True,
    ),
]


def for_each_module(variants: Sequence[Variant], modules: Sequence[Path]) -> list[Variant]:
    """Each variant once for each module. With several modules, names say which."""

    def named(name: str, module: Path) -> str:
        return name if len(modules) == 1 else f"{name} {module}"

    return [
        replace(
            variant,
            name=named(variant.name, module),
            rival=variant.rival and named(variant.rival, module),
            options={**variant.options, "module": module.resolve()},
        )
        for variant in variants
        for module in modules
    ]
