"""The attributes `method`, `host`, `route` and `authorization`, and `"normalize": "digits"`."""

import pytest

from harness.configs import keyed, limited

SIGNED = "AWS4-HMAC-SHA256 Credential=A/s3, SignedHeaders=host;date, Signature="


@pytest.fixture(scope="module")
def store(shared_data):
    return shared_data


def sending(name, *values):
    return [{"headers": {name: value}} for value in values]


# A config; one identity in several spellings; another identity.
IDENTITIES = {
    "host": (
        limited(1, by=["host"]),
        sending("host", "a.test", "A.Test", "a.test.", "a.test:8443"),
        {"headers": {"host": "b.test"}},
    ),
    "route": (
        limited(1, by=["route"]) | {"routes": [{"match": ["/a/{id}", "/b"]}, {"match": "/c"}]},
        [{"path": path} for path in ("/a/1", "/a/2", "/b", "/B")],
        {"path": "/c"},
    ),
    "authorization": (
        limited(1, by=["authorization"]),
        sending("authorization", "Bot t", "bot t", "BOT \t t", "Bot t junk", "Bot\xa0t", "Bot t,bot t"),
        {"headers": {"authorization": "Bot T"}},
    ),
    "authorization_with_commas": (
        limited(1, by=["authorization"]),
        sending("authorization", f"{SIGNED}1", f"{SIGNED}1".replace(" ", "  ", 1)),
        {"headers": {"authorization": f"{SIGNED}2"}},
    ),
    "digits": (
        {"attributes": {"to": {"body": "/to", "normalize": "digits"}}} | limited(1, by=["to"]),
        [{"json": {"to": to}} for to in ("+1 555-0100", 15550100, "001 (555) 0100", "1555010\uff10")],
        {"json": {"to": "+1 555-0101"}},
    ),
}


@pytest.mark.parametrize(("config", "spellings", "other"), IDENTITIES.values(), ids=IDENTITIES)
def test_one_identity_has_one_budget_however_it_is_spelled(proxy, config, spellings, other):
    api = proxy(config)
    assert [api.post(**request).status for request in spellings] == [200] + [429] * (len(spellings) - 1)
    assert api.statuses(2, "POST", **other) == [200, 429]


def test_a_request_also_pays_as_the_method_that_it_asks_to_be_taken_for(proxy):
    api = proxy(limited(0, when={"method": "delete"}))
    assert [api.request(method).status for method in ("POST", "DELETE")] == [200, 429]
    assert api.post("/?_method=delete").status == 429
    assert api.post(headers={"x-http-method-override": "DELETE"}).status == 429

    api = proxy(limited(0, unless={"method": "GET"}))
    assert [api.get().status, api.post("/?_method=GET").status] == [200, 429]


def test_head_pays_as_get_unless_the_limit_names_it(proxy):
    assert proxy(limited(0, when={"method": "GET"})).request("HEAD").status == 429
    api = proxy(limited(0, unless={"method": "HEAD"}))
    assert [api.request(method).status for method in ("HEAD", "GET")] == [200, 429]


def test_a_request_keeps_its_method_while_its_body_is_held(proxy, upstream):
    config = limited(1, by=["method"], when={"op": "pay"}, unless={"method": "OPTIONS"})
    api = proxy({"attributes": {"op": {"body": "/op"}}} | config)
    statuses = [api.request(method, json={"op": "pay"}).status for method in ("POST", "PUT", "POST")]
    assert statuses == [200, 200, 429]
    assert [run.method for run in upstream.runs()] == ["POST", "PUT"]


def test_a_spelling_meets_the_conditions_of_each_route_and_earns_the_exemption_of_none(proxy):
    routes = {"routes": [{"name": "login", "match": "POST /login"}]}
    api = proxy(routes | limited(0, when={"route": "login"}))
    assert [api.post(path).status for path in ("/login", "/Login.json", "/logout")] == [429, 429, 200]
    api = proxy(routes | limited(0, unless={"route": "login"}))
    assert [api.post(path).status for path in ("/login", "/Login")] == [200, 429]


@pytest.mark.parametrize("values", [("Token a", "Token b"), (f"{SIGNED}1", "Basic YTpi"), ("a", "b")])
def test_two_credentials_are_refused_and_shown_nowhere(proxy, upstream, values):
    api = proxy(limited(9, by=["authorization"]))
    refusal = api.get(headers=[("authorization", f"{value}secret") for value in values])
    assert refusal.problem == (400, "attribute-invalid")
    assert upstream.count() == 0
    api.wait_for_log("onceward.attribute-invalid")
    assert "secret" not in api.log() + refusal.body.decode()


def test_a_key_belongs_to_its_credential_and_host_even_beside_a_parameter_of_that_name(proxy, upstream):
    route = {"match": "POST /approve/{authorization}", **limited(9, by=["authorization"])}
    api = proxy(keyed(scope=["authorization", "host"]) | {"routes": [route]})

    def approve(authorization, host="a.test"):
        return api.post("/approve/1", key="k", headers={"authorization": authorization, "host": host})

    first = approve("Basic YTpi")
    assert approve("basic  YTpi", "A.test:80").replays(first)
    assert [approve("Basic Yzpk").status, approve("Basic YTpi", "b.test").status] == [200, 200]
    assert upstream.count() == 3
