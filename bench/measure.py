"""Taking samples in turns, and printing them.

A ratio is that of two medians. Its spread is the lowest and the highest ratio within a round.
"""

from collections.abc import Callable, Mapping
from statistics import median
from typing import TypeVar

T = TypeVar("T")


def take_turns(
    contenders: Mapping[str, T],
    measure: Callable[[T], float],
    rounds: int,
    warm_up: Callable[[T], object] | None = None,
) -> dict[str, list[float]]:
    """Measures each contender once a round, after one round that warms the file cache."""
    for contender in contenders.values():
        (warm_up or measure)(contender)
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    names = list(contenders)
    for _ in range(rounds):
        # So that no contender always runs right after the same other one.
        names[1:] = reversed(names[1:])
        for name in names:
            samples[name].append(measure(contenders[name]))
    return samples


def _figure(value: float) -> str:
    """At least three significant digits, down to a hundredth."""
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 1 else 3}f}"


def print_title(title: str, rounds: int) -> None:
    print(f"\n{title} ({rounds} rounds)", flush=True)


def print_row(label: str, values: list[float], unit: str, remark: str = "") -> None:
    spread = f"({_figure(min(values))} to {_figure(max(values))})"
    line = f"  {label:<26}{_figure(median(values)):>8} {unit} {spread:<20} {remark}"
    print(line.rstrip(), flush=True)


def against_target(target: str, *, met: bool) -> str:
    return f"target {target}: {'met' if met else 'MISSED'}"


def ratio(these: list[float], those: list[float]) -> tuple[float, str]:
    """The ratio, and it and its spread as text."""
    value = median(these) / median(those)
    each = [this / that for this, that in zip(these, those, strict=False)]
    return value, f"{_figure(value)} ({_figure(min(each))} to {_figure(max(each))})"


def speedup(ours: list[float], theirs: list[float], target: float) -> str:
    value, text = ratio(theirs, ours)
    return f"muster is {text} times faster; {against_target(f'{target}', met=value >= target)}"


def share(
    ours: list[float], theirs: list[float], *, most: float | None = None, least: float | None = None
) -> str:
    """muster's figure as a multiple of the peer's, and whether it keeps a bound, if it has one."""
    value, text = ratio(ours, theirs)
    remark = f"muster's is {text} times that"
    if most is not None:
        return f"{remark}; {against_target(f'at most {most}', met=value <= most)}"
    if least is not None:
        return f"{remark}; {against_target(f'at least {least}', met=value >= least)}"
    return remark
