"""The cluster's network, on loopback alone.

Every proxy binds the same ports, so each pod has a network namespace. A namespace has no device but loopback.
What it sends to another address of the cluster is redirected to this process, which opens the same connection
inside the other namespace. Nothing has a route out of the machine.
"""

import ctypes
import os
import socket
import struct
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ipaddress import IPv4Network

Address = tuple[str, int]

NODE = "10.0.0.1"
SERVICES = "10.96.0.0/16"

_CLUSTER = "10.0.0.0/8"
_RELAY_PORT = 1
# Tells a connection that comes from another host.
_FROM_OUTSIDE = 1
_CLONE_NEWNET = 0x40000000
_SO_ORIGINAL_DST = 80
_LIBC = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _current_namespace() -> int:
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


@contextmanager
def _returning() -> Iterator[None]:
    """Puts the calling thread back into the namespace that it is in now."""
    origin = _current_namespace()
    try:
        yield
    finally:
        _checked(_LIBC.setns(origin, _CLONE_NEWNET))
        os.close(origin)


class Host:
    """The calling thread's namespace, with this address."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._namespace = _current_namespace()
        self._run("ip link set lo up")
        self._run(f"ip address add {address}/32 dev lo")
        self._run(f"ip route add local {_CLUSTER} dev lo src {address}")
        self._redirect(f"-d {address} -m mark ! --mark {_FROM_OUTSIDE} -j RETURN")
        self._redirect(f"-d {_CLUSTER} -m mark ! --mark {_FROM_OUTSIDE} -j REDIRECT --to-ports {_RELAY_PORT}")
        self.outgoing = socket.create_server(("127.0.0.1", _RELAY_PORT), backlog=1024)

    @contextmanager
    def inside(self) -> Iterator[None]:
        """The sockets and processes that this thread makes meanwhile belong to the host."""
        with _returning():
            _checked(_LIBC.setns(self._namespace, _CLONE_NEWNET))
            yield

    def intercept(self, to_port: int, but_ports: str) -> None:
        """Sends incoming connections to a sidecar."""
        ports = f"-m multiport ! --dports {but_ports}"
        self._redirect(f"-m mark --mark {_FROM_OUTSIDE} {ports} -j REDIRECT --to-ports {to_port}")

    def connect_from(self, source: str, port: int) -> socket.socket:
        with self.inside():
            connection = socket.socket()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, _FROM_OUTSIDE)
        connection.bind((source, 0))
        connection.connect((self.address, port))
        return connection

    def _redirect(self, rule: str) -> None:
        self._run(f"iptables -t nat -A OUTPUT -p tcp {rule}")

    def _run(self, command: str) -> None:
        with self.inside():
            subprocess.run(command.split(), check=True)


class Network:
    """`resolve` picks the endpoint for a Service's address, and returns any other address as it is."""

    def __init__(self, resolve: Callable[[Address], Address]) -> None:
        # This changes routes and the firewall, which must never be those of the machine.
        if [name for _, name in socket.if_nameindex() if name != "lo"]:
            raise RuntimeError("these tests need a network namespace of their own: use `make test-mesh`")
        self._resolve = resolve
        self._free = map(str, IPv4Network("10.244.0.0/16").hosts())
        self._hosts: dict[str, Host] = {}
        self._attach(Host(NODE))

    def add_host(self) -> Host:
        with _returning():
            _checked(_LIBC.unshare(_CLONE_NEWNET))
            host = Host(next(self._free))
        self._attach(host)
        return host

    def remove(self, host: Host) -> None:
        del self._hosts[host.address]

    def _attach(self, host: Host) -> None:
        def accept() -> None:
            while True:
                client, _ = host.outgoing.accept()
                threading.Thread(target=self._relay, args=(host, client), daemon=True).start()

        self._hosts[host.address] = host
        threading.Thread(target=accept, daemon=True).start()

    def _relay(self, source: Host, client: socket.socket) -> None:
        with client:
            try:
                port, packed = struct.unpack(
                    "!2xH4s8x", client.getsockopt(socket.SOL_IP, _SO_ORIGINAL_DST, 16)
                )
                address, port = self._resolve((socket.inet_ntoa(packed), port))
                server = self._hosts[address].connect_from(source.address, port)
            except (KeyError, OSError):
                _reset(client)
                return
            with server:
                back = threading.Thread(target=_copy, args=(server, client), daemon=True)
                back.start()
                _copy(client, server)
                back.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    try:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        _reset(sink)


def _reset(connection: socket.socket) -> None:
    """Wakes the connection's reader, and makes its close a reset."""
    with suppress(OSError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.shutdown(socket.SHUT_RD)
