"""A language model's export, beside a transducer's in sherpa-onnx."""

import pytest
import torch
from sherpa_support import open_recogniser, recognise
from small_recognisers import sweep
from untrained import CAUSAL, ZIPFORMER, recogniser, store

import descant
from descant.errors import RunFailure
from descant.models.language_model import LstmLanguageModel

WAVEFORMS = [sweep(16000, low, high) for low, high in [(100, 7000), (5000, 300), (800, 2500), (6000, 3000)]]


def language_model(folder):
    """Stored with random weights, for the recogniser beside it."""
    words = [f"text.tokenizer={folder / 'asr'}", "model.dim=16", "model.layers=2"]
    return descant.load(store(folder / "lm", "lm-lstm", words))


@pytest.mark.parametrize("streaming", [False, True])
def test_sherpa_writes_what_the_language_model_prefers(tmp_path, streaming):
    out, overrides = tmp_path / "onnx", CAUSAL if streaming else ZIPFORMER
    exported = descant.load(recogniser(tmp_path / "asr", *overrides), ["search.head=transducer"]).export(out)
    model = language_model(tmp_path)
    assert [path.name for path in model.export(out)] == ["lm-offline.onnx", "lm-streaming.onnx"]
    assert all(path.exists() for path in exported)

    def decode(**options):
        search = {"decoding_method": "modified_beam_search", "max_active_paths": 8}
        return recognise(open_recogniser(out, streaming, **search, **options), WAVEFORMS)

    def loss(texts):
        rows = model.task.tokenizer.encode_batch(texts)
        return sum(model.task.model(torch.tensor([row]).long(), torch.tensor([len(row)])).item() for row in rows)

    file, alone = str(out / f"lm-{'streaming' if streaming else 'offline'}.onnx"), decode()
    assert decode(lm=file, lm_scale=1e-9) == alone
    assert loss(decode(lm=file, lm_scale=2.0)) < loss(alone)


def test_int8_is_written_and_a_graph_that_disagrees_is_not(tmp_path, monkeypatch):
    recogniser(tmp_path / "asr")
    model, advance = language_model(tmp_path), LstmLanguageModel.advance
    assert len(model.export(tmp_path / "good", int8=True)) == 4
    monkeypatch.setattr(LstmLanguageModel, "advance", lambda self, x, hidden, cell: advance(self, x, cell, hidden))
    with pytest.raises(RunFailure, match="disagrees with the model"):
        model.export(tmp_path / "bad")
    assert not (tmp_path / "bad").exists()
