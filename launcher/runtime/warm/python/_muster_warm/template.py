"""The life of the template, and of a fork until it is a worker.

launcher/runtime/process/template_process.h has the keeper's side.
"""

from __future__ import annotations

import _thread
import os
import site
import sys

from _muster_warm import hazards, linux
from _muster_warm.auto.children import Child
from _muster_warm.auto.coordinator import Coordinator
from _muster_warm.auto.reports import Reporter
from _muster_warm.auto.stage import Stage
from _muster_warm.auto.trial import Trial
from _muster_warm.descriptors import Descriptors
from _muster_warm.nvidia import NvmlRemains
from _muster_warm.preload import FailedImport, Preload, ScriptsPath, scripts_folder
from _muster_warm.seeds import Seeds
from _muster_warm.variables import VariableWatch
from _muster_warm.wire import CONTROL_FD, PeerWire, Wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable, Iterable
    from typing import NoReturn
else:
    import _signal as signal

_AUTO = "auto"


class Template:
    """Takes what this process was started with, and its variables without muster's hook.

    Workers are forked after the import, or from within it, at the first step whose result depends
    on the worker. Each then goes on with the import from that step.
    """

    def __init__(
        self,
        command: list[bytes],
        first_variables: dict[bytes, bytes],
        variables: dict[bytes, bytes],
    ) -> None:
        self._command = command
        self._variables = variables
        self._first_variables = first_variables
        self._control = Wire(CONTROL_FD)
        keeper, modules, unfinishable, names, *self._arguments = self._control.receive()
        self._keeper, self._modules = int(keeper), modules.decode()
        self._preload = Preload(self._modules.split(","), unfinishable.decode())
        self._descriptors = Descriptors()
        self._nvml = NvmlRemains()
        self._seeds = Seeds(self._needs_worker)
        self._watch = VariableWatch(set(names.split()), self._needs_worker)
        self._thread = os.getpid(), _thread.get_ident()
        self._folder = os.getcwd()
        self._importing = True
        self._trial: Trial | None = None

    def run(self, customize: Callable[[], Exception | None]) -> Exception | None:
        """Returns only in a worker, with the result of `customize`."""
        if os.getppid() != self._keeper:
            self._refuse("a wrapper starts Python as its child. Make it `exec` Python")
        if sys.flags.dev_mode and sys.hexversion < 0x03090000:
            self._refuse("in development mode, a fork of Python 3.8 crashes at its exit")

        # So that a daemon that the import starts shows up as a child of this process.
        linux.adopt_orphans(wanted=True)
        with self._seeds:
            self._watch.start()
            outcome = customize()
            if site.ENABLE_USER_SITE:
                site.execusercustomize()
            if _AUTO in self._modules.split(","):
                self._run_auto()
                return outcome
            error = self._preload.import_all()
        name = str(self._preload.current)
        if self._importing:
            if error is not None:
                text = str(error).strip().partition("\n")[0][:300]
                self._refuse(f"importing {name} failed ({type(error).__name__}: {text})")
            self._fork_workers()
        elif isinstance(error, KeyboardInterrupt):
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)
        elif error is not None:
            sys.meta_path.insert(0, FailedImport(name, error))
        return outcome

    def _needs_worker(self, step: str) -> None:
        """Called by the import before a step that depends on the worker. Returns only in one."""
        if self._trial is not None:
            return self._trial.needs_worker(step)
        if not self._importing:
            return
        if self._preload.current is None:
            self._refuse(f"{step} while Python starts")
        if self._thread != (os.getpid(), _thread.get_ident()):
            self._refuse(f"{step} at import, in a thread or a child process")
        if (unfinishable := self._preload.stop_in_current()) is not None:
            self._start_again(unfinishable)
        self._fork_workers(
            f"{step} at import, so each worker finishes importing {self._preload.current}."
        )

    def _start_again(self, unfinishable: str) -> None:
        """Half an import cannot be undone, except by a new Python."""
        self._control.send("again", unfinishable)
        hazards.remove_openmp_files(os.getpid())
        os.chdir(self._folder)
        for fd in linux.descriptors() - {0, 1, 2}:
            try:  # noqa: SIM105
                os.set_inheritable(fd, fd == CONTROL_FD)
            except OSError:  # A thread of the import has closed it.
                pass
        os.execve(sys.executable, self._command, self._first_variables)

    def _fork_workers(self, remark: str = "") -> None:
        """Returns only in a worker."""
        self._importing = False
        # Like the keeper, it takes no signal from here on: schedulers send theirs to every process.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        self._watch.stop()
        linux.adopt_orphans(wanted=False)
        if hazard := self._find_hazard() or self._seeds.survey():
            self._refuse(f"importing {self._modules} {hazard}")
        self._report(remark)
        process_title = linux.ProcessTitle()
        title = [b"muster-template", self._modules.encode()]
        process_title.change(title[0], title, _entries(self._variables))

        self._become_worker(_serve(self._control), process_title, mask)

    def _run_auto(self) -> None:
        """Returns only in a worker. This process becomes the coordinator."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        if hazard := self._find_hazard():
            self._refuse(f"starting Python {hazard}")
        process_title = linux.ProcessTitle()

        def show_as(name: bytes | None) -> None:
            command = [name, self._modules.encode()] if name else None
            process_title.change(name or process_title.name, command, _entries(self._variables))

        coordinator = os.getpid()
        wire, coordinators_end = PeerWire.pair()
        if pid := os.fork():
            wire.close()
            self._coordinate(Child(pid, coordinators_end), show_as)
        os.close(coordinators_end)
        stage = Stage(wire, coordinator, mask)
        self._trial = Trial(self._watch, lambda: self._find_hazard(stage.wire.fileno()))
        # Behind the finder that watches generators, so that both see every import.
        sys.meta_path.insert(1, self._trial)
        stage.run(self._trial, self._keeper, lambda yes: show_as(None if yes else b"muster-stage"))
        self._seal(stage.wire)
        own, batch = _serve_coordinator(stage.wire, self._control)
        self._become_worker(own, process_title, stage.mask)
        sys.meta_path.insert(0, Reporter(batch, scripts_folder()))

    def _coordinate(self, bare: Child, show_as: Callable[[bytes], None]) -> NoReturn:
        self._watch.stop()
        self._seeds.__exit__()
        # The workers show what the compiler has to say about the user's files.
        __import__("warnings").simplefilter("ignore")
        sealed = bare.fork("seal")
        if (answer := sealed.wire.get())[0] != "sealed":
            self._refuse(f"Python's start cannot be shared: {answer[1]}")
        command = [os.fsdecode(word) for word in self._arguments]
        named = [name for name in self._modules.split(",") if name != _AUTO]
        with ScriptsPath():
            Coordinator(self._control, bare, sealed, show_as).run(command, named)

    def _seal(self, wire: PeerWire) -> None:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self._trial]
        self._watch.stop()
        hazards.remove_openmp_files(os.getpid())
        if hazard := self._seeds.survey():
            wire.put_last("unfit", f"it {hazard}", [], [])
        # The seed may come from the time.
        if seeded := self._seeds.seeded_globals():
            wire.put_last("unfit", f"it seeds {' and '.join(seeded)}", [], [])
        self._report("")
        wire.put("sealed")

    def _find_hazard(self, *own_descriptors: int) -> str | None:
        hazards.remove_openmp_files(os.getpid())
        harmless = self._nvml.descriptors.union(own_descriptors)
        return hazards.find(self._nvml.threads) or self._descriptors.survey(harmless)

    def _become_worker(
        self, own: Wire, process_title: linux.ProcessTitle, mask: Iterable[int]
    ) -> None:
        self._seeds.renew()
        self._take_settings(own, process_title)
        if threading := sys.modules.get("threading"):
            threading.main_thread()._native_id = os.getpid()
        # A pending SIGINT's KeyboardInterrupt would count as a failure of Python to start.
        if signal.SIGINT in signal.sigpending():
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _take_settings(self, own: Wire, process_title: linux.ProcessTitle) -> None:
        socket_fd, cpus, count, *rest = own.receive()
        own.close()
        linux.tie_to(self._keeper)
        if cpus:
            os.sched_setaffinity(0, map(int, cpus.split()))
        _take_descriptors(self._descriptors, own.descriptors, int(socket_fd))
        _take_variables(self._variables, rest[int(count) :])
        command = _take_arguments(self._command, self._arguments, rest[: int(count)])
        changed = None if command == self._command else command
        process_title.change(process_title.name, changed, _entries(self._variables))

    def _refuse(self, why: str) -> None:
        hazards.remove_openmp_files(os.getpid())
        self._control.send("cold", why)
        while True:  # The keeper kills us. An exit could reach it before the reason does.
            self._control.receive()

    def _report(self, remark: str) -> None:
        if remark:
            self._control.send("remark", remark)
        if names := ", ".join(self._preload.left_out()):
            self._control.send("remark", f"not preloaded, as it depends on the worker too: {names}")
        if seeded := self._seeds.seeded_globals():
            self._control.send(
                "remark",
                f"warning: a preloaded module seeded {' and '.join(seeded)}, so all workers "
                "draw the same numbers until the script sets a seed.",
            )
        for name, reader in self._watch.readers.items():
            self._control.send("read", name, reader)


def _serve(control: Wire) -> Wire:
    """Forks blanks, which are workers that have no rank yet, whenever the keeper asks.

    Returns only in a blank, with the wire on which it gets its arguments and variables.
    """
    while True:
        control.send("idle")
        if own := _fork_blanks(control, int(control.receive()[0])):
            return own


def _serve_coordinator(wire: PeerWire, control: Wire) -> tuple[Wire, int]:
    """Like `_serve`, and also returns the number of the blank's batch."""
    while True:
        count, batch = wire.get()
        if own := _fork_blanks(control, count):
            wire.close()
            return own, batch
        wire.put()


def _fork_blanks(control: Wire, count: int) -> Wire | None:
    """Returns None here, and in each blank its wire."""
    template = os.getpid()
    # When this intermediate process exits, the blanks become children of the keeper.
    if pid := os.fork():
        hazards.wait_for(pid)
        return None
    linux.tie_to(template)
    all_reported, unreported = os.pipe()
    for _ in range(count):
        if os.fork() == 0:
            os.setsid()
            own, keepers_end = Wire.pair()
            control.send("blank", os.getpid(), fd=keepers_end)
            control.close()
            for fd in (keepers_end, all_reported, unreported):
                os.close(fd)
            return own
    os.close(unreported)
    os.read(all_reported, 1)
    hazards.remove_openmp_files(os.getpid())
    os._exit(0)


def _take_descriptors(descriptors: Descriptors, received: list[int], socket_fd: int) -> None:
    descriptors.take(received[:3])
    if socket_fd and received[3] != socket_fd:
        os.dup2(received[3], socket_fd)
        os.close(received[3])


def _take_variables(variables: dict[bytes, bytes], changes: list[bytes]) -> None:
    for change in changes:
        name, is_set, value = change.partition(b"=")
        if is_set:
            variables[name] = os.environb[name] = value
        else:
            variables.pop(name, None)
            os.environb.pop(name, None)


def _take_arguments(command: list[bytes], given: list[bytes], wanted: list[bytes]) -> list[bytes]:
    """Returns `command` with the words that $local_rank changes. A wrapper may have added some."""
    if wanted == given:
        return command
    given, wanted = given[2:], wanted[2:]
    start = max(at for at in range(len(command)) if command[at : at + len(given)] == given)
    for at, (old, new) in enumerate(zip(given, wanted), start - len(command)):
        for words in (sys.argv, getattr(sys, "orig_argv", [])):
            if len(words) >= -at and words[at] == os.fsdecode(old):
                words[at] = os.fsdecode(new)
    return command[:start] + wanted + command[start + len(given) :]


def _entries(variables: dict[bytes, bytes]) -> list[bytes]:
    return [name + b"=" + value for name, value in sorted(variables.items())]
