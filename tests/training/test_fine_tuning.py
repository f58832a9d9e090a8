import pytest
import torch
from runs import Job, read_lines, write_lines
from safetensors.torch import load
from text_support import ICEFALL_OPTIONS, sentencepiece_model
from torch import nn
from zipformer_reference import small_model

import descant
from descant import recipes
from descant.errors import DescantError
from descant.files import read_yaml
from descant.storage.model_folder import StoredModel
from descant.text.token_table import write_token_table
from descant.training.fine_tuning import freeze, initialise_from
from descant.training.recipe import Recipe

STORED = {"task": "recognition", "model": {"joiner_dim": 8}, "features": {"mel_bins": 40}, "text": {"units": "jamo"}}
STORED |= {"augment": {"frequency_mask_bins": 8, "time_masks": 0}}


def test_the_model_overrules_the_preset_and_the_user_overrules_both(tmp_path):
    scratch, tuning = recipes.resolve("zipformer-tiny"), recipes.resolve("zipformer-tiny", init=STORED)
    assert (tuning["model"]["joiner_dim"], tuning["features"]["mel_bins"], tuning["text"]["units"]) == (8, 40, "jamo")
    assert tuning["optimiser"]["lr"] < scratch["optimiser"]["lr"] and "with_init" not in scratch | tuning
    assert tuning["augment"]["frequency_mask_bins"] == 8 and "time_masks" not in tuning["augment"]
    (tmp_path / "own.yaml").write_text("extends: zipformer-tiny\noptimiser: {lr: 7}\nwith_init: {seed: 5}")
    own = recipes.resolve(tmp_path / "own.yaml", ["model.joiner_dim=4", "text.units=char"], STORED)
    assert (own["optimiser"]["lr"], own["seed"], own["model"]["joiner_dim"]) == (7, 5, "4")
    assert own["finetune"] == {"vocabulary": "new"}
    assert "joiner_dim" not in recipes.resolve("ecapa-tiny", init=STORED)["model"]


@pytest.mark.parametrize(
    ("preset", "stored", "given", "weights"),
    [
        ("zipformer-m", {"transducer": 0, "ctc": 1}, [], (0, 1, 0)),
        ("zipformer-m", {"transducer": 0, "ctc": 1}, ["loss.consistency=0.2"], (0, 1, 0)),
        ("zipformer-m", {"transducer": 0, "ctc": 1}, ["loss.ctc=0.2"], (1, 0.2, 0)),
        ("zipformer-tiny", {"transducer": 1, "ctc": 0}, [], (1, 0, 0)),
        ("zipformer-tiny", {"transducer": 1, "ctc": 0}, ["loss.consistency=0.2"], (1, 1, 0)),
        ("las", {"transducer": 1, "ctc": 0.2}, [], (1, 0.2, 0)),
    ],
)
def test_the_heads_are_the_models_unless_the_user_weights_one(preset, stored, given, weights):
    values = recipes.resolve(preset, given, {"task": "recognition", "loss": stored})
    loss = Recipe.check(values, "the test").task.loss
    assert (loss.transducer, loss.ctc, loss.attention) == weights


def save_ctc_checkpoint(path):
    state = {name: t for name, t in small_model().state_dict().items() if name.startswith(("encoder", "ctc_output"))}
    torch.save({"model": state, "num_heads": "2,3,2"}, path)
    return state


def test_an_import_with_only_a_ctc_head_is_fine_tuned_with_that_head(tones, tmp_path):
    state = save_ctc_checkpoint(tmp_path / "pretrained.pt")
    write_token_table(tmp_path / "tokens.txt", ["<blk>", "<sos/eos>", "<unk>", "▁low", "▁", *"himdgw"])
    lines = [line | {"audio_filepath": str(tones / line["audio_filepath"])} for line in read_lines(tones / "dev.jsonl")]
    manifest = write_lines(tmp_path / "own.jsonl", [line | {"text": "high"} for line in lines])
    model = descant.import_checkpoint(
        tmp_path / "pretrained.pt", out=tmp_path / "model", tokens=tmp_path / "tokens.txt"
    )
    job = Job("zipformer-m", manifest, tmp_path / "run", None, ["--init", model, "train.max_steps=2"])
    job.settings += ["batch.min_duration=0.1", "batch.per_step=1"]
    messages = job.run(1, "train.stop_at=1")
    assert "Reset" not in messages and "Not used" not in messages
    assert "has only a list of its subwords" in messages
    job.run(1)
    assert load(job.weights).keys() == state.keys()


@pytest.mark.parametrize(
    ("alphabet", "reset"), [("abcdef", []), ("uvwxyz", ["ctc_output.1.weight", "ctc_output.1.bias"])]
)
def test_a_model_with_a_list_keeps_its_head_under_the_subwords_of_that_list(tmp_path, alphabet, reset):
    def imported(name, letters, tokens):
        (folder := tmp_path / name).mkdir()
        texts = [f"{letters[:3]} {letters[3:]}", f"{letters[:3]} {letters[::-1]}"] * 9
        subwords = sentencepiece_model(folder, texts, vocab_size=11, **ICEFALL_OPTIONS)
        if tokens != subwords.name:
            subwords.unlink()
        return descant.import_checkpoint(tmp_path / "pretrained.pt", out=folder / "model", tokens=folder / tokens)

    save_ctc_checkpoint(tmp_path / "pretrained.pt")
    source, new = imported("source", "abcdef", "tokens.txt"), StoredModel.load(imported("new", alphabet, "bpe.model"))
    assert StoredModel.load(source).task.vocabulary != new.task.vocabulary
    assert initialise_from(source, new)["reset"] == reset


def test_the_log_names_a_whole_new_part_once_and_single_new_tensors_in_full(tmp_path, caplog):
    save_ctc_checkpoint(tmp_path / "pretrained.pt")
    source = descant.import_checkpoint(tmp_path / "pretrained.pt", out=tmp_path / "model")
    new = StoredModel.load(source)
    new.task.model.top = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1))
    new.task.model.encoder.gain = nn.Parameter(torch.ones(1))
    with caplog.at_level("INFO", logger="descant"):
        assert len(initialise_from(source, new)["reset"]) == 5
    assert "Reset: encoder.gain, top.*." in caplog.messages


def test_a_preset_fine_tunes_a_model_of_another_size_with_its_vocabulary_and_a_frozen_encoder(
    zipformer, undisturbed_zipformer, tones, tmp_path
):
    lines = [line | {"audio_filepath": str(tones / line["audio_filepath"])} for line in read_lines(zipformer.train)]
    zipformer.recipe, zipformer.dev = "zipformer-tiny", None
    zipformer.settings = ["--init", undisturbed_zipformer.out, "train.max_steps=3", "finetune.freeze=encoder"]
    zipformer.train = write_lines(tmp_path / "odd.jsonl", [line | {"text": "ß"} for line in lines])
    assert "cannot be kept" in zipformer.run(1, "finetune.vocabulary=same", status=2)
    zipformer.train = write_lines(tmp_path / "fewer.jsonl", [line for line in lines if line["text"] != "high"])
    messages = zipformer.run(1, "train.stop_at=1")
    assert "Keeping the vocabulary" in messages and "Reset" not in messages
    zipformer.run(1)
    before, after = load(undisturbed_zipformer.weights), load(zipformer.weights)
    assert {name for name in before if before[name].equal(after[name])} == {
        n for n in before if n.startswith("encoder")
    }
    assert read_yaml(zipformer.out / "config.yaml")["model"]["dims"] == [16, 24]


@pytest.mark.parametrize(
    ("parts", "untrained", "problem"),
    [
        (["enc"], [], "no part 'enc'"),
        (["head"], ["head.bias"], "at random values"),
        (["head", "encoder"], [], "nothing"),
    ],
)
def test_freezing_that_makes_no_sense_is_refused(parts, untrained, problem):
    with pytest.raises(DescantError, match=problem):
        freeze(nn.ModuleDict({"encoder": nn.Linear(1, 1), "head": nn.Linear(1, 1)}), parts, untrained)
