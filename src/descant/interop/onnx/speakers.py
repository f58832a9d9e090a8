"""A speaker model's graphs: `model` takes the Kaldi features that sherpa-onnx computes, and `waveform` takes samples.

A model that was trained on SpeechBrain's filterbank gets an estimate of it in `model`. That cannot be exact, since
Kaldi's pre-emphasis, window and upper limit lose what SpeechBrain's keeps.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from descant.errors import DescantError
from descant.features.fbank import PRE_EMPHASIS, Fbank, FeatureSettings
from descant.features.speaker_fbank import MIN_ENERGY, RANGE_DB, SpeakerFbank, centred
from descant.interop.onnx.graphs import ROWS, Graph
from descant.tasks.speaker import Speaker

SHERPA_BINS = 80
INT16_RANGE = 32768
"""sherpa-onnx can scale samples by this, which lifts quiet bands above the floor of its logarithm."""


def sherpa_fbank(task: Speaker) -> Fbank:
    return Fbank(FeatureSettings(sample_rate=task.settings.features.sample_rate, mel_bins=SHERPA_BINS))


def is_exact_in_sherpa(task: Speaker) -> bool:
    return isinstance(task.encoder.fbank, Fbank)


def speaker_graphs(task: Speaker) -> dict[str, Graph]:
    """By file name. The rows of a batch must have one length."""
    fbank, rate, bins = task.encoder.fbank, task.settings.features.sample_rate, task.settings.features.mel_bins
    metadata = {"output_dim": task.encoder.output_dim, "sample_rate": rate}

    def for_sherpa(convert: Callable[[Tensor], Tensor]) -> Graph:
        known = {"framework": "wespeaker", "language": "unknown", "normalize_samples": int(is_exact_in_sherpa(task))}
        inputs = {"feats": (torch.zeros(2, 200, SHERPA_BINS), {0: "N", 1: "T"})}
        return Graph(task.model, lambda feats: _embed(task, convert(feats)), inputs, {"embs": ROWS}, metadata | known)

    if isinstance(fbank, Fbank):
        if bins != SHERPA_BINS:
            raise DescantError(
                f"This model takes {bins} mel bins, and sherpa-onnx's speaker extractor always makes {SHERPA_BINS}.",
                f"Train with features.mel_bins={SHERPA_BINS}.",
            )
        return {"model": for_sherpa(lambda features: features)}
    return {
        "model": for_sherpa(_converter(sherpa_fbank(task), fbank)),
        "waveform": Graph(
            task.model,
            lambda audio: _embed(task, _decibels(_energies(fbank, audio))),
            {"audio": (torch.zeros(2, 2 * rate), {0: "N", 1: "samples"})},
            {"embs": ROWS},
            metadata,
        ),
    }


def _embed(task: Speaker, features: Tensor) -> Tensor:
    lengths = torch.ones_like(features[..., 0], dtype=torch.int64).sum(1)
    return task.embed_features(*centred(features, lengths, task.settings.features))


def _decibels(energies: Tensor) -> Tensor:
    decibels = 10 / math.log(10) * energies.clamp(min=MIN_ENERGY).log()
    return torch.maximum(decibels, decibels.amax((1, 2), keepdim=True) - RANGE_DB)


def _energies(fbank: SpeakerFbank, audio: Tensor) -> Tensor:
    """(N, samples) to (N, T, bins). The exporter has no FFT, so the transform is a convolution."""
    size = fbank.window_samples
    waves = np.fft.rfft(np.eye(size)).T
    kernels = torch.from_numpy(np.concatenate([waves.real, waves.imag])).float() * fbank.window
    padded = functional.pad(audio, (size // 2, size - size // 2))[:, None]
    squares = functional.conv1d(padded, kernels[:, None], stride=fbank.hop_samples).square().transpose(1, 2)
    return squares @ fbank.filters.repeat(2, 1)


def _converter(kaldi: Fbank, wanted: SpeakerFbank) -> Callable[[Tensor], Tensor]:
    """From Kaldi's log-mel features (N, T, 80) to an estimate of the wanted decibels (N, T + 1, bins)."""
    angles = 2 * np.pi * np.fft.rfftfreq(wanted.window_samples)
    filters = kaldi.filters.double().numpy()
    areas = filters.sum(0).clip(min=1e-9)
    centres = 2 * np.pi * np.fft.rfftfreq(kaldi.fft_size) @ filters / areas
    # Each filter measures the power per hertz at its centre. Interpolate that, and undo the pre-emphasis.
    powers = np.stack([np.interp(angles, centres, one) for one in np.diag(1 / areas)])
    powers /= np.abs(1 - PRE_EMPHASIS * np.exp(1j * angles)) ** 2 * INT16_RANGE**2
    weights = torch.from_numpy(powers).float() @ wanted.filters

    def convert(features: Tensor) -> Tensor:
        # The wanted frames lie halfway between Kaldi's.
        between = (torch.cat([features[:, :1], features], 1) + torch.cat([features, features[:, -1:]], 1)) / 2
        return _decibels(between.exp() @ weights)

    return convert
