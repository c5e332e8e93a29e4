"""Runs one test, with its fixtures, in PID, network, UTS and mount namespaces of its own.

    pytest -> a child that makes the namespaces -> init (pid 1) -> the test

The test's reports come back in a file. When init ends, the kernel kills whatever is left.
"""

import os
import pickle
import signal
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import pytest
from _pytest.runner import runtestprotocol

from harness import linux, process, sanitizer
from harness.hosts import LOCALHOST

HOSTNAME = "testhost"

# Time for processes that are already on their way out when the test ends.
_LEAK_GRACE = 2.0
# Time on top of the test's own timeout, which a blocked test or a fixture can miss.
_TIMEOUT_MARGIN = 30


def run_isolated(item: pytest.Item) -> list[pytest.TestReport]:
    with tempfile.TemporaryDirectory(prefix="e2e-") as scratch:
        result = Path(scratch, "reports")
        os.waitpid(_fork(lambda: _make_namespaces(item, result)), 0)
        if not result.exists():
            return _outcome(item, "failed", "the test crashed, or outlasted its timeout")
        reports: list[pytest.TestReport] = [
            item.config.hook.pytest_report_from_serializable(config=item.config, data=data)
            for data in pickle.loads(result.read_bytes())
        ]
        return reports


def _fork(function: Callable[[], None]) -> int:
    pid = os.fork()
    if pid == 0:
        try:
            linux.die_with_parent()
            function()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    return pid


def _make_namespaces(item: pytest.Item, result: Path) -> None:
    try:
        linux.unshare(linux.NEWPID | linux.NEWNET | linux.NEWUTS | linux.NEWNS)
    except OSError as error:
        _save(item, result, _outcome(item, "skipped", f"cannot make namespaces: {error}"))
        return
    marker = item.get_closest_marker("timeout")
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(int(marker.args[0] if marker else item.config.getini("timeout")) + _TIMEOUT_MARGIN)
    os.waitpid(_fork(lambda: _init(item, result)), 0)


def _init(item: pytest.Item, result: Path) -> None:
    temporary = result.with_name("tmp")
    temporary.mkdir()
    sanitizer.reports = result.with_name("sanitizer")
    sanitizer.reports.mkdir()
    tempfile.tempdir = str(result.parent)
    try:
        linux.mount_proc()
        linux.mount_shared_memory()
        linux.set_up_host(HOSTNAME, f"{LOCALHOST}127.0.0.1 {HOSTNAME}\n")
        if os.path.exists("/etc/resolv.conf"):
            # Nothing listens there, so unknown names fail at once.
            linux.cover_file("/etc/resolv.conf", "nameserver 127.0.0.1\n")
    except OSError as error:
        _save(item, result, _outcome(item, "skipped", f"cannot set up namespaces: {error}"))
        return
    tempfile.tempdir = os.environ["TMPDIR"] = str(temporary)
    os.setsid()  # A signal to our process group must not reach pytest.
    test = _fork(lambda: _save(item, result, _run_test(item)))
    while os.wait()[0] != test:
        pass


def _run_test(item: pytest.Item) -> list[pytest.TestReport]:
    # A shell ignores these in background jobs, and our processes would inherit that.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)
    reports = runtestprotocol(item, log=False)
    if all(report.passed for report in reports) and (problem := _aftermath()):
        call = next(report for report in reports if report.when == "call")
        call.outcome = "failed"
        call.longrepr = problem
    for report in reports:
        if report.failed:
            report.sections += [(f"process {p.pid}", p.transcript()) for p in process.started]
            if text := sanitizer.found():
                report.sections.append(("sanitizer", text))
    return reports


def _aftermath() -> str | None:
    if leaks := _leaks():
        return "processes outlived the test:\n" + "\n".join(
            f"  {pid}: {command}" for pid, command in leaks.items()
        )
    return "the sanitizer has a report" if sanitizer.found() else None


def _leaks() -> dict[int, str]:
    deadline = time.monotonic() + _LEAK_GRACE
    while (left := process.live_processes()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return left


def _outcome(
    item: pytest.Item, outcome: Literal["failed", "skipped"], reason: str
) -> list[pytest.TestReport]:
    """The reports of a test that could not write its own."""
    path, line, _ = item.location
    detail = (path, line or 0, reason) if outcome == "skipped" else reason
    return [
        pytest.TestReport(item.nodeid, item.location, {}, "passed", None, "setup"),
        pytest.TestReport(item.nodeid, item.location, {}, outcome, detail, "call"),
        pytest.TestReport(item.nodeid, item.location, {}, "passed", None, "teardown"),
    ]


def _save(item: pytest.Item, result: Path, reports: list[pytest.TestReport]) -> None:
    serialize = item.config.hook.pytest_report_to_serializable
    result.write_bytes(pickle.dumps([serialize(config=item.config, report=r) for r in reports]))
