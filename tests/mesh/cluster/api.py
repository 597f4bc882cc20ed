"""A client of the Kubernetes API, for the node's own use. The tests use kubectl."""

import ssl
from pathlib import Path
from typing import Any

import httpx

from harness.bootstrap import Json
from harness.waiting import PATIENCE


class Api:
    def __init__(self, url: str, certificate: Path, token: str) -> None:
        self._client = httpx.Client(
            base_url=url,
            # The retries outlast a restart of the server.
            transport=httpx.HTTPTransport(verify=ssl.create_default_context(cafile=certificate), retries=7),
            headers={"authorization": f"Bearer {token}"},
            timeout=PATIENCE,
            trust_env=False,
        )

    def is_ready(self) -> bool:
        try:
            return self._client.get("/readyz").is_success
        except httpx.TransportError:
            return False

    def get(self, path: str) -> Json | None:
        return self._call("GET", path)

    def items(self, path: str) -> list[Json]:
        found: list[Json] = self._client.get(path).raise_for_status().json()["items"]
        return found

    def create(self, path: str, body: Json) -> Json | None:
        return self._call("POST", path, json=body)

    def set_status(self, path: str, status: Json) -> None:
        headers = {"content-type": "application/merge-patch+json"}
        self._call("PATCH", f"{path}/status", json={"status": status}, headers=headers)

    def delete_now(self, path: str) -> None:
        self._call("DELETE", path, params={"gracePeriodSeconds": 0})

    def _call(self, method: str, path: str, **options: Any) -> Json | None:
        """None if the object is gone, or has changed meanwhile."""
        response = self._client.request(method, path, **options)
        if response.status_code in (404, 409):
            return None
        assert response.is_success, response.text
        body: Json = response.json()
        return body


def path_of(kind: str, item: Json, name: str | None = None) -> str:
    """The path of a core object, or of the one with this name in the same namespace."""
    return f"/api/v1/namespaces/{item['metadata']['namespace']}/{kind}/{name or item['metadata']['name']}"
