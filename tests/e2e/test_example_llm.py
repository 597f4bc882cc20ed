"""The contract of a model API in the style of OpenAI, envoy/examples/llm.json."""

import re
import time
from dataclasses import replace

import pytest

from harness import Gate, Reply, Request, eventually
from harness.configs import example_config
from harness.contracts import assert_settled, call_until_refused, refusals, scaled
from harness.models import WORDS, completion, completion_stream

pytest_plugins = ["harness.customers"]

PATH = "/v1/chat/completions"
PROMPT = {"model": "large", "messages": [{"role": "user", "content": "Hi"}]}
ONE_A_MINUTE = {"divide": {"requests": 500}}


@pytest.fixture
def api(contract, upstream):
    upstream.script(completion(10))
    return contract(example_config("llm"))


@pytest.fixture
def key(customers):
    return customers.issue(org="acme")


def ask(api, key, **fields):
    return api.post(PATH, bearer=key, json=PROMPT | fields)


def code(response):
    return response.status, response.json()["error"]["code"]


def refused_by(response):
    assert code(response) == (429, "rate_limit_exceeded")
    return response.json()["error"]["type"]


def remaining(response, unit):
    return int(response.headers[f"x-ratelimit-remaining-{unit}"])


def test_requests_a_minute_are_for_each_organisation_and_model(contract, upstream, customers, key):
    upstream.script(completion(10))
    api = contract(scaled("llm", **ONE_A_MINUTE))
    assert ask(api, key).status == 200
    assert refused_by(ask(api, customers.issue(org="acme"))) == "requests"
    assert ask(api, key, model="small").status == 200
    assert ask(api, customers.issue(org="other")).status == 200


def test_tokens_a_minute_are_for_each_organisation_and_model(api, upstream, customers, key):
    upstream.script(completion(30_000))
    whole = {"max_tokens": 30_000}
    assert ask(api, key, **whole).status == 200
    assert refused_by(ask(api, customers.issue(org="acme"), **whole)) == "tokens"
    assert ask(api, key, model="small", **whole).status == 200
    assert ask(api, customers.issue(org="other"), **whole).status == 200


def test_a_request_is_charged_to_both_or_to_neither(contract, upstream, key):
    upstream.script(completion(15_000), completion(1))
    api = contract(scaled("llm", divide={"requests": 250}))
    assert ask(api, key, max_tokens=15_000).status == 200
    assert refused_by(ask(api, key, max_tokens=30_000)) == "tokens"
    assert ask(api, key, max_tokens=1).status == 200
    refused = [ask(api, key, max_tokens=14_000) for _ in range(3)]
    assert [refused_by(it) for it in refused] == ["requests"] * 3
    assert remaining(refused[-1], "tokens") >= 14_999


@pytest.mark.parametrize(
    ("fields", "reserved"),
    [
        ({"max_completion_tokens": 700}, 700),
        ({"max_tokens": 900}, 900),
        ({"max_completion_tokens": 700, "max_tokens": 900}, 700),
        ({}, 4096),
    ],
    ids=["max_completion_tokens", "max_tokens", "both", "neither"],
)
def test_max_completion_tokens_or_max_tokens_counts_on_admission(api, key, fields, reserved):
    assert remaining(ask(api, key, **fields), "tokens") == 30_000 - reserved


def test_the_real_use_is_total_tokens_of_the_answer(api, upstream, key):
    upstream.script(completion(42), completion(60_000))
    assert ask(api, key, max_tokens=29_000).status == 200
    assert_settled(api, tokens=42, budget=42)
    assert ask(api, key, max_tokens=29_000).status == 200
    assert_settled(api, tokens=60_042, budget=60_042)
    assert refused_by(ask(api, key, max_tokens=1)) == "tokens"


def test_a_failed_call_uses_no_tokens(api, upstream, key):
    upstream.script(Reply(status=500))
    assert ask(api, key, max_tokens=30_000).status == 500
    eventually(lambda: ask(api, key, max_tokens=30_000).status == 500, "the refund")


def test_in_a_stream_the_use_is_in_the_last_chunk_and_earlier_chunks_have_null(api, upstream, key):
    upstream.script(stream := completion_stream(42))
    response = ask(api, key, max_tokens=9000, stream=True, stream_options={"include_usage": True})
    assert response.body == stream.body
    assert_settled(api, tokens=42)


def test_a_stream_whose_client_did_not_ask_for_its_use_pays_its_maximum_or_the_default(api, upstream, key):
    upstream.script(completion_stream(None))
    assert [ask(api, key, max_tokens=most, stream=True).status for most in (9000, 1)] == [200, 200]
    assert_settled(api, tokens=9000 + 4096)


def test_x_ratelimit_headers_show_requests_and_tokens_with_resets_like_1s(api, key):
    headers = ask(api, key, max_tokens=500).headers
    assert {name: value for name, value in headers.lines if "ratelimit" in name} == {
        "x-ratelimit-limit-requests": "500",
        "x-ratelimit-remaining-requests": "499",
        "x-ratelimit-reset-requests": "120ms",
        "x-ratelimit-limit-tokens": "30000",
        "x-ratelimit-remaining-tokens": "29500",
        "x-ratelimit-reset-tokens": "1s",
    }


def test_a_longer_reset_is_like_6m0s(api, upstream, key):
    upstream.script(completion(6 * 30_000))
    assert ask(api, key, max_tokens=30_000).headers["x-ratelimit-reset-tokens"] == "1m0s"
    assert_settled(api, tokens=6 * 30_000)
    assert re.fullmatch(r"6m0s|5m\d+(\.\d+)?s", ask(api, key).headers["x-ratelimit-reset-tokens"])


def test_a_429_has_the_code_rate_limit_exceeded_and_retry_after_ms(contract, key):
    api, start = contract(scaled("llm", **ONE_A_MINUTE)), time.monotonic()
    ask(api, key)
    refusal = ask(api, key)
    assert code(refusal) == (429, "rate_limit_exceeded")
    wait = int(refusal.headers["retry-after-ms"]) / 1000
    assert 59.99 - (time.monotonic() - start) <= wait <= int(refusal.headers["retry-after"]) <= 60


def test_a_spent_monthly_budget_is_insufficient_quota(api, upstream, customers):
    upstream.script(completion(5000))
    key = customers.issue(org="acme", quota=5000)
    assert ask(api, key, max_tokens=5000).status == 200
    refusal = ask(api, key, model="small", max_tokens=1)
    assert code(refusal) == (429, "insufficient_quota")
    assert "-01T00:00:00" in refusal.json()["error"]["message"]


def test_48000_tokens_do_not_pass_a_limit_of_30000(api, upstream, key):
    upstream.script(completion(6000))
    eight = [Request("POST", PATH, bearer=key, json=PROMPT | {"max_tokens": 6000})] * 8
    assert sorted(response.status for response in api.flood(eight)) == [200] * 5 + [429] * 3
    assert_settled(api, tokens=30_000)


@pytest.fixture(scope="module")
def openai():
    """Imported late, because that takes a second which the collection of other tests should not pay."""
    import openai

    return openai


@pytest.fixture
def waits():
    """The SDK's own account of each wait before a retry."""
    return []


@pytest.fixture
def sdk(openai, waits):
    def chat(api, key):
        return openai.OpenAI(base_url=f"{api.url}/v1", api_key=key, on_retry=waits.append).chat.completions

    return chat


def test_eight_sdk_calls_wait_only_the_tenths_of_a_second_that_they_must(contract, upstream, sdk, waits, key):
    upstream.script(completion(10))
    api = contract(scaled("llm", **ONE_A_MINUTE, windows={"requests": "100ms"}))
    chat = sdk(api, key)
    assert [chat.create(**PROMPT).usage.total_tokens for _ in range(8)] == [10] * 8
    assert sum(wait.planned_delay for wait in waits) <= 0.7
    call_until_refused(api, lambda: chat.create(**PROMPT))
    assert {(wait.attempt, wait.delay_source) for wait in waits} == {(1, "retry-after-ms")}


def test_the_sdk_meets_a_429_for_tokens_waits_as_told_and_streams(contract, upstream, sdk, waits, key):
    upstream.script(completion_stream(30_000))
    api = contract(scaled("llm", windows={"tokens": "500ms"}))
    chat, options = (
        sdk(api, key),
        {"max_completion_tokens": 30_000, "stream_options": {"include_usage": True}},
    )

    def stream():
        *chunks, last = chat.create(**PROMPT, **options, stream=True)
        assert (tuple(it.choices[0].delta.content for it in chunks), last.usage.total_tokens) == (
            WORDS,
            30_000,
        )

    calls = call_until_refused(api, stream)
    assert [(wait.delay_source, wait.planned_delay <= 0.5) for wait in waits] == [("retry-after-ms", True)]
    assert_settled(api, tokens=30_000 * calls)


def test_the_sdk_gets_a_streams_first_chunk_before_the_rest_is_made(api, upstream, sdk, key):
    upstream.script(replace(completion_stream(42), halfway_gate=(gate := Gate())))
    stream = sdk(api, key).create(**PROMPT, stream=True, stream_options={"include_usage": True})
    assert next(stream).choices[0].delta.content == WORDS[0]
    gate.open()
    assert list(stream)[-1].usage.total_tokens == 42


def test_the_sdk_does_not_retry_a_spent_monthly_budget(api, upstream, customers, openai, sdk):
    upstream.script(completion(5000))
    chat = sdk(api, customers.issue(org="acme", quota=5000))
    chat.create(**PROMPT, max_tokens=5000)
    with pytest.raises(openai.RateLimitError) as error:
        chat.create(**PROMPT)
    assert (error.value.code, refusals(api)) == ("insufficient_quota", 1)
