"""Only the token opens the door, only its own listener leads to it, and no order breaks it."""

import base64
import hashlib
import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from harness import Reply
from harness.configs import keyed, limit, limited, relayed
from harness.door import TOKEN, short_hash
from harness.scenarios import lose

CONFIG = limited(1, store="local", unless={"method": "POST"}) | relayed()
TOKEN_HASH = hashlib.sha256(TOKEN.encode()).hexdigest()


def orders_of(door, *command, **fields):
    """Runs a command, and returns the body of each request that it made of the door."""
    orders = []

    class Recorder(BaseHTTPRequestHandler):
        def do_POST(self):
            orders.append(self.rfile.read(int(self.headers["content-length"])))
            answer = door.post(self.path, bearer=TOKEN, body=orders[-1])
            self.send_response_only(answer.status)
            for name, value in answer.headers.lines:
                self.send_header(name, value)
            self.send_header("connection", "close")
            self.end_headers()
            self.wfile.write(answer.body)

    with HTTPServer(("127.0.0.1", 0), Recorder) as recorder:
        threading.Thread(target=recorder.serve_forever, args=[0.01], daemon=True).start()
        result = door.run(*command, at=f"127.0.0.1:{recorder.server_port}", **fields)
        recorder.shutdown()
    assert result.returncode == 0, result
    return orders


@pytest.fixture
def spent(operated):
    """A proxy whose limit is spent, its door, and a real order that resets that limit."""
    api, door = operated(CONFIG)
    looks = orders_of(door, "limit", "show", "test")
    [order] = (it for it in orders_of(door, "limit", "reset", "test") if it not in looks)
    assert api.statuses(2) == [200, 429]
    api.forget_log()
    yield api, door, order
    assert (api.get().status, door.changes()) == (429, [])
    assert door.post("/v1", bearer=TOKEN, body=order).status == 200
    assert api.get().status == 200


def test_without_the_token_the_door_does_nothing_and_every_answer_is_the_same(spent, upstream):
    api, door, order = spent
    wrong = ["", "Bearer", "Bearer wrong", TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN_HASH}"]
    wrong += [
        f"Bearer {it}" for it in (TOKEN[:-1], TOKEN + "x", TOKEN.upper(), short_hash(TOKEN), "é" * 9000)
    ]
    answers = [door.post("/v1", headers={"authorization": it}, body=order) for it in wrong]
    preflight = {"origin": "https://app.test", "access-control-request-method": "POST"}
    answers += [
        door.post("/v1", body=order),
        door.post("/v1", body=order, http2=True),
        door.post("/v1", body=order, chunked=True),
        door.post(f"/v1?access_token={TOKEN}", body=order, headers={"cookie": f"token={TOKEN}"}),
        door.post("/v1", body=b"garbage", key="k"),
        door.send_headers("POST", "/v1", body=order).response(),
        door.request("OPTIONS", "/v1", headers=preflight),
        *(door.request(method, path) for method in ("GET", "DELETE") for path in ("/", "/v1", "/stats")),
    ]
    framing = (":status", "connection", "content-length", "date")
    told = {(it.status, it.body, *sorted(it.headers.without(*framing))) for it in answers}
    assert told == {(401, b"", ("server", "envoy"), ("www-authenticate", "Bearer"))}
    assert upstream.count() == 1
    api.wait_for_log("401 onceward.operator-denied")


def test_a_command_with_a_wrong_token_or_none_says_so(spent):
    _, door, _ = spent
    for token, expected in (("not-the-token", 1), ("", 2)):
        status, message = door.refusal("limit", "reset", "test", token=token)
        assert (status, "ONCEWARD_TOKEN" in message, "not-the-token" in message) == (expected, True, False)


def test_no_request_on_the_public_listener_reaches_the_door(spent, upstream):
    api, door, order = spent
    address = f"127.0.0.1:{door.port}"
    to_the_exit = {
        "x-onceward-exit-cluster": "onceward_door",
        "x-onceward-exit-host": base64.b64encode(address.encode()).decode(),
        "x-onceward-exit-address": address,
    }
    attempts = [
        ("/v1", {}),
        ("/v1", {"onceward-door": "1"}),
        ("/v1", {"host": address}),
        ("/v1", {"host": "door", "x-forwarded-host": address}),
        ("/v1", {"x-envoy-original-dst-host": address}),
        ("/v1", to_the_exit),
        (f"{door.url}/v1", {"host": address}),
    ]
    upstream.script(Reply(status=202))
    for number, (target, headers) in enumerate(attempts):
        # A request with a key is detached, and so goes by way of the exit.
        for key in (None, f"k{number}"):
            assert api.post(target, bearer=TOKEN, body=order, headers=headers, key=key).status == 202
    assert upstream.count("/v1") == 2 * len(attempts)
    status, message = door.refusal("limit", "reset", "test", at=api.url)
    assert (status, "not as an operator's door" in message) == (2, True)
    upstream.script(Reply())


def test_each_listed_token_opens_the_door_until_it_is_taken_out(operated):
    def opened(*hashes):
        _, door = operated(keyed() | {"operator": {"token_sha256": hashes}})
        return [door.run("key", "show", "k", token=token).returncode == 0 for token in (TOKEN, "next")]

    next_hash = hashlib.sha256(b"next").hexdigest()
    assert opened(TOKEN_HASH, next_hash) == [True, True]
    assert opened(next_hash) == [False, True]


def test_the_door_survives_any_order_that_comes_with_the_token(operated, upstream):
    ban = {"after": 2, "within": "1h", "for": "1h", "by": ["ip"]}
    limits = [limit(9, "a", ban=ban, pause_on=[429]), limit(9, "b", algorithm="token_bucket")]
    limits.append(limit(9, "c", algorithm="fixed_window"))
    api, door = operated(keyed(max_response="1KiB") | {"limits": limits})
    lose(api, upstream, key="k")
    orders = {
        *orders_of(door, "key", "resolve", "k", "--status=201", "--header=Location: /a"),
        *orders_of(door, "key", "erase", "k"),
        *(order for name in "abc" for order in orders_of(door, "limit", "show", name, ip="127.0.0.1")),
    }

    chance, bodies = random.Random(1), [b"", b"\xff" * 100]
    for order in sorted(orders):
        for _ in range(25):
            at = chance.randrange(len(order))
            # The last is the largest number that the encoding has.
            patch = chance.choice([b"", b"\0", b"\1", chance.randbytes(1), b"\xff" * 9 + b"\1"])
            bodies.append(order[:at] + patch + chance.choice([order[at + 1 :]] * 4 + [b""]))
    assert {door.post("/v1", bearer=TOKEN, body=body).status for body in bodies} == {200, 400}
    for method, path in (("GET", "/v1"), ("POST", "/"), ("OPTIONS", "/v1")):
        assert door.request(method, path, bearer=TOKEN).status == 400
    assert door.post("/v1", bearer=TOKEN, body=bytes(3 << 20)).status == 400

    first = api.post(key="new")
    assert api.post(key="new").replays(first)
    assert door.key("show", "new")["state"] == "done"
