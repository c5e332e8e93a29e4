"""Imports the user's modules as the script would."""

from __future__ import annotations

import os
import sys


def scripts_folder() -> str | None:
    """What Python puts first on sys.path, once it has started."""
    script = sys.argv[0]
    if getattr(sys.flags, "safe_path", False):
        return None
    if script in ("-c", "-"):
        return ""
    if script == "-m":
        return os.getcwd()
    if os.path.isdir(script) or script.endswith((".zip", ".pyz")):
        return os.path.abspath(script)
    return os.path.dirname(os.path.realpath(script))


class ScriptsPath:
    """A context in which sys.path is as the script will find it."""

    def __enter__(self) -> None:
        self._folder = scripts_folder()
        if self._folder is not None:
            sys.path.insert(0, self._folder)

    def __exit__(self, *_: object) -> None:
        if self._folder is not None and self._folder in sys.path:
            sys.path.remove(self._folder)
        # Folders on sys.path that are missing now may be there when a worker starts.
        for entry, finder in list(sys.path_importer_cache.items()):
            if finder is None:
                del sys.path_importer_cache[entry]


class Preload:
    """One attempt to import the modules.

    The template can stop within only one import, and so that one has to come last. `unfinishable`
    has those in which earlier attempts had to stop, as `name=N,...`, where N counts the modules
    loaded for it by then. The one with the most comes last, and the others are left to the script.
    """

    def __init__(self, modules: list[str], unfinishable: str) -> None:
        pairs = (entry.split("=") for entry in unfinishable.split(",") if entry)
        self._gains = {name: int(gain) for name, gain in pairs}
        self._waiting = [name for name in modules if name not in self._gains]
        if self._gains:
            self._waiting.append(max(self._gains, key=self._gains.__getitem__))
        self._loaded_before = 0
        self.current: str | None = None

    def import_all(self) -> BaseException | None:
        """Returns the error of `current`, if it fails."""
        try:
            with ScriptsPath():
                while self._waiting:
                    self.current = self._waiting.pop(0)
                    self._loaded_before = len(sys.modules)
                    __import__(self.current)
        except BaseException as error:
            return error
        return None

    def stop_in_current(self) -> str | None:
        """Returns `unfinishable` for another attempt, if that would load more than this one has."""
        assert self.current is not None
        waiting, self._waiting = self._waiting, []
        if self.current in self._gains:
            return None
        gain = len(sys.modules) - self._loaded_before
        # A part of an unfinished package cannot be loaded before it in any attempt.
        untried = [
            name
            for name in waiting
            if name not in sys.modules
            and name not in self._gains
            and not name.startswith(f"{self.current}.")
        ]
        if not untried and gain >= max(self._gains.values(), default=0):
            return None
        return ",".join(f"{name}={n}" for name, n in {**self._gains, self.current: gain}.items())

    def left_out(self) -> list[str]:
        return [name for name in self._gains if name not in sys.modules]


class FailedImport:
    """A finder that raises a module's error where a cold worker gets it: at the script's import."""

    def __init__(self, name: str, error: BaseException) -> None:
        self._name = name
        self._error = error

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if f"{self._name}.".startswith(f"{name}."):
            sys.meta_path.remove(self)
            raise self._error
