"""`compare`: what makes a retry the same request."""

import gzip
import json

import httpx
import modern_treasury
import pytest
import requests
import stripe
import urllib3

from harness import Gate, Reply, eventually
from harness.configs import keyed
from harness.scenarios import in_progress, multipart, wait_for_open_requests

PARSED = keyed(compare={"parsed": True})
REUSED = (422, "idempotency-key-reused")
DETACHES = {"streamed": False, "relayed": True, "named": {"envoy_cluster": "detach"}}


def typed(content_type, body):
    return {"headers": {"content-type": content_type} if content_type else {}, "body": body.encode()}


def text(body):
    return typed("application/json", body)


def form(body):
    return typed("application/x-www-form-urlencoded", body)


def gzipped(body):
    headers = {"content-type": "application/json", "content-encoding": "gzip"}
    return {"headers": headers, "body": gzip.compress(body.encode(), mtime=0)}


def nested(depth, inner):
    return text("[" * depth + inner + "]" * depth)


def verdicts(api, upstream, pairs):
    """Whether each second request counts as the "same" as its first. An exact retry always does."""
    found, before = {}, upstream.count()
    for name, (one, other) in pairs.items():
        first = api.post(key=name, **one)
        assert api.post(key=name, **one).replays(first), name
        retry = api.post(key=name, **other)
        found[name] = "same" if retry.replays(first) else "other" if retry.problem == REUSED else retry
    assert upstream.count() - before == len(pairs)
    return found


AB, BA = '{"a":1,"b":2}', '{"b":2,"a":1}'
RESPELLED = {
    "members": (text(AB), text(BA)),
    "inner members": (text(f'{{"x":[{AB}]}}'), text(f'{{"x":[{BA}]}}')),
    "white space": (text(AB), text(' {\n\t"a" : 1,\r\n "b": 2 }\n')),
    "string escapes": (text('{"a":"é/😀"}'), text(r'{"\u0061":"\u00e9\/\ud83d\ude00"}')),
    "a suffixed type": (typed("application/vnd.api+json", AB), typed("application/vnd.api+json", BA)),
    "no type": (typed(None, AB), typed(None, BA)),
    "json as curl sends it": (form(AB), form(BA)),
    "fields": (form("a=1&b=2"), form("b=2&a=1")),
    "field escapes": (form("a=x+y%2f"), form("%61=x%20y/")),
    "repeats among other fields": (form("a=1&b=0&a=2"), form("b=0&a=1&a=2")),
    "parts": (multipart("one", a=b"1", b=b"\xff"), multipart("two", b=b"\xff", a=b"1")),
    "parameters": ({"path": "/?a=1&b=x+y"}, {"path": "/?b=x%20y&a=1"}),
    "chunked": (text(AB), text(BA) | {"chunked": True}),
    "http2": (text(AB) | {"http2": True}, text(BA)),
    "many pieces": ({"json": {"a": "x" * 300_000, "b": 2}}, {"json": {"b": 2, "a": "x" * 300_000}}),
    "deep": (nested(60, AB), nested(60, BA)),
}
DIFFERENT = {
    "a value": (text(AB), text('{"a":1,"b":3}')),
    "swapped values": (text(AB), text('{"a":2,"b":1}')),
    "ids that are one double": ({"json": {"id": 2**63}}, {"json": {"id": 2**63 + 1}}),
    "a number's spelling": (text('{"a":1}'), text('{"a":1.0}')),
    "a number and a string": (text('{"a":1}'), text('{"a":"1"}')),
    "null and absent": (text('{"a":null}'), text("{}")),
    "a name's case": (text('{"a":1}'), text('{"A":1}')),
    "an array's order": (text("[1,2]"), text("[2,1]")),
    "repeated members": (text('{"a":1,"a":2}'), text('{"a":2,"a":1}')),
    "space in a string": (text('{"a":"x y"}'), text('{"a":"xy"}')),
    "lone surrogates": (text(r'{"a":"\ud800"}'), text(r'{"a":"\ud801"}')),
    "text after the document": (text(AB), text(AB + "{}")),
    "repeated fields": (form("a=1&a=2"), form("a=2&a=1")),
    "an escaped separator": (form("a=1&b=2"), form("a=1%26b=2")),
    "an escaped plus": (form("a=x+y"), form("a=x%2By")),
    "bytes that are no text": (form("a=%FE"), form("a=%FF")),
    "a form and json": (form("a=1"), text('{"a":"1"}')),
    "a part": (multipart("one", a=b"1", b=b"2"), multipart("one", a=b"2", b=b"1")),
    "repeated parameters": ({"path": "/?a=1&a=2"}, {"path": "/?a=2&a=1"}),
    "a parameter more": ({"path": "/?a=1"}, {"path": "/?a=1&b="}),
    "the query and the body": ({"path": "/?a=1"} | form(""), form("a=1")),
    "the path": ({"path": "/a"}, {"path": "/b"}),
}
UNPARSED = {
    "broken": (text(AB[:-1]), text(BA[:-1])),
    "another type": (typed("text/plain", AB), typed("text/plain", BA)),
    "compressed": (gzipped(AB), gzipped(BA)),
    "too deep": (nested(70, AB), nested(70, BA)),
    "too large": ({"json": {"a": "x" * 2000, "b": 2}}, {"json": {"b": 2, "a": "x" * 2000}}),
}


@pytest.mark.parametrize("detach", DETACHES.values(), ids=DETACHES)
def test_parsed_takes_a_respelled_request_for_the_same(proxy, upstream, detach):
    api = proxy(keyed(compare={"parsed": True}, detach=detach))
    assert verdicts(api, upstream, RESPELLED) == dict.fromkeys(RESPELLED, "same")


def test_by_default_a_respelled_request_is_another(proxy, upstream):
    assert verdicts(proxy(keyed()), upstream, RESPELLED) == dict.fromkeys(RESPELLED, "other")


def test_parsed_tells_different_requests_apart(proxy, upstream):
    assert verdicts(proxy(PARSED), upstream, DIFFERENT) == dict.fromkeys(DIFFERENT, "other")


def test_a_body_that_is_not_parsed_still_runs_and_is_compared_as_bytes(proxy, upstream):
    api = proxy(PARSED | {"max_body": "1KiB"})
    assert verdicts(api, upstream, UNPARSED) == dict.fromkeys(UNPARSED, "other")


def test_the_upstream_gets_the_request_as_it_was_written(proxy, upstream):
    request = text(' {"sent_at": 1,  "a": "\\u0041"}')
    proxy(keyed(compare={"ignore": ["/sent_at"]})).post("/?b=%41&a=1", key="k", **request)
    assert [(run.target, run.body) for run in upstream.runs()] == [("/?b=%41&a=1", request["body"])]


def test_a_body_that_a_rule_has_read_is_parsed_too(proxy, upstream):
    config = {"attributes": {"a": {"body": "/a"}}} | keyed(scope=["a"], compare={"parsed": True})
    assert verdicts(proxy(config), upstream, {"k": (text(AB), text(BA))}) == {"k": "same"}


def test_ignore_leaves_out_what_it_names_and_nothing_else(proxy, upstream):
    api = proxy(keyed(compare={"ignore": ["/at", "/meta/try"]}))
    same = {
        "changed": (text('{"a":1,"at":1}'), text('{"at":{"s":2},"a":1}')),
        "dropped": (text('{"a":1,"at":1}'), text('{"a":1}')),
        "added": (text('{"a":1}'), text('{"a":1,"at":1}')),
        "inner": (text('{"meta":{"try":1,"b":2}}'), text('{"meta":{"try":2,"b":2}}')),
        "field": (form("a=1&at=1&meta[try]=1"), form("a=1&at=2")),
        "part": (multipart("one", a=b"1", at=b"1"), multipart("two", a=b"1", at=b"2")),
    }
    other = {
        "its neighbour": (text('{"a":1,"at":1}'), text('{"a":2,"at":1}')),
        "its name elsewhere": (text('{"meta":{"at":1}}'), text('{"meta":{"at":2}}')),
        "a longer name": (form("atom=1"), form("atom=2")),
        "a parameter": ({"path": "/?at=1"}, {"path": "/?at=2"}),
    }
    assert verdicts(api, upstream, same) == dict.fromkeys(same, "same")
    assert verdicts(api, upstream, other) == dict.fromkeys(other, "other")


@pytest.mark.parametrize("detach", DETACHES.values(), ids=DETACHES)
def test_listed_headers_must_be_the_same_or_equally_absent(proxy, upstream, detach):
    def pair(one, other):
        return {"headers": one, "body": b"x"}, {"headers": other, "body": b"x"}

    api = proxy(keyed(compare={"headers": ["X-A", "X-B"]}, detach=detach))
    same = {
        "reordered": pair({"x-a": "1", "x-b": "2"}, {"x-b": "2", "x-a": "1"}),
        "unlisted": pair({"x-c": "1"}, {"x-c": "2"}),
    }
    other = {
        "changed": pair({"x-a": "1"}, {"x-a": "2"}),
        "dropped": pair({"x-a": "1"}, {}),
        "added": pair({}, {"x-a": "1"}),
        "moved": pair({"x-a": "1"}, {"x-b": "1"}),
        "a second line": pair([("x-a", "1")], [("x-a", "1"), ("x-a", "2")]),
        "with no body": ({"headers": {"x-a": "1"}}, {"headers": {"x-a": "2"}}),
        "the body": (text(AB), text(BA)),
    }
    assert verdicts(api, upstream, same) == dict.fromkeys(same, "same")
    assert verdicts(api, upstream, other) == dict.fromkeys(other, "other")


def test_a_retry_gets_409_until_its_body_and_headers_can_be_compared(proxy, upstream):
    api = proxy(keyed(compare={"parsed": True, "headers": ["x-a"]}))
    retries = [
        {"path": "/?b=2&a=1", **text(BA)},
        {"path": "/?a=1&b=2", **text("{}")},
        {"path": "/?a=1&b=2", "json": json.loads(AB), "headers": {"x-a": "1"}},
    ]
    with in_progress(api, upstream, key="k", path="/?a=1&b=2", **text(AB)) as call:
        assert [api.post(key="k", **retry).status for retry in retries] == [409, 409, 409]
    call.response()
    assert [api.post(key="k", **retry).status for retry in retries] == [200, 422, 422]
    assert upstream.count() == 1


@pytest.mark.parametrize(
    ("reply", "replayed"),
    [(Reply(), True), (Reply(size=100_000), True), (Reply(status=500), False), (Reply(status=504), False)],
    ids=["small", "large", "released", "unknown"],
)
def test_a_reordered_retry_waits_and_then_fares_as_an_exact_one(proxy, upstream, reply, replayed):
    api = proxy(keyed(compare={"parsed": True}, wait="25s", on_unknown_outcome="retry"))
    original, reordered = {"path": "/?a=1&b=2", **text(AB)}, {"path": "/?b=2&a=1", **text(BA)}
    with in_progress(api, upstream, reply, key="k", **original) as call:
        waiting = api.start("POST", key="k", **reordered)
        wait_for_open_requests(api, 2)
    call.response()
    retry = waiting.response()
    assert (retry.status, retry.replayed, upstream.count()) == (200, replayed, 1 if replayed else 2)
    assert all(api.post(key="k", **request).replays(retry) for request in (original, reordered))


def test_a_first_request_that_is_answered_early_is_compared_as_far_as_it_came(proxy, upstream):
    upstream.script(Reply(reads_body=False, gate=(gate := Gate())))
    api = proxy(keyed(compare={"parsed": True, "headers": ["x-a"]}))
    with api.send_headers("POST", key="k", **form("a=1&b=2&c=3")) as call:
        call.send(b"a=1&b=2")
        eventually(lambda: upstream.wait_for_run().body, "the body's start")
        gate.open()
        first = call.response()
    assert api.post(key="k", **form("a=1&b=2&c=3")).replays(first)
    assert api.post(key="k", **form("b=2&a=1")).problem == REUSED
    assert api.post(key="k", body=b"a=1&b=2&c=3", headers={"x-a": "1"}).problem == REUSED


def test_a_retry_is_compared_by_the_settings_of_its_first_request(proxy):
    settings = {"lenient": {"ignore": ["/a"], "headers": ["x-a"]}, "bytes": None}
    request = {"path": "/?a=1&b=2", "json": {"a": 1, "b": 2}, "headers": {"x-a": "1"}}
    retries = [{}, {"json": {"b": 2, "a": 9}}, {"path": "/?b=2&a=1"}, {"headers": {"x-a": "2"}}]
    for key, compare in settings.items():
        proxy(keyed(compare=compare)).post(key=key, **request)
    for compare in (*settings.values(), {"ignore": ["/b"], "headers": ["x-b"]}):
        api = proxy(keyed(compare=compare))
        found = {key: [api.post(key=key, **request | it).status for it in retries] for key in settings}
        assert found == {"lenient": [200, 200, 200, 422], "bytes": [200, 422, 422, 200]}, compare


@pytest.fixture
def api_url(proxy, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(stripe, "enable_telemetry", False)
    return lambda config: proxy(config).url


def stripe_payment(url, metadata):
    client = stripe.StripeClient("sk_test_ann", base_addresses={"api": url}, max_network_retries=0)
    return client.v1.payment_intents.create({"amount": 5, "metadata": metadata}, {"idempotency_key": "k"})


def treasury_counterparty(url, metadata):
    with modern_treasury.ModernTreasury(api_key="a", organization_id="b", base_url=url, max_retries=0) as sdk:
        return sdk.counterparties.create(name="Ann", metadata=metadata, idempotency_key="k")


@pytest.mark.parametrize("create", [stripe_payment, treasury_counterparty])
def test_an_sdk_that_is_given_its_metadata_in_another_order_gets_the_replay(api_url, upstream, create):
    url = api_url(PARSED)
    assert create(url, {"a": "1", "b": "é"}).id == create(url, {"b": "é", "a": "1"}).id
    with pytest.raises((stripe.APIError, modern_treasury.UnprocessableEntityError), match="reused"):
        create(url, {"a": "2", "b": "é"})
    assert upstream.count() == 1


def test_three_libraries_spell_one_document_differently_and_it_runs_once(api_url, upstream):
    def send(url, keys):
        posts = (requests.post, httpx.post, lambda *to, **fields: urllib3.request("POST", *to, **fields))
        documents = ({"a": "é", "b": [1]}, {"a": "é", "b": [1]}, {"b": [1], "a": "é"})
        tries = zip(posts, documents, keys, strict=True)
        return [post(url, json=it, headers={"idempotency-key": key}).json()["id"] for post, it, key in tries]

    url = api_url(PARSED)
    send(url, "abc")
    assert len({bytes(run.body) for run in upstream.runs()}) == 3
    assert (len(set(send(url, "kkk"))), upstream.count()) == (1, 4)
