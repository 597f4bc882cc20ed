"""The cluster's Redis, and the Secrets that a proxy needs for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis

from harness.encryption import KEYS

from .cluster import Cluster
from .platforms.base import REDIS

PASSWORD = "s3cret"


@contextmanager
def redis_user(cluster: Cluster, namespace: str) -> Iterator[Any]:
    """A client of Redis, which meanwhile knows the user `proxy`. The Secrets are `redis` and `keys`."""
    cluster.sh(f"""
        kubectl -n {namespace} create secret generic redis --from-literal=password={PASSWORD}
        kubectl -n {namespace} create secret generic keys --from-literal=KEY_1={KEYS["KEY_1"]}
    """)
    with redis.from_url(f"redis://{REDIS}") as client:
        client.flushall()
        client.acl_setuser("proxy", True, passwords=[f"+{PASSWORD}"], keys=["*"], commands=["+@all"])
        yield client


def users(client: Any) -> set[str]:
    return {connection["user"] for connection in client.client_list()}


def sealed_records(client: Any) -> int:
    return sum(client.hexists(key, "sealed") for key in client.scan_iter(_type="hash"))
