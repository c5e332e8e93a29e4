"""Keys that last for the job outlive its master, since other nodes hold copies of them."""

import random
from pathlib import Path

import pytest
from harness import wait_until
from jobs import Job, account

# The first generation writes. Each worker of a later one saves what it finds, before it starts.
KEYS = """
kv() { "$MUSTER" kv "$@"; }
kv once --job prepare sh -c 'echo ran >>prepared'
if [ $MUSTER_GENERATION != 1 ]; then
  { kv list; kv get step; echo; kv get large | cmp - large; } >found.$$ 2>&1
elif [ $RANK = 0 ]; then
  kv set brief 1 && kv set --job step 1 && kv set step 2 &&
    kv set --job deleted 1 && kv delete deleted && kv set --job large <large || exit 99
fi
"""


@pytest.fixture
def keys(muster):
    """KEYS, as a job's `setup`."""
    Path("large").write_bytes(random.Random(1).randbytes(5 << 20))
    return f"MUSTER={muster}{KEYS}"


def assert_keys_survived(workers):
    for worker in workers:
        assert Path(f"found.{worker.pid}").read_text().split() == ["large", "step", "2"]
    assert Path("prepared").read_text() == "ran\n"


@pytest.mark.parametrize("lose", [Job.terminate, Job.power_off])
def test_keys_survive_a_failover(muster, network, keys, lose):
    job = Job(muster, network, 3, "--nnodes=2:3", "--failover", last_call_timeout=600)
    job.start(*job.hosts, setup=keys)
    job.running_on(*job.hosts)
    lose(job, "n1")
    assert_keys_survived(job.running_on("n2", "n3"))
    job.finish()


@pytest.mark.parametrize("lose", [Job.terminate, Job.power_off])
@pytest.mark.parametrize("flags", ["--nnodes=2 --max-restarts=1", "--nnodes=1:2"])
def test_keys_survive_when_the_masters_command_is_run_again(muster, network, keys, flags, lose):
    job = Job(muster, network, 2, *flags.split(), last_call_timeout=600)
    job.start("n1", "n2", setup=keys)
    first = job.running_on("n1", "n2")
    lose(job, "n1")
    job.start("n1", setup=keys)
    assert_keys_survived(job.running_on("n1", "n2", after=first))
    job.finish()


def test_keys_outlive_every_node_that_saw_them_written(muster, network, keys):
    job = Job(muster, network, 3, "--nnodes=1:2", "--failover", last_call_timeout=600)
    job.start("n1", "n2", setup=keys)
    job.running_on("n1", "n2")
    job.start_spare("n3", setup=keys)
    job.terminate("n1")
    job.running_on("n2", "n3")
    job.terminate("n2")
    assert_keys_survived(job.running_on("n3"))
    job.finish()


def test_a_job_with_no_copy_left_says_so_and_ends(muster, network, keys):
    job = Job(muster, network, 3, "--nnodes=2", "--max-restarts=2", join_timeout=6)
    job.start("n1", "n2", setup=keys)
    first = job.running_on("n1", "n2")
    job.start_spare("n3", setup=keys)
    job.power_off("n1")
    job.power_off("n2")
    job.start("n1", setup=keys)

    def ended():
        assert job.journal.latest() == first, "the job went on without its keys"
        return job.nodes["n1"].returncode is not None

    wait_until(ended, "the end of the job")
    job.wait(69)
    for node in job.nodes.values():
        assert "no copy" in account(node)
    assert Path("prepared").read_text() == "ran\n"
