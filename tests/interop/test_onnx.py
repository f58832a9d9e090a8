import re
from contextlib import chdir
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile
import torch
from onnx import numpy_helper
from sherpa_support import embed, open_recogniser, recognise
from small_recognisers import ENCODERS, HEADS, sweep
from untrained import CAUSAL, ECAPA, ZIPFORMER, command, recogniser, store

import descant
from descant.errors import DescantError, RunFailure
from descant.features.fbank import Fbank
from descant.features.speaker_fbank import SpeakerFbank, SpeakerFeatureSettings
from descant.interop.onnx import export, speakers
from descant.interop.onnx import folder as exporting
from descant.interop.onnx.checks import probe_name, probes
from descant.interop.onnx.graphs import Graph, Runner
from descant.scoring.similarity import unit

# No length is a whole number of chunks, and each sound lasts to the very end.
SOUNDS = [np.rint(2**15 * sweep(*each)) / 2**15 for each in [(21037, 200, 3000), (6411, 2500, 400), (33333, 5000, 99)]]
PAGE = Path(__file__).parents[2] / "docs" / "deployment.md"
CHEAP = [*ENCODERS["deepspeech2-gru"], "model.recurrent.layers=1"]


def own_texts(model, *overrides):
    loaded = descant.load(model, overrides)
    texts = [loaded.transcribe(sound).text for sound in SOUNDS]
    assert len(set(texts)) == len(texts), "the model must heed the audio"
    return texts


@pytest.fixture(scope="module")
def cheap(tmp_path_factory):
    """With all three heads, and quick to export."""
    heads = ["loss.transducer=1", "loss.ctc=1", "loss.attention=1"]
    return recogniser(tmp_path_factory.mktemp("cheap") / "model", *CHEAP, *heads)


def run_examples(folder, *numbers):
    """The Python blocks of the deployment page, in `folder`. Returns their variables."""
    examples, variables = re.findall(r"(?ms)^```python\n(.*?)^```", PAGE.read_text()), {}
    soundfile.write(folder / "a.wav", SOUNDS[1], 16000, "FLOAT")
    with chdir(folder):
        exec("".join(examples[number] for number in numbers), variables)
    return variables


@pytest.mark.parametrize("streaming", [False, True])
def test_sherpa_writes_the_text_of_a_zipformer_transducer(tmp_path, capsys, streaming):
    settings = [*(CAUSAL if streaming else ZIPFORMER), "model.downsampling=2", "search.blank_penalty=-1"]
    model, out = recogniser(tmp_path / "model", *settings), tmp_path / "exported"
    files = descant.load(model).export(out)
    assert [file.name for file in files] == ["bpe.vocab", "decoder.onnx", "encoder.onnx", "joiner.onnx", "tokens.txt"]
    sherpa = open_recogniser(out, streaming)
    assert recognise(sherpa, SOUNDS) == own_texts(model, "search.method=greedy")
    if not streaming:
        assert recognise(sherpa, [SOUNDS[0][:700]]) == [""]
    # The beam search only on the shortest sound: over longer ones, a random model's hypotheses come to tie.
    run_examples(tmp_path, int(streaming))
    assert capsys.readouterr().out.split() == own_texts(model)[1].split()


def test_sherpa_streams_a_ctc_head_in_other_chunks(tmp_path, capsys):
    model, out = recogniser(tmp_path / "model", *CAUSAL), tmp_path / "out"
    command(capsys, "export", model, "--out", out, "--head", "ctc", "--chunk-frames", 32, "--left-frames", 64)
    expected = own_texts(model, "search.head=ctc", "search.chunk_frames=32", "search.left_frames=64")
    assert recognise(open_recogniser(out, streaming=True), SOUNDS, tail_seconds=0.98) == expected


@pytest.mark.parametrize(
    "overrides",
    [
        [*ENCODERS["vgg-lstm"], *HEADS["transducer"], "model.context_size=1"],
        [*ENCODERS["conformer"], *HEADS["ctc"]],
        ["model.encoder=jasper", *HEADS["ctc"]],
        ["model.encoder=speech_transformer", *HEADS["ctc"]],
        [*CAUSAL, "search.chunk_frames=-1", "search.head=ctc"],
    ],
)
def test_other_encoders_take_the_offline_route(tmp_path, overrides):
    model = recogniser(tmp_path / "model", *overrides, "features.mel_bins=24", "search.method=greedy")
    descant.load(model).export(tmp_path / "out")
    assert recognise(open_recogniser(tmp_path / "out", False, feature_dim=24), SOUNDS) == own_texts(model)


def test_int8_files_hold_bytes_and_run_in_sherpa(cheap, tmp_path, capsys):
    soundfile.write(tmp_path / "a.wav", SOUNDS[0][:300], 8000)
    printed = command(capsys, "export", cheap, "--out", tmp_path / "out", "--int8", "--check", tmp_path / "a.wav")
    assert len(printed.out.splitlines()) == 8
    for name in ("encoder", "decoder", "joiner"):
        weights = onnx.load(tmp_path / "out" / f"{name}.int8.onnx").graph.initializer
        assert any(weight.data_type == onnx.TensorProto.INT8 and len(weight.dims) == 2 for weight in weights)
    assert all(recognise(open_recogniser(tmp_path / "out", False, ".int8.onnx", feature_dim=16), SOUNDS))


def spoil(path, kind):
    model = onnx.load(path)
    weight = max((each for each in model.graph.initializer if each.data_type == kind), key=lambda each: each.ByteSize())
    weight.CopyFrom(numpy_helper.from_array(np.flip(numpy_helper.to_array(weight)), weight.name))
    onnx.save(model, path)


@pytest.mark.parametrize("file", ["encoder.onnx", "decoder.onnx", "joiner.onnx", "joiner.int8.onnx"])
def test_an_export_that_disagrees_fails_and_leaves_the_earlier_one(cheap, tmp_path, monkeypatch, file):
    write, int8 = export._write, "int8" in file

    def write_wrongly(graphs, folder, int8):
        suffixes = write(graphs, folder, int8)
        spoil(folder / file, onnx.TensorProto.INT8 if int8 else onnx.TensorProto.FLOAT)
        return suffixes

    monkeypatch.setattr(export, "_write", write_wrongly)
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "tokens.txt").write_text("earlier")
    with pytest.raises(RunFailure, match=f"{file}.* disagrees with the model"):
        descant.load(cheap).export(tmp_path / "out", int8=int8, overwrite=True)
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "tokens.txt"]
    assert (tmp_path / "out" / "tokens.txt").read_text() == "earlier"


def test_a_graph_that_is_tied_to_its_example_fails(cheap, tmp_path):
    model = descant.load(cheap, ["search.head=ctc"])
    encode = model.task.model.encode
    model.task.model.encode = lambda x, lengths: encode(x.reshape(len(x), int(x.shape[1]), -1), lengths)
    with pytest.raises(RunFailure, match=r"cannot run model\.onnx"):
        model.export(tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_exported_is_refused_by_name(cheap, tmp_path, monkeypatch):
    with pytest.raises(DescantError, match=r"(?s)attention head cannot.*--head ctc"):
        descant.load(cheap, ["search.head=attention"]).export(tmp_path / "out")
    other = descant.load(cheap)
    other.task = type("Toy", (), {})()
    with pytest.raises(DescantError, match="A Toy model cannot"):
        other.export(tmp_path / "out")
    with pytest.raises(DescantError, match=r"absent\.wav does not exist"):
        descant.load(cheap).export(tmp_path / "out", check=["absent.wav"])
    monkeypatch.setattr(exporting, "find_spec", lambda name: None)
    with pytest.raises(DescantError, match="pip install onnx onnxruntime"):
        descant.load(cheap).export(tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_export_never_replaces_other_files(cheap, tmp_path, monkeypatch):
    monkeypatch.setattr(Graph, "write", pytest.fail)
    model = descant.load(cheap)
    (tmp_path / "tokens.txt").touch()
    for out, overwrite, message in [
        (cheap, True, "holds a model already"),
        (tmp_path, False, "--overwrite"),
        (tmp_path / "tokens.txt", True, "is a file"),
    ]:
        with pytest.raises(DescantError, match=message):
            model.export(out, overwrite=overwrite)


@pytest.mark.parametrize("filterbank", ["kaldi", "speechbrain"])
def test_speaker_embeddings_agree(tmp_path, filterbank):
    model = descant.load(store(tmp_path / "model", "ecapa-tiny", [*ECAPA, f"features.filterbank={filterbank}"]))
    out = model.export(tmp_path / "exported")[0].parent
    ours, theirs = np.stack([model.embed(sound) for sound in SOUNDS]), embed(out / "model.onnx", SOUNDS)
    np.testing.assert_allclose(run_examples(tmp_path, 2)["embedding"], theirs[1])
    if filterbank == "speechbrain":
        similarities = unit(theirs - theirs.mean(0)) @ unit(ours - ours.mean(0)).T
        assert similarities.argmax(1).tolist() == [0, 1, 2]
        exact = Runner(out / "waveform.onnx")
        theirs = torch.cat([exact(torch.from_numpy(sound)[None])[0] for sound in SOUNDS]).numpy()
        np.testing.assert_allclose(run_examples(tmp_path, 2, 3)["embeddings"][0], theirs[1], atol=1e-5)
    np.testing.assert_allclose(theirs, ours, atol=1e-3 * np.abs(ours).max())


def test_speechbrain_features_are_estimated_from_kaldi_features():
    audio = torch.from_numpy(probes(16000)[probe_name(2.377)])[None]
    settings, lengths = SpeakerFeatureSettings(), torch.tensor([audio.shape[1]])
    kaldi, wanted = Fbank(settings), SpeakerFbank(settings)
    estimate = speakers._converter(kaldi, wanted)(kaldi(speakers.INT16_RANGE * audio, lengths)[0])
    expected = wanted.decibels(audio, lengths)[0]
    assert (estimate[:, : expected.shape[1]] - expected).abs().median() < 2.5
