"""A call that follows its route outlives its client, and every update that a control plane can send."""

import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Envoy, Gate, Reply, eventually
from harness.authentication import jwt
from harness.configs import limited, relayed
from harness.discovery import Discovery
from harness.scenarios import hang_up, settled

PREFIXES = ("orders", "billing", "search", "split", "sticky")
QUOTAS = itertools.count(10**6)


@pytest.fixture(scope="module")
def gateway(store, module_services, tmp_path_factory):
    """An Envoy, and a function for each kind of update."""
    directory = tmp_path_factory.mktemp("xds")
    discovery = Discovery(directory, module_services, ["orders", "billing", "search", "pool"])

    def new_config():
        return store.configure(relayed() | limited(next(QUOTAS)), directory.name)

    with Envoy(new_config(), **store.set_up(discovery.set_up())) as api:
        updates = {
            "routes": lambda: discovery.update_routes(api),
            "clusters": lambda: discovery.update_clusters(api),
            "filter": lambda: discovery.update_filter(api, new_config()),
            "listener": lambda: api.reload(api.config),
        }
        yield api, updates


@pytest.mark.parametrize("kind", ["routes", "clusters", "filter", "listener"])
def test_calls_in_flight_outlive_an_update(gateway, services, kind):
    api, updates = gateway
    services.script(Reply(gate=(gate := Gate())))
    requests = {
        (prefix, stays): {"path": f"/{prefix}/", "key": f"{kind}-{prefix}-{stays}", "body": b"one order"}
        for prefix in PREFIXES
        for stays in (True, False)
    }
    calls = {case: api.start("POST", **request) for case, request in requests.items()}
    eventually(lambda: sum(run.complete for _, run in services.runs()) == len(calls), "every call")
    for prefix in PREFIXES:
        hang_up(api, calls[prefix, False])
    updates[kind]()
    gate.open()
    for (prefix, stays), request in requests.items():
        answer = calls[prefix, stays].response() if stays else settled(api, **request)
        assert (answer.status, answer.body) == (200, services.run_of(request["key"])[1].answer)


def test_200_clients_that_hang_up_during_updates_each_get_their_answer_from_one_run(gateway, services):
    api, updates = gateway
    services.script(Reply(status=201, size=20_000, delay=0.1, reads_body=False))

    def order(number):
        chance = random.Random(number)
        request = {
            "path": f"/{chance.choice(PREFIXES)}/{number}",
            "key": f"k{number}",
            "bearer": jwt(sub=f"user-{number}"),
            "body": chance.randbytes(5000),
            "http2": chance.random() < 0.5,
            "chunked": chance.random() < 0.25,
        }
        with api.send_headers("POST", **request) as call:
            if chance.random() < 0.25:
                call.send(request["body"][: chance.randrange(5000)])
            else:
                call.finish(request["body"])
            time.sleep(chance.choice([0, 0.002, 0.02, 0.2]) * chance.random())
        # The HTTP/2 client cannot read on after the GOAWAY of a listener that drains.
        return request, settled(api, **request | {"http2": False})

    with ThreadPoolExecutor(30) as clients:
        orders = [clients.submit(order, number) for number in range(200)]
        # Tied to the clients' progress, so that a slow machine gets as many updates as a fast one.
        for pending, update in zip(orders[::10], itertools.cycle(updates.values())):
            pending.result()
            update()

    for number, (request, answer) in enumerate(done.result() for done in orders):
        _, run = services.run_of(request["key"])
        assert (answer.status, answer.body) == (201, run.answer), request["key"]
        assert (run.headers["x-user"], run.body) == (f"user-{number}", request["body"])
    assert {done.result()[1].replayed for done in orders} == {True, False}
    assert api.metric("onceward_undetached_total") == 0
