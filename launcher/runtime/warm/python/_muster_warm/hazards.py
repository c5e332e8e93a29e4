"""What an import may leave behind that a fork would break, or that workers must not share."""

from __future__ import annotations

import os
import sys
import time

from _muster_warm import linux, nvidia

# jemalloc, which PyArrow brings, does without its thread after a fork.
_HARMLESS_THREADS = {"jemalloc_bg_thd"}
# A thread that has been joined stays in /proc for a moment, and only polling shows it go.
_TIME_FOR_THREADS = 0.5


def find(harmless_threads: set[str]) -> str | None:
    """Completes "importing torch ...", if workers cannot be forked from this process."""
    if nvidia.cuda_is_initialised():
        return "initialised CUDA, which a fork cannot use"
    if names := _lasting_threads(harmless_threads):
        return f"left threads running ({', '.join(sorted(set(names)))}), which a fork would lack"
    if _has_children():
        return "left a child process running, which all workers would share"
    for line in linux.read("maps").decode(errors="replace").splitlines():
        fields = line.split(maxsplit=5)
        if fields[1] == "rw-s" and line.endswith("(deleted)"):
            return (
                f"mapped shared memory, as for a lock, which all workers would share: {fields[5]}"
            )
    return None


def _other_threads(harmless: set[str]) -> list[str]:
    started = sys.modules["threading"].enumerate() if "threading" in sys.modules else []
    names = {str(getattr(thread, "native_id", None)): thread.name for thread in started}
    found = []
    for task in linux.threads() - harmless - {os.readlink("/proc/self")}:
        try:
            name = linux.read(f"task/{task}/comm").decode(errors="replace").strip()
        except OSError:
            continue
        if name not in _HARMLESS_THREADS:
            found.append(names.get(task, name))
    return found


def _lasting_threads(harmless: set[str]) -> list[str]:
    """The threads that do not stop for a fork, as the pool of OpenBLAS does."""
    if not _other_threads(harmless):
        return []
    if (pid := os.fork()) == 0:
        os._exit(0)
    wait_for(pid)
    deadline = time.monotonic() + _TIME_FOR_THREADS
    while (names := _other_threads(harmless)) and time.monotonic() < deadline:
        time.sleep(0.005)
    return names


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def wait_for(pid: int) -> None:
    try:  # noqa: SIM105
        os.waitpid(pid, 0)
    except ChildProcessError:  # The import has set SIGCHLD to be ignored.
        pass


def remove_openmp_files(pid: int) -> None:
    """LLVM's and Intel's OpenMP remove this file at an orderly exit, which a template never has."""
    for suffix in (f"_{os.getuid()}", ""):
        path = f"/dev/shm/__KMP_REGISTERED_LIB_{pid}{suffix}"
        try:  # noqa: SIM105
            os.unlink(path)
        except OSError:
            pass
