"""wav2vec2 with its CTC head, as the graph from waveform to logits that sherpa-onnx runs for Omnilingual ASR."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from descant.errors import DescantError
from descant.interop.onnx.checks import Comparison, compare_output
from descant.interop.onnx.graphs import Graph, Runner
from descant.interop.onnx.heads import HeadExport
from descant.models.encoders.wav2vec2.whole import Wav2Vec2
from descant.tasks.recognition import Recognition

SAMPLE_RATE = 16000
SHERPA_CALL = "OfflineRecognizer.from_omnilingual_asr_ctc(...)"


def waveform_graphs(task: Recognition, head: HeadExport) -> dict[str, Graph]:
    _refuse_what_sherpa_cannot_run(task)
    encoder = cast(Wav2Vec2, task.encoder)

    def hear(audio: Tensor) -> Tensor:
        missing = (encoder.convolutions.window_samples - torch.as_tensor(audio.shape[1])).clamp(min=0)
        audio = functional.pad(audio, (0, missing))  # type: ignore[arg-type]
        lengths = torch.ones_like(audio, dtype=torch.int64).sum(1)
        features = encoder.features_at_once(audio, lengths)
        return head.project(encoder.encode(features, encoder.frames(lengths), None, None)[0])

    inputs = {"x": (torch.zeros(1, SAMPLE_RATE), {0: "N", 1: "samples"})}
    metadata = {"model_type": "omnilingual-asr", "vocab_size": len(task.tokenizer), "sample_rate": SAMPLE_RATE}
    return {"model": Graph(task.model, hear, inputs, {"logits": {0: "N", 1: "T"}}, metadata)}


@torch.no_grad()
def compare_waveforms(
    task: Recognition, head: HeadExport, paths: Sequence[Path], waveforms: Sequence[np.ndarray]
) -> list[Comparison]:
    run = Runner(paths[0])
    return [compare_output(task, head, (), each, run(torch.from_numpy(each)[None])[0][0]) for each in waveforms]


def _refuse_what_sherpa_cannot_run(task: Recognition) -> None:
    settings = task.settings
    if settings.head != "ctc":
        raise DescantError(
            f"sherpa-onnx runs wav2vec2 only with a CTC head, and not with a {settings.head} head.",
            "Export with --head ctc." if "ctc" in task.model.heads else "Train with loss.ctc above 0 too.",
        )
    if settings.features.sample_rate != SAMPLE_RATE or not settings.model.wav2vec2.normalise_audio:
        raise DescantError(
            f"sherpa-onnx gives wav2vec2 only normalised audio at {SAMPLE_RATE} Hz, and this model expects another "
            "input.",
            "Label audio with this model (`descant label`), train a Zipformer on the labels, and export the Zipformer.",
        )
