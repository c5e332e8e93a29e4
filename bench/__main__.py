"""Runs the benchmarks, and prints each ratio beside its target."""

import argparse
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

from bench import (
    collectives,
    daemon,
    diagnosis,
    goodput,
    goodput_snapshots,
    launch,
    memory,
    output,
    quiet,
    restart,
    scale,
    store,
    warm,
)
from bench.job import Launchers

BENCHMARKS = {
    "launch": launch.run,
    "memory": memory.run,
    "quiet": quiet.run,
    "restart": restart.run,
    "warm": warm.run,
    "store": store.run,
    "output": output.run,
    "scale": scale.run,
    "collectives": collectives.run,
    "daemon": daemon.run,
    "goodput": goodput.run,
    "snapshots": goodput_snapshots.run,
    "diagnosis": diagnosis.run,
}


def describe_machine() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{memory_gib:.0f} GiB, Linux {platform.release()}, load {os.getloadavg()[0]:.1f}"
    )


def torch_version(torchrun: Path) -> str:
    command = [str(torchrun.with_name("python")), "-c", "import torch; print(torch.__version__)"]
    return subprocess.check_output(command, text=True).strip()


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--muster", type=Path, default=Path("bazel-bin/prefix/bin/muster"))
    parser.add_argument("--torchrun", type=Path, required=True)
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"no benchmark {min(unknown)}; choose from {', '.join(BENCHMARKS)}")

    print(f"Machine: {describe_machine()}")
    print("All nodes run on this machine and talk over loopback; no GPU is used.")
    print("Contenders take turns. Each figure is the median, then the lowest and the highest.")
    print("A ratio is that of the medians, then the lowest and the highest within a round.")
    launchers: Launchers = {"muster": [str(options.muster.absolute()), "run"]}
    if shutil.which(options.torchrun):
        launchers["torchrun"] = [str(options.torchrun)]
        print(f"torchrun is that of PyTorch {torch_version(options.torchrun)}.")
    else:
        print(f"{options.torchrun} is missing, so there is no comparison with it.")
    for name in options.names or BENCHMARKS:
        BENCHMARKS[name](launchers)


if __name__ == "__main__":
    main()
