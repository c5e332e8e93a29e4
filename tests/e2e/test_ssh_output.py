"""The ssh front end with slow readers and full disks, and the files that its nodes make."""

import os
import signal
import sys
from pathlib import Path
from subprocess import PIPE, STDOUT

import pytest
from disks import numbers, open_to_others, read_slowly, wait_until_full
from harness import run, wait_until
from jobs import processes_on, sh
from pipelines import states, step, write
from test_ssh import SHORT_LEASE, cluster  # noqa: F401

# ruff: noqa: F811


def start_with_backlog(cluster, *flags):
    """Its worker is held back, so every buffer on the way is full."""
    Path("flood.py").write_text(
        "import os, select, signal\n"
        "if os.environ['RANK'] != '0': signal.pause()\n"
        "os.set_blocking(1, False)\n"
        "sent = 0\n"
        "while select.select([], [1], [], 1)[1]: sent += os.write(1, b'~' * 4095 + b'\\n') - 1\n"
        "with open('count', 'w') as file: file.write(str(sent))\n"
        "os.rename('count', 'sent')\n"
        "signal.pause()"
    )
    words = ["--hosts=a,b", "--shutdown-timeout=1", *flags, "--no-python", sys.executable]
    job = cluster.start(*words, "flood.py", stdout=PIPE, stderr=STDOUT, bufsize=0)
    wait_until_full(job.popen.stdout)
    wait_until(Path("sent").exists, "the worker to be held back")
    job.signal(signal.SIGTERM)
    return job


def test_after_sigterm_a_slow_reader_gets_everything(cluster):
    """Guarantee 7. It reads slowly for longer than the front end waits for its hosts."""
    job = start_with_backlog(cluster)
    text = read_slowly(job.popen.stdout, 3, seconds=24)
    assert (text.count("~"), job.wait()) == (int(Path("sent").read_text()), 143)
    assert "got SIGTERM" in text[-500:]


def test_after_sigterm_a_reader_that_has_stopped_is_left_a_warning(cluster):
    """Guarantee 7."""
    job = start_with_backlog(cluster)
    assert job.wait() == 143
    end = job.popen.stdout.read().decode()[-500:]
    assert "got SIGTERM" in end
    assert "bytes of output could not be written" in end
    cluster.wait_until_idle()


def test_a_node_does_not_wait_for_a_front_end_that_has_frozen(cluster):
    job = start_with_backlog(cluster, SHORT_LEASE)
    job.signal(signal.SIGSTOP)
    wait_until(lambda: not cluster.pids_on("a", "muster"), "the end of the node")
    job.kill()
    cluster.wait_until_idle()


def test_a_full_disk_at_the_front_end_is_no_success(cluster):
    with open("/dev/full", "w") as full:
        cluster.run("--hosts=a,b", *sh("echo hi"), stdout=full, status=74)
        cluster.run("--hosts=a,b", *sh("echo hi; exit 3"), stdout=full, status=3)


@pytest.mark.parametrize("host", ["a", "b"])
def test_a_full_disk_on_one_host_is_no_success(cluster, host):
    os.mkdir("logs")
    cluster.hosts[host].run("mount", "-t", "tmpfs", "-o", "size=4k", "none", "logs")
    flags = ["--hosts=a,b", "--redirects=1", "--log-dir=logs"]
    job = cluster.run(*flags, *sh("seq 9999"), status=74)
    assert f"{host}: the workers succeeded, but this node could not store all" in job.stderr
    assert [path.read_text() == numbers(9999) for path in Path().rglob("stdout.log")] == [True]

    write(one=step("seq 9999"), two=step("true", depends="one"))
    cluster.run(*flags, "p.yaml", "--results=results.json", command="pipeline", status=74)
    assert states() == {"one": "succeeded", "two": "succeeded"}


def test_a_host_is_still_heard_after_the_first_has_succeeded(cluster):
    os.mkdir("logs")
    cluster.hosts["b"].run("mount", "-t", "tmpfs", "-o", "size=4k", "none", "logs")
    script = sh("echo up >&2; until [ -e go ]; do sleep 0.05; done; seq 9999")
    job = cluster.start("--hosts=a,b", "--redirects=1", "--log-dir=logs", *script)
    wait_until(lambda: job.stderr.count("up\n") == 2, "both workers")

    def connections():
        return sorted(pid for pid, comm in processes_on(cluster.front).items() if comm == "ssh")

    _, to_b = connections()
    os.kill(to_b, signal.SIGSTOP)
    Path("go").touch()
    wait_until(lambda: connections() == [to_b], "the end of the first host")
    os.kill(to_b, signal.SIGCONT)
    assert job.wait() == 74
    assert "b: the workers succeeded, but this node could not store all" in job.stderr


def test_the_front_ends_umask_holds_on_the_hosts(cluster, prefix):
    run("cp", "-rL", prefix, "installed")
    cluster.muster = Path("installed/bin/muster").absolute()
    cluster.hosts["a"].run("mount", "-t", "tmpfs", "none", "installed")
    flags = ["--hosts=a", "--report=out/report", "--events=out/events", "--log-dir=out/logs"]
    os.mkdir("out")
    job = cluster.run(*flags, *sh("true"), umask=0o077)
    assert "copying this muster" in job.stderr
    assert open_to_others("out", cluster.ssh.homes["a"]) == []
