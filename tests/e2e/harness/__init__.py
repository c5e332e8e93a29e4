"""Support for the end-to-end tests. ../conftest.py says how to write one."""

from harness.hosts import Host, Network
from harness.process import (
    Process,
    as_user,
    live_processes,
    needs_system_libraries,
    run,
    start,
    wait_until,
)

__all__ = [
    "Host",
    "Network",
    "Process",
    "as_user",
    "live_processes",
    "needs_system_libraries",
    "run",
    "start",
    "wait_until",
]
