"""Each framework's variables and ports. tests/compat runs the frameworks themselves."""

import contextlib
import json
import shlex
import signal
import socket
from pathlib import Path

import pytest
from harness import run, start
from jobs import account

FRAMEWORKS = ["torch", "paddle", "jax", "oneflow", "tensorflow", "deepspeed", "di-engine", "mpi"]

RECORD = """
import json, os, sys
with open(f"seen-{os.environ['MUSTER_GENERATION']}-{os.environ['RANK']}", "x") as file:
    json.dump({**os.environ, "arguments": sys.argv[1:]}, file)
"""

# Listens as the framework would, and meets every other listener. Then rank 2 fails once.
CONNECT = (
    RECORD
    + """
import socket, time
env = os.environ
rank, size = int(env["RANK"]), int(env["WORLD_SIZE"])
if "TF_CONFIG" in env:
    servers = json.loads(env["TF_CONFIG"])["cluster"]["worker"]
elif "PADDLE_MASTER" in env:
    servers = env["PADDLE_TRAINER_ENDPOINTS"].split(",")
    if rank == 0:
        socket.create_server(("", int(env["PADDLE_MASTER"].split(":")[1]))).close()
else:
    servers = [env.get("JAX_COORDINATOR_ADDRESS", f"{env['MASTER_ADDR']}:{env['MASTER_PORT']}")]
servers = [(host, int(port)) for host, port in (server.split(":") for server in servers)]
if rank < len(servers):
    listener = socket.create_server(("", servers[rank][1]))
peers = []
for server in servers:
    while (peer := socket.socket()).connect_ex(server):
        time.sleep(0.01)
    peers.append(peer)
if rank < len(servers):
    for client in [listener.accept()[0] for _ in range(size)]:
        client.send(bytes([rank]))
assert [peer.recv(1)[0] for peer in peers] == list(range(len(servers)))
sys.exit(rank == 2 and env["MUSTER_GENERATION"] == "1")
"""
)


def seen(generation=1):
    return [json.loads(path.read_text()) for path in sorted(Path().glob(f"seen-{generation}-*"))]


def each(name, generation=1):
    return [worker.get(name) for worker in seen(generation)]


def one_node(muster, flags, **options):
    Path("script.py").write_text(RECORD)
    return run(muster, "run", *shlex.split(flags), "script.py", "--own", **options)


@pytest.fixture
def uneven(muster, network):
    """Runs a script with one worker on n1, at 10.77.0.1, and two on n2, unless `flags` differ."""

    def uneven(framework, *flags, script=RECORD, env=None, status=0, master="n1"):
        Path("script.py").write_text(script)
        job = [muster, "run", f"--framework={framework}", "--nnodes=2", f"--master-addr={master}"]
        nodes = [
            host.start(
                *(*job, f"--node-rank={rank}", f"--nproc-per-node={rank + 1}", *flags),
                "script.py",
                env=env,
            )
            for rank, host in enumerate(network.add_hosts("n1", "n2", ipv6="on"))
        ]
        assert [node.wait() for node in nodes] == [status, status]
        return nodes

    return uneven


def test_paddle(uneven):
    uneven("paddle")
    assert each("PADDLE_TRAINER_ID") == each("PADDLE_GLOBAL_RANK") == ["0", "1", "2"]
    assert each("PADDLE_TRAINERS_NUM") == each("PADDLE_GLOBAL_SIZE") == ["3"] * 3
    assert each("PADDLE_LOCAL_RANK") == each("PADDLE_RANK_IN_NODE") == ["0", "0", "1"]
    assert each("PADDLE_LOCAL_SIZE") == ["1", "2", "2"]
    assert each("PADDLE_NNODES") == ["2"] * 3
    assert each("PADDLE_DISTRI_BACKEND") == ["gloo"] * 3
    assert each("PADDLE_MASTER") == [f"10.77.0.1:{each('MASTER_PORT')[0]}"] * 3
    endpoints = each("PADDLE_CURRENT_ENDPOINT")
    assert [e.split(":")[0] for e in endpoints] == ["10.77.0.1", "10.77.0.2", "10.77.0.2"]
    assert each("PADDLE_TRAINER_ENDPOINTS") == [",".join(endpoints)] * 3


def test_jax(uneven):
    uneven("jax", env={"JAX_COORDINATOR_BIND_ADDRESS": "[::]:1234"})
    assert each("JAX_COORDINATOR_ADDRESS") == [f"10.77.0.1:{each('MASTER_PORT')[0]}"] * 3
    assert each("OMPI_COMM_WORLD_RANK") == each("JAX_PROCESS_ID") == ["0", "1", "2"]
    assert each("OMPI_COMM_WORLD_SIZE") == each("JAX_NUM_PROCESSES") == ["3"] * 3
    assert each("OMPI_COMM_WORLD_LOCAL_RANK") == ["0", "0", "1"]
    assert None not in each("OMPI_MCA_orte_hnp_uri")
    assert each("JAX_COORDINATOR_BIND_ADDRESS") == each("no_grpc_proxy") == [None] * 3


def test_the_coordinator_of_one_node_stays_on_loopback(muster):
    one_node(muster, "--framework=jax")
    assert each("JAX_COORDINATOR_BIND_ADDRESS") == [f"127.0.0.1:{each('MASTER_PORT')[0]}"]


def test_tensorflow_over_ipv6(uneven):
    uneven("tensorflow", master="fd77::1")
    configs = [json.loads(config) for config in each("TF_CONFIG")]
    cluster = configs[0]["cluster"]
    assert configs == [
        {"cluster": cluster, "task": {"type": "worker", "index": rank}} for rank in range(3)
    ]
    hosts = [worker.rpartition(":")[0] for worker in cluster["worker"]]
    assert hosts == ["[fd77::1]", "[fd77::2]", "[fd77::2]"]


def test_deepspeed(uneven):
    uneven("deepspeed")
    assert each("CROSS_RANK") == ["0", "1", "1"]
    assert each("CROSS_SIZE") == ["2"] * 3
    assert each("LOCAL_SIZE") == ["1", "2", "2"]
    assert each("arguments") == [[f"--local_rank={rank}"] for rank in (0, 0, 1)]


def test_the_argument_of_deepspeed_comes_first_and_agrees_with_the_variable(muster):
    one_node(muster, "--framework=deepspeed --nproc-per-node=2 --virtual-local-rank")
    assert each("arguments") == [["--local_rank=0", "--own"]] * 2


@pytest.mark.parametrize(
    ("framework", "hidden"),
    [
        ("torch", set()),
        ("di-engine", {"SLURM_LOCALID", "SLURM_NTASKS"}),
        ("mpi", {"PMI_PORT", "PMIX_RANK"}),
    ],
)
def test_misleading_variables_are_hidden(muster, framework, hidden):
    env = dict.fromkeys(
        ["SLURM_JOB_ID", "SLURM_LOCALID", "SLURM_NTASKS", "PMI_PORT", "PMIX_RANK"], 1
    )
    one_node(muster, f"--standalone --framework={framework}", env=env)
    assert env.keys() - seen()[0].keys() == hidden


@pytest.mark.parametrize("framework", ["paddle", "jax", "oneflow", "tensorflow"])
def test_ports_work_and_are_fresh_after_a_restart(uneven, framework):
    equal = ["--nproc-per-node=2"] if framework == "oneflow" else []
    uneven(framework, "--max-restarts=1", *equal, script=CONNECT)

    def ports(generation):
        worker = seen(generation)[0]
        if framework == "tensorflow":
            return set(json.loads(worker["TF_CONFIG"])["cluster"]["worker"])
        assert worker["TORCHELASTIC_USE_AGENT_STORE"] == "False"
        endpoints = worker["PADDLE_TRAINER_ENDPOINTS"].split(",") if framework == "paddle" else []
        return {worker["MASTER_PORT"], *endpoints}

    assert len(seen(2)) == (4 if equal else 3)
    assert ports(1).isdisjoint(ports(2))


def test_no_other_socket_is_given_a_port_that_a_worker_has_yet_to_bind(muster):
    Path("/proc/sys/net/ipv4/ip_local_port_range").write_text("40000 40019")
    Path("script.py").write_text(RECORD + "import signal; print('up'); signal.pause()")
    job = start(muster, "run", "--framework=paddle", "script.py")
    job.wait_for_output("^up$")
    taken = []
    with contextlib.suppress(OSError):
        while True:
            taken.append(socket.create_server(("", 0)))
    ports = {str(server.getsockname()[1]) for server in taken}
    assert len(ports) > 10
    assert ports.isdisjoint([*each("MASTER_PORT"), each("PADDLE_CURRENT_ENDPOINT")[0][-5:]])
    job.signal(signal.SIGTERM)
    job.wait()


@pytest.mark.parametrize(
    ("framework", "hosts"),
    [
        ("jax", "10.77.0.1"),
        ("oneflow", "10.77.0.1,10.77.0.2"),
        ("tensorflow", "10.77.0.1,10.77.0.2"),
    ],
)
def test_grpc_reaches_the_nodes_without_the_proxy(uneven, framework, hosts):
    env = {"https_proxy": "http://127.0.0.1:9", "no_proxy": "inside"}
    uneven(framework, "--nproc-per-node=1", env=env)
    assert each("no_grpc_proxy") == [f"inside,{hosts}"] * 2
    assert each("https_proxy") == ["http://127.0.0.1:9"] * 2


UUID = "GPU-a000000{}-0000-0000-0000-000000000000"


@pytest.mark.parametrize(
    ("flags", "variable", "values"),
    [
        ("paddle --nproc-per-node=2", "FLAGS_selected_gpus", ["0", "1"]),
        ("paddle --nproc-per-node=2 --virtual-local-rank", "FLAGS_selected_gpus", ["0", "0"]),
        ("paddle", "PADDLE_DISTRI_BACKEND", [None]),
        ("jax", "JAX_LOCAL_DEVICE_IDS", ["0,1"]),
        ("jax --nproc-per-node=gpu", "JAX_LOCAL_DEVICE_IDS", ["0", "1"]),
        ("tensorflow", "CUDA_VISIBLE_DEVICES", ["3,1"]),
        (
            "tensorflow --nproc-per-node=gpu",
            "CUDA_VISIBLE_DEVICES",
            [UUID.format(3), UUID.format(1)],
        ),
    ],
)
def test_workers_share_out_the_gpus_of_the_double(muster, double, flags, variable, values):
    one_node(muster, f"--framework={flags}", env={**double.env, "CUDA_VISIBLE_DEVICES": "3,1"})
    assert each(variable) == values


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_library_works_under_each(muster, built, framework):
    flags = [f"--framework={framework}", "--nproc-per-node=2"]
    job = run(muster, "run", *flags, built("workers/probe"), "init", "sum=host", "finalize")
    assert job.stdout.count("sum=host: 3\n") == 2


@pytest.mark.parametrize(
    ("framework", "master", "complaint"),
    [
        ("paddle", "fd77::1", "paddle cannot use IPv6"),
        ("oneflow", "fd77::1", "oneflow cannot use IPv6"),
        ("oneflow", "n1", "oneflow needs nodes of one size, and they have 1 and 2 workers"),
    ],
)
def test_nodes_that_cannot_work_are_refused(uneven, framework, master, complaint):
    for node in uneven(framework, master=master, status=126):
        assert complaint in account(node)
    assert not seen()


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--framework=keras", "--framework is 'keras', but must be"),
        ("--framework=oneflow --store=agent", "listens on MASTER_PORT itself"),
    ],
)
def test_bad_flags(muster, flags, complaint):
    assert complaint in one_node(muster, flags, status=2).stderr


def test_a_node_with_another_framework_is_refused(muster):
    job = [muster, "run", "--nnodes=2"]
    first = start(*job, "--node-rank=0", "--framework=jax", "true")
    wrong = run(*job, "--node-rank=1", "true", status=2)
    assert "has --framework torch, but the master on testhost has --framework jax" in wrong.stderr
    run(*job, "--node-rank=1", "--framework=jax", "true")
    assert first.wait() == 0
