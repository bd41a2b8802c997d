import pytest

from support.graphs import Executor


@pytest.fixture
def executor(target, device, tmp_path):
    return Executor(target, device, tmp_path)
