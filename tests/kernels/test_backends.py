"""The Numba and Triton kernels against the plain versions in float64."""

import importlib
import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from rnnt_support import assert_matches_plain, fast_backends, make_batch, running_on, training_losses

from descant import rnnt
from descant.kernels import cpu_tools
from descant.kernels.backend import use_backend
from descant.kernels.lattice import lattice
from descant.kernels.ranges import prune_ranges

ragged = st.lists(st.tuples(st.integers(0, 6), st.integers(1, 9)), min_size=1, max_size=2)
seeds = st.integers(0, 1000)


def fixed_band(batch, width):
    """A straight band, since ranges that are chosen may differ between precisions."""
    tokens, frames = batch.boundary[:, 2:3], batch.boundary[:, 3:]
    t = torch.arange(batch.am.shape[1], device=tokens.device)
    starts = (tokens + 1 - width).clamp(min=0) * t.minimum(frames - 1) // (frames - 1).clamp(min=1)
    return starts[..., None] + torch.arange(min(width, batch.lm.shape[1]), device=tokens.device)


def all_losses(batch, rnnt_type="regular", blank=0, hat=False):
    symbols, boundary = batch.symbols, batch.boundary
    options = boundary, rnnt_type, 0.01, "none"
    simple = rnnt.rnnt_loss_smoothed(batch.lm, batch.am, symbols, blank, 0.2, 0.0, *options)
    pruned = rnnt.fused_pruned_loss(*batch.floats, symbols, fixed_band(batch, 3), blank, *options, hat)
    return torch.stack(
        [simple, pruned, rnnt.ctc_loss(batch.am, symbols, boundary[:, 3], boundary[:, 2], blank, "none")]
    )


@pytest.mark.parametrize(("backend", "examples"), [("numba", 60), ("triton", 6)])
def test_ragged_batches(backend, examples):
    @settings(max_examples=examples)
    @given(ragged, st.sampled_from(["regular", "modified", "constrained"]), st.integers(0, 5), st.booleans(), seeds)
    def check(lengths, rnnt_type, blank, hat, seed):
        batch = make_batch(lengths, seed=seed)
        batch.symbols = (batch.symbols + blank) % 6
        assert_matches_plain(backend, batch, lambda batch: all_losses(batch, rnnt_type, blank, hat))

    check()


@pytest.mark.parametrize(("backend", "examples"), [("numba", 150), ("triton", 15)])
def test_any_band_and_boundary(backend, examples):
    """Bands that jump about, lattices that start late or have no frames, and forbidden arcs."""

    @settings(max_examples=examples)
    @given(st.integers(0, 4), st.integers(1, 6), st.integers(0, 4), st.booleans(), seeds)
    def check(tokens, frames, width, modified, seed):
        torch.manual_seed(seed)
        rows = min(width, tokens + 1) or tokens + 1
        ranges = torch.randint(tokens + 2 - rows, (2, frames, 1)) + torch.arange(rows) if width else None
        px = torch.randn(2, rows - seed % 2, frames + (not width and not modified))
        py = torch.randn(2, rows, frames).masked_fill(torch.rand(2, rows, frames) < 0.05, -math.inf)
        corners = torch.stack([torch.randint(tokens + 1, (2,)), torch.randint(frames + 1, (2,))], 1).sort(0).values
        boundary = torch.stack([torch.tensor([0, 0, tokens, frames]), corners.flatten()])
        with use_backend("torch"):
            expected = lattice(px, py, ranges, boundary, tokens, modified)
        with running_on(backend) as device:
            inputs = (None if tensor is None else tensor.to(device) for tensor in (px, py, ranges, boundary))
            torch.testing.assert_close(lattice(*inputs, tokens, modified), expected, check_device=False)

    check()


@fast_backends
@pytest.mark.parametrize(("tokens", "frames", "width", "max_rise"), [(40, 300, 5, 4), (20, 9, 2, 1), (3, 5, 4, 3)])
def test_ranges(backend, tokens, frames, width, max_rise):
    torch.manual_seed(0)
    # Whole numbers, so that sums are exact and ties are common.
    px_grad, py_grad = (
        torch.randint(3, (2, tokens, frames + 1)).float(),
        torch.randint(3, (2, tokens + 1, frames)).float(),
    )
    py_grad[:, torch.arange(frames) * tokens // frames, torch.arange(frames)] += 20
    inputs = px_grad, py_grad, torch.tensor([[0, 0, tokens, frames], [0, 0, tokens // 2, frames - 2]])
    with use_backend("torch"):
        expected = prune_ranges(*inputs, width, max_rise)
    with running_on(backend) as device:
        assert torch.equal(prune_ranges(*(tensor.to(device) for tensor in inputs), width, max_rise).cpu(), expected)


@fast_backends
def test_float64(backend):
    assert_matches_plain(backend, make_batch([(3, 5), (1, 4)]), all_losses, torch.float64, tolerance=1e-11)


@fast_backends
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_half_precision_inputs_are_summed_in_float32(backend, dtype):
    batch = make_batch([(3, 6), (2, 4)])

    def losses(batch):
        logits = torch.stack([batch.am] * 4, dim=2)  # Exact in any precision, unlike the joiner's.
        symbols, boundary = batch.symbols, batch.boundary
        simple = rnnt.rnnt_loss_simple(batch.lm, batch.am, symbols, 0, boundary)
        return (
            simple
            + rnnt.rnnt_loss(logits, symbols, 0, boundary)
            + rnnt.ctc_loss(batch.am, symbols, *boundary.T[[3, 2]])
        )

    with running_on(backend) as device:
        found = losses(batch.to(device, dtype))
    torch.testing.assert_close(found.cpu(), losses(batch.to("cpu", dtype).to("cpu")), rtol=1e-6, atol=0)
    assert_matches_plain(backend, batch, losses, dtype, tolerance=4 * torch.finfo(dtype).eps)


@fast_backends
def test_inputs_larger_than_every_tile_and_chunk(backend, monkeypatch):
    small = {
        "numba": {"joiner.cpu": {"CHUNK_ELEMENTS": 1, "LEAST_CHUNK_NODES": 7}, "arcs.cpu": {"CHUNK_ELEMENTS": 100}},
        "triton": {
            "joiner.gpu": {"CHUNK_BYTES": 2**14},
            "ctc.gpu": {"WALK_TILE": {"STATES": 32}, "OCCUPANCY_TILE": {"FRAMES": 16, "STATES": 32}},
            "lattice.gpu": {
                "BAND_SCAN": {"FRAMES": 8},
                "WHOLE_SCAN": {"FRAMES": 16},
                "TILE": {"ROWS": 8, "FRAMES": 16},
            },
            "simple.gpu": {
                "NODE_TILE": {"ROWS": 16, "COLUMNS": 16},
                **{f"{name}_TILE": {"ROWS": 16, "COLUMNS": 16, "DEPTH": 16} for name in ("OVERLAP", "GRADIENT")},
            },
        },
    }
    with running_on(backend):
        for module, values in small[backend].items():
            for name, value in values.items():
                monkeypatch.setattr(importlib.import_module(f"descant.kernels.{module}"), name, value)

    def losses(batch):
        pruned = rnnt.rnnt_loss_pruned(
            batch.logits(band := fixed_band(batch, 3)), batch.symbols, band, 0, batch.boundary
        )
        return all_losses(batch) + pruned

    assert_matches_plain(backend, make_batch([(17, 22), (2, 19)], classes=18), losses)


@fast_backends
def test_more_classes_than_one_block_holds(backend):
    batch = make_batch([(1, 2)], classes=1100)
    batch.weight = batch.weight / 30
    assert_matches_plain(backend, batch, lambda batch: rnnt.fused_exact_loss(*batch.floats, batch.symbols, 0))


@fast_backends
@pytest.mark.parametrize("peak", [60.0, 120.0, 2000.0])
def test_the_simple_loss_where_its_product_underflows(backend, peak):
    batch = make_batch([(2, 4), (1, 3)])
    with torch.no_grad():
        batch.am[0, 1:, 1] += peak
        batch.lm[0, :2, 2] += peak
    with running_on(backend) as device:
        narrow = batch.to(device)
        found = rnnt.rnnt_loss_simple(narrow.lm, narrow.am, narrow.symbols, 0, narrow.boundary)
        found.backward()
    wide = batch.to("cpu", torch.float64)
    with use_backend("torch"):
        expected = rnnt.rnnt_loss(wide.am[:, :, None] + wide.lm[:, None], wide.symbols, 0, wide.boundary)
        expected.backward()
    torch.testing.assert_close(found.cpu().double(), expected, rtol=1e-6, atol=0)
    for ours, exact in zip(narrow.floats[:2], wide.floats[:2], strict=True):
        # float32 holds the peak itself only to within 1.2e-7 of its size.
        torch.testing.assert_close(ours.grad.cpu().double(), exact.grad, rtol=0, atol=5e-7 * peak)


@fast_backends
def test_inputs_that_are_not_contiguous(backend):
    def scattered(batch):
        views = {name: torch.stack([value, value], -1)[..., 0] for name, value in vars(batch).items()}
        return training_losses(replace(batch, **views), s_range=9)

    assert_matches_plain(backend, make_batch([(2, 3), (1, 2)]), scattered)


def test_the_vectorised_exponential():
    exp = cpu_tools.numba.njit(lambda values: [cpu_tools.exp(value) for value in values])
    values = torch.cat([torch.linspace(-87, 88, 20001), torch.tensor([-math.inf, -200, math.nan])])
    found = torch.tensor(exp(values.numpy()), dtype=torch.float64)
    torch.testing.assert_close(found, values.double().exp(), rtol=2e-7, atol=1e-80, equal_nan=True)
