"""The goodput benchmark's worker with torch.save, async_save or DLRover's flash checkpoint.

Before its first step, and so off the clock, a job times a few saves. It then saves at Daly's
interval for that pause and the time between kills, but no faster than a save is written. Each
saver imports its own library, so that no restart pays for another's.
"""

import itertools
import math
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any, Protocol

import torch  # type: ignore[import-not-found]
import torch.distributed as dist  # type: ignore[import-not-found]

from bench.goodput_training import STEP_SECONDS, Training, report

_FOLDER = Path("checkpoints")
_INTERVAL = Path("interval")
_TRIAL_SAVES = 4  # the first touches new memory, and does not count
_DLROVER_DISK_SECONDS = 30


class Saver(Protocol):
    def save(self, done: int) -> None: ...

    def wait(self) -> None:
        """Until a restart would find the last save."""

    def restore(self) -> int:
        """Loads the newest whole save, and returns how many steps it had done."""


class TorchSave:
    """Rank 0 writes a file and renames it. It spares itself the fsync."""

    def __init__(self, training: Training) -> None:
        self._training = training

    def save(self, done: int) -> None:
        if dist.get_rank() == 0:
            torch.save(self._training.tensors(), _FOLDER / "partial")
            # Only the trials repeat a name. ext4 would flush a file that replaces another.
            (_FOLDER / f"{done}.pt").unlink(missing_ok=True)
            (_FOLDER / "partial").rename(_FOLDER / f"{done}.pt")
            for path in _FOLDER.glob("*.pt"):
                if int(path.stem) < done:
                    path.unlink()

    def wait(self) -> None:
        pass

    def restore(self) -> int:
        done = max(int(path.stem) for path in _FOLDER.glob("*.pt"))
        self._training.load(torch.load(_FOLDER / f"{done}.pt", mmap=True))
        return done


class AsyncSave:
    """Both ranks write a half in the background. A save is whole once it has its metadata."""

    def __init__(self, training: Training) -> None:
        import torch.distributed.checkpoint as dcp  # type: ignore[import-not-found]

        self._dcp = dcp
        self._training = training
        self._writing: Any = None
        # The writer's collectives must not mix with those of the steps.
        self._group = dist.new_group(backend="gloo")
        # One stager for all saves reuses its memory. Its options are for GPUs.
        options = dcp.staging.StagingOptions(
            use_pinned_memory=False,
            use_shared_memory=False,
            use_async_staging=False,
            use_non_blocking_copy=False,
        )
        self._stager = dcp.staging.DefaultStager(options)

    def save(self, done: int) -> None:
        self.wait()
        self._writing = self._dcp.async_save(
            self._training.tensors(),
            checkpoint_id=_FOLDER / str(done),
            process_group=self._group,
            async_stager=self._stager,
        )
        if dist.get_rank() == 0:
            self._writing.add_done_callback(lambda _: self._remove_older())

    def _newest(self) -> int:
        return max(int(path.parent.name) for path in _FOLDER.glob("*/.metadata"))

    def _remove_older(self) -> None:
        newest = self._newest()
        for path in _FOLDER.iterdir():
            if int(path.name) < newest:
                shutil.rmtree(path)

    def wait(self) -> None:
        if self._writing:
            self._writing.result()

    def restore(self) -> int:
        done = self._newest()
        self._dcp.load(self._training.tensors(), checkpoint_id=_FOLDER / str(done))
        return done


class FlashCheckpoint:
    """Saves to the agent's memory, and at times to disk: a kill in mid-copy spoils the memory."""

    def __init__(self, training: Training) -> None:
        from dlrover.trainer.torch.flash_checkpoint import ddp  # type: ignore[import-not-found]

        self._training = training
        self._places = ddp.StorageType
        self._checkpointer = ddp.DdpCheckpointer(str(_FOLDER.absolute()))
        self._disk_period = -1

    def save(self, done: int) -> None:
        period = int(done * STEP_SECONDS / _DLROVER_DISK_SECONDS)
        to_disk = done > 0 and period > self._disk_period
        if to_disk:
            self._disk_period = period
        place = self._places.DISK if to_disk else self._places.MEMORY
        state = {"done": done, **self._training.tensors()}
        # It takes step 0 for no checkpoint.
        self._checkpointer.save_checkpoint(done + 1, state, storage_type=place)

    def wait(self) -> None:
        pass

    def restore(self) -> int:
        saved = self._checkpointer.load_checkpoint()
        if not saved:
            self._training.fill()
            return 0
        self._training.load(saved)
        done = int(saved["done"])
        self._disk_period = int(done * STEP_SECONDS / _DLROVER_DISK_SECONDS)
        return done


_SAVERS: dict[str, Callable[[Training], Saver]] = {
    "save": TorchSave,
    "async": AsyncSave,
    "dlrover": FlashCheckpoint,
}


def _choose_interval(saver: Saver, kill_period: float) -> int:
    pauses, writes = [], []
    for _ in range(_TRIAL_SAVES):
        dist.barrier()
        began = time.perf_counter()
        saver.save(0)
        pauses.append(time.perf_counter() - began)
        saver.wait()
        writes.append(time.perf_counter() - began)
    slowest = torch.tensor([median(pauses[1:]), median(writes[1:])])
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    pause, write = slowest.tolist()
    seconds = max(math.sqrt(2 * pause * kill_period) - pause, write - pause)
    interval: int = math.ceil(seconds / STEP_SECONDS)
    if dist.get_rank() == 0:
        _INTERVAL.write_text(str(interval))
        times = f"pause {pause * 1e3:.0f} ms, whole after {write * 1e3:.0f} ms"
        report("remark", text=f"saves every {interval} steps ({times})")
    dist.barrier()
    return interval


def main() -> None:
    name, kill_period = sys.argv[1:]
    dist.init_process_group("gloo")
    _FOLDER.mkdir(exist_ok=True)
    training = Training()
    saver = _SAVERS[name](training)
    if _INTERVAL.exists():
        start, interval = saver.restore(), int(_INTERVAL.read_text())
    else:
        training.fill()
        start, interval = 0, _choose_interval(saver, float(kill_period))
    training.check_resume(start)
    for number in itertools.count(start):
        training.step(number)
        if (number + 1) % interval == 0:
            saver.save(number + 1)


if __name__ == "__main__":
    main()
