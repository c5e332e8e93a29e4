"""A PyTorch script that knows nothing of muster. Each generation plays the job's next episode."""

import importlib
import json
import os
import pickle
import random
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch  # type: ignore[import-not-found]
import torch.distributed as dist  # type: ignore[import-not-found]

from bench import diagnosis_plan as plan
from bench.diagnosis_plan import PAUSE_SECONDS, STEP_SECONDS, Episode

RANK = int(os.environ["RANK"])
GENERATION = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
JOB = json.loads(Path("job.json").read_text())
WIDTH = 16
# Without muster, only PyTorch's timeout ends a hang, and its default is half an hour.
TORCHRUN_TIMEOUT = timedelta(seconds=10)

_dump_lock = threading.Lock()


def next_episode() -> tuple[Episode, bool]:
    """And whether its stretch is due. After a false alarm, only the fault is."""
    past = {
        (entry["what"], entry["episode"])
        for entry in plan.read_lines(Path("journal"))
        if entry.get("generation", GENERATION) < GENERATION
    }
    for episode in (Episode(**fields) for fields in JOB["episodes"]):
        if ("fault", episode.number) not in past:
            return episode, not JOB["torchrun"] and ("stretch", episode.number) not in past
    sys.exit()


def in_background(action: Callable[[], object]) -> None:
    def repeat() -> None:
        while True:
            action()
            time.sleep(0.25)

    threading.Thread(target=repeat, daemon=True).start()


def dump_flight_recorder() -> None:
    with _dump_lock:
        dump = pickle.loads(torch._C._distributed_c10d._dump_fr_trace())
        # Unlike NCCL, Gloo does not record its groups, and torchfrtrace fails without them.
        dump["pg_config"] = {
            group.group_name: {"desc": group.group_desc, "ranks": str(list(ranks))}
            for group, ranks in list(dist.distributed_c10d._world.pg_group_ranks.items())
            if RANK in ranks
        }
        partial = Path(f"partial_{RANK}")
        partial.write_bytes(pickle.dumps(dump))
        partial.replace(f"dumps/rank_{RANK}")


def import_slowly() -> None:
    """A package of many modules, as from a slow file system."""
    package = Path(f"library_{GENERATION}")
    package.mkdir()
    parts = [f"part_{number}" for number in range(PAUSE_SECONDS * 4)]
    for part in parts:
        (package / f"{part}.py").write_text("import time\ntime.sleep(0.25)\n")
    (package / "__init__.py").write_text(f"from . import {', '.join(parts)}\n")
    sys.path.append(os.getcwd())
    importlib.import_module(package.name)


def evaluate() -> None:
    for batch in range(PAUSE_SECONDS):
        print(f"evaluating batch {batch}", flush=True)
        time.sleep(1)


def save() -> None:
    """Like torch.save to a slow disk, it writes all the time and prints nothing."""
    with open("checkpoint", "wb", buffering=0) as file:
        for _ in range(PAUSE_SECONDS * 10):
            file.write(bytes(1 << 20))
            time.sleep(0.1)


def all_reduce(fault: str, group: Any = None) -> None:
    values = torch.ones(8 if fault == "shape" else 4)
    if fault == "other":
        dist.broadcast(values, group=group, group_src=0)
    elif fault != "skip":
        dist.all_reduce(values, group=group)


class Training:
    def __init__(self, episode: Episode) -> None:
        self.episode = episode
        self.model = torch.nn.Linear(WIDTH, WIDTH)
        if episode.layout == "ddp":
            self.model = torch.nn.parallel.DistributedDataParallel(self.model)
        elif episode.layout == "fsdp2":
            mesh = dist.device_mesh.init_device_mesh("cpu", (episode.ranks,))
            importlib.import_module("torch.distributed.fsdp").fully_shard(self.model, mesh=mesh)
        elif episode.layout == "pairs":
            timeout = TORCHRUN_TIMEOUT if JOB["torchrun"] else None
            self.pair, _ = dist.new_subgroups(2, timeout=timeout)
            columns = [list(range(first, episode.ranks, 2)) for first in (0, 1)]
            self.replicas, _ = dist.new_subgroups_by_enumeration(columns, timeout=timeout)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-3)

    def pipeline_stage(self) -> None:
        inputs, gradient = torch.ones(WIDTH), torch.ones(WIDTH)
        if RANK > 0:
            dist.recv(inputs, RANK - 1)
        outputs = self.model(inputs.requires_grad_())
        if self.episode.ranks > RANK + 1:
            dist.send(outputs.detach(), RANK + 1)
            dist.recv(gradient, RANK + 1)
        outputs.backward(gradient)
        if RANK > 0:
            dist.send(inputs.grad, RANK - 1)

    def step(self, seconds: float, fault: str = "") -> None:
        """Sleeps in place of a GPU's work, and ends with an all-reduce as of metrics."""
        time.sleep(seconds)
        in_pair = self.episode.detail == "pair"
        if self.episode.layout == "pipeline":
            self.pipeline_stage()
        else:
            self.model(torch.ones(WIDTH)).sum().backward()
        if self.episode.layout == "pairs":
            all_reduce(fault if in_pair else "", self.pair)
            dist.all_reduce(self.model.weight.grad, group=self.replicas)
        self.optimizer.step()
        self.optimizer.zero_grad()
        all_reduce("" if in_pair else fault)
        if RANK == 0:
            print("step", flush=True)


def play_stretch(training: Training, episode: Episode) -> None:
    chance = random.Random(episode.number)  # the same in all ranks
    pause_at = chance.randrange(8, plan.STRETCH_STEPS - 8)
    pause = {"evaluation": evaluate, "save": save}.get(episode.stretch)
    for step in range(plan.STRETCH_STEPS):
        late_rank, factor = chance.randrange(episode.ranks), chance.uniform(1, 3)
        if pause and step == pause_at and episode.busy_rank == RANK:
            pause()
        is_late = episode.stretch == "uneven" and late_rank == RANK
        training.step(STEP_SECONDS * (factor if is_late else 1))


def play_fault(training: Training, episode: Episode) -> None:
    if episode.fault == "logs" and (episode.rank + 1) % episode.ranks == RANK:
        in_background(lambda: print("log", flush=True))
    for _ in range(episode.step):
        training.step(STEP_SECONDS)
    fault = episode.fault if episode.rank == RANK else ""
    if fault:
        host = socket.gethostname()
        plan.note("fault", episode, generation=GENERATION, pid=os.getpid(), host=host)
    if fault in ("stuck", "logs"):
        threading.Event().wait()
    elif fault == "frozen":
        signal.raise_signal(signal.SIGSTOP)
    elif fault == "exit":
        sys.exit()
    elif fault == "gpu":
        Path(host, "0").write_text(episode.detail + "\n")
        raise RuntimeError("CUDA error: unspecified launch failure")
    seconds = STEP_SECONDS * (3 if fault == "slow" else 1)
    training.step(seconds, fault)
    while True:
        training.step(seconds)


def main() -> None:
    episode, with_stretch = next_episode()
    if with_stretch and RANK == 0:
        plan.note("stretch", episode, generation=GENERATION)
    if with_stretch and episode.stretch == "import" and episode.busy_rank == RANK:
        import_slowly()
    dist.init_process_group("gloo", timeout=TORCHRUN_TIMEOUT if JOB["torchrun"] else None)
    training = Training(episode)
    if JOB["torchrun"]:
        in_background(dump_flight_recorder)
    if with_stretch:
        play_stretch(training, episode)
    play_fault(training, episode)


if __name__ == "__main__":
    if JOB["torchrun"]:
        try:
            # With `record`, torchrun orders the failures by their own times.
            errors = importlib.import_module("torch.distributed.elastic.multiprocessing.errors")
            errors.record(main)()
        finally:
            dump_flight_recorder()
            _dump_lock.acquire()  # A thread inside PyTorch would abort the exit.
    else:
        main()
