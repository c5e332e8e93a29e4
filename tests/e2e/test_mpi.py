"""--framework mpi, with Debian's MPICH and Open MPI, and with a client that misbehaves."""

import re
import shlex
import shutil
import signal
from pathlib import Path

import pytest
from harness import run, start
from jobs import account, sh

SOURCE = Path(__file__).with_name("data") / "mpi_program.c"

SUMS = ["rank 0 of 3, 1 here, sum 6", "rank 1 of 3, 2 here, sum 6", "rank 2 of 3, 2 here, sum 6"]

# UCX sees that the hosts share a kernel, and carries MPI's own messages in shared memory. Told to
# use TCP, MPICH 4.0 often hangs in MPI_Finalize, also under its own launcher. tests/compat has a
# later MPICH over TCP.

CLIENT = """
import os, signal, socket, sys
rank = int(os.environ["PMI_RANK"])
pmi = socket.socket(fileno=int(os.environ["PMI_FD"]))
replies = pmi.makefile()
def ask(line):
    pmi.sendall(line.encode() + b"\\n")
    return replies.readline().rstrip("\\n") or sys.exit(5)
def init():
    ask("cmd=init pmi_version=1 pmi_subversion=1")
"""


def compile_with(compiler):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is missing; `./dev setup` installs it")
    run(compiler, SOURCE, "-o", "program")


@pytest.fixture
def mpich():
    """Makes ./program."""
    compile_with("mpicc.mpich")


@pytest.fixture
def open_mpi():
    compile_with("mpicc.openmpi")


@pytest.fixture
def uneven(muster, network):
    """Runs a command with one worker on n1 and two on n2. A `status` of None is any failure."""

    def uneven(*command, status=0):
        job = [muster, "run", "--framework=mpi", "--nnodes=2", "--master-addr=n1"]
        nodes = [
            host.start(*job, f"--node-rank={rank}", f"--nproc-per-node={rank + 1}", *command)
            for rank, host in enumerate(network.add_hosts("n1", "n2"))
        ]
        first, second = (node.wait() for node in nodes)
        assert first == second and (first != 0 if status is None else first == status)
        return nodes

    return uneven


def sums(*nodes):
    return sorted(re.findall("^rank .*", "".join(node.stdout for node in nodes), re.MULTILINE))


def verdict(nodes):
    (text,) = {account(node) for node in nodes}
    return text


def client(code):
    Path("client.py").write_text(CLIENT + code)
    return "client.py"


def two_workers(muster, *command, **options):
    return run(muster, "run", "--nproc-per-node=2", *command, **options)


def test_all_reduce_on_uneven_nodes(mpich, uneven):
    assert sums(*uneven("./program")) == SUMS


@pytest.mark.parametrize(("code", "status"), [(9, 9), (0, 1)])
def test_an_abort_ends_the_job_with_its_status(mpich, uneven, code, status):
    text = verdict(uneven("./program", 2, "abort", code, status=status))
    assert re.search(rf"First failure: rank 2 \(n2, .*\) exited with status {status}\n", text)
    assert f"aborted the job with code {code}\n" in text


def test_an_abort_ends_the_wrapper_too(mpich, muster):
    command = sh("./program 1 abort 9; sleep 999")
    job = two_workers(muster, "--framework=mpi", *command, status=9)
    assert "First failure: rank 1 " in account(job)


def test_success_without_finalize_is_a_failure(mpich, uneven):
    text = verdict(uneven("./program", 1, "exit", 0, status=1))
    assert "First failure: rank 1 " in text
    assert "exited with status 0 between MPI_Init and MPI_Finalize" in text


def test_a_restart(mpich, uneven):
    nodes = uneven("--max-restarts=1", "./program", 0, "abort", 3)
    assert "restart 1 of 1 follows" in nodes[1].stderr
    assert sums(*nodes) == SUMS


def test_a_rank_that_never_calls_init_is_named(mpich, uneven):
    command = sh('[ "$RANK" = 2 ] || exec ./program')
    nodes = uneven(*command, status=None)
    assert "rank 2 on n2 ended without reaching 'MPI_Init'" in verdict(nodes)


def test_init_has_a_deadline(muster):
    script = client("init(); signal.pause() if rank else ask('cmd=barrier_in')")
    job = two_workers(muster, "--framework=mpi", "--rdzv-conf=join_timeout=1", script, status=5)
    assert "rank 1 on testhost did not reach 'MPI_Init' within 1s" in account(job)


def test_finalize_has_no_deadline(muster):
    script = client("""
import time
init()
ask("cmd=barrier_in")
time.sleep(4 * rank)
ask("cmd=barrier_in")
ask("cmd=finalize")
""")
    two_workers(muster, "--framework=mpi", "--rdzv-conf=join_timeout=3", script)


def test_puts_reach_every_node_at_each_barrier(uneven):
    script = client("""
init()
for turn in range(3):
    for i in range(50):
        ask(f"cmd=put key={rank}-{i} value=turn {turn} {'x' * 1000}")
    ask("cmd=barrier_in")
    for key in (f"{peer}-{i}" for peer in range(3) for i in range(50)):
        assert ask(f"cmd=get key={key}") == f"cmd=get_result rc=0 value=turn {turn} {'x' * 1000}"
    ask("cmd=barrier_in")
ask("cmd=finalize")
""")
    uneven(script)


@pytest.mark.parametrize(
    ("garbage", "complaint"),
    [
        (r"b'\xff\x1b[2J\n'", r"wrote '\xff\x1b[2J' to PMI_FD, which is not PMI-1"),
        ("bytes(1 << 20)", "wrote a line of over 16 KiB to PMI_FD"),
        (r"b'cmd=get_maxes\n' * 100_000", "does not read the replies from PMI_FD"),
    ],
)
def test_garbage_fails_its_rank(uneven, garbage, complaint):
    script = client(
        f"init()\nif rank == 1: pmi.sendall({garbage}); replies.read(); exit(5)\nsignal.pause()"
    )
    text = verdict(uneven(script, status=5))
    assert "First failure: rank 1 " in text
    assert f"muster: this rank {complaint}\n" in text


def test_garbage_from_a_worker_that_succeeds_is_a_warning(muster):
    job = run(muster, "run", "--framework=mpi", client("pmi.send(b'hello\\n')"))
    assert "warning: rank 0 wrote 'hello' to PMI_FD" in job.stderr


def test_an_abort_in_answer_to_a_signal_is_not_the_cause(muster):
    script = client("""
signal.signal(signal.SIGINT, lambda *_: ask("cmd=abort exitcode=9"))
init()
import time
print("up")
while True: time.sleep(0.05)  # pause would sleep through a signal that came just before it
""")
    job = start(muster, "run", "--framework=mpi", "--nproc-per-node=2", script)
    job.wait_for_output("up", count=2)
    job.signal(signal.SIGINT)
    assert job.wait() == 130


@pytest.mark.parametrize("command", ["./program", "env A=1 ./program", "./wrapper"])
def test_mpich_needs_no_flag(mpich, muster, command):
    Path("wrapper").write_text('#!/bin/sh\n# Not under mpirun.\nexec "./program"\n')
    Path("wrapper").chmod(0o755)
    job = two_workers(muster, *shlex.split(command))
    assert sums(job) == [f"rank {rank} of 2, 2 here, sum 3" for rank in (0, 1)]


@pytest.mark.parametrize(
    ("name", "arguments", "text", "inferred"),
    [
        ("muster", "run script.py", "from mpi4py import MPI", True),
        ("muster", "run -m mpi4py", "", True),
        ("muster", "run env python3 script.py", "import mpi4py", True),
        ("muster", "run script.py", "if False:\n    import mpi4py", False),
        ("muster", "run --framework=torch script.py", "import mpi4py", False),
        ("torchrun", "script.py", "import mpi4py", False),
    ],
)
def test_mpi4py_needs_no_flag(muster, name, arguments, text, inferred):
    Path(name).symlink_to(muster)
    Path("mpi4py.py").write_text(
        "MPI = None\n" + (show := "import os; print(os.getenv('PMI_SIZE'))")
    )
    Path("script.py").write_text(f"{text}\n{show}")
    job = run(f"./{name}", *shlex.split(arguments))
    assert set(job.stdout.split()) == {"1" if inferred else "None"}


@pytest.mark.parametrize("flags", ["--nproc-per-node=2", "--framework=mpi --nnodes=2"])
def test_a_program_of_open_mpi_is_refused(open_mpi, muster, flags):
    job = run(muster, "run", *shlex.split(flags), "./program", status=2)
    assert "./program uses Open MPI" in job.stderr
    assert not sums(job)


def test_open_mpi_that_cannot_be_seen_is_stopped_in_init(open_mpi, uneven):
    nodes = uneven("--max-restarts=3", *sh("name=program; ./$name"), status=None)
    assert "could not start: it uses Open MPI" in verdict(nodes)
    assert "in generation 1 " in verdict(nodes)
    assert not sums(*nodes)


def test_open_mpi_in_a_wrapper_is_stopped_without_the_flag(open_mpi, muster):
    job = two_workers(muster, *sh("./program"), status=None)
    assert job.returncode in (1, 14)  # those of Open MPI 4 and 5
    assert "it uses Open MPI" in account(job)


@pytest.mark.parametrize(("flags", "workers"), [("--framework=mpi", 1), ("--framework=torch", 2)])
def test_open_mpi_runs_where_a_job_of_one_is_meant(open_mpi, muster, flags, workers):
    env = {"OMPI_MCA_ess_singleton_isolated": 1}
    job = run(muster, "run", flags, f"--nproc-per-node={workers}", "./program", env=env)
    assert sums(job) == ["rank 0 of 1, 1 here, sum 1"] * workers
