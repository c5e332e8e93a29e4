"""Running the tests on an instrumented build, as `./dev sanitize` does."""

import functools
import os
import subprocess
from pathlib import Path

import pytest

NAME = os.environ.get("MUSTER_SANITIZER")
# By how much time limits grow.
SLOWNESS = 5 if NAME else 1

_SUPPRESSIONS = Path(__file__).resolve().parents[3] / "tools/sanitize"

# The running test's. Files, since many tests expect a failure and ignore stderr.
reports: Path | None = None


def skip(reason: str, under: tuple[str, ...] = ("asan", "tsan")) -> pytest.MarkDecorator:
    return pytest.mark.skipif(NAME in under, reason=f"under {NAME}: {reason}")


def options() -> dict[str, str]:
    if not NAME:
        return {}
    # Tests send these signals on purpose.
    common = f"log_path={reports}/report:handle_segv=0:allocator_may_return_null=1"
    if NAME == "tsan":
        # It would otherwise wait a second at each exit.
        return {"TSAN_OPTIONS": f"{common}:suppressions={_SUPPRESSIONS}/tsan.txt:atexit_sleep_ms=0"}
    # Tests preload libraries of their own.
    asan = "detect_stack_use_after_return=1:verify_asan_link_order=0"
    # g++ 12's runtime guesses the bounds of a loaded library's thread-local storage, and its leak
    # check crashes when the guess is wrong.
    asan += ":intercept_tls_get_addr=0"
    return {
        "ASAN_OPTIONS": f"{common}:{asan}",
        "LSAN_OPTIONS": f"suppressions={_SUPPRESSIONS}/lsan.txt:print_suppressions=0",
        "UBSAN_OPTIONS": f"{common}:print_stacktrace=1",
    }


@functools.cache
def preload() -> dict[str, str]:
    """For a program that is not instrumented, and loads our library."""
    if not NAME:
        return {}
    runtime = subprocess.check_output(["g++", f"-print-file-name=lib{NAME}.so"], text=True).strip()
    # Python frees little at its exit.
    return {"LD_PRELOAD": f"{runtime} libstdc++.so.6", "LSAN_OPTIONS": "detect_leaks=0"}


def compiler_flags() -> list[str]:
    """For a program that a test links with our library."""
    return {"asan": ["-fsanitize=address"], "tsan": ["-fsanitize=thread"]}.get(NAME or "", [])


def found() -> str:
    files = sorted(reports.iterdir()) if reports else []
    return "".join(path.read_text(errors="replace") for path in files)
