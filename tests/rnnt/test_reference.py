"""The values that k2 computed in float64."""

import json

import pytest
import torch
from rnnt_support import all_backends, running_on
from safetensors.torch import load_file

from descant import rnnt
from descant.kernels.backend import use_backend

CASES = ["regular", "modified", "constrained", "blank_last_delay", "hat", "range_widened", "short_and_empty"]
# Relative on losses, absolute on gradients. The values are stored in float32, which limits the second pair.
TOLERANCES = {torch.float32: (1e-5, 1e-4), torch.float64: (2e-7, 4e-6)}


@pytest.fixture
def device(backend):
    with running_on(backend) as device:
        yield device


def load_case(shared, name, device):
    folder = shared / "reference" / "transducer"
    return json.loads((folder / "cases.json").read_text())[name], load_file(folder / f"{name}.safetensors", str(device))


@all_backends
@pytest.mark.parametrize("name", CASES)
def test_stored_ranges(shared, device, name):
    case, stored = load_case(shared, name, device)
    inputs = stored["lm"].double(), stored["am"].double(), stored["symbols"], case["termination_symbol"]
    options = {key: case[key] for key in ("lm_only_scale", "am_only_scale", "rnnt_type", "delay_penalty")}
    with use_backend("torch"):  # In float64: the stored occupancies are rounded, so that several starts tie.
        _, occupancies = rnnt.rnnt_loss_smoothed(*inputs, boundary=stored["boundary"], return_grad=True, **options)
    assert torch.equal(rnnt.get_rnnt_prune_ranges(*occupancies, stored["boundary"], case["s_range"]), stored["ranges"])


@pytest.mark.parametrize(
    ("backend", "dtype"),
    [("numba", torch.float32), ("numba", torch.float64), ("triton", torch.float32), ("torch", torch.float64)],
    ids=str,
)
@pytest.mark.parametrize("name", CASES)
def test_stored_losses_and_gradients(shared, device, name, dtype):
    case, stored = load_case(shared, name, device)
    am, lm = (stored[key].to(dtype).requires_grad_() for key in ("am", "lm"))
    symbols, boundary, ranges = stored["symbols"], stored["boundary"], stored["ranges"]
    blank, hat = case["termination_symbol"], case["use_hat_loss"]
    options = boundary, case["rnnt_type"], case["delay_penalty"], "none"
    relative, absolute = TOLERANCES[dtype]

    def compare(key, losses):
        torch.testing.assert_close(losses.double(), stored[f"{key}_loss"].double(), rtol=relative, atol=0)
        grads = torch.autograd.grad((losses * stored["weights"]).sum(), (am, lm))
        for side, grad in zip(("am", "lm"), grads, strict=True):
            torch.testing.assert_close(grad.double(), stored[f"{key}_grad_{side}"].double(), rtol=0, atol=absolute)

    compare("simple", rnnt.rnnt_loss_simple(lm, am, symbols, blank, *options))
    scales = case["lm_only_scale"], case["am_only_scale"]
    losses, occupancies = rnnt.rnnt_loss_smoothed(lm, am, symbols, blank, *scales, *options, return_grad=True)
    compare("smoothed", losses)
    for key, found in zip(("px_grad", "py_grad"), occupancies, strict=True):
        torch.testing.assert_close(found.double(), stored[key].double(), rtol=0, atol=absolute)

    logits = 3 * torch.tanh(sum(rnnt.do_rnnt_pruning(am, lm, ranges)))
    compare("pruned", rnnt.rnnt_loss_pruned(logits, symbols, ranges, blank, *options, hat))
    compare("full", rnnt.rnnt_loss(3 * torch.tanh(am[:, :, None] + lm[:, None]), symbols, blank, *options))
    weight = 3 * torch.eye(am.shape[2], dtype=dtype, device=device)
    compare("pruned", rnnt.fused_pruned_loss(am, lm, weight, None, symbols, ranges, blank, *options, hat))
    compare("full", rnnt.fused_exact_loss(am, lm, weight, None, symbols, blank, *options))
