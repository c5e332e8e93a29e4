"""A real sshd on each of some hosts, and a client that they all let in."""

import contextlib
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import process, unpacked
from harness.hosts import Host

_SERVER = """\
HostKey {folder}/key
AuthorizedKeysFile {folder}/key.pub
PidFile none
StrictModes no
"""

_CLIENT = """\
IdentityFile {folder}/key
UserKnownHostsFile {folder}/known_hosts
KexAlgorithms curve25519-sha256
"""

_ACCOUNTS = "root:*:0:0::{home}:/bin/sh\nsshd:*:100:65534::/run/sshd:/bin/false\n"

# sshd insists on its user and its folder. These mounts are the host's own.
_PREPARE = 'mount --bind "$1" /etc/passwd && mount -t tmpfs none /run && mkdir -m 755 /run/sshd'


@dataclass(frozen=True)
class Ssh:
    """`command` is a program named ssh, alone in its folder. Each host has its own home."""

    command: Path
    homes: dict[str, Path]

    def configure(self, lines: str) -> None:
        """Adds to the client's configuration."""
        with (self.command.parents[1] / "client").open("a") as file:
            file.write(lines + "\n")


@contextlib.contextmanager
def servers(hosts: list[Host], folder: Path) -> Iterator[Ssh]:
    """Runs the servers until the block ends."""
    programs = unpacked.programs("sshd")
    sshd = programs / "sbin/sshd"
    # Newer releases start these, from where they would be installed.
    parts = "".join(
        f"Sshd{part.name.removeprefix('sshd-')}Path {part}\n"
        for part in programs.glob("lib/openssh/sshd-*")
        if part.name in ("sshd-session", "sshd-auth")
    )
    process.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key")
    (folder / "known_hosts").write_text("* " + (folder / "key.pub").read_text())
    (folder / "server").write_text(_SERVER.format(folder=folder) + parts)
    (folder / "client").write_text(_CLIENT.format(folder=folder))
    ssh = Ssh(folder / "bin/ssh", {host.name: folder / "home" / host.name for host in hosts})
    ssh.command.parent.mkdir()
    ssh.command.write_text(f'#!/bin/sh\nexec /usr/bin/ssh -F {folder}/client "$@"\n')
    ssh.command.chmod(0o755)

    daemons = []
    try:
        for host in hosts:
            ssh.homes[host.name].mkdir(parents=True)
            accounts = folder / f"passwd.{host.name}"
            accounts.write_text(_ACCOUNTS.format(home=ssh.homes[host.name]))
            host.run("sh", "-c", _PREPARE, "sh", accounts)
            daemons.append(host.start(sshd, "-D", "-e", "-f", folder / "server"))
        for daemon in daemons:
            daemon.wait_for_output("Server listening")
        yield ssh
    finally:
        for daemon in daemons:
            daemon.signal(signal.SIGTERM)
            daemon.wait()
