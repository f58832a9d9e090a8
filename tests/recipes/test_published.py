"""The presets against the recipes that they follow."""

import re
import shutil

import pytest
from runs import Job

from descant import recipes
from descant.errors import DescantError
from descant.training.recipe import Recipe

# From icefall's RESULTS.md, SpeechBrain's README and KoSpeech's report.
AIMS = {
    "zipformer-s": "WER 2.42 / 5.73",
    "zipformer-m": "WER 2.25 / 5.06",
    "zipformer-l": "WER 2.06 / 4.63",
    "zipformer1": "WER 2.15 / 5.20",
    "ecapa": "EER 0.80%",
    "xvector": "EER 3.23%",
    "resnet": "EER 0.95%",
    "las": "CER 10.31%",
}


def heading(preset):
    return re.match(r"(#.*\n)+", (recipes.PRESETS / f"{preset}.yaml").read_text())[0]


@pytest.mark.parametrize("preset", recipes.preset_names())
def test_a_preset_states_its_aim_and_its_departures(preset):
    text = heading(preset)
    assert f"# Aims at: {AIMS.get(preset, 'no published figure')}" in text
    assert ("# Departures:" in text) != preset.endswith(("-tiny", "-quick"))
    advised = [word.rstrip(".") for word in re.findall(r"\w+(?:\.\w+)+=\S+", text)]
    Recipe.check(recipes.resolve(preset, advised), "its heading")


@pytest.mark.parametrize(("size", "epochs", "averaged"), [("s", 50, 23), ("m", 30, 9), ("l", 50, 30)])
def test_a_zipformer_trains_and_averages_as_long_as_icefalls(size, epochs, averaged):
    trainer = Recipe.check(recipes.resolve(f"zipformer-{size}"), "the test").trainer
    assert (trainer.train.epochs, trainer.schedule.decay_epochs) == (3 * epochs, 3 * 3.5)
    assert trainer.average.share == averaged / epochs
    assert f"after {epochs} epochs" in heading(f"zipformer-{size}")


@pytest.mark.parametrize("size", "sml")
def test_a_zipformer_is_fine_tuned_at_icefalls_rates(size):
    trainer = Recipe.check(recipes.resolve(f"zipformer-{size}", init={"task": "recognition"}), "the test").trainer
    assert (trainer.optimiser.lr, trainer.schedule.decay_steps, trainer.schedule.decay_epochs) == (0.0045, 1e5, 300)


@pytest.mark.parametrize(
    ("preset", "given", "missing"),
    [
        ("zipformer-l", [], ["augment.noise"]),
        ("zipformer-m", ["augment.noise=null"], []),
        ("ecapa", [], ["augment.noise", "augment.rir"]),
        ("ecapa-large-margin", ["augment.noise=musan"], ["augment.rir"]),
        ("ecapa-tiny", [], []),
        ("zipformer-tiny", [], []),
        ("las", [], []),
    ],
)
def test_noise_and_rooms_are_missed_where_the_published_recipe_has_them(preset, given, missing):
    assert list(recipes.Layers.read(preset, given).missing_recordings()) == missing


@pytest.mark.parametrize("preset", recipes.preset_names())
def test_a_copy_of_a_presets_file_is_the_same_recipe(preset, tmp_path):
    copy = recipes.Layers.read(shutil.copy(recipes.PRESETS / f"{preset}.yaml", tmp_path / "mine.yaml"))
    original = recipes.Layers.read(preset)
    assert Recipe.check(copy.values(), "the copy") == Recipe.check(original.values(), "the preset")
    assert copy.missing_recordings() == original.missing_recordings()


@pytest.mark.parametrize("line", ["augment.noise", "[augment.nose]", "[[augment.noise]]", "3"])
def test_only_recordings_can_be_expected(tmp_path, line):
    (tmp_path / "mine.yaml").write_text(f"extends: ecapa\nexpects: {line}\n")
    with pytest.raises(DescantError, match=r"`expects` in .*mine\.yaml"):
        recipes.resolve(tmp_path / "mine.yaml")


def test_a_new_run_says_what_it_lacks_and_a_resumed_one_does_not(tones, tmp_path):
    small = ["model.channels=8,8,8,8,16", "model.res2_groups=2", "batch.crop_seconds=0.5", "batch.seconds=2"]
    settings = [*small, "batch.per_step=1", "train.max_steps=2", f"augment.noise={tones / 'noise.jsonl'}"]
    job = Job("ecapa", tones / "train.jsonl", tmp_path / "run", settings=settings)
    assert re.findall("The published recipe trains with (.*?),", job.run(1, "train.stop_at=1")) == [
        "room impulse responses"
    ]
    assert "The published recipe" not in job.run(1)
