"""Snapshots for Lightning.

    Trainer(callbacks=[SnapshotCallback("checkpoints")]).fit(model)

A snapshot is taken as a batch starts, when the validation and the epoch's end before it are over.
To resume, Lightning is led to the start of that batch, and all state is restored there.
"""

from __future__ import annotations

import copy
import importlib
import sys
import warnings
from collections.abc import Mapping
from typing import Any

from muster._arguments import Timeout
from muster._errors import InvalidArgumentError
from muster._steps import handle, kinds, loader_processes, streams
from muster._steps.handle import Folder
from muster._steps.session import Session

__all__ = ["SnapshotCallback"]

# Lightning is published under two names, whose classes do not mix.
_OLD_NAME = "pytorch_lightning" in sys.modules and "lightning.pytorch" not in sys.modules
_lightning: Any = importlib.import_module("pytorch_lightning" if _OLD_NAME else "lightning.pytorch")


def _stateful_loaders(trainer: Any) -> list[Any]:
    """The training loaders, if each has a state of its own, and otherwise none."""
    loaders = [loader for _, loader in kinds.leaves(trainer.train_dataloader)]
    return loaders if loaders and all(map(kinds.is_stateful, loaders)) else []


def _end_restart(trainer: Any) -> None:
    """While Lightning thinks that it is restarting, it skips validations and schedulers' steps."""
    fit_loop = trainer.fit_loop
    for loop in (fit_loop, fit_loop.epoch_loop, fit_loop.epoch_loop.val_loop):
        loop.on_iteration_done()


class _Progress:
    """The Trainer's counters, its place in the data, and the state of its callbacks."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self.finished = False
        self.epoch_streams: dict[str, Any] | None = None  # which decide the epoch's shuffle
        self.loader_states: list[Any] = []  # from before the present batch was fetched

    def goal(self) -> list[int | None]:
        return [self._trainer.max_steps, self._trainer.max_epochs]

    def _owners(self) -> dict[str, Any]:
        trainer = self._trainer
        owners = {callback.state_key: callback for callback in trainer.callbacks}
        owners["precision"] = trainer.precision_plugin
        if trainer.datamodule is not None:
            owners["datamodule"] = trainer.datamodule
        return owners

    def state_dict(self) -> dict[str, Any]:
        loops = self._trainer.fit_loop.state_dict()
        loops["state_dict"].pop("combined_loader", None)  # It is a batch ahead.
        return {
            "loops": loops,
            "others": {name: owner.state_dict() for name, owner in self._owners().items()},
            "epoch_streams": self.epoch_streams,
            "loader_states": self.loader_states,
            "finished": self.goal() if self.finished else None,
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.epoch_streams, self.loader_states = saved["epoch_streams"], saved["loader_states"]
        for name, owner in self._owners().items():
            if state := saved["others"].get(name):
                owner.load_state_dict(state)


class SnapshotCallback(_lightning.Callback):  # type: ignore[misc]
    """Does for `Trainer.fit` what `muster.steps` does for a loop, with the same arguments.

    `state` names further objects to save.
    """

    def __init__(
        self,
        folder: Folder,
        *,
        state: Mapping[str, Any] | None = None,
        every: int | None = None,
        checkpoint_interval: Timeout = None,
        keep: int | None = None,
        timeout: Timeout = None,
    ) -> None:
        self._options = handle.options(folder, every, checkpoint_interval, keep, timeout)
        self._extra = {} if state is None else state
        kinds.check_state(self._extra)
        self._session: Session | None = None
        self._saved: Any = None  # until the batch at which it was saved starts again
        self._loaders: list[Any] = []
        self._global_step: int | None = None

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        loader_processes.protect()  # The first epoch's start before the loop opens.

    def on_train_start(self, trainer: Any, module: Any) -> None:
        # Not earlier: Lightning has just installed its own handler for SIGTERM.
        strategies = _lightning.strategies
        if isinstance(trainer.strategy, (strategies.DeepSpeedStrategy, strategies.FSDPStrategy)):
            raise InvalidArgumentError(
                f"SnapshotCallback does not support {type(trainer.strategy).__name__}. Use "
                "Lightning's own checkpoints, or a loop with muster.steps."
            )
        self._progress, self._global_step = _Progress(trainer), None
        session = self._session = Session(self._options)
        saved = session.peek("trainer")
        if saved is None:
            self._adopt(trainer, session)
        elif saved["finished"]:
            self._adopt(trainer, session)
            session.let_streams_run()
            trainer.fit_loop.load_state_dict(saved["loops"])
            _end_restart(trainer)
            if saved["finished"] == self._progress.goal():
                trainer.should_stop = True  # It may have stopped early.
        else:
            self._saved = saved
            if session.saved_world_size != trainer.world_size and not saved["loader_states"]:
                self._rescale(trainer, session.saved_world_size)
            _end_restart(trainer)  # from a ckpt_path, over which the snapshot takes precedence
            self._load_loops(trainer, is_last_batch=False)

    def _batches(self) -> Any:
        return self._saved["loops"]["epoch_loop.batch_progress"]

    def _rescale(self, trainer: Any, saved_world_size: int) -> None:
        """Keeps the share of the epoch that is done, as a rank now has more batches or fewer."""
        current = self._batches()["current"]
        done = current["completed"] * saved_world_size // trainer.world_size
        done = min(done, trainer.num_training_batches - 1)
        done -= done % trainer.accumulate_grad_batches
        current.update(ready=done + 1, started=done, processed=done, completed=done)

    def _load_loops(self, trainer: Any, *, is_last_batch: bool) -> None:
        self._batches()["is_last_batch"] = is_last_batch
        trainer.fit_loop.load_state_dict(self._saved["loops"])

    def _adopt(self, trainer: Any, session: Session) -> None:
        session.adopt(
            {
                "model": trainer.strategy.model,
                "optimizers": list(trainer.optimizers),
                "schedulers": [config.scheduler for config in trainer.lr_scheduler_configs],
                "trainer": self._progress,
                "extra": dict(self._extra),
            }
        )

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        self._loaders = _stateful_loaders(trainer)
        if self._saved is None:
            self._progress.epoch_streams = streams.get_all()
        else:
            self._seek(trainer)

    def _seek(self, trainer: Any) -> None:
        """Makes the next batch the one at which the snapshot was taken."""
        # No hook reaches the iterator, and by itself Lightning would start the data over.
        fetcher: Any = getattr(trainer.fit_loop, "_data_fetcher", None)
        if not hasattr(fetcher, "fetched"):
            warnings.warn(
                "muster cannot set the position in the data with this version of Lightning, so "
                "the rest of this epoch repeats its first batches.",
                stacklevel=1,
            )
            return
        done, states = self._batches()["current"]["completed"], self._saved["loader_states"]
        if states and len(states) == len(self._loaders):
            for loader, state in zip(self._loaders, states):
                loader.load_state_dict(state)
            iter(fetcher)
            if done:
                return
        streams.set_all(self._saved["epoch_streams"])
        if not done:
            _end_restart(trainer)  # Lightning then starts the epoch like any other.
            return
        warnings.filterwarnings("ignore", ".*your dataloader is not resumable")
        if trainer.current_epoch:  # The first epoch's iterator is older than those streams.
            iter(fetcher)
        for _ in range(done):
            next(fetcher, None)
        fetcher.fetched -= done  # Lightning adds the batches that are done.

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, index: int) -> None:
        if self._session is None:
            return
        if self._saved is not None:
            self._adopt(trainer, self._session)
            self._load_loops(trainer, is_last_batch=trainer.is_last_batch)
            _end_restart(trainer)
            self._saved = None
        # Between two steps of the optimizer there are gradients, which no snapshot holds.
        if trainer.global_step != self._global_step:
            self._global_step = trainer.global_step
            self._session.begin_step()

    def on_train_batch_end(self, trainer: Any, *others: Any) -> None:
        if self._loaders and trainer.global_step != self._global_step:
            states = [loader.state_dict() for loader in self._loaders]
            self._progress.loader_states = copy.deepcopy(states)

    def on_train_end(self, trainer: Any, module: Any) -> None:
        session, self._session, self._loaders = self._session, None, []
        if session is None:
            return
        if self._saved is not None:  # The goal has been lowered, so no batch has started.
            self._adopt(trainer, session)
            self._saved = None
        self._progress.finished = True
        session.finish()

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        if self._session:
            self._session.close()
        self._session, self._saved = None, None
