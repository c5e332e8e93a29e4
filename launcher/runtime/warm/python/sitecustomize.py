"""Turns a Python that is starting up into the template that workers are forked from.

The template has a worker's own command line, and never gets past this module. Each fork returns
from it, and Python goes on to run the script. So no code of ours stands in for the interpreter's,
and no frame of ours lies below the script's.

A Python that passed over this module would run the script as the template. So the keeper puts
`-c GUARD` before the command, and this module starts Python again without it.
"""

import os
import sys

GUARD = b"raise SystemExit(97)  # muster's template"
MARK = "MUSTER_TEMPLATE"


def read_list(name: str) -> "list[bytes]":
    with open(f"/proc/self/{name}", "rb") as file:
        return file.read().split(b"\0")[:-1]


def initial_variables() -> "dict[bytes, bytes]":
    """Unlike os.environ, without what Python and .pth files have set since."""
    pairs = (entry.partition(b"=") for entry in read_list("environ"))
    return {name: value for name, _, value in pairs if name}


def restart_without_guard(command: "list[bytes]") -> None:
    at = command.index(GUARD)
    variables = {**initial_variables(), MARK.encode(): b"%d" % os.getpid()}
    os.execve(sys.executable, command[: at - 1] + command[at + 1 :], variables)


def hide_variables(variables: "dict[bytes, bytes] | os._Environ[bytes]") -> None:
    variables.pop(MARK.encode(), None)
    folder = os.fsencode(os.path.dirname(__file__))
    rest = [entry for entry in variables.pop(b"PYTHONPATH").split(b":") if entry != folder]
    if rest:
        variables[b"PYTHONPATH"] = b":".join(rest)


def leave_path() -> None:
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    for entry in list(sys.path_importer_cache):
        if entry.startswith(folder):
            del sys.path_importer_cache[entry]


def import_users_own() -> "Exception | None":
    """Returns what `site` expects from this import: as a rule, that there is no such module."""
    del sys.modules[__name__]
    try:
        __import__(__name__)
    except Exception as error:
        return error
    return None


def become_worker(command: "list[bytes]") -> "Exception | None":
    """Returns only in a worker."""
    present = set(sys.modules)
    from _muster_warm import template

    for name in set(sys.modules) - present:
        del sys.modules[name]
    leave_path()
    variables = initial_variables()
    hide_variables(variables)
    hide_variables(os.environb)
    return template.Template(command, initial_variables(), variables).run(import_users_own)


def main() -> "Exception | None":
    try:
        command = read_list("cmdline")
        if os.environ.get(MARK) == str(os.getpid()):
            return become_worker(command)
        if sys.version_info >= (3, 8) and sys.argv[0] == "-c" and GUARD in command:
            restart_without_guard(command)
    except BaseException as error:
        # `site` would print the error and go on to run the script.
        try:
            sys.excepthook(type(error), error, error.__traceback__)
        finally:
            os._exit(1)
    # Some other Python, which a wrapper around the real one has started.
    leave_path()
    return import_users_own()


failure = main()
if failure is not None:
    raise failure
