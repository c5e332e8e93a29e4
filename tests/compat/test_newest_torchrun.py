"""`./dev compat torchrun`: the comparisons with torchrun, on the newest PyTorch. Not part of CI."""

import secrets
from pathlib import Path

import pytest
from test_store_address import *  # noqa: F403
from test_store_address import at_n1, on_hosts, write
from test_torchrun_parity import *  # noqa: F403

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def torch_python(compat_python):
    return compat_python("torchrun")


@pytest.fixture
def each_torch_python(torch_python):
    return torch_python


def test_a_store_with_tls(muster, network, torch_python):
    Path("key").touch(0o600)
    Path("key").write_text(secrets.token_hex(32))
    write("""
meet()
del os.environ["TORCH_TCPSTORE_TLS_PSK_FILE"]
try:
    import datetime
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    dist.TCPStore(*address, timeout=datetime.timedelta(seconds=1)).set("key", "value")
    sys.exit("the store took a client that has no key")
except RuntimeError:
    dist.barrier()
""")

    def flags(rank):
        return [*at_n1(rank), "--env=TORCH_TCPSTORE_TLS_PSK_FILE=key"]

    on_hosts(muster, network.add_hosts("n1", "n2"), torch_python, flags, "train.py")


def test_the_newest_flags(compare):
    seen = compare(
        "--master-port 4000 --exit-barrier-timeout 5 --tee 1 probe.py",
        workers=1,
        env={"PET_LOG_LINE_PREFIX_TEMPLATE": "<${rank}> "},
    )
    assert seen["stdout"][0][0].startswith("<0> ")
