"""Makes imports in a fork that is thrown away if one of them turns out to be unfit."""

from __future__ import annotations

import os
import sys
import time

from _muster_warm.auto import effects, modules
from _muster_warm.auto.step import LEARNT, NAMED
from _muster_warm.preload import ScriptsPath, scripts_folder
from _muster_warm.variables import changes_since, snapshot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any, NoReturn

    from _muster_warm.auto.step import Step
    from _muster_warm.variables import VariableWatch
    from _muster_warm.wire import PeerWire

# A failure undoes the whole trial, so it takes no further step after this many seconds.
_DURATION = 0.5


class Trial:
    """Also a finder, which sees every module that a step imports.

    A failure is reported at once, and not raised: the import could catch it.
    """

    def __init__(self, watch: VariableWatch, find_hazard: Callable[[], str | None]) -> None:
        self._watch = watch
        self._find_hazard = find_hazard
        self._first_path = [scripts_folder(), *sys.path]
        self._step: Step | None = None

    def run(self, wire: PeerWire, steps: list[Step], wanted: set[str], unfit: set[str]) -> int:
        """Returns how many of the steps it has dealt with."""
        self._wire, self._wanted, self._unfit = wire, wanted, unfit
        deadline = time.monotonic() + _DURATION
        with ScriptsPath():
            for index, step in enumerate(steps):
                if time.monotonic() > deadline:
                    return index
                if step.kind != LEARNT or self._is_due(step.name):
                    wire.put("begun", index)
                    self._take(step)
        return len(steps)

    def needs_worker(self, why: str) -> None:
        if self._step is not None:
            self._fail(why, _unfinished())

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if (step := self._step) is None or self not in sys.meta_path:
            return None
        spec = modules.ask(sys.meta_path[sys.meta_path.index(self) + 1 :], name, path)
        rival = modules.find_in(step.folders - set(sys.path), name) if path is None else None
        if rival and (spec is None or (rival.has_location and rival.origin != spec.origin)):
            self.needs_worker(f"the script's sys.path has another {name}")
        if spec is None or not modules.is_being_imported(name):
            return spec
        if step.kind != NAMED and (name in self._unfit or self._is_own(name, spec)):
            self.needs_worker(f"it imports {name}")
        if step.kind == LEARNT and name not in self._wanted:
            self._wire.put_last("unwanted", name)
        if not self._is_own(name, spec):
            self._begun.append((name, set(changes_since(self._variables))))
        return spec

    def _is_due(self, name: str) -> bool:
        if name in sys.modules or name in self._unfit:
            return False
        package = name.rpartition(".")[0]
        path = getattr(sys.modules.get(package), "__path__", None)
        if package and path is None:
            return False
        spec = modules.ask(sys.meta_path, name, path)
        return spec is not None and not self._is_own(name, spec)

    def _is_own(self, name: str, spec: ModuleSpec) -> bool:
        """A package may bring a folder of its own, as torch does for the code that it generates."""
        brought = tuple(f"{entry}/" for entry in sys.path if entry not in self._first_path)
        top = getattr(sys.modules.get(name.partition(".")[0]), "__spec__", None) or spec
        return not modules.is_installed(top) and not str(top.origin).startswith(brought)

    def _take(self, step: Step) -> None:
        original = snapshot()
        assigned = self._assign(step)
        self._variables = snapshot()
        self._begun: list[tuple[str, set[bytes]]] = []
        state = (
            effects.shared_state(may_have_seeded=step.may_have_seeded)
            if step.kind == LEARNT
            else {}
        )
        libraries = effects.libraries() if step.unknown else set()
        self._watch.unknown, self._step = step.unknown, step
        try:
            __import__(step.name, fromlist=step.parts)
        except BaseException as error:
            text = str(error).strip().partition("\n")[0][:300]
            self._fail(f"its import failed ({type(error).__name__}: {text})", [])
        self._watch.unknown, self._step = set(), None

        if why := self._find_fault(step, assigned, state, libraries):
            # With `parts`, the fault may lie in one of those.
            self._fail(why, [] if step.parts else [step.name])
        for name in assigned:
            self._watch.assign(name, original.get(name))

    def _find_fault(
        self, step: Step, assigned: set[bytes], state: dict[str, object], libraries: set[bytes]
    ) -> str | None:
        """`state` and `libraries` are from before the step."""
        if hazard := self._find_hazard():
            return f"it {hazard}"
        # The script would set these again, after the import.
        if both := assigned.intersection(changes_since(self._variables)):
            return f"it changes {os.fsdecode(min(both))}, as the script does"
        if state:
            for what, now in effects.shared_state(may_have_seeded=True).items():
                if state.get(what, now) != now:
                    return f"it changes {what}"
        if step.unknown:
            for library in effects.libraries() - libraries:
                if effects.may_read(library, step.unknown):
                    return f"{os.fsdecode(library)} may read a variable of the script's"
        return None

    def _assign(self, step: Step) -> set[bytes]:
        """Sets the variables as the script will have. Returns their names."""
        assigned = set()
        for name, value, is_default in step.assignments:
            if not is_default or not (name in snapshot() or name in self._watch.names):
                self._watch.assign(name, value)
                assigned.add(name)
        return assigned

    def _fail(self, why: str, unfit: list[str]) -> NoReturn:
        self._wire.put_last("unfit", why, unfit, self._begun)


def _unfinished() -> list[str]:
    specs = [(name, _spec_of(module)) for name, module in list(sys.modules.items())]
    return [name for name, spec in specs if getattr(spec, "_initializing", False)]


def _spec_of(module: object) -> object:
    """Without waking a lazy module."""
    try:
        return object.__getattribute__(module, "__spec__")
    except AttributeError:
        return None
