"""Faults of GPUs and InfiniBand ports, on the double of NVML and a made-up sysfs."""

from pathlib import Path

import pytest
from harness import wait_until
from jobs import WORKER, Job, sh


@pytest.fixture
def job(muster, network, double):
    """Two nodes and a spare. The GPU of n2 has its faults in the file n2/0."""
    for name in "n1", "n2", "n3":
        Path(name).mkdir()
    env = " ".join(f"{name}={value}" for name, value in double.env.items())
    wrapper = Path("muster").absolute()
    wrapper.write_text(f'#!/bin/sh\n{env} DOUBLE_GPU_FAULTS=$PWD/$(hostname) exec {muster} "$@"\n')
    wrapper.chmod(0o755)
    return Job(wrapper, network, 3, "--nnodes=2", "--max-restarts=1", command=sh(WORKER))


def fail_after(job, fault):
    """Returns the workers of the first generation, in which rank 0 fails after `fault()`."""
    job.start("n1", "n2")
    first = job.running_on("n1", "n2")
    job.start_spare("n3")
    wait_until(Path("n2/0.watched").exists, "the watch")
    fault()
    first[0].fail()
    return first


@pytest.mark.parametrize(
    ("line", "words"), [("xid 79", "GPU 0 reported Xid 79"), ("ecc 1", "uncorrectable")]
)
def test_a_node_with_a_broken_gpu_is_kept_out(job, line, words):
    first = fail_after(job, lambda: Path("n2/0").write_text(line + "\n"))
    job.running_on("n1", "n3", after=first)
    assert job.nodes.pop("n2").wait() == 69
    job.finish()
    (note,) = job.report("n1")["earlier"][0]["notes"]
    assert note.startswith("n2: ")
    assert words in note


def test_a_spare_replaces_a_node_whose_gpu_is_throttled(job):
    first = fail_after(job, lambda: Path("n2/0").write_text("clocks 8\n"))
    job.running_on("n1", "n3", after=first)
    job.finish()
    assert "Note: n2: GPU 0 " in job.nodes["n1"].stderr
    assert "muster: n2 becomes a spare: GPU 0 " in job.nodes["n1"].stderr


def test_the_programs_own_xid_is_not_held_against_the_node(job):
    first = fail_after(job, lambda: Path("n2/0").write_text("xid 31\n"))
    job.running_on("n1", "n2", after=first)
    job.finish()
    assert job.report("n1")["earlier"][0]["notes"] == []


def test_a_node_whose_infiniband_port_goes_down_is_kept_out(job):
    port = Path("class/infiniband/mlx5_0/ports/1").absolute()
    (port / "counters").mkdir(parents=True)
    (port / "state").write_text("4: ACTIVE\n")
    (port / "counters/link_downed").write_text("0\n")
    job.hosts["n2"].run("mount", "--bind", "class", "/sys/class")
    first = fail_after(job, lambda: (port / "state").write_text("1: DOWN\n"))
    job.running_on("n1", "n3", after=first)
    assert job.nodes.pop("n2").wait() == 69
    job.finish()
    assert "Note: n2: InfiniBand port mlx5_0:1 " in job.nodes["n1"].stderr
