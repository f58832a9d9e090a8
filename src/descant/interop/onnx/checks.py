"""Running exported files from waveform to result, beside the model that they came from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from descant.data.batch import pad_batch
from descant.features.fbank import PADDING
from descant.interop.onnx.graphs import Graph, Runner
from descant.interop.onnx.recognisers import blank_penalties, streams
from descant.interop.onnx.speakers import INT16_RANGE, is_exact_in_sherpa, sherpa_fbank
from descant.models.transducer import NO_TOKEN
from descant.search.ctc import ctc_greedy_search
from descant.search.transducer import greedy_search
from descant.tasks.recognition import Recognition
from descant.tasks.speaker import Speaker
from descant.tasks.stream_end import encode_as_streamed, silent_samples
from descant.text.units import BLANK_ID

# No graph is traced at these lengths, and none is a whole number of chunks.
PROBE_SECONDS = (0.731, 2.377, 4.513)
TIE = 1e-3
"""Two tokens whose logits are this close may change places through rounding alone."""


@dataclass(frozen=True)
class Comparison:
    """Of one recording."""

    error: float
    """The distance between the two sets of logits, or the two embeddings, relative to the size of the model's."""
    expected: str = ""
    found: str = ""
    tied: bool = False
    """Whether the model itself was undecided between two tokens somewhere."""


def probe_name(seconds: float) -> str:
    return f"a synthetic sound of {seconds} s"


def probes(sample_rate: int) -> dict[str, np.ndarray]:
    """Synthetic vowels in faint noise, which end while they are loud."""
    rng, found = np.random.default_rng(0), {}
    for seconds in PROBE_SECONDS:
        times = np.arange(round(seconds * sample_rate)) / sample_rate
        phase = 2 * np.pi * np.cumsum(120 + 30 * np.sin(5 * times)) / sample_rate
        formants = np.array([[500], [1500], [2500]]) + 300 * np.sin(rng.uniform(4, 12, (3, 1)) * times)
        voice = sum(np.sin(n * phase) / (1 + ((120 * n - formants) / 100) ** 2).min(0) / n for n in range(1, 25))
        audio = 0.2 * voice * np.cos(7 * (times - seconds)) ** 4 + 1e-3 * rng.standard_normal(len(times))
        found[probe_name(seconds)] = audio.astype(np.float32)
    return found


@torch.no_grad()
def compare_speaker(task: Speaker, graph: Graph, path: Path, waveforms: Sequence[np.ndarray]) -> list[Comparison]:
    """With the model's embeddings. Only a graph that estimates the features is held to its own formula instead."""
    run, fbank, found = Runner(path), sherpa_fbank(task), []
    for waveform in waveforms:
        audio, lengths = torch.from_numpy(waveform)[None], torch.tensor([len(waveform)])
        if "audio" in graph.inputs:
            given, expected = audio, task.embed(audio, lengths)
        elif is_exact_in_sherpa(task):
            given, expected = fbank(audio, lengths)[0], task.embed(audio, lengths)
        else:
            given = fbank(INT16_RANGE * audio, lengths)[0]
            expected = graph.function(given)
        found.append(Comparison(_distance(run(given)[0], expected)))
    return found


@torch.no_grad()
def compare_recogniser(task: Recognition, paths: Sequence[Path], waveforms: Sequence[np.ndarray]) -> list[Comparison]:
    """`paths` are a CTC model, or an encoder, a decoder and a joiner. Both sides search greedily."""
    encoder, *head = map(Runner, paths)
    outputs = (_encode_in_chunks if streams(task) else _encode_at_once)(task, encoder, waveforms)
    return [_compare(task, head, waveform, output) for waveform, output in zip(waveforms, outputs, strict=True)]


def _compare(task: Recognition, head: Sequence[Runner], waveform: np.ndarray, output: Tensor) -> Comparison:
    model, batch = task.model, pad_batch([waveform])
    if streams(task):
        encoded, frames = encode_as_streamed(model, task.fbank, batch.audio, batch.lengths)
    else:
        encoded, frames = model.encode(*task.fbank(batch.audio, batch.lengths))
    if len(output) != frames.item():
        return Comparison(math.inf)
    encoded = encoded[:, : len(output)]
    if head:
        tokens, contexts, logits = _search(output, *head)
        # After the same tokens, so that one different choice does not make all that follows differ.
        decoded = model.joiner.decoder_proj(model.decoder.step(contexts))
        own_logits = model.joiner(model.joiner.encoder_proj(encoded[0]), decoded) - blank_penalties(task)
        (own,) = greedy_search(model.decoder, model.joiner, encoded, frames, task.settings.search.blank_penalty)
    else:
        logits, own_logits = output, model.ctc_log_probs(encoded)[0]
        tokens = ctc_greedy_search(logits[None], frames)[0].tokens
        (own,) = ctc_greedy_search(own_logits[None], frames)
    error = _distance(*(each - each.mean(1, keepdim=True) for each in (logits, own_logits)))
    tied = bool((own_logits.topk(2).values.diff().abs() < TIE).any())
    return Comparison(error, task.tokenizer.decode(own.tokens), task.tokenizer.decode(tokens), tied)


def _distance(found: Tensor, expected: Tensor) -> float:
    return ((found - expected).norm() / expected.norm()).nan_to_num(math.inf, math.inf).item()


def _features(task: Recognition, waveforms: Sequence[np.ndarray]) -> tuple[Tensor, Tensor]:
    """Of each waveform alone, then padded into a batch as sherpa-onnx pads it."""
    rows = [task.fbank(torch.from_numpy(each)[None], torch.tensor([len(each)]))[0][0] for each in waveforms]
    return pad_sequence(rows, batch_first=True, padding_value=PADDING), torch.tensor([len(row) for row in rows])


def _encode_at_once(task: Recognition, encoder: Runner, waveforms: Sequence[np.ndarray]) -> list[Tensor]:
    outputs = []
    for together in _batches(waveforms):
        output, lengths = encoder(*_features(task, together))
        outputs += [row[:length] for row, length in zip(output, lengths, strict=True)]
    return outputs


def _encode_in_chunks(task: Recognition, encoder: Runner, waveforms: Sequence[np.ndarray]) -> list[Tensor]:
    """Knows the graph only by its inputs and metadata. A chunk counts if more frames than it reads are waiting."""
    window, hop = int(encoder.metadata["T"]), int(encoder.metadata["decode_chunk_len"])
    silence, outputs = silent_samples(task.fbank, task.model.encoder.chunks), []
    for together in _batches(waveforms):
        features, lengths = _features(task, [np.pad(each, (0, silence)) for each in together])
        states = [torch.zeros([len(together) if size == "N" else size for size in s.shape]) for s in encoder.inputs[1:]]
        states[-1], chunks = states[-1].long(), []
        for start in range(0, features.shape[1] - window, hop):
            chunk, *states = encoder(features[:, start : start + window].contiguous(), *states)
            chunks.append(chunk)
        for row, length in zip(torch.stack(chunks, 1), lengths, strict=True):
            outputs.append(row[: len(range(0, length - window, hop))].flatten(0, 1))
    return outputs


def _batches(waveforms: Sequence[np.ndarray]) -> list[Sequence[np.ndarray]]:
    """The probes together and any others alone: graphs are traced with two rows."""
    return [waveforms[: len(PROBE_SECONDS)], *([each] for each in waveforms[len(PROBE_SECONDS) :])]


def _search(encoded: Tensor, decoder: Runner, joiner: Runner) -> tuple[list[int], Tensor, Tensor]:
    """The tokens of a greedy search over (T, J), with each frame's context (T, context) and logits (T, V)."""
    size = int(decoder.metadata["context_size"])
    tokens, contexts, logits = [NO_TOKEN] * (size - 1) + [BLANK_ID], [], []
    for frame in encoded:
        contexts.append(torch.tensor([tokens[-size:]]))
        logits += joiner(frame[None], *decoder(contexts[-1]))
        if (best := int(logits[-1].argmax())) != BLANK_ID:
            tokens.append(best)
    return tokens[size:], torch.cat(contexts), torch.cat(logits)
