"""Reads the user's own files for what they are certain to do, without running them."""

from __future__ import annotations

import os
import sys

from _muster_warm.auto import modules
from _muster_warm.auto.step import OPENING, Step

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from collections.abc import Iterator
    from importlib.machinery import ModuleSpec

    from _muster_warm.auto.step import Assignment
else:
    import _ast as ast


def _stamp(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _dotted(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _text(node: ast.AST) -> bytes | None:
    if type(node).__name__ == "Index":  # Python 3.8
        node = vars(node)["value"]
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value.encode(sys.getfilesystemencoding(), "replace")
    return None


def _setting(node: ast.AST) -> list[ast.expr]:
    """Both operands of `os.environ[name] = value` or `os.environ.setdefault(name, value)`."""
    if isinstance(node, ast.Assign) and len(node.targets) == 1:
        target = node.targets[0]
        if isinstance(target, ast.Subscript) and _dotted(target.value) == "os.environ":
            return [target.slice, node.value]
    elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
        if _dotted(call.func) == "os.environ.setdefault" and len(call.args) == 2:
            return call.args
    return []


def _assignment(node: ast.stmt) -> Assignment | None:
    """If it sets a variable to a literal."""
    name, value = map(_text, words) if (words := _setting(node)) else (None, None)
    return (name, value, isinstance(node, ast.Expr)) if name and value is not None else None


def _conditionals(tree: ast.Module) -> Iterator[bytes]:
    """The variables that are set under an `if`, other than one about `__name__`."""
    nodes: list[tuple[ast.AST, bool]] = [(tree, False)]
    while nodes:
        node, is_conditional = nodes.pop()
        if is_conditional and (words := _setting(node)) and (name := _text(words[0])):
            yield name
        if isinstance(node, ast.If):
            is_conditional |= _dotted(getattr(node.test, "left", node.test)) != "__name__"
        for field in ("body", "orelse", "handlers", "finalbody", "cases"):
            nodes += [(each, is_conditional) for each in getattr(node, field, [])]


def _is_inert(node: ast.AST | None) -> bool:
    """Whether it calls nothing, and changes nothing but a name in its module."""
    if isinstance(node, ast.Expr):
        return _is_inert(node.value)
    if isinstance(node, ast.Assign):
        return all(map(_is_inert, [*node.targets, node.value]))
    if isinstance(node, (ast.List, ast.Tuple)):
        return all(map(_is_inert, node.elts))
    if isinstance(node, ast.FunctionDef):
        defaults = [*node.args.defaults, *node.args.kw_defaults]
        return not node.decorator_list and all(map(_is_inert, defaults))
    return node is None or isinstance(node, (ast.Constant, ast.Name, ast.Pass))


class Sources:
    """The files that have been read so far. sys.path must be the script's."""

    def __init__(self) -> None:
        # The variables that some file sets at its top level, and so in every worker alike.
        self.constants: set[tuple[bytes, bytes | None]] = set()
        # Those that are set under a condition, which may hold only in a later generation.
        self.conditionals: set[bytes] = set()
        self._stamps: dict[str, tuple[int, int, int] | None] = {}

    def read(self, path: str | None) -> list[ast.stmt] | None:
        """Returns None unless it is a plain file of valid Python."""
        text = self._load(path)
        return None if text is None else self._parse(text)

    def note(self, path: str | None) -> None:
        """Like `read`, but spares most files the parser."""
        if (text := self._load(path)) and b"environ" in text:
            self._parse(text)

    def _load(self, path: str | None) -> bytes | None:
        if path is None or not os.path.isfile(path):
            return None
        self._stamps.setdefault(path, _stamp(path))
        try:
            with open(path, "rb") as file:
                return file.read()
        except OSError:
            return None

    def _parse(self, text: bytes) -> list[ast.stmt] | None:
        try:
            tree = compile(text, "", "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None
        assert isinstance(tree, ast.Module)
        self.constants.update(each[:2] for each in map(_assignment, tree.body) if each)
        self.conditionals.update(_conditionals(tree))
        return tree.body

    def have_changed(self) -> bool:
        return any(_stamp(path) != stamp for path, stamp in self._stamps.items())


class Opening:
    """The imports that a worker makes before any statement whose effect is not plain to see.

    Takes the worker's command. It follows the imports into the user's own modules.
    """

    def __init__(self, sources: Sources, command: list[str]) -> None:
        self.steps: list[Step] = []
        self.assignments: list[Assignment] = []
        self._sources = sources
        self._entered: set[str] = set()
        _python, _unbuffered, first, *rest = command
        if first == "-m":
            self._run_module(rest[0])
        elif first == "-c":  # --run-path
            self._run_path(rest[1])
        else:
            self._run_path(first)

    def _run_path(self, path: str) -> None:
        self._follow(os.path.join(path, "__main__.py") if os.path.isdir(path) else path, "")

    def _run_module(self, name: str) -> None:
        spec = modules.locate(name)
        if spec and spec.submodule_search_locations is not None:
            spec = modules.locate(name := f"{name}.__main__")
        package = name.rpartition(".")[0]
        if spec and (not package or self._import(package, [])):
            self._follow(spec.origin, package)

    def _follow(self, path: str | None, package: str) -> bool:
        """Like the methods below, returns whether the opening goes on afterwards."""
        body = self._sources.read(path)
        return body is not None and all(self._execute(node, package) for node in body)

    def _execute(self, node: ast.stmt, package: str) -> bool:
        if isinstance(node, ast.Import):
            return all(self._import(each.name, []) for each in node.names)
        if isinstance(node, ast.ImportFrom):
            base = package.rsplit(".", node.level - 1)[0] if node.level else ""
            name = ".".join(filter(None, (base, node.module)))
            parts = [each.name for each in node.names]
            return bool(base or not node.level) and self._import(name, parts)
        if assignment := _assignment(node):
            self.assignments.append(assignment)
            return True
        return _is_inert(node)

    def _import(self, name: str, parts: list[str]) -> bool:
        top = modules.locate(name.partition(".")[0])
        if top is None:
            return False
        if modules.is_installed(top):
            step = Step(name, OPENING)
            step.parts, step.assignments = parts, list(self.assignments)
            self.steps.append(step)
            return True
        submodules = [each for part in parts if modules.locate(each := f"{name}.{part}")]
        return all(
            self._enter(each, modules.locate(each)) for each in modules.lineage(name) + submodules
        )

    def _enter(self, name: str, spec: ModuleSpec | None) -> bool:
        if spec is None:
            return False
        if name in self._entered or not spec.has_location:
            return True
        self._entered.add(name)
        is_package = spec.submodule_search_locations is not None
        return self._follow(spec.origin, name if is_package else name.rpartition(".")[0])
