"""Gives each worker random streams of its own, except where the import chose a seed.

Each library has a file that watches how its generators get their state during the import.
"""

from __future__ import annotations

import gc
import os
import sys
from itertools import compress

from _muster_warm.generators import Library, UnknownOriginError
from _muster_warm.numpy_generators import NumpyGenerators, NumpyGlobalSeed
from _muster_warm.python_generators import PythonGenerators
from _muster_warm.torch_generators import TorchGenerators

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# Each makes a key at import, which `renew` replaces.
_KEY_HOLDERS = ("multiprocessing.process", "multiprocess.process")
# Parts of torch and transformers take a UUID at import, as a name.
_MAY_SHARE_ENTROPY = {*_KEY_HOLDERS, "uuid", NumpyGenerators.__module__}


class _Urandom:
    """Stands in for os.urandom. A function would turn into a method where a class keeps it."""

    def __init__(self, needs_worker: Callable[[str], None]) -> None:
        self.real = os.urandom
        self._needs_worker = needs_worker

    def __call__(self, size: int) -> bytes:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__") in ("random", "secrets"):
            frame = frame.f_back
        if (caller := frame.f_globals.get("__name__", "a module")) not in _MAY_SHARE_ENTROPY:
            self._needs_worker(f"{caller} takes random bytes from the system")
        return self.real(size)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.real, "__call__")


class Seeds:
    """A context for the import, during which it is a finder that only watches."""

    def __init__(self, needs_worker: Callable[[str], None]) -> None:
        self._unloaded: dict[str, type[Library]] = {
            "random": PythonGenerators,
            "numpy.random.bit_generator": NumpyGenerators,
            "numpy.random": NumpyGlobalSeed,
            "torch": TorchGenerators,
        }
        self._libraries: list[Library] = []
        self._needs_worker = needs_worker
        self._urandom = _Urandom(needs_worker)
        self._frozen_by_python = gc.get_freeze_count()

    def __enter__(self) -> None:
        sys.meta_path.insert(0, self)
        self._replace_urandom(self._urandom.real, self._urandom)
        for name in [name for name in self._unloaded if name in sys.modules]:
            self._on_loaded(name)
        for library in self._libraries:
            library.adopt(self._find(library.types))

    def __exit__(self, *_: object) -> None:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in self._unloaded or self not in sys.meta_path:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                # A loader that has a name serves that module alone.
                if getattr(spec.loader, "name", None) == name:
                    self._watch(name, spec.loader)
                return spec
        return None

    def survey(self) -> str | None:
        """Ends the watch. Completes "importing torch ...", if `renew` cannot do its job."""
        self._replace_urandom(self._urandom, self._urandom.real)
        for library in self._libraries:
            library.stop()
        unwatched = [name for name in self._unloaded if name in sys.modules]
        self._unloaded.clear()
        if unwatched:
            return f"did not let muster see how {unwatched[0]} seeds its generators"
        found = self._find(tuple(kind for library in self._libraries for kind in library.types))
        try:
            for library in self._libraries:
                library.survey([each for each in found if issubclass(type(each), library.types)])
        except UnknownOriginError as error:
            return f"made a {error}, and muster cannot tell whether it has a seed"
        if any(each.drew_unseeded for each in self._libraries) and any(
            each.has_seeded for each in self._libraries
        ):
            return "drew random numbers, and may have seeded a generator with them"
        return None

    def seeded_globals(self) -> list[str]:
        seeded = {library.name for library in self._libraries if library.global_is_seeded}
        return [name for name in ("random", "numpy.random", "torch") if name in seeded]

    def renew(self) -> None:
        """In a worker."""
        for library in self._libraries:
            library.renew()
        for name in _KEY_HOLDERS:
            if hasattr(process := sys.modules.get(name), "_current_process"):
                process.current_process().authkey = os.urandom(32)  # type: ignore[union-attr]

    def _watch(self, name: str, loader: Any) -> None:
        def exec_module(module: ModuleType) -> None:
            del loader.exec_module
            loader.exec_module(module)
            if name in self._unloaded:
                self._on_loaded(name)

        loader.exec_module = exec_module

    def _on_loaded(self, name: str) -> None:
        kind, module = self._unloaded.pop(name), sys.modules[name]
        # A module of the user's may have the same name.
        if hasattr(module, kind.mark):
            self._libraries.append(kind(module, self._needs_worker))

    @staticmethod
    def _replace_urandom(old: object, new: object) -> None:
        for module, name in ((os, "urandom"), (sys.modules.get("random"), "_urandom")):
            if getattr(module, name, None) is old:
                setattr(module, name, new)

    def _find(self, types: tuple[type, ...]) -> list[Any]:
        """All instances, wherever they are held."""
        if not types:
            return []
        frozen = gc.get_freeze_count() > self._frozen_by_python
        if frozen:
            gc.unfreeze()
        objects = gc.get_objects()
        if frozen:
            gc.freeze()
        wanted = {id(kind) for base in types for kind in _with_subclasses(base)}
        # No Python code runs for each object, as torch alone makes over 100,000.
        return list(compress(objects, map(wanted.__contains__, map(id, map(type, objects)))))


def _with_subclasses(base: type) -> list[type]:
    return [base, *(kind for sub in type.__subclasses__(base) for kind in _with_subclasses(sub))]
