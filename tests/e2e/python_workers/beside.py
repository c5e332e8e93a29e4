"""muster and a framework in one process. The arguments are the modules, in the order of import."""

import importlib
import sys

for module in sys.argv[1:]:
    importlib.import_module(module)

import muster  # noqa: E402
import numpy as np  # noqa: E402
from checks import raises, run_checks  # noqa: E402


def use_torch(rank, size):
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    for dtype in torch.float16, torch.bfloat16, torch.float32, torch.int64, torch.bool:
        plain = torch.tensor([[1, rank, 0]], dtype=dtype)
        through_dlpack = torch.nn.Parameter(plain.clone(), requires_grad=False)
        for x in plain, through_dlpack:
            assert muster.all_reduce(x) is x
            assert torch.equal(x, torch.tensor([[2, 1, 0]], dtype=dtype))
    weight = torch.nn.Parameter(torch.full((3,), float(rank)))
    assert muster.broadcast(weight, src=1).tolist() == [1, 1, 1]
    assert [part.item() for part in muster.all_gather(weight.sum() * rank)] == [0, 3]
    assert muster.broadcast_object(weight, src=1).tolist() == [1, 1, 1]
    with raises(ValueError, "not contiguous"):
        muster.all_reduce(torch.ones(2, 3).T)
    with raises(TypeError, "torch.strided"):
        muster.all_reduce(torch.ones(2).to_sparse())

    # Each Gloo works while the other does.
    ours, theirs = torch.ones(1 << 16), torch.ones(1 << 16)
    for _ in range(3):
        work = muster.all_reduce(ours, sync_op=False)
        dist.all_reduce(theirs)
        work.wait()
    assert (ours == 8).all() and (theirs == 8).all()

    loader = torch.utils.data.DataLoader(
        range(8), batch_size=4, num_workers=2, multiprocessing_context="fork"
    )
    sums = [muster.all_reduce(batch.sum()).item() for batch in loader]
    assert sums == [12, 44]
    dist.destroy_process_group()


def use_grpc(rank, size):
    from concurrent.futures import ThreadPoolExecutor

    import grpc

    server = grpc.server(ThreadPoolExecutor(1))
    method = grpc.unary_unary_rpc_method_handler(
        lambda request, _: muster.broadcast_object(request)
    )
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Test", {"Ask": method})])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
        assert channel.unary_unary("/Test/Ask")(b"rank %d" % rank, timeout=30) == b"rank 0"
    server.stop(None).wait()


def use_paddle(rank, size):
    import paddle

    for dtype in "float16", "bfloat16", "float32", "int64", "bool":
        x = muster.all_reduce(paddle.to_tensor([1.0, rank, 0.0]).astype(dtype))
        assert x.astype("float32").tolist() == [1 if dtype == "bool" else 2, 1, 0]
    layer = paddle.nn.Linear(2, 1)
    muster.broadcast(layer.weight)
    layer(paddle.ones([1, 2]) * (rank + 1)).backward()
    assert muster.all_reduce(layer.weight.grad).tolist() == [[3], [3]]
    first, second = muster.all_gather([], layer.weight)
    assert first.tolist() == second.tolist()
    assert paddle.base.core.ProgramDesc().serialize_to_string()  # its own protobuf


def use_jax(rank, size):
    import jax
    import jax.numpy as jnp

    gradient = jax.jit(jax.grad(lambda x: (x**2).sum()))(jnp.full(3, rank + 1.0))
    for dtype in jnp.float32, jnp.bfloat16:
        x = gradient.astype(dtype)
        assert muster.all_reduce(x, out=np.empty(3, dtype)).tolist() == [6, 6, 6]
        with raises(ValueError, "read-only"):
            muster.all_reduce(x)
    assert muster.all_gather(np.empty(6, "float32"), gradient).tolist() == [2, 2, 2, 4, 4, 4]


def check_both_work(rank, size):
    (framework,) = set(sys.argv[1:]) - {"muster"}
    assert muster.all_reduce(np.ones(3)).tolist() == [2, 2, 2]
    globals()[f"use_{framework}"](rank, size)
    assert muster.all_gather_object(rank) == [0, 1]


run_checks()
