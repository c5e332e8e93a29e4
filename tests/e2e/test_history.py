"""The records of jobs, `muster history` and `muster report`."""

import ctypes
import fcntl
import json
import os
import re
import shutil
import signal
import time
from datetime import UTC, datetime
from pathlib import Path

import disks
import pytest
import records
from harness import live_processes, run, start, wait_until
from jobs import LONG_LEASE, Job, processes_on, run_sh, sh, signal_all, suspend
from records import history, report

FAILS_TWICE = """
import os, time
generation = os.environ["MUSTER_GENERATION"]
if generation != "3":
    if os.environ["RANK"] == "1":
        raise ValueError(f"loss is NaN in {generation}")
    time.sleep(99)
"""


def fail_twice(muster, *flags, status=0, **options):
    Path("train.py").write_text(FAILS_TWICE)
    words = ("--nproc-per-node=2", "--max-restarts=2", *flags, "train.py", "--name", "it's a b")
    return run(muster, "run", *words, status=status, **options)


def test_a_night_with_two_failures(muster):
    began = datetime.now(UTC)
    job = fail_twice(muster, env={"TZ": "Asia/Tokyo"})
    ended = datetime.now(UTC)
    assert len(re.findall(r"^Time: \d{4}-\d\d-\d\d \d\d:\d\d:\d\d ", job.stderr, re.M)) == 3
    name = job.wait_for_output(r"^Summary: restarts cost .* `muster report (\w{8})`")[1]

    (listed,) = history(muster)
    assert (listed["name"], listed["outcome"], listed["exit_status"]) == (name, "succeeded", 0)
    assert listed["command"] == ["train.py", "--name", "it's a b"]
    assert (listed["folder"], listed["hosts"]) == (os.getcwd(), "testhost")
    row = rf"^{name} .* succeeded +2 +unknown +train.py --name 'it'\\''s a b'$"
    assert re.search(row, run(muster, "history").stdout, re.M)

    story = report(muster)
    assert story == report(muster, name[:4])
    generations = story["generations"]
    assert [one["cause"] for one in generations] == ["worker_failed"] * 2 + ["succeeded"]
    times = [datetime.fromisoformat(one["verdict"]["time"]) for one in generations]
    assert [began, *times, ended] == sorted([began, *times, ended])
    assert sum(story["account"]["seconds"].values()) == pytest.approx(story["job_seconds"])
    text = run(muster, "report").stdout
    assert re.findall(r"^Generation (\d)|ValueError: loss is NaN in (\d)", text, re.M) == [
        *(("1", ""), ("", "1"), ("2", ""), ("", "2"), ("3", ""))
    ]
    assert disks.open_to_others(records.folder()) == [] and disks.mode(records.folder()) == 0o700


def test_a_short_success_leaves_nothing(muster):
    run_sh(muster, "true", status=0)
    assert not records.folder().exists() and history(muster) == []
    assert "no record of a job" in run(muster, "history").stderr
    assert "no record of a job" in run(muster, "report", status=69).stderr


def test_the_choice_of_a_job(muster):
    for name, status in ("sweep-a", 3), ("sweep-b", 4), ("sweep-a", 5):
        flags = ("--rdzv-backend=c10d", f"--rdzv-id={name}")
        run_sh(muster, f"exit {status}", *flags, status=status)
    assert [job["exit_status"] for job in history(muster)] == [3, 4, 5]
    assert report(muster, history(muster)[0]["name"])["exit_status"] == 3
    assert report(muster, "sweep-b")["exit_status"] == 4
    assert report(muster, "sweep-a")["exit_status"] == report(muster)["exit_status"] == 5
    assert "Give more of it" in run(muster, "report", "sweep", status=2).stderr
    assert "`muster history` lists" in run(muster, "report", "other", status=69).stderr


def test_a_record_survives_sigkill(muster):
    code = "[ $MUSTER_GENERATION = 2 ] && exec sleep 99; echo out of luck >&2; exit 3"
    start(muster, "run", "--max-restarts=1", "--no-python", *sh(code))
    records.await_record(b"out of luck")
    assert history(muster) == [] and report(muster)["outcome"] == "running"
    signal_all(live_processes(), signal.SIGKILL)
    wait_until(lambda: not live_processes(), "the end of all")
    story = report(muster)
    assert (story["outcome"], story["exit_status"]) == ("cut_off", None)
    assert "out of luck" in story["generations"][0]["verdict"]["first_failure"]["traceback"]


def test_a_record_outlasts_the_master(muster, network):
    job = Job(muster, network, 3, "--nnodes=2:3", "--max-restarts=3", "--failover")
    job.start("n1", "n2", "n3")
    first = job.running_on("n1", "n2", "n3")
    next(worker for worker in first if worker.host == "n3").fail()
    second = job.running_on("n1", "n2", "n3", after=first)
    job.power_off("n1")
    job.running_on("n2", "n3", after=second)
    job.finish()
    story = report(muster, on=job.hosts["n2"])
    assert story["outcome"] == "succeeded"
    assert [(g["cause"], g["blamed_hosts"], g["hosts"]) for g in story["generations"][-3:]] == [
        ("worker_failed", ["n3"], "n[1-3]"),
        ("master_lost", ["n1"], "n[1-3]"),
        ("succeeded", [], "n[2-3]"),
    ]


def test_a_job_that_ends_with_its_master(muster, network):
    job = Job(muster, network, 2, "--nnodes=2")
    job.hosts["n1"].state_home = job.hosts["n2"].state_home
    job.start("n1", "n2")
    job.running_on("n1", "n2")
    wait_until(lambda: len(records.files(job.hosts["n2"])) == 2, "both records")
    job.power_off("n1")
    job.wait(69)
    story = report(muster, on=job.hosts["n2"])
    assert (story["outcome"], story["verdict"]["cause"]) == ("failed", "master_lost")


def test_a_master_that_was_frozen_is_to_blame_and_not_its_nodes(muster, network):
    job = Job(muster, network, 3, "--nnodes=3", "--max-restarts=1")
    job.start("n1", "n2", "n3")
    first = job.running_on("n1", "n2", "n3")
    frozen = suspend(lambda: processes_on(job.hosts["n1"]))
    for name in "n2", "n3":
        job.nodes[name].wait_for_output("lease ran out")
    signal_all(frozen, signal.SIGCONT)
    job.running_on("n1", "n2", "n3", after=first)
    job.finish()
    for host in job.hosts.values():
        lost = report(muster, on=host)["generations"][0]
        assert (lost["cause"], lost["blamed_hosts"]) == ("master_lost", ["n1"])
        assert lost["verdict"]["detail"].startswith("lost the master on n1: ")


def test_nor_is_a_node_that_gave_up_on_it(muster, network):
    job = Job(muster, network, 2, "--nnodes=2", "--max-restarts=1", join_timeout=3)
    job.start("n1", "n2")
    job.running_on("n1", "n2")
    frozen = suspend(lambda: processes_on(job.hosts["n1"]))
    assert job.nodes.pop("n2").wait() == 69
    signal_all(frozen, signal.SIGCONT)
    assert job.nodes.pop("n1").wait() == 69
    (generation,) = report(muster, on=job.hosts["n1"])["generations"]
    assert "n2" not in generation["blamed_hosts"] and "out of contact" in generation["reason"]


def test_a_node_that_was_frozen_does_not_blame_the_master(muster, network):
    job = Job(muster, network, 2, "--nnodes=1:2", "--max-restarts=1", last_call_timeout=30)
    job.start("n1")
    job.start("n2")
    job.running_on("n1", "n2")
    frozen, late = suspend(lambda: processes_on(job.hosts["n2"])), job.nodes.pop("n2")
    job.nodes["n1"].wait_for_output("generation 1 of job j1 failed")
    job.power_off("n1")
    signal_all(frozen, signal.SIGCONT)
    late.wait_for_output("waiting for the master")
    late.signal(signal.SIGINT)
    assert late.wait() == 130
    (generation,) = report(muster, on=job.hosts["n2"])["generations"]
    assert "n1" not in generation["blamed_hosts"]


def test_a_spare_that_gives_up_last_does_not_decide_the_outcome(muster, network):
    job = Job(muster, network, 3, "--nnodes=2", "--max-restarts=1")
    job.hosts["n3"].state_home = job.hosts["n2"].state_home
    job.start("n1", "n2")
    job.running_on("n1", "n2")
    job.start_spare("n3")
    wait_until(lambda: len(records.files(job.hosts["n2"])) == 2, "both records")
    job.power_off("n1")
    job.nodes["n2"].wait_for_output("waiting for the master")
    job.terminate("n2")
    job.terminate("n3")
    story = report(muster, on=job.hosts["n2"])
    assert story["verdict"]["detail"] == "n2 got SIGTERM"
    assert story["account"]["lost_seconds"] == 0


def test_a_new_job_at_the_endpoint_leaves_a_survivors_record_alone(muster, network):
    job = Job(muster, network, 2, "--nnodes=2", **LONG_LEASE)
    job.start("n1", "n2")
    job.running_on("n1", "n2")
    survivor = job.nodes["n2"]
    survivor.signal(signal.SIGSTOP)
    job.power_off("n1")
    job.start("n1")
    wait_until(lambda: job.hosts["n1"].run(muster, "status", status=None).stdout, "its master")
    survivor.signal(signal.SIGCONT)
    assert survivor.wait() == 69
    (generation,) = report(muster, on=job.hosts["n2"])["generations"]
    assert (generation["cause"], generation["blamed_hosts"]) == ("master_lost", ["n1"])
    job.terminate("n1")


def test_nodes_that_share_a_home_show_each_job_once_and_the_machine_at_fault(muster, network):
    hosts = network.add_hosts("a", "b", "c")
    for host in hosts:
        host.state_home = records.folder().parents[1]
    for culprit in "cbc":
        code = sh(f'[ "$(hostname)" = {culprit} ] && exit 3; exec sleep 99')
        flags = ("--nnodes=3", "--rdzv-backend=c10d", "--rdzv-endpoint=a", "--no-python")
        nodes = [host.start(muster, "run", *flags, *code) for host in hosts]
        assert [node.wait() for node in nodes] == [3, 3, 3]
    wait_until(lambda: not live_processes(), "the writers")
    assert (len(records.files()), len(history(muster))) == (9, 3)
    blamed = records.ask(muster, "history", "--hosts")["hosts"]
    assert [(h["host"], h["failures"], h["jobs"]) for h in blamed] == [("c", 2, 3), ("b", 1, 3)]
    assert re.search(r"^c +2 +2 of 3 ", run(muster, "history", "--hosts").stdout, re.M)


def test_many_jobs_write_at_once(muster):
    jobs = [start(muster, "run", "--no-python", "false", number) for number in range(40)]
    assert {job.wait() for job in jobs} == {1}
    wait_until(lambda: not live_processes(), "the writers")
    assert sorted(int(job["command"][1]) for job in history(muster)) == list(range(40))


def test_a_drained_node_reports_its_generation_and_duration(muster, network):
    job = Job(muster, network, 2, "--nnodes=1:2", "--max-restarts=1", last_call_timeout=30)
    job.start("n1", "n2")
    first = job.running_on("n1", "n2")
    began = time.monotonic()
    first[0].fail()
    job.assert_undisturbed(job.running_on("n1", "n2", after=first), 1)
    lasted = time.monotonic() - began
    job.hosts["n1"].run(muster, "drain", "n2")
    assert job.nodes.pop("n2").wait() == 143
    left = job.report("n2")
    assert left["generation"] >= 2 and left["restarts_used"] == 1 and left["time"]
    job.finish()
    assert lasted < left["job_seconds"] < job.report("n1")["job_seconds"] + 1
    assert report(muster, on=job.hosts["n2"])["outcome"] == "unknown"


def test_a_job_that_never_formed(muster):
    flags = ("--nnodes=2", "--rdzv-backend=c10d", "--rdzv-conf=join_timeout=0.2")
    run_sh(muster, "true", *flags, status=69)
    assert report(muster)["outcome"] == "not_formed"
    assert "The job could not form" in run(muster, "report").stdout


def test_a_step_of_a_pipeline_has_a_record(muster):
    Path("flow.yaml").write_text("steps:\n  train:\n    run: [sh, -c, exit 3]\n")
    run(muster, "pipeline", "flow.yaml", status=3)
    (job,) = history(muster)
    assert job["job_id"].endswith(".train") and job["exit_status"] == 3


def test_a_rank_without_a_launcher_has_a_record(muster, python):
    ranks = python.by_hand(2, "import muster, os; muster.init(); muster.barrier(); os._exit(3)")
    assert all(rank.wait() != 0 for rank in ranks)
    wait_until(lambda: not live_processes(), "the agents")
    (job,) = history(muster)
    assert job["outcome"] == "failed" and job["command"][-1].startswith("program")


def test_the_secret_is_never_in_a_record(muster):
    secret = run(muster, "token").stdout.strip()
    command = ("--no-python", "sh", "-c", 'echo "key $0" >&2; exit 1', secret)
    run(muster, "run", "--rdzv-backend=c10d", *command, env={"MUSTER_TOKEN": secret}, status=1)
    (record,) = records.files()
    assert secret.encode() not in record.read_bytes()
    assert "key " + "*" * 64 in run(muster, "report").stdout


def test_nor_is_your_own_secret_if_the_job_has_none(muster):
    Path("muster").mkdir()
    run(muster, "token", "muster/token")
    secret = Path("muster/token").read_text().strip()
    run(
        muster, "run", "--no-python", "false", secret, env={"XDG_CONFIG_HOME": Path.cwd()}, status=1
    )
    assert report(muster)["command"] == ["false", "*" * 64]


@pytest.mark.parametrize("fault", ["full", "read-only", "a file"])
def test_a_bad_home_causes_one_warning(muster, fault):
    if fault == "a file":
        Path("home").touch()
    else:
        disks.mount_disk("home", 1)
        disks.fill_disk("home")
    if fault == "read-only":
        run("mount", "-o", "remount,bind,ro", "home")
    job = fail_twice(muster, env={"XDG_STATE_HOME": Path("home").absolute()})
    assert job.stderr.count("cannot keep this job's record") == 1
    assert not list(Path("home").glob("muster/jobs/*"))


def test_a_job_needs_no_home(muster):
    homeless = {"XDG_STATE_HOME": None, "HOME": None}
    assert "record" not in fail_twice(muster, env=homeless).stderr
    assert "Set HOME" in run(muster, "history", env=homeless, status=2).stderr


def test_the_exit_waits_for_a_slow_record(muster):
    """Under systemd, Slurm or a container, a writer that outlived muster would be killed."""
    Path("muster").mkdir()
    run(muster, "token", "muster/token")
    # The writer reads this file, and a lease holds it up there.
    signal.signal(signal.SIGIO, signal.SIG_IGN)
    with open("muster/token") as token:
        fcntl.fcntl(token, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        env = {"XDG_CONFIG_HOME": Path.cwd()}
        job = start(muster, "run", "--insecure", *sh("exit 1"), env=env)
        wait_until(lambda: fcntl.fcntl(token, fcntl.F_GETLEASE) != fcntl.F_WRLCK, "the writer")
        time.sleep(1.5)  # How slow the home is.
        assert not records.files()
        assert any(" run " in command for command in live_processes().values())
    assert job.wait() == 1
    assert [entry["outcome"] for entry in history(muster)] == ["failed"]


def test_a_home_that_hangs_holds_no_job_up(muster):
    """A FUSE mount without a server answers nothing, like a dead NFS server."""
    Path("home").mkdir()
    try:
        fuse = os.open("/dev/fuse", os.O_RDWR)
    except OSError as error:
        pytest.skip(f"cannot use FUSE: {error}")
    options = f"fd={fuse},rootmode=40000,user_id=0,group_id=0".encode()
    libc = ctypes.CDLL(None)
    if libc.mount(b"none", b"home", b"fuse", 0, options) != 0:
        pytest.skip("cannot mount FUSE")
    job = fail_twice(muster, env={"XDG_STATE_HOME": Path("home").absolute()})
    assert "succeeded" in job.stderr
    assert any("write-record" in command for command in live_processes().values())
    os.close(fuse)


@pytest.mark.parametrize(("count", "kib", "kept"), [(4100, 1, 3999), (100, 1024, 63)])
def test_the_oldest_records_make_room(muster, count, kib, kept):
    records.folder().mkdir(parents=True)
    old = [records.folder() / f"{1000 + i}-{i:016x}-1-{kib}.record" for i in range(count)]
    for path in [*old, records.folder() / "notes.txt"]:
        path.touch()
    run_sh(muster, "exit 1", status=1)
    wait_until(lambda: not live_processes(), "the writer")
    assert [path for path in old if path.exists()] == old[-kept:]
    assert len(records.files()) == kept + 1 and (records.folder() / "notes.txt").exists()


def test_a_long_job_keeps_its_last_generations_and_all_its_time(muster):
    flags = ("--max-restarts=120", "--max-restart-delay=0")
    run_sh(muster, "head -c 60000 /dev/zero | tr '\\0' x >&2; exit 1", *flags, status=1)
    wait_until(lambda: not live_processes(), "the writer")
    story = report(muster)
    assert (story["omitted_generations"], len(story["generations"])) == (21, 100)
    assert sum(story["account"]["seconds"].values()) == pytest.approx(story["job_seconds"])
    assert records.files()[0].stat().st_size <= 1 << 20
    (host,) = records.ask(muster, "history", "--hosts")["hosts"]
    assert (host["failures"], host["causes"]) == (121, {"worker_failed": 121})


@pytest.mark.parametrize(
    ("content", "complaint"),
    [(b"", "damaged"), (b"\xff" * 9, "damaged"), (b"\x08\x02", "format 2")],
)
def test_an_unreadable_record_is_named_and_left_out(muster, content, complaint):
    run_sh(muster, "exit 1", status=1)
    bad = records.folder() / "1-0000000000000001-1-1.record"
    bad.write_bytes(content)
    listing = run(muster, "history", "--json")
    assert str(bad) in listing.stderr and complaint in listing.stderr
    assert len(json.loads(listing.stdout)["jobs"]) == 1


def test_a_record_with_any_byte_changed_is_left_out(muster):
    run_sh(muster, "exit 1", status=1)
    wait_until(lambda: not live_processes(), "the writer")
    (path,) = records.files()
    whole = path.read_bytes()
    for at in range(len(whole)):
        changed = whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]
        path.with_name(f"1-{at:016x}-1-1.record").write_bytes(changed)
    path.unlink()
    assert len(whole) > 100 and history(muster) == []


def test_a_record_of_format_1_opens_whole(muster):
    data = Path(__file__).with_name("data") / "record_format_1"
    shutil.copytree(data, records.folder())

    def contains(now, then):
        if isinstance(then, dict):
            return all(contains(now[key], value) for key, value in then.items() if key != "text")
        if isinstance(then, list):
            return all(contains(*pair) for pair in zip(now, then, strict=True))
        return now == then

    assert contains(report(muster), json.loads((data / "report.json").read_text()))
