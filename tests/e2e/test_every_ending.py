"""Each way in which a first request can end, crossed with each setting that could change what Envoy does."""

import itertools
import os
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass

import pytest

from harness import Gate, Reply, eventually
from harness.configs import keyed
from harness.scenarios import settled
from harness.transports import CLUSTERS, PROTOCOLS, TRANSPORTS, every_transport

SEED = int(os.environ.get("ENDINGS_SEED", "1"))
ENDINGS = ("answer", "error", "hang-up", "timeout", "reset", "refused")
# The endings that leave a call running, for each way to the upstream.
OUTLIVES = {"routed": (), "detached": ("hang-up",), "relayed": ("hang-up", "timeout")}
RETRY_ON = "5xx,reset,connect-failure,refused-stream"
POLICIES = {
    "plain": {},
    "retries": {"retry_policy": {"retry_on": RETRY_ON, "num_retries": 2}},
    "hedging": {
        "retry_policy": {"retry_on": RETRY_ON, "num_retries": 2, "per_try_timeout": "0.1s"},
        "hedge_policy": {"hedge_on_per_try_timeout": True},
    },
}
# In seconds, for the route and for `detach`.
TIMEOUTS = {"short": 3, "long": 60}
UNKNOWN = (410, "idempotency-outcome-unknown")

ENVOY_ROUTES = [
    {
        "match": {"prefix": f"/{policy}/{length}/"},
        "route": {"cluster_header": "x-cluster", "timeout": f"{seconds}s", **fields},
    }
    for policy, fields in POLICIES.items()
    for length, seconds in TIMEOUTS.items()
]
CONFIG = keyed() | {
    "routes": [
        {
            "match": f"detached.{cluster}/{{policy}}/{length}/{{rest...}}",
            "idempotency": {"detach": {"envoy_cluster": cluster, "timeout": f"{seconds}s"}},
        }
        for cluster in CLUSTERS
        for length, seconds in TIMEOUTS.items()
    ]
    + [{"match": f"relayed.{cluster}/{{path...}}", "idempotency": {"detach": True}} for cluster in CLUSTERS]
}


@dataclass(frozen=True)
class Case:
    ending: str
    transport: str
    protocol: str
    policy: str
    way: str

    @property
    def path(self):
        length = "short" if self.ending == "timeout" else "long"
        return f"/{self.policy}/{length}/{'/'.join(astuple(self))}"


@pytest.fixture(scope="module")
def clusters(module_upstream, tmp_path_factory):
    with every_transport(module_upstream, tmp_path_factory.mktemp("up")) as added:
        yield added


def waited_for_its_connection(case, retry):
    """On a busy machine a connection can take seconds, which gives a timeout another right outcome.

    A direct call's timeout starts once it is sent, so its response is in time and is replayed.
    Any other request times out unsent, and its retry is its one run.
    """
    return (retry.status, retry.replayed) == (200, case.way == "detached")


def carry_out(api, upstream, case, proxies_continue):
    """Ends a first request as the case says, and checks what its retry gets."""
    chance, gate, path = random.Random(f"{SEED}{case}"), Gate(), case.path
    expect = {"expect": "100-continue"} if chance.random() < 0.3 else {}
    body, http2 = chance.randbytes(chance.choice([1, 100, 40_000])), chance.random() < 0.5

    def request(state=""):
        cluster = f"{case.transport}-{case.protocol}{state}"
        headers = {"host": f"{case.way}.{cluster}", "x-cluster": cluster, **expect}
        return {"path": path, "key": path, "body": body, "http2": http2, "headers": headers}

    reply = {
        "error": Reply(status=503),
        "hang-up": Reply(gate=gate),
        "timeout": Reply(gate=gate),
        "reset": Reply(reset="before_headers"),
    }.get(case.ending, Reply())
    upstream.script(reply, path=path)
    with api.start("POST", **request("-down" if case.ending == "refused" else "")) as call:
        if case.ending == "hang-up":
            eventually(lambda: upstream.wait_for_run(path=path).complete)
            call.hang_up()
            api.wait_for_log(rf"{path} \d+ downstream_remote_disconnect")
        else:
            assert call.response().status == {"answer": 200, "timeout": 504}.get(case.ending, 503)
    gate.open()

    retry = settled(api, **request())
    outlived = () if expect and proxies_continue else OUTLIVES[case.way]
    if case.ending == "timeout" and waited_for_its_connection(case, retry):
        assert [retry.body] == [run.answer for run in upstream.runs(path)]
    elif case.ending in ("answer", "refused", *outlived):
        assert (retry.status, retry.replayed) == (200, case.ending != "refused")
        assert retry.body == upstream.runs(path)[0].answer
    else:
        assert retry.problem == UNKNOWN


@pytest.mark.parametrize("proxies_continue", [False, True], ids=["local_100", "proxy_100_continue"])
def test_no_operation_runs_twice_and_no_key_is_held_when_nothing_was_sent(
    start_envoy, store, namespace, upstream, clusters, proxies_continue
):
    def edit(bootstrap):
        clusters(bootstrap)
        bootstrap.connection_manager["proxy_100_continue"] = proxies_continue

    api = start_envoy(
        store.configure(CONFIG, namespace), **store.set_up({"routes": ENVOY_ROUTES, "edit": edit})
    )
    settings = (TRANSPORTS, PROTOCOLS, POLICIES, OUTLIVES)
    cases = [Case(*fields) for fields in itertools.product(ENDINGS, *settings)]
    random.Random(SEED).shuffle(cases)
    with ThreadPoolExecutor(48) as clients:
        tries = {case: clients.submit(carry_out, api, upstream, case, proxies_continue) for case in cases}

    assert {case: repr(done.exception()) for case, done in tries.items() if done.exception()} == {}
    assert {case: runs for case in cases if (runs := upstream.count(case.path)) != 1} == {}
    assert not any("x-envoy-max-retries" in run.headers for run in upstream.requests)


@pytest.mark.parametrize(
    "config",
    [
        keyed(),
        {
            "attributes": {"event": {"header": "x-event"}},
            "routes": [{"match": "POST /{path...}", "dedupe": {"by": ["event"]}}],
        },
    ],
    ids=["no_key", "no_id"],
)
def test_a_request_that_is_no_operation_keeps_the_routes_retries(proxy, upstream, config):
    upstream.script(Reply(status=500))
    api = proxy(config, routes=ENVOY_ROUTES)
    assert api.post("/retries/long/", headers={"x-cluster": "app"}).status == 500
    assert upstream.count() == 3
