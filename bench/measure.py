"""Taking samples in turns, and printing them."""

from collections.abc import Callable, Mapping
from statistics import median
from typing import TypeVar

T = TypeVar("T")


def take_turns(
    contenders: Mapping[str, T], measure: Callable[[T], float], rounds: int
) -> dict[str, list[float]]:
    """Measures each contender once a round, after one round that warms the file cache."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    names = list(contenders)
    for _ in range(rounds + 1):
        for name in names:
            samples[name].append(measure(contenders[name]))
        # So that no contender always runs in the wake of the same other one.
        names[1:] = reversed(names[1:])
    return {name: values[1:] for name, values in samples.items()}


def print_title(title: str, rounds: int) -> None:
    print(f"\n{title} ({rounds} rounds)", flush=True)


def print_row(label: str, values: list[float], unit: str, remark: str = "") -> None:
    spread = f"({min(values):.1f} to {max(values):.1f})"
    print(f"  {label:<26}{median(values):8.1f} {unit} {spread:<21}{remark}".rstrip(), flush=True)


def against_target(target: str, *, met: bool) -> str:
    return f"target {target}: {'met' if met else 'MISSED'}"


def speedup(ours: list[float], theirs: list[float], target: float) -> str:
    ratio = median(theirs) / median(ours)
    return f"muster is {ratio:.0f} times faster; {against_target(f'{target}', met=ratio >= target)}"
