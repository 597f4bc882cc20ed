"""The authentication ahead of the published contracts. A test file names this module in `pytest_plugins`."""

import uuid
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from .bootstrap import Json, http_filter
from .envoy import Envoy
from .script import Reply, Run
from .upstream import Upstream


class Customers(Upstream):
    """The service behind ext_authz. It takes a key in any scheme or in X-Api-Key, and lets no key by too."""

    def __init__(self) -> None:
        super().__init__()
        self._facts: dict[str, dict[str, str]] = {"": {}}

    def issue(self, prefix: str = "", **facts: object) -> str:
        """A new key, whose `facts` become ext_authz's metadata."""
        key = prefix + uuid.uuid4().hex
        self._facts[key] = {name: str(value) for name, value in facts.items()}
        return key

    def set_up(self) -> Json:
        """The `Setup` fields that put ext_authz ahead of Onceward."""
        facts = {"patterns": [{"safe_regex": {"regex": "[a-z_]+"}}]}
        service = {
            "server_uri": {"uri": "http://customers", "cluster": "customers", "timeout": "30s"},
            "authorization_response": {"dynamic_metadata_from_headers": facts},
        }
        api_key = {"patterns": [{"exact": "x-api-key"}]}
        ext_authz = http_filter("ext_authz", "ExtAuthz", http_service=service, allowed_headers=api_key)
        return {"before": [ext_authz], "clusters": {"customers": self.port}}

    def _reply_to(self, run: Run) -> Reply:
        credential = run.headers.get("x-api-key") or run.headers.get("authorization") or ""
        facts = self._facts.get(credential.rpartition(" ")[2])
        return Reply(status=401 if facts is None else 200, headers=facts or {}, body=b"")


@pytest.fixture(scope="module")
def customers() -> Iterator[Customers]:
    with Customers() as service:
        yield service


@pytest.fixture
def contract(proxy: Callable[..., Envoy], customers: Customers, monkeypatch: pytest.MonkeyPatch) -> Any:
    """`contract(config)`: that API behind ext_authz. No client reaches it through a proxy of this machine."""
    monkeypatch.setenv("no_proxy", "*")
    # With one worker, a settlement reaches the store ahead of the next request, and no race refuses one.
    return lambda config: proxy(config, workers=1, **customers.set_up())
