"""One upstream behind every kind of cluster: TCP, TLS and a Unix socket, each with HTTP/1.1 and HTTP/2."""

import itertools
import socket
import ssl
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .bootstrap import Bootstrap, Json
from .redis_servers import reserve_port
from .upstream import Upstream

TRANSPORTS = ("tcp", "tls", "unix")
PROTOCOLS = ("http1", "http2")
# A cluster is named like "tls-http2", or "tls-http2-down" if it refuses connections.
CLUSTERS = [
    f"{transport}-{protocol}{state}"
    for transport, protocol, state in itertools.product(TRANSPORTS, PROTOCOLS, ("", "-down"))
]
TLS = {
    "name": "envoy.transport_sockets.tls",
    "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext"
    },
}


@dataclass(frozen=True)
class Clusters:
    """A `Setup.edit` that adds `CLUSTERS`."""

    # By transport, with "-down" for one that refuses.
    addresses: dict[str, Json]

    def __call__(self, bootstrap: Bootstrap) -> None:
        for name in CLUSTERS:
            transport, protocol, *state = name.split("-")
            endpoint = {"endpoint": {"address": self.addresses["-".join([transport, *state])]}}
            cluster = bootstrap.cluster(name)
            cluster["load_assignment"] = {"cluster_name": name, "endpoints": [{"lb_endpoints": [endpoint]}]}
            cluster["connect_timeout"] = "30s"
            if transport == "tls":
                cluster["transport_socket"] = TLS
            if protocol == "http2":
                bootstrap.set_protocol(name, http2_protocol_options={"max_concurrent_streams": 100})


def loopback(port: int) -> Json:
    return {"socket_address": {"address": "127.0.0.1", "port_value": port}}


def _self_signed(directory: Path) -> ssl.SSLContext:
    request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem -subj /CN=app"
    subprocess.run(request.split(), cwd=directory, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "certificate.pem", directory / "key.pem")
    return context


def serve_tls(upstream: Upstream, directory: Path) -> int:
    """The port on which the upstream now takes TLS too."""
    secure = socket.create_server(("127.0.0.1", 0))
    secure.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    upstream.also_serve(secure, _self_signed(directory))
    return int(secure.getsockname()[1])


@contextmanager
def every_transport(upstream: Upstream, directory: Path) -> Iterator[Clusters]:
    secure_port = serve_tls(upstream, directory)
    upstream.also_serve(socket.create_server(str(directory / "up"), family=socket.AF_UNIX))
    with reserve_port() as closed:
        yield Clusters(
            {
                "tcp": loopback(upstream.port),
                "tls": loopback(secure_port),
                "unix": {"pipe": {"path": str(directory / "up")}},
                "tcp-down": loopback(closed.getsockname()[1]),
                "tls-down": loopback(closed.getsockname()[1]),
                "unix-down": {"pipe": {"path": str(directory / "down")}},
            }
        )
