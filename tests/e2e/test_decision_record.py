"""With `report`, the access log says what the filter decided about each request."""

import json

import pytest

from harness import Gate, Reply
from harness.authentication import jwt, jwt_authn
from harness.configs import detached, keyed, limit, limited, relayed
from harness.door import short_hash
from harness.scenarios import hang_up, in_progress, lose, wait_for_open_requests

HEADER = "onceward-decision"
TO = {"attributes": {"to": {"body": "/to"}}}
EACH_WAY = pytest.mark.parametrize(
    "rule", [keyed(), detached(), relayed()], ids=["streamed", "named", "relayed"]
)


def reporting(*attributes):
    return {"report": {"attributes": attributes, "upstream_header": HEADER}}


def logged(api, path, status):
    """The last field of the first line for this path and status."""
    return api.wait_for_log(rf"(?m)^\S+ [A-Z]+ {path} {status} \S+ \d+ms \S+ \S+ (.*)\n")[1]


def record(api, path, status):
    return json.loads(logged(api, path, status))


def outcomes(api, path, status):
    found = record(api, path, status)
    return found["outcome"], {it["name"]: (it["outcome"], it["remaining"]) for it in found["limits"]}


@EACH_WAY
@pytest.mark.parametrize("by", [[], ["to"]], ids=["passing", "held"])
def test_the_log_and_the_service_get_the_same_record(proxy, upstream, rule, by):
    route = {"match": "POST /payments", "limits": [limit(5, "plan", by=by)]}
    api = proxy(rule | TO | reporting("bearer", "ip", *by) | {"routes": [route]})
    api.post("/payments", key="k", bearer="ann", json={"to": "bob"})
    assert record(api, "/payments", 200) == {
        "route": "POST /payments",
        "outcome": "allowed",
        "limits": [{"name": "plan", "outcome": "allowed", "remaining": 4}],
        "attributes": {"bearer": short_hash("ann"), "ip": "127.0.0.1", **dict.fromkeys(by, "bob")},
    }
    assert upstream.runs()[0].headers[HEADER] == logged(api, "/payments", 200)


@EACH_WAY
def test_each_answer_to_a_retry_has_its_outcome(proxy, upstream, rule):
    api = proxy(rule | {"report": {}})
    with in_progress(api, upstream, Reply(status=201), key="k") as call:
        api.post(key="k")
    call.response()
    api.post("/other", key="k")
    lose(api, upstream, "/lost", key="lost")
    api.post("/lost", key="lost")
    api.post("/long", key="k" * 1000)
    for path, status, outcome in (
        ("/", 201, "allowed"),
        ("/", 409, "idempotency-in-progress"),
        ("/other", 422, "idempotency-key-reused"),
        ("/lost", 504, "allowed"),
        ("/lost", 410, "idempotency-outcome-unknown"),
        ("/long", 400, "idempotency-key-invalid"),
    ):
        assert record(api, path, status) == {"route": "other", "outcome": outcome, "limits": []}
    api.forget_log()
    api.post(key="k")
    assert outcomes(api, "/", 201) == ("replayed", {})


def test_a_duplicate_has_its_outcome_and_its_id(proxy, upstream):
    upstream.script(Reply(status=201))
    api = proxy(TO | reporting("to") | {"routes": [{"match": "POST /", "dedupe": {"by": ["to"]}}]})
    assert api.statuses(2, "POST", json={"to": 7}) == [201, 200]
    found = record(api, "/", 200)
    assert (found["outcome"], found["attributes"]) == ("deduplicated", {"to": "7"})


def test_a_refusal_says_which_limit_made_it_even_if_errors_rewords_it(proxy):
    ban = {"after": 1, "within": "1h", "for": "1h"}
    limits = [limit(1, "plan", by=["bearer"], on_missing="reject", ban=ban), limit(1, "trial", shadow=True)]
    api = proxy({"limits": limits, "report": {}, "errors": {"rate-limited": {"status": 403}}})
    for path, bearer in (("/a", "ann"), ("/b", "bob"), ("/c", "ann"), ("/d", "ann"), ("/e", None)):
        api.get(path, bearer=bearer)
    assert outcomes(api, "/b", 200) == ("allowed", {"plan": ("allowed", 0), "trial": ("shadow-refused", 0)})
    for path, status, outcome, verdict in (
        ("/c", 403, "rate-limited", "refused"),
        ("/d", 429, "banned", "banned"),
    ):
        found, by_limit = outcomes(api, path, status)
        assert (found, by_limit["plan"]) == (outcome, (verdict, 0))
    assert outcomes(api, "/e", 400)[0] == "attribute-missing"


@EACH_WAY
def test_a_client_that_leaves_after_its_request_was_sent_was_allowed(proxy, upstream, rule):
    api = proxy(rule | limited(5) | {"report": {}})
    with in_progress(api, upstream, key="k") as call:
        hang_up(api, call)
        assert outcomes(api, "/", r"\d+") == ("allowed", {"test": ("allowed", 4)})


@pytest.mark.parametrize("waits_for", ["body", "first_request", "turn"])
def test_a_client_that_leaves_while_it_is_held_is_logged_as_such(proxy, upstream, waits_for):
    rules = {
        "body": limited(5, by=["to"]) | TO,
        "first_request": keyed(wait="60s"),
        "turn": limited(1, window="50s", max_delay="60s"),
    }
    api = proxy(rules[waits_for] | reporting("bearer"))
    upstream.script(Reply(gate=(gate := Gate())))
    with api.start("POST", key="k", json={"to": "bob"}):
        upstream.wait_for_run()
        send = api.send_headers if waits_for == "body" else api.start
        with send("POST", key="k", json={"to": "bob"}, bearer="ann"):
            wait_for_open_requests(api, 2)
        found = record(api, "/", 0)
        gate.open()
    assert (found["outcome"], found["attributes"]) == ("client-left", {"bearer": short_hash("ann")})
    wait_for_open_requests(api, 0)


def test_a_body_that_is_refused_has_its_outcome(proxy):
    api = proxy(limited(5, by=["to"]) | TO | reporting("to") | {"max_body": "1KiB", "body_timeout": "1s"})
    api.post("/large", json={"to": "x" * 2000})
    api.send_headers("POST", "/stalled", json={"to": "bob"}).response()
    for path, status, outcome in (("/large", 413, "body-too-large"), ("/stalled", 408, "body-timeout")):
        found = record(api, path, status)
        assert (found["outcome"], found["attributes"]) == (outcome, {"to": None})


def test_there_is_no_record_without_report_or_without_a_rule(proxy):
    api = proxy(limited(5))
    api.get("/limited")
    assert logged(api, "/limited", 200) == "-"
    api = proxy({"routes": [{"match": "/limited", **limited(5)}], "report": {}})
    api.get("/free")
    assert logged(api, "/free", 200) == "-"


def test_a_report_does_not_hold_a_request_for_its_body(proxy, upstream):
    api = proxy(limited(5) | TO | reporting("to"))
    call = api.send_headers("POST", json={"to": "bob"})
    upstream.wait_for_run()
    call.finish(b'{"to": "bob"}')
    assert call.response().status == 200
    assert record(api, "/", 200)["attributes"] == {"to": None}


def test_a_credential_is_only_ever_a_hash(proxy, upstream):
    attributes = {
        "sid": {"cookie": "sid"},
        "customer": {"header": "X-Api-Key"},
        "access_token": {"query": "t"},
        "absent_key": {"header": "x-absent"},
        "login": {"query": "passwd"},
        "everything": {"property": ["request", "headers"]},
        "caller": {"first_of": ["customer", "ip"]},
        "visitor": {"first_of": ["absent_key", "ip"]},
    }
    api = proxy(limited(5) | {"attributes": attributes} | reporting("bearer", "authorization", *attributes))
    api.get(
        "/?t=hush-3&passwd=hush-4", bearer="hush-0", headers={"cookie": "sid=hush-1", "x-api-key": "hush-2"}
    )
    found = record(api, "/", 200)["attributes"]
    assert [found.pop(name)[:7] for name in ("authorization", "everything")] == ["sha256:"] * 2
    hashed = {"bearer": 0, "sid": 1, "customer": 2, "caller": 2, "access_token": 3, "login": 4}
    expected = {name: short_hash(f"hush-{number}") for name, number in hashed.items()}
    assert found == expected | {"absent_key": None, "visitor": "127.0.0.1"}
    assert "hush" not in api.log() + upstream.runs()[0].headers[HEADER]


def test_claims_and_parameters_are_reported(proxy):
    attributes = {name: {"jwt": name} for name in ("org", "roles", "absent")}
    config = {"attributes": attributes, "routes": [{"match": "/shops/{shop}", **limited(5)}]}
    api = proxy(config | reporting(*attributes, "shop", "method"), before=[jwt_authn()])
    api.get("/shops/7", bearer=jwt(org="acme", roles=["read", "write"]))
    expected = {"org": "acme", "roles": ["read", "write"], "absent": None, "shop": "7", "method": "GET"}
    assert record(api, "/shops/7", 200)["attributes"] == expected


def test_text_from_a_request_stays_text(proxy, upstream):
    api = proxy(limited(50, by=["to"]) | TO | reporting("to"))
    texts = [
        'a" ,"outcome":"forged',
        "a\r\n2026 GET / 200",
        "\x1b[2J\x7f\0\\",
        "%REQ(host)% ${x}",
        "é😀\u2028",
    ]
    cut = {"x" * 5000: "x" * 256, "x" + "é" * 200: "x" + "é" * 127 + "\ufffd"}
    cases = [(text, text) for text in texts]
    cases += [(text, f"{start}...{short_hash(text)}") for text, start in cut.items()]
    for number, (text, expected) in enumerate(cases):
        assert api.post(f"/{number}", json={"to": text}).status == 200
        line = logged(api, f"/{number}", 200)
        assert (line.isascii(), line.isprintable()) == (True, True)
        assert json.loads(line)["attributes"]["to"] == expected
        assert upstream.runs()[number].headers[HEADER] == line
