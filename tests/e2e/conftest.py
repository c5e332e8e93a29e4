"""Fixtures of the end-to-end tests, which run the built product as a user would.

    from harness import run, start

    def test_example(muster, network):
        assert run(muster, "run", "--no-python", "echo", "hi").stdout == "hi\\n"

        a, b = network.add_hosts("a", "b")
        job = a.start(muster, "run", "--no-python", "sh", "-c", "echo up; exec sleep 99")
        job.wait_for_output("^up$")
        job.signal(signal.SIGTERM)
        assert job.wait() == 143

Each test runs with its fixtures in namespaces of its own, as root, on a host named `testhost`
that has only loopback. So:

- Pids, /proc, os.kill, sockets and mounts work as usual, and reach nothing but the test.
- Every port is free, and /dev/shm is empty. The working directory is the test's `tmp_path`.
- A process that is left at the end fails the test.
- Fixtures are made anew for each test, whatever their scope.
- A failed test shows the output of all that it started through the harness.
- A test has 120 s, unless `@pytest.mark.timeout(SECONDS)` says otherwise.

harness/process.py has processes and waiting, and harness/hosts.py has hosts.
`./dev test tests/e2e/test_ddp.py -k weights` builds and runs a selection.
"""

import os
import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import probes
import pytest
from harness import Network, Process, isolation, live_processes, sanitizer, start, wait_until

_ROOT = Path(__file__).resolve().parents[2]
_BAZEL_BIN = Path(os.environ.get("MUSTER_BAZEL_BIN") or _ROOT / "bazel-bin")
_PREFIX = Path(os.environ.get("MUSTER_PREFIX") or _BAZEL_BIN / "prefix").absolute()
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "muster"


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    for item in items:
        if sanitizer.NAME and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(int(config.getini("timeout")) * sanitizer.SLOWNESS))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item) -> bool:
    # Made here, or each forked test would make its own and delete those of the others.
    item.config._tmp_path_factory.getbasetemp()  # type: ignore[attr-defined]
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    for report in isolation.run_isolated(item):
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


@pytest.fixture(autouse=True)
def _work_in_tmp_path(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def _built(path: Path) -> Path:
    if not path.exists():
        pytest.fail(f"{path} is missing; `./dev build` makes it", pytrace=False)
    return path


@pytest.fixture
def prefix() -> Path:
    """The product, laid out as an installation: $MUSTER_PREFIX, or else the one just built."""
    return _built(_PREFIX)


@pytest.fixture
def muster(prefix: Path) -> Path:
    """The binary."""
    return _built(prefix / "bin/muster")


@pytest.fixture
def built() -> Callable[[str], Path]:
    """Finds a test program: `built("a/b")` is what the target //tests/a:b makes."""
    return lambda name: _built(_BAZEL_BIN / "tests" / name)


class Double:
    """The CPU double of NCCL and CUDA. Processes that are given `env` load it."""

    def __init__(self, libraries: Path, report_dir: Path) -> None:
        self.env = {"LD_LIBRARY_PATH": str(libraries), "DOUBLE_REPORT_DIR": str(report_dir)}
        self._report_dir = report_dir

    def take_reports(self) -> str:
        """Returns the misuse reported so far. Any that a test does not take fails it."""
        text = ""
        for path in sorted(self._report_dir.iterdir()):
            text += path.read_text()
            path.unlink()
        return text


@pytest.fixture
def double(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Double]:
    instance = Double(_built(_BAZEL_BIN / "tests/double/lib"), tmp_path_factory.mktemp("double"))
    yield instance
    if reports := instance.take_reports():
        pytest.fail(f"the double reported misuse:\n{reports}", pytrace=False)


@pytest.fixture
def probe(built: Callable[[str], Path], prefix: Path, double: Double) -> Iterator[probes.Probe]:
    yield probes.Probe(built("workers/probe"), prefix, double.env)
    probes.wait_for_agents()


@pytest.fixture
def stepper(built: Callable[[str], Path]) -> Path:
    """tests/workers/stepper.cc"""
    return built("workers/stepper")


@pytest.fixture
def small_cgroup() -> Iterator[Path]:
    """The cgroup.procs of a new cgroup of 100 MiB, below the test's own."""
    cgroups = Path("/proc/self/cgroup").read_text()
    if own := re.search(r"^\d+:memory:(.*)", cgroups, re.MULTILINE):
        parent, limit, no_swap = f"memory{own[1]}", "memory.limit_in_bytes", "memory.swappiness"
    else:
        parent, limit, no_swap = (
            cgroups.rpartition("::")[2].strip(),
            "memory.max",
            "memory.swap.max",
        )
    group = Path(f"/sys/fs/cgroup/{parent}/muster-test-{os.urandom(4).hex()}")
    try:
        group.mkdir()
        (group / limit).write_text("100M")
        (group / no_swap).write_text("0")
    except OSError as error:
        if group.exists():
            group.rmdir()
        pytest.skip(f"cannot make a memory cgroup: {error}")
    members = group / "cgroup.procs"
    yield members
    wait_until(lambda: not members.read_text(), "the cgroup to empty")
    group.rmdir()


@pytest.fixture
def network() -> Network:
    """An empty network, to add hosts to."""
    return Network()


@pytest.fixture
def promtool() -> Path:
    """Prometheus's own checker."""
    program = _CACHE / "prometheus/usr/bin/promtool"
    if not program.exists():
        pytest.skip(f"{program} is missing; `./dev setup` unpacks it where it finds apt")
    return program


def _torch_python(environment: str) -> Path:
    python = _CACHE / environment / "bin/python"
    if not python.exists():
        pytest.skip(f"{python} is missing; `./dev setup` installs it where it finds conda")
    return python


@pytest.fixture
def torch_python() -> Path:
    """A Python that has the current PyTorch."""
    return _torch_python("torch")


@pytest.fixture(params=["torch-1.13", "torch-2.4", "torch"])
def each_torch_python(request: pytest.FixtureRequest) -> Path:
    """Repeats the test with a Python for each supported PyTorch."""
    return _torch_python(request.param)


@pytest.fixture
def compat_python() -> Callable[[str], Path]:
    """Finds a Python that has another framework, as in `compat_python("jax")`."""

    def find(name: str) -> Path:
        folder = _CACHE / f"compat-{name}"
        if not (folder / "installed").exists():
            pytest.skip(f"{folder} is missing; `./dev compat {name}` installs it")
        return folder / "bin/python"

    return find


class Python:
    """Runs programs that import the package `muster`.

    A program is a path, or else source code. Its interpreter is the one that runs the tests, or
    $MUSTER_TEST_PYTHON, unless `python` names another.
    """

    def __init__(self, prefix: Path) -> None:
        self._prefix = prefix
        self._programs = 0

    def start(
        self,
        program: Path | str,
        *arguments: object,
        ranks: int | None = None,
        flags: Iterable[object] = (),
        python: Path | None = None,
        env: Mapping[str, object] | None = None,
    ) -> Process:
        """Starts a job of `ranks` under `muster run`, or else the bare program."""
        if isinstance(program, str):
            self._programs += 1
            source, program = program, Path(f"program{self._programs}.py")
            program.write_text(textwrap.dedent(source))
        interpreter = python or os.environ.get("MUSTER_TEST_PYTHON") or sys.executable
        command = [interpreter, "-u", program, *arguments]
        if ranks is not None:
            launcher = [self._prefix / "bin/muster", "run", f"--nproc-per-node={ranks}", *flags]
            command = [*launcher, "--no-python", *command]
        variables = {"PYTHONPATH": self._prefix / "lib/python", "OMP_NUM_THREADS": 1}
        return start(*command, env={**variables, **(env or {})})

    def by_hand(self, ranks: int, program: Path | str, **options: Any) -> list[Process]:
        """Starts each rank with no launcher, so that nothing stops it when another fails."""
        job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500, "WORLD_SIZE": ranks}
        return [self.start(program, env=job | {"RANK": rank}, **options) for rank in range(ranks)]

    def run(self, program: Path | str, *arguments: object, **options: Any) -> Process:
        """As `start`, and waits for it to succeed."""
        process = self.start(program, *arguments, **options)
        assert process.wait() == 0
        return process

    def check(self, worker: str, *arguments: object, ranks: int, **options: Any) -> None:
        """Runs a script of python_workers/, all of whose checks must pass on every rank."""
        script = Path(__file__).with_name("python_workers") / worker
        output = self.run(script, *arguments, ranks=ranks, **options).stdout
        assert output.count("all checks passed") == ranks


@pytest.fixture
def python(prefix: Path) -> Iterator[Python]:
    yield Python(prefix)
    # The agent of a rank that was started by hand ends just after it.
    wait_until(lambda: not live_processes(), "all processes to end", timeout=15)


@pytest.fixture
def torchrun(torch_python: Path) -> Path:
    """The real torchrun, of the current PyTorch."""
    return torch_python.with_name("torchrun")
