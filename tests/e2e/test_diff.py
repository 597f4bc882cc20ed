"""For each kind of edit, `onceward diff` says what a real Envoy then does.

A request goes out under the old config, and again under the new one.
"""

import json
import subprocess
from dataclasses import dataclass, field, replace
from typing import Any

import pytest

from harness import Reply
from harness.authentication import jwt, jwt_authn
from harness.command import COMMAND
from harness.configs import fixed, keyed, limit
from harness.encryption import KEYS, encrypting

KEPT, REFUSED, LOST, AGAIN = "kept", "refused", "lost", "runs-again"
HARM = (KEPT, "depends", REFUSED, LOST, AGAIN)
REQUEST = {
    "json": {"id": "order-1", "padding": "x" * 100},
    "headers": {"x-a": "Ann", "x-b": "bob", "x-m": "live", "x-forwarded-for": "192.0.2.1"},
}
ATTRIBUTES = {
    **{name: {"header": f"x-{name}"} for name in ("a", "b", "m", "absent")},
    "also_a": {"header": "X-A"},
    "lower_a": {"header": "x-a", "normalize": "email"},
    "z": {"query": "z"},
    "order": {"body": "/id"},
    "user": {"jwt": "sub"},
    "key_header": {"header": "idempotency-key"},
    **{
        choices.replace(" ", "_or_"): {"first_of": choices.split()}
        for choices in ("a b", "b a", "z a", "absent a", "absent b", "key_header order")
    },
    "only_absent": {"first_of": ["absent"]},
}


@dataclass(frozen=True)
class Edit:
    """A route's fields, or a list of routes. Patterns and limits' names are put under the edit's name."""

    expected: str
    old: Any
    new: Any
    state: str = ""
    reply: Reply = field(default_factory=Reply)


def scoped(*scope, match="POST /{x}/{y}"):
    return keyed(scope=scope) | {"match": match}


def deduped(*by, **fields):
    return {"dedupe": {"by": by or ["a"], **fields}}


def counted(*by, **fields):
    return {"limits": [limit(1, by=by, **fields)]}


def banning(by="a", **fields):
    return counted(by, ban={"after": 1, "within": "1h", "for": "1h"}, **fields)


def pausing(by="a", **fields):
    return {"limits": [limit(99, by=[by], pause_on=[429], **fields)]}


SMALL, OTHER_PATTERN = {"max_body": 64}, {"match": "POST /{rest...}"}
LOST_ANSWER, SLOW_DOWN = Reply(status=504), Reply(status=429, headers={"retry-after": "200"})
OF_KEYS = {
    "attribute_renamed": Edit(KEPT, scoped("a"), scoped("also_a")),
    "source": Edit(AGAIN, scoped("a"), scoped("b")),
    "scope_reordered": Edit(KEPT, scoped("a", "m"), scoped("m", "a")),
    "scope_widened": Edit(AGAIN, scoped("a"), scoped("a", "m")),
    "normalize": Edit(AGAIN, scoped("a"), scoped("lower_a")),
    "last_choice_added": Edit(KEPT, scoped("a"), scoped("a_or_b")),
    "last_choice_removed": Edit(REFUSED, scoped("absent_or_a"), scoped("only_absent")),
    "last_choice_replaced": Edit(AGAIN, scoped("absent_or_a"), scoped("absent_or_b")),
    "choices_swapped": Edit(AGAIN, scoped("a_or_b"), scoped("b_or_a")),
    "absent_first_choice_reorders": Edit(AGAIN, scoped("a", "m"), scoped("z_or_a", "m")),
    "parameter_renamed": Edit(AGAIN, scoped("x"), scoped("w", match="POST /{w}/{y}")),
    "parameter_moved": Edit(AGAIN, scoped("x"), scoped("x", match="POST /{y}/{x}")),
    "parameter_missing": Edit(REFUSED, scoped("x"), scoped("x", match=["POST /{w}/{y}", "POST /{x}"])),
    "other_parameter_renamed": Edit(KEPT, scoped("x"), scoped("x", match="POST /{x}/{w}")),
    "route_renamed": Edit(KEPT, keyed(), keyed() | {"name": "renamed"}),
    "route_in_scope_renamed": Edit(AGAIN, scoped("route"), scoped("route") | {"name": "other-name"}),
    "route_split": Edit(KEPT, keyed(), [keyed() | {"match": "POST /7/8"}, keyed()]),
    "route_put_ahead": Edit(AGAIN, keyed(), [{"match": "POST /7/{y}"}, keyed()]),
    "routes_swapped": Edit(AGAIN, [keyed(), OTHER_PATTERN], [OTHER_PATTERN, keyed()]),
    "route_removed": Edit(AGAIN, keyed(), []),
    "removed": Edit(AGAIN, keyed(), {}),
    "disabled": Edit(AGAIN, keyed(), keyed(enabled=False)),
    "methods_narrowed": Edit(AGAIN, keyed(), keyed(methods=["PUT"])),
    "other_methods_dropped": Edit(KEPT, keyed(), keyed(methods=["POST"])),
    "per_endpoint": Edit(AGAIN, keyed(), keyed(per_endpoint=True)),
    "header": Edit(AGAIN, keyed(), keyed(header="x-absent")),
    "key_from_the_same_header": Edit(KEPT, keyed(), keyed(key_from="key_header_or_order")),
    "key_from_elsewhere": Edit(AGAIN, keyed(), keyed(key_from="order")),
    "longer_keys": Edit(REFUSED, keyed(), keyed(key={"min_length": 8})),
    "fewer_characters": Edit(REFUSED, keyed(), keyed(key={"charset": "a-z"})),
    "more_characters": Edit(KEPT, keyed(key={"charset": "a-z0-9-"}), keyed()),
    # The retry comes later than this.
    "shorter_ttl": Edit(KEPT, keyed(), keyed(ttl="1ms")),
    "retry_unknown": Edit(AGAIN, keyed(), keyed(on_unknown_outcome="retry"), reply=LOST_ANSWER),
    "refuse_unknown": Edit(KEPT, keyed(on_unknown_outcome="retry"), keyed(), reply=LOST_ANSWER),
    "release_on": Edit(KEPT, keyed(), keyed(release_on=[409]), reply=Reply(status=409)),
    "harmless": Edit(KEPT, keyed(), keyed(compare={"parsed": True}, required=True, max_response=1)),
    "max_body": Edit(REFUSED, scoped("order"), scoped("order") | SMALL),
}
OF_IDS = {
    "removed": Edit(AGAIN, deduped(), {}),
    "by": Edit(AGAIN, deduped(), deduped("b")),
    "name": Edit(AGAIN, deduped(name="n1"), deduped(name="n2")),
    "pattern": Edit(AGAIN, deduped(), deduped() | OTHER_PATTERN),
    "pattern_of_a_named_one": Edit(KEPT, deduped(name="n3"), deduped(name="n3") | OTHER_PATTERN),
    "methods_narrowed": Edit(AGAIN, deduped(), deduped(methods=["PUT"])),
    "when_narrowed": Edit(AGAIN, deduped(), deduped(when={"m": "test"})),
    "when_widened": Edit(KEPT, deduped(when={"m": "live"}), deduped(when={"m": ["live", "test"]})),
    "missing_runs": Edit(AGAIN, deduped("absent_or_a"), deduped("only_absent")),
    "missing_rejected": Edit(REFUSED, deduped("absent_or_a"), deduped("only_absent", on_missing="reject")),
    "shorter_ttl": Edit(KEPT, deduped(), deduped(ttl="1ms")),
    "retry_unknown": Edit(AGAIN, deduped(), deduped(on_unknown_outcome="retry"), reply=LOST_ANSWER),
    "max_body": Edit(REFUSED, deduped("order"), deduped("order") | SMALL),
    "max_body_runs": Edit(AGAIN, deduped("order"), deduped("order", on_unreadable="run") | SMALL),
}
OF_LIMITS = {
    "quota": Edit(KEPT, {"limits": [limit(5)]}, counted()),
    "window": Edit(KEPT, counted(), counted(window="2h")),
    "period": Edit(KEPT, {"limits": [fixed(1)]}, {"limits": [fixed(1, window="2h")]}),
    "attribute_renamed": Edit(KEPT, counted("a", "m"), counted("m", "also_a")),
    "pattern": Edit(KEPT, counted("a"), counted("a") | OTHER_PATTERN),
    "out_of_shadow": Edit(KEPT, counted(shadow=True), counted()),
    "name": Edit(LOST, counted(), counted(name="renamed")),
    "by": Edit(LOST, counted("a"), counted("b")),
    "by_route": Edit(LOST, counted("route"), counted("route") | OTHER_PATTERN),
    "algorithm": Edit(LOST, counted(), counted(algorithm="token_bucket")),
    "ban_under_another_algorithm": Edit(KEPT, banning(), banning(algorithm="token_bucket"), "bans"),
    "ban_by": Edit(LOST, banning(), banning("b"), "bans"),
    "ban_removed": Edit(LOST, banning(), counted("a"), "bans"),
    "pause_under_another_algorithm": Edit(
        KEPT, pausing(), pausing(algorithm="token_bucket"), "pauses", SLOW_DOWN
    ),
    "pause_by": Edit(LOST, pausing(), pausing("b"), "pauses", SLOW_DOWN),
}


def named(state, edits):
    return {f"{state}.{name}": replace(edit, state=edit.state or state) for name, edit in edits.items()}


def unedited(by, key, business_id, counter):
    """A rule of each kind that uses the attributes `by`, and what an edit elsewhere does to it."""
    rules = (
        ("keys", key, scoped(*by)),
        ("business-ids", business_id, deduped(*by)),
        ("counters", counter, counted(*by)),
    )
    return {state: Edit(expected, rule, rule, state) for state, expected, rule in rules}


def routes(name, written):
    made = []
    for fields in written if isinstance(written, list) else [written]:
        match = fields.get("match", "POST /{x}/{y}")
        patterns = [it.replace(" /", f" /{name}/") for it in ([match] if isinstance(match, str) else match)]
        limits = [it | {"name": f"{name}.{it['name']}"} for it in fields.get("limits", [])]
        made.append(fields | {"match": patterns, "limits": limits})
    return made


def configs(edits, old_top, new_top):
    return [
        {"attributes": ATTRIBUTES, **top}
        | {"routes": [route for name, edit in edits.items() for route in routes(name, getattr(edit, side))]}
        for side, top in (("old", old_top), ("new", new_top))
    ]


def verdicts(tmp_path, old, new):
    """The worst verdict on each kind of state."""
    (tmp_path / "old.json").write_text(json.dumps(old))
    command = [COMMAND, "diff", "--json", tmp_path / "old.json", "-"]
    ran = subprocess.run(command, input=json.dumps(new), capture_output=True, text=True, check=False)
    assert not ran.stderr
    rows = sorted(json.loads(ran.stdout)["effects"], key=lambda row: HARM.index(row["verdict"]))
    assert ran.returncode == (rows[-1]["verdict"] == AGAIN)
    return {row["state"]: row["verdict"] for row in rows}


def observed(state, retry, has_run):
    if state == "bans":
        return KEPT if retry.status == 429 and retry.problem == (429, "banned") else LOST
    if state in ("counters", "pauses"):
        return LOST if has_run else KEPT
    if has_run:
        return AGAIN
    is_known = retry.replayed or "x-deduplicated" in retry.headers or retry.status == 410
    return KEPT if is_known else REFUSED


@pytest.fixture
def envoy(proxy):
    return lambda config: proxy(config, before=[jwt_authn()], environment=KEYS)


@pytest.fixture
def try_out(envoy, upstream, store, namespace, tmp_path):
    """Makes all the edits in one reload. Returns what `diff` says of each, having checked what happens."""

    def run(edits, old_top=None, new_top=None):
        tops = [store.configure(top or {}, namespace) for top in (old_top, new_top)]
        old, new = configs(edits, *tops)
        # A key is not bound to its route, so each edit has its own.
        requests = {
            name: REQUEST | {"key": f"k-{n}", "bearer": jwt(sub="ann")} for n, name in enumerate(edits)
        }
        api = envoy(old)
        for name, edit in edits.items():
            upstream.script(edit.reply)
            assert api.post(f"/{name}/7/8", **requests[name]).status == edit.reply.status, name
            if edit.state == "bans":
                assert api.post(f"/{name}/7/8", **requests[name]).status == 429
        upstream.script(Reply())
        api, happened = envoy(new), {}
        for name, edit in edits.items():
            runs = upstream.count()
            retry = api.post(f"/{name}/7/8", **requests[name])
            happened[name] = observed(edit.state, retry, upstream.count() > runs)
        assert happened == {name: edit.expected for name, edit in edits.items()}
        return {name: verdicts(tmp_path, *configs({name: edit}, *tops)) for name, edit in edits.items()}

    return run


def assert_foretold(try_out, edits, *tops):
    said = try_out(edits, *tops)
    assert {name: said[name][edit.state] for name, edit in edits.items()} == {
        name: edit.expected for name, edit in edits.items()
    }


def test_edits_of_routes_and_limits(try_out, store):
    kept_apart = Edit(LOST if store.name == "redis" else KEPT, counted(), counted(store="local"))
    of_limits = OF_LIMITS | {"store": kept_apart}
    assert_foretold(
        try_out, named("keys", OF_KEYS) | named("business-ids", OF_IDS) | named("counters", of_limits)
    )


def test_a_new_namespace(try_out, namespace):
    assert_foretold(try_out, unedited(["a"], AGAIN, AGAIN, LOST), {}, {"namespace": f"{namespace}-2"})


def test_new_ways_to_read_the_address_and_the_claims(try_out):
    edits = named("ip", unedited(["ip"], AGAIN, AGAIN, LOST))
    edits |= named("claim", unedited(["user"], REFUSED, AGAIN, LOST))
    edits |= named("neither", unedited(["a"], KEPT, KEPT, KEPT))
    assert_foretold(try_out, edits, {}, {"client_ip": {"trusted_hops": 1}, "jwt_payload_key": "other"})


def test_less_memory_than_a_stored_answer_needs(try_out):
    edits = {"large": Edit(REFUSED, keyed(), keyed(max_response=999), "keys", Reply(size=10_000))}
    assert_foretold(try_out, edits, {}, {"max_buffered": 4000, "max_body": 999})


ON_REDIS = pytest.mark.parametrize("store", ["redis"], indirect=True)


@ON_REDIS
@pytest.mark.parametrize("is_added", [True, False], ids=["added", "removed"])
def test_redis_added_or_removed(try_out, is_added):
    moved, local = KEPT if is_added else AGAIN, {"on_store_failure": "local"}
    edits = unedited(["a"], AGAIN, AGAIN, LOST) | {
        "moved-key": Edit(moved, keyed(), keyed(**local), "keys"),
        "moved-id": Edit(moved, deduped(), deduped(**local), "business-ids"),
        "failing-over": Edit(LOST, counted(**local), counted(**local), "counters"),
        "kept-apart": Edit(KEPT, counted(store="local"), counted(store="local"), "counters"),
    }
    tops = [{"store": {}}, {}]
    assert_foretold(try_out, edits, *(tops if is_added else tops[::-1]))


@ON_REDIS
def test_sharded_keeps_what_stays_on_its_server(try_out, store):
    sharded = {"store": {"redis": store.section["redis"] | {"sharded": True}}}
    said = try_out(unedited(["a"], KEPT, KEPT, KEPT), {}, sharded)
    assert said == {state: {state: "depends"} for state in ("keys", "business-ids", "counters")}


@ON_REDIS
@pytest.mark.parametrize(("keys", "expected"), [(["KEY_2", "KEY_1"], KEPT), (["KEY_2"], REFUSED)])
def test_sealed_answers_need_their_key(try_out, store, keys, expected):
    top = {"store": store.section}
    edits = {"sealed": Edit(expected, keyed(), keyed(), "sealed-answers")}
    assert_foretold(try_out, edits, encrypting(top, "KEY_1"), encrypting(top, *keys))
