"""Plays episodes as one job, under muster or torchrun, and leaves its records in a folder."""

import json
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from bench import diagnosis_plan as plan
from bench.diagnosis_plan import Episode
from bench.job import Launchers, environment

ROOT = Path(__file__).resolve().parents[1]
DOUBLE = ROOT / "bazel-bin/tests/double/lib"


def torch_program(launchers: Launchers, name: str) -> str:
    return str(Path(launchers["torchrun"][0]).absolute().with_name(name))


def play(launchers: Launchers, launcher: str, episodes: list[Episode], folder: Path) -> None:
    """Leaves `journal`, and for each host its output and events, as `n1.log` and `n1.events`."""
    hosts, ranks = episodes[0].hosts, episodes[0].ranks
    flags = [f"--nnodes={hosts}", f"--nproc-per-node={ranks // hosts}"]
    flags += ["--rdzv-backend=c10d", "--rdzv-endpoint=n1", "--rdzv-id=bench"]
    env = {
        "PYTHON_EXEC": torch_program(launchers, "python"),
        "PYTHONPATH": str(ROOT),
        "OMP_NUM_THREADS": "1",
        "PET_SHUTDOWN_TIMEOUT": "2",
    }
    if launcher == "torchrun":
        command = [torch_program(launchers, "torchrun"), *flags]
        env["TORCH_FR_BUFFER_SIZE"] = "2000"
    else:
        command = [
            *launchers[launcher],
            *flags,
            f"--hang-timeout={plan.HANG_TIMEOUT}",
            f"--wait-warning={plan.WAIT_WARNING}",
            f"--max-restarts={3 * len(episodes)}",
            "--max-restart-delay=0.5",
            "--preload=torch,torch._dynamo,torch.distributed.fsdp",
            "--events={host}.events",
        ]
    if any(episode.fault == "gpu" for episode in episodes):
        env |= {"LD_LIBRARY_PATH": str(DOUBLE), "DOUBLE_REPORT_DIR": str(folder)}
    settings = {
        "command": [*command, "-m", "bench.diagnosis_worker"],
        "env": env,
        "torchrun": launcher == "torchrun",
        "episodes": [asdict(episode) for episode in episodes],
    }
    for name in "tmp", "dumps":
        (folder / name).mkdir(parents=True)
    for name in "journal", "n1.events":
        (folder / name).touch()
    (folder / "job.json").write_text(json.dumps(settings))
    # A job that stops short says so, and its remaining episodes show as not played.
    subprocess.run(
        [sys.executable, "-m", "bench.diagnosis_hosts"],
        cwd=folder,
        env=environment(str(folder / "tmp")) | {"PYTHONPATH": f"{ROOT}:{ROOT}/tests/e2e"},
        check=False,
    )
