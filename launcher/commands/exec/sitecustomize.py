"""The hook of `muster exec`, which each Python under its command loads through PYTHONPATH.

Every way to torchrun ends in PyTorch's `launch_agent`. This replaces it, once it is imported.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LAUNCHER = "torch.distributed.launcher.api"
FOLDER = os.path.dirname(__file__)


def patch(module: "Any") -> None:
    """Each import of PyTorch's launcher comes here, so the work is left to the first launch."""
    import runpy

    def launch_agent(*arguments: "Any", **named: "Any") -> "Any":
        path = os.path.join(FOLDER, "_muster_exec.py")
        if not os.path.exists(path):
            sys.exit("muster: `muster exec` has ended. Its command must wait for its jobs.")
        return runpy.run_path(path)["launch_agent"](FOLDER, *arguments, **named)

    module.launch_agent = launch_agent
    if hasattr(module, "DefaultLogsSpecs"):
        keep_arguments(module.DefaultLogsSpecs)


def keep_arguments(specs: "Any") -> None:
    """Afterwards, a folder that the user gave looks like one that the class has made."""
    import functools
    import inspect

    init = specs.__init__

    @functools.wraps(init)
    def keeping_init(self: "Any", *arguments: "Any", **named: "Any") -> None:
        init(self, *arguments, **named)
        given = inspect.signature(init).bind(self, *arguments, **named).arguments
        self.muster_arguments = dict(list(given.items())[1:])

    specs.__init__ = keeping_init


class Finder:
    """Finds nothing itself, but patches PyTorch's module once that has loaded."""

    def find_spec(self, name: str, path: "Any", target: "Any" = None) -> "Any":
        if name != LAUNCHER or self not in sys.meta_path:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                # A loader that has a name serves that module alone.
                if getattr(spec.loader, "name", None) == name:
                    self.watch(spec.loader)
                return spec
        return None

    def watch(self, loader: "Any") -> None:
        load = loader.exec_module

        def exec_module(module: "Any") -> None:
            load(module)
            patch(module)

        loader.exec_module = exec_module


sys.path[:] = [entry for entry in sys.path if entry != FOLDER]
sys.path_importer_cache.pop(FOLDER, None)
sys.meta_path.insert(0, Finder())
# The next one on the path, if there is one. `site` expects the ImportError if there is not.
del sys.modules[__name__]
__import__(__name__)
