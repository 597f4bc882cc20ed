"""Envoy accepts every config that the documentation shows, and the recipes do what they say."""

import re
import time

import pytest

from harness import Envoy, Reply, Request
from harness.authentication import jwt, jwt_authn
from harness.docs import recipe, shown_configs
from harness.encryption import KEYS

SHOWN = [pytest.param(text, id=f"{page}: {heading}") for page, heading, text in shown_configs()]
assert SHOWN


@pytest.fixture(scope="module")
def envoy():
    variables = {name for *_, text in shown_configs() for name in re.findall(r"ONCEWARD_KEY_\d", text)}
    with Envoy({}, workers=1, environment=dict(zip(variables, KEYS.values(), strict=True))) as running:
        yield running


@pytest.mark.parametrize("text", SHOWN)
def test_a_config_in_the_docs_loads(envoy, text):
    envoy.reload(text)
    assert envoy.config == text


def test_the_login_recipe_counts_failures_until_the_password_is_reset(proxy, upstream):
    api, ann = proxy(recipe("Login protection")), {"json": {"email": "ann@x.test"}}
    assert api.statuses(6, "POST", "/login", **ann) == [200] * 6
    upstream.script(Reply(status=401), path="/login")
    assert api.statuses(6, "POST", "/login", **ann) == [401] * 5 + [429]
    assert api.post("/login", **ann, source="127.0.0.2").status == 429
    api.post("/password-reset/confirm", **ann)
    assert api.post("/login", **ann).status == 401
    others = [api.post("/login", json={"email": f"{n}@x.test"}).status for n in range(9)]
    assert others == [401] * 8 + [429]


def test_the_plan_recipe_gives_each_plan_its_quota(proxy):
    api = proxy(recipe("Per-plan quotas"), before=[jwt_authn()])

    def daily(**claims):
        policies = api.get(bearer=jwt(org="acme", **claims)).headers["ratelimit-policy"].split(",")
        return [policy.split(";")[1] for policy in policies if "daily" in policy]

    assert daily(plan="free") == ["q=100"]
    assert daily(plan="team", daily_quota=7) == ["q=10000"]
    assert daily(plan="enterprise", daily_quota=250_000) == ["q=250000"]
    assert daily(plan="internal") == []
    assert [api.get(path).status for path in ("/orders", "/health")] == [400, 200]


def test_the_pacing_recipe_spreads_a_burst_to_its_provider(proxy):
    api, start = proxy(recipe("Outbound pacing")), time.time()
    responses = api.flood([Request("POST", "/v1/sms", headers={"host": "api.sms.example"})] * 15)
    assert {response.status for response in responses} == {200}
    assert time.time() - start >= (15 - 5) / 20 - 0.001
