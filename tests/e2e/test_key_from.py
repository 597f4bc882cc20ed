"""`key_from`: a key that an attribute holds."""

import pytest

from harness import Request
from harness.configs import keyed
from harness.scenarios import multipart

ATTRIBUTES = {
    "field": {"body": "/key"},
    "old": {"header": "X-Request-Key"},
    "new": {"header": "Idempotency-Key"},
    "either": {"first_of": ["new", "old"]},
    "parameter": {"query": "key"},
}
INVALID = (400, "idempotency-key-invalid")


def key_from(name, **fields):
    return {"attributes": ATTRIBUTES} | keyed(key_from=name, **fields)


def form(body):
    return {"headers": {"content-type": "application/x-www-form-urlencoded"}, "body": body.encode()}


BODIES = {
    "form": lambda key, to: form(f"to={to}&key={key}"),
    "multipart": lambda key, to: multipart("edge", to=to.encode(), key=key.encode()),
    "json": lambda key, to: {"json": {"to": to, "key": key}},
    "chunked": lambda key, to: form(f"to={to}&key={key}") | {"chunked": True},
}


@pytest.mark.parametrize(
    "detach", [False, True, {"envoy_cluster": "detach"}], ids=["streamed", "relayed", "named"]
)
def test_a_field_of_the_body_is_the_key(proxy, upstream, detach):
    api = proxy(key_from("field", detach=detach))
    for kind, body in BODIES.items():
        upstream.forget()
        first = api.post(**body(kind, "ann"))
        assert api.post(**body(kind, "ann")).replays(first), kind
        assert api.post(**body(kind, "bob")).problem == (422, "idempotency-key-reused"), kind
        assert not api.post(**body(f"{kind}2", "ann")).replayed
        sent = [Request("POST", **body(key, "ann")).content for key in (kind, f"{kind}2")]
        assert [run.body for run in upstream.requests] == sent
        assert not any("idempotency-key" in run.headers for run in upstream.requests)


def test_a_multipart_retry_may_have_a_new_boundary(proxy):
    api = proxy(key_from("field"))
    first = api.post(**multipart("one", key=b"k", file=b"\xff" * 100_000))
    assert api.post(**multipart("another", key=b"k", file=b"\xff" * 100_000)).replays(first)


def test_requests_at_once_run_once(proxy, upstream):
    responses = proxy(key_from("field", wait="25s")).flood([Request("POST", **form("key=k"))] * 20)
    [run] = upstream.requests
    assert {response.body for response in responses} == {run.answer}


def test_either_of_two_headers_is_the_key(proxy, upstream):
    api = proxy(key_from("either"))
    first = api.post(headers={"x-request-key": "k"})
    assert api.post(key="k").replays(first)
    assert api.post(key='"k"', headers={"x-request-key": "loses"}).replays(first)
    assert upstream.count() == 1


def test_the_same_value_from_another_source_is_the_same_key(proxy, upstream):
    request = {"path": "/?key=k%2F1", "json": {"key": "k/1"}, "headers": {"x-request-key": '"k/1"'}}
    first = proxy(keyed()).post(key="k/1", **request)
    for source in ("field", "old", "parameter"):
        assert proxy(key_from(source)).post(**request).replays(first), source
    assert upstream.count() == 1


def test_the_header_no_longer_counts(proxy, upstream):
    assert proxy(key_from("field")).statuses(2, "POST", key="k", json={}) == [200, 200]
    assert upstream.count() == 2


def test_the_key_belongs_to_its_scope(proxy):
    api = proxy(key_from("field", scope=["bearer"]))
    assert [api.post(bearer=name, **form("key=k")).replayed for name in ("a", "b", "a")] == [
        False,
        False,
        True,
    ]
    assert api.post(**form("key=k")).problem == (400, "attribute-missing")
    assert api.post(**form("to=ann")).status == 200


def test_an_absent_or_empty_value_is_no_key(proxy, upstream):
    keyless = [{}, form("to=ann"), form("key="), {"json": {"key": None}}]
    api = proxy(key_from("field"))
    assert not any(api.post(**request).replayed for request in keyless * 2)
    api = proxy(key_from("field", required=True))
    assert {api.post(**request).problem for request in keyless} == {(400, "idempotency-key-missing")}
    assert upstream.count() == 2 * len(keyless)


def test_the_value_is_checked_as_the_header_is(proxy, upstream):
    api = proxy(key_from("field", key={"min_length": 2, "max_length": 4, "charset": "a-z"}))
    for body in ("key=a", "key=abcde", "key=AB", "key=a%00b", "key=a%0D%0Ab", "key=%FF%FE", "key=ab&key=cd"):
        assert api.post(**form(body)).problem == INVALID, body
    assert api.post(**form("key=ab&key=ab")).status == 200
    twice = [("x-request-key", "a"), ("x-request-key", "b")]
    assert proxy(key_from("either")).post(headers=twice).problem == INVALID
    assert upstream.count() == 1


def test_a_body_that_cannot_be_read_is_refused_unless_its_method_takes_no_key(proxy, upstream):
    api = proxy(key_from("field", methods=["POST"]) | {"max_body": "1KiB"})
    broken = {"headers": {"content-type": "application/json"}, "body": b'{"key": "k"'}
    large = form("key=k&text=" + "x" * 2000)
    assert api.post(**broken).problem == (400, "attribute-invalid")
    assert api.post(**large).problem == (413, "body-too-large")
    assert upstream.requests == []
    assert [api.request("PUT", **request).status for request in (broken, large)] == [200, 200]
