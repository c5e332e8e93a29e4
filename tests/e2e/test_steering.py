"""`muster status`, `logs`, `stacks`, `signal`, `restart`, `drain` and `stop`, on live jobs."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import as_user, run, start, wait_until
from harness.linux import SYSTEM_PATH
from harness.terminal import Terminal
from jobs import IGNORE_SIGTERM, SAVE_ON_SIGTERM, Job, sh

SECRET = "5ec7e7" * 8
COMMANDS = [["status"], ["logs"], ["stacks"], ["signal", "USR2"], ["restart"], ["drain", "n2"]]
COMMANDS += [["stop"]]
GREET = 'echo "out $MUSTER_GENERATION $RANK"; echo "err $MUSTER_GENERATION $RANK" >&2'
# Long enough that a frozen node stays a member.
LONG_LEASE = {"keep_alive_interval": 5, "keep_alive_max_attempt": 20}
IDLE = "echo up; exec sleep 300"


class Steered(Job):
    """A job with two workers on each of n1 and n2, and a way to steer it from one of the hosts."""

    def __init__(self, muster, network, *flags, remote=False, setup=GREET, secret=True):
        Path("secret").write_text(SECRET)
        security = "--token-file=secret" if secret else "--insecure"
        flags = ("--nnodes=2", "--nproc-per-node=2", security, *flags)
        super().__init__(muster, network, 4, *flags, **LONG_LEASE)
        self.muster = muster
        self.setup = setup
        self.desk = self.hosts["n4" if remote else "n2"]
        self.way = ["--endpoint=n1", "--job=j1"] if remote else []
        self.way += ["--token-file=secret"] if remote and secret else []
        self.start("n1", "n2", setup=setup)
        self.workers = self.running_on("n1", "n2")

    def do(self, *words, **options):
        return self.desk.run(self.muster, *words, *self.way, **options)

    def begin(self, *words, **options):
        return self.desk.start(self.muster, *words, *self.way, **options)

    def status(self, *flags):
        return json.loads(self.do("status", "--json", *flags).stdout)

    def add_spare(self):
        self.start("n3", setup=self.setup)
        self.nodes["n3"].wait_for_output("^muster: .*spare")


@pytest.fixture(params=["local", "endpoint"])
def remote(request):
    return request.param == "endpoint"


def states(status):
    return [rank["state"] for rank in status["ranks"]]


def idle_job(muster, *flags, code=IDLE, **options):
    node = start(muster, "run", *flags, "--no-python", *sh(code), **options)
    node.wait_for_output("^up$")
    return node


def end(*nodes):
    for node in nodes:
        node.signal(signal.SIGTERM)
    for node in nodes:
        node.wait()


def test_status_shows_nodes_ranks_and_earlier_verdicts(muster, network, remote):
    job = Steered(muster, network, "--max-restarts=3", remote=remote)
    job.workers[3].fail()
    workers = job.running_on("n1", "n2", after=job.workers)
    job.add_spare()
    os.kill(workers[1].pid, signal.SIGSTOP)
    wait_until(lambda: states(job.status())[1] == "frozen", "the frozen rank")

    status = job.status()
    expected = {"format_version": 1, "kind": "job", "job_id": "j1", "state": "running"}
    expected |= {"generation": 2, "restarts_used": 1, "max_restarts": 3, "world_size": 4}
    assert expected.items() <= status.items()
    assert {(n["host"], n["pid"], n["place"], n["hosts_master"]) for n in status["nodes"]} == {
        ("n1", job.nodes["n1"].pid, "member", True),
        ("n2", job.nodes["n2"].pid, "member", False),
        ("n3", job.nodes["n3"].pid, "spare", False),
    }
    ranks = [(rank["rank"], rank["host"], rank["pid"]) for rank in status["ranks"]]
    assert ranks == [(worker.rank, worker.host, worker.pid) for worker in workers]
    assert all(100_000 < rank["resident_bytes"] < 100_000_000 for rank in status["ranks"])
    assert [verdict["first_failure"]["rank"] for verdict in status["verdicts"]] == [3]
    assert [rank["rank"] for rank in job.status("--rank=3", "--rank=0-1")["ranks"]] == [0, 1, 3]

    text = job.do("status").stdout
    for pattern in [
        r"^job j1 is running, .* master on n1$",
        r"^generation 2 .*: 4 ranks on 2 nodes; 1 of 3 restarts used$",
        r"^1 spare +n3$",
        rf"^1 +frozen +{workers[1].host} +{workers[1].pid} ",
        r"^1 .* ago +rank 3 on n\d exited with status 7: err 1 3$",
    ]:
        assert re.search(pattern, text, re.M), pattern
    assert "\x1b" not in text
    assert f"n3:{job.nodes['n3'].pid} " in job.do("status", "--all").stdout
    assert "no rank 4, only ranks 0-3" in job.do("status", "--rank=4", status=2).stderr
    os.kill(workers[1].pid, signal.SIGCONT)
    job.finish()


def test_status_marks_the_rank_whose_heartbeats_fall_behind(muster):
    code = """
        touch "$MUSTER_HEARTBEAT_FILE"; echo up
        while sleep 0.1; do [ $RANK = 1 ] || touch "$MUSTER_HEARTBEAT_FILE"; done
    """
    node = idle_job(muster, "--nproc-per-node=2", code=code)
    wait_until(
        lambda: states(json.loads(run(muster, "status", "--json").stdout)) == ["running", "slow"],
        "the mark",
    )
    end(node)


def test_logs_come_from_every_node(muster, network, remote):
    job = Steered(muster, network, remote=remote)
    expected = [f"[{w.host}:{w.rank}] {s} 1 {w.rank}" for w in job.workers for s in ("out", "err")]
    wait_until(lambda: job.do("logs").stdout.splitlines() == expected, "all lines")
    assert job.do("logs", "--rank", 3).stdout == "out 1 3\nerr 1 3\n"
    assert job.do("logs", "--stream=stderr", "--no-label", "--rank=0,2").stdout == (
        "err 1 0\nerr 1 2\n"
    )
    assert json.loads(job.do("logs", "--json", "--rank=2", "--stream=stdout").stdout) == {
        **{"format_version": 1, "kind": "log", "generation": 1, "rank": 2},
        **{"host": job.workers[2].host, "stream": "stdout", "skipped_bytes": 0},
        "text": "out 1 2\n",
    }
    job.finish()


def test_logs_are_whole_with_files_and_else_say_what_is_gone(muster):
    data = os.urandom(3 << 20)
    Path("data").write_bytes(data)
    code = "cat data; echo up >&2; exec sleep 300"

    def everything():
        def read():
            logs = run(muster, "logs", "--stream=stdout")
            return logs.output("stdout").endswith(data[-100:]) and logs

        return wait_until(read, "the end of the output")

    node = idle_job(muster, "--log-dir=logs", "--redirects=1", code=code)
    logs = everything()
    assert (logs.output("stdout") == data, logs.stderr) == (True, "")
    with open("/dev/full", "wb") as full:
        assert "No space left" in run(muster, "logs", stdout=full, status=74).stderr
    end(node)

    node = idle_job(muster, code=code, stdout=subprocess.DEVNULL)
    logs = everything()
    assert logs.output("stdout") == data[-(64 << 10) :]
    assert re.search(r"2\.9M of the output of rank 0 .*\n.*--log-dir", logs.stderr)
    end(node)


def test_logs_can_begin_with_the_last_lines(muster):
    code = "seq 100000; echo up >&2; read line <more; echo $line; "
    code += "until [ -e done ]; do sleep 0.02; done"
    os.mkfifo("more")
    node = idle_job(muster, code=code)
    node.wait_for_output("^100000$")
    logs = start(muster, "logs", "-n", 2, "-f")
    logs.wait_for_output("^up$")
    Path("more").write_text("last\n")
    logs.wait_for_output("^last$")
    Path("done").touch()
    assert (logs.wait(), node.wait()) == (0, 0)
    assert logs.stdout == "99999\n100000\nup\nlast\n"
    assert "no longer kept" not in logs.stderr


def test_logs_follow_through_generations_to_the_last_words(muster, network, remote):
    setup = GREET + "; trap 'printf \"bye $MUSTER_GENERATION $RANK\"; exit' TERM"
    job = Steered(muster, network, remote=remote, setup=setup)
    job.desk = job.hosts["n4" if remote else "n1"]
    logs = job.begin("logs", "-f")
    logs.wait_for_output("err 1", count=4)
    job.add_spare()
    job.do("drain", "n2")
    later = job.running_on("n1", "n3")
    logs.wait_for_output("err 2", count=4)
    job.do("stop")
    assert logs.wait() == 0
    # The shell reports that its `sleep` got SIGTERM too.
    assert sorted(line for line in logs.stdout.splitlines() if "Terminated" not in line) == sorted(
        f"[{w.host}:{w.rank}] {word} {w.generation} {w.rank}"
        for w in job.workers + later
        for word in ("out", "err", "bye")
    )
    assert re.search("`muster drain n2` by root@.*`muster stop` by root@", logs.stderr, re.S)
    job.wait(143)


@pytest.mark.skipif(
    not shutil.which("eu-stack", path=SYSTEM_PATH), reason="eu-stack is not installed"
)
def test_stacks_are_grouped_and_the_job_goes_on(muster, network, remote):
    os.mkfifo("never")
    setup = "note start; [ $RANK = 2 ] && exec cat never; exec sleep 300"
    job = Steered(muster, network, remote=remote, setup=setup)

    def settled():
        stacks = json.loads(job.do("stacks", "--json").stdout)["stacks"]
        return [stack["ranks"] for stack in stacks] == [[2], [0, 1, 3]] and stacks

    rare, usual = wait_until(settled, "two groups")
    assert "open" in rare["stack"] and "nanosleep" in usual["stack"]
    headings = re.findall(r"^\S.*", job.do("stacks", "--rank=0,2-3").stdout, re.M)
    assert headings == [f"rank 2 on {job.workers[2].host}:", "ranks 0,3 on n[1-2]:"]
    after = [(rank["pid"], rank["state"]) for rank in job.status()["ranks"]]
    assert after == [(worker.pid, "running") for worker in job.workers]
    job.do("stop")
    job.wait(143)


def test_a_stack_tool_that_is_stuck_is_ended(muster):
    tool = Path("tools/py-spy")
    tool.parent.mkdir()
    tool.write_text("#!/bin/sh\necho $$ >tool.pid; exec sleep 300\n")
    tool.chmod(0o755)
    node = idle_job(muster, env={"PATH": f"{tool.parent.absolute()}:{os.environ['PATH']}"})
    assert "the tool did not answer in time" in run(muster, "stacks", "--timeout=60").stdout
    wait_until(lambda: not Path("/proc", Path("tool.pid").read_text().strip()).exists(), "its end")
    end(node)


def test_signal_reaches_just_the_ranks_it_names(muster, network, remote):
    job = Steered(muster, network, remote=remote, setup="trap 'note usr2' USR2")
    assert job.do("signal", "--rank=1,3", "usr2").stdout == "sent SIGUSR2 to ranks 1,3\n"
    wait_until(lambda: len(job.journal.who("usr2")) == 2, "two signals")
    assert job.do("signal", "-12").stdout == "sent SIGUSR2 to ranks 0-3\n"
    wait_until(lambda: len(job.journal.who("usr2")) == 6, "four more")
    job.finish()
    assert sorted(worker.rank for worker in job.journal.who("usr2")) == [0, 1, 1, 2, 3, 3]


def test_restart_lets_workers_save_and_costs_no_restart(muster, network, remote):
    job = Steered(muster, network, remote=remote, setup=SAVE_ON_SIGTERM)
    assert job.do("restart").stdout == "generation 2 has begun, with 4 ranks on 2 nodes\n"
    assert set(job.journal.who("saved")) == set(job.workers)
    later = job.running_on("n1", "n2", after=job.workers)
    assert {(worker.generation, worker.restarts) for worker in later} == {(2, 0)}
    assert f"`muster restart` by root@{job.desk.name}" in job.do("status").stdout
    job.finish()


def test_drain_needs_a_replacement_or_force(muster, network, remote):
    job = Steered(muster, network, remote=remote)
    assert "no node 'n9', only n[1-2]" in job.do("drain", "n9", status=2).stderr
    assert "--force" in job.do("drain", "n2", status=1).stderr
    job.add_spare()
    # A local command goes through the very node that leaves.
    assert job.do("drain", "n2").stdout.startswith("drained 1 node on n2\n")
    assert job.nodes.pop("n2").wait() == 143
    assert {worker.restarts for worker in job.running_on("n1", "n3")} == {0}

    job.desk = job.hosts["n4" if remote else "n1"]
    assert job.do("drain", "--force", "n3").stdout == "drained 1 node on n3\n"
    assert job.nodes.pop("n3").wait() == 143
    assert job.do("status").stdout.startswith("job j1 is forming")
    assert "no workers now" in job.do("signal", "USR2", status=1).stderr
    assert "out 2" in job.do("logs").stdout
    job.do("stop")
    job.wait(143)


def test_drain_tells_the_nodes_of_one_host_apart(muster):
    flags = ["--nnodes=1:2", "--rdzv-backend=c10d", "--rdzv-endpoint=localhost:29400", "--insecure"]
    first = idle_job(muster, *flags, "--rdzv-conf=last_call_timeout=0")
    second = idle_job(muster, *flags)
    assert run(muster, "drain", f"testhost:{second.pid}").stdout == (
        "drained 1 node on testhost\ngeneration 3 has begun, with 1 rank on 1 node\n"
    )
    assert (second.wait(), first.returncode) == (143, None)
    end(first)


def test_stop_lets_workers_save(muster, network, remote):
    job = Steered(muster, network, "--max-restarts=3", remote=remote, setup=SAVE_ON_SIGTERM)
    said = job.do("stop").stdout
    assert set(job.journal.who("saved")) == set(job.workers)
    assert job.verdict(143) == "muster: " + said
    assert f"`muster stop` by root@{job.desk.name}" in said
    job.do("stop", status=69)


def test_stop_can_wait_less_and_then_kill(muster, network):
    job = Steered(muster, network, "--shutdown-timeout=300", setup=IGNORE_SIGTERM)
    assert job.do("stop", "--no-wait").stdout == "job j1 is stopping\n"
    waiting = job.begin("stop")
    waiting.wait_for_output("waiting for the workers to exit")
    assert "goes ahead" in job.do("stop", "--timeout=1", status=124).stderr
    assert job.status()["state"] == "stopping"
    job.do("restart", status=1)
    job.do("stop", "--kill")
    assert waiting.wait() == 0
    job.wait(143)


def test_a_frozen_node_is_named_and_the_others_answer(muster, network):
    job = Steered(muster, network, remote=True, setup=GREET + "; trap '' USR2")
    frozen = [worker.rank for worker in job.workers if worker.host == "n2"]
    job.nodes["n2"].signal(signal.SIGSTOP)
    commands = [["status"], ["logs"], ["stacks", f"--rank={frozen[0]}"], ["signal", "USR2"]]
    local = job.hosts["n2"].start(muster, "stop", "--timeout=2")
    status, logs, stacks, sent = (job.begin(*words, "--timeout=2") for words in commands)
    assert [p.wait() for p in (status, logs, stacks, sent, local)] == [0, 124, 124, 124, 124]

    ranks = f"{frozen[0]}-{frozen[1]}"
    assert re.search(
        rf"^1 no answer +n2 +last heard .*^{ranks} +no answer +n2 ", status.stdout, re.M | re.S
    )
    assert status.stdout.count(" running ") == 2
    assert logs.stdout.count("[n1:") == 4
    assert f"no answer from n2 (ranks {ranks})" in logs.stderr
    assert f"no answer from n2 (rank {frozen[0]})" in stacks.stderr
    assert "sent SIGUSR2 to ranks" in sent.stdout
    assert f"process {job.nodes['n2'].pid} did not answer" in local.stderr
    job.nodes["n2"].signal(signal.SIGCONT)

    job.nodes["n1"].signal(signal.SIGSTOP)
    far = job.begin("status", "--timeout=1")
    near = job.hosts["n2"].start(muster, "status", "--timeout=1")
    assert (far.wait(), near.wait()) == (124, 124)
    assert "n1:29400 did not answer" in far.stderr
    job.nodes["n1"].signal(signal.SIGCONT)
    job.finish()


def test_several_local_jobs_are_listed_and_never_confused(muster):
    c10d = ["--rdzv-backend=c10d", "--rdzv-endpoint=localhost:0"]
    named = idle_job(muster, *c10d, "--rdzv-id=job10")
    twins = [idle_job(muster, *c10d) for _ in range(2)]
    generated = idle_job(muster, "--standalone")

    listed = json.loads(run(muster, "status", "--json").stdout)["jobs"]
    ids = {job["pids"][0]: job["job_id"] for job in listed}
    assert [ids[node.pid] for node in (named, *twins)] == ["job10", "none", "none"]
    table = run(muster, "status").stdout
    assert re.search(rf"^job10 +{named.pid} +running .* sh ", table, re.M)
    assert len(table.splitlines()) == 5
    assert f" {twins[1].pid} " in run(muster, "stop", status=2).stderr
    assert "fits 2 jobs" in run(muster, "stop", "--job=none", status=2).stderr
    assert run(muster, "status", "--job=job1").stdout.startswith("job job10 is running")
    assert "give its whole id" in run(muster, "stop", "--job=job1", status=69).stderr
    assert "no muster of yours" in run(muster, "stop", "--pid=1", status=69).stderr

    left = [generated, twins[1], named, twins[0]]
    for flag in [f"--job={ids[generated.pid][:8]}", f"--pid={twins[1].pid}", "--job=job10", "--"]:
        assert {node.returncode for node in left} == {None}
        run(muster, "stop", flag)
        assert left.pop(0).wait() == 143
    assert "you have no job on this machine" in run(muster, "status", status=69).stderr


def test_a_standing_master_lists_its_jobs_and_steers_each_alone(muster, network):
    head, a, b = network.add_hosts("head", "a", "b")
    env = {"MUSTER_TOKEN": SECRET}
    master = head.start(muster, "master", "--state-dir=state", env=env)
    master.wait_for_output("listens on")
    assert head.run(muster, "status").stdout == "no jobs on this machine\n"

    def node(host, job):
        flags = ["--rdzv-backend=c10d", "--rdzv-endpoint=head", "--rdzv-conf=is_host=0"]
        code = f"echo up in {job} $MUSTER_GENERATION; exec sleep 300"
        flags += [f"--rdzv-id={job}", "--nnodes=2", "--no-python"]
        return host.start(muster, "run", *flags, *sh(code), env=env)

    def remotely(*words, **options):
        return b.run(muster, *words, "--endpoint=head", env=env, **options)

    red, blue = [node(a, "red"), node(b, "red")], [node(a, "blue"), node(head, "blue")]
    for each in red + blue:
        each.wait_for_output("^up")
    for listing in (head.run(muster, "status"), remotely("status")):
        assert re.findall(r"^(\w+) .*running", listing.stdout, re.M) == ["blue", "red"]
    assert "Choose with --job" in remotely("stop", status=2).stderr
    assert "no job 'green' at head:29400" in remotely("stop", "--job=green", status=69).stderr
    assert states(json.loads(remotely("status", "--job=r", "--json").stdout)) == ["running"] * 2
    assert head.run(muster, "logs", "--job=red", "--no-label").stdout == "up in red 1\n" * 2

    # A reader outlasts the master's restart, and shows no line twice.
    logs = a.start(muster, "logs", "--job=blue", "-f", "--no-label")
    logs.wait_for_output("blue 1", count=2)
    master.kill()
    master = head.start(muster, "master", "--state-dir=state", env=env)
    wait_until(lambda: remotely("logs", "--job=blue", status=None).returncode == 0, "the nodes")
    remotely("restart", "--job=blue")
    logs.wait_for_output("blue 2", count=2)

    head.run(muster, "stop", "--job=red")
    assert [each.wait() for each in red] == [143, 143]
    assert "red 2" not in red[0].stdout
    assert remotely("signal", "--job=blue", "KILL").stdout == "sent SIGKILL to ranks 0-1\n"
    assert [each.wait() for each in (*blue, logs)] == [137, 137, 0]
    assert logs.stdout == "up in blue 1\n" * 2 + "up in blue 2\n" * 2
    end(master)


@pytest.mark.parametrize("secret", [True, False])
def test_another_user_finds_nothing_and_is_refused(muster, network, secret):
    stranger = as_user(65534)
    job = Steered(muster, network, secret=secret, setup="trap 'note usr2' USR2; " + GREET)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        stranger.append(shutil.copy(muster, folder))
        for words in COMMANDS:
            for name in ("n1", "n2"):
                attempt = job.hosts[name].run(*stranger, *words, status=69)
                assert "you have no job" in attempt.stderr
                job.hosts[name].run(*stranger, *words, f"--pid={job.nodes[name].pid}", status=69)
            remote = "--endpoint=localhost", "--insecure"
            attempt = job.hosts["n1"].run(*stranger, *words, *remote, status=None)
            if secret:
                assert (attempt.returncode, attempt.stdout) == (2, "")
                assert "needs a secret" in attempt.stderr
            elif words == ["status"]:
                assert attempt.returncode == 0
                assert "No ranks: this job has no secret" in attempt.stdout
            else:
                assert (attempt.returncode, attempt.stdout) == (1, "")
                assert "no secret" in attempt.stderr
    job.assert_undisturbed(job.workers, 0.1)
    job.finish()
    assert not job.journal.who("usr2")


def test_an_endpoint_that_is_no_use_is_explained(muster):
    def complaint(*flags, status, env=None):
        return run(muster, "status", *flags, status=status, env=env).stderr

    assert "port 29400 or 29500" in complaint("--endpoint=localhost", status=69)
    flags = ["--nnodes=2", "--master-addr=127.0.0.1", "--no-python", "true"]
    node = start(muster, "run", *flags, env={"MUSTER_TOKEN": SECRET})
    waiting = wait_until(
        lambda: (
            run(
                muster, "status", "--endpoint=localhost", env={"MUSTER_TOKEN": SECRET}, status=None
            ).stdout
        ),
        "the static job's default port",
    )
    assert waiting.startswith("the job is forming")
    wrong = {"MUSTER_TOKEN": "07" * 16}
    assert "29500 has a different secret" in complaint("--endpoint=localhost", status=2, env=wrong)
    end(node)

    with socket.create_server(("127.0.0.1", 4000)) as server:
        client = start(muster, "status", "--endpoint=127.0.0.1:4000")
        for _ in ("call", "probe"):
            server.accept()[0].close()
    assert client.wait() == 69
    assert "hung up without an answer" in client.stderr


def test_watch_redraws_in_colour_until_the_job_ends(muster):
    node = idle_job(muster)
    plain = Terminal(muster, "status", env={"NO_COLOR": 1})
    assert plain.process.wait() == 0
    assert "is running" in plain.text and "\x1b" not in plain.text

    watch = Terminal(muster, "status", "--watch", "--interval=0.2")
    lines = start(muster, "status", "-w", "--json", "--interval=300")
    watch.wait_for(r"\x1b\[H.* is \x1b\[32mrunning", count=2)
    lines.wait_for_output("running")
    run(muster, "restart")
    watch.wait_for("generation 2 for")
    run(muster, "stop")
    watch.wait_for("`muster stop` by")
    assert [p.wait() for p in (watch.process, lines, node)] == [0, 0, 143]
    objects = [json.loads(line) for line in lines.stdout.splitlines()]
    assert {each["kind"] for each in objects[:-1]} == {"job"}
    assert (objects[-1]["kind"], objects[-1]["exit_status"]) == ("verdict", 143)


def test_a_workers_control_codes_reach_the_terminal_only_through_logs(muster):
    code = r"printf '\033]0;title\007\n' >&2; [ -e once ] || { touch once; exit 1; }; " + IDLE
    node = idle_job(muster, "--max-restarts=1", code=code)
    for flags in ([], ["--all"]):
        text = run(muster, "status", *flags).stdout
        assert "title" in text and "\x1b" not in text
    assert "\x1b]0;title\a\n" in run(muster, "logs").stdout
    end(node)


@pytest.mark.parametrize(
    "words, complaint",
    [
        ("status --wach", "Did you mean --watch?"),
        ("status --rdzv-id a", "Did you mean --job?"),
        ("status --interval 1", "needs --watch"),
        ("status --json=1", "takes no value"),
        ("stop job7", "put --job before it"),
        ("stop --job", "needs a value"),
        ("stop --job= --kill", "needs a value"),
        ("stop --job a --job b", "given twice"),
        ("stop --rank 3", "unknown flag --rank"),
        ("stop --timeout 0", "more than 0"),
        ("stop --pid 5 --endpoint localhost", "With --endpoint, give --job"),
        ("logs --rank 3-1", "--rank is '3-1'"),
        ("logs --rank 0-99999999", "--rank is"),
        ("logs --rank -1", "--rank is '-1'"),
        ("logs --stream both", "one of stdout, stderr"),
        ("logs --endpoint localhost:x", "--endpoint is"),
        ("signal", "usage: muster signal SIGNAL"),
        ("signal 0", "not a signal"),
        ("signal USR3", "not a signal"),
        ("drain", "usage: muster drain NODE"),
        ("completions fish", "bash and zsh"),
    ],
)
def test_bad_usage_names_cause_and_remedy(muster, words, complaint):
    assert complaint in run(muster, *words.split(), status=2).stderr


def test_help_fits_a_terminal(muster):
    for command, *_ in COMMANDS:
        text = run(muster, command, "--help").stdout
        assert max(map(len, text.splitlines())) < 80
        flags = set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", text, re.M))
        assert "--endpoint" in flags
