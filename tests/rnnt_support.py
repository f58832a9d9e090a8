import pytest
import torch

from descant.kernels.backend import use_backend


@pytest.fixture(params=["numba", "torch"])
def backend(request):
    with use_backend(request.param):
        yield request.param


@pytest.fixture
def device(backend):
    return torch.device("cpu")
