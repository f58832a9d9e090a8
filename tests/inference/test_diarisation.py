import numpy as np
import pytest
from safetensors.numpy import load_file

from descant.data.audio import read_audio, whole_file
from descant.inference.diarisation import clustering, spectral
from descant.inference.diarisation.changes import join_turns, split_at_changes
from descant.inference.diarisation.speech import RATE, find_speech
from descant.inference.diarisation.windows import _clips, cut_windows
from descant.transcripts.turns import Turn


def test_the_laplacian_and_its_eigengap_are_speechbrains(shared):
    stored = load_file(shared / "reference/more-models/clustering.safetensors")
    count = len(stored["embeddings"])
    laplacian = spectral.laplacian(stored["embeddings"], count - int(0.8 * count))
    np.testing.assert_allclose(laplacian, stored["laplacian"], atol=1e-9)
    values, vectors = spectral.spectrum(laplacian, 10)
    np.testing.assert_allclose(values, stored["eigenvalues"][:10], atol=1e-9)
    assert (speakers := spectral.count_by_eigengap(values)) == stored["speakers"].item()
    assert same_partition(spectral.split(vectors, speakers), stored["true_labels"])


def same_partition(first, second):
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


def made_up_meeting(turns_of_each, noise, offset):
    """Turns of 4.5 s. A common `offset` raises all cosines, as in a model whose embeddings are not centred."""
    rng = np.random.default_rng(0)
    order = rng.permutation(np.repeat(np.arange(len(turns_of_each)), turns_of_each))
    windows = cut_windows(5 * np.arange(len(order))[:, None] + [0, 4.5])
    true = order[(windows[:, 0] // 5).astype(int)]
    return rng.normal(size=(len(turns_of_each), 96))[true] + rng.normal(offset, noise, (len(true), 96)), windows, true


@pytest.mark.parametrize("turns", [[1], [30], [2, 2], [30, 2, 1], [3] * 12], ids=str)
@pytest.mark.parametrize(("noise", "offset"), [(0.5, 0), (1.1, 0), (0.5, 6)])
def test_the_number_of_speakers_is_found_at_any_scale_of_cosines(turns, noise, offset):
    embeddings, windows, true = made_up_meeting(turns, noise, offset)
    assert same_partition(clustering.cluster(embeddings, windows), true)


def test_windows_that_the_graph_leaves_out_join_their_speaker(monkeypatch):
    monkeypatch.setattr(clustering, "MOST_GRAPH_WINDOWS", 40)
    embeddings, windows, true = made_up_meeting([10, 10, 10], 0.5, 0)
    assert same_partition(clustering.cluster(embeddings, windows), true)


@pytest.mark.parametrize(("rows", "asked", "found"), [(45, 1, 1), (45, 2, 2), (45, 7, 7), (2, 5, 2), (1, 2, 1)])
def test_a_given_number_is_kept_if_there_are_enough_windows(rows, asked, found):
    embeddings, windows, _ = made_up_meeting([3, 3, 3], 0.5, 0)
    assert set(clustering.cluster(embeddings[:rows], windows[:rows], asked)) == set(range(found))


@pytest.mark.parametrize("seconds", [1.6, 2.2, 2.8, 3.2])
def test_a_few_seconds_of_one_voice_are_one_speaker_even_if_all_windows_overlap(seconds):
    windows, rng = cut_windows(np.array([[0, seconds]])), np.random.default_rng(0)
    assert not clustering.cluster(rng.normal(size=96) + rng.normal(size=(len(windows), 96)), windows).any()


def test_voices_that_share_a_loud_noise_stay_apart_though_one_pair_is_near():
    windows, true = cut_windows(5 * np.arange(30)[:, None] + [0, 4.5]), np.repeat(np.arange(30) % 3, 5)
    voices = np.zeros((3, 96))
    voices[:, :3] = [[6, 2.55, 0], [6, -2.55, 0], [4.5, 0, 6.5]]
    embeddings = voices[true] + np.random.default_rng(0).normal(0, 0.8, (len(true), 96))
    assert same_partition(clustering.cluster(embeddings, windows), true)


@pytest.mark.parametrize("seed", [7, 287])
def test_a_given_number_is_kept_where_embeddings_repeat_exactly(seed):
    rng = np.random.default_rng(seed)
    rows, asked = int(rng.integers(12, 30)), int(rng.integers(4, 12))
    windows = cut_windows(2 * np.arange(rows)[:, None] + [0, 1.5])
    assert len(set(clustering.cluster(rng.normal(size=(3, 8))[rng.integers(3, size=rows)], windows, asked))) == asked


def test_identical_embeddings_are_one_speaker():
    windows = cut_windows(np.array([[0, 30.0]]))
    assert not clustering.cluster(np.ones((len(windows), 8)), windows).any()


def test_turns_meet_in_the_middle_bridge_short_pauses_and_stay_in_the_recording():
    parts = np.array([[0, 1], [1.25, 2.25], [3, 4], [8, 9]])
    assert join_turns(parts, "abbb", 9.1) == [Turn("a", 0, 1.125), Turn("b", 1.125, 4.25), Turn("b", 7.75, 9.1)]


@pytest.mark.parametrize("true", [4.6, 5.3, 6.1])
def test_a_change_without_a_pause_is_moved_to_its_true_time(true):
    def embed(windows):
        after = ((windows[:, 1] - true) / np.diff(windows)[:, 0]).clip(0, 1)
        return windows, np.stack([1 - after, after], 1)

    speech = np.array([[0, 10.0], [12, 13]])
    windows, embeddings = embed(cut_windows(speech))
    parts, labels = split_at_changes(speech, windows, embeddings, (windows.mean(1) > 5).astype(int), embed)
    np.testing.assert_allclose(parts, [[0, true], [true, 10], [12, 13]], atol=0.15)
    assert labels.tolist() == [0, 1, 1]


def test_windows_are_cut_from_blocks_of_any_size():
    samples, spans = np.arange(100, dtype=np.float32), np.array([[3, 20], [10, 27], [70, 75], [90, 101]])
    clips = _clips(iter(np.split(samples, range(7, 100, 7))), spans)
    assert [clip.tolist() for clip in clips] == [samples[start:end].tolist() for start, end in spans]


def sound(shared, name):
    return read_audio(whole_file(shared / f"data/{name}.ogg"), RATE)


@pytest.mark.parametrize("name", ["babble/babble-2", "noise/baby_cry-3-151080-A", "noise/dog_bark-1-32318-A"])
def test_noise_is_not_speech(shared, name):
    assert not len(find_speech([sound(shared, f"noise/audio/{name}")]))


@pytest.mark.parametrize("babble", [0, 0.2])
def test_speech_is_found_in_silence_and_over_babble(shared, babble):
    speech, crowd = sound(shared, "librispeech/audio/118/118-47824-0015"), sound(shared, "noise/audio/babble/babble-4")
    audio = crowd * np.float32(babble * speech.std() / crowd.std())
    audio[4 * RATE : 4 * RATE + len(speech)] += speech
    found = find_speech(np.array_split(audio, 7))
    assert 3.9 < found.min() < 4.6 and 6.4 < found.max() < (8.2 if babble else 7.3)
