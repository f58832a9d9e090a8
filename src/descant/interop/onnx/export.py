"""Writing a model's graphs into a folder, and judging them."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from descant.errors import DescantError, RunFailure
from descant.interop.onnx import wav2vec2
from descant.interop.onnx.checks import (
    PROBE_SECONDS,
    Comparison,
    compare_recogniser,
    compare_speaker,
    probe_name,
    probes,
)
from descant.interop.onnx.graphs import FLOAT_SUFFIX, INT8_SUFFIX, RUNTIME_ERRORS, Graph, write_int8
from descant.interop.onnx.heads import HeadExport, head_export
from descant.interop.onnx.language_model import check_language_model, language_model_graphs
from descant.interop.onnx.recognisers import recogniser_graphs
from descant.interop.onnx.speakers import is_exact_in_sherpa, speaker_graphs
from descant.interop.onnx.whisper import WhisperExport
from descant.interop.onnx.zipformer import closing_silence, streams
from descant.messages import counted
from descant.tasks.language_model import LanguageModel
from descant.tasks.recognition import Recognition
from descant.tasks.speaker import Speaker
from descant.text.sherpa import sherpa_difference, sherpa_pieces
from descant.text.sherpa_hot_words import VOCABULARY_FILE, hot_word_advice, write_vocabulary
from descant.text.token_table import write_token_table
from descant.text.units import TABLE_FILE
from descant.user_code import names_a_class

logger = logging.getLogger(__name__)

# Measured errors are about 1e-6 in float32, and 0.01 to 0.02 with int8.
TOLERANCE = {FLOAT_SUFFIX: 1e-3, INT8_SUFFIX: 0.1}

Recordings = Mapping[str, np.ndarray]
Compare = Callable[[Sequence[np.ndarray]], list[Comparison]]


def export_recogniser(task: Recognition, folder: Path, int8: bool, recordings: Recordings) -> None:
    if task.settings.head == "attention" and task.settings.model.attention_decoder == "whisper":
        _export_whisper(task, folder, int8, recordings)
        return
    pieces, head = sherpa_pieces(task.tokenizer), head_export(task)
    hears_waveforms = task.settings.model.encoder == "wav2vec2"
    graphs = (wav2vec2.waveform_graphs if hears_waveforms else recogniser_graphs)(task, head)
    compare = wav2vec2.compare_waveforms if hears_waveforms else compare_recogniser
    write_token_table(folder / TABLE_FILE, pieces)
    recordings = {**probes(task.settings.features.sample_rate), **recordings}
    for suffix in _write(graphs, folder, int8):
        paths = [folder / f"{name}{suffix}" for name in graphs]
        _judge(paths, partial(compare, task, head, paths), recordings, TOLERANCE[suffix], task)
    call = wav2vec2.SHERPA_CALL if hears_waveforms else _how_to_run(task, head)
    logger.info("For the text of `descant transcribe`, use sherpa-onnx's %s.", call)
    if task.settings.head == "transducer":  # The only head for which sherpa-onnx takes hot words.
        write_vocabulary(folder / VOCABULARY_FILE, task.tokenizer)
        logger.info("%s", hot_word_advice(task.tokenizer))
    for difference in filter(None, (head.difference(), sherpa_difference(task.tokenizer))):
        logger.warning("%s", difference)


def _export_whisper(task: Recognition, folder: Path, int8: bool, recordings: Recordings) -> None:
    if int8:
        raise DescantError(
            "Whisper cannot be exported in int8: its outputs then move by more than the check allows.",
            "Export without --int8.",
        )
    export = WhisperExport(task)
    graphs = export.graphs()
    export.write_tokens(folder / TABLE_FILE)
    recordings = {**probes(task.settings.features.sample_rate), **recordings}
    (suffix,) = _write(graphs, folder, int8=False)
    paths = [folder / f"{name}{suffix}" for name in graphs]
    _judge(paths, partial(export.compare, paths), recordings, TOLERANCE[suffix], task)
    logger.info("For the text of `descant transcribe --search greedy`, use sherpa-onnx's %s.", export.sherpa_call())
    logger.warning("%s", export.difference())


def export_speaker(task: Speaker, folder: Path, int8: bool, recordings: Recordings) -> None:
    graphs = speaker_graphs(task)
    recordings = {**probes(task.settings.features.sample_rate), **recordings}
    for suffix in _write(graphs, folder, int8):
        for name, graph in graphs.items():
            path = folder / f"{name}{suffix}"
            _judge([path], partial(compare_speaker, task, graph, path), recordings, TOLERANCE[suffix], task)
    if not is_exact_in_sherpa(task):
        logger.warning(
            "sherpa-onnx cannot compute SpeechBrain's filterbank, so model.onnx only estimates the embeddings: do not "
            "mix them with descant's. waveform.onnx gives the exact ones in onnxruntime. A model that is trained with "
            "features.filterbank=kaldi is exact in sherpa-onnx too."
        )


def export_language_model(task: LanguageModel, folder: Path, int8: bool, recordings: Recordings) -> None:
    for suffix in _write(language_model_graphs(task.model), folder, int8):
        check_language_model(task.model, folder, suffix, TOLERANCE[suffix])
    logger.info(
        "In sherpa-onnx, give lm-offline.onnx to an OfflineRecognizer, or lm-streaming.onnx to an OnlineRecognizer: "
        'from_transducer(..., decoding_method="modified_beam_search", lm=FILE, lm_scale=0.3).'
    )


EXPORTERS: dict[type, Callable[[Any, Path, bool, Recordings], None]] = {
    Recognition: export_recogniser,
    Speaker: export_speaker,
    LanguageModel: export_language_model,
}
"""By the class of a task, or one that it inherits from."""


def _write(graphs: Mapping[str, Graph], folder: Path, int8: bool) -> list[str]:
    """Returns the suffixes of the sets of files."""
    for name, graph in graphs.items():
        path = folder / f"{name}{FLOAT_SUFFIX}"
        logger.info("Writing %s", path.name)
        graph.write(path)
        if int8:
            write_int8(path)
    return [FLOAT_SUFFIX, INT8_SUFFIX] if int8 else [FLOAT_SUFFIX]


def _judge(
    paths: Sequence[Path], compare: Compare, recordings: Recordings, tolerance: float, task: Recognition | Speaker
) -> None:
    files, in_int8 = ", ".join(path.name for path in paths), paths[0].name.endswith(INT8_SUFFIX)
    remedy = "Export without --int8." if in_int8 else "Report it, with your versions of torch, onnx and onnxruntime."
    if names_a_class(encoder := task.settings.model.encoder) and not in_int8:
        remedy = f"{encoder} is traced, so it must take sizes from `x.shape`, not `len(x)`, and not branch on them."
    remedy = f"Nothing was written. {remedy}"
    try:
        results = dict(zip(recordings, compare(list(recordings.values())), strict=True))
    except RUNTIME_ERRORS as error:
        raise RunFailure(f"onnxruntime cannot run {files}: {error}", remedy) from None
    for name, result in results.items():
        if result.error > tolerance:
            raise RunFailure(
                f"The export ({files}) disagrees with the model on {name}: "
                f"the relative error is {result.error:.2g}, and {tolerance:g} is allowed.",
                remedy,
            )
        if result.found != result.expected:
            problem = f"The export ({files}) writes {result.found!r} for {name}, and the model {result.expected!r}."
            if not (in_int8 or result.tied):
                raise RunFailure(problem, remedy)
            if name not in map(probe_name, PROBE_SECONDS):  # What a model makes of those is a guess anyway.
                logger.warning("%s", problem)
    worst = max(result.error for result in results.values())
    logger.info(
        "Checked %s on %s: the relative error is at most %.2g.", files, counted(len(results), "test signal"), worst
    )


def _how_to_run(task: Recognition, head: HeadExport) -> str:
    features, (maker, *own) = task.settings.features, head.sherpa_call(streams(task))
    arguments = [f"sample_rate={features.sample_rate}", f"feature_dim={features.mel_bins}", *own]
    call = f"{maker}(..., {', '.join(arguments)})"
    if not streams(task):
        return f"OfflineRecognizer.{call}"
    seconds = closing_silence(task) / features.sample_rate
    return f"OnlineRecognizer.{call}, and end each stream with {seconds:g} s of zeros"
