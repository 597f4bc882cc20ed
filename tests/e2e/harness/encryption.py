"""Keys for `store.encrypt`."""

import base64
from collections.abc import Mapping
from typing import Any

# A `Setup.environment`.
KEYS = {f"KEY_{n}": base64.b64encode(bytes(range(256 - 32 * n, 288 - 32 * n))).decode() for n in (1, 2)}


def encrypting(config: Mapping[str, Any], *variables: str) -> dict[str, Any]:
    """A config that has its store, with the keys in these variables. With none, it is unchanged."""
    section = {"encrypt": {"keys_from_env": list(variables)}} if variables else {}
    return {**config, "store": {**config["store"], **section}}
