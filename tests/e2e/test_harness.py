"""The harness itself: other tests mean nothing if it misses a leak or cuts no link."""

import os
import shutil
import socket
import sys
from pathlib import Path

import pytest
from harness import live_processes, run, sanitizer, start

HERE = Path(__file__).parent


def test_a_test_sees_only_its_own_processes_and_loopback():
    assert live_processes() == {}
    assert os.listdir("/dev/shm") == []
    assert [name for _, name in socket.if_nameindex() if name.startswith(("lo", "e"))] == ["lo"]
    assert socket.gethostbyname(socket.gethostname()) == "127.0.0.1"
    sleeper = start("sh", "-c", "echo up >&2; exec sleep 99")
    sleeper.wait_for_output("^up$", stream="stderr")
    assert list(live_processes()) == [sleeper.pid]
    sleeper.kill()


def test_processes_get_a_clean_environment(monkeypatch):
    monkeypatch.setenv("RANK", "3")
    lines = run("env", env={"A": 1, "HOME": None}).stdout.splitlines()
    names = {line.partition("=")[0] for line in lines}
    folders = {"TMPDIR", "XDG_CONFIG_HOME", "XDG_STATE_HOME"}
    assert names - sanitizer.options().keys() == {"A", "LANG", "PATH", *folders}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('run("sh", "-c", "setsid sleep 99 &")', "processes outlived the test"),
        ('run("sh", "-c", "echo $((6 * 7))! >&2; exit 1")', "[stderr]\n42!"),
        ('start("true").wait_for_output("never")', "ended with 0 of 1 matches"),
        ("os.abort()", "the test crashed"),
        ("signal.pause()", "Timeout"),
    ],
    ids=["leak", "status", "no_output", "crash", "hang"],
)
def test_a_faulty_test_fails(body, expected):
    for name in "conftest.py", "probes.py":
        shutil.copy(HERE / name, ".")
    os.symlink(HERE / "harness", "harness")
    Path("test_faulty.py").write_text(
        f"import os, signal\nfrom harness import run, start\ndef test_it():\n    {body}\n"
    )
    settings = ["-c", HERE.parents[1] / "pyproject.toml", "--rootdir=.", "-o", "timeout=2"]
    report = run(sys.executable, "-m", "pytest", *settings, "test_faulty.py", status=1).stdout
    assert expected in report
    assert "1 failed" in report


def test_hosts_have_their_own_names(network):
    a, b = network.add_hosts("a", "b")
    assert a.run("sh", "-c", "hostname; pwd").stdout.split() == ["a", os.getcwd()]
    a.write_etc_hosts("127.0.1.1 a")
    assert a.run("getent", "hosts", "a").stdout.split() == ["127.0.1.1", "a"]
    assert b.run("getent", "hosts", "a").stdout.split() == [a.address, "a"]


def test_a_host_that_is_cut_off_is_silent_until_healed(network):
    a, b = network.add_hosts("a", "b")
    with a.entered():
        server = socket.create_server((a.address, 80))

    def connect(timeout):
        with b.entered():
            socket.create_connection((a.address, 80), timeout).close()

    with server:
        connect(timeout=30)
        b.cut_off()
        with pytest.raises(TimeoutError):
            connect(timeout=0.2)
        b.heal()
        connect(timeout=30)


def test_hosts_that_are_split_off_reach_only_each_other(network):
    a, b, c = network.add_hosts("a", "b", "c")
    with a.entered():
        server = socket.create_server((a.address, 80))
    network.split_off(a, b)
    with server:
        with b.entered():
            socket.create_connection((a.address, 80), timeout=30).close()
        with c.entered(), pytest.raises(TimeoutError):
            socket.create_connection((a.address, 80), timeout=0.2)


@pytest.mark.skipif(not os.path.exists("/proc/sys/net/ipv6"), reason="the kernel lacks IPv6")
def test_ipv6_can_be_on_or_off(network):
    a, b = network.add_hosts("a", "b", ipv6="on")
    (c,) = network.add_hosts("c", ipv6="off")
    with a.entered():
        server = socket.create_server((a.address6, 80), family=socket.AF_INET6)
    with server, b.entered():
        socket.create_connection((a.address6, 80), timeout=30).close()
    assert c.run("cat", "/proc/net/if_inet6").stdout == ""
