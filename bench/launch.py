"""The time to start workers that do nothing, and see them finish.

A sample runs from just before the first launcher is started until the last has exited with status
0. The worker is /bin/true. Every launcher gets the same few variables and an empty temporary
folder, on the disk that this benchmark's TMPDIR names. Nodes are started one after the other, the
rendezvous's host first, and nobody waits for it to listen. The home is empty too, so a job of
several nodes also makes the secret.

The round that warms the file cache has workers that note their rank instead, and checks that each
rank ran once.
"""

import functools
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from bench.job import Launchers, and_insecure, node_commands
from bench.measure import print_row, print_title, ratio, share, speedup, take_turns
from bench.processes import seconds_to_finish

# A sample takes milliseconds, so there can be many.
HYDRA_ROUNDS = {8: 201, 128: 41}
TORCHRUN_ROUNDS = 5
NODES_ROUNDS = 3

# From a worker's command to those that start the job.
Contender = Callable[[list[str]], list[list[str]]]


def _run(contender: Contender, worker: list[str], folder: str) -> float:
    with open(f"{folder}/stdout", "wb") as stdout:
        return seconds_to_finish(contender(worker), folder, stdout)


def _time_ms(contender: Contender) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return _run(contender, ["/bin/true"], folder) * 1e3


def _check_ranks(contender: Contender, world_size: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "worker.sh").write_text(f'echo "${{RANK:-$PMI_RANK}}" >>"{folder}/ranks"')
        _run(contender, ["/bin/sh", f"{folder}/worker.sh"], folder)
        ranks = sorted(map(int, Path(folder, "ranks").read_text().split()))
    if ranks != list(range(world_size)):
        raise subprocess.SubprocessError(f"{contender([])[0]} ran the ranks {ranks}")


def _compare(
    title: str, contenders: dict[str, Contender], world_size: int, rounds: int
) -> dict[str, list[float]]:
    print_title(f"{title}, started and finished", rounds)
    check = functools.partial(_check_ranks, world_size=world_size)
    times = take_turns(contenders, _time_ms, rounds, warm_up=check)
    print_row("muster", times["muster"], "ms")
    return times


def _one_node(launcher: list[str], workers: int) -> Contender:
    flags = ["--standalone", f"--nproc-per-node={workers}", "--no-python"]
    return lambda worker: [[*launcher, *flags, *worker]]


def _eight_nodes(launcher: list[str]) -> Contender:
    return lambda worker: node_commands(launcher, 8, 2, worker)


def _against_hydra(muster: list[str], hydra: str, workers: int, rounds: int) -> None:
    contenders = {
        "muster": _one_node(muster, workers),
        "Hydra": lambda worker: [[hydra, "-n", str(workers), *worker]],
    }
    times = _compare(f"{workers} no-op workers on one node", contenders, workers, rounds)
    print_row("MPICH's Hydra", times["Hydra"], "ms", share(times["muster"], times["Hydra"], most=1))


def _against_torchrun(launchers: Launchers) -> None:
    contenders = {name: _one_node(launcher, 8) for name, launcher in launchers.items()}
    times = _compare("8 no-op workers on one node", contenders, 8, TORCHRUN_ROUNDS)
    print_row("torchrun", times["torchrun"], "ms", speedup(times["muster"], times["torchrun"], 150))

    contenders = {name: _eight_nodes(each) for name, each in and_insecure(launchers).items()}
    times = _compare("8 nodes of 2 no-op workers", contenders, 16, NODES_ROUNDS)
    print_row("torchrun", times["torchrun"], "ms", speedup(times["muster"], times["torchrun"], 100))
    insecure = times["muster --insecure"]
    remark = f"{ratio(times['torchrun'], insecure)[1]} times faster"
    print_row("muster --insecure", insecure, "ms", remark)


def run(launchers: Launchers) -> None:
    if hydra := shutil.which("mpiexec.hydra"):
        for workers, rounds in HYDRA_ROUNDS.items():
            _against_hydra(launchers["muster"], hydra, workers, rounds)
    else:
        print("\nmpiexec.hydra is missing, so there is no comparison with it.")
    if "torchrun" in launchers:
        _against_torchrun(launchers)
