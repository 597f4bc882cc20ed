"""The committed JSON Schema, as an editor uses it."""

import json
import subprocess

import pytest
from jsonschema import Draft7Validator

from harness import ROOT
from harness.command import COMMAND

SCHEMA = ROOT / "envoy/onceward.schema.json"
CONFIGS = sorted(set(ROOT.glob("envoy/**/*.json")) - {SCHEMA, ROOT / "envoy/dashboard.json"})
LIMIT = {"name": "a", "quota": 5, "window": "1m"}


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(SCHEMA.read_text())
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema)


@pytest.mark.parametrize("file", CONFIGS, ids=lambda file: file.name)
def test_each_committed_config_names_the_schema_and_meets_it(validator, file):
    config = json.loads(file.read_text())
    assert (file.parent / config["$schema"]).resolve() == SCHEMA
    validator.validate(config)


@pytest.mark.parametrize(
    ("fields", "valid"),
    [
        ({"quota": 60.0, "by": None}, True),
        ({"quota": "unlimited"}, True),
        ({"refund_on": ["2xx", 404]}, True),
        ({"when": {"ip": ["10.0.0.0/8"]}}, True),
        ({"widnow": "1m"}, False),
        ({"window": 60}, False),
        ({"window": None}, False),
        ({"quota": -1}, False),
        ({"quota": "5"}, False),
        ({"name": "a b"}, False),
        ({"algorithm": "leaky_bucket"}, False),
        ({"refund_on": ["6xx"]}, False),
    ],
    ids=str,
)
def test_the_schema_and_the_checker_agree(validator, fields, valid):
    assert_agree(validator, {"limits": [LIMIT | fields]}, valid)


def keyed(**fields):
    return {"attributes": {"token": {"body": "/token"}}, "idempotency": {"scope": [], **fields}}


def deduped(**fields):
    return {"routes": [{"match": "POST /a", "dedupe": {"by": ["body_sha256"], **fields}}]}


@pytest.mark.parametrize(
    ("config", "valid"),
    [
        (keyed(detach=True), True),
        (
            keyed(detach={"when": {"token": "a"}, "unless": {"ip": "::1"}, "remove_response_headers": ["a"]}),
            True,
        ),
        (keyed(key_from="token", replay_cookies=["sid"], upstream_decides=True), True),
        (keyed(compare={"parsed": True, "ignore": ["/at"], "headers": ["x-account"]}), True),
        (deduped(detach=False, methods=["POST"], on_missing="reject", on_unreadable="run"), True),
        ({"attributes": {"event": {"body": "/payload", "json": "/id"}}}, True),
        ({"store": {"encrypt": {"keys_from_env": ["KEY_1"]}}}, True),
        ({"role": "relay"}, True),
        (keyed(detach="yes"), False),
        (keyed(detach={"cluster": "app"}), False),
        (keyed(compare={"parsed": "yes"}), False),
        (keyed(replay_cookies="sid"), False),
        (deduped(on_missing="skip"), False),
        ({"store": {"encrypt": {}}}, False),
        ({"store": {"encrypt": {"keys_from_env": ["$KEY"]}}}, False),
    ],
    ids=str,
)
def test_they_agree_on_the_fields_for_safe_retries(validator, config, valid):
    assert_agree(validator, config, valid)


def limited(**fields):
    attributes = {"most": {"body": "/max_tokens"}, "used": {"response_body": "/usage"}}
    return {"attributes": attributes, "limits": [LIMIT | fields]}


def routed(**fields):
    return limited() | {"routes": [{"match": "{shop}.example.com/{id}:cancel", **fields}]}


BAN = {"after": 3, "within": "1m", "for": "1h", "by": ["ip"]}


@pytest.mark.parametrize(
    ("config", "valid"),
    [
        (limited(cost={"reserve": "most", "reserve_per": 4, "default": 2, "settle": "used"}), True),
        (limited(cost=0, overrides=[{"when": {"method": "POST"}, "cost": 2}]), True),
        (limited(algorithm="concurrency", window=None, lease="5s", description="Streams."), True),
        (limited(algorithm="fixed_window", window="1mo", quota=10**12, anchor="2026-01-31"), True),
        (limited(algorithm="fixed_window", anchor=1769817600, anchor_from="most"), True),
        (limited(ban=BAN, pause_on=[429, "5xx"], max_pause="1m", headers=False, store="local"), True),
        (limited(headers={"x-left": "{remaining}", "x-tier": 1}, error={"html": "<p>"}), True),
        (limited(on_store_failure="local", local_share=0.25), True),
        (limited(when=[{"most": {"prefix": [1, "2"]}}, {"ip": {"cidr": "::1"}}]), True),
        (limited(unless={"authorization": {"present": False}}), True),
        (routed(limits=["a"], resets=["a", {"limit": "a", "on": [303]}], description="Jobs."), True),
        ({"client_ip": {"trusted_ranges": ["10.0.0.0/8"], "header": "X-Real-IP"}}, True),
        ({"attributes": {"to": {"query": "to", "normalize": "digits"}}}, True),
        ({"report": {"upstream_header": "Onceward-Decision"}, "errors": {"banned": {"status": 403}}}, True),
        (limited(cost="most"), False),
        (limited(cost={"default": 0}), False),
        (limited(cost={"reserv": "most"}), False),
        (limited(overrides=[{"when": {"most": 1}}]), False),
        (limited(overrides=[{"when": {"most": 1}, "cost": {"default": 1}}]), False),
        (limited(algorithm="concurrency"), False),
        (limited(quota=10**9 + 1), False),
        (limited(algorithm="fixed_window", quota=10**12 + 1), False),
        (limited(algorithm="fixed_window", anchor="Monday"), False),
        (limited(ban=BAN | {"for": None}), False),
        (limited(ban=BAN | {"after": 0}), False),
        (limited(headers=["x-ratelimit"]), False),
        (limited(store="redis"), False),
        (limited(on_store_failure="local", local_share=0), False),
        (limited(when=[]), False),
        (limited(when={"most": {"suffix": "0"}}), False),
        (limited(when={"most": {"prefix": "1", "present": True}}), False),
        (routed(resets=[{"on": [303]}]), False),
        ({"limits": ["a"]}, False),
        ({"client_ip": {"trusted_ranges": []}}, False),
    ],
    ids=lambda value: str(value)[-70:],
)
def test_they_agree_on_the_kinds_of_limit(validator, config, valid):
    assert_agree(validator, config, valid)


def assert_agree(validator, config, valid):
    checked = subprocess.run([COMMAND, "check", "-"], input=json.dumps(config).encode(), capture_output=True)
    assert (validator.is_valid(config), checked.returncode) == (valid, 0 if valid else 1)
