"""The smallest configs that have a limit or take keys, and the example APIs."""

import json
import time
from typing import Any

from .paths import ROOT

ALGORITHMS = ("sliding_window", "token_bucket")


def limit(quota: int, name: str = "test", **fields: Any) -> dict[str, Any]:
    """A limit whose window no test outlasts, shared by everyone unless `by` says otherwise."""
    return {"name": name, "quota": quota, "window": "1h", "by": [], **fields}


def fixed(quota: int, name: str = "test", **fields: Any) -> dict[str, Any]:
    """A fixed window whose period has just begun, so that no test meets its end."""
    return limit(quota, name, **{"algorithm": "fixed_window", "anchor": int(time.time()) - 60, **fields})


def slots(quota: int, name: str = "test", **fields: Any) -> dict[str, Any]:
    """A concurrency limit whose lease no test outlasts, so that only a request's end frees a slot."""
    return {"name": name, "algorithm": "concurrency", "quota": quota, "lease": "1h", "by": [], **fields}


def limited(quota: int, **fields: Any) -> dict[str, Any]:
    return {"limits": [limit(quota, **fields)]}


def keyed(**fields: Any) -> dict[str, Any]:
    return {"idempotency": {"scope": [], **fields}}


def detached(**fields: Any) -> dict[str, Any]:
    return keyed(detach={"envoy_cluster": "detach", **fields})


def relayed(**fields: Any) -> dict[str, Any]:
    """Keys, with a `detach` that follows the route."""
    return keyed(detach=fields or True)


def example_config(name: str) -> dict[str, Any]:
    """A file of envoy/examples, less its namespace: each test has its own."""
    config: dict[str, Any] = json.loads((ROOT / f"envoy/examples/{name}.json").read_text())
    del config["namespace"]
    return config
