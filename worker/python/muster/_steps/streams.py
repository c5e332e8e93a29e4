"""Random streams: the global ones of a process, and generators."""

from __future__ import annotations

import importlib
import random
import sys
from typing import Any

from muster._steps.arrays import is_instance


def get_all() -> dict[str, Any]:
    states: dict[str, Any] = {"python": random.getstate()}
    if numpy_random := sys.modules.get("numpy.random"):
        states["numpy"] = numpy_random.get_state(legacy=False)
    if torch := sys.modules.get("torch"):
        states["torch"] = torch.get_rng_state()
        if torch.cuda.is_initialized():
            states["cuda"] = torch.cuda.get_rng_state()
    return states


def set_all(states: dict[str, Any]) -> None:
    random.setstate(states["python"])
    if "numpy" in states:
        importlib.import_module("numpy.random").set_state(states["numpy"])
    if "torch" in states:
        torch = importlib.import_module("torch")
        torch.set_rng_state(states["torch"])
        if "cuda" in states and torch.cuda.is_available():
            # Otherwise the call is deferred, and then overridden by an earlier manual_seed.
            torch.cuda.init()
            torch.cuda.set_rng_state(states["cuda"])


def is_generator(value: object) -> bool:
    if isinstance(value, random.Random):
        return not isinstance(value, random.SystemRandom)
    return is_instance(value, "torch", "Generator") or any(
        is_instance(value, "numpy.random", name)
        for name in ("Generator", "RandomState", "BitGenerator")
    )


def kind(generator: Any) -> str:
    """Two generators of one kind can take each other's state."""
    if isinstance(generator, random.Random):
        return "random.Random"
    if is_instance(generator, "torch", "Generator"):
        return f"torch.Generator on {generator.device.type}"
    return f"NumPy's {get_state(generator)['bit_generator']}"


def get_state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if is_instance(generator, "torch", "Generator"):
        return generator.get_state()
    if is_instance(generator, "numpy.random", "RandomState"):
        return generator.get_state(legacy=False)
    return getattr(generator, "bit_generator", generator).state


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif hasattr(generator, "set_state"):
        generator.set_state(state)
    else:
        getattr(generator, "bit_generator", generator).state = state
