"""The contract of a model API in the style of Anthropic, envoy/examples/llm-messages.json."""

import json
import math
import re
import time
from dataclasses import replace
from datetime import datetime

import pytest

from harness import Gate
from harness.configs import example_config
from harness.contracts import assert_settled, call_until_refused, refusals, scaled
from harness.models import WORDS, message, message_stream

pytest_plugins = ["harness.customers"]

PROMPT = {"model": "claude-sonnet-9", "max_tokens": 100, "messages": [{"role": "user", "content": "Hi"}]}
FAMILIES = ("opus", "haiku", "sonnet")
UNITS = ("requests", "input-tokens", "output-tokens")
ONE_A_MINUTE = {"divide": {f"{family}_requests": 50 for family in FAMILIES}}


@pytest.fixture
def api(contract, upstream):
    upstream.script(message(10, 20))
    return contract(example_config("llm-messages"))


@pytest.fixture
def key(customers):
    return customers.issue(org="acme")


def ask(api, key, **fields):
    return api.post("/v1/messages", headers={"x-api-key": key}, json=PROMPT | fields)


def shown(response, field):
    return [response.headers[f"anthropic-ratelimit-{unit}-{field}"] for unit in UNITS]


def refused_by(response):
    document = response.json()
    assert (response.status, document["type"], document["error"]["type"]) == (
        429,
        "error",
        "rate_limit_error",
    )
    return re.search(r"the limit (\w+)", document["error"]["message"])[1]


def test_buckets_are_for_each_organisation_and_class_of_models(contract, upstream, customers, key):
    upstream.script(message(10, 20))
    api = contract(scaled("llm-messages", **ONE_A_MINUTE))
    for family in FAMILIES:
        assert ask(api, key, model=f"claude-{family}-8").status == 200
        assert (
            refused_by(ask(api, customers.issue(org="acme"), model=f"claude-{family}-9"))
            == f"{family}_requests"
        )
    assert refused_by(ask(api, key, model="unlisted")) == "sonnet_requests"
    assert ask(api, customers.issue(org="other")).status == 200


def test_buckets_hold_50_requests_30000_input_tokens_and_8000_output_tokens(api, key):
    for family in FAMILIES:
        assert shown(ask(api, key, model=f"claude-{family}-9"), "limit") == ["50", "30000", "8000"]
        assert_settled(api, **{f"{family}_input_tokens": 10, f"{family}_output_tokens": 20})


def test_input_is_estimated_and_output_is_reserved_by_max_tokens(api, key):
    fields = {"system": "word " * 8000, "max_tokens": 3000}
    estimate = math.ceil(len(json.dumps(PROMPT | fields)) / 4)
    assert shown(ask(api, key, **fields), "remaining") == ["49", str(30_000 - estimate), "5000"]


def test_both_are_corrected_at_the_end_by_input_tokens_and_output_tokens(api, upstream, key):
    upstream.script(message(12, 34), message(90_000, 34))
    large = {"system": "word " * 20_000, "max_tokens": 7900}
    assert ask(api, key, **large).status == 200
    assert_settled(api, sonnet_input_tokens=12, sonnet_output_tokens=34)
    assert ask(api, key, **large).status == 200
    assert_settled(api, sonnet_input_tokens=90_012, sonnet_output_tokens=68)
    assert refused_by(ask(api, key)) == "sonnet_input_tokens"


def test_in_a_stream_input_is_in_the_first_event_and_output_is_a_running_total(api, upstream, key):
    upstream.script(stream := message_stream(25, 5, 11, 15))
    assert ask(api, key, stream=True).body == stream.body
    assert_settled(api, sonnet_input_tokens=25, sonnet_output_tokens=15)


def test_the_headers_are_anthropic_ratelimit_and_the_reset_is_an_rfc_3339_time(api, key):
    start = time.time()
    response = ask(api, key, max_tokens=4000)
    names = {f"anthropic-ratelimit-{unit}-{it}" for unit in UNITS for it in ("limit", "remaining", "reset")}
    assert {name for name, _ in response.headers.lines if "ratelimit" in name} == names
    resets = shown(response, "reset")
    assert all(re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z", reset) for reset in resets)
    # Half of the output bucket refills in half a minute.
    assert start + 29.9 <= datetime.fromisoformat(resets[2]).timestamp() <= time.time() + 31


def test_a_429_has_retry_after_and_a_rate_limit_error_that_names_the_limit(api, upstream, key):
    upstream.script(message(10, 8000))
    start = time.monotonic()
    ask(api, key, max_tokens=8000)
    refusal = ask(api, key, max_tokens=4000)
    assert refused_by(refusal) == "sonnet_output_tokens"
    assert 30 - (time.monotonic() - start) <= int(refusal.headers["retry-after"]) <= 30


@pytest.mark.parametrize(
    ("unit", "quota"), [("requests", 1), ("input_tokens", 1000), ("output_tokens", 4100)]
)
def test_a_workspace_may_have_lower_limits_than_its_organisation(api, upstream, customers, key, unit, quota):
    upstream.script(message(2000, 4100))
    lab = customers.issue(org="acme", workspace="lab", **{f"workspace_{unit}": quota})
    assert str(quota) in shown(ask(api, lab, max_tokens=4100), "limit")
    assert_settled(api, sonnet_input_tokens=2000, sonnet_output_tokens=4100)
    assert refused_by(ask(api, lab, max_tokens=3000)) == f"workspace_{unit}"
    assert ask(api, customers.issue(org="acme", workspace="shop")).status == 200


def test_a_workspace_also_pays_its_organisations_limits(contract, upstream, customers, key):
    upstream.script(message(10, 20))
    api = contract(scaled("llm-messages", **ONE_A_MINUTE))
    assert ask(api, customers.issue(org="acme", workspace="lab", workspace_requests=10)).status == 200
    assert refused_by(ask(api, key)) == "sonnet_requests"


@pytest.fixture(scope="module")
def sdk():
    # Imported late, because that takes seconds which the collection of other tests should not pay.
    import anthropic

    return lambda api, key: anthropic.Anthropic(base_url=api.url, api_key=key).messages


@pytest.fixture
def waits(caplog):
    """The seconds that the SDK has said it would wait before its retries."""
    caplog.set_level("INFO", "anthropic")
    return lambda: [float(wait) for wait in re.findall(r"Retrying request .* in (\S+) seconds", caplog.text)]


def test_the_sdk_meets_a_429_waits_as_told_and_succeeds(contract, upstream, sdk, waits, key):
    upstream.script(message(10, 20))
    api = contract(scaled("llm-messages", **ONE_A_MINUTE, windows={"sonnet_requests": "1s"}))
    messages = sdk(api, key)
    calls = call_until_refused(api, lambda: messages.create(**PROMPT))
    assert (waits(), refusals(api), upstream.count()) == ([1], 1, calls)


def test_the_sdk_meets_a_429_for_tokens_waits_as_told_and_streams(contract, upstream, sdk, waits, key):
    upstream.script(message_stream(25, 8000))
    api = contract(scaled("llm-messages", windows={"sonnet_output_tokens": "1s"}))
    messages = sdk(api, key)

    def stream():
        with messages.stream(**PROMPT | {"max_tokens": 8000}) as events:
            assert tuple(events.text_stream) == WORDS

    calls = call_until_refused(api, stream)
    assert (waits(), refusals(api)) == ([1], 1)
    assert_settled(api, sonnet_input_tokens=25 * calls, sonnet_output_tokens=8000 * calls)


def test_the_sdk_gets_a_streams_first_event_before_the_rest_is_made(api, upstream, sdk, key):
    upstream.script(replace(message_stream(25, 15), halfway_gate=(gate := Gate())))
    with sdk(api, key).stream(**PROMPT) as events:
        assert next(events).message.usage.input_tokens == 25
        gate.open()
        assert events.get_final_message().usage.output_tokens == 15
