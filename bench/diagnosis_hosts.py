"""Runs the job of ./job.json on hosts of its own, breaks its links, and limits each fault's time.

It has its own PID and network namespaces, so nothing that it starts or breaks outlasts it.
"""

import contextlib
import json
import os
import signal
import socket
import sys
import time
from pathlib import Path
from typing import Any

from harness import Host, Network, Process, impairments, linux
from pyroute2 import IPRoute

from bench import diagnosis_plan as plan
from bench.diagnosis_plan import Episode

_POLL_SECONDS = 0.1
# Enough for torchrun too, which takes 30 s to kill a frozen rank.
_FAULT_SECONDS = 70
_MOST_SECONDS_TO_A_FAULT = 400


class Job:
    def __init__(self, settings: Any) -> None:
        self.episodes = [Episode(**fields) for fields in settings["episodes"]]
        self.under_torchrun = settings["torchrun"]
        names = [f"n{number + 1}" for number in range(self.episodes[0].hosts)]
        self.hosts = dict(zip(names, Network().add_hosts(*names), strict=True))
        self.nodes = [self._start(host, settings) for host in self.hosts.values()]

    def _start(self, host: Host, settings: Any) -> Process:
        Path(host.name).mkdir()
        command = [word.replace("{host}", host.name) for word in settings["command"]]
        env = settings["env"] | {"DOUBLE_GPU_FAULTS": Path(host.name).absolute()}
        with open(f"{host.name}.log", "ab") as log:
            return host.start(*command, env=env, stdout=log, stderr=log)

    def _has_ended(self) -> bool:
        return all(node.returncode is not None for node in self.nodes)

    def _await_fault(self, episode: Episode) -> Any:
        deadline = time.monotonic() + _MOST_SECONDS_TO_A_FAULT
        while True:
            is_last_look = self._has_ended() or time.monotonic() > deadline
            for entry in plan.read_lines(Path("journal")):
                if (entry["what"], entry["episode"]) == ("fault", episode.number):
                    return entry
            if is_last_look:
                sys.exit(f"the job did not reach the fault of {episode}")
            time.sleep(_POLL_SECONDS)

    def _await_outcome(self, episode: Episode, fault: Any) -> bool:
        """Returns whether the generation has ended."""
        while time.time() < fault["time"] + _FAULT_SECONDS and not self._has_ended():
            for event in plan.read_lines(Path("n1.events")):
                if event["event"] == "verdict" and plan.time_of(event) > fault["time"]:
                    return True
                is_mark = event["event"] == "ranks_slow" and event["slow"]
                if is_mark and episode.fault == "slow" and plan.time_of(event) > fault["time"]:
                    return False
            time.sleep(_POLL_SECONDS)
        return self._has_ended()

    def play(self, episode: Episode) -> None:
        fault = self._await_fault(episode)
        ends = [self.hosts[name] for name in episode.link]
        if ends:
            impairments.drop(1, *ends)
        has_ended = self._await_outcome(episode, fault)
        if ends:
            with ends[1].entered(), IPRoute() as ip:
                ip.tc("del", "clsact", socket.if_nametoindex("eth0"))
        if not has_ended and not self.under_torchrun:
            plan.note("given up", episode)
            with contextlib.suppress(ProcessLookupError):
                os.kill(fault["pid"], signal.SIGKILL)


def main() -> None:
    linux.die_with_parent()
    linux.unshare(linux.NEWPID | linux.NEWNET | linux.NEWUTS | linux.NEWNS)
    if init := os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(init, 0)[1]))
    linux.die_with_parent()
    linux.mount_proc()
    linux.mount_shared_memory()
    job = Job(json.loads(Path("job.json").read_text()))
    for episode in job.episodes:
        job.play(episode)


if __name__ == "__main__":
    main()
