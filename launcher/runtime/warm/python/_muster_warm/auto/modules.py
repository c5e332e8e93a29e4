"""Where modules come from, and which of them are the user's own."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from importlib.machinery import ModuleSpec, PathFinder
    from typing import Any
else:
    from _frozen_importlib_external import PathFinder

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"
_EXTENSIONS = "/lib-dynload"


def lineage(name: str) -> list[str]:
    """For a.b, that is a and a.b."""
    parts = name.split(".")
    return [".".join(parts[: count + 1]) for count in range(len(parts))]


def places(spec: ModuleSpec) -> list[str]:
    """Its file, or the folders of a namespace package. A built-in module has neither."""
    if spec.has_location and spec.origin:
        return [spec.origin]
    return list(spec.submodule_search_locations or [])


def is_installed(spec: ModuleSpec) -> bool:
    """An editable install is not: its files stay in the project."""
    return all(
        place.startswith(_STANDARD_LIBRARY)
        or os.path.dirname(place).endswith(_EXTENSIONS)
        or "/site-packages/" in place
        or "/dist-packages/" in place
        for place in places(spec)
    )


def ask(finders: Iterable[Any], name: str, path: Any = None) -> ModuleSpec | None:
    specs = (each.find_spec(name, path, None) for each in finders if hasattr(each, "find_spec"))
    return next(filter(None, specs), None)


def find_in(folders: Iterable[str], name: str) -> ModuleSpec | None:
    return PathFinder.find_spec(name.rpartition(".")[2], list(folders))


def locate(name: str) -> ModuleSpec | None:
    """Unlike importlib.util.find_spec, this runs no package's code."""
    top, *rest = lineage(name)
    spec = ask(sys.meta_path, top)
    for part in rest:
        spec = spec and find_in(spec.submodule_search_locations or [], part)
    return spec


def is_being_imported(name: str) -> bool:
    """For a finder, which is also asked by code that only wonders whether a module exists."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_name != "_find_and_load_unlocked":
        frame = frame.f_back
    return frame.f_back is not None and frame.f_locals.get("name") == name
