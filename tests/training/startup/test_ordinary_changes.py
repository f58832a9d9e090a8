"""Resuming after what happens to files in the ordinary course of things."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from runs import read_lines, write_corpus, write_lines

from descant.errors import DescantError
from descant.storage.layout import RunFolder
from descant.storage.origin import model_to_inherit_from


def without_ids(folder, name="own"):
    """Absolute paths, which serve as ids since the manifest lies elsewhere, and no durations."""
    lines = read_lines(folder / f"{name}.jsonl")
    plain = [{"audio_filepath": str(folder / line["audio_filepath"]), "text": line["text"]} for line in lines]
    (lists := folder.parent / "lists").mkdir(exist_ok=True)
    return write_lines(lists / f"{name}.jsonl", plain)


@pytest.fixture
def short(toy):
    return replace(toy, dev=None, settings=["train.max_steps=4"])


@pytest.mark.parametrize("recorded_its_rows", [True, False], ids=["new run", "run of an earlier release"])
def test_moved_data_and_a_restored_file_resume_to_the_same_weights(short, tmp_path, recorded_its_rows):
    write_corpus(tmp_path / "old", "own", 60)
    short.train, missing = without_ids(tmp_path / "old"), (tmp_path / "old/own-7.wav").rename(tmp_path / "found.wav")
    short.run(1, "checkpoint.every_steps=2")
    expected = short.weights
    for folder in short.checkpoint(4), short.out / "model", *[short.out / "data_rows"] * (not recorded_its_rows):
        shutil.rmtree(folder)
    missing.rename(tmp_path / "old/own-7.wav")
    short.train = without_ids((tmp_path / "old").rename(tmp_path / "new place"))
    messages = short.run(1)
    assert "resuming after step 2" in messages and "missing are back" in messages and "own-7.wav" in messages
    assert short.weights == expected


def test_a_run_of_an_earlier_release_tells_a_move_by_its_last_validation(zipformer, tmp_path):
    def list_data(folder):
        zipformer.train, zipformer.dev = without_ids(folder), without_ids(folder, "dev")

    write_corpus(tmp_path / "old", "own", 30)
    write_corpus(tmp_path / "old", "dev", 2)
    list_data(tmp_path / "old")
    zipformer.run(1, "train.validate_every=1", "train.stop_at=1")
    shutil.rmtree(zipformer.out / "data_rows")
    list_data((tmp_path / "old").rename(tmp_path / "new place"))
    assert "Paused after step 1" in zipformer.run(1, "train.stop_at=1")


def test_other_dev_data_can_be_accepted(toy, tmp_path):
    toy.run(1, "train.stop_at=1")
    toy.dev = write_corpus(tmp_path, "fewer", 4)
    messages = toy.run(1, status=2)
    assert "--dev: was 7 utterances, is now 4" in messages and "--accept-changes" in messages
    assert "resuming after step 1" in toy.run(1, "--accept-changes", "train.stop_at=2")


def test_a_folder_resumes_with_restored_halves_of_pairs_but_not_with_new_pairs(short, tmp_path):
    short.train = tmp_path / "clips"
    for line in read_lines(manifest := write_corpus(short.train, "own", 30)):
        (short.train / f"{line['id']}.txt").write_text(line["text"])
    manifest.unlink()
    missing = [(short.train / name).rename(tmp_path / name) for name in ("own-3.wav", "own-4.txt")]
    short.run(1, "train.stop_at=2")
    for file in missing:
        file.rename(short.train / file.name)
    short.train = short.train.rename(tmp_path / "moved")
    assert "missing are back in 2 rows" in short.run(1)
    for suffix in ".wav", ".txt":
        shutil.copy(short.train / f"own-0{suffix}", short.train / f"more{suffix}")
    assert "--train: was 28 utterances, is now 29" in short.run(1, status=2)


def test_a_corrected_transcript_is_named_and_can_be_accepted(short, tmp_path):
    short.train = write_corpus(tmp_path, "own", 30)
    short.run(1, "train.stop_at=2")
    lines = read_lines(short.train)
    lines[4]["text"] = "high"
    write_lines(short.train, lines)
    messages = short.run(1, status=2)
    assert "another transcript" in messages and "'own-4' (row 5)" in messages and "--accept-changes" in messages
    assert "resuming after step 2" in short.run(1, "--accept-changes", "train.stop_at=3")
    assert "Finished after 4 steps" in short.run(1)


def test_the_model_of_init_may_move_or_go_but_another_is_refused(short, undisturbed_toy, tmp_path):
    first = shutil.copytree(undisturbed_toy.out / "model", tmp_path / "first")
    short.run(1, "--init", first, "train.stop_at=2")
    moved, run = first.rename(tmp_path / "moved"), RunFolder(short.out)
    for init in first, moved, None:
        assert model_to_inherit_from(run, init) == short.checkpoint(2)
    with pytest.raises(DescantError, match="may be left out"):
        model_to_inherit_from(run, Path("mistyped"))
    with pytest.raises(DescantError, match="--init: was not given"):
        model_to_inherit_from(RunFolder(undisturbed_toy.out), moved)
    assert f"--init: was {first}, is now" in short.run(1, "--init", undisturbed_toy.checkpoint(16), status=2)
    assert "resuming after step 2" in short.run(1, "--init", first)


def as_if_of_an_earlier_release(job, change):
    """Pauses a run on what that release made of the manifest, and then puts the manifest itself in place."""
    job.run(1, "train.stop_at=1")
    shutil.rmtree(job.out / "data_rows")
    write_lines(job.train, [change(number, line) for number, line in enumerate(read_lines(job.train))])


def test_a_run_keeps_the_speakers_and_ids_that_an_earlier_release_read(short, tmp_path):
    lines = read_lines(write_corpus(tmp_path, "own", 30))
    plain = [{"audio_filepath": line["audio_filepath"], "text": line["text"]} for line in lines]
    short.train = write_lines(tmp_path / "own.jsonl", plain)
    as_if_of_an_earlier_release(short, lambda number, line: line | {"spk_id": "ana", "utt_id": f"u{number}"})
    assert "as an earlier release read them" in short.run(1, "train.stop_at=2")
    assert "Finished after 4 steps" in short.run(1)


def test_rows_that_an_earlier_release_did_not_leave_out_can_be_accepted(short, tmp_path):
    short.train = write_corpus(tmp_path, "own", 30)
    as_if_of_an_earlier_release(short, lambda number, line: line | {"split": "train" if number > 5 else "test"})
    messages = short.run(1, status=2)
    assert "reads some manifests differently" in messages and "--accept-changes" in messages
    assert "resuming after step 1" in short.run(1, "--accept-changes", "train.stop_at=2")
    assert "Finished after 4 steps" in short.run(1)
