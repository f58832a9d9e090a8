"""A language model's graphs: sherpa-onnx rescores with `lm-offline`, and fuses `lm-streaming` into its search."""

import logging
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from descant.errors import RunFailure
from descant.interop.onnx.graphs import INT8_SUFFIX, ROWS, RUNTIME_ERRORS, Graph, Runner
from descant.models.language_model import LstmLanguageModel

logger = logging.getLogger(__name__)

OFFLINE, STREAMING = "lm-offline", "lm-streaming"
# No graph is traced at these sizes. sherpa-onnx also scores empty hypotheses.
PROBE_LENGTHS = (23, 0, 1, 9, 16)


def language_model_graphs(model: LstmLanguageModel) -> dict[str, Graph]:
    layers, free_state = len(model.layers), {1: "N"}
    tokens, free_tokens = torch.zeros(2, 3, dtype=torch.int64), {0: "N", 1: "L"}
    hidden, cell = (torch.zeros(layers, 2, model.dim) for _ in range(2))
    metadata = {"model_type": "rnnlm", "vocab_size": len(model.output_bias), "sos_id": model.end_id}
    metadata |= {"eos_id": model.end_id, "num_layers": layers, "hidden_size": model.dim}
    sentences = {"x": (tokens, free_tokens), "x_lens": (torch.tensor([3, 2]), ROWS)}
    prefixes = {"x": (tokens, free_tokens), "h0": (hidden, free_state), "c0": (cell, free_state)}
    after = {"log_prob": ROWS, "next_h0": free_state, "next_c0": free_state}
    return {
        OFFLINE: Graph(model, model.forward, sentences, {"nll": ROWS}, metadata),
        STREAMING: Graph(model, model.advance, prefixes, after, metadata),
    }


def check_language_model(model: LstmLanguageModel, folder: Path, suffix: str, tolerance: float) -> None:
    """On sentences that are drawn from the model itself."""
    files = f"{OFFLINE}{suffix}, {STREAMING}{suffix}"
    report = "Report it, with your versions of torch, onnx and onnxruntime."
    remedy = f"Nothing was written. {'Export without --int8.' if suffix == INT8_SUFFIX else report}"
    try:
        runners = (Runner(folder / f"{name}{suffix}") for name in (OFFLINE, STREAMING))
        errors = [(found - expected).norm() / expected.norm() for found, expected in _outputs(model, *runners)]
    except RUNTIME_ERRORS as error:
        raise RunFailure(f"onnxruntime cannot run {files}: {error}", remedy) from None
    if not (worst := float(torch.stack(errors).max())) <= tolerance:
        raise RunFailure(
            f"The export ({files}) disagrees with the model: the relative error is {worst:.2g}, "
            f"and {tolerance:g} is allowed.",
            remedy,
        )
    logger.info("Checked %s on %d sentences: the relative error is at most %.2g.", files, len(PROBE_LENGTHS), worst)


@torch.no_grad()
def _outputs(model: LstmLanguageModel, offline: Runner, streaming: Runner) -> Iterator[tuple[Tensor, Tensor]]:
    """Each with what the model gives. The streaming graph is held against the steps of descant's own search."""
    lengths, rng = torch.tensor(PROBE_LENGTHS), torch.Generator().manual_seed(0)
    expected, state = model.start(len(lengths), 1)
    tokens = [torch.full((len(lengths), 1), model.end_id)]
    hidden = cell = torch.zeros(len(model.layers), len(lengths), model.dim)
    for _ in range(max(PROBE_LENGTHS)):
        found, hidden, cell = streaming(tokens[-1], hidden, cell)
        yield found, expected[:, 0]
        tokens.append(torch.multinomial(expected[:, 0].exp(), 1, generator=rng))
        expected, state = model.step(state, tokens[-1])
    sentences = torch.cat(tokens[1:], 1)
    for given in (sentences, lengths), (sentences[:1, :0], lengths[1:2]):
        yield offline(*given)[0], model(*given)
