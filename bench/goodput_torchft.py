"""The goodput benchmark's worker with torchft, where each node is a replica under its own torchrun.

The survivor of a kill trains on alone, and such a step counts as half. The restarted worker gets
the survivor's state. Nothing is ever written to disk.
"""

import os
import time
from datetime import timedelta
from pathlib import Path

import torchft  # type: ignore[import-not-found]

from bench.goodput_training import NODE, Training, report

_TIMEOUT = timedelta(seconds=30)


def _start_together() -> None:
    Path(f"ready-{NODE}").touch()
    while not Path(f"ready-{1 - NODE}").exists():
        time.sleep(0.01)


def main() -> None:
    training = Training()
    is_restart = os.environ["TORCHELASTIC_RESTART_COUNT"] != "0"
    if not is_restart:
        training.fill()
    manager = torchft.Manager(
        pg=torchft.ProcessGroupGloo(timeout=_TIMEOUT),
        load_state_dict=training.load,
        state_dict=training.tensors,
        min_replica_size=1,
        replica_id=f"node{NODE}",
        hostname="127.0.0.1",
        timeout=_TIMEOUT,
        init_sync=False,
    )
    if not is_restart:
        _start_together()
        if NODE == 0:
            report("remark", text="a step of one node counts as half")
    expected = None
    while True:
        began = time.monotonic()
        manager.start_quorum()
        gradient = training.gradient(manager.current_step())
        manager.allreduce(gradient).wait()
        if not manager.should_commit():
            continue
        number, ranks = manager.current_step() - 1, manager.num_participants()
        if number != expected:
            training.check_resume(number)
        expected = number + 1
        training.apply(gradient, number, began, ranks, (manager.batches_committed() - ranks) / 2)


if __name__ == "__main__":
    main()
