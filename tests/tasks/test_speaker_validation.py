"""Dev trials that mislead are named, and give no threshold."""

import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from runs import read_lines, write_lines
from untrained import ECAPA, command, store

import descant
from descant.data.index import Utterance
from descant.data.trials.sessions import session_of
from descant.errors import DescantError
from descant.scoring.detection import Tradeoff
from descant.tasks.abilities import Silent
from descant.tasks.speaker import validation
from descant.tasks.speaker.harder_trials import simulated_clips, trials_of_clips
from descant.tasks.speaker.settings import ScoringSettings

RATE = 16000


def voice(pitch, rng, seconds=0.5):
    times = np.arange(int(seconds * RATE)) / RATE
    buzz = sum(np.sin(2 * np.pi * pitch * harmonic * times + rng.uniform(0, 6)) for harmonic in range(1, 9))
    return (0.03 * buzz * np.sin(2 * np.pi * 2 * times) ** 2 + rng.normal(0, 0.002, len(times))).astype(np.float32)


def listed(speakers, sessions, each=6, seconds=4.0):
    names = [(f"s{n}", f"s{n}/{k % sessions}/{k}.wav") for n in range(speakers) for k in range(each)]
    return [Utterance(id=path, source=path, duration=seconds, speaker=speaker) for speaker, path in names]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Twelve speakers, each with one session. Only the microphone tells them apart."""
    folder, rng = tmp_path_factory.mktemp("folders"), np.random.default_rng(0)
    for speaker in range(12):
        (folder / f"s{speaker}").mkdir()
        for number in range(6):
            audio = np.convolve(voice(120, rng), [1, *np.random.default_rng(speaker).normal(0, 0.2, 6)])
            soundfile.write(folder / f"s{speaker}/{number}.wav", audio, RATE)
    return folder


@pytest.fixture
def model(tmp_path):
    return descant.load(store(tmp_path / "model", "ecapa-tiny", ECAPA))


def test_twelve_speaker_folders_give_warnings_a_true_eer_and_no_threshold(ecapa, folders):
    ecapa.train, ecapa.dev = folders, None
    messages = ecapa.run(1, "train.max_steps=1", "features.remove_mean=overall", "model.whitening=false")
    assert "come from 2 speakers, and 10 are needed" in messages and "one session each" in messages
    assert ecapa.logged("dev")[1]["eer"] > 5
    trained = descant.load(ecapa.out)
    assert "threshold" not in trained.facts
    assert trained.evaluate(ecapa.out / "held_out.jsonl")["eer"] == 0, "as they are, the recordings are too easy"


@pytest.mark.parametrize(
    ("dev", "harder", "overlap", "warning", "is_stored"),
    [
        (listed(12, 3), "never", 1, None, True),
        (listed(9, 3), "never", 1, "come from 9 speakers", False),
        (listed(12, 3, each=3), "never", 1, "number 36 and 594", False),
        (listed(12, 1), "if_held_out", 1, "100% of the target trials compare two recordings of one session", False),
        (listed(12, 1), "always", 1, "are estimates", True),
        (listed(12, 3), "never", 0.01, "on only 0 errors", False),
    ],
)
def test_a_threshold_is_stored_only_from_trials_that_can_bear_it(dev, harder, overlap, warning, is_stored, caplog):
    settings = ScoringSettings(harder_trials=harder)
    chosen = validation.choose_utterances(settings, dev, held_out=False)
    trials = validation.trials_of(settings, chosen)
    scores = np.random.default_rng(0).normal(trials.is_target, overlap)
    tradeoff = Tradeoff.of(scores, trials.is_target)
    threshold = validation.trusted_threshold(trials, chosen, tradeoff)
    assert (threshold is not None) == is_stored
    if is_stored:
        accepted = (scores[~trials.is_target] > threshold).mean()
        assert accepted == pytest.approx(tradeoff.eer / (2 if harder == "always" else 1), abs=0.005)
    warnings = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert [warning in each for each in warnings] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("19/video1/1.wav", "19/video1/2.wav", True),
        ("19/video1/1.wav", "19/video2/1.wav", False),
        ("19/19-198-0001.ogg", "19/19-198-0002.ogg", True),
        ("19/19-198-0001.ogg", "19/19-227-0001.ogg", False),
        ("19/an251-19-b.ogg", "19/cen4-19-b.ogg", True),
    ],
)
def test_sessions_follow_from_paths(first, second, is_same):
    one, other = (session_of(Utterance(id=path, source=path, duration=1, speaker="19")) for path in (first, second))
    assert (one == other) == is_same


def test_harder_trials_never_pair_a_segment_with_itself_and_are_the_same_each_time():
    clips = simulated_clips([replace(each, offset=1.0) for each in listed(2, 1, each=1, seconds=12)])
    assert {(clip.offset, clip.duration) for clip in clips} == {(1, 4), (5, 4), (9, 4)}
    trials = trials_of_clips(clips)
    assert all(clips[a].offset != clips[b].offset for a, b in trials.pairs[trials.is_target])
    assert (trials.is_target.sum(), (~trials.is_target).sum()) == (2 * 3 * 4 * 4, 12 * 12)
    audio = voice(120, np.random.default_rng(0))
    first, again, other = (clips[number].simulate(audio, RATE) for number in (0, 0, 1))
    assert (first == again).all() and np.abs(first - other).max() > 0.01


def test_validation_reads_only_the_recordings_that_the_trials_name(ecapa, tones, tmp_path):
    lines = [line | {"audio_filepath": str(tones / line["audio_filepath"])} for line in read_lines(ecapa.dev)]
    gone = [lines[0] | {"id": f"gone-{number}", "audio_filepath": f"gone-{number}.wav"} for number in range(40)]
    ecapa.dev = write_lines(tmp_path / "dev.jsonl", gone + lines)
    (tmp_path / "trials.txt").write_text("1 dev-0 dev-3\n0 dev-0 dev-1\n")
    speakers = [line | {"speaker": f"new-{line['speaker']}"} for line in read_lines(ecapa.train)]
    absolute = [line | {"audio_filepath": str(tones / line["audio_filepath"])} for line in speakers]
    ecapa.train = write_lines(tmp_path / "train.jsonl", absolute)
    assert "gone" not in ecapa.run(1, "train.max_steps=1", "--trials", tmp_path / "trials.txt")
    assert ecapa.logged("dev")[1]["trials"] == 2


def test_a_threshold_for_a_rate_of_false_accepts(model, folders, capsys):
    found = json.loads(command(capsys, "evaluate", model.folder, folders, "--false-accepts", "1", "--json").out)
    scored, stored = model.score_trials(folders), descant.load(model.folder).facts["threshold"]
    impostors = scored.scores[~scored.trials.is_target]
    assert (len(impostors), (impostors > stored).sum()) == (2376, 23)
    assert (found["threshold"], found["false_accepts"]) == pytest.approx((stored, 100 * 23 / 2376))
    assert found["misses"] == pytest.approx(100 * (scored.scores[scored.trials.is_target] <= stored).mean())
    for rate, cause in (0.1, "needs 10,000 non-target trials"), (0, "percent"), (100, "percent"), (np.nan, "percent"):
        with pytest.raises(DescantError, match=cause):
            model.set_threshold(folders, false_accepts=rate)
    assert descant.load(model.folder).facts["threshold"] == stored
    assert model.set_threshold(folders, false_accepts=10)["threshold"] == model.facts["threshold"] < stored


def test_few_trials_give_figures_but_no_threshold(model, tones, capsys):
    result = command(capsys, "evaluate", model.folder, tones / "dev.jsonl", "--store-threshold", "--json", status=2)
    assert "come from 3 speakers" in result.err and json.loads(result.out)["trials"] == 21
    assert "threshold" not in descant.load(model.folder).facts


VOICELESS = {
    "zeros": np.zeros(RATE),
    "offset": np.full(RATE, 0.2),
    "dither": np.random.default_rng(0).integers(-2, 3, RATE // 2) / 32768,
    "hiss": np.random.default_rng(0).normal(0, 0.01, 3 * RATE),
    "hum": 0.1 * np.sin(np.arange(2 * RATE) * 0.1),
}


@pytest.mark.parametrize("kind", VOICELESS)
def test_silence_and_steady_noise_verify_as_nobody(model, kind, tmp_path):
    soundfile.write(file := tmp_path / "a.wav", VOICELESS[kind], RATE)
    for first, second in (file, file), (VOICELESS[kind], voice(120, np.random.default_rng(0))):
        found = model.verify(first, second, threshold=-1)
        assert (found.score, found.same_speaker) == (0, False)


def test_silence_has_no_embedding_but_quiet_or_noisy_speech_has(model):
    with pytest.raises(Silent, match="it is silent"):
        model.embed(np.zeros(RATE))
    rng = np.random.default_rng(0)
    speech = voice(120, rng, seconds=2)
    for audio in speech / 100, speech + rng.normal(0, speech.std(), len(speech)):
        assert model.verify(audio, audio).same_speaker


def test_both_normalisations_give_the_mean_of_the_two_embeddings(tmp_path):
    audio, alone, settings = voice(120, np.random.default_rng(0)), [], [*ECAPA, "model.whitening=false"]
    model = descant.load(store(tmp_path / "both", "ecapa-tiny", settings))
    for way in "overall", "of_each_bin":
        other = descant.load(store(tmp_path / way, "ecapa-tiny", [*settings, f"features.remove_mean={way}"]))
        other.task.model.load_state_dict(model.task.model.state_dict())
        alone.append(other.embed(audio))
    assert np.abs(alone[0] - alone[1]).max() > 0.01
    np.testing.assert_allclose(model.embed(audio), np.mean(alone, 0), atol=1e-4)
