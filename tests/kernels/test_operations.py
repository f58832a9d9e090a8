"""The operations as torch sees them: schemas, gradients, autocast and compilation."""

import pytest
import torch
from rnnt_support import all_types, fast_backends, make_batch, running_on, training_losses, with_gradients

from descant import rnnt
from descant.kernels import arcs, ctc, joiner, lattice, ranges, simple
from descant.rnnt import functional


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", ["simple", "lattice", "ranges", "arcs", "joiner", "ctc"])
def test_opcheck(name, device):
    batch = make_batch([(3, 5), (2, 4)]).to(device)
    symbols, boundary = batch.symbols, batch.boundary
    px, py = (torch.rand(2, rows, 5, device=device, requires_grad=name == "lattice") for rows in (3, 4))
    band = ranges.prune_ranges(px.detach(), py.detach(), boundary, 2, 1)
    logits = batch.logits(band).detach().requires_grad_()
    operation, *arguments = {
        "simple": (simple.simple_arcs, batch.lm, batch.am, symbols, boundary, 0, 0.75, 0.25, 6),
        "lattice": (lattice.lattice, px, py, None, boundary, 3, True),
        "ranges": (ranges.prune_ranges, px, py, boundary, 2, 1),
        "arcs": (arcs.logit_arcs, logits, symbols, band, boundary, 0, arcs.SOFTMAX),
        "joiner": (joiner.joiner_arcs, *batch.floats, symbols, band, boundary, 0, arcs.HAT, torch.float32),
        "ctc": (ctc.ctc, batch.am, symbols, boundary, 0),
    }[name]
    assert set(torch.library.opcheck(operation, tuple(arguments)).values()) == {"SUCCESS"}


@all_types
def test_gradcheck(rnnt_type):
    batch = make_batch([(3, 5), (0, 2)], classes=4).to("cpu", torch.float64)
    symbols, boundary = batch.symbols, batch.boundary
    band = torch.tensor([[0, 0, 1, 1, 1], [0] * 5])[..., None] + torch.arange(3)
    options = boundary, rnnt_type, 0.1, "none"

    def losses(am, lm, weight, bias):
        return (
            rnnt.rnnt_loss_smoothed(lm, am, symbols, 0, 0.2, 0.1, *options),
            rnnt.rnnt_loss_pruned(sum(rnnt.do_rnnt_pruning(am, lm, band)), symbols, band, 0, *options, True),
            rnnt.fused_pruned_loss(am, lm, weight, bias, symbols, band, 0, *options),
            rnnt.fused_exact_loss(am, lm, weight, bias, symbols, 0, *options),
            rnnt.ctc_loss(am, symbols, boundary[:, 3], boundary[:, 2]),
        )

    assert torch.autograd.gradcheck(losses, batch.floats)


@fast_backends
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_lowers_at_most_the_joiner(backend, dtype):
    with running_on(backend) as device:
        batch = make_batch([(2, 3)]).to(device)
        with torch.autocast(device.type, dtype):
            losses = training_losses(batch)
        found = with_gradients(losses, batch.floats)
    batch = batch.to("cpu")
    expected = with_gradients(training_losses(batch), batch.floats)
    assert losses.dtype == torch.float32
    torch.testing.assert_close(found[0][[0, 2]], expected[0][[0, 2]], rtol=1e-6, atol=1e-6)
    torch.testing.assert_close(found, expected, rtol=4 * torch.finfo(dtype).eps, atol=8 * torch.finfo(dtype).eps)


def test_one_graph_serves_every_shape():
    def losses(batch):
        symbols, boundary = batch.symbols, batch.boundary
        simple, grads = rnnt.rnnt_loss_simple(batch.lm, batch.am, symbols, 0, boundary, return_grad=True)
        band = rnnt.get_rnnt_prune_ranges(*grads, boundary, 3)
        pruned = rnnt.rnnt_loss_pruned(batch.logits(band), symbols, band, 0, boundary)
        exact = functional.rnnt_loss(batch.logits(), symbols, boundary[:, 3], boundary[:, 2], 0, clamp=0.5)
        return training_losses(batch) + simple + pruned + exact + rnnt.fused_exact_loss(*batch.floats, symbols, 0)

    compiled = torch.compile(losses, backend="aot_eager", fullgraph=True, dynamic=True)
    for stance, lengths in ("default", [(7, 11), (3, 9)]), ("fail_on_recompile", [(9, 14), (5, 12), (4, 4)]):
        batch = make_batch(lengths)
        with torch.compiler.set_stance(stance):
            found = with_gradients(compiled(batch), batch.floats)
        torch.testing.assert_close(found, with_gradients(losses(batch), batch.floats), rtol=1e-5, atol=1e-5)


def test_the_fused_losses_keep_nothing_as_large_as_their_logits():
    batch, sizes = make_batch([(20, 40)] * 2, classes=30), []
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: sizes.append(saved.numel()), lambda _: None):
        rnnt.fused_exact_loss(*batch.floats, batch.symbols, 0)
    assert max(sizes) == batch.am.numel()


def test_the_number_of_threads_changes_no_bit():
    batch, results = make_batch([(20, 60), (9, 40)], classes=30), []
    try:
        for threads in 1, 2:
            torch.set_num_threads(threads)
            results.append(training_losses(batch))
    finally:
        torch.set_num_threads(1)
    assert torch.equal(*results)
