"""Makes links between hosts lossy or slow. A kernel may lack netem, and a system tc(8)."""

import os
import socket
import struct

from pyroute2 import IPRoute

from harness.hosts import Host

_RTM_NEWTFILTER = 44
_REQUEST_ACK_CREATE = 0x405
_INGRESS = 0xFFFFFFF2
_IPV4 = 0x0800


def drop(share: float, sender: Host, receiver: Host) -> None:
    """Silently drops that share of the IPv4 packets from one host to the other, at random.

    They vanish at the receiver, since TCP would notice a drop on its own host.
    """
    source = int.from_bytes(socket.inet_aton(sender.address), "big")
    program = [  # Classic BPF: operation, jump if true, jump if false, operand.
        (0x20, 0, 0, 26),  # Load the source address.
        (0x15, 0, 3, source),
        (0x20, 0, 0, 0xFFFFF038),  # Load a random number.
        (0x25, 1, 0, int(share * 0xFFFFFFFF)),
        (0x06, 0, 0, 2),  # Drop.
        (0x06, 0, 0, 0xFFFFFFFF),  # Leave it to the next filter.
    ]
    options = (
        _attribute(4, struct.pack("H", len(program)))
        + _attribute(5, b"".join(struct.pack("HBBI", *line) for line in program))
        + _attribute(8, struct.pack("I", 1))  # The program's result is the action.
    )
    with receiver.entered():
        index = socket.if_nametoindex("eth0")
        with IPRoute() as ip:
            ip.tc("replace", "clsact", index)
        # pyroute2 has no classic BPF.
        message = struct.pack("B3xiIII", 0, index, 0, _INGRESS, socket.htons(_IPV4))
        _request(_RTM_NEWTFILTER, message + _attribute(1, b"bpf\0") + _attribute(2, options))


def unroute(first: Host, second: Host) -> None:
    """Breaks the link between two hosts in a way that both notice at once."""
    for host, other in ((first, second), (second, first)):
        with host.entered(), IPRoute() as ip:
            ip.route("add", dst=f"{other.address}/32", type="unreachable")


def throttle(host: Host, rate: str) -> None:
    """Limits all that the host sends, as to "20mbit"."""
    with host.entered(), IPRoute() as ip:
        index = socket.if_nametoindex("eth0")
        ip.tc("add", "tbf", index, 0x10000, rate=rate, burst=32 << 10, limit=16 << 20)


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def _request(kind: int, message: bytes) -> None:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        header = struct.pack("IHHII", 16 + len(message), kind, _REQUEST_ACK_CREATE, 1, 0)
        kernel.send(header + message)
        (error,) = struct.unpack_from("i", kernel.recv(65536), 16)
    if error != 0:
        raise OSError(-error, os.strerror(-error))
