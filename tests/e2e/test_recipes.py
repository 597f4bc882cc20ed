"""Each recipe of the manual, as it is printed there, against the abuse that it is for."""

import json
import subprocess
import time
from collections import Counter
from dataclasses import replace

import pytest
import stripe

from harness import ROOT, Gate, Reply, Request, eventually, start_all
from harness.authentication import jwt, jwt_authn
from harness.command import COMMAND
from harness.docs import recipe, shown_configs
from harness.numbered import FILLER_ROUTE, send_numbered
from harness.scenarios import hang_up, in_progress, wait_for_open_requests

ANN = {"json": {"email": "ann@x.test"}}
SMALL = {"store": {"max_memory": "64KiB"}}
ON_SHARED_DATA = pytest.mark.parametrize("store", ["shared_data"], indirect=True)


@pytest.fixture
def proxy(proxy):
    """One set-up for all recipes. Envoy answers /401 and /404 itself, which spares the upstream a flood."""
    routes = [{"match": {"path": f"/{it}"}, "direct_response": {"status": it}} for it in (401, 404)]
    return lambda config: proxy(config, before=[jwt_authn()], routes=[FILLER_ROUTE, *routes])


def test_check_has_no_warning_for_a_recipe_or_an_example():
    pages = ("recipes.md", "operations.md", "runbook.md")
    recipes = [text for page, _, text in shown_configs() if page in pages]
    for text in recipes + [file.read_text() for file in ROOT.glob("envoy/examples/*.json")]:
        command = [COMMAND, "check", "--deny-warnings", "-"]
        result = subprocess.run(command, input=text, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr


def tally(responses):
    return Counter(response.status for response in responses)


def guess(number, email="ann@x.test"):
    """A login from an address of its own, as in a botnet."""
    source = f"127.0.{1 + number // 250}.{1 + number % 250}"
    return Request("POST", "/login", json={"email": email, "password": number}, source=source)


def test_login_parallel_guesses_from_many_addresses_get_five_tries(proxy, upstream):
    upstream.script(Reply(status=401))
    spellings = ("ann@x.test", " ANN@x.test")
    guesses = [guess(number, spellings[number % 2]) for number in range(40)]
    assert tally(proxy(recipe("Login protection")).flood(guesses)) == {401: 5, 429: 35}


def test_login_a_wrong_reset_code_that_gets_a_200_page_clears_the_count_only_once(proxy, upstream):
    api = proxy(recipe("Login protection"))
    upstream.script(Reply(status=401), path="/login")
    for turn in range(5):
        api.flood([guess(5 * turn + number) for number in range(5)])
        api.post("/password-reset/confirm", **ANN)
    assert upstream.count("/login") == 10


def test_login_a_mistyped_reset_code_clears_nothing_and_leaves_the_reset_open(proxy, upstream):
    api = proxy(recipe("Login protection"))
    upstream.script(Reply(status=401), path="/login")
    upstream.script(Reply(status=400), Reply(), path="/password-reset/confirm")
    api.statuses(5, "POST", "/login", **ANN)
    for confirmed, login in ((400, 429), (200, 401)):
        assert api.post("/password-reset/confirm", **ANN).status == confirmed
        assert api.post("/login", **ANN).status == login


def test_login_a_wrong_password_that_gets_a_200_page_is_still_limited(proxy):
    api = proxy(recipe("Login protection"))
    assert tally(api.flood([guess(number)])[0] for number in range(25)) == {200: 20, 429: 5}


@ON_SHARED_DATA
def test_login_a_store_full_of_invented_accounts_lets_no_guess_through(proxy, upstream):
    upstream.script(Reply(status=401))
    api = proxy(recipe("Login protection") | SMALL)
    invented = [guess(number, f"{number}@x.test") for number in range(800)]
    assert set(tally(api.flood(invented[:400]) + api.flood(invented[400:]))) == {401, 503}
    assert tally(api.flood([guess(number) for number in range(20)]))[401] <= 5


def test_plans_neither_new_tokens_nor_forged_ones_give_more_than_the_quota(proxy, upstream):
    api = proxy(recipe("Per-plan quotas"))
    refreshed = [Request("GET", bearer=jwt(org="acme", plan="free")) for _ in range(120)]
    assert tally(api.flood(refreshed)) == {200: 100, 429: 20}
    forged = jwt(b"another key, of the same length..", org="acme", plan="internal")
    assert api.get(bearer=forged).problem == (400, "attribute-missing")
    assert api.get("/health/../orders", bearer=jwt(org="acme")).status == 429
    assert upstream.count() == 100


SIGNED_UP = Reply(status=303, headers=[("location", "/welcome"), ("set-cookie", "session=s3cret; HttpOnly")])


def sign_up(cookie="visitor_token=ann", email="ann@x.test"):
    headers = {"content-type": "application/x-www-form-urlencoded", "cookie": cookie}
    return {"path": "/signup", "headers": headers, "body": f"form_key=8c1f0b6e&email={email}".encode()}


def signs_in(response):
    return response.status == 303 and all(line in response.headers.lines for line in SIGNED_UP.headers)


def test_form_posted_again_after_the_sign_up_runs_once(proxy, upstream):
    upstream.script(SIGNED_UP)
    api = proxy(recipe("A form that is posted twice"))
    assert signs_in(api.post(**sign_up()))
    assert signs_in(api.post(**sign_up("visitor_token=ann; session=s3cret")))
    assert api.post(**sign_up(email="bob@x.test")).status == 422
    assert upstream.count() == 1


def test_form_posted_twice_at_once_runs_once(proxy, upstream):
    api = proxy(recipe("A form that is posted twice"))
    upstream.script(replace(SIGNED_UP, gate=(gate := Gate())))
    clicks = start_all([api], [Request("POST", **sign_up())] * 2)
    wait_for_open_requests(api, 2)
    gate.open()
    assert [signs_in(click.response()) for click in clicks] == [True, True]
    assert upstream.count() == 1


def test_form_a_double_click_that_drops_the_first_request_still_signs_in(proxy, upstream):
    api = proxy(recipe("A form that is posted twice"))
    with in_progress(api, upstream, SIGNED_UP, **sign_up()) as first:
        hang_up(api, first)
        second = api.start("POST", **sign_up())
        wait_for_open_requests(api, 1)
    assert signs_in(second.response())
    assert upstream.count() == 1


def test_form_the_key_alone_gives_nobody_the_session(proxy, upstream):
    upstream.script(SIGNED_UP, Reply(status=403))
    api = proxy(recipe("A form that is posted twice"))
    assert signs_in(api.post(**sign_up()))
    others = [api.post(**sign_up(cookie)) for cookie in ("visitor_token=eve", "theme=dark")]
    assert [(it.status, it.headers.get("set-cookie")) for it in others] == [(403, None), (400, None)]


def test_pacing_a_burst_too_large_to_wait_is_refused_and_not_sent(proxy, upstream):
    config = recipe("Outbound pacing")
    config["routes"][0]["limits"][0]["max_delay"] = "300ms"
    api, start = proxy(config), time.monotonic()
    hosts = ("api.sms.example", "API.sms.example:80")
    statuses = tally(api.flood([Request("POST", headers={"host": hosts[n % 2]}) for n in range(200)]))
    assert set(statuses) == {200, 429}
    assert upstream.count() == statuses[200] <= 5 + 20 * (time.monotonic() - start)


@pytest.fixture
def charge(proxy, monkeypatch):
    """Creates a payment with Stripe's SDK, which tries up to three times."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(stripe, "enable_telemetry", False)
    monkeypatch.setattr(stripe.HTTPClient, "INITIAL_DELAY", 0.01)
    url = proxy(recipe("Stripe-style SDKs")).url
    client = stripe.StripeClient("sk_test_ann", base_addresses={"api": url}, max_network_retries=2)
    return lambda: client.v1.payment_intents.create({"amount": 2000, "currency": "eur"})


@pytest.mark.parametrize(
    ("reply", "seen"),
    [
        (Reply(status=500), 500),
        (Reply(status=500, headers={"retry-after": "0"}), 500),
        (Reply(status=502), 410),
        (Reply(status=503), 410),
        (Reply(reset="before_headers"), 410),
    ],
    ids=["500", "500_with_retry_after", "502", "503", "reset"],
)
def test_stripe_a_handler_that_charges_and_then_fails_runs_once(charge, upstream, reply, seen):
    upstream.script(reply)
    with pytest.raises(stripe.APIError) as error:
        charge()
    assert (upstream.count(), error.value.http_status) == (1, seen)


def test_stripe_a_service_that_says_to_come_back_is_tried_again(charge, upstream):
    upstream.script(Reply(status=503, headers={"retry-after": "0"}), Reply())
    assert charge().id == json.loads(upstream.runs()[1].answer)["id"]


def rationed(quota):
    place = ["operations.md", "One caller can fill the store"]
    [config] = (json.loads(text) for *found, text in shown_configs() if found == place)
    config["routes"][0]["limits"][0]["quota"] = quota
    return config


def invent_tokens(api, path):
    return send_numbered(api, 3000, "POST", path, "authorization: Bearer invented-{n}")


def write_keys(api):
    return tally(api.post(key=f"k{number}", bearer="greedy") for number in range(30))


def test_rationing_invented_tokens_that_get_401_take_no_room(proxy, store, namespace):
    api = proxy(rationed(10) | {"store": SMALL["store"] | store.section})
    assert invent_tokens(api, "/401") == {401: 3000}
    eventually(lambda: api.metric("onceward_store_bytes", config=namespace) == 0, "the counters to be freed")
    assert write_keys(api) == {200: 10, 429: 20}
    first = api.post(key="k", bearer="ann")
    assert api.post(key="k", bearer="ann").replays(first)


def test_rationing_a_caller_that_hangs_up_on_its_401_takes_no_room(proxy, upstream):
    api, fields = proxy(rationed(1)), {"key": "k", "bearer": "invented"}
    with in_progress(api, upstream, Reply(status=401), **fields) as call:
        hang_up(api, call)
    eventually(lambda: api.post(**fields).status == 200, "the key and the unit to be given back")


@ON_SHARED_DATA
def test_rationing_does_not_stop_when_the_counters_are_full(proxy):
    api = proxy(rationed(10) | SMALL)
    assert set(invent_tokens(api, "/404")) == {404, 503}
    assert write_keys(api)[200] <= 10
