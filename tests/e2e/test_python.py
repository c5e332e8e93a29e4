"""The Python package's calls. Most checks are in python_workers/. "gpu" means the CPU double."""

import re
import shutil
from pathlib import Path

import pytest
from harness import sanitizer

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def gpu_env(double):
    return double.env | {"NCCL_SOCKET_IFNAME": "lo"}


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_arrays_and_scalars(python, ranks):
    python.check("arrays.py", ranks=ranks)


@pytest.mark.parametrize(("ranks", "via"), [(1, "host"), (3, "host"), (2, "gpu")])
def test_objects(python, gpu_env, ranks, via):
    python.check("objects.py", via, ranks=ranks, env=gpu_env)


def test_large_objects_share_no_memory_that_is_in_use(python):
    python.run(
        """
        import muster, numpy
        with muster.init() as job:
            def large(n):
                return {"text": bytes([n]) * (9 - n << 20), "array": numpy.full(1 << 20, n)}
            kept = [muster.broadcast_object(large(0))]
            works = [muster.broadcast_object(large(n), sync_op=False) for n in (1, 2)]
            kept += [work.wait() for work in works]
            for n in 3, 0, 4:
                assert muster.broadcast_object(large(n))["text"] == large(n)["text"]
            for n, each in enumerate(kept):
                assert each["text"] == large(n)["text"] and (each["array"] == n).all()
        """,
        ranks=2,
    )


def test_worked_examples(python):
    python.check("worked_examples.py", ranks=4)


def test_dlpack_on_the_host(python):
    python.check("dlpack_host.py", ranks=2)


def test_dlpack_on_the_gpu(python, gpu_env):
    python.check("dlpack_gpu.py", ranks=2, env=gpu_env)


def test_a_stand_in_for_pytorch_on_the_gpu(python, gpu_env):
    python.check("torch_gpu.py", ranks=2, env=gpu_env)


def test_store_and_registry(python):
    python.check("keys.py", ranks=3)


def test_only_what_was_written_for_the_job_outlasts_a_restart(python):
    job = python.run(
        """
        import sys, muster
        from muster import registry, store
        job = muster.init()
        print(job.generation, store.list(), registry.all("c"))
        for lifetime in "generation", "job":
            store.add(lifetime, lifetime=lifetime)
            registry.register("c", lifetime, 1, lifetime=lifetime)
            with store.once(lifetime, lifetime=lifetime) as chosen:
                print(chosen)
        sys.exit(job.generation == 1)
        """,
        ranks=1,
        flags=["--max-restarts=1"],
    )
    assert job.stdout == "1 [] {}\nTrue\nTrue\n2 ['job'] {'job': 1}\nTrue\nFalse\n"


def test_muster_check_names_the_rank_whose_operation_size_or_type_differs(python):
    job = python.run(
        """
        import muster, numpy
        with muster.init() as job:
            for op, size, dtype in ("max", 4, "f4"), ("sum", 5, "f4"), ("sum", 4, "i4"):
                if job.rank != 2:
                    op, size, dtype = "sum", 4, "f4"
                try:
                    muster.all_reduce(numpy.ones(size, dtype), op)
                except muster.Error as error:
                    print(f"{error}\\n", end="")
            assert muster.all_reduce(1) == 3
        """,
        ranks=3,
        env={"MUSTER_CHECK": 1},
    )
    usual = "ranks 0-1 called all-reduce (sum) of 4 float32"
    for odd in "(max) of 4 float32", "(sum) of 5 float32", "(sum) of 4 int32":
        assert job.stdout.count(f"rank 2 called all-reduce {odd} on the host; {usual}") == 3


def test_batches_groups_and_learning_rates(python):
    python.run("""
        from muster import batch_slice, scale_learning_rate, split_batch, split_ranks

        assert [split_batch(n, 3, "ceil")[2] for n in (64, 100, 8, 1)] == [22, 34, 3, 1]
        assert split_batch(6, 3, "ceil") == [2, 2, 2]
        assert split_batch(64, 3) == [22, 21, 21]
        assert split_batch(1, 3) == [1, 0, 0]
        assert ["abcdefgh"[batch_slice(8, 3, rank)] for rank in range(3)] == ["abc", "def", "gh"]

        assert split_ranks(8, 2) == [[0, 1, 2, 3], [4, 5, 6, 7]]
        assert [4, 5] in split_ranks(8, 4)

        assert scale_learning_rate(0.1, 4) == scale_learning_rate(0.1, 4) == 0.4
        assert scale_learning_rate(0.1, 4, "sqrt") == 0.2
        assert scale_learning_rate(0.1, 4, "none") == 0.1

        for function, *arguments in [
            (split_ranks, 8, 3), (split_ranks, 2, 4), (split_batch, 8, 0), (split_batch, -1, 2),
            (split_batch, 8, 2, "floor"), (batch_slice, 8, 2, 2), (scale_learning_rate, 0.1, 0),
        ]:
            try:
                function(*arguments)
            except ValueError:
                continue
            raise AssertionError(arguments)
        """)


def test_it_needs_no_other_package_and_can_be_moved(python, prefix):
    for part in "lib", "bin":
        shutil.copytree(prefix / part, Path("moved", part))
    program = """
        import sys
        sys.path = [path for path in sys.path if "site-packages" not in path]
        import muster
        muster.registry.register("c", "n", [1])
        with muster.init():
            print(muster.all_reduce(2), muster.registry.get("c", "n"), muster.__version__)
        print(open("/proc/self/maps").read())
        """
    output = python.run(program, env={"PYTHONPATH": "moved/lib/python"}).stdout
    assert re.match(r"2 \[1\] \d+\.\d+\.\d+\n", output)
    assert "/moved/lib/libmuster.so" in output
    assert Path("moved/lib/python/muster/py.typed").exists()

    Path("moved/lib/libmuster.so").unlink()
    broken = python.start(program, env={"PYTHONPATH": "moved/lib/python"})
    assert broken.wait() == 1
    assert re.search("ImportError: Cannot load .*/moved/lib/libmuster.so", broken.stderr)


def test_the_example_learns_the_same_on_any_number_of_ranks(python):
    def train(ranks):
        accuracy, weights = python.run(ROOT / "examples/train.py", ranks=ranks).stdout.splitlines()
        assert float(accuracy.split()[1]) > 0.9
        return [float(weight) for weight in weights.split()[1:]]

    alone = train(1)
    assert len(alone) == 4
    assert train(3) == pytest.approx(alone, abs=1e-9)


# Beside frameworks

each_order = pytest.mark.parametrize("order", [1, -1], ids=["muster-first", "muster-last"])


@sanitizer.skip("it allows no thread in a forked child", under=("tsan",))
@each_order
def test_beside_torch(python, torch_python, order):
    python.check("beside.py", *["muster", "torch"][::order], ranks=2, python=torch_python)


@sanitizer.skip("it allows no thread in a forked child", under=("tsan",))
@pytest.mark.parametrize("each_torch_python", ["torch-1.13"], indirect=True)
def test_beside_the_oldest_torch(python, each_torch_python):
    python.check("beside.py", "torch", "muster", ranks=2, python=each_torch_python)


@sanitizer.skip("it refuses RTLD_DEEPBIND")
def test_beside_a_torch_whose_gloo_is_in_the_global_scope(python, torch_python):
    program = """
        import os
        os.environ["TORCH_USE_RTLD_GLOBAL"] = "1"
        import torch, muster
        with muster.init():
            print(muster.all_reduce(torch.ones(1)).item())
        """
    for rank in python.by_hand(2, program, python=torch_python):
        assert (rank.wait(), rank.stdout) == (0, "2.0\n")


@sanitizer.skip("it cannot see grpcio's locks", under=("tsan",))
@each_order
def test_beside_grpcio(python, order):
    python.check("beside.py", *["muster", "grpc"][::order], ranks=2)


@each_order
@pytest.mark.parametrize("name", ["paddle", "jax"])
def test_beside(python, compat_python, name, order):
    python.check("beside.py", *["muster", name][::order], ranks=2, python=compat_python(name))
