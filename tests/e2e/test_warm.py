"""--preload: the template's life, and when workers start cold after all."""

import os
import re
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from harness import live_processes, run, sanitizer, start, wait_until
from test_leftovers import keeper_of
from warm_starts import COLD, WITNESS, idle_template, importers, write

ENV = {"OMP_NUM_THREADS": 1}
REPORT = """
import os, witness
kind = "cold" if witness.PID == os.getpid() else "warm"
os.write(1, f"{kind} {os.environ['MUSTER_GENERATION']}\\n".encode())
"""
# The first generation fails once the file `fail` exists.
FAIL_ONCE = """
import time
while os.environ["MUSTER_GENERATION"] == "1":
    time.sleep(0.01)
    os.path.exists("fail") and exit(3)
"""
# Asks the kernel, since the template would stop at a read from os.environ.
IN_TEMPLATE = "IN_TEMPLATE = b'RANK=' not in open('/proc/self/environ', 'rb').read()\n"
# Holds the template, and no worker, until the file `go` exists.
SLOW = f"""{IN_TEMPLATE}
import time
def load_kernels():
    while not os.path.exists("go") and IN_TEMPLATE:
        time.sleep(0.01)
load_kernels()
"""


def job(muster, *flags, at_import="", then="", env=None):
    write("witness.py", WITNESS + at_import)
    flags = "--nproc-per-node=2", "--preload=witness", *flags
    return start(muster, "run", *flags, write("train.py", REPORT + then), env=ENV | (env or {}))


def why_cold(node):
    assert node.wait() == 0
    assert node.stdout.endswith("cold 1\n" * 2)
    (why,) = re.findall(COLD + "(.*)", node.stderr, re.MULTILINE)
    return why


def test_one_import_serves_all_generations_and_leaves_nothing(muster):
    node = job(muster, "--max-restarts=1", "--preflight=true", then=FAIL_ONCE)
    node.wait_for_output("^warm 1$", count=2)
    Path("fail").touch()
    assert node.wait() == 0
    assert live_processes() == {}
    assert node.stdout == "warm 1\n" * 2 + "warm 2\n" * 2
    assert len(importers()) == 1
    assert os.listdir(tempfile.gettempdir()) == []


def test_real_pytorch_workers_all_reduce_in_each_generation(muster, torch_python):
    script = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.ones(1)
dist.all_reduce(total)
os.write(1, f"sum {total.item()} threads {torch.get_num_threads()}\\n".encode())
dist.barrier()
os._exit(os.environ["MUSTER_GENERATION"] == "1")
"""
    env = {"PYTHON_EXEC": torch_python, "OMP_NUM_THREADS": None}
    node = job(muster, "--max-restarts=1", at_import="import torch", then=script, env=env)
    assert node.wait() == 0
    assert node.stdout.count("warm") == node.stdout.count("sum 2.0 threads 1") == 4
    assert "at import" not in node.stderr


def test_more_workers_than_the_template_may_have_descriptors(muster):
    write("witness.py", WITNESS)
    flags = "--nproc-per-node=70", "--preload=witness", write("train.py", REPORT + "os._exit(0)")
    assert run("prlimit", "--nofile=64:", muster, "run", *flags).stdout == "warm 1\n" * 70


def test_the_import_runs_while_the_job_forms(muster):
    node = job(muster, "--nnodes=2", "--node-rank=1")
    idle_template()
    node.signal(signal.SIGTERM)
    assert node.wait() == 143
    assert live_processes() == {}


def test_what_the_import_prints_shows_once(muster):
    """Guarantee 7."""
    prints = "import sys; print('x' * 200_000); sys.stderr.write('no newline')"
    node = job(muster, "--label", "--redirects=3", "--log-dir=logs", at_import=prints)
    assert node.wait() == 0
    assert node.stdout == f"[testhost:preload] {'x' * 200_000}\n"
    assert node.stderr.rstrip("\n") == "[testhost:preload] no newline"


HAZARDS = {
    "failure": (IN_TEMPLATE + "IN_TEMPLATE and {}[1]", r"importing witness failed \(KeyError: 1\)"),
    "exit": (IN_TEMPLATE + "IN_TEMPLATE and os._exit(5)", "the template exited with status 5"),
    "thread": (
        "import threading as t; t.Thread(target=t.Event().wait, name='feed', daemon=1).start()",
        r"left threads running \(feed\)",
    ),
    "child": ("import subprocess; subprocess.Popen(['sleep', '99'])", "left a child process"),
    "daemon": ("os.system('setsid sleep 99 &')", "left a child process"),
    "socket": ("import socket; pair = socket.socketpair()", r"left socket:\[\d+\] open"),
    "lock": ("import multiprocessing as m; lock = m.Lock()", "mapped shared memory"),
}


@pytest.mark.parametrize(("code", "why"), HAZARDS.values(), ids=HAZARDS)
def test_an_import_that_cannot_be_forked_means_a_cold_start(muster, code, why):
    assert re.search(why, why_cold(job(muster, "--shutdown-timeout=1", at_import=code)))


def test_the_pool_of_openblas_is_no_hazard(muster):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("OpenBLAS starts no thread on one core")
    uses = (
        "import numpy; a = numpy.ones((300, 300)); a @ a; print(len(os.listdir('/proc/self/task')))"
    )
    then = "assert (witness.a @ witness.a)[0, 0] == 300"
    node = job(muster, at_import=uses, then=then, env={"OMP_NUM_THREADS": 2})
    assert (node.wait(), node.stdout) == (0, "2\n" + "warm 1\n" * 2)


@sanitizer.skip("a plain Python cannot load the instrumented double")
def test_the_doubles_runtime_may_be_loaded_but_not_used(muster, double):
    load = "import ctypes; cuda = ctypes.CDLL('libcudart.so.13')\n"
    use = "assert cuda.cudaSetDevice(0) == 0\n"
    node = job(muster, at_import=load, then="cuda = witness.cuda\n" + use, env=double.env)
    assert (node.wait(), node.stdout) == (0, "warm 1\n" * 2)
    assert "left threads running" in why_cold(job(muster, at_import=load + use, env=double.env))


def test_the_driver_may_be_loaded_but_not_initialised(muster):
    """With a mock of the driver, which the double lacks."""
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    driver = """
        static int status = 3;  /* CUDA_ERROR_NOT_INITIALIZED */
        int cuInit(unsigned flags) { return status = 0; }
        int cuDeviceGetCount(int* count) { *count = 1; return status; }
    """
    run("cc", "-shared", "-fPIC", "-olibcuda.so.1", write("driver.c", driver))
    load, env = "import ctypes; cuda = ctypes.CDLL('libcuda.so.1')\n", {"LD_LIBRARY_PATH": "."}
    node = job(muster, at_import=load, env=env)
    assert (node.wait(), node.stdout) == (0, "warm 1\n" * 2)
    assert "initialised CUDA" in why_cold(job(muster, at_import=load + "cuda.cuInit(0)", env=env))


def test_pytorchs_check_through_nvml_keeps_the_start_warm(muster):
    """With a mock that leaves what NVML of driver 580 was seen to leave."""
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    source = """
        #include <pthread.h>
        #include <unistd.h>
        static int ends[2];
        static void* serve(void* unused) { for (;;) pause(); }
        int nvmlInit_v2(void) {
          pthread_t thread;
          return ends[1] ? 0 : pipe(ends) || pthread_create(&thread, 0, serve, 0);
        }
        int nvmlShutdown(void) { return 0; }
    """
    run("cc", "-shared", "-fPIC", "-pthread", "-olibnvidia-ml.so.1", write("nvml.c", source))
    use = "import ctypes, os; ctypes.CDLL('libnvidia-ml.so.1').nvmlInit_v2()\n"
    env = {"LD_LIBRARY_PATH": ".", "PYTORCH_NVML_BASED_CUDA_CHECK": 1}
    node = job(muster, at_import=use, env=env)
    assert (node.wait(), node.stdout) == (0, "warm 1\n" * 2)
    assert "left pipe" in why_cold(job(muster, at_import=use + "ends = os.pipe()", env=env))


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ('exec {} -E "$@"', "did not load muster's sitecustomize"),
        ('{} "$@"; exit', "`exec` Python"),
    ],
    ids=["isolated", "no-exec"],
)
def test_a_python_that_cannot_be_a_template_does_not_run_the_script(muster, line, why):
    Path(write("python", "#!/bin/sh\n" + line.format(sys.executable))).chmod(0o755)
    assert why in why_cold(job(muster, env={"PYTHON_EXEC": "./python"}))
    assert len(importers()) == 2


def test_a_temporary_folder_that_pythonpath_cannot_name(muster):
    Path("a:b").mkdir()
    assert "Set TMPDIR" in why_cold(job(muster, env={"TMPDIR": "a:b"}))


def test_a_missing_python_is_reported_as_without_the_flag(muster):
    node = job(muster, env={"PYTHON_EXEC": "python9"})
    assert node.wait() == 127
    assert "set PYTHON_EXEC" in node.stderr


@pytest.mark.parametrize(
    ("number", "why"),
    [(signal.SIGKILL, "was killed by SIGKILL"), (signal.SIGSTOP, "does not answer")],
    ids=["killed", "frozen"],
)
def test_losing_the_template_spares_the_workers_and_the_next_ones_are_cold(muster, number, why):
    node = job(muster, "--max-restarts=1", "--rdzv-conf=join_timeout=3", then=FAIL_ONCE)
    node.wait_for_output("^warm 1$", count=2)
    os.kill(importers()[0], number)
    Path("fail").touch()
    assert node.wait() == 0
    assert node.stdout == "warm 1\n" * 2 + "cold 2\n" * 2
    assert "exited with status 3" in node.stderr
    assert re.search(f"{COLD}the template {why}", node.stderr, re.MULTILINE)


def test_the_template_ignores_what_a_scheduler_sends_to_every_process(muster):
    node = job(muster, "--max-restarts=1", then=FAIL_ONCE)
    node.wait_for_output("^warm 1$", count=2)
    for name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGTSTP"):
        os.kill(importers()[0], signal.Signals[name])
    Path("fail").touch()
    assert node.wait() == 0
    assert node.stdout.count("warm 2") == 2


def test_a_slow_import_shows_and_has_a_deadline(muster):
    """Guarantee 4."""
    node = job(muster, "--rdzv-conf=join_timeout=1", at_import=SLOW)
    assert why_cold(node) == "importing witness outlasted the join timeout of 1s."
    assert re.search(r"waiting for the template \(pid \d+\) to import witness", node.stderr)


def test_a_hung_import_is_a_hang_with_its_stack_and_the_restart_is_cold(muster):
    node = job(muster, "--hang-timeout=2", "--max-restarts=1", at_import=SLOW)
    assert (node.wait(), node.stdout) == (0, "cold 2\n" * 2)
    assert re.search(COLD + "the import hung", node.stderr, re.MULTILINE)
    if shutil.which("py-spy", path=Path(sys.executable).parent):
        assert re.search(r"Stack of ranks 0-1:\n  load_kernels", node.stderr)


def waiting_job(muster, *flags, at_import=SLOW):
    """Its generation has begun, and its workers wait for the template."""
    node = job(muster, "--log-dir=logs", *flags, at_import=at_import)
    wait_until(lambda: importers() and list(Path("logs").glob("*/attempt_0/1")), "the generation")
    return node


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda s: s.name)
def test_a_stop_signal_does_not_wait_for_the_import(muster, number):
    node = waiting_job(muster, "--shutdown-timeout=999")
    node.signal(number)
    assert (node.wait(), node.stdout) == (128 + number, "")
    assert live_processes() == {}
    assert "Stopped by muster: ranks 0-1" in node.stderr
    assert "cold" not in node.stderr


@pytest.mark.parametrize("victim", ["agent", "keeper"])
@pytest.mark.parametrize("phase", ["importing", "forking", "idle"])
def test_the_template_does_not_outlive_its_job(muster, victim, phase):
    """Guarantee 6."""
    holds = {"importing": SLOW, "forking": HOLD_SECOND_FORK, "idle": ""}
    node = job(muster, at_import=holds[phase], then=FAIL_ONCE)
    if phase == "idle":
        node.wait_for_output("^warm 1$", count=2)
    wait_until(Path("held" if phase == "forking" else "imports").exists, phase)
    os.kill(node.pid if victim == "agent" else keeper_of(node), signal.SIGKILL)
    node.wait()
    wait_until(lambda: not live_processes(), "all processes to end", timeout=15)


# The first fork is the go-between's. This holds it with one blank made, until `go` exists.
HOLD_SECOND_FORK = """
import time
forks = []
def hold():
    forks.append(1)
    while len(forks) == 3 and not os.path.exists("go"):
        open("held", "w").close()
        time.sleep(0.01)
os.register_at_fork(before=hold)
"""


@pytest.mark.parametrize("hold", [SLOW, HOLD_SECOND_FORK], ids=["importing", "forking"])
@pytest.mark.parametrize("cause", ["failure", "lease"])
def test_workers_of_a_generation_that_has_ended_are_never_forked(muster, hold, cause):
    """Guarantees 2 and 3."""
    flags = "--nnodes=2", "--max-restarts=1", "--insecure", "--rdzv-conf=keep_alive_interval=0.5"
    peer = """
        [ $MUSTER_GENERATION = 1 ] || exec touch restarted
        until [ -e fail ]; do sleep 0.01; done; exit 3
    """
    host = start(muster, "run", *flags, "--node-rank=0", "--no-python", "sh", "-c", peer)
    node = waiting_job(muster, *flags, "--node-rank=1", at_import=hold)
    if hold == HOLD_SECOND_FORK:
        wait_until(Path("held").exists, "the fork")
    if cause == "lease":
        host.signal(signal.SIGSTOP)
        node.wait_for_output("lease ran out")
        host.signal(signal.SIGCONT)
    else:
        Path("fail").touch()
    wait_until(Path("restarted").exists, "the second generation")
    Path("go").touch()
    assert (host.wait(), node.wait()) == (0, 0)
    assert node.stdout == "warm 2\n" * 2


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        *(
            ([f"--preload={names}", "train.py"], "names of modules")
            for names in ("", "a,,b", "scikit-learn", "src/model", "model.py", ".a", "1a")
        ),
        (["--preload=os", "--no-python", "python3", "train.py"], "--no-python is given"),
        (["--preload=os", "/bin/true"], "'/bin/true' is no file of Python"),
        (["--preload=os", "train$local_rank.py"], "one script for all workers"),
    ],
    ids=str,
)
def test_bad_input(muster, words, complaint):
    assert complaint in run(muster, "run", *words, status=2).stderr
