"""wav2vec2 from Hugging Face, against `transformers`, and out again to sherpa-onnx."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import pytest
import sherpa_onnx
import torch
from safetensors.torch import load_file
from small_recognisers import sweep
from small_wav2vec2 import LARGE, save_wav2vec2
from untrained import recogniser

import descant
from descant.api import import_checkpoint
from descant.data.batch import pad_batch
from descant.errors import DescantError

AUDIO = [sweep(9000, 200, 3000) + 0.1, sweep(5003, 7000, 4000)]
KINDS = {
    "base": {},
    "large": LARGE,
    "unnormalised, in shards": {"normalise": False, "shard": "5KB", "num_conv_pos_embeddings": 7},
    "hubert": {"kind": "HubertForCTC", "feat_proj_layer_norm": False},
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    save_wav2vec2(folder := tmp_path_factory.mktemp("saved"))
    return folder


@pytest.fixture
def copied(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "saved")


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("at_once", [False, True])
def test_a_padded_batch_gives_what_transformers_gives_for_each_alone(kind, at_once, tmp_path):
    theirs, processor = save_wav2vec2(tmp_path / "saved", **KINDS[kind])
    ours = descant.load(import_checkpoint(tmp_path / "saved", out=tmp_path / "model"))
    batch = pad_batch(AUDIO)
    batch.audio[1, 5003:] = torch.nan
    with torch.set_grad_enabled(at_once):
        encoded, frames = ours.task.encoder.encode_audio(batch.audio, batch.lengths)
    for audio, row, length in zip(AUDIO, encoded, frames, strict=True):
        given = processor(audio, sampling_rate=16000, return_tensors="pt").input_values
        torch.testing.assert_close(row[:length], theirs.base_model(given)[0][0], atol=1e-4, rtol=1e-4)
        text = processor.decode(theirs(given).logits[0].argmax(-1))
        assert ours.transcribe(audio).text.split() == text.split() != []


def test_an_older_pickle_without_a_head_encodes_and_says_that_it_cannot_write(tmp_path):
    theirs, processor = save_wav2vec2(folder := tmp_path / "saved", "Wav2Vec2ForPreTraining", **LARGE)
    (folder / "model.safetensors").unlink()
    older = {"parametrizations.weight.original0": "weight_g", "parametrizations.weight.original1": "weight_v"}
    state = theirs.state_dict()
    for new, old in older.items():
        state = {name.replace(new, old): tensor for name, tensor in state.items()}
    torch.save(state, folder / "pytorch_model.bin")
    ours, batch = descant.load(folder), pad_batch(AUDIO[:1])
    given = processor(AUDIO[0], sampling_rate=16000, return_tensors="pt").input_values
    encoded, _ = ours.task.encoder.encode_audio(batch.audio, batch.lengths)
    torch.testing.assert_close(encoded, theirs.wav2vec2(given)[0], atol=1e-4, rtol=1e-4)
    with pytest.raises(DescantError, match="cannot transcribe yet"):
        ours.transcribe(AUDIO[0])


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda folder: edit_config(folder, adapter_attn_dim=16), "adapter_attn_dim=16"),
        (lambda folder: edit_config(folder, model_type="wavlm"), "of the type 'wavlm'"),
        (lambda folder: edit_config(folder, num_hidden_layers=3), "layers.2.project.weight is missing"),
        (lambda folder: edit_config(folder, hidden_size="wide"), "model.wav2vec2.dim"),
        (lambda folder: (folder / "vocab.json").unlink(), "does not list its tokens"),
        (lambda folder: (folder / "added_tokens.json").write_text('{"x": "y"}'), "does not list its tokens"),
        (lambda folder: (folder / "config.json").write_text("{"), "config.json is missing or damaged"),
        (lambda folder: (folder / "model.safetensors").unlink(), "neither model.safetensors nor"),
    ],
)
def test_what_cannot_be_imported_is_refused_by_name(spoil, problem, copied, tmp_path):
    spoil(copied)
    with pytest.raises(DescantError, match=problem):
        import_checkpoint(copied, out=tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_a_name_is_fetched_without_code_and_a_mistyped_path_is_not(saved, tmp_path, monkeypatch):
    asked = []

    def download(name, revision, allow_patterns, ignore_patterns):
        asked.append((name, revision))
        assert {Path(pattern).suffix for pattern in allow_patterns} <= {".json", ".txt", ".safetensors"}
        if name != "someone/model":
            raise OSError("404 Client Error.\nMore lines")
        return saved

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.chdir(tmp_path)
    assert descant.load("someone/model@v1.0").transcribe(AUDIO[0]) == descant.load(saved).transcribe(AUDIO[0])
    with pytest.raises(DescantError, match="did not give it: 404 Client Error"):
        descant.load("someone/else")
    (tmp_path / "runs").mkdir()
    with pytest.raises(DescantError, match="does not exist"):
        descant.load("runs/typo")
    assert asked == [("someone/model", "v1.0")] * 2 + [("someone/else", None)]


def test_a_model_of_another_type_is_refused_before_its_weights_are_fetched(copied, tmp_path, monkeypatch):
    asked = []

    def download(name, allow_patterns, **_):
        asked.extend(allow_patterns)
        return copied

    edit_config(copied, model_type="llama")
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    with pytest.raises(DescantError, match=r"^someone/model holds a model of the type 'llama'"):
        descant.load("someone/model")
    assert asked == ["*.json", "*.txt"]


@pytest.mark.parametrize(
    ("tokens", "options", "pieces", "rows"),
    [
        ([" ", "a", "|", "", "b\xa0c", "<unk>"], {}, ["▁", "a", "b▁c"], [2, 1, 4]),
        (["|", "a", "A", "B", "b"], {"do_lower_case": True}, ["▁", "a", "b"], [0, 2, 3]),
        (["|", "a", "<s>", "</s>"], {"unk_token": None}, ["▁", "a"], [0, 1]),
        (["aɪ", "tʃ"], {"tokenizer_class": "Wav2Vec2PhonemeCTCTokenizer"}, ["▁aɪ", "▁tʃ"], [0, 1]),
    ],
)
def test_each_piece_gets_the_output_that_the_model_has_learned_for_it(tokens, options, pieces, rows, copied):
    vocabulary = {token: row for row, token in enumerate(tokens)} | {"[UNK]": 9, "[PAD]": 10}
    (copied / "vocab.json").write_text(json.dumps(vocabulary))
    (copied / "tokenizer_config.json").write_text(json.dumps({"pad_token": "[PAD]", "unk_token": "[UNK]"} | options))
    theirs, task = load_file(copied / "model.safetensors")["lm_head.bias"], descant.load(copied).task
    assert task.tokenizer.pieces[3:] == pieces
    assert task.model.state_dict()["ctc_output.1.bias"][2:].equal(theirs[[9, *rows]])


def test_a_folder_that_has_changed_is_imported_again(copied):
    before = descant.load(copied)
    assert descant.load(copied).folder == before.folder
    edit_config(copied, layer_norm_eps=0.01)
    assert descant.load(copied).task.settings.model.wav2vec2.norm_epsilon == 0.01


@pytest.mark.parametrize("top", [0, 1])
def test_sherpa_onnx_writes_the_same_text(top, saved, tmp_path):
    model = descant.load(saved)
    if top:
        heads = ["loss.ctc=1", "loss.attention=0", "model.wav2vec2.conv_norm=layer", "model.wav2vec2.norm_first=true"]
        model = descant.load(
            recogniser(tmp_path / "top", "model.encoder=wav2vec2", "model.wav2vec2.top.layers=1", *heads)
        )
    model.export(out := tmp_path / "onnx")
    sherpa = sherpa_onnx.OfflineRecognizer.from_omnilingual_asr_ctc(str(out / "model.onnx"), str(out / "tokens.txt"))
    for audio in AUDIO:
        stream = sherpa.create_stream()
        stream.accept_waveform(16000, audio)
        sherpa.decode_stream(stream)
        assert stream.result.text.split() == model.transcribe(audio).text.split() != []


@pytest.mark.parametrize(
    ("setting", "problem"),
    [("loss.transducer=1", "only with a CTC head"), ("model.wav2vec2.normalise_audio=false", "only normalised audio")],
)
def test_what_sherpa_onnx_cannot_run_is_refused(setting, problem, tmp_path):
    stored = recogniser(tmp_path / "model", "model.encoder=wav2vec2", "loss.ctc=1", "loss.attention=0", setting)
    with pytest.raises(DescantError, match=problem):
        descant.load(stored).export(tmp_path / "onnx")
