"""`first_seen` and `first_request_id`: how a refusal names the request that holds the key."""

import re
import time
from datetime import datetime

import pytest

from harness import Reply
from harness.configs import keyed, limited
from harness.scenarios import in_progress

MEMBERS = {"first_seen", "first_request_id"}
TEMPLATE = {"errors": {"*": {"body": {"since": "{first_seen}", "see": "<{first_request_id}>"}}}}


def keeping_ids(bootstrap):
    bootstrap.connection_manager["generate_request_id"] = False


@pytest.fixture
def proxy(proxy):
    return lambda config: proxy(config, edit=keeping_ids)


def named(id_):
    return {"headers": {"x-request-id": id_}}


@pytest.mark.parametrize(
    "detach", [False, True, {"envoy_cluster": "detach"}], ids=["streamed", "relayed", "named"]
)
@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (Reply(status=504), "idempotency-outcome-unknown"),
        (Reply(size=2000), "idempotency-response-unavailable"),
    ],
    ids=["unknown", "unavailable"],
)
def test_each_refusal_of_a_retry_names_the_first_request(proxy, upstream, detach, reply, code):
    api, retry = proxy(keyed(detach=detach, max_response="1KiB")), {"key": "k", **named("retry")}
    before = time.time()
    with in_progress(api, upstream, reply, key="k", **named("first")) as call:
        after = time.time()
        refusals = [api.post(**retry), api.post("/other", **retry)]
    call.response()
    refusals += [api.post(**retry), api.post("/other", **retry)]

    reused = (422, "idempotency-key-reused")
    assert [it.problem for it in refusals] == [(409, "idempotency-in-progress"), reused, (410, code), reused]
    [(seen, id_)] = {(it.json()["first_seen"], it.json()["first_request_id"]) for it in refusals}
    assert id_ == "first"
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", seen)
    assert before - 0.001 <= datetime.fromisoformat(seen).timestamp() <= after


def test_a_reuse_with_another_body_names_it_whatever_the_answers_size(proxy, upstream):
    api = proxy(keyed())
    for size in (10, 100_000):
        upstream.script(Reply(size=size))
        api.post(key=f"k{size}", body=b"one", **named("first"))
        assert api.post(key=f"k{size}", body=b"two").json()["first_request_id"] == "first"


def test_a_business_id_names_it_too(proxy, upstream):
    api = proxy({"routes": [{"match": "POST /{id}", "dedupe": {"by": ["id"], "wait": "0s"}}]})
    with in_progress(api, upstream, Reply(status=504), path="/7", **named("first")) as call:
        refusals = [api.post("/7")]
    call.response()
    refusals.append(api.post("/7"))
    assert [(it.status, it.json()["first_request_id"]) for it in refusals] == [(409, "first"), (410, "first")]


@pytest.mark.parametrize("status", [500, 504], ids=["released", "retried"])
def test_after_a_second_run_it_is_that_run(proxy, upstream, status):
    upstream.script(Reply(status=status), Reply(), Reply(status=status), Reply())
    api = proxy(keyed(on_unknown_outcome="retry"))
    for key, second, expected in (("a", named("second"), "second"), ("b", {}, None)):
        assert [api.post(key=key, **it).status for it in (named("first"), second)] == [status, 200]
        assert api.post("/other", key=key).json().get("first_request_id") == expected


def test_with_no_request_id_only_the_time_is_given(proxy):
    api = proxy(keyed())
    api.post(key="k")
    assert MEMBERS & set(api.post("/other", key="k", **named("retry")).json()) == {"first_seen"}


def test_other_refusals_name_nothing(proxy):
    api = proxy(keyed() | limited(1, count_retries=True))
    api.post(key="k", **named("first"))
    refusals = [api.post(key=key, **named("retry")) for key in ("k", "")]
    assert [(it.status, MEMBERS & set(it.json())) for it in refusals] == [(429, set()), (400, set())]


def test_placeholders_have_the_same_values_or_are_empty(proxy):
    api = proxy(keyed())
    api.post(key="k", **named("first"))
    seen = api.post("/other", key="k").json()["first_seen"]
    api = proxy(keyed() | TEMPLATE)
    assert api.post("/other", key="k").json() == {"since": seen, "see": "<first>"}
    assert api.post(key="").json() == {"since": "", "see": "<>"}


@pytest.mark.parametrize("config", [{}, TEMPLATE], ids=["problem", "template"])
def test_any_request_id_stays_text(proxy, config):
    def shown(key, id_):
        api.post(key=key, headers=[("x-request-id", id_)])
        document = api.post("/other", key=key).json()
        return document["see"][1:-1] if config else document["first_request_id"]

    api = proxy(keyed() | config)
    for number, text in enumerate(('x", "admin": "\\', "{code} {first_seen}", "a\tb", "é😀")):
        assert shown(f"k{number}", text.encode()) == text
    assert shown("long", b"x" * 64 + b"y" * 4000) == "x" * 64
    assert shown("cut", ("x" * 63 + "é").encode()) in ("x" * 63, "x" * 63 + "\ufffd")
    assert re.fullmatch("a.*b", shown("binary", b"a\xff\xc3b"))
