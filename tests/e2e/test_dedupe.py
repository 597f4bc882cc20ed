"""De-duplication on a business id."""

import gzip
import time

import pytest

from harness import Reply, Request, eventually, start_all
from harness.configs import detached, keyed, limited
from harness.scenarios import hang_up, in_progress, settled, wait_for_open_requests

ATTRIBUTES = {"id": {"body": "/id"}, "on": {"body": "/on"}}
CREATED = Reply(status=201)
ONE = {"bearer": "ann", "json": {"id": "one"}}


def deduplicating(**fields):
    route = {"match": "POST /{rest...}", "dedupe": {"by": ["bearer", "id"], **fields}}
    return {"attributes": ATTRIBUTES, "routes": [route]}


def duplicates(again, first):
    return (again.status, again.headers.get("x-deduplicated"), again.body) == (200, "true", first.body)


@pytest.fixture(autouse=True)
def creating(upstream):
    upstream.script(CREATED)


@pytest.mark.parametrize("latch", ["same_vm", "own_vm"])
def test_a_known_id_gets_the_first_answer_with_200_whatever_else_the_body_says(proxy, upstream, latch):
    upstream.script(Reply(status=201, headers={"location": "/things/1"}))
    api = proxy(deduplicating(), latch=latch)
    first, again = api.post(**ONE), api.post(bearer="ann", json={"id": "one", "title": "changed"})
    assert (first.status, first.headers.get("x-deduplicated")) == (201, None)
    assert duplicates(again, first)
    assert (again.headers["location"], again.replayed) == ("/things/1", False)
    assert len(upstream.requests) == 1


def test_other_ids_and_other_callers_run(proxy):
    api = proxy(deduplicating())
    # The last two are one double.
    requests = [("ann", "one"), ("ann", "One"), ("bob", "one"), ("ann", 2**53), ("ann", 2**53 + 1)]
    assert [api.post(bearer=name, json={"id": id_}).status for name, id_ in requests] == [201] * 5


@pytest.mark.parametrize(
    "request_fields",
    [ONE | {"json": {}}, ONE | {"json": {"id": None}}, ONE | {"json": {"id": ""}}, ONE | {"bearer": None}],
    ids=["no_id", "null_id", "empty_id", "no_caller"],
)
def test_a_request_that_lacks_part_of_the_id_never_matches_anything(proxy, request_fields):
    assert proxy(deduplicating()).statuses(2, "POST", **request_fields) == [201, 201]


def test_every_2xx_binds_the_id_and_only_requests_that_ask_get_the_first_answer(proxy, upstream):
    api = proxy(deduplicating(when={"on": "id"}))
    first, second = api.post(**ONE), api.post(**ONE)
    assert (first.status, second.status) == (201, 201)
    assert duplicates(api.post(bearer="ann", json={"id": "one", "on": "id"}), first)
    assert upstream.count() == 2


def test_an_answer_that_is_not_2xx_binds_nothing(proxy, upstream):
    upstream.script(*(Reply(status=status) for status in (302, 400, 409, 500, 201)))
    assert proxy(deduplicating()).statuses(6, "POST", **ONE) == [302, 400, 409, 500, 201, 200]


def test_an_id_is_free_after_its_ttl(proxy, upstream):
    api, start = proxy(deduplicating(ttl="500ms")), time.time()
    api.post(**ONE)
    eventually(lambda: api.post(**ONE).status == 201)
    assert time.time() - start >= 0.5 - 0.001
    assert upstream.count() == 2


@pytest.mark.parametrize(("reply", "runs"), [(CREATED, 1), (Reply(status=400), 2)], ids=["succeeds", "fails"])
def test_parallel_requests_wait_for_the_first_and_one_takes_over_if_it_fails(proxy, upstream, reply, runs):
    api = proxy(deduplicating())
    with in_progress(api, upstream, reply, **ONE) as call:
        others = start_all([api], [Request("POST", **ONE)] * 20)
        wait_for_open_requests(api, 21)
    assert call.response().status == reply.status
    assert {other.response().body for other in others} == {upstream.runs()[-1].answer}
    assert [run.body for run in upstream.requests] == [b'{"id": "one"}'] * runs


def test_a_parallel_request_gets_409_once_its_wait_is_over(proxy, upstream):
    api = proxy(deduplicating(wait="100ms"))
    with in_progress(api, upstream, **ONE) as call:
        assert api.post(**ONE).problem == (409, "idempotency-in-progress")
    assert (call.response().status, upstream.count()) == (200, 1)


@pytest.mark.parametrize(
    ("policy", "problem", "runs"),
    [("refuse", (410, "idempotency-outcome-unknown"), 1), ("retry", (200, None), 2)],
    ids=["refuse", "retry"],
)
def test_an_id_whose_outcome_is_unknown_follows_the_policy(proxy, upstream, policy, problem, runs):
    api = proxy(deduplicating(on_unknown_outcome=policy))
    with in_progress(api, upstream, **ONE) as call:
        hang_up(api, call)
    assert (settled(api, **ONE).problem, upstream.count()) == (problem, runs)


@pytest.mark.parametrize("key", ["k1", None], ids=["keyed", "no_key"])
def test_a_detached_creation_binds_its_id_with_the_client_gone(proxy, upstream, key):
    api = proxy(deduplicating() | detached())
    with in_progress(api, upstream, CREATED, key=key, **ONE) as call:
        hang_up(api, call)
    again = api.post(key="k2", **ONE)
    [run] = upstream.requests
    assert (again.status, again.headers["x-deduplicated"], again.body) == (200, "true", run.answer)


def test_a_key_is_checked_before_the_id(proxy, upstream):
    api = proxy(deduplicating() | keyed())
    first = api.post(key="k1", **ONE)
    assert api.post(key="k1", **ONE).replays(first)
    assert api.post(key="k1", bearer="ann", json={"id": "one", "n": 2}).status == 422
    assert [duplicates(api.post(key="k2", **ONE), first) for _ in range(2)] == [True, True]
    assert upstream.count() == 1


def test_a_duplicate_is_free_and_a_creation_that_a_limit_refused_binds_nothing(proxy):
    api = proxy(deduplicating() | limited(1))
    assert api.statuses(2, "POST", **ONE) == [201, 200]
    assert api.statuses(2, "POST", bearer="ann", json={"id": "two"}) == [429, 429]
    assert proxy(deduplicating()).post(bearer="ann", json={"id": "two"}).status == 201


def test_an_answer_too_large_to_store_still_binds_the_id(proxy, upstream):
    upstream.script(Reply(status=201, size=1025))
    api = proxy(deduplicating(max_response="1KiB"))
    assert api.post(**ONE).status == 201
    assert (api.post(**ONE).problem, upstream.count()) == ((410, "idempotency-response-unavailable"), 1)


def test_routes_share_ids_only_by_name(proxy):
    names = {"a": "shared", "b": "shared", "c": None, "d": None}
    routes = [{"match": f"/{path}", "dedupe": {"by": ["id"], "name": name}} for path, name in names.items()]
    api = proxy({"attributes": {"id": {"header": "x-id"}}, "routes": routes})
    statuses = [api.post(f"/{path}", headers={"x-id": "1"}, body=b"any").status for path in names]
    assert statuses == [201, 200, 201, 201]


@pytest.mark.parametrize("detach", [True, {"envoy_cluster": "detach"}], ids=["relayed", "named"])
def test_dedupe_detaches_with_no_idempotency_section(proxy, upstream, detach):
    api = proxy(deduplicating(detach=detach))
    with in_progress(api, upstream, CREATED, **ONE) as call:
        hang_up(api, call)
    again = api.post(**ONE)
    [run] = upstream.requests
    assert (again.status, again.headers["x-deduplicated"], again.body) == (200, "true", run.answer)


@pytest.mark.parametrize(
    ("for_keys", "for_ids", "without_key", "with_key"),
    [
        ("keys", None, "keys", "keys"),
        ("keys", "ids", "ids", "keys"),
        ("keys", False, None, "keys"),
        (None, "ids", "ids", "ids"),
    ],
)
def test_the_detach_of_a_key_comes_before_that_of_an_id(
    proxy, upstream, for_keys, for_ids, without_key, with_key
):
    """Each `detach` shows by the header that it removes."""
    upstream.script(Reply(headers={"keys": "1", "ids": "1"}))
    keys, ids = (name and {"remove_response_headers": [name]} for name in (for_keys, for_ids))
    api = proxy(deduplicating(detach=ids) | keyed(detach=keys))
    for key, removed in ((None, without_key), ("k", with_key)):
        headers = api.post(key=key, bearer="ann", json={"id": str(key)}).headers
        assert {name for name in ("keys", "ids") if name not in headers} == {removed} - {None}


def test_only_the_listed_methods_have_an_id(proxy, upstream, namespace):
    dedupe = {"by": ["id"], "methods": ["POST", "PUT"], "on_missing": "reject"}
    api = proxy({"attributes": ATTRIBUTES, "routes": [{"match": "/", "dedupe": dedupe}]})
    methods = ("PATCH", "POST", "PUT", "PATCH")
    assert [api.request(method, **ONE).status for method in methods] == [201, 201, 200, 201]
    assert api.get().status == 201
    assert api.metric("onceward_unidentified_total", config=namespace) == 0


def unidentified(api, namespace):
    labels = {"config": namespace, "route": "POST /{rest...}"}
    return [api.metric("onceward_unidentified_total", cause=it, **labels) for it in ("missing", "unreadable")]


@pytest.mark.parametrize(
    ("policy", "problem", "runs"),
    [(None, (201, None), 3), ("run", (201, None), 3), ("reject", (400, "attribute-missing"), 0)],
)
def test_a_request_with_no_id_follows_on_missing_and_is_counted(
    proxy, upstream, namespace, policy, problem, runs
):
    api = proxy(deduplicating(on_missing=policy))
    lacking = [ONE | {"json": {}}, ONE | {"json": None}, ONE | {"bearer": None}]
    assert [api.post(**request).problem for request in lacking] == [problem] * 3
    assert upstream.count() == runs
    assert api.statuses(2, "POST", **ONE) == [201, 200]
    eventually(lambda: unidentified(api, namespace) == [3, 0], "three missing ids")


JSON = {"content-type": "application/json"}
LARGE = b'{"id": "one", "text": "%s"}' % (b"x" * 300_000)
UNREADABLE = [
    ({"headers": JSON, "body": b'{"id": "one"'}, 400),
    ({"headers": JSON | {"content-encoding": "gzip"}, "body": gzip.compress(b'{"id": "one"}')}, 400),
    ({"headers": {"content-type": "application/xml"}, "body": b"<id>one</id>"}, 400),
    ({"headers": JSON, "body": LARGE}, 413),
    ({"headers": JSON, "body": LARGE, "chunked": True}, 413),
    ({"headers": JSON, "body": LARGE, "chunked": True, "http2": True}, 413),
]


def test_by_default_an_unreadable_body_is_refused_and_counted(proxy, upstream, namespace):
    api = proxy(deduplicating() | {"max_body": "64KiB"})
    for request, status in UNREADABLE:
        assert api.post(bearer="ann", **request).status == status
    assert upstream.requests == []
    eventually(lambda: unidentified(api, namespace) == [0, len(UNREADABLE)], "the unreadable bodies")


@pytest.mark.parametrize(
    "detach", [False, True, {"envoy_cluster": "detach"}], ids=["streamed", "relayed", "named"]
)
def test_on_unreadable_run_delivers_the_whole_body_every_time(proxy, upstream, namespace, detach):
    api = proxy(
        deduplicating(on_unreadable="run", on_missing="reject", detach=detach) | {"max_body": "64KiB"}
    )
    for request, _ in UNREADABLE:
        assert api.statuses(2, "POST", bearer="ann", **request) == [201, 201]
        assert [run.body for run in upstream.runs()[-2:]] == [request["body"]] * 2
    assert api.statuses(2, "POST", **ONE) == [201, 200]
    eventually(lambda: unidentified(api, namespace) == [0, 2 * len(UNREADABLE)], "the unreadable bodies")


def test_on_unreadable_run_still_refuses_two_ids(proxy):
    api = proxy(deduplicating(on_unreadable="run"))
    twice = api.post(bearer="ann", headers=JSON, body=b'{"id": "one", "id": "two"}')
    assert twice.problem == (400, "attribute-invalid")


def test_on_unreadable_run_is_no_way_past_a_limit_or_a_key(proxy, upstream):
    config = deduplicating(on_unreadable="run") | {"max_body": "64KiB"}
    api = proxy(config | limited(9, by=["id"]))
    assert [api.post(bearer="ann", **it).status for it, _ in UNREADABLE] == [it for _, it in UNREADABLE]
    api = proxy(config | keyed())
    for number, (request, _) in enumerate(UNREADABLE):
        first, retry = (api.post(key=f"k{number}", bearer="ann", **request) for _ in range(2))
        assert retry.replays(first), number
    assert upstream.count() == len(UNREADABLE)
