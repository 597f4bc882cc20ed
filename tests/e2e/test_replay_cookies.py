"""`replay_cookies`: the cookies that a replay sets again."""

import pytest

from harness import Reply
from harness.configs import keyed

LISTED = [
    "sid=a1; Path=/; HttpOnly; Expires=Wed, 21 Oct 2099 07:28:00 GMT",
    "csrf=b2",
    "sid=; Path=/old; Max-Age=0",
]
UNLISTED = ["SID=upper", "sid2=longer", "theme=sid=x; sid=y"]
COOKIES = ["sid", "csrf"]
DEDUPE = {"routes": [{"match": "POST /{id}", "dedupe": {"by": ["id"]}}]}


@pytest.fixture(autouse=True)
def logging_in(upstream):
    upstream.script(Reply(headers=[("set-cookie", line) for line in UNLISTED + LISTED]))


@pytest.mark.parametrize("http2", [False, True], ids=["http1", "http2"])
@pytest.mark.parametrize(
    "detach", [False, True, {"envoy_cluster": "detach"}], ids=["streamed", "relayed", "named"]
)
def test_a_replay_sets_the_listed_cookies_line_for_line(proxy, detach, http2):
    api = proxy(keyed(replay_cookies=COOKIES, detach=detach))
    first, retry = (api.post(key="k", http2=http2) for _ in range(2))
    assert retry.replays(first)
    assert first.headers.all("set-cookie") == UNLISTED + LISTED
    assert retry.headers.all("set-cookie") == LISTED


def test_a_cookie_is_replayed_only_if_it_was_listed_then_and_is_listed_now(proxy):
    proxy(keyed(replay_cookies=COOKIES)).post(key="k")
    for listed, lines in ((["csrf", "theme"], ["csrf=b2"]), (None, []), (COOKIES, LISTED)):
        retry = proxy(keyed(replay_cookies=listed)).post(key="k")
        assert (retry.replayed, retry.headers.all("set-cookie")) == (True, lines)


def test_a_refusal_sets_no_cookie(proxy):
    api = proxy(keyed(replay_cookies=COOKIES, max_response="16B"))
    api.post(key="k")
    refusals = [api.post(key="k", body=body) for body in (b"", b"another")]
    assert [(it.status, it.headers.all("set-cookie")) for it in refusals] == [(410, []), (422, [])]


def test_a_business_id_never_gives_out_a_cookie(proxy, upstream):
    api = proxy(keyed(replay_cookies=COOKIES) | DEDUPE)
    first = api.post("/7", key="k")
    for key in (None, "another", "another"):
        again = api.post("/7", key=key)
        assert (again.body, again.headers.all("set-cookie")) == (first.body, [])
    assert api.post("/7", key="k").headers.all("set-cookie") == LISTED
    assert upstream.count() == 1
