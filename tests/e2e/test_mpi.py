"""MPI, with the real MPICH and Open MPI, and with a client that misbehaves."""

import contextlib
import os
import re
import shutil
import signal
import socket
from pathlib import Path

import pytest
from harness import run, slurm, start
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


# `./dev compat mpi open-mpi` installs the later two.
FAMILIES = ["mpich", "openmpi", "compat-mpi", "compat-open-mpi"]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "muster"

# MPI_Init, and MPI_Finalize at the exit, as with `from mpi4py import MPI`.
PRELUDE = """
import atexit, ctypes, os, subprocess, sys, time
rank = int(os.environ["RANK"])
def load_mpi():
    library = ctypes.CDLL("./program.so", ctypes.RTLD_GLOBAL)
    assert library.MPI_Init(None, None) == 0
    atexit.register(library.MPI_Finalize)
    print("loaded", rank, flush=True)
    return library
"""


def compile_with(family):
    """Makes ./program, and ./program.so, which leads Python to the same MPI."""
    if family.startswith("compat-"):
        folder = CACHE / family
        if not (folder / "installed").exists():
            pytest.skip(f"{family} is missing; `./dev compat` installs it")
        compiler = ["cc", f"-I{folder}/include", f"-L{folder}/lib", f"-Wl,-rpath,{folder}/lib"]
        libraries = ["-lmpi"]
    else:
        compiler, libraries = [f"mpicc.{family}"], []
    if not shutil.which(compiler[0]):
        pytest.skip(f"{compiler[0]} is missing; `./dev setup` installs it")
    run(*compiler, SOURCE, "-o", "program", *libraries)
    run(*compiler, SOURCE, "-shared", "-fPIC", "-o", "program.so", *libraries)
    return family


@pytest.fixture(params=FAMILIES)
def mpi(request):
    return compile_with(request.param)


@pytest.fixture(params=FAMILIES[1::2])
def open_mpi(request):
    return compile_with(request.param)


@pytest.fixture(params=[[], ["--framework=mpi"]], ids=["unnamed", "named"])
def framework(request):
    return request.param


@pytest.fixture
def uneven(muster, network):
    """Runs a command with one worker on n1 and two on n2. A `status` of None is any failure."""

    def uneven(*command, status=0):
        job = [muster, "run", "--nnodes=2", "--master-addr=n1"]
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


def one_job(size):
    total = size * (size + 1) // 2
    return [f"rank {rank} of {size}, {size} here, sum {total}" for rank in range(size)]


def passing(code):
    Path("train.py").write_text(PRELUDE + code)
    return "train.py"


@pytest.fixture
def with_torch(torch_python):
    """The command for a script that has `dist`."""
    return lambda code: [torch_python, passing("import torch.distributed as dist\n" + code)]


def test_all_reduce_on_uneven_nodes(mpi, uneven, framework):
    assert sums(*uneven(*framework, "./program")) == SUMS


def test_a_program_behind_a_wrapper_is_one_job(mpi, muster):
    Path("wrapper").write_text('#!/bin/sh\nexec "$(dirname "$0")/program"\n')
    Path("wrapper").chmod(0o755)
    assert sums(two_workers(muster, "./wrapper")) == one_job(2)


@pytest.mark.parametrize("family", FAMILIES[1:])
def test_mpi4py(uneven, family):
    python = Path("/usr/bin/python3") if family == "openmpi" else CACHE / family / "bin/python"
    if not python.exists() or run(python, "-c", "import mpi4py", status=None).returncode != 0:
        pytest.skip(f"{python} with mpi4py is missing")
    Path("solver.py").write_text("from mpi4py import MPI; print(MPI.COMM_WORLD.allreduce(1))")
    assert [node.stdout.split() for node in uneven(python, "solver.py")] == [["3"], ["3", "3"]]


def test_programs_in_turn_behind_a_wrapper_that_closes_descriptors(mpi, muster):
    script = passing("for _ in range(2): subprocess.run('./program', check=True)")
    assert sums(two_workers(muster, script)) == sorted(one_job(2) * 2)


def test_two_nodes_on_one_machine(open_mpi, muster):
    job = [muster, "run", "--nnodes=2", "--nproc-per-node=2"]
    nodes = [start(*job, f"--node-rank={rank}", "./program") for rank in range(2)]
    assert [node.wait() for node in nodes] == [0, 0]
    assert sums(*nodes) == [f"rank {rank} of 4, 2 here, sum 10" for rank in range(4)]


@pytest.mark.parametrize(("code", "status"), [(9, 9), (0, 1)])
def test_an_abort_ends_the_job_with_its_status(mpi, uneven, framework, code, status):
    nodes = uneven(*framework, "./program", 2, "abort", code, status=status)
    text = verdict(nodes)
    assert re.search(rf"First failure: rank 2 \(n2, .*\) exited with status {status}\n", text)
    assert f"aborted the job with code {code}\n" in text
    assert re.search("MPI_ABORT was invoked|called MPI_Abort", nodes[1].stderr)


def test_an_abort_ends_the_wrapper_too(mpi, muster, framework):
    job = two_workers(muster, *framework, *sh("./program 1 abort 9; sleep 999"), status=9)
    assert "First failure: rank 1 " in account(job)


def test_a_rank_that_is_killed_is_named(mpi, uneven):
    text = verdict(uneven("./program", 1, "raise", 9, status=137))
    assert re.search(r"First failure: rank 1 .* SIGKILL", text)


def test_open_mpi_leaves_no_shared_memory_after_a_failure(open_mpi, muster):
    two_workers(muster, "./program", 1, "raise", 9, status=137)
    assert not list(Path("/dev/shm").glob("*_segment.*"))


def test_success_without_finalize_is_a_failure(mpi, uneven, framework):
    text = verdict(uneven(*framework, "./program", 1, "exit", 0, status=1))
    assert "First failure: rank 1 " in text
    assert "exited with status 0 between MPI_Init and MPI_Finalize" in text


def test_a_restart(mpi, uneven, framework):
    nodes = uneven(*framework, "--max-restarts=1", "./program", 0, "abort", 3)
    assert "restart 1 of 1 follows" in nodes[1].stderr
    assert sums(*nodes) == SUMS


def test_a_rank_that_never_calls_init_is_named(mpi, uneven, framework):
    nodes = uneven(*framework, *sh('[ "$RANK" = 2 ] || exec ./program'), status=None)
    assert "rank 2 on n2 ended without reaching 'MPI_Init'" in verdict(nodes)


def test_a_rank_that_is_late_leaves_no_other_alone(mpi, muster):
    command = sh('[ "$RANK" = 0 ] || sleep 999; exec ./program')
    job = two_workers(muster, "--rdzv-conf=join_timeout=2", *command, status=1)
    assert "rank 1 on testhost did not reach 'MPI_Init' within 2s" in account(job)
    assert not sums(job)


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
    uneven("--framework=mpi", script)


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
    text = verdict(uneven("--framework=mpi", script, status=5))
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


def test_without_libpmix_open_mpi_fails_with_a_remedy(open_mpi, uneven):
    command = sh("MUSTER_PMIX_LIBRARY=/absent/libpmix.so.2 ./program")
    nodes = uneven("--max-restarts=3", "--shutdown-timeout=999", *command, status=1)
    text = verdict(nodes)
    assert re.search("could not start: it uses Open MPI.* /absent/.* Install OpenPMIx", text)
    assert "in generation 1 " in text
    assert not sums(*nodes)


def helpers():
    return [path.parent for path in Path("/proc").glob("*/comm") if "pmix" in path.read_text()]


def idle_job(muster, code="load_mpi()"):
    script = passing(f"{code}\nprint('up', os.environ['PMI_PORT'], flush=True); time.sleep(999)")
    job = start(muster, "run", "--nproc-per-node=2", script)
    job.wait_for_output("up ", count=2)
    return job


def stop(job):
    job.signal(signal.SIGTERM)
    assert job.wait() == 143


def test_a_job_without_mpi_loads_no_libpmix(muster):
    job = idle_job(muster, "")
    assert not [path for path in Path("/proc").glob("[0-9]*/maps") if "libpmix" in path.read_text()]
    stop(job)


def test_the_death_of_the_helper_fails_the_job(open_mpi, muster):
    job = idle_job(muster)
    (helper,) = helpers()
    os.kill(int(helper.name), signal.SIGKILL)
    assert job.wait() == 1
    assert "this rank lost its PMIx server" in account(job)


def test_the_port_of_libpmix_admits_nobody_else(open_mpi, muster):
    job = idle_job(muster)
    (helper,) = helpers()
    own = {os.readlink(fd) for fd in (helper / "fd").iterdir()}
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    (port,) = [row[1][-4:] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own]
    with pytest.raises(TimeoutError):
        socket.create_connection(("127.0.0.1", int(port, 16)), timeout=1)
    stop(job)


def test_only_the_jobs_user_is_served(muster):
    if "4294967295" not in Path("/proc/self/uid_map").read_text():
        pytest.skip("needs a second user")
    job = idle_job(muster, "")
    ports = re.findall(r"up 127.0.0.1:(\d+)", job.stdout)

    def answers(user):
        os.seteuid(user)
        try:
            clients = [socket.socket() for _ in ports]
        finally:
            os.seteuid(0)
        for client, port in zip(clients, ports, strict=True):
            client.connect(("127.0.0.1", int(port)))
            client.sendall(b"cmd=initack pmiid=0\n")
        for client in clients:
            with client, contextlib.suppress(ConnectionResetError):
                yield client.recv(11)

    assert not any(list(answers(65534)))
    assert list(answers(0)) == [b"cmd=initack"] * 2
    stop(job)


@pytest.mark.parametrize(
    ("name", "arguments", "workers"),
    [
        ("muster", ["run"], 1),
        ("muster", ["run", "--framework=mpi"], 1),
        ("muster", ["run", "--framework=torch"], 2),
        ("torchrun", [], 2),
    ],
)
def test_jobs_of_one_where_they_are_meant(mpi, muster, name, arguments, workers):
    Path(name).symlink_to(muster)
    env = {"OMPI_MCA_ess_singleton_isolated": 1}
    flags = [f"--nproc-per-node={workers}", "--no-python"]
    assert sums(run(f"./{name}", *arguments, *flags, "./program", env=env)) == one_job(1) * workers


def mpirun(family):
    system = {"mpich": "/usr/bin/mpiexec.hydra", "openmpi": "/usr/bin/mpirun.openmpi"}
    program = system.get(family, f"{CACHE}/{family}/bin/mpiexec")
    return [program, *(["--allow-run-as-root", "--oversubscribe"] if "open" in family else [])]


def test_a_worker_runs_its_own_mpirun(mpi, muster):
    job = two_workers(muster, *sh(f'[ "$RANK" = 0 ] || {" ".join(mpirun(mpi))} -n 3 ./program'))
    assert sums(job) == one_job(3)
    assert "MPI_Init" not in job.stderr


def test_muster_under_mpirun(mpi, muster):
    job = run(*mpirun(mpi), "-n", 1, muster, "run", "--nproc-per-node=2", "./program")
    assert sums(job) == one_job(2)


def test_in_a_batch_job_of_slurm(open_mpi, muster):
    env = {"SLURM_JOBID": 7, "SLURM_NODELIST": "testhost"}
    assert sums(two_workers(muster, "--standalone", "./program", env=env)) == one_job(2)


@pytest.mark.parametrize(("family", "plugin"), [("mpich", "pmi2"), ("openmpi", "pmix")])
def test_under_and_over_srun(muster, network, tmp_path_factory, family, plugin):
    compile_with(family)
    # One node: Slurm's PMIx plug-in does not start on two that share their files.
    (host,) = network.add_hosts("n1")
    with slurm.cluster([host], tmp_path_factory.mktemp("slurm")) as cluster:
        job = [muster, "run", "--nproc-per-node=2"]
        for served in ("none", plugin):
            assert sums(cluster.run("srun", f"--mpi={served}", *job, "./program")) == one_job(2)
        own = sh(f'[ "$RANK" = 0 ] || srun -n3 --mpi={plugin} ./program')
        assert sums(host.run(*job, *own, env=cluster.env)) == one_job(3)


def test_ranks_keep_their_cpus(mpi, muster):
    two_workers(
        muster,
        passing(
            "cpus = os.sched_getaffinity(0); load_mpi(); assert cpus == os.sched_getaffinity(0)"
        ),
    )


@pytest.mark.parametrize("module", ["json", "initializes"])
def test_warm_workers(mpi, muster, module):
    Path("initializes.py").write_text(
        "import ctypes\n"
        "library = ctypes.CDLL('./program.so', ctypes.RTLD_GLOBAL)\n"
        "library.MPI_Init(None, None)\n"
    )
    Path("train.py").write_text("import initializes; initializes.library.report()")
    job = two_workers(muster, f"--preload={module}", "train.py")
    assert sums(job) == one_job(2)
    assert ("start cold" in job.stderr) == (module == "initializes")
    # Some builds of MPICH start no thread, so it must fail in the template.
    assert "open" in mpi or "left threads running" not in job.stderr


# Jobs that load MPI in passing.


@pytest.mark.parametrize("rank", [0, 1])
def test_the_only_rank_that_loads_mpi_goes_on(mpi, muster, rank):
    job = two_workers(muster, passing(f"if rank == {rank}: load_mpi()"))
    assert f"loaded {rank}" in job.stdout
    assert f"rank {rank} goes on from MPI_Init without the other ranks" in job.stderr


def test_some_ranks_load_mpi_while_the_others_wait_in_pytorch(mpi, uneven, with_torch):
    code = "if rank < 2: load_mpi()\ndist.init_process_group('gloo'); dist.barrier(); os._exit(0)"
    for rank, node in enumerate(uneven(*with_torch(code))):
        assert f"loaded {rank}" in node.stdout
        assert "rank 2 on n2 did not reach 'MPI_Init'" in node.stderr


def test_no_rank_finalizes(mpi, uneven):
    # Open MPI aborts if a peer's socket closes while it is still inside the barrier.
    code = """
import glob, time
load_mpi().barrier()
open("past" + os.environ["RANK"], "w").close()
while len(glob.glob("past*")) < 3:
    time.sleep(0.01)
os._exit(0)
"""
    uneven(passing(code))


def skip_old_mpich(family):
    if family == "mpich":
        pytest.skip("in MPI_Finalize, MPICH 4.0 waits for its peers through UCX, not through PMI")


def test_one_rank_of_pytorch_does_not_finalize(mpi, uneven, with_torch):
    skip_old_mpich(mpi)
    code = """
load_mpi(); dist.init_process_group("gloo"); dist.barrier(); dist.destroy_process_group()
if rank == 1: os._exit(0)
"""
    uneven(*with_torch(code))


def test_a_rank_of_pytorch_that_fails_is_not_held_in_finalize(mpi, uneven, with_torch):
    skip_old_mpich(mpi)
    code = """
load_mpi(); dist.init_process_group("gloo"); dist.barrier()
sys.exit(7) if rank == 1 else time.sleep(999)
"""
    assert "First failure: rank 1 " in verdict(uneven(*with_torch(code), status=7))


def test_a_get_after_a_skipped_barrier_waits_for_the_puts(muster):
    Path("client.py").write_text("""
import os, socket, time
env = os.environ
pmi = socket.create_connection(env["PMI_PORT"].split(":")).makefile("rw")
def ask(line):
    print(line, file=pmi, flush=True)
    return pmi.readline()
ask("cmd=initack pmiid=0"); [pmi.readline() for _ in range(3)]
ask("cmd=init pmi_version=1")
store = socket.create_connection((env["MASTER_ADDR"], env["MASTER_PORT"]))
store.sendall(bytes.fromhex("00cef7853c01") + 2 * ((1).to_bytes(8, "little") + b"x"))
if env["RANK"] == "1":
    while not os.path.exists("skipped"): time.sleep(0.01)
    ask("cmd=put key=key value=late")
ask("cmd=barrier_in")
print("cmd=get key=key", file=pmi, flush=True)
open("skipped", "w")
assert pmi.readline() == "cmd=get_result rc=0 value=late\\n"
ask("cmd=finalize")
""")
    two_workers(muster, "client.py")


def test_children_of_ranks_load_mpi_too(mpi, muster):
    code = """
load_mpi()
if len(sys.argv) == 1: subprocess.run([sys.executable, __file__, "child"], check=True)
"""
    job = two_workers(muster, passing(code))
    assert sorted(re.findall(r"loaded (\d)", job.stdout)) == list("0011")
    assert "it was started by a process that uses MPI" in job.stderr
