"""The config of a soak, which has every kind of limit. Times are in seconds."""

import random
from typing import Any

from harness.configs import detached, keyed, limit, relayed, slots
from harness.stores import Store

from ..variants import API_KEY

# Records live briefly, so that the store reaches its steady size early in the run.
TTL, SHORT_TTL, WINDOW = 20, 3, 2
QUOTA, SLOTS, USED_UNITS = 20, 3, 10
# More than the keyed clients can take at once.
SPARE_SLOTS = 100
WORKERS, MAX_MEMORY_MIB, MAX_BUFFERED_MIB = 2, 64, 8
# docs/operations.md has this formula.
ALLOWED_GROWTH_MIB = 1.5 * MAX_MEMORY_MIB + 32 + WORKERS * MAX_BUFFERED_MIB

# Each kind's own fields, and what it may admit within the span of one window.
KINDS: dict[str, tuple[dict[str, Any], int]] = {
    "sliding": ({}, QUOTA),
    # Its burst and its refill.
    "bucket": ({"algorithm": "token_bucket"}, 2 * QUOTA),
    # The ends of two periods.
    "fixed": ({"algorithm": "fixed_window"}, 2 * QUOTA),
    "local": ({"store": "local"}, QUOTA),
    "delayed": ({"max_delay": "1s"}, QUOTA),
    "banned": ({"by": ["api_key"], "ban": {"after": QUOTA, "within": f"{2 * WINDOW}s", "for": "1s"}}, QUOTA),
    "overridden": ({"quota": 1000, "overrides": [{"when": {"api_key": "vip"}, "quota": QUOTA}]}, QUOTA),
    # Unsettled, the reservations would admit only a third as many.
    "settled": ({"quota": QUOTA * USED_UNITS, "cost": {"default": 3 * USED_UNITS, "settle": "used"}}, QUOTA),
}
# Keyed operations, each of which holds a spare slot.
OPERATIONS = {
    "/streamed": keyed(),
    "/named": {"idempotency": detached()["idempotency"] | {"wait": "1s"}},
    "/relayed": relayed(),
    "/deduplicated": {"dedupe": {"by": ["order"], "ttl": f"{TTL}s"}},
}


def config(store: Store, generation: int) -> dict[str, Any]:
    """The same rules each time, in another order and with one route that comes and goes."""
    flooded = limit(5, "flooded", window=f"{SHORT_TTL}s", by=["api_key"], refund_on=["5xx"])
    routes = [
        {"match": "/v1/orders", "limits": [flooded]},
        {"match": "/v1/payments", "idempotency": {"ttl": f"{SHORT_TTL}s"}},
        {"match": "/recurring", "idempotency": {"ttl": f"{SHORT_TTL}s"}},
        *({"match": path, **rule} for path, rule in OPERATIONS.items()),
        *(
            {"match": f"/{name}", "limits": [limit(QUOTA, name, window=f"{WINDOW}s") | fields]}
            for name, (fields, _) in KINDS.items()
        ),
        {"match": "/paused", "limits": [limit(10**6, "paused", pause_on=[429])]},
        # Detached, so that a slot lasts as long as the handler does, also after a hang-up.
        {"match": "/slots", "limits": [slots(SLOTS, "slots")], **relayed()},
        {"match": f"/generation/{generation}", "name": "passing", "limits": [limit(1, "passing")]},
    ]
    random.Random(generation).shuffle(routes)
    attributes = {"order": {"body": "/order"}, "used": {"response_body": "/used"}}
    return {
        "namespace": "soak",
        "store": {**store.section, "max_memory": f"{MAX_MEMORY_MIB}MiB"},
        "max_buffered": f"{MAX_BUFFERED_MIB}MiB",
        "attributes": API_KEY["attributes"] | attributes,
        "report": {"attributes": ["api_key"]},
        "limits": [slots(SPARE_SLOTS, "spare", when={"route": list(OPERATIONS)})],
        "idempotency": {"scope": [], "ttl": f"{TTL}s"},
        "routes": routes,
    }
