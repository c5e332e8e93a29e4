"""What ./dev does before it compiles anything, in a copy of its scripts."""

import shutil
import sys
from pathlib import Path

import pytest
from harness import linux, run
from manual import ROOT

NEEDED = "bash cat cut dirname env find grep id mkdir mktemp readlink realpath rm sed sha256sum"
NEEDED += " sort tail timeout tr uname xargs cmp true"


class Machine:
    """Has only the basic programs, and those that a test adds. Each of those notes its calls."""

    def __init__(self):
        shutil.copytree(ROOT / "tools", "checkout/tools")
        for name in "dev", ".bazelversion":
            shutil.copy(ROOT / name, "checkout")
        Path("bin").mkdir()
        for name in NEEDED.split():
            self.link(name)

    def link(self, name):
        if not (program := shutil.which(name, path=linux.SYSTEM_PATH)):
            pytest.skip(f"{name} is not installed")
        Path("bin", name).symlink_to(program)

    def add(self, name, script="exit 1"):
        program = Path("bin", name)
        program.write_text(f'#!/bin/sh\necho {name} "$@" >>{Path("calls").absolute()}\n{script}\n')
        program.chmod(0o755)

    def calls(self):
        return Path("calls").read_text() if Path("calls").exists() else ""

    def fail(self, *command, **variables):
        env = {"PATH": Path("bin").absolute(), "XDG_CACHE_HOME": Path("cache").absolute()}
        return run(*command, env=env | variables, status=1).stderr

    def dev(self, *arguments, **variables):
        return self.fail("checkout/dev", *arguments, **variables)


@pytest.fixture
def machine():
    return Machine()


def test_with_neither_libraries_nor_conda_it_names_both_remedies(machine):
    message = machine.dev("demo")
    assert message.startswith("dev: the build needs")
    assert "micromamba" in message and "apt install g++" in message


def test_pip_never_runs_apt(machine):
    machine.add("apt-get")
    build = "import pip_backend; pip_backend.build_wheel('.')"
    message = machine.fail(sys.executable, "-c", build, PYTHONPATH="checkout/tools/dist")
    assert "have root run: apt install" in message
    assert machine.calls() == ""


def test_a_release_that_is_too_old_gets_conda_forges_libraries(machine):
    machine.add("apt-get", 'case "$*" in *satisfy*) exit 100;; esac')
    machine.add("micromamba")
    assert "is not Gloo's commit" in machine.dev("demo", MUSTER_GLOO_SOURCE="checkout")
    assert "satisfy" in machine.calls() and " install " not in machine.calls()


def test_without_a_network_it_says_how_to_bring_gloo(machine):
    machine.add("micromamba")
    machine.link("git")
    assert "Without a network, set MUSTER_GLOO_SOURCE" in machine.dev("demo")
    assert machine.calls() == ""


def test_why_conda_failed_is_shown(machine):
    machine.add("micromamba", "echo the certificate is unknown; exit 1")
    Path("cache/muster/gloo").mkdir(parents=True)
    shutil.copy(ROOT / "tools/dist/gloo.patch", "cache/muster/gloo/applied.patch")
    assert "the certificate is unknown" in machine.dev("demo")


def test_forbidden_namespaces_are_reported_before_anything_is_installed(machine):
    machine.add("unshare", "echo unshare failed: Operation not permitted >&2; exit 1")
    machine.add("micromamba")
    message = machine.dev("test")
    assert "Operation not permitted" in message and "sysctl user.max_user_namespaces" in message
    assert "micromamba" not in machine.calls()


def test_a_run_in_which_all_was_skipped_fails(machine):
    machine.add("bazel", "exit 0")
    Path("test_it.py").write_text(
        'import pytest\ndef test_it(): pytest.skip("cannot make namespaces")\n'
    )
    command = [sys.executable, "checkout/tools/run_tests.py", "test_it.py"]
    output = run(*command, env={"BAZEL": Path("bin/bazel").absolute()}, status=1).stdout
    assert "sysctl user.max_user_namespaces" in output
    assert output.endswith("0 passed, 1 failed, 1 skipped\n")
