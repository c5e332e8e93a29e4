"""`./dev compat torchrun`: the probe on the newest PyTorch. Not part of CI."""

import pytest
from test_diagnosis import *  # noqa: F403
from test_probe import *  # noqa: F403

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def torch_python(compat_python):
    return compat_python("torchrun")


@pytest.fixture
def each_torch_python(torch_python):
    return torch_python
