"""The ssh front end behind a jump host, and under Ctrl-Z."""

from pathlib import Path

import pytest
from harness import run, ssh, wait_until
from harness.terminal import Terminal
from jobs import processes_on, sh

NAMES = [f"n{number}" for number in range(24)]


@pytest.mark.parametrize("proxy", ["ProxyJump jump", "ProxyCommand {ssh} -W %h:%p jump"])
def test_many_hosts_behind_one_jump_host(muster, network, tmp_path_factory, proxy):
    front, *servers = network.add_hosts("front", "jump", *NAMES)
    with ssh.servers(servers, tmp_path_factory.mktemp("ssh")) as shell:
        shell.configure(f"Host n*\n{proxy.format(ssh=shell.command)}")
        # Hosts that fail must pass their turn on, too.
        hosts = ",".join([NAMES[0], "nowhere[1-9]", *NAMES[1:]])
        job = front.run(
            *(muster, "run", f"--hosts={hosts}", "--nnodes=24:33"),
            *("--rdzv-conf=last_call_timeout=0.1", *sh("hostname")),
            env={"MUSTER_SSH": shell.command},
        )
        assert sorted(job.stdout.split()) == sorted(NAMES)
        wait_until(lambda: all(len(processes_on(host)) == 1 for host in servers), "only sshd")


def test_hosts_without_a_jump_host_log_in_all_at_once(muster):
    # No login ends until all have begun.
    Path("ssh").write_text(f"""#!/bin/sh
case " $* " in *" -G "*) exec /usr/bin/ssh -F none "$@";; esac
touch began.$$
until [ $(ls began.* | wc -l) = {len(NAMES)} ]; do sleep 0.1; done
echo all have begun >&2
""")
    Path("ssh").chmod(0o755)
    job = run(muster, "run", "--hosts=n[0-23]", *sh("true"), env={"MUSTER_SSH": "./ssh"}, status=69)
    assert "all have begun" in job.stderr


@pytest.mark.parametrize("comes_back", [True, False])
def test_ctrl_z_says_what_becomes_of_the_workers(muster, network, tmp_path_factory, comes_back):
    front, *servers = network.add_hosts("front", "a", "b")
    lease = "" if comes_back else "--rdzv-conf=keep_alive_interval=0.5,keep_alive_max_attempt=3"
    worker = "trap 'touch term.$RANK; exit' TERM; echo up; until [ -e done ]; do sleep 0.05; done"
    with ssh.servers(servers, tmp_path_factory.mktemp("ssh")) as shell:
        env = {"PS1": "> ", "HISTFILE": "/dev/null", "MUSTER_SSH": shell.command}
        with front.entered():
            terminal = Terminal("bash", "--norc", "-i", env=env)
        hosts = ",".join(host.address for host in servers)
        terminal.type(f"{muster} run --hosts={hosts} {lease} {' '.join(sh(worker))}\n")
        terminal.wait_for("up$", count=2)
        terminal.type("\x1a")
        limit = "1m" if comes_back else "6s"
        terminal.wait_for(f"^muster: suspended, but the workers go on for up to {limit}.*SIGTERM")
        terminal.wait_for("Stopped")
        if not comes_back:
            wait_until(lambda: len(list(Path().glob("term.*"))) == 2, "SIGTERM", timeout=30)
        terminal.type("touch done; fg; exit\n")
        assert (terminal.process.wait() == 0) == comes_back
        wait_until(lambda: all(len(processes_on(host)) == 1 for host in servers), "only sshd")
