"""What muster.steps saves and restores in Python: values, tensors, DDP, FSDP2 and resizes."""

import json
import os
import random
import shutil
import signal
from pathlib import Path

import pytest
from harness import sanitizer, start

WORKERS = Path(__file__).with_name("python_workers")


@pytest.fixture
def launch(muster, prefix, torch_python):
    """Starts a job that imports PyTorch only once, as that is most of its time."""
    env = {"PYTHON_EXEC": torch_python, "PYTHONPATH": prefix / "lib/python", "OMP_NUM_THREADS": 1}
    command = muster, "run", "--preload=torch,torch._dynamo,torch.distributed.fsdp"
    return lambda script, ranks, *flags: start(
        *command, f"--nproc-per-node={ranks}", *flags, WORKERS / script, env=env
    )


def test_python_and_numpy_values(python):
    assert "all checks passed" in python.run(WORKERS / "steps_plain.py").stdout


def test_tensors_modules_and_optimizers(python, each_torch_python):
    output = python.run(WORKERS / "steps_torch.py", python=each_torch_python).stdout
    assert "all checks passed" in output


def test_it_imports_neither_numpy_nor_torch(python, torch_python):
    program = """
        import sys, muster
        state = {"seen": [], "data": bytearray(1)}
        for step in muster.steps(int(sys.argv[1]), state, "folder"):
            state["seen"].append(step)
            state["data"][0] += 1
        assert muster.load("folder") == state
        print(*state["seen"], state["data"][0], {"numpy", "torch"} & set(sys.modules))
    """
    assert python.run(program, 2, python=torch_python).stdout == "0 1 2 set()\n"
    assert python.run(program, 4, python=torch_python).stdout == "0 1 2 3 4 set()\n"


@pytest.mark.timeout(300)
def test_ddp_of_three_ranks_resumes_bit_for_bit(launch):
    job = launch("steps_ddp.py", 3, "--max-restarts=2")
    assert job.wait(timeout=280) == 0
    # After step 0, DDP knows the new order of its buckets but has not yet applied it.
    assert "rank 0 starts at 1" in job.stdout and "rank 0 starts at 5" in job.stdout
    for rank in range(3):
        assert Path(f"resumed{rank}").read_text() == Path(f"undisturbed{rank}").read_text()
    files = Path("checkpoints/step-00000008").glob("*.safetensors")
    assert sum(b'"model/0.weight":{"dtype"' in path.read_bytes() for path in files) == 1


@pytest.mark.timeout(300)
def test_dtensors_resume_bit_for_bit_and_are_resharded(launch):
    for size in (4, 3):
        job = launch("steps_fsdp.py", size)
        assert job.wait(timeout=140) == 0 and job.stdout.count("all checks passed") == size


def test_a_resize_hands_on_each_ranks_state(python):
    program = """
        import json, os, random, muster
        rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        random.seed(10 * size + rank)
        own = {"rank": rank}
        loop = muster.steps(1, {"own": own}, "folder")
        list(loop)
        with open(f"{size}-{rank}", "w") as file:
            json.dump([loop.saved_world_size, own["rank"], random.random()], file)
    """
    results = {}
    for size in (2, 3):
        python.run(program, ranks=size)
        results[size] = [json.loads(Path(f"{size}-{rank}").read_text()) for rank in range(size)]
    (_, _, first), (_, _, second) = results[2]
    assert results[3] == [[2, 0, first], [2, 1, second], [2, 0, random.Random(32).random()]]


def test_sigterm_saves_and_skips_the_code_after_the_loop(python):
    program = """
        import muster
        done = {"steps": 0}
        for step in muster.steps(10**15, {"done": done}, "folder", every=10**15):
            done["steps"] += 1
            if step == 3:
                print("running")
        print("finished")
    """
    worker = python.start(program)
    worker.wait_for_output("^running$")
    worker.signal(signal.SIGTERM)
    assert worker.wait() == 143 and "finished" not in worker.stdout
    python.run("import muster; c = muster.load('folder'); assert c['done']['steps'] == c.step > 3")


@sanitizer.skip("it allows no thread in a forked child", under=("tsan",))
def test_a_loaders_processes_outlast_a_sigterm_to_the_whole_group(python, torch_python):
    program = """
        import time, muster, torch
        loop = muster.steps(10**6, {}, "folder", every=10**6)
        batches = iter(torch.utils.data.DataLoader(range(10**9), num_workers=2))
        for step in loop:
            for _ in range(10):
                print("step", step, int(next(batches)))
                time.sleep(0.05)
    """
    worker = python.start(program, python=torch_python)
    worker.wait_for_output("^step 1 ")
    os.killpg(worker.pid, signal.SIGTERM)
    assert worker.wait() == 143
    done = int(worker.stdout.split()[-2]) + 1
    assert Path(f"folder/step-{done:08}").is_dir() and "Traceback" not in worker.stderr


def test_ctrl_c_ends_the_wait_for_other_ranks(python):
    job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500, "WORLD_SIZE": 2, "RANK": 0}
    program = """
        import signal, muster
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.alarm(1)
        muster.steps(1, {}, "folder")
    """
    worker = python.start(program, env=job)
    assert worker.wait() == -signal.SIGINT and "muster/_steps" in worker.stderr


def test_load_reads_what_the_c_interface_saved(python):
    program = """
        import ctypes, sys, muster, numpy as np
        from muster._native import FLOAT32, HOST, INT64, Buffer, StepsOptions, check, lib

        class State(ctypes.Structure):
            _fields_ = ("name", ctypes.c_char_p), ("buffer", Buffer), ("shared", ctypes.c_int32)

        weights, count = np.array([1.5, 2.5], "f4"), np.array([7])
        state = (State * 2)(
            State(b"weights", Buffer(weights.ctypes.data, 2, FLOAT32, HOST), 1),
            State(b"count", Buffer(count.ctypes.data, 1, INT64, HOST), 0),
        )
        options = StepsOptions(ctypes.sizeof(StepsOptions), b"folder")
        steps, step, pointer = ctypes.c_void_p(), ctypes.c_int64(), ctypes.byref
        total, size = ctypes.c_int64(1), ctypes.c_size_t(2)
        check(lib.muster_steps_begin(total, state, size, pointer(options), pointer(steps)))
        while step.value >= 0:
            check(lib.muster_steps_next(steps, pointer(step)))
        lib.muster_steps_free(steps)

        for kind in (np.ndarray, memoryview):
            saved = muster.load("folder")
            assert {type(value) for value in saved.values()} == {kind}
            assert saved["weights"].tolist() == [1.5, 2.5] and saved["count"].tolist() == [7]
            sys.modules["numpy"] = None
        muster.steps(1, {}, "folder")
    """
    worker = python.start(program)
    assert worker.wait() == 1 and "a program in C or C++ saved it" in worker.stderr


def test_a_plain_object_in_a_dict_is_restored_in_place(python):
    program = """
        import dataclasses, enum, sys, muster
        Phase = enum.Enum("Phase", "EARLY LATE")
        @dataclasses.dataclass
        class Progress:
            steps: int = 0
        progress = Progress()
        state = {"all": {"progress": progress, "phase": Phase.EARLY}}
        for step in muster.steps(int(sys.argv[1]), state, "~/folder"):
            progress.steps += 1
            state["all"]["phase"] = Phase.LATE
        print(progress.steps, state["all"]["phase"].name, Phase.EARLY.name)
    """
    for total in (3, 6, 6):
        assert python.run(program, total).stdout == f"{total} LATE EARLY\n"
    assert not Path("~").exists()


def test_end_saves_its_step_and_a_loop_for_each_epoch_is_an_error(python, torch_python):
    program = """
        import muster, torch
        state = {"seen": [], "model": torch.nn.Identity()}
        loop = muster.steps(9, state, "folder")
        for step in loop:
            state["seen"].append(step)
            if step == 4:
                loop.end()
        print(muster.load("folder"))
        for epoch in range(2):
            print(list(muster.steps(8, state, "folder")))
    """
    process = python.start(program, ranks=1, python=torch_python)
    assert process.wait() == 1
    assert "[0, 1, 2, 3, 4]" in process.stdout and "[5, 6, 7]" in process.stdout
    assert "Use one loop for all epochs" in process.stderr


def test_a_rank_that_leaves_the_loop_alone_is_an_error(python):
    program = """
        import os, muster
        for step in muster.steps(9, {}, "folder"):
            if step == 4 and os.environ["RANK"] == "0":
                break
    """
    process = python.start(program, ranks=2)
    assert process.wait() == 1
    assert "All ranks must end the loop after the same step" in process.stderr


def test_load_does_not_pass_over_a_damaged_checkpoint(python):
    program = """
        import os, muster
        for total in (2, 4):
            list(muster.steps(total, {}, "folder"))
        os.remove("folder/step-00000004/manifest.json")
        muster.load("folder")
    """
    process = python.start(program)
    assert process.wait() == 1
    assert "That checkpoint is damaged" in process.stderr


def test_format_1_opens_and_another_optimizer_is_refused(python, torch_python):
    shutil.copytree(Path(__file__).with_name("data") / "checkpoint_format_1_python", "folder")
    output = python.run(WORKERS / "steps_format_1.py", python=torch_python).stdout
    assert "all checks passed" in output
