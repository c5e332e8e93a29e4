"""The manual's flags, variables, messages, tests, folders and links are those of the product."""

import ast
import re

import manual
import pytest
from harness import run
from manual import ROOT

REFERENCE = "docs/reference/command-line.md"


def product_sources():
    """The text of each file, with adjacent string literals joined."""
    return [
        re.sub(r'"\s*\n\s*"', "", path.read_text())
        for folder in ("common", "launcher", "worker")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".cc", ".h", ".py") and not path.stem.endswith("_test")
    ]


def documented_flags(command):
    """A heading names the commands of its flags, unless a row has only some of them."""
    return {
        flag
        for heading, text in manual.sections(REFERENCE).items()
        for row in manual.rows(text, "flag")
        if command in re.findall(r"\w+", row.get("only") or heading)
        for flag in manual.code_in(row["flag"])
    }


def test_the_reference_has_the_commands_and_flags_of_the_help(muster):
    offered = re.findall(r"^  ([\w-]+)  ", run(muster, "--help").stdout, re.MULTILINE)
    listed = manual.rows(manual.prose(REFERENCE), "command")
    assert sorted(row["command"].strip("`").split()[1] for row in listed) == sorted(offered)
    for command in offered:
        text = run(muster, command, "--help").stdout
        flags = set(re.findall(r"^  ((?:-\w, )?--[\w-]+(?: \S+)?)", text, re.MULTILINE))
        assert documented_flags(command) == flags - {"--help", "-h, --help"}, command


def test_the_reference_marks_the_flags_that_have_a_variable(muster):
    variables = re.findall(r"\bPET_([A-Z_]+)", run(muster, "help", "run").stdout)
    marked = {
        re.search(r"--([\w-]+)", row["flag"])[1]
        for row in manual.rows(manual.prose(REFERENCE), "flag")
        if "†" in row["flag"]
    }
    assert marked == {name.lower().replace("_", "-") for name in variables}


def test_the_reference_has_the_variables_of_the_source():
    source = "".join(product_sources())
    documented = set(manual.code_in(manual.sections(REFERENCE)["Variables"]))
    ours = set(re.findall(r'"(MUSTER_\w*[A-Z])"', source))
    assert {name for name in documented if name.startswith("MUSTER_")} == ours
    # glog reads its own.
    others = {name for name in documented if re.fullmatch(r"(?!GLOG_)[A-Z]+_\w+", name)}
    assert {name for name in others if f'"{name}"' not in source} == set()


def test_each_message_of_troubleshooting_is_in_the_source():
    sources = ["\n".join(re.findall(r'"(?:[^"\\\n]|\\.)*"', text)) for text in product_sources()]
    rows = manual.rows(manual.prose("docs/guide/troubleshooting.md"), "message")
    messages = [message for row in rows for message in manual.code_in(row["message"])]
    assert len(messages) >= len(rows) > 0

    def in_one_file(message):
        parts = [part.strip() for part in message.split("…")]
        return any(all(part in source for part in parts) for source in sources)

    assert [message for message in messages if not in_one_file(message)] == []


def test_each_guarantee_has_a_test_that_names_it():
    sections = manual.sections("docs/reference/guarantees.md").values()
    assert len(sections) == 10
    for number, text in enumerate(sections, start=1):
        file, name = re.search(r"^Test: `(.*)::(.*)`$", text, re.MULTILINE).groups()
        module = ast.parse((ROOT / "tests/e2e" / file).read_text())
        tests = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
        title = f"{name} {ast.get_docstring(tests[name])}"
        assert re.search(rf"(?i)guarantees?[ _](\d and )?{number}", title), title


def test_the_architecture_has_the_folders_of_the_tree():
    named = set()
    for row in manual.rows(manual.prose("docs/architecture.md"), "folder"):
        folders = [name for name in manual.code_in(" ".join(row.values())) if name.endswith("/")]
        parent = folders[0]
        for name in folders:
            places = {ROOT / parent / name, ROOT / name}
            assert any(place.is_dir() for place in places), name
            named |= places
    present = {
        path
        for pattern in ["launcher/*", "launcher/*/*", "worker/*"]
        for path in ROOT.glob(f"{pattern}/BUILD.bazel")
    }
    assert {path.parent for path in present} - named == set()


def test_the_files_that_the_architecture_traces_exist():
    rows = manual.rows(manual.prose("docs/architecture.md"), "file")
    files = [name for row in rows for name in manual.code_in(row["file"])]
    assert len(files) > 20
    assert [name for name in files if not (ROOT / "launcher" / name).is_file()] == []


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", manual.prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*manual.PAGES, "CONTRIBUTING.md", "CHANGELOG.md"])
def test_links_resolve(page):
    def resolves(link):
        file, _, anchor = link.partition("#")
        target = (ROOT / page).parent / file if file else ROOT / page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", manual.prose(page))
    assert [link for link in links if not resolves(link)] == []
