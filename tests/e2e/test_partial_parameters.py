"""Parameters that are a part of a segment, or the first label of the host."""

import pytest

from harness.configs import limit, limited


@pytest.fixture(scope="module")
def store(shared_data):
    return shared_data


def per(pattern, name):
    return {"match": pattern, **limited(1, by=[name], on_missing="reject")}


def test_a_verb_has_its_own_route_and_each_resource_its_own_budget(proxy):
    routes = [
        per("POST /jobs/{name}:cancel", "name"),
        {"match": "/jobs/{name}", "limits": [limit(2, "rest")]},
    ]
    api = proxy({"routes": routes})
    assert [api.post(f"/jobs/{name}:cancel").status for name in ("a", "b", "a")] == [200, 200, 429]
    assert [api.post(path).status for path in ("/jobs/a", "/jobs/a:run", "/jobs/:cancel")] == [200, 200, 429]


@pytest.mark.parametrize(
    ("pattern", "plain", "spellings"),
    [
        (
            "/jobs/{id}:cancel",
            "/jobs/5:cancel",
            [
                "5%3Acancel",
                "5:CANCEL",
                "05:cancel",
                "5%20:cancel",
                "5:cancel;a",
                "5:cancel.json",
                "5:cancel%0A",
            ],
        ),
        (
            "/jobs/{id}.json",
            "/jobs/5.json",
            ["5.JSON", "5%2Ejson", "+5.json", "5.0.json", "5.json.", "5.json%2F"],
        ),
        ("/jobs/@{id}", "/jobs/@5", ["%405", "@005", "@5.json", "@5;a"]),
    ],
    ids=["verb", "format", "prefix"],
)
def test_no_spelling_earns_a_fresh_budget(proxy, upstream, pattern, plain, spellings):
    api = proxy({"routes": [per(pattern, "id"), {"match": "/jobs/{other}"}]})
    assert api.get(plain).status == 200
    assert {it: api.get(f"/jobs/{it}").status for it in spellings} == dict.fromkeys(spellings, 429)
    assert upstream.count() == 1


def test_a_shop_has_one_budget_by_its_host_or_its_path(proxy):
    api = proxy({"routes": [per(["{shop}.shops.test/orders", "/shops/{shop}/orders"], "shop")]})

    def status(host, path="/orders"):
        return api.get(path, headers={"host": host}).status

    assert [status("acme.shops.test"), status("bolt.shops.test")] == [200, 200]
    assert {status(host) for host in ("ACME.Shops.test", "acme.shops.test.", "acme.shops.test:8443")} == {429}
    assert [status("acme.shops.test", "/Orders"), status("api.test", "/shops/acme/orders")] == [429, 429]
    assert [status("shops.test"), status("acme.other.test")] == [200, 200]


@pytest.mark.parametrize("pattern", ["{shop}.example.com/cart", "acme.example.com/cart"])
def test_no_port_however_odd_hides_a_host(proxy, pattern):
    api = proxy({"routes": [per(pattern, "host")]})
    hosts = [f"acme.example.com{port}" for port in ("", ":80", ":80:80", "::", ".:x")]
    assert [api.get("/cart", headers={"host": it}).status for it in hosts] == [200, 429, 429, 429, 429]
