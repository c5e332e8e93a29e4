"""What `pip install` calls on a checkout (PEP 517). The wheel is for the machine that builds it."""

from __future__ import annotations

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from make_wheel import ROOT, distribution, make_wheel, metadata


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    libraries = (config_settings or {}).get("libraries")
    if libraries not in (None, "system", "conda"):
        sys.exit(f"libraries={libraries} is unknown. Choose system or conda.")
    with tempfile.TemporaryDirectory() as scratch:
        prefix = Path(scratch, "prefix")
        options = [f"--{libraries}"] if libraries else []
        # pip's clone is temporary, so Bazel's output must be too. It also keeps ./dev from apt.
        environment = os.environ | {"MUSTER_BUILD_DIR": f"{scratch}/build"}
        command = ["bash", str(ROOT / "dev"), *options, "install", str(prefix)]
        if subprocess.call(command, env=environment) != 0:
            sys.exit("muster's build failed; the cause is above. See docs/guide/install.md.")
        return make_wheel(prefix, Path(wheel_directory))


def build_sdist(sdist_directory: str, config_settings: dict[str, str] | None = None) -> str:
    name = f"{distribution()}.tar.gz"
    files = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    with tarfile.open(Path(sdist_directory, name), "w:gz") as archive:
        for file in files.rstrip("\0").split("\0"):
            archive.add(ROOT / file, f"{distribution()}/{file}")
        content = metadata().encode()
        entry = tarfile.TarInfo(f"{distribution()}/PKG-INFO")
        entry.size = len(content)
        archive.addfile(entry, io.BytesIO(content))
    return name
