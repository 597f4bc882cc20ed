"""Attributes that are worked out from other data: `body_sha256`, and a `json` pointer into a value."""

import gzip
import hashlib
import json
from urllib.parse import quote

import pytest

from harness.configs import limited
from harness.scenarios import multipart

FORM = {"content-type": "application/x-www-form-urlencoded"}
BODIES = [
    {"json": {"a": 1}},
    {"headers": {"content-type": "application/json"}, "body": b'{"a":1}'},
    {"headers": {"content-type": "application/json"}, "body": b"{broken"},
    {"headers": {"content-type": "application/xml; charset=utf-16"}, "body": "<a/>".encode("utf-16")},
    {"headers": {"content-encoding": "gzip"}, "body": gzip.compress(b"text")},
    {"body": bytes(range(256)) * 1000, "chunked": True},
    {"body": b"\0", "http2": True},
]


def deduplicating(*by):
    return {"routes": [{"match": "POST /", "dedupe": {"by": by}}]}


def test_body_sha256_tells_any_two_bodies_apart(proxy, upstream):
    api = proxy(deduplicating("body_sha256"))
    firsts, again = ([api.post(**body).body for body in BODIES] for _ in range(2))
    assert firsts == again == [run.answer for run in upstream.requests]
    api = proxy(limited(1, by=["body_sha256"]))
    assert [api.post(**body).status for body in BODIES * 2] == [200] * len(BODIES) + [429] * len(BODIES)


def test_body_sha256_is_the_hash_in_hex_however_the_body_is_framed(proxy):
    api = proxy(limited(0, when={"body_sha256": hashlib.sha256(b"banned").hexdigest()}))
    for framing in ({}, {"chunked": True}, {"http2": True}):
        assert [api.post(body=body, **framing).status for body in (b"banned", b"banned ")] == [429, 200]


def test_an_empty_body_has_no_hash_and_a_large_one_is_refused(proxy):
    api = proxy(limited(9, by=["body_sha256"], on_missing="reject") | {"max_body": "1KiB"})
    assert {it.problem for it in (api.get(), api.post(), api.post(chunked=True))} == {
        (400, "attribute-missing")
    }
    assert api.post(body=bytes(1025)).problem == (413, "body-too-large")


def test_hashing_a_compressed_body_does_not_make_its_fields_readable(proxy):
    api = proxy({"attributes": {"a": {"body": "/a"}}} | limited(9, by=["a"]) | deduplicating("body_sha256"))
    assert api.post(json={"a": 1}, headers={"content-encoding": "gzip"}).problem == (400, "attribute-invalid")


@pytest.mark.parametrize(
    "config",
    [
        {"attributes": {"body_sha256": {"query": "v"}}} | limited(1, by=["body_sha256"]),
        {"routes": [{"match": "POST /{body_sha256}", **limited(1, by=["body_sha256"])}]},
    ],
    ids=["attribute", "parameter"],
)
def test_a_configs_own_body_sha256_wins(proxy, config):
    api = proxy(config)
    requests = [("/a?v=a", b"one"), ("/b?v=b", b"one"), ("/a?v=a", b"two")]
    assert [api.post(path, body=body).status for path, body in requests] == [200, 200, 429]


SOURCES = {
    "form": ({"body": "/doc"}, lambda text: {"headers": FORM, "body": f"doc={quote(text)}".encode()}),
    "multipart": ({"body": "/doc"}, lambda text: multipart("edge", doc=text.encode())),
    "json_string": ({"body": "/doc"}, lambda text: {"json": {"doc": text}}),
    "header": ({"header": "x-doc"}, lambda text: {"headers": {"x-doc": text}}),
    "query": ({"query": "doc"}, lambda text: {"path": f"/?doc={quote(text)}"}),
}


@pytest.mark.parametrize(("source", "carrying"), SOURCES.values(), ids=SOURCES)
def test_json_reads_inside_another_source(proxy, source, carrying):
    attributes = {"attributes": {"id": source | {"json": "/event/id"}}}
    ids = ("a", 2**53, 2**53 + 1, "a", 2**53)
    requests = [carrying(json.dumps({"try": n, "event": {"id": id_}})) for n, id_ in enumerate(ids)]

    api = proxy(attributes | deduplicating("id"))
    assert ["x-deduplicated" in api.post(**it).headers for it in requests] == [False] * 3 + [True] * 2

    api = proxy(attributes | limited(1, by=["id"], on_missing="reject"))
    assert [api.post(**it).status for it in requests] == [200] * 3 + [429] * 2
    for text in ("", "{}", '{"event": {"id": null}}'):
        assert api.post(**carrying(text)).problem == (400, "attribute-missing"), text
    for text in ("words", '{"event": ', '{"event": {"id": "b", "id": "c"}}'):
        assert api.post(**carrying(text)).problem == (400, "attribute-invalid"), text


def test_json_is_normalized_after_the_pointer_and_works_in_a_condition(proxy):
    attributes = {
        "email": {"header": "x-doc", "json": "/Email", "normalize": "email"},
        "plan": {"header": "x-doc", "json": "/plan"},
    }
    api = proxy({"attributes": attributes} | limited(1, by=["email"], unless={"plan": "Team"}))
    documents = [{"Email": "ann@x.test"}, {"Email": " ANN@x.test"}, {"Email": "ann@x.test", "plan": "Team"}]
    assert [api.get(headers={"x-doc": json.dumps(it)}).status for it in documents] == [200, 429, 200]


def test_json_finds_the_same_value_in_an_object_as_in_its_text(proxy):
    api = proxy({"attributes": {"id": {"body": "/doc", "json": "/id"}}} | limited(1, by=["id"]))
    documents = [{"id": "a"}, {"id": "b"}, '{"id": "a"}', {"id": ["c"]}]
    assert [api.post(json={"doc": it}).status for it in documents] == [200, 200, 429, 400]


def test_a_limit_also_charges_a_rival_document(proxy):
    api = proxy({"attributes": {"id": {"body": "/doc", "json": "/id"}}} | limited(1, by=["id"]))
    assert api.post(json={"doc": '{"id": "a"}'}).status == 200
    assert api.post("/?doc=" + quote('{"id": "a"}'), json={"doc": '{"id": "b"}'}).status == 429
