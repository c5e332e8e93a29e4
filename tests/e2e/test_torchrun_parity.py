"""The same command lines under the real torchrun and muster must have the same effect.

Only what has to differ is normalised: random names, free ports, and the address that a c10d
rendezvous picks.
"""

import json
import os
import re
import shlex
import shutil
import tempfile
from pathlib import Path

import pytest
from harness import run, start

PROBE = """
import json, os, sys

rank = os.environ["RANK"]
error_file = os.environ["TORCHELASTIC_ERROR_FILE"]
record = {
    "variables": dict(os.environ),
    "arguments": sys.argv,
    "name": __name__,
    "module": __spec__ and __spec__.name,
    "python": os.path.realpath(sys.executable),
    "directory": os.getcwd(),
    "error file exists": os.path.exists(error_file),
    "error file has a folder": os.path.isdir(os.path.dirname(error_file)),
    "unbuffered": sys.__stdout__.write_through,
    "leads its process group": os.getpgrp() == os.getpid(),
}
with open(f"records/{rank}", "x") as file:
    json.dump(record, file)
for fd, word in [(1, "apple"), (1, "pear, ripe"), (2, "plum"), (2, "fig")]:
    os.write(fd, f"probe {rank}: {word}\\n".encode())
"""

# They are read only by MPI_Init.
FOR_MPI = ("PMI_PORT", "PMI_ID", "PMIX_", "OMPI_MCA_", "MPIR_CVAR_")
FREE_PORT = ("MASTER_ADDR", "MASTER_PORT")
STANDALONE = (*FREE_PORT, "TORCHELASTIC_RUN_ID")


def without_random_names(path):
    path = re.sub(rf"^{re.escape(tempfile.gettempdir())}/[^/]+", "TEMPORARY", path)
    path = re.sub(r"/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}_", "/UUID_", path)
    return re.sub(r"^((?:TEMPORARY|.*logs\d?)/[^/]+)_\w{8}(?=/|$)", r"\1_RANDOM", path)


def read_workers(free):
    workers = {int(path.name): json.loads(path.read_text()) for path in Path("records").iterdir()}
    for name in free:
        values = {worker["variables"].pop(name) for worker in workers.values()}
        assert len(values) == 1 and values != {""}, f"the ranks must agree on {name}"
    for worker in workers.values():
        variables = worker["variables"]
        for name in list(variables):
            if name.startswith(("MUSTER_", *FOR_MPI)) or name == "GLOO_SOCKET_IFNAME":
                del variables[name]
        # The probe's folder.
        if "torchelastic_" in variables.get("PYTHONPATH", ""):
            del variables["PYTHONPATH"]
        error_file = variables["TORCHELASTIC_ERROR_FILE"]
        # torchrun makes it absolute from Python 3.12 on, and muster always does.
        error_file = error_file.removeprefix(f"{Path.cwd()}/")
        # A job without logs has no folder for each worker under muster.
        variables["TORCHELASTIC_ERROR_FILE"] = re.sub(
            r"^TEMPORARY/[^/]+/attempt_0/(\d+)/error\.json$",
            r"TEMPORARY/error_\1.json",
            without_random_names(error_file),
        )
    return workers


def probe_lines(text):
    """The workers' lines, without the launcher's own. Workers write in no fixed order."""
    return sorted(line for line in text.splitlines() if re.search(r"probe \d+: ", line))


def read_logs():
    return {
        without_random_names(str(path)): path.is_dir() or sorted(path.read_text().splitlines())
        for path in Path().glob("logs*/**/*")
    }


@pytest.fixture
def compare(muster, torchrun):
    """Runs a job, given as one command line per node, under both, and compares all it left.

    `free` names the variables whose values the launcher chooses, and `ignore` other entries of
    the probe's record. Returns what was seen, for the test to check that it was not vacuous.
    """
    Path("probe.py").write_text(PROBE)

    def observe(launcher, lines, env, hosts, free, ignore):
        Path("records").mkdir()
        starters = [host.start for host in hosts] if hosts else [start] * len(lines)
        nodes = [
            start_node(*launcher, *shlex.split(line), env=env)
            for start_node, line in zip(starters, lines, strict=True)
        ]
        assert [node.wait() for node in nodes] == [0] * len(nodes)
        seen = {
            "workers": read_workers(free),
            "stdout": [probe_lines(node.stdout) for node in nodes],
            "stderr": [probe_lines(node.stderr) for node in nodes],
            "logs": read_logs(),
        }
        for worker in seen["workers"].values():
            for entry in ignore:
                del worker[entry]
        for folder in ["records", *Path().glob("logs*")]:
            shutil.rmtree(folder)
        return seen

    def compare(*lines, workers, env=None, hosts=None, free=(), ignore=()):
        # As when PyTorch's environment is active.
        # Some torchrun scripts start through a shell, which would add PWD.
        env = {"PATH": f"{torchrun.parent}:/usr/bin:/bin", "PWD": Path.cwd(), **(env or {})}
        theirs = observe([torchrun], lines, env, hosts, free, ignore)
        ours = observe([muster, "run"], lines, env, hosts, free, ignore)
        assert sorted(ours["workers"]) == sorted(theirs["workers"]) == list(range(workers))
        for rank, worker in theirs["workers"].items():
            assert ours["workers"][rank]["variables"] == worker["variables"]
            assert ours["workers"][rank] == worker
        for part in ("stdout", "stderr", "logs"):
            assert ours[part] == theirs[part], part
        return ours

    return compare


def each(seen, variable):
    return [worker["variables"][variable] for _, worker in sorted(seen["workers"].items())]


def test_no_flags_and_arguments_that_look_like_flags(compare):
    seen = compare("probe.py --nnodes 3 -m '' 'two words' --help", workers=1, free=STANDALONE)
    assert seen["workers"][0]["arguments"][1:] == ["--nnodes", "3", "-m", "", "two words", "--help"]


def test_static_job_with_uneven_nodes_and_roles(compare):
    job = "--nnodes 3 --master-addr localhost --master-port 4000 --rdzv-id job --max-restarts 2"
    seen = compare(
        f"{job} --node-rank 2 --nproc-per-node 2 --role trainer --tee 1 probe.py",
        f"{job} --node-rank 0 --nproc-per-node 3 --role trainer --tee 2 probe.py",
        f"{job} --node-rank 1 --nproc-per-node 1 --role reader --tee 3 probe.py",
        workers=6,
    )
    assert each(seen, "ROLE_RANK") == ["0", "1", "2", "0", "3", "4"]


def test_static_endpoint_and_inherited_variables(compare):
    inherited = {
        "OMP_NUM_THREADS": 5,
        "TORCH_NCCL_ASYNC_ERROR_HANDLING": 0,
        "CUDA_VISIBLE_DEVICES": "3,1",
        "LOCAL_RANK": 9,
        "RANK": 9,
        "WORLD_SIZE": 99,
        "MASTER_PORT": 9,
        "UNRELATED": "a=b\nc",
    }
    seen = compare(
        "--rdzv-endpoint 127.0.0.2:4001 --master-port 4002 --rdzv-conf timeout=60,unknown=1"
        " --signals-to-handle SIGTERM,SIGUSR1 --nproc-per-node 2 probe.py",
        env=inherited,
        workers=2,
    )
    assert each(seen, "MASTER_PORT") == ["4001"] * 2


def test_c10d_job_with_uneven_hosts(compare, network):
    job = "--nnodes 2 --rdzv-backend c10d --rdzv-endpoint n2 --rdzv-id 42"
    seen = compare(
        f"{job} --nproc-per-node 1 --log-dir logs1 --tee 3 probe.py",
        f"{job} --nproc-per-node 2 --log-dir logs2 --tee 3 probe.py",
        hosts=network.add_hosts("n1", "n2"),
        free=FREE_PORT,
        workers=3,
    )
    assert each(seen, "GROUP_RANK") == ["0", "1", "1"]


def test_store_sharing_switched_off(compare):
    seen = compare(
        "--standalone --nproc-per-node cpu probe.py",
        env={"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": 1},
        free=STANDALONE,
        workers=len(os.sched_getaffinity(0)),
    )
    assert each(seen, "TORCHELASTIC_USE_AGENT_STORE")[0] == "False"


def test_module_and_local_rank_in_arguments(compare):
    words = ["$local_rank", "a${local_rank}b", "$local_ranks", "$$", "$$local_rank", "$HOME", "$"]
    seen = compare(
        f"--standalone --nproc-per-node 2 -m probe {shlex.join(words)}", free=STANDALONE, workers=2
    )
    assert seen["workers"][1]["module"] == "probe"
    assert seen["workers"][1]["arguments"][1:3] == ["1", "a1b"]


def test_run_path(compare):
    seen = compare(
        "--master-port 4000 --nproc-per-node 2 --run-path --no-python probe.py '$local_rank'",
        workers=2,
        # Here torchrun's workers are children of multiprocessing, and muster's are as always.
        ignore=["leads its process group", "unbuffered"],
    )
    assert seen["workers"][1]["name"] == "__main__"


def test_no_python_searches_path(compare):
    seen = compare("--master-port 4000 --no-python python probe.py", workers=1)
    assert not seen["workers"][0]["unbuffered"]


def test_python_exec_wins(compare):
    Path("wrapper").write_text('#!/bin/sh\nWRAPPED="$*" exec python "$@"\n')
    Path("wrapper").chmod(0o755)
    seen = compare("--master-port 4000 probe.py x", env={"PYTHON_EXEC": "./wrapper"}, workers=1)
    assert each(seen, "WRAPPED") == ["-u probe.py x"]


def test_pet_variables_are_defaults(compare):
    defaults = {
        "PET_NPROC_PER_NODE": 2,
        "PET_MASTER_PORT": 4000,
        "PET_ROLE": "overridden",
        "PET_MODULE": 1,
        "PET_STANDALONE": 0,
        "PET_LOG_DIR": "logs",
        "PET_TEE": 1,
    }
    seen = compare("--role flag probe", env=defaults, workers=2)
    assert seen["stdout"][0][0] == "[flag0]:probe 0: apple"


def test_prefixes_underscores_and_repeats(compare):
    seen = compare(
        "--nproc_per_node=4 --nproc-per 2 --master_port=4000 --rdzv_id a --rdzv-i=b --max_r 1"
        " --log_dir=logs -r1 -t 2 --monitor_interval 0.05 --start_method fork probe.py",
        workers=2,
    )
    assert "logs/b_RANDOM/attempt_0/1/stdout.log" in seen["logs"]


def test_redirects_and_tee_by_local_rank(compare):
    seen = compare(
        "--standalone --nproc-per-node 4 --log-dir logs --redirects 0:1,1:3 --tee 1:2,2:3 probe.py",
        free=STANDALONE,
        workers=4,
    )
    assert seen["logs"]["logs/UUID_RANDOM/attempt_0/1/stderr.log"]


def test_filters_and_prefix_template(compare):
    seen = compare(
        "--master-port 4000 --nproc-per-node 3 --log-dir logs --tee 3 --local-ranks-filter 0,2"
        " --duplicate-stdout-filters 'pear,, ripe,quince' --duplicate-stderr-filters fig probe.py",
        env={"TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE": "<${role_name} ${local_rank} ${rank}> "},
        workers=3,
    )
    assert seen["logs"]["logs/none_RANDOM/attempt_0/filtered_stdout.log"] == [
        "<default 0 0> probe 0: pear, ripe",
        "<default 2 2> probe 2: pear, ripe",
    ]


def test_rank_filter_without_tee(compare):
    seen = compare(
        "--master-port 4000 --nproc-per-node 2 --log-dir logs --local-ranks-filter 1 probe.py",
        workers=2,
    )
    assert seen["stdout"] == [["probe 1: apple", "probe 1: pear, ripe"]]


def test_log_dir_dev_null(compare):
    seen = compare("--master-port 4000 --nproc-per-node 2 --log-dir /dev/null probe.py", workers=2)
    assert each(seen, "TORCHELASTIC_ERROR_FILE") == ["", ""]


@pytest.mark.parametrize(("visible", "expected"), [(None, ["0", "1"]), ("7,5,3", ["7", "5"])])
def test_virtual_local_rank(compare, visible, expected):
    seen = compare(
        "--master-port 4000 --nproc-per-node 2 --virtual-local-rank probe.py '$local_rank'",
        env={"CUDA_VISIBLE_DEVICES": visible},
        workers=2,
    )
    assert each(seen, "CUDA_VISIBLE_DEVICES") == expected


LIST_FLAGS = """
import json
from torch.distributed.run import get_args_parser
print(json.dumps([
    [flag] if action.nargs == 0 else [flag, str((action.choices or [action.default or 1])[0])]
    for action in get_args_parser()._actions
    for flag in action.option_strings
]))
"""


def test_every_flag_of_torchrun_is_known(muster, torch_python):
    def is_unknown(words):
        # With no script the command is always refused, and the reason tells.
        refusal = run(muster, "run", *words, status=None)
        assert refusal.returncode in (0, 2)
        return re.search(
            r"(unknown|unrecognized) (flag|option|argument)", refusal.stderr, re.IGNORECASE
        )

    flags = json.loads(run(torch_python, "-c", LIST_FLAGS).stdout)
    assert ["--nproc_per_node", "1"] in flags
    assert is_unknown(["--no-such-flag", "1"])
    assert [words for words in flags if is_unknown(words)] == []
