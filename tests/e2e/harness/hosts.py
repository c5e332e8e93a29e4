"""Several hosts on one machine: network, UTS and mount namespaces on a bridge."""

import contextlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal

from harness import linux, process

LOCALHOST = "127.0.0.1 localhost\n"

Ipv6 = Literal["loopback", "on", "off"]


class Host:
    """A host with one interface, eth0. Hosts share files and pids with the test.

    `address` is its IPv4 address, and `address6` its IPv6 address if it has one.
    """

    def __init__(self, name: str, number: int, etc_hosts: str, ipv6: Ipv6) -> None:
        self.name = name
        self.address = f"10.77.0.{number}"
        self.address6 = f"fd77::{number}" if ipv6 == "on" else None
        self._port = f"port{number}"
        # These namespaces belong to a thread, and descriptors keep them when it has ended.
        with ThreadPoolExecutor(1) as thread:
            self._namespaces = thread.submit(self._make_namespaces, etc_hosts).result()
        network = f"/proc/{os.getpid()}/fd/{self._namespaces['net']}"
        linux.ip(
            f"link add {self._port} type veth peer name eth0 netns {network}",
            f"link set {self._port} master bridge0 up",
        )
        with self.entered():
            if ipv6 != "on" and Path("/proc/sys/net/ipv6").exists():
                interface = "all" if ipv6 == "off" else "eth0"
                Path(f"/proc/sys/net/ipv6/conf/{interface}/disable_ipv6").write_text("1")
            linux.ip(f"address add {self.address}/24 dev eth0", "link set eth0 up")
            if self.address6:
                linux.ip(f"address add {self.address6}/64 dev eth0 nodad")
        # The kernel may take a second to notice that a link is up, and drops packets till then.
        process.wait_until(self._link_is_up, f"the link of {name}")

    def _make_namespaces(self, etc_hosts: str) -> dict[str, int]:
        linux.unshare(linux.NEWNET | linux.NEWUTS | linux.NEWNS)
        linux.set_up_host(self.name, etc_hosts)
        kinds = ("net", "uts", "mnt")
        return {kind: os.open(f"/proc/thread-self/ns/{kind}", os.O_RDONLY) for kind in kinds}

    def _link_is_up(self) -> bool:
        with self.entered():
            inside = linux.ip("link show eth0")
        return "state UP" in inside and "state UP" in linux.ip(f"link show {self._port}")

    def start(self, *command: object, **options: Any) -> process.Process:
        """Like harness.start, on this host."""
        return process.start(*command, preexec_fn=self._entry(), **options)

    def run(self, *command: object, **options: Any) -> process.Process:
        """Like harness.run, on this host."""
        return process.run(*command, preexec_fn=self._entry(), **options)

    def _entry(self) -> Callable[[], None]:
        def enter() -> None:
            folder = os.getcwd()  # Entering a mount namespace resets it.
            for fd in self._namespaces.values():
                linux.setns(fd)
            os.chdir(folder)

        return enter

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

    def cut_off(self) -> None:
        """Silently drops all packets to and from this host, whose own link stays up."""
        linux.ip(f"link set {self._port} nomaster")

    def heal(self) -> None:
        linux.ip(f"link set {self._port} master bridge0")

    def __repr__(self) -> str:
        return f"<host {self.name}>"


class Network:
    """A bridge inside the test's own namespace. It leads nowhere else."""

    def __init__(self) -> None:
        self._size = 0
        linux.ip("link add bridge0 type bridge mcast_snooping 0", "link set bridge0 up")

    def add_hosts(self, *names: str, ipv6: Ipv6 = "loopback") -> list[Host]:
        """Adds hosts that know their own and each other's names, as IPv4 addresses.

        `ipv6` is "loopback" for ::1 alone, "on" for an address on eth0 too, or "off".
        """
        numbered = list(enumerate(names, start=self._size + 1))
        self._size += len(names)
        etc_hosts = LOCALHOST + "".join(f"10.77.0.{n} {name}\n" for n, name in numbered)
        return [Host(name, number, etc_hosts, ipv6) for number, name in numbered]
