"""What training relies on: padding, empty transcripts, NaNs and impossible alignments stay where they are."""

import math

import pytest
import torch
from rnnt_support import all_backends, all_types, fast_backends, make_batch, running_on, training_losses, with_gradients

from descant import rnnt
from descant.rnnt import pruning


def run(backend, batch):
    """Losses (3, B), then the gradients of am, lm, weight and bias."""
    with running_on(backend) as device:
        batch = batch.to(device)
        return with_gradients(training_losses(batch), batch.floats)


@all_backends
def test_what_padding_holds_changes_no_bit(backend):
    batch = make_batch([(4, 5), (1, 3)])
    clean = run(backend, batch)
    with torch.no_grad():
        batch.am[1, 3], batch.am[1, 4], batch.lm[1, 2:] = 3e38, math.nan, -3e38
        batch.symbols[1, 1:] = torch.tensor([-1, 2**40, 6])
    torch.testing.assert_close(run(backend, batch), clean, rtol=0, atol=0)
    assert not clean[1][1, 3:].any() and not clean[2][1, 2:].any()


def test_an_utterance_has_the_same_losses_alone():
    batch = make_batch([(9, 20), (5, 11), (1, 4), (0, 3)])
    alone = torch.cat([training_losses(batch.alone(b)) for b in range(4)], dim=1)
    torch.testing.assert_close(training_losses(batch), alone)


@all_backends
@pytest.mark.parametrize("lengths", [[(0, 3), (2, 4)], [(0, 3), (0, 1)]])
def test_an_empty_transcript_has_the_all_blank_loss(backend, lengths):
    batch = make_batch(lengths)
    first = batch.alone(0)
    simple = 0.75 * (first.am + first.lm).log_softmax(2) + 0.25 * first.lm.log_softmax(2)
    expected = -torch.stack([simple[..., 0].sum(), first.logits().log_softmax(3)[..., 0].sum(), first.am[..., 0].sum()])
    with running_on(backend) as device:
        moved = batch.to(device)
        found = with_gradients(training_losses(moved)[:, 0], moved.floats)
    torch.testing.assert_close(found, with_gradients(expected, batch.floats), rtol=1e-5, atol=1e-5)


@all_backends
def test_a_nan_shows_in_its_own_utterance_only(backend):
    batch = make_batch([(3, 5), (2, 4), (2, 3)])
    with torch.no_grad():
        batch.am[0, 2, 0] = batch.lm[1, 1, 3] = math.nan
    losses, am_grad, lm_grad, *_ = run(backend, batch)
    assert losses.isnan().tolist() == [[True, True, False], [True, True, False], [True, False, False]]
    assert [grad.isfinite().all((1, 2)).tolist() for grad in (am_grad, lm_grad)] == [[False, False, True]] * 2


@all_backends
def test_an_impossible_alignment_is_infinite_and_has_no_gradient(backend):
    with running_on(backend) as device:
        batch = make_batch([(10, 2), (2, 3)]).to(device)
        losses, am_grad, lm_grad, *layer = with_gradients(training_losses(batch)[1:], batch.floats)
    assert losses[:, 0].tolist() == [math.inf] * 2 and not am_grad[0].any() and not lm_grad[0].any()
    torch.testing.assert_close(losses[:, 1:].float(), training_losses(batch.to("cpu").alone(1))[1:])
    assert all(grad.isfinite().all() and grad.any() for grad in (am_grad, lm_grad, *layer))


def test_the_range_is_widened_to_leave_a_path_and_says_so_once(caplog, monkeypatch):
    monkeypatch.setattr(pruning, "_announced", set())
    batch = make_batch([(10, 2), (2, 3)])
    _, grads = rnnt.rnnt_loss_simple(batch.lm, batch.am, batch.symbols, 0, batch.boundary, return_grad=True)
    assert rnnt.get_rnnt_prune_ranges(*grads, batch.boundary, 3, widen=False).shape[2] == 3
    for _ in range(2):
        ranges = rnnt.get_rnnt_prune_ranges(*grads, batch.boundary, 3)
    assert ranges.shape[2] == 6
    assert rnnt.fused_pruned_loss(*batch.floats, batch.symbols, ranges, 0, batch.boundary).isfinite()
    assert len(caplog.records) == 1 and "10 symbols in 2 frames" in caplog.text


@fast_backends
@all_types
def test_a_range_that_covers_everything_gives_the_exact_loss(backend, rnnt_type):
    batch = make_batch([(3, 5), (2, 4)])
    options = {"boundary": batch.boundary, "rnnt_type": rnnt_type, "reduction": "none"}
    _, grads = rnnt.rnnt_loss_simple(batch.lm, batch.am, batch.symbols, 0, return_grad=True, **options)
    ranges = rnnt.get_rnnt_prune_ranges(*grads, batch.boundary, 50)
    exact = with_gradients(rnnt.rnnt_loss(batch.logits(), batch.symbols, 0, **options), batch.floats)
    with running_on(backend) as device:
        batch = batch.to(device)
        found = with_gradients(rnnt.fused_pruned_loss(*batch.floats, batch.symbols, ranges, 0, **options), batch.floats)
    torch.testing.assert_close(found, exact, rtol=1e-5, atol=1e-5)
