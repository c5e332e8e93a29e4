"""--preload: a module that depends on its worker at import gives the result of a cold start."""

import json
import os
import re
import signal
import sys
from pathlib import Path

import pytest
from harness import run, start
from warm_starts import COLD, WITNESS, importers, write

ENV = {"OMP_NUM_THREADS": 1, "PYTHON_EXEC": os.environ.get("MUSTER_TEST_PYTHON")}
SAY = "import os\ndef say(*words): os.write(1, (' '.join(map(str, words)) + '\\n').encode())\n"
WARM = "\nimport witness; say('cold' if witness.PID == os.getpid() else 'warm')"


def job(muster, modules, script, *flags, env=None):
    """Returns the workers' lines, sorted, and stderr."""
    write("witness.py", WITNESS)
    words = "--nproc-per-node=2", f"--preload={modules}", *flags, write("train.py", SAY + script)
    node = run(muster, "run", *words, env=ENV | (env or {}))
    return sorted(node.stdout.splitlines()), node.stderr


def write_lightning():
    """As in the real package, the rank ends up in a module that was imported before the read."""
    write(
        "utilities.py",
        """
        def rank_zero_only(function):
            return lambda *words: function(*words) if rank_zero_only.rank == 0 else None
        """,
    )
    write(
        "bolt/__init__.py",
        """
        import logging, witness
        logging.getLogger("bolt").addHandler(logging.StreamHandler())
        from bolt.rank_zero import rank_zero_only
        from bolt import trainer
        """,
    )
    write(
        "bolt/rank_zero.py",
        """
        import os
        from utilities import rank_zero_only
        rank_zero_only.rank = getattr(rank_zero_only, "rank", int(os.environ.get("RANK", 0)))
        """,
    )
    write("bolt/trainer.py", "from bolt import rank_zero_only\nRANK = rank_zero_only.rank")


def test_rank_zero_only_runs_on_rank_zero_in_each_generation(muster):
    write_lightning()
    script = """
import bolt, logging, time
generation, rank = os.environ["MUSTER_GENERATION"], os.environ["RANK"]
bolt.rank_zero_only(say)("saved by", rank, "in", generation)
assert (bolt.trainer.RANK, len(logging.getLogger("bolt").handlers)) == (int(rank), 1)
open("done" + rank, "w").close()
while not (os.path.exists("done0") and os.path.exists("done1")):
    time.sleep(0.01)
exit(generation == "1")
"""
    lines, stderr = job(muster, "bolt,bolt.trainer", script, "--max-restarts=1")
    assert lines == ["saved by 0 in 1", "saved by 0 in 2"]
    assert len(importers()) == 1
    assert stderr.count("bolt.rank_zero uses RANK at import, so each worker finishes") == 1


READS = {
    "index": "value = os.environ['RANK']",
    "getenv": "value = os.getenv('LOCAL_RANK')",
    "bytes": "value = os.environb.get(b'RANK', b'').decode()",
    "contains": "value = 'WORLD_SIZE' in os.environ and os.environ['RANK']",
    "copy": "value = os.environ.copy().get('RANK')",
    "search": "value = max([v for k, v in os.environ.items() if k == 'RANK'], default=None)",
    "expandvars": "value = os.path.expandvars('$RANK')",
    "swallowed": "try: value = os.environ['RANK']\nexcept BaseException: value = None",
}


@pytest.mark.parametrize("code", READS.values(), ids=READS)
def test_every_way_to_read_a_variable(muster, code):
    write("reader.py", "import os, witness\n" + code)
    lines, _ = job(muster, "reader", "import reader; say(reader.value)" + WARM, env={"RANK": 7})
    assert lines == ["0", "1", "warm", "warm"]


def test_a_variable_that_the_import_sets_keeps_that_value(muster):
    write("reader.py", "import os, witness; os.environ['MASTER_PORT'] = '1'")
    lines, _ = job(muster, "reader", "import reader; say(os.environ['MASTER_PORT'])" + WARM)
    assert lines == ["1", "1", "warm", "warm"]


def test_the_template_never_acts_as_rank_zero(muster):
    write(
        "reader.py",
        "import os\nif not int(r := os.getenv('RANK', 0)): print(repr(r), file=open('f', 'a'))",
    )
    job(muster, "reader", "import reader")
    assert Path("f").read_text() == "'0'\n"


def test_variables_that_all_workers_share_are_read_once(muster):
    write("reader.py", "import os; print(os.getenv('OMP_NUM_THREADS'), os.getenv('LANG'))")
    assert job(muster, "reader", "import reader", env={"OMP_NUM_THREADS": None})[0] == ["1 C.UTF-8"]


@pytest.mark.parametrize(
    "flag",
    [
        "--virtual-local-rank",
        *(f"--framework={name}" for name in ("deepspeed", "jax", "paddle", "tensorflow", "mpi")),
    ],
)
def test_the_template_stops_before_each_variable_that_workers_get(muster, flag):
    env = {"http_proxy": "http://127.0.0.1:9"}
    script = "import json; json.dump(dict(os.environ), open('env' + os.environ['RANK'], 'w'))"
    job(muster, "json", script, flag, env=env)
    given = json.loads(Path("env1").read_text())
    run(sys.executable, "-c", "import os; " + script, env=ENV | env | {"RANK": "inherited"})
    inherited = json.loads(Path("envinherited").read_text())
    names = sorted(given.keys() - inherited.keys() - {"TORCH_NCCL_ASYNC_ERROR_HANDLING"})
    assert "MUSTER_GENERATION" in names
    for name in names:
        write(f"{name}.py", f"import os; value = os.environ.get({name!r})")
    script = f"say(all(__import__(n).value == os.environ[n] for n in {names}))"
    lines, _ = job(muster, ",".join([*names, "witness"]), script + WARM, flag, env=env)
    assert lines == ["True", "True", "warm", "warm"]


@pytest.mark.parametrize(
    "modules", ["small,witness", "small,bolt", "bolt,small", "bolt,model", "model,small,bolt"]
)
def test_the_rest_stays_warm_in_any_order(muster, modules):
    write_lightning()
    write("small.py", "import os; os.chdir('.'); kept = open('train.py'); RANK = os.getenv('RANK')")
    write("model.py", "import bolt; RANK = bolt.trainer.RANK")
    script = "import bolt, model, small; say(bolt.trainer.RANK, model.RANK, small.RANK)"
    lines, _ = job(muster, modules, script + WARM)
    assert lines == ["0 0 0", "1 1 1", "warm", "warm"]


def test_real_pytorch_stays_warm(muster, each_torch_python):
    code = """
        import importlib.util, os, torch
        if importlib.util.find_spec("torch._dynamo"):
            import torch._dynamo
        import witness
        RANK = os.getenv("RANK")
    """
    write("reader.py", code)
    script = "import reader; say(reader.RANK)" + WARM + "; os._exit(0)"
    lines, _ = job(muster, "reader", script, env={"PYTHON_EXEC": each_torch_python})
    assert lines == ["0", "1", "warm", "warm"]


def test_an_error_in_the_workers_part_is_raised_by_the_scripts_import(muster):
    write("reader.py", "import os, witness\nif os.environ['RANK'] == '1': raise OSError('no GPU')")
    script = "try: import reader; say('fine')\nexcept OSError as error: say(error)"
    assert job(muster, "reader", script + WARM)[0] == ["fine", "no GPU", "warm", "warm"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda s: s.name)
def test_a_signal_stops_a_worker_in_its_part(muster, number):
    write("reader.py", "import os, time; print('rank', os.environ['RANK']); time.sleep(99)")
    node = start(muster, "run", "--preload=reader", write("train.py", "print('ran')"), env=ENV)
    node.wait_for_output("^rank 0$")
    node.signal(number)
    assert (node.wait(), node.stdout) == (128 + number, "rank 0\n")
    assert "Fatal" not in node.stderr


def test_a_read_in_another_thread_means_a_cold_start(muster):
    code = """
        import concurrent.futures, os, witness
        with concurrent.futures.ThreadPoolExecutor() as pool:
            RANK = pool.submit(lambda: os.getenv("RANK")).result()
    """
    write("reader.py", code)
    lines, stderr = job(muster, "reader", "import reader; say(reader.RANK)" + WARM)
    assert lines == ["0", "1", "cold", "cold"]
    assert re.search(COLD + "reader uses RANK at import, in a thread", stderr, re.MULTILINE)


def test_a_read_in_the_users_sitecustomize_means_a_cold_start(muster):
    write("lib/sitecustomize.py", "import os; RANK = os.getenv('RANK')")
    script = "import sitecustomize; say(sitecustomize.RANK)" + WARM
    lines, _ = job(muster, "witness", script, env={"PYTHONPATH": "lib"})
    assert lines == ["0", "1", "cold", "cold"]
