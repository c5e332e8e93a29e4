"""NumPy's generators. A Generator or RandomState keeps its state in a bit generator."""

from __future__ import annotations

import gc
import sys

from _muster_warm.generators import MAX_DRAWS, Library, UnknownOriginError, twister_follows

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_ENTROPY_BITS = 128


def _plain(state: Any) -> Any:
    """A bit generator's state without arrays, so that == compares it."""
    if isinstance(state, dict):
        return {key: _plain(value) for key, value in state.items()}
    return tuple(state.tolist()) if getattr(state, "ndim", 0) else state


def _follows(bits: Any, start: Any) -> bool:
    """Whether draws lead from the state of `start`, a new bit generator, to that of `bits`."""
    state, origin = _plain(bits.state["state"]), _plain(start.state["state"])
    kind = start.state["bit_generator"]
    if state == origin:
        return True
    if kind == "MT19937":
        return twister_follows(state["key"], origin["key"])
    if kind == "SFC64":  # Its last word counts the draws.
        draws = state["state"][-1] - origin["state"][-1]
        start.random_raw(min(max(draws, 0), MAX_DRAWS), output=False)
        return bool(_plain(start.state["state"]) == state)
    # In the others, the seed sets a part that never changes.
    return any(part in origin and state[part] == origin[part] for part in ("inc", "key"))


def _global() -> Any:
    legacy = getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None)
    return getattr(legacy, "_bit_generator", None)


def _has_drawn(bits: Any, start: Any) -> bool:
    state, origin = _plain(bits.state), _plain(start.state)
    if bits._seed_seq is None:  # RandomState.seed() leaves the position as it was.
        return bool(state["state"]["key"] != origin["state"]["key"])
    return bool(state != origin)


class NumpyGenerators(Library):
    """Notes the numbers that SeedSequence takes from the system when it is given no seed."""

    name = "numpy.random"
    mark = "BitGenerator"

    def __init__(self, module: Any, needs_worker: Callable[[str], None]) -> None:
        super().__init__(module, needs_worker)
        self._randbits = module.randbits
        self._entropies: list[int] = []
        self._kept: list[Any] = []
        self._too_old: list[Any] = []
        self._sequences: list[Any] = []
        self._unseeded: list[tuple[Any, Any]] = []  # each bit generator with its SeedSequence
        self._legacy: list[Any] = []  # the RandomStates on those

        def randbits(count: int) -> int:
            # The bit generator that asks must last until the survey, to show its draws.
            young = gc.get_objects(0) + gc.get_objects(1)
            self._kept += [each for each in young if issubclass(type(each), module.BitGenerator)]
            self._entropies.append(self._randbits(count))
            return self._entropies[-1]

        module.randbits = randbits

    @property
    def types(self) -> tuple[type, ...]:  # type: ignore[override]
        legacy = getattr(sys.modules.get("numpy.random.mtrand"), "RandomState", None)
        return (self._module.BitGenerator, self._module.SeedSequence, *([legacy] if legacy else []))

    def adopt(self, generators: list[Any]) -> None:
        for bits in generators:
            if bits is _global() and bits._seed_seq is not None:
                self._entropies.append(bits._seed_seq.entropy)
            elif isinstance(bits, self._module.BitGenerator):
                self._too_old.append(bits)

    def stop(self) -> None:
        self._module.randbits = self._randbits
        # A seeded one that only we hold, as from SciPy's docstrings, concerns no worker.
        self._kept = [each for each in self._kept if self._is_from_system(each._seed_seq)]

    def survey(self, generators: list[Any]) -> None:
        if self._too_old:
            raise UnknownOriginError(self._too_old[0])
        self._kept.clear()
        self._sequences = [each for each in generators if self._is_from_system(each)]
        for bits in generators:
            if not isinstance(bits, self._module.BitGenerator):
                continue
            try:
                sequence = self._origin(bits)
            except Exception:  # as from a class that NumPy does not bring
                raise UnknownOriginError(bits) from None
            if self._is_from_system(sequence):
                self._unseeded.append((bits, sequence))
                self._sequences.append(sequence)
                self.drew_unseeded |= _has_drawn(bits, type(bits)(sequence))
            else:
                self.has_seeded = True
                self.global_is_seeded |= bits is _global()
        renewed = {id(bits) for bits, _ in self._unseeded}
        self._legacy = [
            each for each in generators if id(getattr(each, "_bit_generator", None)) in renewed
        ]

    def renew(self) -> None:
        # Copies, and the children of one sequence, have the same entropy as before.
        fresh = {old: self._randbits(_ENTROPY_BITS) for old in self._entropies}
        for sequence in self._sequences:
            old = sequence.entropy
            new = fresh.get(old, old) if type(old) is int else [fresh.get(n, n) for n in old]
            self._module.SeedSequence.__init__(sequence, **{**sequence.state, "entropy": new})
        for bits, sequence in self._unseeded:
            bits.state = type(bits)(sequence).state
        for legacy in self._legacy:  # It may hold half of a pair of normal numbers.
            legacy.set_state(legacy._bit_generator.state)
        self._sequences, self._unseeded, self._legacy = [], [], []

    def _is_from_system(self, sequence: Any) -> bool:
        if not isinstance(sequence, self._module.SeedSequence):
            return False
        parts = (
            sequence.entropy if isinstance(sequence.entropy, (list, tuple)) else [sequence.entropy]
        )
        return any(type(part) is int and part in self._entropies for part in parts)

    def _origin(self, bits: Any) -> Any:
        """The SeedSequence that its state follows from, or None after a seed of the legacy kind."""
        own = bits._seed_seq
        if own is not None and _follows(bits, type(bits)(own)):
            return own
        # Its state was assigned, or RandomState.seed() has set it.
        for entropy in self._entropies:
            sequence = self._module.SeedSequence(entropy)
            if _follows(bits, type(bits)(sequence)):
                return sequence
        if own is not None:
            raise UnknownOriginError(bits)
        return None


class NumpyGlobalSeed(Library):
    """Notes draws from the global generator before numpy.random.seed() wipes their trace."""

    name = "numpy.random"
    mark = "seed"

    def __init__(self, module: Any, needs_worker: Callable[[str], None]) -> None:
        super().__init__(module, needs_worker)
        self._real_seed = module.seed

        def seed(seed: Any = None) -> None:
            if (bits := _global())._seed_seq is not None:
                self.drew_unseeded |= _has_drawn(bits, type(bits)(bits._seed_seq))
            self._real_seed(seed)

        self._seed = module.seed = seed

    def stop(self) -> None:
        if self._module.seed is self._seed:
            self._module.seed = self._real_seed
