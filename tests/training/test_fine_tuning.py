import pytest
from runs import read_lines, write_lines
from safetensors.torch import load
from torch import nn

from descant import recipes
from descant.errors import DescantError
from descant.files import read_yaml
from descant.training.fine_tuning import freeze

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
        (["head"], ["head.bias"], "random for good"),
        (["head", "encoder"], [], "nothing"),
    ],
)
def test_freezing_that_makes_no_sense_is_refused(parts, untrained, problem):
    with pytest.raises(DescantError, match=problem):
        freeze(nn.ModuleDict({"encoder": nn.Linear(1, 1), "head": nn.Linear(1, 1)}), parts, untrained)
