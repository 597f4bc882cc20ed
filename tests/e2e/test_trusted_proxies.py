"""`client_ip.trusted_ranges` and `client_ip.header`. Other loopback addresses stand for the peers."""

import pytest

from harness.configs import limited

PROXY, STRANGER = "127.0.0.2", "127.0.0.3"
RANGES = {"trusted_ranges": [PROXY, "10.0.0.0/8"]}


@pytest.fixture(scope="module")
def store(shared_data):
    return shared_data


def statuses(api, source, name, *values):
    return [api.get(source=source, headers={name: value}).status for value in values]


def test_a_client_has_one_budget_behind_any_number_of_trusted_proxies(proxy):
    api = proxy(limited(1, by=["ip"]) | {"client_ip": RANGES})
    chains = ["192.0.2.1", "192.0.2.1, 10.0.0.1, 10.0.0.2", "198.51.100.1, 192.0.2.1", "192.0.2.2, 10.0.0.1"]
    assert statuses(api, PROXY, "x-forwarded-for", *chains) == [200, 429, 429, 200]


@pytest.mark.parametrize("header", ["x-forwarded-for", "cf-connecting-ip"])
def test_only_a_trusted_peer_is_believed(proxy, header):
    api = proxy(limited(1, by=["ip"]) | {"client_ip": RANGES | {"header": header}})
    assert statuses(api, STRANGER, header, "192.0.2.1", "192.0.2.2", f"192.0.2.3, {PROXY}") == [200, 429, 429]
    assert statuses(api, PROXY, header, "192.0.2.1", "192.0.2.2", "192.0.2.1") == [200, 200, 429]


def test_without_a_readable_header_the_proxy_is_the_client(proxy):
    api = proxy(limited(1, by=["ip"]) | {"client_ip": RANGES | {"header": "X-Real-IP"}})
    assert statuses(api, PROXY, "x-forwarded-for", "192.0.2.1", "192.0.2.2") == [200, 429]
    assert statuses(api, PROXY, "x-real-ip", "unknown", "\xff") == [429, 429]


def test_a_condition_tests_the_client_and_not_its_proxy(proxy):
    api = proxy(limited(0, unless={"ip": {"cidr": ["192.0.2.0/24", PROXY]}}) | {"client_ip": RANGES})
    assert statuses(api, PROXY, "x-forwarded-for", "192.0.2.1", "198.51.100.1") == [200, 429]
    assert statuses(api, STRANGER, "x-forwarded-for", "192.0.2.1") == [429]
