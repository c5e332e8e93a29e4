"""The loop of steps on one node, through the C++ interface: with muster's agent and without."""

import json
import os
import re
import shutil
import signal
import time
from pathlib import Path

import pytest
from disks import fill_disk, mount_disk
from harness import run, sanitizer, start, wait_until
from jobs import Journal, account, signal_all
from loops import (
    LONG,
    assert_no_step_repeated,
    await_steps,
    checkpoint,
    checkpoints,
    flip_a_bit,
    steps,
)

FORMAT_1 = Path(__file__).with_name("data") / "checkpoint_format_1"


@pytest.fixture
def launch(muster, stepper):
    def launch(*options, ranks=2, flags=(), env=None):
        command = muster, "run", f"--nproc-per-node={ranks}", *flags, "--no-python"
        return start(*command, stepper, *options, env={"OMP_NUM_THREADS": 1, **(env or {})})

    return launch


def by_hand(stepper, *options, ranks=2, env=None):
    job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500, "WORLD_SIZE": ranks, **(env or {})}
    return [start(stepper, *options, env=job | {"RANK": rank}) for rank in range(ranks)]


@pytest.fixture(params=["agent", "folder"])
def either(request, launch, stepper):
    """Runs two ranks to their end, and returns the first status and all of stderr."""

    def either(*options, ranks=2, env=None):
        if request.param == "agent":
            job = launch(*options, ranks=ranks, env=env)
            return job.wait(), job.stderr
        workers = by_hand(stepper, *options, ranks=ranks, env=env)
        status = workers[0].wait()
        for worker in workers[1:]:
            # As a launcher would.
            worker.kill() if status else worker.wait()
        return status, "".join(worker.stderr for worker in workers)

    return either


def test_a_finished_loop_leaves_a_checkpoint_and_goes_on_from_it(either):
    assert either("total=7")[0] == 0
    assert checkpoints()[-1] == 7
    manifest = json.loads((checkpoint(7) / "manifest.json").read_text())
    assert (manifest["format"], manifest["step"], manifest["world_size"]) == (1, 7, 2)
    names = sorted(path.name.split("-")[0] for path in checkpoint(7).iterdir())
    assert names == ["manifest.json", "rank", "rank", "shared"]

    status, said = either("total=12")
    assert status == 0
    assert "resuming from step 7" in said
    assert either("total=12")[0] == 0
    assert steps(rank=0) == steps(rank=1) == list(range(12))


def test_a_checkpoint_of_format_1_opens(either):
    shutil.copytree(FORMAT_1, "checkpoints")
    assert either("total=5", "kb=1")[0] == 0
    assert steps(rank=1) == [3, 4]


def test_guarantee_10_a_killed_worker_costs_one_step(launch):
    job = launch("every=1", "barrier=1", "die=9", flags=["--max-restarts=1"])
    assert job.wait() == 0
    assert "resuming from step 9, in memory" in job.stderr
    assert steps(2, 1) == list(range(9, 20))


def test_no_rank_gets_past_a_loop_whose_last_step_failed(launch):
    job = launch("total=3", "step_ms=100", "die=2", flags=["--max-restarts=1"])
    assert job.wait() == 0
    assert job.stdout.count("rank 0 finished") == 1


def test_the_interval_follows_the_cost(launch):
    job = launch("total=16", "step_ms=150", "barrier=1", "die=13", flags=["--max-restarts=1"])
    assert job.wait() == 0
    assert steps(2, 0)[0] >= 8
    assert checkpoints() == [1, 16]


@pytest.mark.parametrize("agent", [True, False])
def test_snapshots_go_on_when_the_steps_slow_down(launch, stepper, agent):
    options = "total=1000000", "kb=1", "fast=40000", "step_ms=20", "checkpoint_ms=100"
    job = launch(*options, ranks=1) if agent else start(stepper, *options)
    wait_until(lambda: max(checkpoints(), default=0) > 40000, "a checkpoint of a slow step", 15)
    job.signal(signal.SIGTERM)
    assert job.wait() == 143


@pytest.mark.parametrize("delay", [1, 12])
def test_a_large_state_is_saved_once_its_memory_is_ready_and_at_any_stop(launch, delay):
    job = launch("total=3000", "step_ms=20", "kb=20000", ranks=1)
    await_steps(1, delay)
    if delay > 1:
        assert wait_until(checkpoints, "the first checkpoint")[0] > 1
    job.signal(signal.SIGTERM)
    assert job.wait() == 143
    assert checkpoints()[-1] == max(steps()) + 1
    assert "warning" not in job.stderr


def test_a_slow_rank_can_restore_a_loop_that_has_no_step_left(launch):
    options = "total=1", "kb=1", "slow_rank_kb=100000", "step_ms=2000"
    job = launch(*options, flags=["--max-restarts=1"])
    wait_until(lambda: len(steps()) == 2, "the last step")
    os.kill(Journal(Path("journal")).latest()[0].pid, signal.SIGTERM)
    assert job.wait() == 0
    assert "resuming from step 1, in memory" in job.stderr


def test_a_crash_in_the_middle_of_a_copy_leaves_the_step_before(launch):
    job = launch("every=3", "barrier=1", "tear=8", flags=["--max-restarts=1"])
    assert job.wait() == 0
    assert "SIGSEGV" in job.stderr
    assert steps(2, 0)[0] == 6


def test_the_last_snapshot_is_saved_when_all_workers_have_crashed(launch):
    job = launch(*LONG, "every=1")
    await_steps(1, 10)
    signal_all([worker.pid for worker in Journal(Path("journal")).latest()], signal.SIGKILL)
    assert job.wait() == 137
    assert checkpoints()[-1] >= max(steps()) - 1


def test_ctrl_c_stops_at_once_and_keeps_the_last_snapshot(launch):
    job = launch("every=2", "hang=7", ranks=1)
    await_steps(1, 8)
    job.signal(signal.SIGINT)
    assert job.wait() == 130
    assert checkpoints()[-1] == 6


@pytest.mark.parametrize("whom", ["the agent", "everyone", "one worker"])
@pytest.mark.parametrize("coupling", ["barrier=1", "barrier=0"])
def test_sigterm_stops_all_ranks_after_one_step(launch, whom, coupling):
    job = launch(*LONG, coupling, ranks=3)
    await_steps(1)
    workers = [worker.pid for worker in wait_until(Journal(Path("journal")).latest, "workers")]
    pids = {"the agent": [job.pid], "everyone": [job.pid, *workers], "one worker": workers[1:2]}
    signal_all(pids[whom], signal.SIGTERM)
    assert job.wait() == 143
    assert_no_step_repeated()
    assert checkpoints()[-1] == max(steps()) + 1
    assert f"stopped with step {checkpoints()[-1]}" in job.stderr
    assert "finished" not in job.stdout
    assert "while stopping" not in job.stderr


@pytest.mark.parametrize("signalled", [[0, 1, 2], [1]])
def test_sigterm_does_the_same_without_an_agent(stepper, signalled):
    workers = by_hand(stepper, "total=3000", "step_ms=20", ranks=3)
    await_steps(1)
    for rank in signalled:
        workers[rank].signal(signal.SIGTERM)
    assert [worker.wait() for worker in workers] == [143] * 3
    assert_no_step_repeated()
    assert checkpoints()[-1] == max(steps()) + 1


def test_without_an_agent_sigterm_is_not_held_back_for_a_dead_rank(stepper):
    survivor, victim = by_hand(stepper, "total=3000", "step_ms=20", "die=3")
    victim.wait()
    survivor.signal(signal.SIGTERM)
    assert survivor.wait() == -signal.SIGTERM


def test_a_rank_that_is_late_to_a_stop_still_finds_its_step(stepper):
    first, late = by_hand(stepper, "total=3000", "step_ms=1000", "every=1")
    await_steps(1, 1)
    late.signal(signal.SIGTERM)
    wait_until(lambda: list(Path("checkpoints").rglob("hold-1-*")), "rank 1 to hold")
    assert [first.wait(), late.wait()] == [143, 143]
    assert len(list(Path("checkpoints").rglob("hold-*"))) == 2


def test_a_later_sigterm_ends_a_step_that_hangs(stepper):
    worker = start(stepper, "hang=2")
    await_steps(1, 3)
    wait_until(lambda: worker.signal(signal.SIGTERM) or worker.returncode, "the worker's end")
    assert worker.returncode == -signal.SIGTERM


def test_without_an_agent_checkpoints_come_from_time_to_time(stepper):
    workers = by_hand(stepper, "total=3000", "step_ms=20", "checkpoint_ms=100", "keep=9")
    wait_until(lambda: len(checkpoints()) >= 3, "three checkpoints")
    Path("done").touch()
    assert [worker.wait() for worker in workers] == [0, 0]


def test_a_restart_on_request_repeats_no_step(muster, launch):
    job = launch(*LONG)
    for generation in (1, 2):
        await_steps(generation)
        run(muster, "restart")
    await_steps(3)
    Path("done").touch()
    assert job.wait() == 0
    assert_no_step_repeated(3000)


def test_the_loop_stops_before_slurms_time_limit(either):
    limit = int(time.time()) + 6
    status, _ = either("total=3000", "step_ms=20", env={"SLURM_JOB_END_TIME": limit})
    assert status == 143
    assert_no_step_repeated()
    assert checkpoints()[-1] == max(steps()) + 1


def test_a_step_that_outlasts_the_grace_gets_the_signal(launch):
    job = launch("every=2", "hang=5", "barrier=1", flags=["--shutdown-timeout=1.2"])
    await_steps(1, 6)
    job.signal(signal.SIGTERM)
    assert job.wait() == 143
    assert "Raise --shutdown-timeout" in job.stderr
    assert "SIGKILL" not in job.stderr
    assert checkpoints()[-1] == 4


def test_steps_are_the_heartbeat(launch):
    flags = ["--hang-timeout=2", "--max-restarts=1"]
    job = launch("total=160", "step_ms=20", "every=1", "hang=150", flags=flags)
    assert job.wait() == 0
    assert "no heartbeat from rank 1" in job.stderr
    assert steps(2, 1)[0] == 150


def test_the_last_few_checkpoints_are_kept(either):
    for total in range(1, 6):
        assert either(f"total={total}", "keep=2")[0] == 0
    assert checkpoints() == [4, 5]
    assert not list(Path("checkpoints/.muster").glob("draft*"))


DAMAGE = {
    "a flipped bit": lambda folder: flip_a_bit(min(folder.glob("rank-*"))),
    "a short file": lambda folder: os.truncate(next(folder.glob("shared-*")), 100),
    "a missing file": lambda folder: max(folder.glob("rank-*")).unlink(),
    "no manifest": lambda folder: (folder / "manifest.json").unlink(),
    "half a manifest": lambda folder: os.truncate(folder / "manifest.json", 200),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_leads_to_the_one_before(either, damage):
    for total in (4, 8):
        either(f"total={total}")
    DAMAGE[damage](checkpoint(8))
    Path("steps").unlink()
    status, said = either("total=9")
    assert status == 0
    assert "step 8 is damaged" in said
    assert steps(rank=0)[0] == steps(rank=1)[0] in (4, 5)
    assert Path("checkpoints/step-00000008.damaged").exists()


def test_a_folder_of_damaged_checkpoints_is_never_a_fresh_start(either):
    either("total=4", "keep=1")
    DAMAGE["a flipped bit"](checkpoint(4))
    Path("steps").unlink()
    for _ in range(2):
        status, said = either("total=8")
        assert status == 1
        assert "No other checkpoint is whole" in said
    assert not steps()


def test_a_newer_format_is_refused_and_left_alone(either):
    either("total=4")
    manifest = checkpoint(4) / "manifest.json"
    manifest.write_text(json.dumps({"format": 2}))
    status, said = either("total=8")
    assert status == 1
    assert "has format 2" in said
    assert checkpoints()[-1] == 4


def test_a_changed_shape_is_named(either):
    either("total=4")
    status, said = either("total=8", "kb=32")
    assert status == 1
    assert "buffer 'own' was U8[65536], and is now U8[32768]" in said
    assert checkpoints()[-1] == 4


@pytest.mark.parametrize("ranks", [1, 3])
def test_another_size_resumes_from_the_folder(either, ranks):
    either("total=4")
    assert either("total=8", ranks=ranks)[0] == 0
    assert steps(rank=ranks - 1)[-4:] == [4, 5, 6, 7]
    assert steps().count(0) == 2


def test_shared_state_that_differs_is_kept_apart_and_refuses_a_resize(either):
    for total in (4, 6):
        assert either(f"total={total}", "unequal=1")[0] == 0
    status, said = either("total=8", "unequal=1", ranks=3)
    assert status == 1
    assert "Run it with 2 ranks" in said


def test_a_full_disk_harms_no_checkpoint(either):
    mount_disk("checkpoints", 8)
    either("total=4", "kb=512")
    before = checkpoints()
    fill_disk("checkpoints")
    status, said = either("total=8", "kb=512", ranks=1)
    assert status in (1, 74)
    assert "No space left on device" in said
    assert checkpoints() == before
    Path("checkpoints/filler").unlink()
    status, said = either("total=8", "kb=512")
    assert status == 0
    assert "resuming from step 4" in said


def test_a_last_step_without_room_is_no_success(launch):
    mount_disk("checkpoints", 1)
    job = launch("total=5", "kb=4000", ranks=1, env={"MUSTER_SNAPSHOT_MEMORY_MB": 0})
    assert job.wait() == 74
    assert "no room for step 5" in job.stderr


def test_a_folder_that_cannot_be_listed_is_no_fresh_start(muster, stepper):
    run(stepper, "total=4")
    Path("checkpoints").chmod(0o300)
    no_override = "setpriv", "--bounding-set=-dac_override,-dac_read_search"
    job = run(*no_override, muster, "run", "--no-python", stepper, status=1)
    assert "Permission denied" in account(job)
    assert steps() == [0, 1, 2, 3]


def test_the_users_own_folders_are_neither_checkpoints_nor_removed(either):
    for step in (0, 99):
        checkpoint(step).mkdir(parents=True)
        (checkpoint(step) / "model.safetensors").touch()
    for total in (4, 8):
        assert either(f"total={total}", "keep=1")[0] == 0
    assert steps(rank=0) == list(range(8))
    assert checkpoints() == [0, 8, 99]


def test_a_folder_that_cannot_be_made_is_an_error(either):
    Path("checkpoints").touch()
    status, said = either()
    assert status == 1
    assert re.search("Cannot keep checkpoints in /.*/checkpoints: Not a directory", said)


def test_one_checkpoint_is_not_taken_for_a_loops_folder(stepper):
    run(stepper, "total=4")
    os.rename("checkpoints", "all")
    os.symlink("all/step-00000004", "checkpoints")
    assert "is one checkpoint" in run(stepper, status=1).stderr


def test_past_its_budget_a_snapshot_uses_the_folder(launch):
    options = "every=1", "barrier=1", "die=9", "kb=1024"
    job = launch(*options, flags=["--max-restarts=1"], env={"MUSTER_SNAPSHOT_MEMORY_MB": 3})
    assert job.wait() == 0
    assert job.stderr.count("their budget is 3 MB") == 1
    assert steps(2, 1)[0] == 9


@sanitizer.skip("the sanitizer's own memory would fill the cgroup")
def test_snapshots_cause_no_out_of_memory_kill(muster, stepper, small_cgroup):
    """The worker has up to 60 of the 100 MB, and two snapshots would take 80 more."""
    enter = "sh", "-c", f'echo $$ >{small_cgroup} && exec "$@"', "sh"
    job = run(*enter, muster, "run", "--no-python", stepper, "total=6", "every=1", "kb=20000")
    assert "their budget is" in job.stderr
    assert checkpoints()[-1] == 6


def test_ranks_with_different_totals_are_an_error(launch):
    job = launch("uneven=1")
    assert job.wait() == 1
    assert "Give all the same total" in account(job)


@pytest.mark.parametrize(
    ("other", "error"),
    [
        ("exit 0", "rank 1 exited without it"),
        ("exec sleep 600", "still waits for some of ranks 0-1"),
    ],
)
def test_a_rank_that_never_runs_the_loop_is_an_error(muster, stepper, other, error):
    script = f'if [ "$RANK" = 0 ]; then exec {stepper}; fi; {other}'
    command = muster, "run", "--nproc-per-node=2", "--no-python", "sh", "-c", script
    assert error in account(run(*command, env={"MUSTER_TIMEOUT": 1}, status=1))


def test_buffers_on_the_gpu(launch, double):
    job = launch("every=1", "gpu=1", "die=9", ranks=1, flags=["--max-restarts=1"], env=double.env)
    assert job.wait() == 0
    assert steps(2, 0)[0] == 9
