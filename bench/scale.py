"""The real master under generated nodes of 8 ranks, up to 98,304 ranks, over loopback.

Heartbeats cost by the second, and a large job's phases last long enough to hold several. So phases
are measured with hardly any, and further runs have the default ones.

MUSTER_BENCH_PLOT=docs/internals/scale.svg also draws the results, if Matplotlib is installed.
"""

import itertools
import os
import resource
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median

from bench.job import Launchers, free_port
from bench.measure import against_target, print_row, print_title, ratio, speedup, take_turns
from bench.scale_job import HEARTBEAT_SECONDS, RANKS_PER_NODE, TIMEOUT, Life, live

SIZES = (128, 1024, 12288)
ROUNDS = 3
RARE_HEARTBEAT_SECONDS = 120
C10D_NODES = 128
C10D_ROUNDS = 3
MOST_GROWTH = 1.5
MOST_MS_TO_FORM = 2
LABEL = "loopback, generated agents"

PHASES = {
    "form": "form the job",
    "ids": "hand out NCCL ids",
    "barrier": "a barrier",
    "read": "all read one key",
    "named_barrier": "a named barrier",
    "restart": "a failure and its restart",
    "finish": "a clean finish",
}

Results = dict[int, list[Life]]


def _cpu_us_per_node(life: Life, *phases: str) -> float:
    return sum(life.phases[name].master_cpu for name in phases) / life.nodes * 1e6


def _print_sizes(
    title: str, results: Results, unit: str, figure: Callable[[Life], float]
) -> list[list[float]]:
    print(f" {title}")
    samples = {nodes: [figure(life) for life in lives] for nodes, lives in results.items()}
    for nodes, values in samples.items():
        print_row(f"{nodes} nodes", values, unit)
    return list(samples.values())


def _print_cost(title: str, results: Results, phases: Iterable[str], *, judged: bool) -> None:
    title += ": the master's CPU per node"
    costs = _print_sizes(title, results, "µs", lambda life: _cpu_us_per_node(life, *phases))
    growth, text = max(ratio(large, small) for small, large in itertools.combinations(costs, 2))
    target = against_target(f"at most {MOST_GROWTH}", met=growth <= MOST_GROWTH)
    print(f"  A larger job's is up to {text} times a smaller one's{f'; {target}' * judged}")


def _print_phase(name: str, results: Results) -> None:
    title = PHASES[name].capitalize().replace("nccl", "NCCL")
    _print_sizes(f"{title}: time", results, "ms", lambda life: life.phases[name].wall * 1e3)
    _print_cost(title, results, [name], judged=False)


def _print_results(results: Results) -> None:
    for name in PHASES:
        _print_phase(name, results)
    _print_cost("All of these", results, PHASES, judged=True)
    _print_sizes("The master's peak memory", results, "MB", lambda life: life.peak_memory / 1e6)


def _with_heartbeats(muster: str, nodes: int) -> None:
    print_title(f"{nodes} nodes that beat every {HEARTBEAT_SECONDS} s; {LABEL}", ROUNDS)
    lives = [live(muster, nodes, quiet_seconds=HEARTBEAT_SECONDS) for _ in range(ROUNDS)]
    for label, phases in (("while all join", ["form"]), ("in the whole job", [])):
        waits = [life.slowest_beat(*phases) for life in lives]
        target = against_target("before the next is due", met=max(waits) < HEARTBEAT_SECONDS)
        print_row(label, waits, "s ", f"for the slowest answer to one; {target}")
    for name in ("form", "restart"):
        print_row(PHASES[name], [life.phases[name].wall for life in lives], "s ")
    forming = [_cpu_us_per_node(life, "form") for life in lives]
    target = against_target(
        f"at most {MOST_MS_TO_FORM} ms", met=median(forming) <= MOST_MS_TO_FORM * 1e3
    )
    print_row("CPU per node to form", forming, "µs", target)
    print_row("CPU per node, all phases", [_cpu_us_per_node(life, *PHASES) for life in lives], "µs")
    quiet = [life.phases["quiet"] for life in lives]
    print_row("CPU when quiet", [p.master_cpu / p.wall * 100 for p in quiet], "% ", "of a core")


def _beside_c10d(muster: str, torchrun: str) -> None:
    print_title(f"Forming {C10D_NODES} nodes, beside torch's c10d handler; {LABEL}", C10D_ROUNDS)

    def c10d() -> float:
        python = Path(torchrun).with_name("python")
        script = Path(__file__).with_name("scale_c10d.py")
        command = [str(python), str(script), str(C10D_NODES), str(free_port())]
        variables = os.environ | {"OMP_NUM_THREADS": "1", "TORCH_CPP_LOG_LEVEL": "ERROR"}
        return float(subprocess.check_output(command, env=variables, timeout=TIMEOUT))

    contenders = {"muster": lambda: live(muster, C10D_NODES).phases["form"].wall, "c10d": c10d}
    times = take_turns(contenders, lambda form: form() * 1e3, C10D_ROUNDS)
    print_row("muster", times["muster"], "ms")
    print_row("c10d", times["c10d"], "ms", speedup(times["muster"], times["c10d"], target=50))


def _other_masters(muster: str, nodes: int) -> None:
    print(f"\nOther masters of {nodes} nodes; {LABEL} (one run each, so no spread)")
    for label, life in (
        ("with --insecure", live(muster, nodes, insecure=True)),
        ("a standing master", live(muster, nodes, standing=True)),
    ):
        form, restart = life.phases["form"], life.phases["restart"]
        print(
            f"  {label}: forms in {form.wall:.1f} s, for {form.master_cpu:.1f} s of its CPU; "
            f"restarts in {restart.wall:.1f} s; {life.peak_memory / 1e6:.0f} MB; "
            f"slowest heartbeat {life.slowest_beat() * 1e3:.0f} ms",
            flush=True,
        )


def run(launchers: Launchers) -> None:
    muster = launchers["muster"][0]
    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    sizes = [nodes for nodes in SIZES if nodes + 100 <= open_files]
    if len(sizes) < len(SIZES):
        print(f"\nThe hard limit of {open_files} open files allows only {sizes} nodes.")
    if len(sizes) < 2:
        return

    print_title(f"The master under nodes of {RANKS_PER_NODE} ranks; {LABEL}", ROUNDS)
    live(muster, sizes[0])  # warms the file cache
    results: Results = {nodes: [] for nodes in sizes}
    for _ in range(ROUNDS):
        for nodes in sizes:
            results[nodes].append(live(muster, nodes, heartbeat_seconds=RARE_HEARTBEAT_SECONDS))
    _print_results(results)
    if path := os.environ.get("MUSTER_BENCH_PLOT"):
        from bench.scale_plot import draw  # only this needs Matplotlib

        draw(results, PHASES, Path(path))

    if "torchrun" in launchers:
        _beside_c10d(muster, launchers["torchrun"][0])
    _with_heartbeats(muster, sizes[-1])
    _other_masters(muster, sizes[-1])
