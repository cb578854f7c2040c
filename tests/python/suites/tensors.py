"""Each test_leaks_* has a docstring with what its message must say. No test_quiet_* has leaked."""

import functools

import pytest
import torch
from vendor import table

SEEN, LOSSES, VIEWS, STATE = [], [], [], {"history": [], "last": None}
DATA, SWAPPED = torch.zeros(100), torch.zeros(1)


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.outputs = []

    def forward(self, x):
        self.outputs.append(x + 1)


MODEL = torch.nn.Sequential(Layer())


@functools.lru_cache(maxsize=None)
def mask(size):
    return torch.ones(size)


def make_hook():
    kept = []
    return lambda tensor: kept.append(tensor)


HOOK = make_hook()


def test_leaks_into_a_list():
    """leaked 3 tensors. | (12 KiB on cpu), kept by `test_sample.SEEN`, a list of 3."""
    SEEN.extend(torch.zeros(1024) for _ in range(3))


def test_leaks_gpu_memory():
    """(4 MiB on cuda:0), kept by `test_sample.STATE["history"]`, a list of 1."""
    STATE["history"].append({"output": torch.empty(1 << 20, device="cuda")})


def test_quiet_gpu_work():
    model = torch.nn.Linear(8, 8).cuda()
    model(torch.ones(2, 8, device="cuda")).sum().backward()


def test_leaks_a_graph():
    """kept by `test_sample.LOSSES` | `.item()`"""
    LOSSES.append(torch.nn.Linear(4, 4)(torch.ones(4)).sum())


def test_quiet_item():
    LOSSES.append(torch.nn.Linear(4, 4)(torch.ones(4)).sum().item())


def test_leaks_into_a_cache():
    """kept by `test_sample.mask`, a cache of 1."""
    mask(5)


def test_quiet_librarys_cache():
    table(5)


def test_leaks_into_a_closure():
    """kept by `test_sample.HOOK.<kept>`, a list of 1."""
    HOOK(torch.ones(1))


def test_leaks_into_a_layer():
    """kept by `test_sample.MODEL._modules[...].outputs`, a list of 1."""
    MODEL(DATA)


def test_quiet_view_of_older_data():
    VIEWS.append(DATA[:10])


def test_quiet_cycle():
    cycle = [torch.ones(3)]
    cycle.append(cycle)


@pytest.fixture
def batch():
    return torch.ones(4)


def test_quiet_own_fixture(batch):
    torch.utils.swap_tensors(SWAPPED, torch.ones(1))


def test_leaks_its_own_fixture(batch):
    """1 tensor (16 bytes on cpu), kept by `test_sample.STATE["last"]`."""
    STATE["last"] = batch


@pytest.fixture(scope="module")
def training():
    model = torch.nn.Linear(4, 4)
    return model, torch.optim.Adam(model.parameters())


def test_quiet_wider_fixture(training, batch):
    model, optimizer = training
    model(batch).sum().backward()
    optimizer.step()


def test_quiet_loader():
    loader = torch.utils.data.DataLoader(torch.zeros(8, 2), num_workers=1)
    assert len(list(loader)) == 8


def test_fails_by_itself():
    kept = torch.ones(3)
    raise ValueError(kept)


def test_quiet_after_a_failure():
    pass
