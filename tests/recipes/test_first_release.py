"""Runs of the first release recorded no beginning, so they resume from its presets and from today's defaults."""

import hashlib
import json

import pytest
from runs import TESTS

from descant import recipes
from descant.files import read_yaml
from descant.settings import flatten, selected
from descant.storage.beginning import Beginning
from descant.storage.layout import SETTINGS_FILE, RunFolder
from descant.training.recipe import Recipe

# Of all the settings that commit 97fb66b made of each preset, without --init and with it.
DIGESTS = {
    "conformer": "9650cae2f4f0",
    "deepspeech2": "0cabeb56bac2",
    "ecapa": "09e4ac965bfd",
    "ecapa-large-margin": "d4e68376fec3",
    "ecapa-tiny": "48799021f8f2",
    "las": "fa6165a946ea",
    "las-tiny": "d637f5cd8e68",
    "zipformer-l": "5deed5e2fc0a",
    "zipformer-m": "b362049ffb2a",
    "zipformer-s": "24cf45955bcc",
    "zipformer-tiny": "ea898f8e0879",
}


@pytest.mark.parametrize("preset", DIGESTS)
def test_a_run_of_the_first_release_gets_every_setting_that_it_began_with(preset):
    """A stored run of the same task says which settings there were."""
    run = RunFolder(TESTS / "stored" / ("format-2-ecapa" if preset.startswith("ecapa") else "format-2-zipformer"))
    beginning = Beginning.of(run)
    resumed = [Recipe.check(recipes.resolve(preset, (), init, beginning), "the test") for init in (None, {})]
    settings = [flatten(selected(recipe.values(), flatten(beginning.settings).__contains__)) for recipe in resumed]
    assert hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12] == DIGESTS[preset]


@pytest.mark.parametrize("preset", [name for name in recipes.preset_names() if name != "lm-lstm"])
def test_a_model_of_the_first_release_keeps_its_network_under_any_preset(preset):
    """Its settings do not name the choices that came later, such as the kind of predictor."""
    of_speakers = recipes.resolve(preset).get("task") == "speaker"
    # The stored Zipformer is causal, and so has no prefix search.
    run, words = ("format-2-ecapa", []) if of_speakers else ("format-2-zipformer", ["search.ctc_prefixes=false"])
    stored = read_yaml(TESTS / "stored" / run / "checkpoints" / "step-00000002" / SETTINGS_FILE)
    recipe = Recipe.check(recipes.resolve(preset, words, stored), "the test")
    own = flatten(type(recipe.task.model).model_validate(stored["model"]).model_dump())
    changed = {f"model.{name}" for name, value in flatten(recipe.task.model.model_dump()).items() if value != own[name]}
    assert changed <= recipe.unused_settings().keys()
