"""The filter's metrics, as Prometheus scrapes them."""

import re

from .envoy import Envoy


def scrape(envoy: Envoy) -> list[tuple[str, dict[str, str], float]]:
    """Each of the filter's series on the Prometheus endpoint, as its name, its labels and its value."""
    lines = re.findall(r"^(onceward_\w+)\{(.*)\} (\S+)$", envoy.admin("/stats/prometheus"), re.M)
    return [(name, dict(re.findall(r'(\w+)="(.*?)"', labels)), float(n)) for name, labels, n in lines]


def counts(envoy: Envoy, metric: str, config: str, *labels: str) -> dict[tuple[str, ...], float]:
    """The series of one metric that are not zero, by the values of all their other labels."""
    series = [(found, n) for name, found, n in scrape(envoy) if name == metric and found["config"] == config]
    assert all(set(found) == {"config", *labels} for found, _ in series)
    return {tuple(found[label] for label in labels): n for found, n in series if n}
