"""`onceward limit` shows and clears a caller's counters through the operator's door."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from harness import Reply
from harness.configs import fixed, limit, slots
from harness.door import TOKEN, short_hash
from harness.scenarios import in_progress

BAN = {"after": 2, "within": "1h", "for": "2h"}
BY = {"by": ["bearer"]}
COUNTING = [
    limit(3, "window", **BY),
    limit(3, "bucket", algorithm="token_bucket", **BY),
    fixed(3, "period", **BY),
    limit(3, "local", store="local", **BY),
]


def each_on_its_path(*limits):
    return {"routes": [{"match": f"/{it['name']}", "limits": [it]} for it in limits]}


@pytest.mark.parametrize("rule", COUNTING, ids=lambda rule: rule["name"])
def test_show_agrees_with_the_clients_headers_and_spends_nothing(operated, rule):
    api, door = operated({"limits": [rule]})
    name = rule["name"]
    assert door.limit("show", name, bearer="ann")["remaining"] == 3
    for left in (2, 1, 0):
        headers = api.get(bearer="ann").headers
        shown = door.limit("show", name, bearer="ann")
        assert headers["x-ratelimit-remaining"] == str(left)
        told = int(headers["ratelimit"].rpartition("t=")[2])
        assert told - 60 < shown.pop("reset") <= told + 1
        assert shown == {"limit": name, "quota": 3, "remaining": left, "banned_for": None, "paused_for": None}
    assert (door.limit("show", name, bearer="bob")["remaining"], door.changes()) == (3, [])


def test_reset_gives_one_caller_a_whole_budget_and_lifts_a_ban_but_not_a_pause(operated, upstream):
    """One test, because each reset on Redis waits five seconds."""
    counting = [*COUNTING, limit(3, "banning", ban=BAN, **BY)]
    config = each_on_its_path(*counting, limit(3, "pausing", pause_on=[429], **BY))
    api, door = operated(config, workers=1)
    names = [rule["name"] for rule in counting]
    for name in names:
        for bearer in ("ann", "bob"):
            assert api.statuses(6, "GET", f"/{name}", bearer=bearer) == [200] * 3 + [429] * 3
    upstream.script(Reply(status=429, headers={"retry-after": "200"}), path="/pausing")
    api.get("/pausing", bearer="ann")
    assert api.get("/banning", bearer="ann").problem == (429, "banned")
    assert 7100 < door.limit("show", "banning", bearer="ann")["banned_for"] <= 7200

    with ThreadPoolExecutor(len(names) + 1) as pool:
        results = list(pool.map(lambda name: door.limit("reset", name, bearer="ann"), [*names, "pausing"]))
    assert [(it["remaining"], it["banned_for"]) for it in results] == [(3, None)] * len(results)
    assert 100 < results[-1]["paused_for"] <= 200
    assert api.get("/pausing", bearer="ann").problem == (429, "rate-limited")
    for name in names:
        assert api.statuses(4, "GET", f"/{name}", bearer="ann") == [200] * 3 + [429], name
        assert api.get(f"/{name}", bearer="bob").status == 429
    # The strikes went with the ban, so that one refusal has not started another.
    assert door.limit("show", "banning", bearer="ann")["banned_for"] is None

    parts = [*(("count", name) for name in (*names, "pausing")), ("ban", "banning")]
    line = 'reset the {} of "limit {} bearer={}", with the token {}: done'
    expected = [line.format(part, name, short_hash("ann"), short_hash(TOKEN)) for part, name in parts]
    assert sorted(door.changes()) == sorted(expected)


def test_slots_are_shown_and_a_reset_does_not_let_their_holders_free_too_many(operated, upstream):
    api, door = operated({"limits": [slots(1, store="local"), slots(5, "shared")]})

    def free(name):
        return door.limit("show", name)["remaining"]

    with ExitStack() as later:
        with in_progress(api, upstream) as call:
            assert (free("test"), free("shared"), api.get().status) == (0, 4, 429)
            assert door.limit("reset", "test")["remaining"] == 1
            later.enter_context(in_progress(api, upstream))
        assert call.response().status == 200
        assert (free("test"), api.get().status) == (0, 429)


def test_a_callers_own_quota_is_shown_when_the_command_is_told_what_decides_it(operated):
    overrides = [{"when": {"plan": "team"}, "quota": 50}, {"when": {"plan": "staff"}, "quota": "unlimited"}]
    attributes = {"plan": {"header": "x-plan"}, "allowance": {"header": "x-allowance"}}
    rule = limit(3, overrides=overrides, quota_from="allowance", **BY)
    api, door = operated({"attributes": attributes, "limits": [rule]})
    assert api.statuses(5, bearer="ann", headers={"x-plan": "team"}) == [200] * 5

    def standing(**caller):
        shown = door.limit("show", "test", bearer="ann", **caller)
        return shown["quota"], shown["remaining"]

    assert standing(plan="team") == (50, 45)
    assert standing(plan="", allowance="9") == (9, 4)
    assert standing(plan="staff") == ("unlimited", None)
    assert standing() == (3, 0)
    assert b"--with plan=VALUE" in door.run("limit", "show", "test", bearer="ann").stderr


def test_a_ban_of_an_address_is_found_by_that_address(operated):
    api, door = operated({"limits": [limit(1, store="local", ban=BAN | {"by": ["ip"]}, **BY)]})
    assert api.statuses(3, bearer="ann", source="127.0.0.2") == [200, 429, 429]
    assert api.get(bearer="bob", source="127.0.0.2").problem == (429, "banned")
    assert door.limit("show", "test", ip="127.0.0.1")["banned_for"] is None
    assert door.limit("show", "test", ip="127.0.0.2")["banned_for"]
    door.limit("reset", "test", ip="127.0.0.2")
    assert [api.get(bearer=it, source="127.0.0.2").status for it in ("bob", "ann")] == [200, 429]


def test_a_command_that_names_no_one_budget_says_what_it_lacks_and_changes_nothing(operated):
    _, door = operated({"limits": [limit(1, "plan", **BY)]})
    for arguments, hint in (
        (["plam", "--with=bearer=ann"], "there are: plan"),
        (["plan"], "--with bearer=VALUE"),
        (["plan", "--with=barer=ann"], "they read: bearer"),
        (["plan", f"--with=bearer={short_hash('ann')}"], "give the value itself"),
    ):
        status, message = door.refusal("limit", "reset", *arguments)
        assert (status, hint in message) == (2, True), message
    assert door.changes() == []


def test_a_value_is_found_as_it_was_sent_or_the_command_says_why_not(operated):
    rule = limit(2, "shops", by=["shop", "price"], store="local")
    routes = [{"match": "/shops/{shop}", "limits": [rule]}]
    api, door = operated({"attributes": {"price": {"body": "/price"}}, "routes": routes})
    api.post("/shops/a%40b", body=b'{"price": 12.50}', headers={"content-type": "application/json"})
    for shop in ("a%40b", "a@b"):
        assert door.limit("show", "shops", shop=shop, price="12.5")["remaining"] == 1
    missed = door.run("limit", "reset", "shops", shop="a@b", price="12.50").stderr.decode()
    assert "give it as 12.5" in missed
    assert "had no count and no ban" in missed
    assert b"had no count" not in door.run("limit", "reset", "shops", shop="a@b", price="12.5").stderr
