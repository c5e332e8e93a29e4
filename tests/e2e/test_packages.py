"""The packages, each installed as docs/guide/install.md says in a root that has nothing else.

`./dev dist-test` makes the roots, and names the packages' folder in $MUSTER_DIST.
"""

import os
import re
import shutil
from pathlib import Path

import manual
import pytest
from harness import run, start

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "muster"
DIST = os.environ.get("MUSTER_DIST")
DEBIANS = ["bullseye", "bookworm"]
NOBODY = "65534:65534"

SCATTER = """
import muster
with muster.init() as job:
    things = [{"for": rank} for rank in range(job.world_size)] if job.rank == 0 else None
    print(f"{job.rank} has {muster.scatter_object(things, src=0)}\\n", end="")
"""

pytestmark = pytest.mark.skipif(not DIST, reason="`./dev dist-test` runs these")


class Root:
    """A system in memory, whose working folder is a home with the packages in it."""

    def __init__(self):
        self.path = Path("root").absolute()
        self.path.mkdir()
        run("mount", "-t", "tmpfs", "-o", "mode=755", "root", self.path)

    def finish(self):
        for name in ("dev", "proc"):
            self.bind(Path("/", name), name)
        for name in ("etc", "tmp", "home/user"):
            (self.path / name).mkdir(parents=True, exist_ok=True)
        shutil.copy("/etc/hosts", self.path / "etc")
        for package in Path(DIST).glob("muster[-_]*"):
            shutil.copy(package, self.path / "home/user")
        (self.path / "home/user/scatter.py").write_text(SCATTER)
        run("chown", "-R", NOBODY, self.path / "home/user", self.path / "tmp")
        return self

    def bind(self, source, place):
        (self.path / place).mkdir(parents=True, exist_ok=True)
        run("mount", "--rbind", source, self.path / place)

    def run(self, *command, user=NOBODY):
        uid, gid = user.split(":")
        enter = ["unshare", f"--root={self.path}", "--wd=/home/user", "-S", uid, "-G", gid]
        path = "/home/user/.local/bin:/home/user/venv/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        env = {"PATH": path, "HOME": "/home/user", "TMPDIR": None}
        return run(*enter, *command, env=env).stdout

    def follow_manual(self, beginning, user=NOBODY):
        (command,) = (c for c in manual.commands("docs/guide/install.md") if re.match(beginning, c))
        self.run("sh", "-ec", command, user=user)

    def check(self):
        assert "checks passed on 3 ranks" in self.run("muster", "check", "--nproc-per-node=3")

    def scatter(self):
        lines = self.run("muster", "run", "--nproc-per-node=3", "scatter.py").splitlines()
        assert sorted(lines) == [f"{rank} has {{'for': {rank}}}" for rank in range(3)]


@pytest.fixture(params=DEBIANS)
def debian(request):
    root = Root()
    run("cp", "-aT", CACHE / "roots" / request.param, root.path)
    return root.finish()


@pytest.fixture
def oldest():
    """Nothing but CentOS 7's glibc."""
    root = Root()
    root.bind(CACHE / "portable/sysroot/lib64", "lib64")
    root.finish()
    (root.path / "etc/nsswitch.conf").write_text("hosts: files\n")
    assert "version 2.17" in root.run("/lib64/libc.so.6")
    return root


def test_wheel(debian):
    debian.run("python3", "-m", "venv", "venv")
    debian.follow_manual("pip install muster_launch")
    assert (debian.path / "home/user/venv/bin/muster").read_bytes().startswith(b"\x7fELF")
    debian.check()
    debian.scatter()
    debian.run("pip", "uninstall", "--yes", "muster-launch")
    left = (debian.path / "home/user/venv").rglob("*muster*")
    assert [path for path in left if path.is_file()] == []


def test_tarball(debian):
    debian.run("sh", "-c", "mkdir .local elsewhere && ln -s ../elsewhere .local/share")
    debian.follow_manual("mkdir .*tar ")
    debian.check()
    assert (debian.path / "home/user/.local/share").is_symlink()
    assert "Gloo" in debian.run("cat", ".local/share/doc/muster/THIRD_PARTY_NOTICES")


def test_deb(debian):
    (debian.path / "etc/apt/apt.conf.d/offline").write_text('APT::Install-Recommends "false";')
    debian.follow_manual("apt install", user="0:0")
    debian.check()
    debian.scatter()
    debian.run("id", "muster")
    files = debian.run("dpkg", "--listfiles", "muster").split()
    assert {
        "/etc/muster/jobs",
        "/usr/lib/systemd/system/muster-agent@.service",
        "/usr/lib/systemd/system/muster-master.service",
        "/usr/lib/systemd/system/muster-master.socket",
        "/usr/share/zsh/vendor-completions/_muster",
    } <= set(files)
    completions = "source /usr/share/bash-completion/completions/muster; complete -p muster"
    assert debian.run("bash", "-c", completions).startswith("complete")

    debian.run("python3", "-c", "import muster", user="0:0")  # leaves its caches
    debian.run("dpkg", "--purge", "muster", user="0:0")
    assert list((debian.path / "usr").rglob("*muster*")) == []


def test_tarball_on_the_oldest_glibc(oldest):
    local = oldest.path / "home/user/.local"
    local.mkdir()
    run("tar", "-xf", *Path(DIST).glob("*.tar.gz"), "-C", local, "--strip-components=1")
    oldest.check()


def test_deb_on_the_oldest_glibc(oldest):
    run("dpkg-deb", "--extract", *Path(DIST).glob("*.deb"), oldest.path)
    oldest.check()


def test_wheel_on_the_oldest_glibc(oldest):
    oldest.bind(CACHE / "old-python", "opt/python")
    oldest.run("/opt/python/bin/python", "-m", "venv", "venv")
    (wheel,) = Path(DIST).glob("*.whl")
    oldest.run("pip", "install", "--no-index", wheel.name)
    oldest.check()
    oldest.scatter()


def test_a_package_and_the_usual_build_share_a_job_but_refuse_to_share_gloo(muster):
    run("tar", "-xf", *Path(DIST).glob("*.tar.gz"), "--strip-components=1")
    job = ["--nnodes=2", "--insecure", "--master-addr=127.0.0.1"]

    def outcome(command, *rest):
        builds = enumerate([muster, "bin/muster"])
        nodes = [start(build, command, *job, f"--node-rank={n}", *rest) for n, build in builds]
        return [node.wait() for node in nodes], nodes[0].stdout + nodes[0].stderr

    assert outcome("run", "--no-python", "true")[0] == [0, 0]
    statuses, output = outcome("check", "--nproc-per-node=1", "--device=cpu")
    assert statuses == [1, 1]
    assert "have different versions of Gloo" in output
