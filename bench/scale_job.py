"""One job's life under the load generator of bench/scale_load, against a real master."""

import contextlib
import json
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.job import environment, free_port

GENERATOR = Path(__file__).resolve().parents[1] / "bazel-bin/bench/scale_load/scale_load"
RANKS_PER_NODE = 8
HEARTBEAT_SECONDS = 5  # muster's default
TIMEOUT = 600
# The generator does the work of thousands of machines, so it gets huge pages. The master does not.
_GENERATOR_MALLOC = "glibc.malloc.hugetlb=1:glibc.malloc.arena_max=1:glibc.malloc.top_pad=16777216"


@dataclass(frozen=True)
class Phase:
    """See scale_load/scenario.h. Times are in seconds, and sizes in bytes."""

    name: str
    began: float
    wall: float
    master_cpu: float
    generator_cpu: float
    peak_memory: int  # the master's, so far
    messages: int  # from the master
    largest_message: int
    dials: int  # so far


@dataclass(frozen=True)
class Life:
    nodes: int
    phases: dict[str, Phase]
    beats: list[tuple[float, float]]  # when the witness sent each, and how long it then waited

    def slowest_beat(self, *names: str) -> float:
        """Of the heartbeats that were under way in these phases, or else in any."""
        phases = [self.phases[name] for name in names or self.phases]
        return max(
            (
                wait
                for sent, wait in self.beats
                if any(sent + wait >= p.began and sent <= p.began + p.wall for p in phases)
            ),
            default=0.0,
        )

    @property
    def peak_memory(self) -> int:
        return max(phase.peak_memory for phase in self.phases.values())


@contextlib.contextmanager
def _started(command: list[str], **options: Any) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def _host_command(muster: str, port: int, nodes: int, beat: int, *, static: bool) -> list[str]:
    place = [
        "--node-rank=0" if static else "--rdzv-backend=c10d",
        f"--rdzv-conf=is_host=1,keep_alive_interval={beat}",
    ]
    return [
        *(muster, "run", *place, f"--rdzv-endpoint=127.0.0.1:{port}", "--bind=127.0.0.1"),
        *("--rdzv-id=scale", f"--nnodes={nodes}", f"--nproc-per-node={RANKS_PER_NODE}"),
        *("--max-restarts=1", "--no-python", "/bin/true"),
    ]


def live(
    muster: str,
    nodes: int,
    *,
    insecure: bool = False,
    standing: bool = False,
    static: bool = False,
    quiet_seconds: int = 0,
    heartbeat_seconds: int = HEARTBEAT_SECONDS,
) -> Life:
    """Runs a job of `nodes`, of which one is the witness, and one hosts the master.

    A standing master takes no node's place. Raises if any node is told anything wrong.
    """
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        variables = environment(folder)
        if not insecure:
            # The load generator reads no secret file, so the secret goes in a variable.
            variables["MUSTER_TOKEN"] = subprocess.check_output(
                [muster, "token"], text=True
            ).strip()
        port = free_port()
        command = _host_command(muster, port, nodes, heartbeat_seconds, static=static)
        if standing:
            command = [
                muster,
                "master",
                f"--listen=127.0.0.1:{port}",
                f"--state-dir={folder}/state",
            ]
        if insecure:
            command.insert(2, "--insecure")
        generator = [str(GENERATOR), f"--port={port}", f"--nodes={nodes}", *["--static"] * static]
        witness_node = 0 if standing else 1

        log = stack.enter_context(open(f"{folder}/log", "w+"))
        master = stack.enter_context(_started(command, env=variables, stderr=log))
        try:
            witness = stack.enter_context(
                _started(
                    [*generator, "--witness", f"--first={witness_node}"],
                    env=variables,
                    stdout=subprocess.PIPE,
                )
            )
            assert witness.stdout is not None
            if witness.stdout.readline() != "joined\n":
                raise RuntimeError("the witness could not join")
            generator += [f"--first={witness_node + 1}", f"--quiet={quiet_seconds}"]
            report = subprocess.check_output(
                [*generator, f"--master-pid={master.pid}"],
                env=variables | {"GLIBC_TUNABLES": _GENERATOR_MALLOC},
                timeout=TIMEOUT,
            )
            beats = witness.communicate(timeout=TIMEOUT)[0].splitlines()
            if standing:
                master.terminate()
            if any(statuses := [master.wait(TIMEOUT), witness.returncode]):
                raise RuntimeError(f"master and witness ended with statuses {statuses}")
        except Exception:
            print(Path(log.name).read_text(errors="replace"))
            raise
    phases = [Phase(**json.loads(line)) for line in report.splitlines()]
    return Life(
        nodes,
        {phase.name: phase for phase in phases},
        [(float(sent), float(wait)) for sent, wait in map(str.split, beats)],
    )
