"""Servers that `./dev setup` unpacks instead of installing."""

import os
from pathlib import Path

import pytest


def programs(name: str) -> Path:
    """The folder that holds the server's bin and sbin. Skips the test if it cannot run."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "muster", name, "usr")
    if not folder.exists():
        pytest.skip(f"{folder} is missing; `./dev setup` makes it where there is apt")
    if Path("/proc/self/setgroups").read_text().strip() == "deny":
        pytest.skip(f"{name} needs the real root")
    return folder
