"""Looking at budgets without spending them, and costs that a response settles."""

import json
import re
from typing import Any

from .client import Client
from .configs import fixed, limit
from .script import Feed, Reply

# The `overrides` that make `remaining` free. The upstream runs no handler for OPTIONS.
FREE_LOOK = [{"when": {"method": "OPTIONS"}, "cost": 0}]
SETTLING_ALGORITHMS = ("sliding_window", "token_bucket", "fixed_window")
TOKEN_ATTRIBUTES = {"most": {"query": "most"}, "used": {"response_body": "/usage/total_tokens"}}


def remaining(api: Client, path: str = "/", **fields: Any) -> dict[str, int]:
    """The units that each limit has left, by its name. The limits need `FREE_LOOK`."""
    header = api.request("OPTIONS", path, **fields).headers["ratelimit"]
    return {name: int(units) for name, units in re.findall(r'"(\w+)";r=(\d+)', header)}


def tokens(quota: int, algorithm: str = "sliding_window", **fields: Any) -> dict[str, Any]:
    """A limit on `TOKEN_ATTRIBUTES`, with a window so long that no unit comes back during a test."""
    cost = {"reserve": "most", "default": 50, "settle": "used"}
    fields = {"algorithm": algorithm, "window": "360d", "cost": cost, "overrides": FREE_LOOK, **fields}
    return (fixed if algorithm == "fixed_window" else limit)(quota, "tokens", **fields)


def usage(total: int | None) -> bytes:
    return json.dumps({"text": "Hello", "usage": None if total is None else {"total_tokens": total}}).encode()


def event(total: int | None = None) -> bytes:
    return b"data: %b\n\n" % usage(total)


def events(feed: Feed, **fields: Any) -> Reply:
    return Reply(content_type="text/event-stream", feed=feed, **fields)
