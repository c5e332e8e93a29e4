"""--events, --metrics-addr and the health check, on live jobs."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from datetime import UTC, datetime
from pathlib import Path

import pytest
from harness import run, start, wait_until
from jobs import SAVE_ON_SIGTERM, Job, sh

MANUAL = Path(__file__).resolve().parents[2] / "docs/guide/monitoring.md"
COMMON_FIELDS = ["format_version", "time", "event", "job_id", "host"]
IDLE = "echo up; until [ -e done ]; do sleep 0.02; done"

HEALTH_PROBE = """
import sys, grpc
from grpc_health.v1 import health_pb2 as health, health_pb2_grpc
stub = health_pb2_grpc.HealthStub(grpc.insecure_channel(sys.argv[1]))
name = health.HealthCheckResponse.ServingStatus.Name
for service in ("", "muster.proto.MasterService", "other"):
    request = health.HealthCheckRequest(service=service)
    try:
        checked = name(stub.Check(request, timeout=30).status)
    except grpc.RpcError as error:
        checked = error.code().name
    print(checked, name(next(stub.Watch(request, timeout=30)).status))
"""


def documented(heading):
    """The rows of the manual's table, from the name in the first cell to those in the second."""
    table = MANUAL.read_text().split(f"\n| {heading} |")[1].split("\n\n")[0]
    rows = [line.split("|")[1:3] for line in table.splitlines()[2:]]
    return {re.search("`(.*?)`", a)[1]: re.findall("`(.*?)`", b) for a, b in rows}


def events(path):
    """The whole lines of the file, each checked against the manual."""
    schema = documented("event")
    lines = [json.loads(line) for line in Path(path).read_text().split("\n")[:-1]]
    for line in lines:
        assert list(line) == COMMON_FIELDS + schema[line["event"]]
        assert line["format_version"] == 1
        assert abs(datetime.now(UTC) - datetime.fromisoformat(line["time"])).total_seconds() < 300
    return lines


def of_kind(path, kind):
    return [line for line in events(path) if line["event"] == kind]


def fetch(port, path="/metrics"):
    with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=30) as response:
        return response.read().decode()


def samples(page):
    lines = [line.rsplit(" ", 1) for line in page.splitlines() if not line.startswith("#")]
    return {name.replace('{job_id="j1"}', ""): float(value) for name, value in lines}


def scrape(host):
    with host.entered():
        return fetch(9400)


@pytest.fixture
def accepted(promtool):
    def check(page):
        subprocess.run([promtool, "check", "metrics"], input=page, text=True, check=True)
        assert set(re.findall(r"^# TYPE (\w+)", page, re.MULTILINE)) <= set(documented("metric"))
        return samples(page)

    return check


def test_events_tell_of_a_failure_and_its_restart(muster, network):
    job = Job(muster, network, 2, "--nnodes=2", "--max-restarts=1")
    for name in job.hosts:
        job.start(name, flags=[f"--events={name}.jsonl"])
    first = job.running_on("n1", "n2")
    first[1].fail()
    job.running_on("n1", "n2", after=first)
    job.finish()

    generation = ["generation_started", "workers_started"]
    assert [line["event"] for line in events("n2.jsonl") if line["event"] != "message"] == [
        *("agent_started", "master_reached"),
        *(*generation, "worker_exited", "generation_stopping", "verdict"),
        *(*generation, "worker_exited", "verdict", "agent_exited"),
    ]
    failed, _ = of_kind("n2.jsonl", "worker_exited")
    assert (failed["rank"], failed["pid"], failed["exit_status"]) == (1, first[1].pid, 7)
    assert [e["stopped"] for e in of_kind("n1.jsonl", "worker_exited")] == [True, False]
    assert {e["node"] for e in of_kind("n1.jsonl", "node_joined")} == {"n1", "n2"}
    for name in job.hosts:
        path = f"{name}.jsonl"
        report = job.report(name)
        verdicts = [line["verdict"] for line in of_kind(path, "verdict")]
        assert verdicts[0] == report["earlier"][0]
        assert [verdict["cause"] for verdict in verdicts] == ["worker_failed", "succeeded"]
        started = of_kind(path, "generation_started")
        assert [(e["generation"], e["lost_seconds"] > 0) for e in started] == [(1, 0), (2, 1)]
        assert "rank 1 (n2" in of_kind(path, "generation_stopping")[0]["reason"]
        assert {(line["job_id"], line["host"]) for line in events(path)} == {("j1", name)}


def test_events_are_appended(muster):
    for _ in range(2):
        run(muster, "run", "--events=events", "--no-python", "false", status=1)
    assert [line["exit_status"] for line in of_kind("events", "agent_exited")] == [1, 1]


def test_events_on_the_console_have_lines_of_their_own(muster):
    node = run(muster, "run", "--events=/dev/stdout", "--no-python", "printf", "open")
    lines = node.stdout.splitlines()
    lines.remove("open")
    Path("events").write_text("\n".join([*lines, ""]))
    assert [events("events")[at]["event"] for at in (0, -1)] == ["agent_started", "agent_exited"]


def test_musters_own_lines_are_events(muster):
    run(muster, "run", "--events=events", "--nproc-per-node=2", "--no-python", "true")
    assert "OMP_NUM_THREADS is not set" in of_kind("events", "message")[0]["text"]


def test_events_that_cannot_be_written_are_reported_and_end_no_job(muster):
    node = run(muster, "run", "--events=/dev/full", "--no-python", "echo", "ran", status=74)
    assert node.stdout == "ran\n"
    assert "cannot write to /dev/full: No space left" in node.stderr


def test_metrics_count_the_time_lost_to_a_restart(muster, network, accepted):
    job = Job(muster, network, 2, "--nnodes=2", "--max-restarts=3", "--metrics-addr=:9400")
    job.start("n1", "n2", setup=SAVE_ON_SIGTERM)
    first = job.running_on("n1", "n2")
    before = accepted(scrape(job.hosts["n2"]))
    first[1].fail()
    job.running_on("n1", "n2", after=first)

    lost = "muster_restart_lost_seconds_total"
    failures = 'muster_verdicts_total{job_id="j1",cause="worker_failed"}'
    assert (before["muster_generation"], before[lost], before[failures]) == (1, 0, 0)
    for name, host in job.hosts.items():
        after = accepted(scrape(host))
        # The surviving worker took this long to save.
        assert after[lost] >= 0.3
        assert samples(scrape(host))[lost] == after[lost]
        expected = {
            failures: 1,
            "muster_running": 1,
            "muster_generation": 2,
            "muster_nodes": 2,
            "muster_ranks": 2,
            "muster_restarts_used": 1,
            "muster_restarts_allowed": 3,
            "muster_node_workers_running": 1,
            "muster_node_worker_failures_total": name == "n2",
        }
        assert {key: after[key] for key in expected} == expected
    job.finish()


def test_lost_time_grows_while_a_job_waits_for_a_node(muster, network):
    job = Job(muster, network, 2, "--nnodes=2", "--max-restarts=1", "--metrics-addr=9400")
    job.start("n1", "n2")
    job.running_on("n1", "n2")
    job.nodes["n2"].signal(signal.SIGTERM)
    assert job.nodes.pop("n2").wait() == 143

    def lost():
        return samples(scrape(job.hosts["n1"]))["muster_restart_lost_seconds_total"]

    assert 0 < lost() < lost()
    assert samples(scrape(job.hosts["n1"]))["muster_running"] == 0
    job.nodes["n1"].signal(signal.SIGINT)
    job.wait(130)


def test_a_standing_master_has_events_and_metrics_for_each_job(muster, accepted):
    command = (muster, "master", "--insecure", "--state-dir=state", "--metrics-addr=9400")
    daemon = start(*command, "--events=events")
    daemon.wait_for_output("listens on")
    launcher = (
        muster,
        "run",
        "--insecure",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=localhost:29400",
        "--no-python",
    )
    run(*launcher, "--rdzv-id=over", "false", status=1)
    nodes = [start(*launcher, f"--rdzv-id={name}", *sh(IDLE)) for name in ("j1", 'odd"\\')]
    for node in nodes:
        node.wait_for_output("^up$")
    for _ in ("before", "after a restart"):
        found = accepted(fetch(9400))
        assert found["muster_jobs"] == 2
        assert found["muster_running"] == found[r'muster_running{job_id="odd\"\\"}'] == 1
        daemon.kill()
        daemon = start(*command, "--events=events")
        daemon.wait_for_output("listens on")
    Path("done").touch()
    assert [node.wait() for node in nodes] == [0, 0]
    assert not any("job_id" in name for name in samples(fetch(9400)))
    daemon.signal(signal.SIGTERM)
    assert daemon.wait() == 0
    assert len(of_kind("events", "generation_started")) == 3
    statuses = {e["job_id"]: e["verdict"]["exit_status"] for e in of_kind("events", "verdict")}
    assert statuses == {"over": 1, "j1": 0, 'odd"\\': 0}


def test_the_metrics_port_survives_bad_clients(muster):
    node = start(muster, "run", "--metrics-addr=localhost:9400", "--no-python", *sh(IDLE))
    node.wait_for_output("^up$")
    silent = [socket.create_connection(("127.0.0.1", 9400)) for _ in range(100)]
    for request, status in [(b"\x16\x03\x01", b"400"), (b"POST /metrics HTTP/1.1\r\n\r\n", b"501")]:
        with socket.create_connection(("127.0.0.1", 9400)) as client:
            client.sendall(request)
            assert client.recv(100).split()[1] == status
    with pytest.raises(urllib.error.HTTPError, match="404"):
        fetch(9400, "/")
    assert "muster_build_info" in fetch(9400, "/metrics?x=1")
    Path("done").touch()
    assert node.wait() == 0
    for client in silent:
        client.close()


@pytest.mark.parametrize(
    ("flag", "complaint"),
    [
        ("--events=missing/events", "a file that can be written"),
        ("--events=pipe", "a pipe that is being read"),
        ("--metrics-addr=localhost", "HOST:PORT"),
        ("--metrics-addr=:0", "HOST:PORT"),
        ("--metrics-addr=192.0.2.1:9400", "an address of this machine"),
        ("--metrics-addr=9401", "Choose another port with --metrics-addr"),
    ],
)
def test_a_mistake_starts_nothing(muster, flag, complaint):
    os.mkfifo("pipe")
    with socket.create_server(("", 9401)):
        node = run(muster, "run", flag, "--no-python", "touch", "ran", status=2)
    assert complaint in node.stderr
    assert not Path("ran").exists()


@pytest.mark.parametrize("security", ["--insecure", "--token-file=secret"])
@pytest.mark.parametrize("standing", [False, True])
def test_a_master_answers_the_standard_health_check(muster, security, standing):
    run(muster, "token", "secret")
    if standing:
        master = start(muster, "master", security, "--state-dir=state", "--listen=29500")
    else:
        master = start(muster, "run", security, "--nnodes=2", "--no-python", "true")

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", 29500)) == 0

    wait_until(listens, "the master to listen")
    assert run(sys.executable, "-c", HEALTH_PROBE, "127.0.0.1:29500").stdout.splitlines() == [
        "SERVING SERVING",
        "SERVING SERVING",
        "NOT_FOUND SERVICE_UNKNOWN",
    ]
    master.signal(signal.SIGTERM)
    assert master.wait() == (0 if standing else 143)
