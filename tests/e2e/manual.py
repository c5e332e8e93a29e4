"""Reads the manual: README.md and the pages in docs/."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]

_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def blocks(page: str, *languages: str) -> list[str]:
    text = (ROOT / page).read_text()
    return [code for language, code in _BLOCK.findall(text) if language in languages]


def commands(page: str) -> list[str]:
    """Each line of the page's shell blocks, with the lines that continue it."""
    script = "".join(blocks(page, "sh", "bash", "shell", "console"))
    lines = (line.strip() for line in re.split(r"(?<!\\)\n", script))
    return list(dict.fromkeys(line for line in lines if line and not line.startswith("#")))


def prose(page: str) -> str:
    """The page without its blocks."""
    return _BLOCK.sub("", (ROOT / page).read_text())


def sections(page: str) -> dict[str, str]:
    """The text below each heading of the second level."""
    _, *parts = re.split(r"^## (.*)\n", prose(page), flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def rows(text: str, first_column: str) -> list[dict[str, str]]:
    """The rows of all tables that begin with this column, each by the names of the columns."""
    found = []
    for table in re.findall(rf"^\| {first_column} \|.*\n(?:\|.*\n)+", text, re.MULTILINE):
        names, _, *lines = (
            [cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
            for line in table.splitlines()
        )
        found += [dict(zip(names, cells, strict=True)) for cells in lines]
    return found


def code_in(text: str) -> list[str]:
    return re.findall(r"`([^`]+)`", text)
