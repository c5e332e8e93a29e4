"""--preload: each generator that the import made draws as in a cold start."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from harness import run
from warm_starts import COLD, WITNESS, write

PYTHON = os.environ.get("MUSTER_TEST_PYTHON", sys.executable)
SCRIPT = """
import json, os, witness
draws = {name: repr(draw()) for name, draw in witness.DRAWS.items()}
with open("draws" + os.environ.get("RANK", ""), "w") as file:
    json.dump([witness.PID != os.getpid(), draws], file)
os._exit(0)
"""


def compare(muster, code, python=PYTHON):
    """`code` defines DRAWS, a function for each name. Returns whether the workers were warm.

    Workers must differ in the draws named "fresh ...", and otherwise draw as a plain Python does.
    """
    write("witness.py", WITNESS + code)
    env = {"OMP_NUM_THREADS": 1, "PYTHON_EXEC": python}
    run(python, write("train.py", SCRIPT), env=env)
    job = run(muster, "run", "--nproc-per-node=3", "--preload=witness", "train.py", env=env)
    _, plain = json.loads(Path("draws").read_text())
    workers = [json.loads(Path(f"draws{rank}").read_text()) for rank in range(3)]
    wrong = []
    for name in plain:
        drawn = {draws[name] for _, draws in workers}
        if not (len(drawn) == 3 if name.startswith("fresh") else drawn == {plain[name]}):
            wrong.append(name)
    assert wrong == []
    (warm,) = {warm for warm, _ in workers}
    assert warm != bool(re.search(COLD, job.stderr, re.MULTILINE))
    return warm


def test_ranks_do_not_share_a_cache_file_with_a_random_name(muster):
    """As `datasets` does it for a function that it cannot hash."""
    module = """
        import os, random
        fingerprint_rng = random.Random()
        def cached_map(rows):
            path = f"cache-{fingerprint_rng.getrandbits(64):016x}"
            try:
                os.symlink(rows, path)
            except FileExistsError:
                pass
            return os.readlink(path)
    """
    write("tables.py", module)
    script = """
        import glob, os, tables, time
        generation = os.environ["MUSTER_GENERATION"]
        rows = f"{generation}.{os.environ['RANK']}"
        os.write(1, f"{tables.cached_map(rows)}\\n".encode())
        open("done" + rows, "w").close()
        while len(glob.glob(f"done{generation}.*")) < 2:
            time.sleep(0.01)
        exit(generation == "1")
    """
    flags = "--nproc-per-node=2", "--max-restarts=1", "--preload=tables"
    job = run(muster, "run", *flags, write("train.py", script))
    assert sorted(job.stdout.split()) == ["1.0", "1.1", "2.0", "2.1"]
    assert "start cold" not in job.stderr


def test_generators_of_random(muster):
    code = """
import copy, gc, pickle, random, tempfile
from random import Random, seed
class Dice(Random):
    __hash__ = None
    def __init__(self, sides):
        super().__init__()
class Holder:
    __slots__ = ("rng",)
holder = Holder()
holder.rng = Random()
reseeded, seeded_later, restored = Random(1), Random(), Random()
reseeded.seed()
seeded_later.seed(2)
state = restored.getstate()
restored.seed(3)
restored.setstate(state)
used = Random("text")
[used.gauss(0, 1) for _ in range(2001)]
original = Random()
twin = copy.deepcopy(original)
tempfile.mktemp()
DRAWS = {
    "fresh global": random.random,
    "fresh method": Random().random,
    "fresh subclass": Dice(6).random,
    "fresh slot": lambda: holder.rng.random(),
    "fresh default": lambda rng=Random(): rng.random(),
    "fresh reseeded": reseeded.random,
    "fresh restored": restored.random,
    "fresh system": random.SystemRandom().random,
    "fresh copy": copy.copy(Random()).random,
    "twins": lambda: original.random() == twin.random(),
    "zero": Random(0).random,
    "later": seeded_later.random,
    "used": lambda: used.gauss(0, 1),
    "pickled": pickle.loads(pickle.dumps(used)).random,
    "no trace": lambda: [random.seed.__module__, Random.seed.__module__, os.urandom],
}
gc.freeze()
"""
    assert compare(muster, code)


NUMPY = """
import copy
import numpy as np
from numpy import random as r
KINDS = r.MT19937, r.PCG64, r.PCG64DXSM, r.Philox, r.SFC64
"""


def test_generators_of_numpy(muster, each_torch_python):
    code = """
reseeded = r.RandomState(1)
reseeded.seed()
sequence, parent, original = r.SeedSequence(), r.default_rng(), r.default_rng()
twin = copy.deepcopy(original)
first, second = map(r.default_rng, r.SeedSequence().spawn(2))
array = np.array([r.default_rng()], dtype=object)
used = r.RandomState(2)
used.randn(2001)
DRAWS = {
    "fresh global": r.rand,
    "fresh legacy": r.RandomState().rand,
    "fresh legacy on PCG64": r.RandomState(r.PCG64()).rand,
    "fresh reseeded": reseeded.rand,
    "fresh in an array": lambda: array[0].random(),
    "fresh sequence": lambda: r.default_rng(sequence).random(),
    "fresh child": first.random,
    "fresh late child": lambda: parent.spawn(1)[0].random(),
    "siblings": lambda: first.random(2)[0] != second.random(2)[1],
    "twins": lambda: original.random() == twin.random(),
    "used": used.randn,
    "key": r.Philox(key=5).random_raw,
    "large seed": r.default_rng(2**127 + 1).random,
    "seeded child": r.default_rng(r.SeedSequence(3).spawn(1)[0]).random,
    **{f"fresh {kind.__name__}": kind().random_raw for kind in KINDS},
    **{kind.__name__: r.Generator(kind(4)).random for kind in KINDS},
}
"""
    assert compare(muster, NUMPY + code, each_torch_python)


def test_generators_that_the_import_has_drawn_from(muster, torch_python):
    code = """
import random
generators = {kind.__name__: r.Generator(kind()) for kind in KINDS}
[generator.random(9999) for generator in generators.values()]
legacy, plain = r.RandomState(), random.Random()
legacy.randn(), plain.gauss(0, 1)  # Each keeps a second number.
DRAWS = {f"fresh {name}": generator.random for name, generator in generators.items()}
DRAWS.update({"fresh legacy": legacy.randn, "fresh plain": lambda: plain.gauss(0, 1)})
"""
    assert compare(muster, NUMPY + code, torch_python)


def test_a_seeded_generator_that_the_import_has_dropped_is_no_hazard(muster, torch_python):
    """As when scipy.stats writes its docstrings."""
    code = """
def example():
    seeded, legacy = r.default_rng(1), r.RandomState(2)
    return seeded.random(), legacy.rand(), r.default_rng().random()
example()
DRAWS = {"fresh": r.rand}
"""
    assert compare(muster, NUMPY + code, torch_python)


@pytest.mark.parametrize("last", ["", "late.seed()", "torch.seed()"])
def test_generators_of_torch(muster, each_torch_python, last):
    code = f"""
import torch
def draw(generator):
    return lambda: torch.rand(1, dtype=torch.float64, generator=generator).item()
kept = torch.Generator.set_state
late, held = torch.Generator(), {{"copy": (torch.Generator(),)}}
held["copy"][0].set_state(torch.get_rng_state())
DRAWS = {{
    "fresh default": draw(None),
    "fresh copy": lambda: draw(held["copy"][0])(),
    "constant": draw(torch.Generator()),
    "seeded": draw(torch.Generator().manual_seed(1)),
    "{"fresh " if "late" in last else ""}late": draw(late),
    "no trace": lambda: [type(vars(torch.Generator)["seed"]), kept == torch.Generator.set_state],
}}
{last}
"""
    assert compare(muster, code, each_torch_python)


def test_the_watch_leaves_no_trace_in_the_tables_of_torch_compile(muster, torch_python):
    code = """
import numpy, torch
from torch._dynamo import trace_rules, utils
default = torch.default_generator
DRAWS = {
    "rules": lambda: [trace_rules.lookup(f) for f in (default.seed, torch.Generator.clone_state)],
    "setter": lambda: utils.is_rng_state_getter_or_setter(default.set_state),
    "numpy": lambda: trace_rules.is_numpy(numpy.random.seed),
}
"""
    assert compare(muster, code, torch_python)


IN_THE_WORKER = {
    "urandom": "rng = random.Random(os.urandom(8))",
    "secrets": "import secrets; rng = random.Random(secrets.randbits(64))",
    "own seed()": """
class Counter(random.Random):
    def seed(self, a=None):
        super().seed(a)
        self.start = super().random()
    def random(self):
        return self.start
rng = Counter()
""",
}


@pytest.mark.parametrize("code", IN_THE_WORKER.values(), ids=IN_THE_WORKER)
def test_a_seed_from_the_system_is_taken_by_each_worker(muster, code):
    assert compare(muster, f"import random\n{code}\nDRAWS = {{'fresh': rng.random}}")


UNKNOWN = {
    "derived": "rng = random.Random(random.getrandbits(64))",
    "derived by NumPy": "rng = r.RandomState(r.randint(2**31))",
    "derived from a lost one": "rng = r.default_rng(r.default_rng().integers(2**62))",
    "its own draw": "random.seed(random.getrandbits(64)); rng = random",
    "its own draw in NumPy": "r.seed(r.randint(2**31)); rng = r",
    "its own draw in torch": """
import torch
torch.manual_seed(torch.randint(2**62, ()).item())
class rng:
    random = lambda: torch.rand(1, dtype=torch.float64).item()
""",
    "jumped": "rng = r.Generator(r.MT19937().jumped())",
    "unwatched": "import _random; rng = type('Bare', (_random.Random,), {})()",
}


@pytest.mark.parametrize("code", UNKNOWN.values(), ids=UNKNOWN)
def test_a_state_of_unknown_origin_means_a_cold_start(muster, torch_python, code):
    code = f"import random\n{code}\nDRAWS = {{'fresh': rng.random}}"
    assert not compare(muster, NUMPY + code, torch_python)
