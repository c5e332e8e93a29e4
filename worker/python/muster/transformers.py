"""Snapshots for Hugging Face's Trainer.

trainer.train(resume_from_checkpoint=SnapshotCallback("checkpoints").attach(trainer))
"""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Mapping
from typing import Any

from transformers import TrainerCallback, TrainerState  # type: ignore[import-not-found]
from transformers.trainer_callback import ExportableState  # type: ignore[import-not-found]

from muster._arguments import Timeout
from muster._errors import InvalidArgumentError, InvalidStateError
from muster._steps import handle, kinds
from muster._steps.files import Layout
from muster._steps.handle import Folder
from muster._steps.session import Session

__all__ = ["SnapshotCallback"]


class _Progress:
    """The Trainer's counters, and the state of its other callbacks."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self.finished = False

    def goal(self) -> list[float]:
        return [self._trainer.args.max_steps, self._trainer.args.num_train_epochs]

    def _callbacks(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for callback in self._trainer.callback_handler.callbacks:
            if isinstance(callback, ExportableState):
                name = type(callback).__name__
                while name in found:
                    name += "~"
                found[name] = callback
        return found

    def state_dict(self) -> dict[str, Any]:
        callbacks = self._callbacks().items()
        return {
            "state": vars(self._trainer.state),
            "callbacks": {name: each.state().get("attributes", {}) for name, each in callbacks},
            "finished": self.goal() if self.finished else None,
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        # The Trainer has read the rest of its state from the folder that `attach` made.
        self._trainer.state.global_step = saved["state"]["global_step"]
        for name, callback in self._callbacks().items():
            for attribute, value in saved["callbacks"].get(name, {}).items():
                setattr(callback, attribute, value)


class SnapshotCallback(TrainerCallback):  # type: ignore[misc]
    """Does for a Trainer what `muster.steps` does for a loop, with the same arguments.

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
        self._trainer: Any = None
        self._session: Session | None = None
        self._saved_step: int | None = None
        self._was_finished = False
        self._cleanups: list[Any] = []

    def attach(self, trainer: Any) -> str | None:
        """Adds this callback to `trainer`, and returns the value for `resume_from_checkpoint`.

        That is None if nothing is saved. No hook runs before the Trainer has decided where in the
        data to start, and this argument is the only way to tell it.
        """
        if trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled or trainer.model_init:
            raise InvalidArgumentError(
                "SnapshotCallback does not support a Trainer with DeepSpeed, FSDP or model_init. "
                "Use the Trainer's own checkpoints, or a loop with muster.steps."
            )
        if self._session:
            self._session.close()
        # It goes first, so that the others see the restored state, and act on a step only once.
        callbacks = trainer.callback_handler.callbacks
        callbacks[:] = [self, *(each for each in callbacks if each is not self)]
        self._trainer, self._progress = trainer, _Progress(trainer)
        self._session = Session(self._options)
        saved = self._session.peek("trainer")
        self._was_finished = saved is not None and saved["finished"] == self._progress.goal()
        self._saved_step = None
        return None if saved is None else self._write_counters(saved["state"])

    def _write_counters(self, counters: dict[str, Any]) -> str:
        """Makes a checkpoint of the Trainer's with no weights, which come from the snapshot."""
        folder = tempfile.TemporaryDirectory(prefix="muster-trainer-")
        self._cleanups.append(folder.cleanup)
        state = TrainerState()
        for name in vars(state).keys() & counters.keys():
            setattr(state, name, counters[name])
        if self._was_finished:
            # Short of its last epoch's end, the Trainer would do a step before it checks max_steps.
            state.global_step = sys.maxsize**2
        self._saved_step = state.global_step
        state.save_to_json(os.path.join(folder.name, "trainer_state.json"))
        with open(os.path.join(folder.name, "model.safetensors"), "wb") as file:
            file.write(Layout([]).header)
        hook = self._trainer.model.register_load_state_dict_post_hook(
            lambda module, result: result.missing_keys.clear()
        )
        self._cleanups.append(hook.remove)
        return folder.name

    def on_train_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        while self._cleanups:
            self._cleanups.pop()()
        if self._session is None or self._saved_step not in (None, state.global_step):
            if self._session:
                self._session.close()
            raise InvalidStateError(
                "SnapshotCallback cannot resume this Trainer. Start it with "
                "trainer.train(resume_from_checkpoint=callback.attach(trainer))."
            )
        trainer = self._trainer
        entries = {
            "model": trainer.model_wrapped,
            "optimizer": trainer.optimizer,
            "scheduler": trainer.lr_scheduler,
            "trainer": self._progress,
            "extra": dict(self._extra),
        }
        if trainer.accelerator.scaler is not None:
            entries["scaler"] = trainer.accelerator.scaler
        self._session.adopt(entries)

    def on_step_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        # Not on_step_end, which comes before that step's evaluation and its epoch's end.
        if self._session:
            self._session.begin_step()

    def on_log(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        logs = others.get("logs") or {}
        if "train_runtime" not in logs:
            return
        if self._was_finished:
            for name in logs.keys() & {"train_samples_per_second", "train_steps_per_second"}:
                logs[name] = state.log_history[-1][name] = 0.0
        # The summary comes before load_best_model_at_end replaces the last weights.
        self._finish()

    def on_train_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self._finish()

    def _finish(self) -> None:
        session, self._session = self._session, None
        if session:
            self._progress.finished = True
            session.finish()
