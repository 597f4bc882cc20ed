"""Envoy's own authentication filters, and credentials that they accept."""

import base64
import hmac
import json
import uuid
from collections.abc import Sequence
from typing import Any

from .bootstrap import Json, http_filter
from .script import Reply, Run
from .upstream import Upstream

_FACTS = ("org", "user", "mode", "plan", "quota")
_SIGNING_KEY = b"a signing key for the tests alone"


class Accounts(Upstream):
    """The service behind ext_authz. It refuses unknown tokens and lets anonymous requests by."""

    def __init__(self) -> None:
        super().__init__()
        self._facts: dict[str | None, dict[str, str]] = {None: {}}

    def issue(self, **facts: str) -> str:
        """A new bearer token, whose `facts` become ext_authz's metadata."""
        token = f"sk_{uuid.uuid4().hex}"
        self._facts[f"Bearer {token}"] = facts
        return token

    def set_up(self) -> dict[str, Any]:
        """The `Setup` fields that put ext_authz ahead of Onceward."""
        service = {
            "server_uri": {"uri": "http://accounts", "cluster": "accounts", "timeout": "30s"},
            "authorization_response": {
                "dynamic_metadata_from_headers": {"patterns": [{"exact": name} for name in _FACTS]}
            },
        }
        ext_authz = http_filter("ext_authz", "ExtAuthz", http_service=service)
        return {"before": [ext_authz], "clusters": {"accounts": self.port}}

    def _reply_to(self, run: Run) -> Reply:
        facts = self._facts.get(run.headers.get("authorization"))
        return Reply(status=401 if facts is None else 200, headers=facts or {}, body=b"")


def _base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def jwt(signing_key: bytes = _SIGNING_KEY, **claims: Any) -> str:
    """A token with these claims. No two are the same, as after a refresh."""
    parts = ({"alg": "HS256", "typ": "JWT"}, {"jti": uuid.uuid4().hex, **claims})
    signed = ".".join(_base64url(json.dumps(part).encode()) for part in parts)
    return f"{signed}.{_base64url(hmac.digest(signing_key, signed.encode(), 'sha256'))}"


def jwks() -> str:
    """The key set that verifies what `jwt` signs."""
    return json.dumps({"keys": [{"kty": "oct", "alg": "HS256", "k": _base64url(_SIGNING_KEY)}]})


def jwt_authn(payload_key: str = "payload", lists: Sequence[str] = (), forward: bool = False) -> Json:
    """Verifies what `jwt` signs. It lets other requests by, so a forged token reaches Onceward.

    The claims named in `lists` are split at spaces. `forward` keeps the Authorization header.
    """
    provider = {
        "local_jwks": {"inline_string": jwks()},
        "payload_in_metadata": payload_key,
        "normalize_payload_in_metadata": {"space_delimited_claims": list(lists)},
        "forward": forward,
    }
    rule = {"match": {"prefix": "/"}, "requires": {"allow_missing_or_failed": {}}}
    return http_filter("jwt_authn", "JwtAuthentication", providers={"tests": provider}, rules=[rule])
