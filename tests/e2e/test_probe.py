"""The probe changes nothing for a script, and shows that a start-up is getting on."""

import json
import re
import signal
from pathlib import Path

import pytest
from harness import run, start, wait_until
from jobs import account

# Uses all that the probe touches: transfers, a fork, an optimizer, and a second default group.
HEALTHY = """
import os, threading, time
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
optimizer = torch.optim.Adam(model.parameters())
loader = torch.utils.data.DataLoader(torch.randn(12, 4), batch_size=2, num_workers=1)
for batch in loader:
    (dist.recv if rank else dist.send)(batch[0].clone(), 1 - rank)
    model(batch).square().sum().backward()
    optimizer.step()
    time.sleep(0.25 * rank)
dist.barrier()
names = [thread.name for thread in threading.enumerate() if not thread.daemon]
print(rank, model.module.weight.tolist(), names, flush=True)
dist.destroy_process_group()
dist.init_process_group("gloo", f"file://{os.getcwd()}/{os.getppid()}", rank=rank, world_size=2)
dist.barrier()
os._exit(0)  # Gloo's threads can abort an interpreter that is shutting down.
"""

ALONE = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.all_reduce(torch.ones(1))
"""


@pytest.mark.timeout(300)
def test_a_script_computes_and_prints_the_same_with_it(muster, each_torch_python):
    Path("train.py").write_text(HEALTHY)
    outputs = []
    for switch in 1, 0:
        env = {"PYTHON_EXEC": each_torch_python, "MUSTER_PROBE": switch, "OMP_NUM_THREADS": 1}
        job = run(muster, "run", "--nproc-per-node=2", "--preload=torch", "train.py", env=env)
        assert "muster" not in job.stderr
        outputs.append(sorted(job.stdout.splitlines()))
    assert outputs[0] == outputs[1]
    assert len(outputs[0]) == 2


def test_it_gives_stacks_without_a_tool_and_beside_a_sitecustomize(muster, each_torch_python):
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("print('own', flush=True)")
    Path("train.py").write_text(ALONE + "def load(): __import__('time').sleep(999)\nload()")
    env = {"PYTHON_EXEC": each_torch_python, "PYTHONPATH": "own", "PATH": "/nowhere"}
    job = start(muster, "run", "train.py", env=env)
    job.wait_for_output("^own$")

    def stacks():
        return json.loads(run(muster, "stacks", "--json").stdout)["stacks"]

    wait_until(lambda: "load (train.py:5)" in str(stacks()), "the stack")
    job.signal(signal.SIGINT)
    assert job.wait() == 130


def test_it_is_silent_if_pytorchs_interface_has_changed(muster, torch_python):
    change = "import torch; torch._C._distributed_c10d._dump_fr_trace_json = lambda: b'[]'"
    Path("train.py").write_text(change + ALONE + "__import__('time').sleep(0.3)")
    job = run(muster, "run", "train.py", env={"PYTHON_EXEC": torch_python})
    assert "muster" not in job.stderr
    assert "Error" not in job.stderr


def test_an_abort_stays_one_while_the_probe_cannot_answer(muster, torch_python):
    Path("train.py").write_text(ALONE + "import os; os.abort()")
    job = run(muster, "run", "train.py", env={"PYTHON_EXEC": torch_python}, status=134)
    assert "was killed by SIGABRT" in account(job)


def test_a_compiled_optimizer_is_compiled_no_more_often(muster, torch_python):
    Path("train.py").write_text(
        ALONE + "weight = torch.ones(2, requires_grad=True); weight.grad = torch.ones(2)\n"
        "optimizer = torch.optim.SGD([weight], lr=0.1); graphs = []\n"
        "def keep(graph, _): graphs.append(graph); return graph\n"
        "step = torch.compile(lambda: optimizer.step(), backend=keep)\n"
        "for _ in range(5): step()\n"
        "print(len(graphs))"
    )
    job = run(muster, "run", "train.py", env={"PYTHON_EXEC": torch_python})
    assert job.stdout == "1\n"


# Stands in for the agent, so that the script can see its own reports.
OWN_AGENT = """
import atexit, json, os, socket, time, torch, torch.distributed as dist
os.environ["MUSTER_AGENT_SOCKET"] += "-test"
server = socket.socket(socket.AF_UNIX)
server.bind("\\0" + os.environ["MUSTER_AGENT_SOCKET"] + "-calls")
server.listen()
# Runs after the probe's own handler.
atexit.register(lambda: (print(list(lines)[-1], flush=True), os._exit(0)))
dist.init_process_group("gloo")
agent = server.accept()[0]
lines = agent.makefile()

def ask():
    agent.send(b"stack\\n")
    return next(report for report in map(json.loads, lines) if "stack" in report).get("training")

def new_optimizer():
    return torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0.1)
"""


def last_report(muster, python, code):
    Path("train.py").write_text(OWN_AGENT + code)
    report = json.loads(run(muster, "run", "train.py", env={"PYTHON_EXEC": python}).stdout)
    assert report["last"]
    return report


STEPS = """
optimizers = new_optimizer(), new_optimizer()
assert ask() is None
time.sleep(1)  # as if it compiled
before, after = [], []
for _ in range(5):
    time.sleep(0.1)
    before.append(time.monotonic())
    for optimizer in optimizers:
        optimizer.step()
    after.append(time.monotonic())
    asked, times, answered = time.monotonic(), ask(), time.monotonic()
    if times is None:
        assert not hasattr(torch.optim.Optimizer, "register_step_post_hook")
        continue
    assert asked - after[-1] <= times["since_last"] <= answered - before[-1]
    usual = times["usual_step"]
    assert 0.1 <= usual <= after[-1] - before[0] if after[1:] else usual == 0
    assert asked - after[0] <= times["since_first"] - min(usual, 1)
    assert times["since_first"] - usual <= answered - before[0]
"""


def test_it_times_the_steps_of_optimizers(muster, each_torch_python):
    report = last_report(muster, each_torch_python, STEPS)
    assert ("training" in report) == ("torch-1.13" not in str(each_torch_python))


CALLS = """
optimizer = new_optimizer()
assert ask() is None
began = time.monotonic()
def number_of(which):
    return int(json.loads(dump(False, False))["pg_status"]["0"][f"last_{which}_collective"])
calls = 0
while calls < 3:
    dist.barrier()
    calls = number_of("enqueued")  # PyTorch 2.16 counts from 0
    # Gloo may note a call's end after it has returned.
    while number_of("completed") != calls:
        pass
    times = ask()
    assert (times is None) == (calls < 3)
assert 0 <= times["since_last"] < times["since_first"] <= time.monotonic() - began
assert abs(times["since_first"] - times["since_last"] - 2 * times["usual_step"]) < 1e-6
optimizer.step()
"""


def test_calls_count_as_steps_until_an_optimizer_steps(muster, torch_python):
    dump = "dump = torch._C._distributed_c10d._dump_fr_trace_json"
    times = last_report(muster, torch_python, dump + CALLS)["training"]
    assert times["since_first"] == times["since_last"]


def test_it_writes_nothing_that_could_pass_for_a_checkpoint(muster, torch_python):
    Path("train.py").write_text(
        "import os, sys, time, torch.distributed as dist\n"
        "dist.init_process_group('gloo', 'tcp://localhost:23456', rank=0, world_size=1)\n"
        "while not sys.modules['_muster_hooks'].hooks.reporter: time.sleep(0.05)\n"
        "print(*os.listdir(os.environ['PYTHONPATH'] + '/__pycache__'), flush=True); os._exit(0)"
    )
    env = {"PYTHON_EXEC": torch_python, "PYTHONDONTWRITEBYTECODE": ""}
    # Python itself saves this one, before the agent's first look at the worker.
    assert re.fullmatch(r"sitecustomize\S+\n", run(muster, "run", "train.py", env=env).stdout)


def test_it_leaves_the_imports_alone_once_pytorch_has_loaded(muster, each_torch_python):
    Path("train.py").write_text(
        "import sys\n"
        "def count(): return sum(f.__module__ == 'sitecustomize' for f in sys.meta_path)\n"
        "print(count()); import torch; print(count())"
    )
    job = run(muster, "run", "train.py", env={"PYTHON_EXEC": each_torch_python})
    assert job.stdout == "1\n0\n"


# Each is silent for three times the timeout.
IMPORTS = {
    "computes": "import time\nend = time.monotonic() + 4.5\nwhile time.monotonic() < end: pass",
    "loads": "import time\nfor i in range(15):\n time.sleep(0.3); __import__(f'part{i}')",
}


@pytest.mark.parametrize("flags", [[], ["--preload=slow"]], ids=["cold", "warm"])
@pytest.mark.parametrize("kind", IMPORTS)
def test_a_slow_import_is_no_hang(muster, kind, flags):
    Path("slow.py").write_text(IMPORTS[kind])
    for i in range(15):
        Path(f"part{i}.py").touch()
    Path("train.py").write_text("import slow")
    assert run(muster, "run", "--hang-timeout=1.5", *flags, "train.py").stderr == ""


@pytest.mark.parametrize("code", ["import stuck", "import json\nwhile True: pass"])
def test_an_import_that_is_stuck_or_over_is_no_sign_of_life(muster, code):
    Path("stuck.py").write_text("import time; time.sleep(999)")
    Path("train.py").write_text(code)
    run(muster, "run", "--hang-timeout=1", "train.py", status=124)


def test_a_long_save_is_no_hang(muster):
    Path("train.py").write_text(
        "import os, time\n"
        "open(os.environ['MUSTER_HEARTBEAT_FILE'], 'w').close()\n"
        "with open('model.pt', 'wb', buffering=0) as file:\n"
        "    for _ in range(60): file.write(bytes(1 << 20)); time.sleep(0.1)\n"
    )
    run(muster, "run", "--hang-timeout=2", "train.py")


# What NCCL's recorder holds after a batch of transfers. `coalesced` stands for the whole batch.
BATCH = """
import json, os, time, torch, torch.distributed as dist
rank = int(os.environ["RANK"])
def entry(name, ended):
    return {"process_group": ["0", ""], "pg_id": 0, "time_created_ns": 1, "is_p2p": True,
            "profiling_name": name, "retired": ended, "state": "scheduled"}
entries = [entry(f"nccl:recv {rank}<-{1 - rank}", False), entry("nccl:coalesced", True)]
if rank == 0:
    entries += [entry("nccl:send 0->1", False), entry("nccl:coalesced", False)]
status = {"last_enqueued_collective": 9, "last_completed_collective": 8}
record = json.dumps({"entries": entries, "pg_status": {"0": status}}).encode()
torch._C._distributed_c10d._dump_nccl_trace_json = lambda *_: record
dist.init_process_group("gloo")
time.sleep(999)
"""


def test_only_an_open_batch_of_nccls_transfers_is_a_wait(muster, torch_python):
    """On a made-up record."""
    Path("train.py").write_text(BATCH)
    flags = "--nproc-per-node=2", "--preload=torch", "--wait-warning=1"
    job = start(muster, "run", *flags, "train.py", env={"PYTHON_EXEC": torch_python})
    job.wait_for_output(r"^muster: rank 0 has waited \d+ s in a send for rank 1 on testhost$")
    job.signal(signal.SIGINT)
    assert job.wait() == 130
