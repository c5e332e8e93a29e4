"""Interfaces of the calling thread's network namespace. A system may lack ip(8)."""

import socket

from pyroute2 import IPRoute
from pyroute2.netlink.rtnl.ifaddrmsg import IFA_F_NODAD


def set_up(name: str) -> None:
    with IPRoute() as ip:
        ip.link("set", index=socket.if_nametoindex(name), state="up")


def is_up(name: str) -> bool:
    with IPRoute() as ip:
        (link,) = ip.link("get", index=socket.if_nametoindex(name))
        return bool(link.get("operstate") == "UP")


def add_bridge(name: str) -> None:
    with IPRoute() as ip:
        ip.link("add", ifname=name, kind="bridge", br_mcast_snooping=0)
    set_up(name)


def add_cable(name: str, other_end: str, other_namespace: int) -> None:
    with IPRoute() as ip:
        peer = {"ifname": other_end, "net_ns_fd": other_namespace}
        ip.link("add", ifname=name, kind="veth", peer=peer)


def set_bridge(name: str, bridge: str | None) -> None:
    with IPRoute() as ip:
        master = socket.if_nametoindex(bridge) if bridge else 0
        ip.link("set", index=socket.if_nametoindex(name), master=master)


def add_address(name: str, address: str, bits: int) -> None:
    """`name` may be that of an alias, as in "eth0:1"."""
    more = {"flags": IFA_F_NODAD} if ":" in address else {"label": name}
    with IPRoute() as ip:
        index = socket.if_nametoindex(name.partition(":")[0])
        ip.addr("add", index=index, address=address, prefixlen=bits, **more)


def delete_address(name: str, address: str, bits: int) -> None:
    with IPRoute() as ip:
        ip.addr("del", index=socket.if_nametoindex(name), address=address, prefixlen=bits)
