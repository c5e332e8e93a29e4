"""Runs tests/workers/probe.cc, and reads what it prints. "gpu" means the CPU double."""

import re
from collections.abc import Mapping
from pathlib import Path

from harness import Process, live_processes, run, start, wait_until

# muster_code
INVALID_ARGUMENT, INVALID_STATE, TIMED_OUT, ABORTED, UNAVAILABLE = range(1, 6)

Variables = Mapping[str, object]


def results(process: Process, step: str) -> dict[int, str]:
    """What each rank printed for `step`; the last, if it ran the step again."""
    pattern = rf"^rank (-?\d+) {re.escape(step)}: (.*)$"
    return {int(rank): text for rank, text in re.findall(pattern, process.stdout, re.MULTILINE)}


def error_of(process: Process, step: str, code: int) -> str:
    """The message with which `step` failed in a process of one rank."""
    assert process.wait() == 1
    (text,) = results(process, step).values()
    assert text.startswith(f"error {code}: ")
    return text


def wait_for_agents() -> None:
    wait_until(lambda: not live_processes(), "the own agents to end")


class Probe:
    def __init__(self, program: Path, prefix: Path, double: Variables) -> None:
        self.program = program
        self.muster = prefix / "bin/muster"
        libraries = f"{prefix / 'lib'}:{double['LD_LIBRARY_PATH']}"
        self.env = {**double, "LD_LIBRARY_PATH": libraries, "NCCL_SOCKET_IFNAME": "lo"}

    def launch(
        self, ranks: int, steps: str, *flags: object, env: Variables | None = None, status: int = 0
    ) -> Process:
        """Runs the steps under `muster run`."""
        variables = [f"{name}={value}" for name, value in {**self.env, **(env or {})}.items()]
        return run(
            *(self.muster, "run", "--nproc-per-node", ranks, *flags, "--no-python"),
            *("env", *variables, self.program, "init", *steps.split()),
            status=status,
        )

    def alone(self, steps: str, env: Variables | None = None) -> Process:
        return start(self.program, "init", *steps.split(), env={**self.env, **(env or {})})

    def rank(self, rank: int, size: int, steps: str, env: Variables | None = None) -> Process:
        """Starts one rank with no launcher."""
        placement = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500, "WORLD_SIZE": size}
        gpu = {"CUDA_VISIBLE_DEVICES": rank}
        return self.alone(steps, {**placement, "RANK": rank, **gpu, **(env or {})})

    def ranks(self, size: int, steps: str, env: Variables | None = None) -> list[Process]:
        return [self.rank(rank, size, steps, env) for rank in range(size)]
