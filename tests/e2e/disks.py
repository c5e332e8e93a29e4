"""Small disks, readers of pipes, and the modes of files."""

import fcntl
import os
import stat
import struct
import termios
import time
from pathlib import Path

from harness import run, wait_until

MB = 1 << 20


def mount_disk(folder, megabytes):
    Path(folder).mkdir()
    run("mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=755", "tmpfs", folder)


def free_bytes(folder):
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize


def fill_disk(folder):
    with open(Path(folder, "filler"), "ab") as filler:
        filler.write(bytes(free_bytes(folder)))


def wait_until_full(pipe):
    def is_full():
        (size,) = struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))
        return size > fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ) // 2

    wait_until(is_full, "a full pipe")


def read_slowly(pipe, size, seconds=7):
    """Takes `size` bytes five times a second, for longer than muster waits for a reader that
    has stopped, and then the rest."""
    data = b""
    for _ in range(5 * seconds):
        data += os.read(pipe.fileno(), size)
        time.sleep(0.2)
    return (data + pipe.read()).decode()


def numbers(last):
    return "".join(f"{n + 1}\n" for n in range(last))


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def open_to_others(*folders):
    """What lies in the folders and gives any right to the group or to others."""
    paths = [path for folder in folders for path in Path(folder).rglob("*")]
    assert paths
    return [path for path in paths if not path.is_symlink() and mode(path) & 0o077]
