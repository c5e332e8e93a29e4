"""How each contender of the goodput benchmark starts its two nodes."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench.goodput_job import TrainingJob

# An optimizer imports torch._dynamo when it is made.
_PRELOAD = "torch,torch._dynamo,muster"
_COMMON = ["--nproc-per-node=1", "--max-restarts=100"]


def _rendezvous(job: TrainingJob, nodes: str, conf: str, *, host: bool) -> list[str]:
    return [
        f"--nnodes={nodes}",
        "--rdzv-backend=c10d",
        f"--rdzv-endpoint=127.0.0.1:{job.port}",
        "--rdzv-id=goodput",
        f"--rdzv-conf=is_host={int(host)}{conf and ','}{conf}",
        "--local-addr=127.0.0.1",
    ]


def add_muster_node(
    job: TrainingJob, *arguments: str, nodes: str = "2", conf: str = "", host: bool = False
) -> None:
    """`arguments` are those of goodput_worker.py, and `conf` is for --rdzv-conf."""
    flags = [
        *_COMMON,
        *_rendezvous(job, nodes, conf, host=host),
        f"--preload={_PRELOAD}",
        f"--events=events-{len(job.nodes)}",
    ]
    job.start_node(
        [job.setup.muster, "run", *flags, "-m", "bench.goodput_worker", *arguments],
        PYTHON_EXEC=job.setup.torchrun.with_name("python"),
    )


def start_muster(job: TrainingJob, *arguments: str, nodes: str = "2", conf: str = "") -> None:
    for host in (True, False):
        add_muster_node(job, *arguments, nodes=nodes, conf=conf, host=host)


def start_without_saving(job: TrainingJob) -> None:
    start_muster(job, "--no-saving")


def _start_torchrun(job: TrainingJob, saver: str, period: float) -> None:
    for host in (True, False):
        flags = [*_COMMON, *_rendezvous(job, "2", "", host=host)]
        # Otherwise the store outlives a restart, and Gloo finds dead workers' addresses in it.
        # The restart count would not do as a prefix of the keys: it can differ between nodes.
        job.start_node(
            [job.setup.torchrun, *flags, "-m", "bench.goodput_savers", saver, period],
            TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1,
        )


def _remove_dlrover_files(name: str) -> None:
    shutil.rmtree(f"/tmp/ckpt_sock/{name}", ignore_errors=True)
    for memory in Path("/dev/shm").glob(f"{name}_*"):
        memory.unlink(missing_ok=True)


def _start_dlrover(job: TrainingJob, period: float) -> None:
    programs = job.setup.peers / "bin"
    master = ["--platform=local", f"--port={job.port}", "--node_num=2", "--job_name=goodput"]
    events = {"DLROVER_EVENT_FILE_DIR": job.folder}
    job.start([programs / "python", "-m", "dlrover.python.master.main", *master], **events)
    worker = ["-m", "bench.goodput_savers", "dlrover", period]
    for node in range(2):
        # Its shared memory and sockets are named after the job, and these nodes share a machine.
        name = f"{job.folder.name}-{node}"
        job.cleanup.callback(_remove_dlrover_files, name)
        job.start_node(
            [programs / "dlrover-run", "--nnodes=2", *_COMMON, *worker],
            DLROVER_MASTER_ADDR=f"127.0.0.1:{job.port}",
            ELASTIC_JOB_NAME=name,
            NODE_ID=node,
            NODE_RANK=node,
            NODE_NUM=2,
            POD_IP="127.0.0.1",
            **events,
        )


def _start_torchft(job: TrainingJob, _period: float) -> None:
    programs = job.setup.peers / "bin"
    address = f"127.0.0.1:{job.port}"
    # With the defaults of 5 s and 60 s, the survivor would wait for much of a restart.
    timeouts = ["--heartbeat_timeout_ms=1000", "--join_timeout_ms=1000"]
    job.start([programs / "torchft_lighthouse", f"--bind={address}", "--min_replicas=1", *timeouts])
    torchrun = [programs / "python", "-m", "torch.distributed.run", "--standalone", *_COMMON]
    for _ in range(2):
        job.start_node(
            [*torchrun, "--local-addr=127.0.0.1", "-m", "bench.goodput_torchft"],
            TORCHFT_LIGHTHOUSE=f"http://{address}",
        )


@dataclass(frozen=True)
class Contender:
    start: Callable[[TrainingJob, float], None]  # is told the seconds between two kills
    needs: str = ""  # an optional package


TORCHRUN = {
    "torchrun, torch.save": Contender(lambda job, period: _start_torchrun(job, "save", period)),
    "torchrun, async_save": Contender(lambda job, period: _start_torchrun(job, "async", period)),
}
ALL = {
    "muster": Contender(lambda job, _: start_muster(job)),
    **TORCHRUN,
    "DLRover": Contender(_start_dlrover, needs="dlrover"),
    "torchft": Contender(_start_torchft, needs="torchft"),
}
