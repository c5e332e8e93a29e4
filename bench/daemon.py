"""The memory of a standing master, as jobs come and go."""

import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.job import TIMEOUT, Launchers, environment
from bench.measure import against_target

JOBS = 10_000
STAGES = 10
MOST_GROWTH = 1.1


def _resident_megabytes(pid: int) -> float:
    (kilobytes,) = re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kilobytes) * 1024 / 1e6


def run(launchers: Launchers) -> None:
    muster = launchers["muster"][0]
    print(f"\nA standing master through {JOBS} jobs of one node, two at a time, with a secret")
    with tempfile.TemporaryDirectory() as folder:
        variables = environment(folder)
        command = [muster, "master", "--listen=127.0.0.1:0", f"--state-dir={folder}/state"]
        with subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, bufsize=0) as master:
            assert master.stderr is not None
            endpoint = master.stderr.readline().split()[-1].decode()
            drain = subprocess.Popen(["cat"], stdin=master.stderr, stdout=subprocess.DEVNULL)

            def run_job(number: int) -> None:
                flags = [
                    "--rdzv-backend=c10d",
                    f"--rdzv-endpoint={endpoint}",
                    f"--rdzv-id={number}",
                ]
                worker = [muster, "kv", "set", "--job", "key", "value"]
                subprocess.run(
                    [muster, "run", *flags, *worker], env=variables, timeout=TIMEOUT, check=True
                )

            samples = []
            try:
                with ThreadPoolExecutor(2) as pool:
                    for done in range(JOBS // STAGES, JOBS + 1, JOBS // STAGES):
                        list(pool.map(run_job, range(done - JOBS // STAGES, done)))
                        samples.append(_resident_megabytes(master.pid))
                        descriptors = len(os.listdir(f"/proc/{master.pid}/fd"))
                        usage = f"{samples[-1]:8.1f} MB, {descriptors} descriptors"
                        print(f"  after {done:>6} jobs {usage}", flush=True)
            finally:
                master.terminate()
                drain.wait(TIMEOUT)
    growth = samples[-1] / samples[0]
    remark = against_target(f"at most {MOST_GROWTH}", met=growth <= MOST_GROWTH)
    print(f"  The last is {growth:.2f} times the first; {remark}")
