"""The committed JSON Schema, as an editor uses it."""

import json
import subprocess

import pytest
from jsonschema import Draft7Validator

from harness import ROOT
from harness.command import COMMAND

SCHEMA = ROOT / "envoy/onceward.schema.json"
CONFIGS = sorted(set(ROOT.glob("envoy/**/*.json")) - {SCHEMA})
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


def assert_agree(validator, config, valid):
    checked = subprocess.run([COMMAND, "check", "-"], input=json.dumps(config).encode(), capture_output=True)
    assert (validator.is_valid(config), checked.returncode) == (valid, 0 if valid else 1)
