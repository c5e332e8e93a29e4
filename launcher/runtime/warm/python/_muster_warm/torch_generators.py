"""torch's generators.

Only the default one starts from the system's entropy. A new Generator has a constant seed, in a
cold worker too, until its seed() is called. A GPU's is seeded when CUDA starts, which it has not.
"""

from __future__ import annotations

import ctypes
import gc
import sys

from _muster_warm.generators import Library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_CONSTANT_SEED = 67280421310721  # c10::default_rng_seed_val
# All the ways for a generator to get another seed. Old versions lack the last two.
_SEEDING_METHODS = "seed", "manual_seed", "set_state", "clone_state", "__setstate__"


def _set_method(kind: type, name: str, method: object) -> None:
    """Sets a method of a C type, which refuses setattr."""
    gc.get_referents(vars(kind))[0][name] = method
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))


class _WatchedMethod:
    """Hands out the real method, since torch.compile keeps some and compares them later."""

    def __init__(self, method: Any, on_use: Callable[[Any, str], None]) -> None:
        self._method = method
        self._on_use = on_use

    def __get__(self, generator: Any, kind: type | None = None) -> Any:
        # trace_rules looks up every method, and calls none.
        user = sys._getframe(1).f_globals.get("__name__")
        if generator is not None and user != "torch._dynamo.trace_rules":
            self._on_use(generator, self._method.__name__)
        return self._method.__get__(generator, kind)


class TorchGenerators(Library):
    """Notes each generator that is given a state, since the collector does not track them."""

    name = "torch"
    mark = "default_generator"

    def __init__(self, module: Any, needs_worker: Callable[[str], None]) -> None:
        super().__init__(module, needs_worker)
        self._systems_seed = module.default_generator.initial_seed()
        self._noted = {id(module.default_generator): module.default_generator}
        self._unseeded: list[Any] = []
        methods = vars(module.Generator)
        self._methods = {name: methods[name] for name in _SEEDING_METHODS if name in methods}
        for name, method in self._methods.items():
            _set_method(module.Generator, name, _WatchedMethod(method, self._on_use))

    def stop(self) -> None:
        for name, method in self._methods.items():
            _set_method(self._module.Generator, name, method)

    def survey(self, generators: list[Any]) -> None:
        for generator in self._noted.values():
            if generator.initial_seed() == self._systems_seed:
                self._unseeded.append(generator)
                self._note_draws(generator)
            elif generator.initial_seed() != _CONSTANT_SEED:
                self.has_seeded = True
                self.global_is_seeded |= generator is self._module.default_generator
        self._noted.clear()

    def renew(self) -> None:
        if self._unseeded:
            seed = self._unseeded.pop().seed()
            while self._unseeded:
                self._unseeded.pop().manual_seed(seed)

    def _note_draws(self, generator: Any) -> None:
        start = self._methods["manual_seed"](self._module.Generator(), self._systems_seed)
        self.drew_unseeded |= generator.get_state().tolist() != start.get_state().tolist()

    def _on_use(self, generator: Any, method: str) -> None:
        self._noted[id(generator)] = generator
        if method == "manual_seed" and generator.initial_seed() == self._systems_seed:
            self._note_draws(generator)
        # The results of these two go where we cannot follow, as to the GPUs in torch.seed().
        if method == "seed" or (
            method == "clone_state" and generator.initial_seed() == self._systems_seed
        ):
            self._needs_worker(f"torch.Generator.{method} uses a seed from the system")
