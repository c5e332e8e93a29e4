"""Trains in muster.steps through seeded faults, and compares with an undisturbed run.

Two jobs run in turn, each on three hosts: DDP on two nodes with a spare, and FSDP2 in an elastic
job under --failover. A seed fixes the faults, but not the machine's timing.
"""

import argparse
import json
import os
import random
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path
from typing import Any

import pytest
from harness import Network, linux, live_processes, process, run, wait_until
from harness.hosts import LOCALHOST
from jobs import Job

from chaos.injector import Injector
from chaos.plan import Fault, Kind, Moment, make_plan

TRAIN = Path(__file__).absolute().with_name("train.py")
SECONDS_PER_STEP = 0.03
FLAGS = ("--max-restarts=100000", "--max-restart-delay=0", "--hang-timeout=4")


def read_steps() -> list[int]:
    return [int(line) for line in Path("steps").read_text().split("\n")[:-1]]


def read_results() -> list[Any]:
    return [json.loads(Path(f"result{rank}.json").read_text()) for rank in (0, 1)]


def worker_command(options: argparse.Namespace, model: str, seconds: float) -> list[object]:
    packages = options.muster.parents[1] / "lib/python"
    return ["env", f"PYTHONPATH={packages}", options.python, TRAIN, model, seconds]


def train_through(
    plan: list[Fault], options: argparse.Namespace, network: Network, model: str
) -> None:
    """Runs one job until it succeeds, in a folder of its own, and then again without faults."""
    failover = model == "fsdp2"
    shape = ("--nnodes=2:3", "--failover") if failover else ("--nnodes=2",)
    print(f"{model} with {' '.join(shape)} on 3 hosts, through {len(plan)} faults:")
    os.makedirs(f"{model}/undisturbed")
    os.chdir(model)
    command = worker_command(options, model, SECONDS_PER_STEP)
    job = Job(options.muster, network, 3, *shape, *FLAGS, command=command)
    job.start(*job.hosts)
    injector = Injector(job, size=3 if failover else 2, failover=failover)
    for number, fault in enumerate(plan, start=1):
        print(f"{number:5}  {fault.kind.value} during {fault.moment.value}: ", end="", flush=True)
        print(injector.inflict(fault), flush=True)
        job.journal.check()
    last = injector.wait_for_workers(training=True)[0]

    Path("last_step.new").write_text(str(read_steps()[-1] + 20))
    Path("last_step.new").replace("last_step")
    job.wait(0)
    wait_until(lambda: not live_processes(), "the job's last process to end", timeout=2)
    assert not Path("violation").exists(), Path("violation").read_text()
    steps, disturbed = read_steps(), read_results()

    os.chdir("undisturbed")
    Path("last_step").write_text(str(steps[-1]))
    command = ["--nproc-per-node=2", "--no-python", *worker_command(options, model, 0)]
    run(options.muster, "run", *command, timeout=600)
    assert read_results() == disturbed, "the weights differ from those of an undisturbed run"
    os.chdir("../..")
    print(
        f"It succeeded in generation {last.generation}, and left no process. Its weights and the "
        f"losses of all {steps[-1] + 1} steps equal those of an undisturbed run; "
        f"{len(steps) - len(set(steps))} steps were repeated."
    )


def run_chaos(options: argparse.Namespace) -> None:
    began = time.monotonic()
    generator = random.Random(options.seed)
    # A failover takes longer than any other repair, and that job has a worker more.
    elastic = make_plan(options.faults // 3, generator)
    fixed = make_plan(options.faults - len(elastic), generator)
    network = Network()
    train_through(fixed, options, network, "ddp")
    train_through(elastic, options, network, "fsdp2")

    counts = Counter((fault.kind, fault.moment) for fault in fixed + elastic)
    print(f"\n{'':26}{'all':>6}" + "".join(f"{moment.value:>11}" for moment in Moment))
    for kind in Kind:
        row = [counts[kind, moment] for moment in Moment]
        print(f"{kind.value:26}{sum(row):6}" + "".join(f"{count:11}" for count in row))
    print(f"\nSeed {options.seed}: {counts.total()} faults in {time.monotonic() - began:.0f} s.")


def run_as_init(options: argparse.Namespace, folder: Path) -> int:
    """As pid 1 of the new namespaces, whose processes all die with this one."""
    linux.die_with_parent()
    os.chdir(folder)
    os.mkdir("tmp")
    tempfile.tempdir = str(folder / "tmp")
    linux.mount_proc()
    linux.set_up_host("chaos", f"{LOCALHOST}127.0.0.1 chaos\n")
    if os.path.exists("/etc/resolv.conf"):
        linux.cover_file("/etc/resolv.conf", "nameserver 127.0.0.1\n")
    try:
        run_chaos(options)
    except (Exception, pytest.fail.Exception, KeyboardInterrupt):
        traceback.print_exc()
        nodes = [node for node in process.started if node.command[0] == str(options.muster)]
        (folder / "nodes.txt").write_text("\n\n".join(node.transcript() for node in nodes))
        print(f"Processes at that time: {live_processes()}")
        print(f"FAILED with seed {options.seed}. See nodes.txt and the journals in {folder}.")
        return 1
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=200, metavar="N")
    parser.add_argument("--seed", type=int, default=1, metavar="S")
    parser.add_argument("--muster", type=Path, default=Path("bazel-bin/prefix/bin/muster"))
    parser.add_argument("--python", type=Path, required=True, help="one that has PyTorch")
    options = parser.parse_args()
    if options.faults < 1:
        parser.error("--faults must be at least 1")
    options.muster, options.python = options.muster.absolute(), options.python.absolute()
    for program in (options.muster, options.python):
        if not program.exists():
            parser.error(f"{program} is missing; run ./dev setup and ./dev build")

    try:
        linux.unshare(linux.NEWPID | linux.NEWNET | linux.NEWUTS | linux.NEWNS)
    except OSError as error:
        parser.error(f"cannot make namespaces ({error}); run as root, or allow user namespaces")
    folder = Path(tempfile.mkdtemp(prefix="muster-chaos-"))
    if (init := os.fork()) == 0:
        return run_as_init(options, folder)
    if os.waitpid(init, 0)[1] != 0:
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
