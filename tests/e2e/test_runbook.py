"""Follows docs/runbook.md, and compares what each command prints with what the page shows."""

import json
import os
import re
import subprocess

import pytest
import yaml

from harness import ROOT, Reply
from harness.authentication import jwt, jwt_authn
from harness.command import COMMAND
from harness.docs import fenced_blocks, shown_commands
from harness.door import TOKEN, short_hash
from harness.metrics import scrape
from harness.scenarios import lose

PAGE = (ROOT / "docs/runbook.md").read_text()
BLOCKS = fenced_blocks("runbook.md")
[CONFIG] = (json.loads(text) for kind, text in BLOCKS if kind == "json")
GONE, ANSWER = (text for kind, text in BLOCKS if kind == "json output")
SHOWN_ID = json.loads(GONE)["first_request_id"]
COMMANDS = [entry for kind, text in BLOCKS if kind == "console" for entry in shown_commands(text)]
PAYMENT = {"key": "order-1042", "bearer": jwt(org="acme"), "json": {"amount": 5}}

# What differs between runs, beside the id of the first request.
VARYING = {
    "<time>": r"\d{4}-\d\d-\d\dT[\d:.]+Z",
    "<duration>": r"\b\d+ms\b|\b\d+[hm]( \d+[ms])*\b",
    "<address>": r"203\.0\.113\.7|127\.0\.0\.1",
    "<id>": r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
}


class Desk:
    """The shell of whoever is on call."""

    def __init__(self, api, door, directory):
        self.api, self.first_request_id = api, SHOWN_ID
        self._door, self._directory = door, directory
        (directory / "answer.json").write_text(ANSWER)

    def follow(self, words):
        """Runs the page's one command that has these words."""
        [(command, shown)] = (entry for entry in COMMANDS if words in entry[0])
        (self._directory / "access.log").write_text(self.api.log())
        onceward = f'onceward() {{ "{COMMAND}" "$@" --at {self._door.url}; }}'
        script = f"{onceward}; {command.replace(SHOWN_ID, self.first_request_id)} 2>&1"
        variables = os.environ | {"ONCEWARD_TOKEN": TOKEN}
        printed = subprocess.check_output(
            ["bash", "-c", script], cwd=self._directory, env=variables, text=True
        )
        assert comparable(printed, self.first_request_id) == comparable(shown, SHOWN_ID)


def comparable(text, first_request_id):
    text = text.replace(first_request_id, "<first>")
    for name, pattern in VARYING.items():
        text = re.sub(pattern, name, text)
    return text


@pytest.fixture
def desk(operated, tmp_path):
    return Desk(*operated(CONFIG, before=[jwt_authn()]), tmp_path)


@pytest.fixture
def lost_payment(desk, upstream):
    """Steps 1 and 2: from the customer's 410 to the first request."""
    lose(desk.api, upstream, "/payments", **PAYMENT)
    gone = desk.api.post("/payments", **PAYMENT).json()
    desk.first_request_id = gone["first_request_id"]
    members = json.dumps({name: gone[name] for name in json.loads(GONE)})
    assert json.loads(comparable(members, desk.first_request_id)) == json.loads(comparable(GONE, SHOWN_ID))
    desk.follow("key show")
    desk.api.wait_for_log(r" 504 .*\n")
    desk.follow(f"grep {SHOWN_ID}")
    assert upstream.runs()[0].headers["x-request-id"] == desk.first_request_id


@pytest.mark.usefixtures("lost_payment")
def test_a_payment_that_was_made_is_resolved_replayed_and_erased(desk, upstream):
    desk.follow("key resolve")
    retry = desk.api.post("/payments", **PAYMENT)
    assert (retry.status, retry.replayed, retry.body) == (201, True, ANSWER.encode())
    assert retry.headers["location"] == "/payments/pay_81"

    desk.follow("key erase")
    assert desk.api.post("/payments", **PAYMENT).problem == (410, "idempotency-response-unavailable")
    assert upstream.count() == 1


@pytest.mark.usefixtures("lost_payment")
def test_a_payment_that_was_not_made_is_released_and_runs(desk, upstream):
    desk.follow("key release")
    upstream.script(Reply(status=201))
    assert (desk.api.post("/payments", **PAYMENT).status, upstream.count()) == (201, 2)


def test_a_refused_customer_is_looked_up_and_let_in_again(desk):
    acme = {"bearer": jwt(org="acme")}
    assert desk.api.statuses(101, "GET", "/payments", **acme) == [200] * 100 + [429]
    desk.api.wait_for_log(r" 429 .*\n")
    for words in ("tail -n 1", "uniq -c", "limit show", "limit reset"):
        desk.follow(words)
    assert desk.api.statuses(10, "GET", "/payments", **acme) == [200] * 10


def test_the_shown_way_to_hash_a_token_is_the_logs():
    [script] = (text for kind, text in BLOCKS if kind == "sh")
    printed = subprocess.check_output(["bash", "-c", f"CUSTOMER_TOKEN=ann; {script}"], text=True)
    assert f"sha256:{printed.strip()}" == short_hash("ann")


def test_each_query_selects_series_that_exist(desk):
    series = scrape(desk.api)
    queries = " ".join(text for kind, text in BLOCKS if kind == "promql")
    selectors = re.findall(r'(onceward_\w+)(?:\{(\w+)="(.*?)"\})?', queries)
    assert selectors
    for metric, label, value in selectors:
        assert any(name == metric and found.get(label, "") == value for name, found, _ in series), metric


def test_each_alert_has_an_entry_that_says_what_it_means_how_to_confirm_it_and_what_to_do():
    [group] = yaml.safe_load((ROOT / "envoy/alerts.yaml").read_text())["groups"]
    entries = PAGE.partition("\n## Alerts\n")[2].split("\n### ")[1:]
    parts = {entry.split()[0]: re.findall(r"^\*\*(\w+)\.\*\*", entry, re.M) for entry in entries}
    assert parts == {rule["alert"]: ["Meaning", "Confirm", "Do"] for rule in group["rules"]}
