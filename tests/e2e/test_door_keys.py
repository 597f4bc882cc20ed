"""`onceward key` shows and mends records through the operator's door."""

import time
from contextlib import ExitStack, contextmanager
from datetime import datetime

import pytest

from harness import Gate, Reply, eventually
from harness.authentication import jwt, jwt_authn
from harness.configs import keyed, relayed
from harness.door import TOKEN, short_hash
from harness.scenarios import in_progress, lose

ORDER = {"key": "k", "json": {"amount": 5}}
ANSWER = b'{"id":"found"}'
CREATED = Reply(status=201, headers={"location": "/payments/first"})
LOST = Reply(status=504)
UNKNOWN = (410, "idempotency-outcome-unknown")
NOT_KEPT = (410, "idempotency-response-unavailable")

COMMANDS = {
    "release": ["release"],
    "force": ["release", "--force"],
    "resolve": ["resolve", "--status", 202],
    "erase": ["erase"],
}
# For each state, the `state`, `status` and `answer_stored` that `key show` gives, and a retry's status.
STATES = {
    "free": (("free", None, False), 200),
    "running": (("running", None, False), 409),
    "unknown": (("unknown", None, False), 410),
    "done": (("done", 201, True), 201),
    "erased": (("done", 201, False), 410),
    "resolved": (("done", 202, True), 202),
    "resolved and erased": (("done", 202, False), 410),
}
# The state that a command leaves. It refuses in any other case.
CHANGES = {
    ("unknown", "release"): "free",
    ("unknown", "force"): "free",
    ("unknown", "resolve"): "resolved",
    ("done", "force"): "free",
    ("done", "erase"): "erased",
    ("erased", "force"): "free",
    ("erased", "erase"): "erased",
    ("resolved", "force"): "free",
    ("resolved", "erase"): "resolved and erased",
}


def brief(shown):
    return shown["state"], shown["status"], shown["answer_stored"]


@contextmanager
def key_in(state, key, api, door, upstream):
    with ExitStack() as stack:
        if state == "running":
            stack.enter_context(in_progress(api, upstream, key=key))
        elif state != "free":
            upstream.script(LOST if state in ("unknown", "resolved") else CREATED)
            api.post(key=key)
        if command := {"erased": "erase", "resolved": "resolve"}.get(state):
            door.key(*COMMANDS[command], key)
        upstream.script(Reply())
        yield


@pytest.mark.parametrize("state", ["free", "running", "unknown", "done", "erased", "resolved"])
def test_each_command_changes_only_the_states_that_it_is_for(operated, upstream, state):
    api, door = operated(keyed())
    for key, command in COMMANDS.items():
        with key_in(state, key, api, door, upstream):
            assert brief(door.key("show", key)) == STATES[state][0]
            runs, logged = upstream.count(), len(door.changes())
            if after := CHANGES.get((state, key)):
                assert brief(door.key(*command, key)) == STATES[after][0], key
            else:
                status, message = door.refusal("key", *command, key)
                assert (status, "nothing was changed" in message) == (1, True), (key, message)
            assert len(door.changes()) == logged + bool(after)
            assert api.post(key=key).status == STATES[after or state][1], key
            assert upstream.count() == runs + ((after or state) == "free")


def test_show_names_the_first_request_and_the_expiry_and_never_the_answer(operated, upstream):
    api, door = operated(keyed(ttl="2h"))
    upstream.script(Reply(status=201, body=b"a card number", headers={"location": "/a-card"}))
    began = time.time()
    api.post(**ORDER)
    reuse, shown = api.post("/other", **ORDER).json(), door.key("show", "k")
    assert shown["first_request_id"] == upstream.runs()[0].headers["x-request-id"]
    assert shown["first_seen"] == reuse["first_seen"]
    assert began - 2 <= datetime.fromisoformat(shown["expires"]).timestamp() - 7200 <= time.time() + 1
    assert "card" not in f"{shown} {door.run('key', 'show', 'k').stdout}"


@pytest.mark.parametrize(
    "rule", [keyed(), relayed(), keyed(compare={"parsed": True})], ids=["streamed", "relayed", "parsed"]
)
def test_a_resolved_key_replays_the_operators_answer_to_its_own_endpoint(operated, upstream, rule):
    api, door = operated(rule)
    lose(api, upstream, **ORDER)
    first_request_id = api.post(**ORDER).json()["first_request_id"]
    assert door.resolve("k", "--header", "Location: /payments/7")["first_request_id"] == first_request_id
    for retry in (api.post(**ORDER), api.post(key="k", json={"amount": 6}), api.post(key="k")):
        assert (retry.status, retry.replayed, retry.body) == (201, True, ANSWER)
        assert retry.headers["content-type"] == "application/json"
        assert retry.headers["location"] == "/payments/7"
    assert api.post("/refunds", **ORDER).problem == (422, "idempotency-key-reused")
    assert upstream.count() == 1


def test_an_answer_of_any_bytes_up_to_max_response_replays(operated, upstream):
    api, door = operated(keyed(max_response="2MiB"))
    body = bytes(range(256)) * 8192
    lose(api, upstream, **ORDER)
    status, message = door.refusal("key", "resolve", "k", "--status=201", "--body=-", stdin=body + b"!")
    assert (status, "max_response" in message) == (2, True)
    door.resolve("k", body=body)
    retry = api.post(**ORDER)
    assert (retry.headers["content-type"], retry.body == body) == ("application/octet-stream", True)


def test_a_released_key_runs_once_more_and_is_then_protected_again(operated, upstream):
    api, door = operated(relayed())
    lose(api, upstream, **ORDER)
    door.key("release", "k")
    second = api.post(**ORDER)
    assert api.post(**ORDER).replays(second)
    assert upstream.count() == 2


def test_an_erased_key_keeps_its_status_and_loses_its_location(operated, upstream):
    api, door = operated(keyed(on_unknown_outcome="retry"))
    upstream.script(CREATED)
    api.post(**ORDER)
    expires = datetime.fromisoformat(door.key("show", "k")["expires"])
    began = time.time()
    kept_until = datetime.fromisoformat(door.key("erase", "k")["expires"])
    assert abs((kept_until - expires).total_seconds()) <= 2 + time.time() - began
    retry = api.post(**ORDER)
    assert (retry.problem, retry.json()["original_status"], upstream.count()) == (NOT_KEPT, 201, 1)
    assert "/payments/first" not in f"{retry.headers} {retry.body}"


def test_a_business_id_is_mended_by_the_name_of_its_dedupe(operated, upstream):
    route = {"match": "POST /hooks", "dedupe": {"name": "events", "by": ["event"]}}
    api, door = operated({"attributes": {"event": {"body": "/id"}}, "routes": [route]})
    events = ("--dedupe", "events")

    def deliver(event):
        return api.post("/hooks", json={"id": event})

    for event in ("ran", "never-ran"):
        lose(api, upstream, "/hooks", json={"id": event})
        assert door.key("show", *events, event=event)["state"] == "unknown"
    assert door.refusal("key", "resolve", *events, "--status=400", event="ran")[0] == 2
    door.resolve(*events, event="ran")
    duplicate = deliver("ran")
    assert (duplicate.status, duplicate.headers["x-deduplicated"], duplicate.body) == (200, "true", ANSWER)
    door.key("erase", *events, event="ran")
    assert ANSWER not in deliver("ran").body
    assert upstream.count() == 2

    door.key("release", *events, event="never-ran")
    assert (deliver("never-ran").status, upstream.count()) == (200, 3)


def test_a_key_that_is_per_endpoint_needs_its_request(operated, upstream):
    api, door = operated(keyed(per_endpoint=True))
    for path in ("/payments", "/refunds"):
        lose(api, upstream, path, **ORDER)
    status, message = door.refusal("key", "release", "k")
    assert (status, "--request" in message) == (2, True)
    door.key("release", "k", "--request", "POST /refunds")
    assert [api.post(path, **ORDER).problem for path in ("/payments", "/refunds")] == [UNKNOWN, (200, None)]


def test_a_key_that_two_routes_have_needs_its_request(operated, upstream):
    routes = [{"match": "/payments", **keyed(scope=["bearer"])}, {"match": "/refunds", **keyed()}]
    api, door = operated({"routes": routes})
    for path in ("/payments", "/refunds"):
        lose(api, upstream, path, key="k", bearer="ann")
    status, message = door.refusal("key", "release", "k", bearer="ann")
    assert (status, "--request" in message, door.changes()) == (2, True, [])
    door.key("release", "k", "--request", "POST /payments", bearer="ann")
    assert [api.post(path, key="k", bearer="ann").status for path in ("/payments", "/refunds")] == [200, 410]


ATTRIBUTES = {
    "tenant": {"header": "x-tenant"},
    "org": {"jwt": "org"},
    "account": {"body": "/account"},
    "email": {"query": "email", "normalize": "email"},
    "caller": {"first_of": ["tenant", "ip"]},
}
# The attribute in `scope`, a request that has it, and the flags for that caller and for another.
SCOPES = {
    "header": ("tenant", {"headers": {"x-tenant": "a=b c"}}, "--with=tenant=a=b c", "--with=tenant=a"),
    "bearer": ("bearer", {"bearer": "ann"}, "--with=bearer=ann", "--with=bearer=Ann"),
    "authorization": (
        "authorization",
        {"headers": {"authorization": "Bot  abc"}},
        "--with=authorization=Bot abc",
        "--with=authorization=Bot abd",
    ),
    "claim": ("org", {"bearer": jwt(org="acme")}, "--with=org=acme", "--with=org=other"),
    "numeric_claim": ("org", {"bearer": jwt(org=42)}, "--with=org=42", "--with=org=43"),
    "parameter": ("shop", {}, "--with=shop=é 7", "--with=shop=8"),
    "path": ("shop", {}, "--request=POST /shops/%C3%A9%207", "--request=POST /shops/8"),
    "body": ("account", {"json": {"account": 12}}, "--with=account=12", "--with=account=13"),
    "normalized": ("email", {}, "--with=email=ANN@x.test", "--with=email=bob@x.test"),
    "first_choice": ("caller", {"headers": {"x-tenant": "t"}}, "--with=tenant=t", "--with=ip=127.0.0.1"),
    "last_choice": ("caller", {"source": "127.0.0.2"}, "--with=ip=127.0.0.2", "--with=tenant=127.0.0.2"),
    "ip": ("ip", {"source": "127.0.0.2"}, "--with=ip=127.0.0.2", "--with=ip=127.0.0.1"),
}


def test_the_command_finds_a_key_in_the_scope_that_the_filter_gave_it(operated, upstream):
    for key, (attribute, request, owner, stranger) in SCOPES.items():
        routes = [{"match": "POST /shops/{shop}", **keyed(scope=[attribute])}]
        api, door = operated({"attributes": ATTRIBUTES, "routes": routes}, before=[jwt_authn(forward=True)])
        path = "/shops/%C3%A9%207?email=Ann@X.test"
        lose(api, upstream, path, key=key, **request)
        assert door.key("show", key, stranger)["state"] == "free", key
        assert door.refusal("key", "show", key)[0] == 2, key
        door.resolve(key, owner)
        assert api.post(path, key=key, **request).body == ANSWER, key


def test_each_change_is_logged_with_no_credential_and_no_answer(operated, upstream):
    api, door = operated(keyed(scope=["bearer", "tenant"]) | {"attributes": ATTRIBUTES})
    caller = {"bearer": "the-customers-token", "tenant": 'a"b'}
    for key in "ab":
        lose(api, upstream, key=key, bearer=caller["bearer"], headers={"x-tenant": caller["tenant"]})
    door.key("show", "a", **caller)
    door.key("release", "a", **caller)
    door.resolve("b", **caller)
    door.key("erase", "b", **caller)
    door.key("release", "b", "--force", **caller)

    whose = rf"bearer={short_hash(caller['bearer'])} tenant=a\"b"
    assert door.changes() == [
        f'{change} "key {key} {whose}", with the token {short_hash(TOKEN)}: done'
        for change, key in (("release", "a"), ("resolve", "b"), ("erase", "b"), ("release by force", "b"))
    ]
    api.wait_for_log("door from")
    assert not [text for text in (TOKEN, caller["bearer"], ANSWER.decode()) if text in api.log()]


def test_a_detached_call_whose_client_has_left_is_still_running(operated, upstream):
    api, door = operated(relayed())
    upstream.script(Reply(status=201, gate=(gate := Gate())))
    with api.start("POST", **ORDER):
        upstream.wait_for_run()
    api.wait_for_log("downstream_remote_disconnect")
    status, message = door.refusal("key", "release", "k", "--force")
    assert (status, "running" in message) == (1, True)
    gate.open()
    eventually(lambda: door.key("show", "k")["state"] == "done", "the answer")
    assert (api.post(**ORDER).replayed, upstream.count()) == (True, 1)
