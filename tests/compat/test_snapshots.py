"""`./dev compat transformers lightning`: with a callback, faults do not change the result."""

import json
import re
import signal
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).with_name("scripts")
WORKERS = Path(__file__).parents[1] / "e2e/python_workers"
STEPS = 14

pytestmark = pytest.mark.timeout(900)


def steps_of(job):
    return [int(step) for step in re.findall(r"^step (\d+)$", job.stdout, re.MULTILINE)]


@pytest.fixture
def survives(python, compat_python):
    def survives(framework, ranks, **settings):
        def start(name, ranks, **faults):
            return python.start(
                SCRIPTS / f"snapshots_{framework}.py",
                ranks=ranks,
                flags=["--max-restarts=3"],
                python=compat_python(framework),
                env={"NAME": name, "HF_HUB_OFFLINE": 1, **settings, **faults},
            )

        def run(name, **faults):
            job = start(name, ranks, **faults)
            assert job.wait(timeout=400) == 0
            paths = [Path(f"{name}-{rank}.json") for rank in range(ranks)]
            return steps_of(job), [json.loads(path.read_text()) for path in paths]

        _, expected = run("undisturbed")
        assert expected[0]["step"] == STEPS

        # In the first epoch, at the start of one, and after an evaluation within one.
        steps, results = run("killed", KILLS=[1, 4, 6])
        assert results == expected
        assert len(steps) <= STEPS + 3

        # A single rank runs with no launcher, and so gets the signal itself.
        job = start("stopped", None if ranks == 1 else ranks, SLOW_FROM=6)
        job.wait_for_output("^step 6$", timeout=200)
        job.signal(signal.SIGTERM)
        assert job.wait() == 143 and not Path("stopped-0.json").exists()
        steps, results = run("stopped")
        assert results == expected
        assert steps and steps_of(job) + steps == list(range(STEPS))

        assert run("stopped") == ([], expected)

    return survives


def test_transformers(survives):
    survives("transformers", 3)


@pytest.mark.parametrize(
    ("ranks", "settings"),
    [(3, {}), (2, {"LOADER": "stateful"}), (1, {}), (1, {"WORKERS": 1})],
    ids=["ddp", "stateful-loader", "shuffled-by-global-stream", "loader-processes"],
)
def test_lightning(survives, ranks, settings):
    survives("lightning", ranks, **settings)


def test_stateful_data_loader(python, compat_python):
    program = """
        from itertools import chain, repeat
        import muster, torch
        from torchdata.stateful_dataloader import StatefulDataLoader

        def run(total, folder):
            torch.manual_seed(1)
            loader = StatefulDataLoader(range(8), 2, shuffle=True, num_workers=workers)
            loop = muster.steps(total, {"loader": loader}, f"{folder}-{workers}")
            batches = chain(iter(loader), chain.from_iterable(repeat(loader)))
            return [(batch.tolist(), torch.rand(1).item()) for _, batch in zip(loop, batches)]

        for workers in (0, 1):
            resumed = [step for total in (2, 4, 7, 13) for step in run(total, "resumed")]
            assert resumed == run(13, "undisturbed"), workers
    """
    python.run(program, python=compat_python("lightning"))


def test_safetensors(python, compat_python):
    interpreter = compat_python("transformers")
    python.run(WORKERS / "steps_torch.py", python=interpreter)
    program = """
        import glob, muster, torch
        from safetensors.torch import load_file

        assert all(load_file(path) for path in glob.glob("*/step-*/*.safetensors"))
        files = {}
        for path in glob.glob("folder0/step-*/*.safetensors"):
            files.update(load_file(path))
        for name, tensor in muster.load("folder0").items():
            # The format has no type for these two, which appear as bytes.
            if name not in ("complex128", "float8_e5m2fnuz"):
                assert (files[name].dtype, files[name].shape) == (tensor.dtype, tensor.shape)
            if tensor.numel():
                ours, theirs = (t.reshape(-1).view(torch.uint8) for t in (tensor, files[name]))
                assert ours.equal(theirs), name
    """
    python.run(program, python=interpreter)
