from dataclasses import replace

import pytest
import torch
from rnnt_support import make_batch, running_on, training_losses

from descant import rnnt
from descant.errors import DescantError

BATCH = make_batch([(2, 3), (1, 2)])
BAND = torch.arange(2).expand(2, 3, 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"symbols": torch.tensor([[1, 6], [1, 1]])}, "Symbol 1 of utterance 0 is 6, but there are 6 classes"),
        ({"symbols": torch.tensor([[1, 1], [-1, 1]])}, "Symbol 0 of utterance 1 is -1"),
        ({"symbols": BATCH.symbols.float()}, "`symbols` has the dtype torch.float32"),
        ({"symbols": [[1, 1], [1]]}, "`symbols` is a list"),
        ({"boundary": torch.tensor([[0, 0, 2, 3], [0, 0, 1, 4]])}, r"Utterance 1 has the boundary \[0, 0, 1, 4\]"),
        ({"boundary": torch.tensor([[0, 0, -1, 3], [0, 0, 1, 2]])}, "Utterance 0 has the boundary"),
        ({"boundary": BATCH.boundary[:, 2:]}, r"`boundary` has the shape \(2, 2\)"),
        ({"am": BATCH.am.long()}, "`am` has the dtype torch.int64"),
        ({"lm": BATCH.lm[:, 1:]}, r"`lm` has the shape \(2, 2, 6\), where \(B=2, rows=3, V=6\)"),
        ({"lm": BATCH.lm.to("meta")}, "`lm` is on meta"),
        ({"weight": BATCH.weight[:, 1:]}, "`weight` has the shape"),
    ],
)
def test_a_bad_tensor_is_named(change, message):
    with pytest.raises(DescantError, match=message):
        training_losses(replace(BATCH, **change))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"termination_symbol": 6}, "The blank's id is 6"),
        ({"rnnt_type": "Regular"}, "Use one of 'regular', 'modified', 'constrained'"),
        ({"reduction": "batchmean"}, "`reduction` is 'batchmean'"),
        ({"ranges": BAND + 2}, r"The range of utterance 0 at frame 0 is \[2, 3\]"),
        ({"ranges": BAND * 2}, "not a run of consecutive positions"),
        ({"ranges": BAND[..., :0]}, "`ranges` keeps no rows"),
    ],
)
def test_a_bad_option_is_named(change, message):
    with pytest.raises(DescantError, match=message):
        rnnt.fused_pruned_loss(*BATCH.floats, BATCH.symbols, **{"ranges": BAND, "termination_symbol": 0} | change)


def test_lattices_whose_shapes_disagree():
    px, py = torch.zeros(1, 2, 3), torch.zeros(1, 3, 3)
    with pytest.raises(DescantError, match="`px` has 2 frames and `py` has 3"):
        rnnt.mutual_information_recursion(px[..., :2], py)
    with pytest.raises(DescantError, match="`px` has 2 terms and `py` has 1"):
        rnnt.joint_mutual_information_recursion([px, px], [py])
    with pytest.raises(DescantError, match="`s_range` is 0"):
        rnnt.get_rnnt_prune_ranges(px, py, None, 0)


@pytest.mark.parametrize("backend", ["triton", "torch"])
def test_unchecked_values_spoil_only_their_own_utterance(backend):
    """The interpreter fails on any access outside a kernel's tensors."""
    batch = make_batch([(2, 4)] * 4)
    expected = training_losses(batch)[:, 3]
    batch.symbols[0, 1], batch.boundary[1, 3], batch.boundary[2, 0] = 2**32 + 1, 2**32 + 1, -5
    batch.boundary[2, 2] = -1
    with running_on(backend) as device:
        batch = batch.to(device)
        losses = training_losses(batch)
        losses.sum().backward()
        assert losses[:, :3].isnan().all() and batch.am.grad[3].isfinite().all()
        torch.testing.assert_close(losses[:, 3].cpu(), expected)
        with rnnt.check_inputs(), pytest.raises(DescantError, match="Utterance 1 has the boundary"):
            training_losses(batch)


@pytest.mark.parametrize("backend", ["triton", "torch"])
def test_unchecked_ranges_outside_the_lattice_leave_no_path(backend):
    with running_on(backend) as device:
        batch = BATCH.to(device)
        ranges = BAND + torch.tensor([2**40, -(2**32)])[:, None, None]
        losses = rnnt.fused_pruned_loss(*batch.floats, batch.symbols, ranges, 0, batch.boundary, reduction="none")
        losses.sum().backward()
    assert losses.isinf().all() and not batch.lm.grad.any()
