"""PyTorch's `launch_agent` under `muster exec`: turns its arguments into flags, and runs muster."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import signal
import subprocess
import sys
import threading
from typing import Any, NoReturn

# Fields of LaunchConfig whose value is that of the flag with the same name.
PLAIN = (
    "nproc_per_node",
    "max_restarts",
    "role",
    "local_addr",
    "log_line_prefix_template",
    "event_log_handler",
    "signals_to_handle",
)
# These have no effect in muster. PyTorch has copied the last into rdzv_configs.
WITHOUT_EFFECT = ("monitor_interval", "start_method", "exit_barrier_timeout", "rdzv_timeout")
PYTORCHS_GRACE = 30
PYTORCHS_RENDEZVOUS_TIMEOUT = 900
PASSED_ON = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")


def refuse(what: str, remedy: str = "Leave it out") -> NoReturn:
    print(f"muster: {what}. {remedy}, or run without `muster exec`.", file=sys.stderr)
    sys.exit(2)


def placement_flags(fields: dict[str, Any]) -> list[str]:
    least, most = fields.pop("min_nodes"), fields.pop("max_nodes")
    backend, endpoint = fields.pop("rdzv_backend"), fields.pop("rdzv_endpoint")
    run_id, conf = fields.pop("run_id"), dict(fields.pop("rdzv_configs"))
    rank = conf.pop("rank", 0)
    if conf.get("timeout") == PYTORCHS_RENDEZVOUS_TIMEOUT:
        del conf["timeout"]
    flags = ["--rdzv-conf=" + ",".join(f"{k}={v}" for k, v in conf.items())] if conf else []
    if (most, backend, endpoint) == (1, "c10d", "localhost:0"):
        # PyTorch has made up the id, which would differ from that of another node.
        return [*flags, "--standalone"]
    # PyTorch's defaults are left open, so that muster sees when a scheduler has more nodes.
    if most > 1:
        flags += [f"--nnodes={least}" + (f":{most}" if most != least else "")]
    flags += [f"--rdzv-backend={backend}"]
    if run_id and run_id != "none":
        flags.append(f"--rdzv-id={run_id}")
    if backend == "static" and (rank != 0 or most > 1):
        flags.append(f"--node-rank={rank}")
    host, _, port = endpoint.rpartition(":")
    if backend == "static" and host and port.isdigit():
        # As two flags, so that the user can override either.
        return [*flags, f"--master-addr={host.strip('[]')}", f"--master-port={port}"]
    return [*flags, f"--rdzv-endpoint={endpoint}"] if endpoint else flags


def output_flags(fields: dict[str, Any]) -> list[str]:
    # Old releases have these three in the config itself.
    given = {name: fields.pop(name, None) for name in ("log_dir", "redirects", "tee")}
    specs = fields.pop("logs_specs", None)
    if specs is not None:
        if type(specs).__name__ != "DefaultLogsSpecs":
            refuse(f"muster loads no plug-in for logs, such as {type(specs).__name__}")
        given = dict(specs.muster_arguments)
        if not given.get("log_dir"):
            with contextlib.suppress(OSError):
                os.rmdir(specs.root_log_dir)
    flags = []
    for name, value in given.items():
        if not value:
            continue
        if isinstance(value, dict):
            value = ",".join(f"{rank}:{int(streams)}" for rank, streams in value.items())
        elif name in ("redirects", "tee"):
            value = int(value)
        elif name == "local_ranks_filter":
            value = ",".join(map(str, sorted(value)))
        flags.append(flag(name, value))
    for name in ("duplicate_stdout_filters", "duplicate_stderr_filters"):
        if texts := fields.pop(name, None):
            flags.append(flag(name, ",".join(text.replace(",", ",,") for text in texts)))
    return flags


def flag(name: str, value: object) -> str:
    return f"--{name.replace('_', '-')}={value}"


def flags_for(config: Any) -> list[str]:
    fields = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    flags = output_flags(fields) + placement_flags(fields)
    for name in PLAIN:
        if (value := fields.pop(name, None)) not in (None, ""):
            flags.append(flag(name, value))
    # muster's own default is shorter where a scheduler kills after this time.
    if (grace := fields.pop("shutdown_timeout", None)) not in (None, PYTORCHS_GRACE):
        flags.append(flag("shutdown_timeout", grace))
    if fields.pop("virtual_local_rank", False):
        flags.append("--virtual-local-rank")
    if numa := fields.pop("numa_options", None):
        flags.append(flag("numa_binding", numa.affinity_mode.value))
    for field in dataclasses.fields(config):
        if field.name in fields and field.name not in WITHOUT_EFFECT:
            factory = field.default_factory
            default = field.default if factory is dataclasses.MISSING else factory()
            if fields[field.name] != default:
                refuse(f"muster has nothing like {field.name}={fields[field.name]!r}")
    return flags


def command_for(entrypoint: Any, arguments: list[str]) -> tuple[list[str], str | None]:
    """The last words for `muster run`, and the Python that they need."""
    if not isinstance(entrypoint, str):
        name = getattr(entrypoint, "__name__", repr(entrypoint))
        spec = getattr(entrypoint, "__globals__", {}).get("__spec__")
        # Under `python -m`, only the spec has the module's name.
        if name == "run_script_path" and spec and spec.name == "torch.distributed.run":
            return ["--run-path", "--", *arguments], sys.executable
        refuse(
            f"the command gave PyTorch's launcher the function {name}, and not a program",
            "Start a function with muster.launch()",
        )
    if entrypoint in (sys.executable, os.environ.get("PYTHON_EXEC")):
        # muster must know the script, for --preload.
        rest = arguments[1:] if arguments[:1] == ["-u"] else arguments
        if len(rest) > 1 and rest[0] == "-m":
            return ["--module", "--", *rest[1:]], entrypoint
        if rest and rest[0].endswith(".py") and not rest[0].startswith("-"):
            return ["--", *rest], entrypoint
    return ["--no-python", "--", entrypoint, *arguments], None


def run(command: list[str], variables: dict[str, str]) -> int:
    job: subprocess.Popen[bytes] | None = None
    early = []

    def pass_on(number: int, _frame: object) -> None:
        if job is None:
            early.append(number)
        else:
            job.send_signal(number)

    before = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.Signals[name] for name in PASSED_ON):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                before[number] = signal.signal(number, pass_on)
    try:
        sys.stdout.flush()
        sys.stderr.flush()
        job = subprocess.Popen(command, env=variables)
        for missed in early:
            job.send_signal(missed)
        status = job.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return status if status >= 0 else 128 - status


def launch_agent(
    folder: str, config: Any, entrypoint: Any, args: list[Any], *more: Any, **named: Any
) -> dict[int, None]:
    flags = flags_for(config)
    for name, value in [*(("further argument", value) for value in more), *named.items()]:
        if value is not None:
            refuse(f"muster has nothing like the {name} of PyTorch's launcher")
    words, python = command_for(entrypoint, [str(argument) for argument in args])
    variables = dict(os.environ, PYTHON_EXEC=python) if python else dict(os.environ)
    # By name, since all users see a command line, and the folder's name must stay secret.
    variables["PATH"] = os.pathsep.join([folder, *os.get_exec_path(variables)])
    status = run(["torchrun", "--from-hook", *flags, *words], variables)
    if status != 0:
        # PyTorch's exception would print a second verdict, and turn the status into 1.
        sys.exit(status)
    # Programs return nothing. Of several nodes, this one's ranks are not known here.
    return dict.fromkeys(range(config.nproc_per_node if config.max_nodes == 1 else 0))
