"""A route names a limit of another route, to share its budget or to reset it."""

from harness import Reply
from harness.configs import limit

CODES = {"match": "POST /codes", "limits": [limit(3, "codes", by=["bearer"])]}


def test_two_routes_draw_on_one_budget(proxy):
    routes = [{"match": "POST /resend", "limits": ["codes", limit(1, "resends")]}, CODES]
    # One worker: on Redis, a remembered refusal does not show what another worker has since spent.
    api = proxy({"routes": routes}, workers=1)
    paths = ["/codes", "/resend", "/resend", "/codes", "/codes"]
    assert [api.post(path, bearer="ann").status for path in paths] == [200, 200, 429, 200, 429]
    assert set(api.post("/resend", bearer="ann").json()["violated-policies"]) == {"codes", "resends"}
    assert api.post("/codes", bearer="bob").status == 200


def test_a_path_that_may_spell_both_routes_is_charged_once(proxy):
    api = proxy({"routes": [CODES, {"match": "POST /{other}", "limits": ["codes"]}]})
    assert api.statuses(4, "POST", "/Codes", bearer="ann") == [200, 200, 200, 429]


def test_each_entry_of_resets_acts_on_its_own_statuses(proxy, upstream):
    routes = [
        {"match": "/{name}/use", "limits": [limit(1, "on_303"), limit(1, "on_2xx")]},
        {"match": "/unlock", "resets": [{"limit": "on_303", "on": [303]}, "on_2xx"]},
    ]
    api = proxy({"routes": routes})
    assert api.get("/a/use").status == 200

    def violated_after(status):
        upstream.script(Reply(status=status), path="/unlock")
        api.get("/unlock")
        return api.get("/a/use").json().get("violated-policies", [])

    assert sorted(violated_after(400)) == ["on_2xx", "on_303"]
    assert violated_after(303) == ["on_2xx"]
    assert violated_after(200) == []
    assert violated_after(200) == ["on_303"]
