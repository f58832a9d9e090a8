"""`model.whitening` is fitted to the weights that a run delivers."""

from collections import Counter

import numpy as np
import pytest
import torch
from runs import write_lines
from safetensors.torch import load
from untrained import ECAPA, store

import descant
from descant.data.audio import read_audio
from descant.data.index import Index, Utterance
from descant.tasks.speaker import calibration, task


def test_each_speaker_gives_as_many_clips_however_much_it_says_and_their_number_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(calibration, "MOST_SPEAKERS", 3)
    lines = [
        {"id": f"{speaker}-{number}", "audio_filepath": f"{speaker}-{number}.wav", "duration": 8, "speaker": speaker}
        for speaker, count in zip("abcdefg", [1, 2, 60, 2, 3, 2, 2], strict=True)
        for number in range(count)
    ]
    index = Index.open(write_lines(tmp_path / "train.jsonl", lines[::-1]))
    clips = calibration.calibration_clips(
        index, np.array([row for row, each in enumerate(index) if each.speaker < "g"])
    )
    assert Counter(clip.speaker for clip in clips) == {"a": 12, "c": 12, "e": 12}
    assert len({clip.id for clip in clips if clip.speaker == "c"}) == 12
    assert {(clip.duration, clip.speed) for clip in clips} == {(1.6, 1)}


def test_clips_are_spread_evenly_over_recordings_of_any_length():
    long = [Utterance(id=name, source=name, offset=5, duration=size * 1.6e9) for name, size in (("a", 3), ("b", 9))]
    clips = calibration.simulated_clips(long, 1.6)
    assert [clip.id for clip in clips] == [*"aaa", *"b" * 9]
    assert [clip.offset for clip in clips] == pytest.approx([5 + 1.6e9 * k for k in (*range(3), *range(9))], abs=0.01)


def test_the_delivered_model_centres_its_own_clips(undisturbed_ecapa):
    model, index = descant.load(undisturbed_ecapa.out), Index.open(undisturbed_ecapa.train)
    clips = calibration.calibration_clips(index, np.arange(len(index)))
    embeddings = np.stack([model.embed(clip.simulate(read_audio(clip, 16000), 16000)) for clip in clips])
    assert np.abs(embeddings.mean(0)).max() < 0.01 * embeddings.std()


def test_without_dev_data_a_failed_fit_loses_no_training_and_is_repeated(
    ecapa, undisturbed_ecapa, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "marked").touch()
    ecapa.dev, own = None, "task=failing_calibration:FailsWhileMarked"
    assert "Step 16 is saved" in ecapa.run(2, own, status=2)
    (tmp_path / "marked").unlink()
    ecapa.run(1, own)
    torch.testing.assert_close(load(ecapa.weights), load(undisturbed_ecapa.weights), rtol=0, atol=0)


def test_a_run_that_a_callback_pauses_is_calibrated_but_not_validated(ecapa):
    descant.train(ecapa.recipe, train=ecapa.train, dev=ecapa.dev, out=ecapa.out, cpu_procs=1, callbacks=lambda _: True)
    assert descant.load(ecapa.checkpoint(1)).task.model.whitening.mean.any()
    assert not ecapa.logged("dev")


def test_a_task_may_calibrate_a_buffer_of_integers(ecapa):
    ecapa.run(1, "task=failing_calibration:CountsClips", "train.max_steps=1")
    assert load(ecapa.weights)["clips"] == 3 * 12


@pytest.mark.parametrize(("widest", "width"), [(64, 64), (63, 192)])
def test_of_a_wide_network_the_embedding_is_whitened(widest, width, tmp_path, monkeypatch):
    monkeypatch.setattr(task, "WIDEST_WHITENED", widest)
    model = descant.load(store(tmp_path / "model", "ecapa-tiny", ECAPA))
    assert model.task.model.whitening.mean.shape == (2, width)
    assert model.embed(np.sin(np.arange(8000) ** 1.2)).shape == (192,)


def test_silent_and_non_finite_clips_are_left_out_and_one_speaker_fits_nothing(tmp_path):
    speaker = descant.load(store(tmp_path / "model", "ecapa-tiny", ECAPA)).task
    clips = [Utterance(id="x", source="x", duration=1, speaker=name) for name in "aabbab"]
    measured = [*np.random.default_rng(0).normal(size=(4, 128)), np.zeros(128), np.full(128, np.nan)]
    fitted = speaker.calibrate(clips, measured)
    np.testing.assert_allclose(fitted["whitening.mean"].flatten(), np.mean(measured[:4], 0), atol=1e-6)
    assert speaker.calibrate(clips[:2], measured[:2]) == {}
