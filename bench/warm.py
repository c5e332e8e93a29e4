"""8 PyTorch workers: from the start to their first all-reduce, and from a death to the next.

Each job gives one sample of both. The worker that dies gets SIGKILL while its peers wait in a
collective, as they would in training.
"""

import contextlib
import os
import random
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from bench.job import TIMEOUT, Job, Launchers, environment
from bench.measure import against_target, print_row, print_title, ratio

ROUNDS = 3
WORKERS = 8
WARM = "muster --preload torch"

# Reports on a pipe of its own. The last rank holds the others in a barrier until it is killed.
_WORKER = """
import os, signal, sys
import torch
import torch.distributed as dist

# torchrun keeps its store through a restart, where Gloo would find dead workers' addresses.
store, rank, size = next(dist.rendezvous("env://"))
store = dist.PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], store)
dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
total = torch.ones(1)
dist.all_reduce(total)
assert total.item() == dist.get_world_size()
os.write(os.open(sys.argv[1], os.O_WRONLY), b"%d %d\\n" % (dist.get_rank(), os.getpid()))
if dist.get_rank() == dist.get_world_size() - 1:
    signal.pause()
dist.barrier()
"""


def _times_ms(launcher: list[str], python: Path) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "ab") as log:
        Path(folder, "worker.py").write_text(_WORKER)
        os.mkfifo(f"{folder}/reports")
        reports = os.open(f"{folder}/reports", os.O_RDWR)
        job = Job(reports, WORKERS)
        flags = ["--standalone", f"--nproc-per-node={WORKERS}", "--max-restarts=1"]
        command = [*launcher, *flags, f"{folder}/worker.py", f"{folder}/reports"]
        variables = environment(folder) | {"PYTHON_EXEC": str(python), "GLOO_SOCKET_IFNAME": "lo"}
        began = time.perf_counter()
        node = subprocess.Popen(command, env=variables, stdout=log, stderr=log)
        try:
            victim = job.wait_for_workers()[-1]
            start = time.perf_counter() - began
            # A random delay, so that the death falls anywhere in a launcher's polling cycle.
            time.sleep(random.uniform(0.3, 0.6))
            began = time.perf_counter()
            os.kill(victim, signal.SIGKILL)
            job.wait_for_workers()
            restart = time.perf_counter() - began
            if "start cold" in Path(folder, "log").read_text(errors="replace"):
                raise RuntimeError("the workers were not forked from a template")
        except Exception:
            print(Path(folder, "log").read_text(errors="replace"))
            raise
        finally:
            node.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                node.wait(TIMEOUT)
            node.kill()
            os.close(reports)
    return start * 1e3, restart * 1e3


def _print_table(title: str, times: dict[str, list[float]], target: int) -> None:
    print_title(title, ROUNDS)
    for name, values in times.items():
        value, text = ratio(values, times[WARM])
        remark = "" if name == WARM else f"--preload is {text} times faster"
        if name == "torchrun":
            remark += f"; {against_target(str(target), met=value >= target)}"
        print_row(name, values, "ms", remark)


def run(launchers: Launchers) -> None:
    if "torchrun" not in launchers:
        print("\nWithout PyTorch, warm starts are not measured.")
        return
    python = Path(launchers["torchrun"][0]).with_name("python")
    contenders = {
        WARM: [*launchers["muster"], "--preload=torch"],
        "muster": launchers["muster"],
        "torchrun": launchers["torchrun"],
    }
    # One quick job fills the file cache, since all three read the same PyTorch.
    _times_ms(contenders[WARM], python)
    starts: dict[str, list[float]] = {name: [] for name in contenders}
    restarts: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, launcher in contenders.items():
            start, restart = _times_ms(launcher, python)
            starts[name].append(start)
            restarts[name].append(restart)
    _print_table(f"{WORKERS} PyTorch workers, from the start to the first all-reduce", starts, 4)
    _print_table("The same, from a worker's death to the next first all-reduce", restarts, 25)
