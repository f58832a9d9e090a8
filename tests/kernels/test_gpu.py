"""The checks that need a real GPU. With one, the other tests also run Triton on it instead of in the interpreter."""

import pytest
import torch
from rnnt_support import assert_matches_plain, make_batch, training_losses, with_gradients

from descant import rnnt

pytestmark = pytest.mark.gpu
LENGTHS = [(140, 700), (60, 333), (0, 20)]


def step(batch):
    with torch.autocast("cuda", torch.bfloat16):
        exact = rnnt.fused_exact_loss(*batch.floats, batch.symbols, 0, batch.boundary)
        loss = training_losses(batch, s_range=5).sum() + exact
    return loss.detach(), *torch.autograd.grad(loss, batch.floats)


def assert_same_bits(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0, check_device=False)


@pytest.fixture
def batch():
    return make_batch(LENGTHS, classes=500).to("cuda")


def test_long_utterances_match_the_plain_versions():
    assert_matches_plain(
        "triton", make_batch(LENGTHS, classes=12), lambda batch: training_losses(batch, 200), tolerance=2e-3
    )


def test_no_host_read_and_the_same_bits_twice(batch):
    first = step(batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        second = step(batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same_bits(first, second)


def test_a_captured_graph_follows_new_lengths(batch):
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(batch)
    with torch.cuda.graph(graph, stream=stream):
        captured = step(batch)
    batch.boundary[0, 2:] -= 17
    graph.replay()
    assert_same_bits(captured, step(batch.to("cuda")))


def test_compiled(batch):
    found = with_gradients(torch.compile(training_losses, fullgraph=True)(batch), batch.floats)
    torch.testing.assert_close(found, with_gradients(training_losses(batch), batch.floats), rtol=1e-4, atol=1e-3)


def test_the_last_device_works_while_the_first_is_current(batch):
    assert_same_bits(step(batch.to(f"cuda:{torch.cuda.device_count() - 1}")), step(batch))


def test_logits_of_more_than_2_to_the_31_elements():
    if torch.cuda.mem_get_info()[0] < 12 * 2**30:
        pytest.skip("needs 12 GiB of GPU memory")
    logits = torch.randn(9, 500, 100, 5000, dtype=torch.float16, device="cuda", requires_grad=True)
    symbols = torch.randint(1, 5000, (9, 99), device="cuda")
    last = logits[-1:].detach().clone().requires_grad_()
    losses, alone = rnnt.rnnt_loss(logits, symbols, 0, reduction="none"), rnnt.rnnt_loss(last, symbols[-1:], 0)
    (losses.sum() + alone).backward()
    assert_same_bits((losses[-1], logits.grad[-1:]), (alone, last.grad))
