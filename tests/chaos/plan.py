"""The faults that a seed stands for."""

import enum
import random
from dataclasses import dataclass


class Kind(enum.Enum):
    WORKER_KILL = "worker SIGKILL"
    WORKER_EXCEPTION = "worker exception"
    WORKER_HANG = "worker hang"
    NODE_TERM = "node SIGTERM"
    NODE_KILL = "node SIGKILL"
    NODE_FREEZE = "node freeze"
    NETWORK_CUT = "network cut"
    MASTER_LOSS = "loss of the master's node"
    JOB_SUSPENSION = "suspension of the job"


class Moment(enum.Enum):
    TRAINING = "training"
    START_UP = "start-up"  # The new workers are importing PyTorch, or meeting.
    RESTART = "a restart"  # The job has yet to recover from the fault before.


WORKER_CRASHES = (Kind.WORKER_KILL, Kind.WORKER_EXCEPTION)
NODE_FAULTS = (Kind.NODE_TERM, Kind.NODE_KILL, Kind.NODE_FREEZE, Kind.NETWORK_CUT)


@dataclass(frozen=True)
class Fault:
    kind: Kind
    manner: Kind  # For MASTER_LOSS, one of NODE_FAULTS; otherwise `kind`.
    moment: Moment
    delay: float  # Seconds from that moment to the fault.
    victim: int  # An index into those that it could hit, modulo their number.
    outage: float  # Seconds suspended, or without the master where no other node may take over.


def make_plan(count: int, generator: random.Random) -> list[Fault]:
    """Every kind comes once in each nine faults."""
    kinds: list[Kind] = []
    while len(kinds) < count:
        kinds += generator.sample(list(Kind), len(Kind))
    plan: list[Fault] = []
    for kind in kinds[:count]:
        manner = generator.choice(NODE_FAULTS) if kind is Kind.MASTER_LOSS else kind
        may_overlap = plan and plan[-1].kind in WORKER_CRASHES and manner in NODE_FAULTS
        if may_overlap and generator.random() < 0.7:
            moment, longest_delay = Moment.RESTART, 0.02
        elif generator.random() < 0.25:
            moment, longest_delay = Moment.START_UP, 1.5
        else:
            moment, longest_delay = Moment.TRAINING, 0.2
        delay = generator.uniform(0, longest_delay)
        plan.append(
            Fault(kind, manner, moment, delay, generator.randrange(6), generator.uniform(0, 2))
        )
    return plan
