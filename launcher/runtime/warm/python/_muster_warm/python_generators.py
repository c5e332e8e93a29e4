"""The generators of `random`: the global one, and instances of Random and its subclasses."""

from __future__ import annotations

import sys

from _muster_warm.generators import Library, UnknownOriginError, twister_follows

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from _muster_warm.generators import Words


class PythonGenerators(Library):
    """Notes the state after each call of seed(), which the constructor calls too."""

    name = "random"
    mark = "Random"

    def __init__(self, module: Any, needs_worker: Callable[[str], None]) -> None:
        super().__init__(module, needs_worker)
        self.types = module.Random.__bases__
        self._state = module.Random.__base__.getstate  # the words, then the position in them
        self._global = module.random.__self__
        self._real_seed = module.Random.seed
        self._watching = True
        self._is_seed: dict[Words, bool] = {}  # for the words after each seed()
        self._latest: dict[int, tuple[Any, Words]] = {}  # a generator and its state then, by id
        self._for_file_names: set[Words] = set()  # tempfile's, whose draws seed nothing
        self._seeded: list[tuple[Any, Any]] = []  # each with its state
        self._unseeded: dict[Words, list[Any]] = {}  # by state, so that copies stay copies
        self.adopt([self._global])

        def seed(generator: Any, a: Any = None, version: int = 2) -> None:
            if self._watching and a is None and type(generator).seed is not seed:
                self._note(generator, is_seed=False)
                needs_worker(f"a {type(generator).__qualname__} seeds itself")
            if self._watching and id(generator) in self._latest:
                self._note_draws(generator, self._latest[id(generator)][1])
            self._real_seed(generator, a, version)
            if self._watching:
                self._note(generator, is_seed=a is not None)
                constructors_caller = sys._getframe(1).f_back
                if (
                    constructors_caller
                    and constructors_caller.f_globals.get("__name__") == "tempfile"
                ):
                    self._for_file_names.add(self._latest[id(generator)][1])

        self._seed = module.Random.seed = seed
        module.seed = self._global.seed

    def adopt(self, generators: list[Any]) -> None:
        for generator in generators:
            self._note(generator, is_seed=False)

    def stop(self) -> None:
        self._watching = False
        if self._module.Random.seed is self._seed:
            self._module.Random.seed = self._real_seed
        if getattr(self._module.seed, "__func__", None) is self._seed:
            self._module.seed = self._global.seed

    def survey(self, generators: list[Any]) -> None:
        for generator in generators:
            if isinstance(generator, self._module.SystemRandom):
                continue
            state = self._state(generator)
            origin = self._origin(generator)
            if self._is_seed[origin]:
                self._seeded.append((generator, self._module.Random.getstate(generator)))
                self.has_seeded = True
                self.global_is_seeded |= generator is self._global
            else:
                self._unseeded.setdefault(state, []).append(generator)
                self._note_draws(generator, origin)
        self._latest.clear()

    def renew(self) -> None:
        # `random` reseeds the global one at every fork.
        for generator, state in self._seeded:
            self._module.Random.setstate(generator, state)
        for first, *copies in self._unseeded.values():
            self._real_seed(first)
            for copy in copies:
                self._module.Random.setstate(copy, self._module.Random.getstate(first))
        self._seeded.clear()
        self._unseeded.clear()

    def _note(self, generator: Any, *, is_seed: bool) -> None:
        words = self._state(generator)[:-1]
        self._is_seed[words] = is_seed
        self._latest[id(generator)] = generator, words

    def _note_draws(self, generator: Any, origin: Words) -> None:
        if not self._is_seed[origin] and origin not in self._for_file_names:
            self.drew_unseeded |= self._state(generator)[:-1] != origin

    def _origin(self, generator: Any) -> Words:
        """The seeded state that the generator's own follows from.

        It is that of its latest seed(), unless setstate() has given it another generator's.
        """
        if id(generator) in self._latest:
            words: Words = self._state(generator)[:-1]
            if words in self._is_seed:
                return words
            for origin in (self._latest[id(generator)][1], *self._is_seed):
                if twister_follows(words, origin):
                    return origin
        raise UnknownOriginError(generator)
