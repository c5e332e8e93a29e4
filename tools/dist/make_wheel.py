"""Packs an installation as the wheel `muster-launch`. Usage: make_wheel.py PREFIX FOLDER

pip unpacks it with the environment as the prefix, so `muster` is the native binary, with no script
before it.
"""

import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def distribution() -> str:
    return f"muster_launch-{_version()}"


def _version() -> str:
    (version,) = re.findall(r'kVersion\[\] = "(.*)"', (ROOT / "common/version.h").read_text())
    return str(version)


def metadata() -> str:
    return (
        "Metadata-Version: 2.1\n"
        "Name: muster-launch\n"
        f"Version: {_version()}\n"
        "Summary: A launcher for jobs that span many machines, and a library for their workers\n"
        "License: Apache-2.0\n"
        "Requires-Python: >=3.9\n"
        "Classifier: Operating System :: POSIX :: Linux\n"
        "Description-Content-Type: text/markdown\n"
        f"\n{(ROOT / 'README.md').read_text(encoding='utf-8')}"
    )


def make_wheel(prefix: Path, folder: Path) -> str:
    """Returns the name of the file that it makes in `folder`."""
    tag = f"py3-none-linux_{platform.machine()}"
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, f"{distribution()}.data/data")
        shutil.copytree(prefix, data)
        (data / "bin").rename(data.with_name("scripts"))
        (data / "lib/python/muster").rename(Path(scratch, "muster"))
        info = Path(scratch, f"{distribution()}.dist-info")
        info.mkdir()
        (data / "share/doc/muster").rename(info / "licenses")
        (info / "METADATA").write_text(metadata(), encoding="utf-8")
        (info / "WHEEL").write_text(
            f"Wheel-Version: 1.0\nGenerator: muster\nRoot-Is-Purelib: false\nTag: {tag}\n"
        )
        pack = [sys.executable, "-m", "wheel", "pack", "--dest-dir", str(folder), scratch]
        subprocess.run(pack, check=True, stdout=subprocess.DEVNULL)
    return f"{distribution()}-{tag}.whl"


if __name__ == "__main__":
    print(make_wheel(Path(sys.argv[1]), Path(sys.argv[2])))
