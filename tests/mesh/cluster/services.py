"""What kube-proxy, the cluster's DNS and a cloud's load balancer do for Services."""

import random
from pathlib import Path

from .api import Api, path_of
from .network import Address


class Services:
    """Names go into `hosts`, the /etc/hosts of every pod."""

    def __init__(self, api: Api, hosts: Path) -> None:
        self._api, self._hosts = api, hosts
        self._endpoints: dict[Address, list[Address]] = {}
        self._named: set[str] = set()

    def resolve(self, address: Address) -> Address:
        return random.choice(self._endpoints.get(address) or [address])

    def sync(self) -> None:
        ready: dict[tuple[str, str, str], list[Address]] = {}
        for part in self._api.items("/apis/discovery.k8s.io/v1/endpointslices"):
            service = part["metadata"]["namespace"], part["metadata"]["labels"]["kubernetes.io/service-name"]
            serving = [it["addresses"][0] for it in part["endpoints"] or [] if it["conditions"]["ready"]]
            for port in part["ports"] or []:
                ready.setdefault((*service, port["name"]), []).extend((it, port["port"]) for it in serving)

        endpoints = {}
        for item in self._api.items("/api/v1/services"):
            namespace, name, spec = item["metadata"]["namespace"], item["metadata"]["name"], item["spec"]
            for port in spec["ports"]:
                endpoints[spec["clusterIP"], port["port"]] = ready.get(
                    (namespace, name, port.get("name", "")), []
                )
            if spec["type"] == "LoadBalancer" and not item["status"]["loadBalancer"]:
                balancer = {"ingress": [{"ip": spec["clusterIP"]}]}
                self._api.set_status(path_of("services", item), {"loadBalancer": balancer})
            self._name(spec["clusterIP"], f"{name}.{namespace}.svc")
        self._endpoints = endpoints

    def _name(self, address: str, name: str) -> None:
        line = f"{address} {name} {name}.cluster.local {name}.cluster.local.\n"
        if line not in self._named:
            self._named.add(line)
            with self._hosts.open("a") as hosts:
                hosts.write(line)
