"""The functions that k2, fast_rnnt, torchaudio and torch users expect."""

import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rnnt_support import all_backends, all_types, make_batch, running_on, with_gradients

from descant import rnnt
from descant.rnnt import functional

LENGTHS = [(4, 7), (2, 5)]


def sum_over_paths(log_probs, symbols, blank):
    """The regular loss of `log_probs` (T, S+1, V), from a list of all alignments."""
    frames, scores = len(log_probs), []
    for times in itertools.combinations_with_replacement(range(frames), len(symbols)):
        tokens = sum(log_probs[t, s, symbols[s]] for s, t in enumerate(times))
        scores.append(tokens + sum(log_probs[t, sum(time <= t for time in times), blank] for t in range(frames)))
    return -torch.stack(scores).logsumexp(0)


@all_backends
@pytest.mark.parametrize("fused", [True, False])
def test_torchaudios_signature_against_a_list_of_all_paths(backend, fused):
    torch.manual_seed(0)
    with running_on(backend) as device:
        logits = torch.randn(2, 4, 4, 5, device=device, requires_grad=True)
        targets, frames, tokens = (
            torch.tensor(x, dtype=torch.int32) for x in ([[0, 3, 3], [1, -1, -1]], [4, 3], [3, 1])
        )
        found = functional.rnnt_loss(logits, targets, frames, tokens, reduction="none", fused_log_softmax=fused)
        found = with_gradients(found, [logits])
    log_probs = logits.log_softmax(3) if fused else logits
    expected = torch.stack([sum_over_paths(log_probs[0], [0, 3, 3], 4), sum_over_paths(log_probs[1, :3], [1], 4)])
    torch.testing.assert_close(found, with_gradients(expected, [logits]), rtol=1e-5, atol=1e-5)


def test_clamp_bounds_the_gradient_before_it_is_scaled():
    batch = make_batch(LENGTHS)
    logits = batch.logits()
    inputs = logits, batch.symbols, batch.boundary[:, 3], batch.boundary[:, 2], 0
    (free,) = torch.autograd.grad(functional.rnnt_loss(*inputs, reduction="sum"), logits)
    (clamped,) = torch.autograd.grad(-6 * functional.rnnt_loss(*inputs, clamp=0.1), logits)
    assert free.abs().max() > 0.2
    torch.testing.assert_close(clamped, -3 * free.clamp(-0.1, 0.1))


@all_types
def test_the_arc_weights_give_the_same_losses_and_occupancies(rnnt_type):
    batch = make_batch(LENGTHS)
    lm, am, symbols, boundary = batch.lm, batch.am, batch.symbols, batch.boundary
    symbols[1, 2:] = -1
    options = {"boundary": boundary, "rnnt_type": rnnt_type}
    ranges = rnnt.get_rnnt_prune_ranges(
        *rnnt.rnnt_loss_simple(lm, am, symbols, 0, return_grad=True, **options)[1], boundary, 3
    )
    for weights, loss, inputs in [
        (rnnt.get_rnnt_logprobs, rnnt.rnnt_loss_simple, (lm, am, symbols, 0)),
        (rnnt.get_rnnt_logprobs_smoothed, rnnt.rnnt_loss_smoothed, (lm, am, symbols, 0)),
        (rnnt.get_rnnt_logprobs_joint, rnnt.rnnt_loss, (batch.logits(), symbols, 0)),
        (rnnt.get_rnnt_logprobs_pruned, rnnt.rnnt_loss_pruned, (batch.logits(ranges), symbols, ranges, 0)),
    ]:
        px, py = weights(*inputs, **options)
        assert px.shape == (2, 4, 8 if rnnt_type == "regular" else 7) and py.shape == (2, 5, 7)
        scores, occupancies = rnnt.mutual_information_recursion(px, py, boundary, return_grad=True)
        losses, expected = loss(*inputs, reduction="none", return_grad=True, **options)
        torch.testing.assert_close((-scores, occupancies), (losses, expected))
        torch.testing.assert_close(
            with_gradients(-scores, inputs[:1]), with_gradients(losses, inputs[:1]), atol=1e-5, rtol=0
        )


def test_the_joint_weights_take_either_order_of_arguments():
    batch = make_batch(LENGTHS)
    inputs = batch.logits(), batch.symbols, 0
    px, py = rnnt.get_rnnt_logprobs_joint(*inputs, "regular", batch.boundary)
    torch.testing.assert_close(rnnt.get_rnnt_logprobs_joint(*inputs, batch.boundary, "regular"), (px, py))
    torch.testing.assert_close(py, batch.logits().log_softmax(3)[..., 0].mT)
    assert px.isinf().all(1).nonzero().tolist() == [[0, 7], [1, 5], [1, 7]]


def test_joint_recursion_splits_the_score_and_gives_each_term_its_gradient():
    torch.manual_seed(0)
    px, py = torch.randn(2, 2, 3, 6), torch.randn(2, 2, 4, 5, requires_grad=True)
    px[..., -1] = -math.inf
    scores, (px_grad, py_grad) = rnnt.mutual_information_recursion(px.sum(0), py.sum(0), return_grad=True)
    parts = rnnt.joint_mutual_information_recursion(list(px), list(py))
    torch.testing.assert_close(parts.sum(0), scores)
    torch.testing.assert_close(parts[1], (px[1] * px_grad)[..., :-1].sum((1, 2)) + (py[1] * py_grad).sum((1, 2)))
    torch.testing.assert_close(torch.autograd.grad(parts.sum(), py)[0], torch.stack([py_grad] * 2))


def test_a_boundary_may_start_late():
    batch = make_batch([(4, 7)])
    late = rnnt.rnnt_loss(batch.logits(), batch.symbols, 0, torch.tensor([[1, 2, 4, 6]]))
    torch.testing.assert_close(late, rnnt.rnnt_loss(batch.logits()[:, 2:6, 1:], batch.symbols[:, 1:], 0))


def test_reductions():
    batch = make_batch(LENGTHS)
    each, total, mean = (
        rnnt.rnnt_loss(batch.logits(), batch.symbols, 0, reduction=how) for how in ("none", "sum", "mean")
    )
    torch.testing.assert_close((total, mean), (each.sum(), each.mean()))
    assert rnnt.with_cuda() == torch.cuda.is_available()


@given(
    st.lists(st.tuples(st.integers(0, 6), st.integers(1, 12)), min_size=1, max_size=3),
    st.sampled_from(["none", "mean"]),
)
def test_ctc_matches_torch(lengths, reduction):
    batch = make_batch(lengths, classes=3).to("cpu", torch.float64)
    inputs = batch.symbols, batch.boundary[:, 3], batch.boundary[:, 2], 0, reduction, True
    found = rnnt.ctc_loss(batch.am.log_softmax(2), *inputs)
    expected = torch.nn.functional.ctc_loss(batch.am.log_softmax(2).transpose(0, 1), *inputs)
    torch.testing.assert_close(with_gradients(found, [batch.am]), with_gradients(expected, [batch.am]))
