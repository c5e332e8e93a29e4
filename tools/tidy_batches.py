"""Joins sources into one file for clang-tidy, which spends most of its time on their headers."""

import bisect
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

_MOST_SOURCES = 12

# What a source defines, as far as its unindented lines show. A name that this misses can only
# make a batch fail to compile, and its sources are then checked one by one.
_DEFINITION = re.compile(
    r"^(?:(?:class|struct|enum class|enum) (\w+)"
    r"|(?=[A-Za-z\[])(?!TEST|namespace|using \w+::|using ::)"
    r"[^(=\n]*?(?<![:\w])(\w+) ?(?:\(|=|\[|\{|;))",
    re.MULTILINE,
)


@dataclass
class Batch:
    flags: tuple[str, ...]
    sources: list[str] = field(default_factory=list)
    names: set[str] = field(default_factory=set)

    def write(self, root: Path, joined: Path) -> None:
        joined.write_text("".join((root / source).read_text() for source in self.sources))

    def suspects(self, root: Path, joined: Path, output: str) -> list[str]:
        """The sources that a failed check of `joined` does not clear."""
        places = re.findall(r"^(\S+):(\d+):\d+: error:", output, re.MULTILINE)
        if "clang-diagnostic-error" in output or {path for path, _ in places} != {str(joined)}:
            return self.sources
        last_lines = [0]
        for source in self.sources:
            last_lines.append(last_lines[-1] + (root / source).read_text().count("\n"))
        indexes = {bisect.bisect_left(last_lines, int(line)) - 1 for _, line in places}
        return [self.sources[index] for index in sorted(indexes)]


def _shared_flags(arguments: list[str]) -> tuple[str, ...]:
    own = {index + 1 for index, word in enumerate(arguments) if word in ("-MF", "-c", "-o")}
    return tuple(
        word
        for index, word in enumerate(arguments[1:], start=1)
        if index not in own and not word.startswith(("-MF", "-MD", "-c", "-o", "-frandom-seed"))
    )


def make_batches(root: Path, commands: dict[str, list[str]]) -> list[Batch]:
    """Groups sources that have the same flags and define no name twice."""
    by_flags: dict[tuple[str, ...], list[Batch]] = defaultdict(list)
    for source, arguments in sorted(commands.items()):
        names = {a or b for a, b in _DEFINITION.findall((root / source).read_text())}
        flags = _shared_flags(arguments)
        # The launcher's namespace holds the others, whose names it would clash with.
        batches = by_flags[(source.split("/")[0], *flags)]
        roomy = (b for b in batches if len(b.sources) < _MOST_SOURCES and not b.names & names)
        if (batch := next(roomy, None)) is None:
            batches.append(batch := Batch(flags))
        batch.sources.append(source)
        batch.names |= names
    return [batch for batches in by_flags.values() for batch in batches]
