"""The values that k2 computed in float64."""

import json

import pytest
import torch
from rnnt_support import backend, device  # noqa: F401
from safetensors.torch import load_file

from descant import rnnt

CASES = ["regular", "modified", "constrained", "blank_last_delay", "hat", "range_widened", "short_and_empty"]
# Relative on losses, absolute on gradients. The values are stored in float32, which limits the second pair.
TOLERANCES = {torch.float32: (1e-5, 1e-4), torch.float64: (2e-7, 1e-6)}


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("name", CASES)
def test_every_stored_value(shared, device, name, dtype):
    folder = shared / "reference" / "transducer"
    case = json.loads((folder / "cases.json").read_text())[name]
    stored = load_file(folder / f"{name}.safetensors", device=str(device))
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
    if dtype == torch.float64:  # In float32 several starts tie.
        assert torch.equal(rnnt.get_rnnt_prune_ranges(*occupancies, boundary, case["s_range"]), ranges)

    logits = 3 * torch.tanh(sum(rnnt.do_rnnt_pruning(am, lm, ranges)))
    compare("pruned", rnnt.rnnt_loss_pruned(logits, symbols, ranges, blank, *options, hat))
    compare("full", rnnt.rnnt_loss(3 * torch.tanh(am[:, :, None] + lm[:, None]), symbols, blank, *options))
    weight = 3 * torch.eye(am.shape[2], dtype=dtype, device=device)
    compare("pruned", rnnt.fused_pruned_loss(am, lm, weight, None, symbols, ranges, blank, *options, hat))
    compare("full", rnnt.fused_exact_loss(am, lm, weight, None, symbols, blank, *options))
