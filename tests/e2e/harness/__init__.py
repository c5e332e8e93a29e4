"""Support for the end-to-end tests. ../conftest.py says how to write one."""

from harness.hosts import Host, Network
from harness.process import Process, live_processes, run, start, wait_until

__all__ = ["Host", "Network", "Process", "live_processes", "run", "start", "wait_until"]
