"""Several hosts on one machine: network, UTS and mount namespaces on a bridge."""

import contextlib
import os
import select
import socket
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal

from harness import links, linux, process

LOCALHOST = "127.0.0.1 localhost\n"

Ipv6 = Literal["loopback", "on", "off"]


class Host:
    """A host with one interface, eth0. Hosts share files and pids with the test.

    `address` is its IPv4 address, and `address6` its IPv6 address if it has one.
    `state_home` is its own $XDG_STATE_HOME, as on a local disk.
    """

    def __init__(self, name: str, number: int, etc_hosts: str, ipv6: Ipv6) -> None:
        self.name = name
        self.address = f"10.77.0.{number}"
        self.address6 = f"fd77::{number}" if ipv6 == "on" else None
        self.state_home = Path(tempfile.gettempdir()).with_name(f"state{number}")
        self._port = f"port{number}"
        # These namespaces belong to a thread, and descriptors keep them when it has ended.
        with ThreadPoolExecutor(1) as thread:
            self._namespaces = thread.submit(self._make_namespaces, etc_hosts).result()
        links.add_cable(self._port, "eth0", self._namespaces["net"])
        self.heal()
        links.set_up(self._port)
        with self.entered():
            if ipv6 != "on" and Path("/proc/sys/net/ipv6").exists():
                interface = "all" if ipv6 == "off" else "eth0"
                Path(f"/proc/sys/net/ipv6/conf/{interface}/disable_ipv6").write_text("1")
            links.add_address("eth0", self.address, 24)
            links.set_up("eth0")
            if self.address6:
                links.add_address("eth0", self.address6, 64)
        # The kernel may take a second to notice that a link is up, and drops packets till then.
        process.wait_until(self._link_is_up, f"the link of {name}")

    def _make_namespaces(self, etc_hosts: str) -> dict[str, int]:
        linux.unshare(linux.NEWNET | linux.NEWUTS | linux.NEWNS)
        linux.set_up_host(self.name, etc_hosts)
        kinds = ("net", "uts", "mnt")
        return {kind: os.open(f"/proc/thread-self/ns/{kind}", os.O_RDONLY) for kind in kinds}

    def _link_is_up(self) -> bool:
        with self.entered():
            inside = links.is_up("eth0")
        return inside and links.is_up(self._port)

    def start(self, *command: object, **options: Any) -> process.Process:
        """Like harness.start, on this host."""
        return process.start(*command, **self._here(options))

    def run(self, *command: object, **options: Any) -> process.Process:
        """Like harness.run, on this host."""
        return process.run(*command, **self._here(options))

    def _here(self, options: dict[str, Any]) -> dict[str, Any]:
        def enter() -> None:
            folder = os.getcwd()  # Entering a mount namespace resets it.
            for fd in self._namespaces.values():
                linux.setns(fd)
            os.chdir(folder)

        env = {"XDG_STATE_HOME": self.state_home, **(options.get("env") or {})}
        return options | {"preexec_fn": enter, "env": env}

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets that this thread makes inside the block belong to this host, for good."""
        with open("/proc/thread-self/ns/net") as previous:
            linux.setns(self._namespaces["net"])
            try:
                yield
            finally:
                linux.setns(previous.fileno())

    def write_etc_hosts(self, text: str) -> None:
        """Replaces this host's /etc/hosts, but for the line for localhost."""
        self.run("sh", "-c", 'printf %s "$1" >/etc/hosts', "sh", LOCALHOST + text + "\n")

    def forward(self, port: int, target: tuple[str, int]) -> None:
        """Passes connections on from this host's own address, as NAT or a mapped port does."""

        def relay(near: socket.socket) -> None:
            with contextlib.suppress(OSError), near:
                with self.entered():
                    far = socket.create_connection(target)
                with far:
                    while data := (source := select.select([near, far], [], [])[0][0]).recv(65536):
                        (far if source is near else near).sendall(data)

        def accept() -> None:
            while True:
                threading.Thread(target=relay, args=[listener.accept()[0]], daemon=True).start()

        with self.entered():
            listener = socket.create_server(("", port))
        threading.Thread(target=accept, daemon=True).start()

    def cut_off(self) -> None:
        """Silently drops all packets to and from this host, whose own link stays up."""
        self.plug_into(None)

    def heal(self) -> None:
        self.plug_into("bridge0")

    def plug_into(self, bridge: str | None) -> None:
        links.set_bridge(self._port, bridge)

    def __repr__(self) -> str:
        return f"<host {self.name}>"


class Network:
    """A bridge inside the test's own namespace. It leads nowhere else."""

    def __init__(self) -> None:
        self._size = 0
        self._splits = 0
        links.add_bridge("bridge0")

    def add_hosts(self, *names: str, ipv6: Ipv6 = "loopback") -> list[Host]:
        """Adds hosts that know their own and each other's names, as IPv4 addresses.

        `ipv6` is "loopback" for ::1 alone, "on" for an address on eth0 too, or "off".
        """
        numbered = list(enumerate(names, start=self._size + 1))
        self._size += len(names)
        etc_hosts = LOCALHOST + "".join(f"10.77.0.{n} {name}\n" for n, name in numbered)
        return [Host(name, number, etc_hosts, ipv6) for number, name in numbered]

    def split_off(self, *hosts: Host) -> None:
        """Cuts these hosts off from the rest but not from each other, until each is healed."""
        self._splits += 1
        bridge = f"bridge{self._splits}"
        links.add_bridge(bridge)
        for host in hosts:
            host.plug_into(bridge)
