"""What the probe adds to a step and to a start: MUSTER_PROBE=1 beside MUSTER_PROBE=0.

Wall time is too noisy for both targets, so they are judged by processor time. For a step it is that
of the probe's thread. For a start it is that of the main thread before the script's first line, in
the probe's import hook, and in init_process_group.
"""

import json
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from bench.diagnosis_job import torch_program
from bench.job import TIMEOUT, Launchers, environment
from bench.measure import against_target, print_row, print_title

MOST_OF_A_STEP = 0.005
MOST_START_MS = 5

_STEP_SECONDS = (0.01, 2.0)
_STEPPING_SECONDS = 24
_WARM_ROUNDS = 15
_COLD_ROUNDS = 5
_WORKER = str(Path(__file__).with_name("diagnosis_cost_worker.py"))

Figures = dict[str, float]


def _measure(launchers: Launchers, probe: int, rounds: int, *words: str) -> list[Figures]:
    flags = f"--max-restarts={rounds - 1}", "--max-restart-delay=0.1"
    with tempfile.TemporaryDirectory() as folder:
        env = environment(folder) | {
            "PYTHON_EXEC": torch_program(launchers, "python"),
            "GLOO_SOCKET_IFNAME": "lo",
            "MUSTER_PROBE": str(probe),
        }
        result = subprocess.run(
            [*launchers["muster"], *flags, *words],
            env=env,
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
            check=False,
        )
    figures = [json.loads(line) for line in result.stdout.splitlines()]
    if len(figures) != rounds:
        raise RuntimeError(f"{len(figures)} of {rounds} rounds ran:\n{result.stderr}")
    return figures


def _steps(launchers: Launchers) -> None:
    print(f"\nThe probe's cost in DDP steps ({_STEPPING_SECONDS} s each, side by side)", flush=True)
    with ThreadPoolExecutor(2 * len(_STEP_SECONDS)) as pool:
        runs = {
            (step, probe): pool.submit(
                _measure, launchers, probe, 1, _WORKER, str(step), str(_STEPPING_SECONDS)
            )
            for step in _STEP_SECONDS
            for probe in (1, 0)
        }
    for step in _STEP_SECONDS:
        (on,), (off,) = runs[step, 1].result(), runs[step, 0].result()
        verdict = against_target(f"under {MOST_OF_A_STEP:.1%}", met=on["share"] < MOST_OF_A_STEP)
        print(
            f"  {f'steps of {step} s':<26}{on['share'] * 100:>8.3f} % in its thread; {verdict}; "
            f"wall time {on['step'] * 1e3:.2f} ms, and {off['step'] * 1e3:.2f} ms without"
        )


def _start(launchers: Launchers, label: str, rounds: int, *flags: str) -> None:
    print_title(f"The probe's cost in a {label}", rounds)

    def measure(probe: int) -> list[Figures]:
        if "--preload=torch" in flags:
            return _measure(launchers, probe, rounds, *flags, _WORKER)
        # A restart would find the probe compiled already.
        return [_measure(launchers, probe, 1, *flags, _WORKER)[0] for _ in range(rounds)]

    # Side by side, so that both see the same load.
    with ThreadPoolExecutor(2) as pool:
        on, off = pool.map(measure, (1, 0))

    def added(*parts: str) -> list[float]:
        without = median(sum(each[part] for part in parts) for each in off)
        return [1e3 * (sum(each[part] for part in parts) - without) for each in on]

    print_row("before the script", added("before"), "ms")
    print_row("in import torch", added("hook"), "ms")
    wall = f"{median(added('init_wall')):.2f} ms of wall time"
    print_row("in init_process_group", added("init"), "ms", wall)
    total = added("before", "hook", "init")
    verdict = against_target(f"under {MOST_START_MS} ms", met=median(total) < MOST_START_MS)
    print_row("in all", total, "ms", verdict)


def run(launchers: Launchers) -> None:
    _steps(launchers)
    _start(launchers, "warm start", _WARM_ROUNDS, "--preload=torch")
    _start(launchers, "cold start", _COLD_ROUNDS)
    # With this flag the probe also tells the agent of each import.
    _start(launchers, "cold start with --hang-timeout", _COLD_ROUNDS, "--hang-timeout=60")
