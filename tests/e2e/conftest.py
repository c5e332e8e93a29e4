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
- Every port is free. The working directory is the test's `tmp_path`.
- A process that is left at the end fails the test.
- Fixtures are made anew for each test, whatever their scope.
- A failed test shows the output of all that it started through the harness.
- A test has 120 s, unless `@pytest.mark.timeout(SECONDS)` says otherwise.

harness/process.py has processes and waiting, and harness/hosts.py has hosts.
`./dev test tests/e2e/test_ddp.py -k weights` builds and runs a selection.
"""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from harness import Network, isolation

_BAZEL_BIN = Path(__file__).resolve().parents[2] / "bazel-bin"
_PREFIX = Path(os.environ.get("MUSTER_PREFIX") or _BAZEL_BIN / "prefix").absolute()
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "muster"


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
def network() -> Network:
    """An empty network, to add hosts to."""
    return Network()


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
def torchrun(torch_python: Path) -> Path:
    """The real torchrun, of the current PyTorch."""
    return torch_python.with_name("torchrun")
