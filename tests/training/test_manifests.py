from collections import Counter

import numpy as np
import pytest
from runs import read_lines, write_lines

from descant import recipes
from descant.data.index import Index
from descant.data.index.hold_out import utterances_to_hold_out
from descant.errors import DescantError
from descant.training.manifests import RunData
from descant.training.recipe import Recipe


def manifest(folder, name, count, speakers=10, ids=None):
    lines = [
        {"id": key, "audio_filepath": f"{key}.wav", "duration": 1, "speaker": f"{name}{number % speakers}"}
        for number, key in enumerate(ids or [f"{name}-{number}" for number in range(count)])
    ]
    return write_lines(folder / f"{name}.jsonl", lines)


def opened(train, *settings, dev=None, weights=(), preset="zipformer-tiny"):
    return RunData.open(Recipe.check(recipes.resolve(preset, settings), ""), train, dev, weights)


def test_weights_repeat_manifests_in_proportion_and_never_what_is_held_out(tmp_path):
    found = opened([manifest(tmp_path, "a", 100), manifest(tmp_path, "b", 100)], "train.hold_out=0.2", weights=[0.4, 1])
    counts, held_out = Counter(each.source for each in found.train), {each.source for each in found.dev}
    assert (len(counts), len(held_out), held_out & set(counts)) == (160, 40, set())
    assert {count for source, count in counts.items() if "/a-" in source} == {1}
    assert np.mean([count for source, count in counts.items() if "/b-" in source]) == pytest.approx(2.5, abs=0.1)
    assert "2.5 times an epoch" in found.notes[1] and "40 utterances (40 s) are held out" in found.notes[2]


@pytest.mark.parametrize("weights", [[1], [1, 0], [1, -2], [1, np.nan], [np.inf, np.inf], [1, 1e4]])
def test_bad_weights_are_refused(tmp_path, weights):
    with pytest.raises(DescantError, match="do not suit 2 manifest"):
        opened([manifest(tmp_path, "a", 3)] * 2, weights=weights)


@pytest.mark.parametrize(("count", "settings"), [(6, []), (100, ["train.hold_out=0"])])
def test_nothing_is_held_out_of_a_tiny_corpus_or_against_the_users_wish(tmp_path, count, settings):
    found = opened(manifest(tmp_path, "a", count), *settings)
    assert (len(found.train), found.dev) == (count, None)
    assert "nothing is validated" in found.notes[0]


def test_copies_at_other_speeds_are_held_out_together(tmp_path):
    ids = [form.format(number) for number in range(40) for form in ("u{}", "u{}_sp0.9", "sp1.1-u{}")]
    rows = utterances_to_hold_out(Index.open(manifest(tmp_path, "a", 0, ids=ids)), 0.05, np.random.default_rng(0))
    assert set(Counter(rows // 3).values()) == {3}


def test_the_speakers_of_given_trials_are_left_out_of_training(tmp_path):
    (tmp_path / "trials").write_text("1 a-0 a-10\n0 a-0 a-1\n")
    found = opened(manifest(tmp_path, "a", 50), f"scoring.trials={tmp_path / 'trials'}", preset="ecapa-tiny")
    assert (found.dev.speakers()[0], len(found.train.speakers()[0])) == (["a0", "a1"], 8)


def test_speaker_data_is_checked_before_training(tmp_path, caplog):
    train = manifest(tmp_path, "a", 50)
    opened(train, dev=train, preset="ecapa-tiny")
    assert "10 dev speakers are also in the training data" in caplog.text
    with pytest.raises(DescantError, match="Trials cannot be drawn"):
        opened(train, dev=manifest(tmp_path, "b", 5, speakers=1), preset="ecapa-tiny")
    with pytest.raises(DescantError, match="one speaker"):
        opened(tmp_path / "b.jsonl", preset="ecapa-tiny")
    with pytest.raises(DescantError, match="without a speaker, such as 'x'"):
        opened(write_lines(train, [{"id": "x", "audio_filepath": "x.wav", "duration": 1}]), preset="ecapa-tiny")


def test_a_run_on_two_manifests_validates_on_what_it_holds_out(toy, tones):
    toy.dev = None
    messages = toy.run(2, "--train", tones / "dev.jsonl", "--weights", "1,2", "train.max_steps=14")
    held_out = {line["id"] for line in read_lines(toy.out / "held_out.jsonl")}
    trained = {name.partition("#")[0] for step in toy.logged("utterances").values() for part in step for name in part}
    assert "3 utterances" in messages and "are held out" in messages and list(toy.logged("dev")) == [10, 14]
    assert (len(held_out), len(trained), held_out & trained) == (3, 64, set())
