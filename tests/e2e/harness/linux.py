"""The namespace calls that Python's standard library lacks."""

import ctypes
import os
import signal
import socket
import tempfile
from pathlib import Path

from harness import links

NEWNS = 0x00020000
NEWUTS = 0x04000000
NEWUSER = 0x10000000
NEWPID = 0x20000000
NEWNET = 0x40000000

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# ./dev names the folders of the tools that it took from conda-forge.
CONDA_PATH = os.environ.get("MUSTER_TEST_PATH")
if CONDA_PATH:
    SYSTEM_PATH += f":{CONDA_PATH}"

_MS_BIND = 0x1000
_MS_REC_PRIVATE = 0x4000 | 0x40000
_MS_NOSUID_NODEV_NOEXEC = 0x2 | 0x4 | 0x8
_PR_SET_PDEATHSIG = 1

_libc = ctypes.CDLL(None, use_errno=True)


def _call(name: str, *args: object) -> None:
    if getattr(_libc, name)(*args) != 0:
        error = ctypes.get_errno()
        raise OSError(error, f"{name}: {os.strerror(error)}")


def unshare(flags: int) -> None:
    """Moves to new namespaces; where that is not permitted, as root of a new user namespace."""
    try:
        _call("unshare", flags)
    except PermissionError:
        uid, gid = os.geteuid(), os.getegid()
        _call("unshare", flags | NEWUSER)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"0 {uid} 1")
        Path("/proc/self/gid_map").write_text(f"0 {gid} 1")
    if flags & NEWNS:
        # Without this, mounts made here could spread to the rest of the machine.
        _call("mount", None, b"/", None, ctypes.c_ulong(_MS_REC_PRIVATE), None)


def setns(fd: int) -> None:
    """Moves the calling thread to the namespace that `fd` refers to."""
    _call("setns", fd, 0)


def die_with_parent() -> None:
    _call("prctl", _PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def mount_proc() -> None:
    _call("mount", b"proc", b"/proc", b"proc", ctypes.c_ulong(_MS_NOSUID_NODEV_NOEXEC), None)


def mount_shared_memory() -> None:
    """OpenMP and MPI name their files there by pid, and every test has the same pids."""
    _call("mount", b"tmpfs", b"/dev/shm", b"tmpfs", ctypes.c_ulong(0), None)


def cover_file(path: str, text: str) -> None:
    """Makes `path` read as `text`, in this mount namespace only."""
    fd, source = tempfile.mkstemp()
    with os.fdopen(fd, "w") as file:
        file.write(text)
    os.chmod(source, 0o644)
    _call("mount", source.encode(), path.encode(), None, ctypes.c_ulong(_MS_BIND), None)


def set_up_host(name: str, etc_hosts: str) -> None:
    """Gives fresh network, UTS and mount namespaces a name, a hosts file and loopback."""
    socket.sethostname(name)
    cover_file("/etc/hosts", etc_hosts)
    links.set_up("lo")
