"""Whatever runs out, a job either works or says what is lacking, and leaves nothing running."""

import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from harness import as_user, live_processes, run, sanitizer, start, wait_until

WORKERS = ["--nproc-per-node=2", "--no-python", "/bin/echo", "ran"]
QUIET = {"OMP_NUM_THREADS": 1}
LIMITS = {
    "nofile": (range(5, 50), "ulimit -n"),
    "nproc": (range(1, 14), "ulimit -u"),
    "as": (
        [megabytes << 20 for megabytes in (24, 28, 32, 40, 48, 64, 96, 128, 256, 512, 4096)],
        "ulimit -v",
    ),
}


@pytest.fixture
def limited(muster):
    """The command of a node under a limit, as a user of its own: root has no limit of processes."""
    run("mount", "-t", "tmpfs", "none", "/mnt")
    copy = shutil.copy(muster, "/mnt")
    other = as_user(200_000 + int.from_bytes(os.urandom(2), "big"))
    return lambda limit: [*other, "prlimit", limit, "env", "-C", "/mnt", "TMPDIR=/mnt", copy, "run"]


def worked(node, remedy):
    status = node.wait()
    if status == 0:
        assert node.stdout == "ran\nran\n", node.command
    elif "error while loading shared libraries" not in node.stderr:  # which is before main
        assert status in (2, 69, 126), node.command
        assert re.search(f"^muster: .*{remedy}", node.stderr, re.M | re.S), node.command
    return status == 0


@sanitizer.skip("its own runtime fails under these limits")
@pytest.mark.parametrize("resource", LIMITS)
def test_one_node_under_a_limit(limited, resource):
    values, remedy = LIMITS[resource]
    outcomes = []
    for value in values:
        node = start(*limited(f"--{resource}={value}"), *WORKERS, env=QUIET)
        outcomes.append(worked(node, remedy))
        wait_until(lambda: not live_processes(), "all processes to end")
    assert (outcomes[0], outcomes[-1]) == (False, True)


@sanitizer.skip("its own runtime fails under these limits")
@pytest.mark.parametrize("resource", LIMITS)
def test_a_node_under_a_limit_that_joins_another(muster, limited, resource):
    values, remedy = LIMITS[resource]
    job = ["--nnodes=2", "--insecure", "--master-addr=127.0.0.1", "--rdzv-conf=read_timeout=1"]
    outcomes = []
    for value in values:
        host = start(muster, "run", *job, "--node-rank=0", *WORKERS, env=QUIET)
        node = start(*limited(f"--{resource}={value}"), *job, "--node-rank=1", *WORKERS, env=QUIET)
        outcomes.append(worked(node, remedy))
        host.kill()
        wait_until(lambda: not live_processes(), "all processes to end")
    assert (outcomes[0], outcomes[-1]) == (False, True)


@pytest.fixture(params=["missing", "read-only", "full"])
def bad_folder(request):
    folder = Path("bad").absolute()
    if request.param != "missing":
        folder.mkdir()
        options = "ro" if request.param == "read-only" else "nr_inodes=1"
        run("mount", "-t", "tmpfs", "-o", options, "none", folder)
    return folder


def test_a_job_needs_no_home_and_no_temporary_folder(muster, bad_folder):
    variables = QUIET | {"HOME": bad_folder, "TMPDIR": bad_folder}
    assert run(muster, "run", *WORKERS, env=variables).stdout == "ran\nran\n"
    assert os.listdir(tempfile.gettempdir()) == []


def test_a_folder_that_was_asked_for_and_cannot_be_made_is_named(muster, bad_folder):
    # A missing folder is made, so this one lies in a file.
    if not bad_folder.exists():
        bad_folder.touch()
    Path("p.yaml").write_text("steps: {a: {run: [echo, ran]}}")
    for words in (
        ["run", f"--log-dir={bad_folder}/logs", *WORKERS],
        ["pipeline", "p.yaml", f"--state-dir={bad_folder}/state"],
        ["master", "--insecure", f"--state-dir={bad_folder}/state"],
    ):
        refused = run(muster, *words, env=QUIET, status=2)
        assert str(bad_folder) in refused.stderr and refused.stdout == ""
