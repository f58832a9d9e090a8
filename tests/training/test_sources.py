"""Data that would be learned as silence, or never seen."""

import logging
import shutil

import pytest
from runs import read_lines, write_lines
from untrained import recogniser

from descant import recipes
from descant.api.planning import plan
from descant.data.index import Index
from descant.errors import DescantError
from descant.files import read_yaml
from descant.training.fine_tuning import keep_vocabulary
from descant.training.recipe import Recipe
from descant.training.sources import check_sources


def manifest(path, texts, seconds=9):
    lines = [{"audio_filepath": f"{row}.wav", "duration": seconds, "text": text} for row, text in enumerate(texts)]
    return write_lines(path, lines)


@pytest.fixture
def untranscribed(tones, tmp_path):
    (folder := tmp_path / "untranscribed").mkdir()
    shutil.copy(tones / "dev-0.wav", folder)
    return folder


def test_a_source_without_transcripts_is_refused(zipformer, untranscribed, tmp_path):
    assert f"--train {untranscribed} has no transcripts" in zipformer.run(1, "--train", untranscribed, status=2)
    assert not zipformer.saved_steps
    with pytest.raises(DescantError, match="learned as silence"):
        plan(zipformer.recipe, train=[zipformer.train, untranscribed])
    dots = manifest(tmp_path / "dots.jsonl", ["...", " "])
    with pytest.raises(DescantError, match="learned as silence"):
        plan(zipformer.recipe, ["text.punctuation=remove"], train=[dots, zipformer.train])


def test_so_is_such_dev_data_but_a_run_that_began_with_it_goes_on(untranscribed, caplog):
    text, parts = Recipe.check(recipes.resolve("zipformer-tiny"), "a test").text, [Index.open(untranscribed)]
    with pytest.raises(DescantError, match=r"--dev .* has no transcripts"):
        check_sources(text, [], parts, ())
    check_sources(text, parts, parts, [2], resuming=True)
    assert [record.levelno for record in caplog.records].count(logging.WARNING) == 3


def test_a_speaker_model_needs_no_transcripts(ecapa, tmp_path, caplog):
    lines = [line | {"text": ""} for line in read_lines(ecapa.train)]
    assert "empty_hours" not in plan(ecapa.recipe, train=write_lines(tmp_path / "train.jsonl", lines))
    assert "empty transcript" not in caplog.text


@pytest.mark.parametrize(("empty", "hours"), [(0, 0), (200, 0.5)])
def test_the_hours_of_empty_transcripts_are_stated(tmp_path, caplog, empty, hours):
    figures = plan("zipformer-tiny", train=manifest(tmp_path / "train.jsonl", ["a b"] * 200 + [""] * empty))
    assert figures["empty_hours"] == hours
    assert ("200 utterances have an empty transcript (30 minutes of an epoch's 1 hour)" in caplog.text) == bool(empty)


@pytest.mark.parametrize("settings", [[], ["train.epochs=1"]])
def test_a_plan_of_less_than_an_epoch_gets_a_warning(tmp_path, caplog, settings):
    figures = plan("zipformer-tiny", settings, train=manifest(tmp_path / "train.jsonl", ["a b"] * 40_000))
    assert figures["epochs"] == 1 if settings else figures["epochs"] < 0.4
    assert ("100 hours), so the rest of the data is never seen" in caplog.text) == (not settings)


def test_a_run_gives_the_same_warnings_and_stores_its_normalisation(zipformer, tones, tmp_path):
    lines = [line | {"audio_filepath": str(tones / line["audio_filepath"])} for line in read_lines(zipformer.train)]
    zipformer.train = write_lines(tmp_path / "train.jsonl", [lines[0] | {"text": ""}, *lines[1:]])
    said = zipformer.run(1, "train.max_steps=1", "text.case=upper")
    assert "1 utterance has an empty transcript" in said
    assert "never seen" in said
    assert read_yaml(zipformer.out / "model/settings.yaml")["text"]["case"] == "upper"
    assert "L" in (zipformer.out / "model/tokens.txt").read_text()


@pytest.mark.parametrize(("settings", "kept"), [([], False), (["text.case=lower"], True)])
def test_normalising_lets_fine_tuning_keep_the_vocabulary(tmp_path, settings, kept):
    source, index = recogniser(tmp_path / "model"), Index.open(manifest(tmp_path / "train.jsonl", ["LOW FOX"]))
    recipe = Recipe.check(recipes.resolve("las-tiny", settings, read_yaml(source / "settings.yaml")), "a test")
    assert keep_vocabulary(source, "recognition", recipe.trainer.finetune, index, tmp_path, recipe.text) == kept


def test_a_new_vocabulary_inherits_the_normalisation():
    stored = {"task": "recognition", "text": {"units": "char", "case": "lower"}}
    assert recipes.resolve("las-tiny", ["text.units=byte"], stored)["text"] == {"units": "byte", "case": "lower"}
