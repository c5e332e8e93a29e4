"""The account of a job's time, against the workers' own clocks."""

import json
import re
import signal
import sys
import time
from collections import Counter
from datetime import datetime
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest
from harness import live_processes, run, start, wait_until
from jobs import Job, run_sh, signal_all, suspend
from loops import await_steps, checkpoints
from records import await_record, report

TIMED = Path(__file__).with_name("python_workers") / "timed.py"


def close_to(seconds):
    return pytest.approx(seconds, rel=0.05, abs=0.2)


def events(name):
    lines = map(json.loads, Path("events").read_text().splitlines())
    return [line for line in lines if line["event"] == name]


def times_of(name):
    return [datetime.fromisoformat(line["time"]).timestamp() for line in events(name)]


def metrics_page():
    return build_opener(ProxyHandler({})).open("http://127.0.0.1:9400/metrics").read().decode()


def noted(generation, event):
    """By step, when the last rank came to that event."""
    text = Path("times").read_text() if Path("times").exists() else ""
    found = re.findall(rf"^{generation} \d+ {event} (\d+) (\S+)$", text, re.M)
    return dict(sorted((int(step), float(at)) for step, at in found))


def true_parts(generation):
    """From the workers' notes and the times of events, with nothing of muster's account."""
    started, ended = times_of("generation_started"), times_of("verdict")
    start_at, end_at = started[generation - 1], ended[generation - 1]
    before = ended[generation - 2] if generation > 1 else times_of("node_joined")[0]
    opened, began = noted(generation, "opened")[0], noted(generation, "began")
    fault = noted(generation, "fault").get(0)
    work_end = fault or noted(generation, "closed")[0]
    parts = Counter(waiting=start_at - before, start_up=opened - start_at)
    parts["restoring"] = began[min(began)] - opened
    resumed = min(noted(generation + 1, "began"), default=sys.maxsize)
    for step, at in noted(generation, "ended").items():
        parts["training" if step < resumed else "repeated"] += at - began[step]
        parts["saving"] += began.get(step + 1, work_end) - at
    if fault:
        stop_at = times_of("generation_stopping")[generation - 1]
        parts.update(noticing=stop_at - fault, stopping=end_at - stop_at)
    else:
        parts["unknown"] = end_at - work_end
    return parts


def assert_parts(account, truth):
    assert account["seconds"] == {part: close_to(truth[part]) for part in account["seconds"]}


def test_each_part_is_right_through_a_crash_and_a_hang(muster, python):
    flags = ("--max-restarts=2", "--hang-timeout=3", "--events=events", "--report=report")
    python.run(TIMED, "crash", "hang", ranks=1, flags=[*flags, "--preflight=sleep 0.5"])
    story = report(muster)
    truths = [true_parts(generation) for generation in (1, 2, 3)]
    for generation, truth in zip(story["generations"], truths, strict=True):
        assert_parts(generation["account"], truth)
    whole = sum(truths, Counter())
    assert_parts(story["account"], whole)
    # Or the comparison would show nothing.
    assert all(seconds > 0.6 for part, seconds in whole.items() if part != "unknown"), whole

    def cost(ended, next_one):
        return sum(ended[part] for part in ("repeated", "noticing", "stopping")) + sum(
            next_one[part] for part in ("waiting", "start_up", "restoring")
        )

    costs = [cost(*truths[:2]), cost(*truths[1:])]
    assert story["account"]["lost_seconds"] == close_to(sum(costs))
    assert [e["lost_seconds"] for e in events("training_began")] == [0, *map(close_to, costs)]
    assert events("verdict")[-1]["verdict"]["account"] == story["account"]
    assert json.loads(Path("report").read_text())["account"] == story["account"]


def test_a_lost_node_dates_from_when_the_steps_ceased(muster, network, prefix):
    command, env = (sys.executable, TIMED, "hang"), {"PYTHONPATH": prefix / "lib/python"}
    job = Job(muster, network, 3, "--nnodes=2", "--max-restarts=1", command=command, env=env)
    job.start("n1", flags=["--events=events"])
    job.start("n2")
    wait_until(lambda: noted(1, "fault"), "the fault")
    job.hosts["n2"].cut_off()
    job.power_off("n2")
    job.nodes["n1"].wait_for_output("generation 1 of job j1 failed")
    time.sleep(1)  # The length of the fault.
    job.start("n3")
    job.wait(0)
    first, second = report(muster, on=job.hosts["n1"])["generations"]
    assert (first["cause"], first["blamed_hosts"]) == ("node_lost", ["n2"])
    truth = true_parts(1)
    # After the survivor has stopped, the master still waits out the lease.
    stopping = times_of("worker_exited")[0] - times_of("generation_stopping")[0]
    truth["noticing"] += truth["stopping"] - stopping
    truth["stopping"] = stopping
    assert_parts(first["account"], truth)
    assert_parts(second["account"], true_parts(2))
    assert truth["noticing"] > 1 and second["account"]["seconds"]["waiting"] > 1


@pytest.mark.parametrize("silent", [False, True], ids=["killed", "cut off"])
@pytest.mark.parametrize("then", ["replaced", "interrupted"])
def test_the_wait_for_a_lost_master_is_waiting(muster, network, silent, then):
    job = Job(muster, network, 3, "--nnodes=2", "--max-restarts=2")
    n2 = job.hosts["n2"]
    job.hosts["n3"].state_home = n2.state_home
    job.start("n1")
    job.start("n2", flags=["--events=events", "--metrics-addr=9400"])
    first = job.running_on("n1", "n2")
    job.start_spare("n3")
    if silent:
        job.hosts["n1"].cut_off()
    job.power_off("n1")
    (ended,) = wait_until(lambda: times_of("worker_exited"), "the end of the worker")
    (stopping,) = wait_until(lambda: events("generation_stopping"), "its event")
    assert stopping["reason"] == "lost the master on n1"

    def metrics():
        with n2.entered():
            page = metrics_page()
        found = re.findall(r"^muster_(\w+)\{job_id=\S+\} (\S+)$", page, re.M)
        return {name: float(value) for name, value in found}

    wait_until(lambda: metrics()["restart_lost_seconds_total"] > 5, "a long wait")
    assert metrics()["running"] == 0
    assert report(muster, on=n2)["generations"][0]["cause"] == "master_lost"
    job.terminate("n3")
    if then == "replaced":
        job.hosts["n1"].heal()
        job.start("n1")
        job.running_on("n1", "n2", after=first)
        job.finish()
        waited = times_of("generation_started")[1] - ended
    else:
        job.nodes["n2"].signal(signal.SIGINT)
        job.wait(130)
        waited = times_of("verdict")[0] - ended
    story = report(muster, on=n2)
    lost = story["generations"][0]
    assert (lost["cause"], lost["blamed_hosts"]) == ("master_lost", ["n1"])
    assert datetime.fromisoformat(lost["began"]).timestamp() + lost["seconds"] == pytest.approx(
        ended, abs=0.5
    )
    waiting = story["account"]["seconds"]["waiting"] - lost["account"]["seconds"]["waiting"]
    assert waiting == close_to(waited)


def test_a_stop_repeats_nothing_and_status_and_metrics_agree(muster, stepper):
    flags = ("--events=events", "--metrics-addr=9400", "--no-python")
    job = start(muster, "run", *flags, stepper, "total=3000", "step_ms=20")

    def account():
        return json.loads(run(muster, "status", "--json").stdout)["account"]

    def await_training(count):
        wait_until(lambda: Path("events").exists(), "events")
        wait_until(lambda: len(events("training_began")) == count, "training")

    await_training(1)
    wait_until(lambda: account()["seconds"]["training"] > 1, "a second of training")
    run(muster, "restart")
    await_training(2)
    before = account()
    page = metrics_page()
    after = account()
    assert before["seconds"]["repeated"] == before["seconds"]["noticing"] == 0
    parts = re.findall(r'^muster_time_seconds\{.*part="(\w+)"\} (\S+)$', page, re.M)
    total = sum(float(seconds) for _, seconds in parts)
    assert sum(before["seconds"].values()) - 0.2 < total < sum(after["seconds"].values())
    assert float(dict(parts)["start_up"]) == pytest.approx(before["seconds"]["start_up"], abs=1e-3)
    lost = re.search(r"^muster_restart_lost_seconds_total\S* (\S+)$", page, re.M)[1]
    assert float(lost) == close_to(before["lost_seconds"]) and before["lost_seconds"] > 0
    assert re.search(r"^goodput \d+%; restarts cost ", run(muster, "status").stdout, re.M)
    run(muster, "stop")
    assert job.wait() == 143
    assert report(muster)["account"]["seconds"]["repeated"] == 0


def test_a_suspension_is_no_training(muster, stepper):
    job = start(muster, "run", "--no-python", stepper, "total=100", "step_ms=20")
    await_steps(1)
    stopped = suspend()
    began = time.monotonic()
    time.sleep(4)  # The length of the fault.
    signal_all(stopped, signal.SIGCONT)
    lasted = time.monotonic() - began
    assert job.wait() == 0
    assert report(muster)["account"]["seconds"]["unknown"] > lasted - 0.2


def test_a_wait_for_a_suspended_agent_is_no_saving(muster, stepper):
    job = start(muster, "run", "--no-python", stepper, "total=100", "step_ms=20", "every=1")
    await_steps(1)
    job.signal(signal.SIGSTOP)
    time.sleep(4)  # The length of the fault.
    job.signal(signal.SIGCONT)
    assert job.wait() == 0
    seconds = report(muster)["account"]["seconds"]
    assert seconds["unknown"] > 3.8 and seconds["training"] > 1.7


def test_a_job_that_is_cut_off_keeps_only_its_checkpoint(muster, stepper):
    start(muster, "run", "--no-python", stepper, "total=3000", "step_ms=20", "every=10")
    await_record(b"stepper")
    signal_all(suspend(), signal.SIGKILL)
    wait_until(lambda: not live_processes(), "the end of all")
    assert checkpoints() == [10]
    seconds = report(muster)["account"]["seconds"]
    assert seconds["repeated"] > seconds["training"] > 0


TORCH = """
import os, time, torch, torch.distributed as dist
def note(event):
    with open("times", "a") as file:
        file.write(f"{os.environ['MUSTER_GENERATION']} 0 {event} 0 {time.time()}\\n")
dist.init_process_group("gloo")
optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0.1)
time.sleep(1)
note("began")
for _ in range(25):
    time.sleep(0.1)
    optimizer.step()
note("ended")
if os.environ["MUSTER_GENERATION"] == "1":
    raise ValueError
time.sleep(1)
"""


def test_the_probe_shows_training_but_not_what_was_kept(muster, torch_python):
    Path("train.py").write_text(TORCH)
    flags = ("--max-restarts=1", "--events=events")
    job = run(muster, "run", *flags, "train.py", env={"PYTHON_EXEC": torch_python})
    first, second = (one["account"] for one in report(muster)["generations"])
    began, ended = ([noted(n, event)[0] for n in (1, 2)] for event in ("began", "ended"))
    started = times_of("generation_started")
    for account, start_at, at in zip([first, second], started, began, strict=True):
        assert account["seconds"]["start_up"] == close_to(at - start_at)
    assert first["seconds"]["training"] == 0
    assert first["unconfirmed_seconds"] == close_to(ended[0] - began[0])
    assert second["seconds"]["training"] == close_to(ended[1] - began[1])
    assert second["seconds"]["unknown"] > 0.9
    assert re.search(r"goodput is \d+-\d+%", job.stderr)


def test_what_is_not_known_is_never_training(muster):
    run_sh(muster, "sleep 0.5; exit 1", "--max-restarts=1", status=1)
    account = report(muster)["account"]
    assert account["goodput"] is None and account["seconds"]["unknown"] >= 1
    assert account["seconds"]["training"] == account["seconds"]["start_up"] == 0
