"""The contract of a chat API in the style of Discord, envoy/examples/chat.json."""

import asyncio
import json
import re
import time

import pytest

from harness import Reply, Request, eventually
from harness.configs import example_config
from harness.contracts import assert_rate, end_of_period, refusals, scaled

pytest_plugins = ["harness.customers"]
# The SDK imports it for voice.
pytestmark = pytest.mark.filterwarnings("ignore:'audioop' is deprecated")

USER = {"id": "1", "username": "bot", "discriminator": "0", "avatar": None}
APPLICATION = {"id": "1", "name": "bot", "description": "", "icon": None, "owner": USER, "verify_key": ""}
APPLICATION |= {"bot_public": False, "bot_require_code_grant": False}
MESSAGE = {"id": "2", "type": 0, "content": "Hello", "author": USER}
# Each limit at one request a second, where the route is a message's.
TIGHT = {
    "bucket": {"divide": {"bucket": 5}, "windows": {"bucket": "1s"}},
    "global": {"divide": {"global": 50}},
}


@pytest.fixture
def token(customers):
    return customers.issue()


def call(token, method="POST", path="/channels/7/messages", **fields):
    return Request(method, f"/api/v10{path}", headers={"authorization": f"Bot {token}"}, **fields)


def send(api, request):
    return api.flood([request])[0]


def first_refusal(api, request):
    return eventually(
        lambda: next((it for it in api.flood([request] * 10) if it.status == 429), None), "a 429"
    )


def test_50_a_second_for_each_bot(contract, customers, token):
    api = contract(scaled("chat", divide={"global": 25}))
    refusal = assert_rate(api, [call(token, path=f"/channels/{n}/messages") for n in range(30)], 2)
    assert (refusal.json()["global"], refusal.headers["x-ratelimit-scope"]) == (True, "global")
    assert send(api, call(customers.issue())).status == 200


def test_a_bucket_for_each_route_and_channel(contract, customers, token):
    api = contract(example_config("chat"))
    end_of_period(5, margin=3)
    assert sorted(response.status for response in api.flood([call(token)] * 6)) == [200] * 5 + [429]
    others = [
        call(token, path="/channels/8/messages"),
        call(customers.issue()),
        call(token, "PATCH", "/channels/7/messages/1"),
        call(token, "GET"),
    ]
    shown = [
        (it.headers["x-ratelimit-bucket"], it.headers["x-ratelimit-remaining"]) for it in api.flood(others)
    ]
    assert shown == [
        ("send_message", "4"),
        ("send_message", "4"),
        ("edit_message", "4"),
        ("read_messages", "49"),
    ]


def test_x_ratelimit_headers_have_resets_with_decimals_and_the_first_is_a_unix_time(contract, token):
    api, start = contract(example_config("chat")), time.time()
    lines = send(api, call(token)).headers.lines
    shown = {name.removeprefix("x-ratelimit-"): value for name, value in lines if "ratelimit" in name}
    reset, reset_after = shown.pop("reset"), shown.pop("reset-after")
    assert shown == {"limit": "5", "remaining": "4", "bucket": "send_message"}
    assert re.fullmatch(r"\d{10}\.\d{3} [0-5]\.\d{3}", f"{reset} {reset_after}")
    assert start - 0.01 <= float(reset) - float(reset_after) <= time.time() + 0.01


@pytest.mark.parametrize("limit", TIGHT)
def test_a_429s_body_has_a_number_retry_after_and_a_boolean_global(contract, token, limit):
    body = first_refusal(contract(scaled("chat", **TIGHT[limit])), call(token)).json()
    assert body["global"] is (limit == "global")
    assert 0 < body["retry_after"] <= 5


def quick_to_ban(limit, duration):
    """The example, in which a limit bans at its third refusal."""
    config = scaled("chat", **TIGHT[limit])
    [ban] = (it["ban"] for it in config["limits"] if it["name"] == limit)
    assert ban["within"] == "10m"
    ban |= {"after": 3, "for": duration or ban["for"]}
    return config


def earn_a_ban(api, token):
    def is_banned():
        return any(it.status == 429 and "via" not in it.headers for it in api.flood([call(token)] * 10))

    eventually(is_banned, "a ban")


@pytest.mark.parametrize("limit", TIGHT)
def test_too_many_refused_requests_in_ten_minutes_ban_the_address(contract, customers, token, limit):
    api = contract(quick_to_ban(limit, None))
    earn_a_ban(api, token)
    banned = send(api, call(customers.issue(), "GET", "/users/@me"))
    assert (banned.status, "blocked" in banned.json()["message"]) == (429, True)
    assert 3500 < int(banned.headers["retry-after"]) <= 3600
    assert send(api, call(customers.issue(), source="127.0.0.2")).status == 200


def test_the_ban_lasts_only_for_a_while(contract, customers, token):
    api = contract(quick_to_ban("bucket", "500ms"))
    earn_a_ban(api, token)
    assert eventually(lambda: send(api, call(customers.issue())).status == 200, "the end of the ban")


@pytest.fixture(scope="module")
def discord():
    import discord

    return discord


@pytest.fixture
def run_bot(discord, upstream, token, monkeypatch):
    """`run_bot(api, work)` awaits `work(channel)`. Only `connect` opens the gateway, and nothing calls it."""
    upstream.script(Reply(body=json.dumps(MESSAGE).encode()))
    upstream.script(Reply(body=json.dumps(USER).encode()), path="/api/v10/users/@me")
    upstream.script(Reply(body=json.dumps(APPLICATION).encode()), path="/api/v10/oauth2/applications/@me")

    async def log_in(api, work):
        monkeypatch.setattr(discord.http.Route, "BASE", f"{api.url}/api/v10")
        async with discord.Client(intents=discord.Intents.none()) as bot:
            await bot.login(token)
            return await work(bot.get_partial_messageable(7))

    return lambda api, work: asyncio.run(log_in(api, work))


def waits(caplog):
    return [float(wait) for wait in re.findall(r"responded with 429. Retrying in (\S+) seconds", caplog.text)]


def test_the_sdk_meets_a_buckets_429_waits_as_told_and_succeeds(contract, run_bot, token, caplog):
    api = contract(scaled("chat", divide={"bucket": 2}, windows={"bucket": "1s"}))

    async def send_after_another_process(channel):
        # The SDK paces itself by the headers, so only another user of the bucket can make it meet a 429.
        for _ in range(10):
            first_refusal(api, call(token))
            before = refusals(api)
            assert (await channel.send("Hello")).content == "Hello"
            if waits(caplog):
                break
        return refusals(api) - before

    assert run_bot(api, send_after_another_process) == 1
    assert [wait <= 1 for wait in waits(caplog)] == [True]


def test_the_sdk_meets_a_global_429_waits_as_told_and_succeeds(contract, run_bot, caplog):
    # Logging in takes two requests.
    api = contract(scaled("chat", divide={"global": 25}))

    async def send_until_refused(channel):
        for _ in range(20):
            assert (await channel.send("Hello")).content == "Hello"
            if waits(caplog):
                return

    run_bot(api, send_until_refused)
    assert (refusals(api), len(waits(caplog))) == (1, 1)
    assert "Global rate limit has been hit" in caplog.text


def test_the_sdk_paces_itself_by_the_headers_and_meets_no_429(contract, run_bot, upstream):
    api = contract(scaled("chat", divide={"bucket": 2}, windows={"bucket": "200ms"}))

    async def send_six(channel):
        for _ in range(6):
            await channel.send("Hello")

    run_bot(api, send_six)
    assert (upstream.count("/api/v10/channels/7/messages"), refusals(api)) == (6, 0)


def test_the_sdk_raises_on_a_ban_and_does_not_wait_it_out(contract, customers, discord, run_bot):
    api = contract(quick_to_ban("bucket", None))
    earn_a_ban(api, customers.issue())
    with pytest.raises(discord.HTTPException, match="This address is blocked"):
        run_bot(api, lambda channel: channel.send("Hello"))
