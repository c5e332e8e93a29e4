"""The job's store and registry, through the library. The scenarios are in tests/store/."""

import pytest
from harness import live_processes, run, start, wait_until
from jobs import Job


@pytest.fixture
def worker(built):
    return built("store/store_worker")


@pytest.fixture
def env(muster, prefix):
    return {"MUSTER": muster, "MUSTER_BINARY": muster, "LD_LIBRARY_PATH": prefix / "lib"}


@pytest.mark.parametrize("scenario", ["keys", "registry", "turns", "leave"])
def test_under_the_launcher(muster, network, worker, env, scenario):
    command = ["env", *(f"{name}={value}" for name, value in env.items()), worker, scenario]
    per_node = 1 if scenario == "leave" else 2
    job = Job(muster, network, 2, "--nnodes=2", f"--nproc-per-node={per_node}", command=command)
    job.start("n1", "n2")
    job.wait(0)
    assert [node.stdout.count("passed") for node in job.nodes.values()] == [per_node] * 2


@pytest.mark.parametrize("scenario", ["keys", "registry", "turns"])
def test_started_by_hand(worker, env, scenario):
    env |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500, "WORLD_SIZE": 3}
    ranks = [start(worker, scenario, env=env | {"RANK": rank}) for rank in range(3)]
    assert [(rank.wait(), rank.stdout) for rank in ranks] == [(0, "passed\n")] * 3
    no_agent_is_left()


@pytest.mark.parametrize("scenario", ["keys", "registry", "turns", "cancel"])
def test_in_a_job_of_one(worker, env, scenario):
    done = run(worker, scenario, env=env)
    assert (done.stdout, done.stderr) == ("passed\n", "")
    no_agent_is_left()


def no_agent_is_left():
    wait_until(lambda: not live_processes(), "the end of the own agents")
