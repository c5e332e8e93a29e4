"""`muster master`: many jobs, restarts (guarantee 8), the state file, and systemd."""

import contextlib
import os
import random
import re
import shlex
import shutil
import signal
import socket
import sqlite3
from pathlib import Path

import pytest
from disks import mode, open_to_others
from harness import as_user, live_processes, run, start, wait_until
from jobs import LEASE, Job, sh

UNITS = Path(__file__).resolve().parents[2] / "deploy/systemd"
UNTIL_DONE = "until [ -e done ]; do sleep 0.02; done"


class Daemon:
    def __init__(self, muster, host=None):
        self.muster = muster
        self.starter = host.start if host else start
        run(muster, "token", "secret")
        self.command = [muster, "master", "--state-dir=state", "--token-file=secret"]
        self.process = None

    def start(self, *flags):
        self.process = self.starter(*self.command, *flags)
        self.process.wait_for_output("listens on")

    def restart(self):
        self.process.kill()
        self.start()

    def stop(self):
        self.process.signal(signal.SIGTERM)
        assert self.process.wait() == 0

    def node(self, job, code, *flags, env=None):
        return start(
            *(self.muster, "run", "--rdzv-backend=c10d", "--rdzv-endpoint=localhost:29400"),
            *(f"--rdzv-id={job}", "--token-file=secret", *flags, "--no-python"),
            *sh(f'kv() {{ {self.muster} kv "$@"; }}\nset -e\n{code}'),
            env=env,
        )


@pytest.fixture
def daemon(muster):
    instance = Daemon(muster)
    instance.start()
    yield instance
    if instance.process.returncode is None:
        instance.stop()


def test_jobs_are_told_apart_by_their_ids(daemon):
    code = "kv add nodes 1 >/dev/null; kv barrier all; echo $WORLD_SIZE $(kv get nodes); "
    jobs = {
        size: [daemon.node(f"of{size}", code + UNTIL_DONE, f"--nnodes={size}") for _ in range(size)]
        for size in (1, 2, 3)
    }
    for size, nodes in jobs.items():
        for node in nodes:
            assert node.wait_for_output(r"^\d.*")[0] == f"{size} {size}"
    assert daemon.node("failing", "exit 7").wait() == 7
    assert "--nnodes 2" in refusal(daemon.node("of2", "true", "--nnodes=3"))
    Path("done").touch()
    assert {(n.wait(), n.stderr) for nodes in jobs.values() for n in nodes} == {(0, "")}
    assert "job failing ended with status 7" in daemon.process.stderr


def refusal(process):
    assert process.wait() == 2
    return process.stderr


def test_an_id_can_be_used_again_and_starts_empty(daemon):
    for _ in range(3):
        node = daemon.node("again", "echo $MUSTER_GENERATION $(kv add --job runs 1)")
        assert (node.wait(), node.stdout) == (0, "1 1\n")


@pytest.mark.parametrize(
    "flags, words",
    [
        (["--rdzv-backend=static", "--nnodes=2", "--node-rank=1"], "--rdzv-backend c10d"),
        (["--rdzv-id=none"], "an --rdzv-id"),
        (["--nnodes=1:3", "--failover"], "Leave out --failover"),
        (["--rdzv-conf=kv_quota_mb=4097"], "at most 4096 MiB"),
        (["--nnodes=70000"], "up to 65536 nodes"),
    ],
)
def test_a_job_that_it_cannot_run_is_refused(daemon, flags, words):
    assert words in refusal(daemon.node("j", "true", *flags))


def test_it_needs_a_folder_and_a_port(muster, daemon):
    for flags, words in [
        (["--insecure"], "Give --state-dir"),
        (["--insecure", "--state-dir=other"], "another port with --listen"),
        (["--insecure", "--state-dir=other", "--listen=x:y"], "--listen is 'x:y'"),
        (["--insecure", "--state-dir=state", "--listen=29401"], "another master is using"),
        (["--insecure", "--state-dir=secret/state", "--listen=:29401"], "cannot use secret/state"),
    ]:
        assert words in run(muster, "master", *flags, status=2).stderr
    Path("wrong").write_text("w" * 32)
    said = refusal(daemon.node("j", "true", "--token-file=wrong"))
    assert "different secret" in said and "--token-file" in said and "MUSTER_TOKEN" not in said


@pytest.mark.parametrize(
    "flags",
    [["--nnodes=2"], ["--nnodes=2", "--max-restarts=1"], ["--nnodes=1:2"]],
    ids=["last-generation", "with-restarts", "elastic"],
)
def test_guarantee_8_a_restart_within_the_lease_ends_no_worker(muster, network, flags):
    job = Job(muster, network, 3, *flags, "--token-file=secret", last_call_timeout=20)
    daemon = Daemon(muster, job.hosts["n1"])
    daemon.start()
    job.start("n2", "n3")
    workers = job.running_on("n2", "n3")
    daemon.process.kill()
    job.assert_undisturbed(workers, seconds=LEASE / 4)
    daemon.start()
    job.assert_undisturbed(workers, seconds=2 * LEASE)
    job.finish()
    daemon.stop()


def test_it_takes_the_blame_if_it_was_away_for_longer(muster, network):
    job = Job(muster, network, 3, "--nnodes=2", "--max-restarts=1", "--token-file=secret")
    daemon = Daemon(muster, job.hosts["n1"])
    daemon.start()
    job.start("n2", "n3")
    workers = job.running_on("n2", "n3")
    daemon.process.kill()
    for node in job.nodes.values():
        node.wait_for_output("lease ran out")
    daemon.start()
    job.running_on("n2", "n3", after=workers)
    job.nodes["n2"].wait_for_output(r"^Cause: lost the master on n1: .* ran out on n")
    job.finish()
    daemon.stop()


def test_a_failure_while_it_is_away_is_judged_and_restarts_still_count(muster, network):
    job = Job(muster, network, 3, "--nnodes=2", "--max-restarts=1", "--token-file=secret")
    daemon = Daemon(muster, job.hosts["n1"])
    daemon.start()
    job.start("n2", "n3")
    workers = []
    for _ in range(2):
        workers = job.running_on("n2", "n3", after=workers)
        daemon.process.kill()
        workers[1].fail()
        daemon.start()
    assert re.search(r"generation 2 \(1 of 1.*\nFirst failure: rank 1 ", job.verdict(7))
    daemon.stop()


def test_a_node_that_had_finished_is_not_missed(muster, network):
    job = Job(muster, network, 3, "--nnodes=2", "--token-file=secret")
    daemon = Daemon(muster, job.hosts["n1"])
    daemon.start()
    job.start("n2", setup="note start; exit 0")
    job.start("n3")
    last = job.running_on("n2", "n3")[1]

    def work(seconds):
        goal = job.journal.who("step").count(last) + seconds / 0.05
        wait_until(lambda: job.journal.who("step").count(last) > goal, "more work", timeout=30)

    work(1)
    job.power_off("n2")
    daemon.restart()
    work(2 * LEASE)
    job.finish()
    daemon.stop()


def test_a_lone_node_with_a_wrong_secret_does_not_run_by_itself(muster, network):
    head, node = network.add_hosts("head", "node")
    daemon = Daemon(muster, head)
    daemon.start()
    flags = ["--rdzv-backend=c10d", "--rdzv-endpoint=head", "--rdzv-id=7", "--no-python", "true"]
    assert "different secret" in node.run(muster, "run", *flags, status=2).stderr
    daemon.stop()


def test_a_node_that_died_while_it_was_away_is_missed(muster, network):
    job = Job(muster, network, 3, "--nnodes=1:2", "--token-file=secret", last_call_timeout=20)
    daemon = Daemon(muster, job.hosts["n1"])
    daemon.start()
    job.start("n2", "n3")
    job.running_on("n2", "n3")
    daemon.process.kill()
    job.power_off("n3")
    daemon.start()
    job.running_on("n2")
    job.finish()
    daemon.stop()


def test_no_acknowledged_write_is_lost_or_repeated_through_kills(daemon):
    # An add that acted twice or not at all, or a lock with two holders, breaks the counts.
    Path("bump").write_text(
        f"n=$({daemon.muster} kv get guarded); {daemon.muster} kv set guarded $((n + 1))"
    )
    code = """
    kv once init true; kv add guarded 0 >/dev/null
    rounds=0
    until [ "$(kv get stop-$rounds 2>/dev/null)" ]; do
      rounds=$((rounds + 1))
      kv add --job added 1 >/dev/null
      kv lock turn sh bump
      [ $RANK = 0 ] && [ -e done ] && kv set stop-$rounds yes
      kv barrier step
      echo round
    done
    echo counts $((rounds * 2)) $(kv get added) $(kv get guarded)
    """
    nodes = [daemon.node("j", code, "--nnodes=2") for _ in range(2)]
    for _ in range(12):
        nodes[0].wait_for_output("^round$", count=nodes[0].stdout.count("round") + 2)
        daemon.restart()
    Path("done").touch()
    for node in nodes:
        assert node.wait() == 0
        assert len(set(node.wait_for_output("^counts (.*)")[1].split())) == 1


def test_the_librarys_barriers_go_on_through_kills(daemon, built, prefix):
    steps = " ".join(["barrier"] * 400)
    code = f"LD_LIBRARY_PATH={prefix}/lib exec {built('workers/probe')} init {steps}"
    nodes = [daemon.node("j", code + " await-file=done", "--nnodes=3") for _ in range(3)]
    for passed in range(1, 400, 40):
        nodes[0].wait_for_output("barrier: ok", count=passed)
        daemon.restart()
    Path("done").touch()
    assert [node.wait() for node in nodes] == [0, 0, 0]


def test_keys_keep_their_lifetimes_and_bytes(daemon):
    Path("value").write_bytes(random.Random(1).randbytes(5_000_000))
    code = f"""
    if [ $MUSTER_GENERATION = 1 ]; then
      kv set --job large <value; kv set brief 1; kv set --job gone 1; kv delete gone
      echo written; {UNTIL_DONE}
      kv get brief >/dev/null && exit 5
    fi
    kv get large | cmp - value; kv list
    """
    node = daemon.node("j", code, "--max-restarts=1")
    node.wait_for_output("^written$")
    daemon.restart()
    Path("done").touch()
    assert (node.wait(), node.stdout) == (0, "written\nlarge\n")
    assert "status 5" in node.stderr


def test_a_full_disk_refuses_the_value_and_no_more(muster):
    Path("state").mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", "state")
    daemon = Daemon(muster)
    daemon.start()
    node = daemon.node("j", "head -c 30M /dev/zero | kv set large || kv set small 1")
    assert node.wait() == 0
    assert "disk has no room" in node.stderr
    daemon.stop()


def edit(path, *statements):
    with contextlib.closing(sqlite3.connect(path)) as database:
        for statement in statements:
            database.execute(statement)
        database.commit()


def overwrite(path, old, new):
    edit(path, "PRAGMA wal_checkpoint(TRUNCATE)")
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


@pytest.mark.parametrize(
    "spoil, words",
    [
        (lambda path: edit(path, "PRAGMA user_version = 3"), "has format 3"),
        (lambda path: edit(path, "PRAGMA application_id = 1"), "not muster's"),
        (lambda path: edit(path, "DROP TABLE records"), "no such table"),
        (lambda path: edit(path, "DELETE FROM records WHERE piece = 1"), "lacks a piece"),
        (lambda path: edit(path, "DELETE FROM records WHERE kind = 1"), "make no sense"),
        (lambda path: overwrite(path, b"precious", b"specious"), "checksum"),
        (lambda path: overwrite(path, b"SQLite format", b"garbage here!"), "not a database"),
        (lambda path: (edit(path, "VACUUM"), os.truncate(path, 5000)), "damaged"),
        (lambda path: os.truncate(path, 0), "empty"),
        (lambda path: path.unlink(), "missing"),
    ],
)
def test_a_damaged_or_newer_state_file_is_refused_and_left_alone(daemon, spoil, words):
    node = daemon.node("j", "kv set --job key precious; echo written; exec sleep 99")
    node.wait_for_output("^written$")
    daemon.process.kill()
    node.kill()
    wait_until(lambda: not live_processes(), "the end of the job")
    spoil(Path("state/state.db"))
    before = {path: path.read_bytes() for path in Path("state").iterdir()}
    refused = run(*daemon.command, status=2)
    assert words in refused.stderr
    assert "left as it is" in refused.stderr
    assert {path: path.read_bytes() for path in Path("state").iterdir()} == before


def test_a_state_file_of_format_1_opens_whole(muster):
    # Its job, "kept", had used one restart and lost its only node.
    Path("state").mkdir()
    with contextlib.closing(sqlite3.connect("state/state.db")) as database:
        database.executescript((Path(__file__).parent / "data/state_format_1.sql").read_text())
    daemon = Daemon(muster)
    daemon.start()
    code = "echo $MUSTER_GENERATION $TORCHELASTIC_RESTART_COUNT $(kv list) $(kv get step)"
    node = daemon.node("kept", code + "; kv once prepared echo again", "--max-restarts=5")
    assert (node.wait(), node.stdout) == (0, "3 2 step 1200\n")
    daemon.stop()


def test_the_state_is_private_even_if_it_was_not(daemon):
    assert (mode("state"), open_to_others("state")) == (0o700, [])
    daemon.stop()
    run("chmod", "-R", "go+rX", "state")
    daemon.start()
    assert (mode("state"), open_to_others("state")) == (0o700, [])


def test_a_state_folder_that_has_other_files_keeps_its_mode(muster):
    os.chmod(".", 0o755)
    daemon = Daemon(muster)
    daemon.start("--state-dir=.")
    daemon.stop()
    assert [mode(name) for name in (".", "state.db", "state.db-wal")] == [0o755, 0o600, 0o600]


def test_a_finished_job_leaves_the_state_file(daemon):
    conf = "--rdzv-conf=keep_alive_interval=0.5,keep_alive_max_attempt=2"
    assert daemon.node("j", "kv set --job key value", conf).wait() == 0

    def rows():
        shutil.rmtree("copy", ignore_errors=True)
        shutil.copytree("state", "copy")
        with contextlib.closing(sqlite3.connect("copy/state.db")) as database:
            return database.execute("SELECT count(*) FROM records").fetchone()[0]

    wait_until(lambda: rows() == 0, "the job to be forgotten")


def systemd_tool(name):
    if not shutil.which(name):
        pytest.skip(f"{name} is missing")
    return name


@pytest.mark.parametrize("name", ["notify", "@notify"])
def test_readiness_status_and_the_watchdog(muster, name):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(name.replace("@", "\0"))
        systemd.settimeout(30)
        variables = {"NOTIFY_SOCKET": name, "WATCHDOG_USEC": 100_000, "STATE_DIRECTORY": "state"}
        master = start(muster, "master", "--insecure", env=variables)
        assert systemd.recv(99) == b"READY=1"
        socket.create_connection(("127.0.0.1", 29400)).close()
        assert [systemd.recv(99) for _ in range(3)] == [b"WATCHDOG=1"] * 3
        master.signal(signal.SIGTERM)
        while systemd.recv(99) != b"STOPPING=1":
            pass
        assert master.wait() == 0


def unit_command(unit, muster, variables):
    """A unit's ExecStart, as systemd would expand it for the instance "job7"."""
    text = (UNITS / unit).read_text().replace("\\\n", " ")
    line = re.search("^ExecStart=muster (.*)", text, re.MULTILINE)[1]
    line = line.replace("%i", "job7").replace("${CREDENTIALS_DIRECTORY}", ".")
    return [muster, *shlex.split(re.sub(r"\$\{?(\w+)\}?", lambda m: variables.get(m[1], ""), line))]


def test_the_units_commands_run_a_job_through_socket_activation(muster):
    run(muster, "token", "token")
    port = re.search(r"^ListenStream=(\d+)", (UNITS / "muster-master.socket").read_text(), re.M)[1]
    master = start(
        *(systemd_tool("systemd-socket-activate"), "--listen", port, "-E", "STATE_DIRECTORY=state"),
        *unit_command("muster-master.service", muster, {}),
    )
    master.wait_for_output("^Listening on")
    arguments = {"ARGUMENTS": "--rdzv-endpoint localhost --nnodes 2 --no-python true"}
    command = unit_command("muster-agent@.service", muster, arguments)
    nodes = [start("sh", "-c", 'exec "$@" <token', "-", *command) for _ in range(2)]
    assert [node.wait() for node in nodes] == [0, 0]
    master.wait_for_output("job job7 ended with status 0")
    master.signal(signal.SIGTERM)
    assert master.wait() == 0


@pytest.mark.parametrize(
    "unit, most_exposure", [("muster-master.service", 15), ("muster-agent@.service", 40)]
)
def test_systemd_accepts_the_units_and_finds_them_hardened(muster, unit, most_exposure):
    analyze = systemd_tool("systemd-analyze")
    run("mount", "--bind", muster.parent, "/usr/local/sbin")  # on systemd's own path
    verified = run(analyze, "verify", UNITS / "muster-master.socket", UNITS / unit)
    assert verified.stdout + verified.stderr == ""
    run(analyze, "security", "--offline=yes", f"--threshold={most_exposure}", UNITS / unit)


@pytest.mark.parametrize("user, seen", [(61184, True), (1000, False)], ids=["dynamic", "ordinary"])
def test_root_finds_the_standing_master_of_a_dynamic_user(muster, user, seen):
    become = as_user(user)
    run("mount", "-t", "tmpfs", "-o", "mode=1777", "none", "/mnt")
    copy = shutil.copy(muster, "/mnt")
    master = start(*become, copy, "master", "--insecure", "--state-dir=/mnt/state", cwd="/mnt")
    master.wait_for_output("listens on")
    node = start(
        *(*become, copy, "run", "--insecure", "--rdzv-backend=c10d", "--rdzv-id=job7"),
        "--rdzv-endpoint=localhost:29400",  # with no port, a single node would be its own master
        *("--no-python", "sh", "-c", "echo started; " + UNTIL_DONE),
        cwd="/mnt",
    )
    node.wait_for_output("^started")
    assert "job7" in run(*become, copy, "status", cwd="/mnt").stdout
    assert ("job7" in run(muster, "status", status=None).stdout) == seen
    Path("/mnt/done").touch()
    assert node.wait() == 0
    master.signal(signal.SIGTERM)
    assert master.wait() == 0
