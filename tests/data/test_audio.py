import dataclasses

import numpy as np
import pytest
from data_samples import pitch, tone, write_audio

from descant.data.audio import AudioError, read_audio, resample, whole_file
from descant.data.utterance import Utterance


def part(path, duration, **fields):
    return Utterance(id="a", source=str(path), duration=duration, **fields)


@pytest.mark.parametrize(
    ("name", "rate", "channels", "options"),
    [
        ("a.wav", 8000, 1, {}),
        ("a.wav", 96000, 6, {"subtype": "PCM_24"}),
        ("오늘.flac", 44100, 2, {}),
        ("a.opus", 48000, 2, {"format": "OGG", "subtype": "OPUS"}),
        ("a.mp3", 32000, 1, {}),
    ],
)
def test_any_format_becomes_mono_at_the_wanted_rate(tmp_path, name, rate, channels, options):
    path = write_audio(tmp_path / name, np.tile(tone(1, rate)[:, None], channels), rate, **options)
    samples = read_audio(whole_file(path), 16000)
    assert (samples.dtype, samples.shape) == (np.float32, (16000,))
    assert np.abs(samples - tone(1))[800:-800].max() < (0.05 if path.suffix in (".mp3", ".opus") else 1e-3)


@pytest.mark.parametrize("name", ["a.flac", "a.mp3"])
def test_a_segment_is_that_stretch_of_the_file(tmp_path, name):
    rng = np.random.default_rng(0)
    bursts = rng.uniform(-0.4, 0.4, 48000) * rng.random(60).repeat(800) ** 4
    path = write_audio(tmp_path / name, bursts)
    whole = read_audio(whole_file(path), 16000)
    for start in range(0, 40000, 1777):
        segment = read_audio(part(path, 0.25, offset=start / 16000), 16000)
        np.testing.assert_allclose(segment, whole[start : start + 4000], atol=1e-5)


def test_channels_are_chosen_or_averaged_and_volume_stays_in_range(tmp_path):
    path = write_audio(tmp_path / "a.wav", np.tile([0.5, -0.25], (1600, 1)))
    for fields, level in [({}, 0.125), ({"channel": 1}, -0.25), ({"volume": 2}, 0.25), ({"volume": 100}, 1)]:
        assert set(read_audio(part(path, 0.1, **fields), 16000)) == {level}
    with pytest.raises(AudioError, match="no channel 2"):
        read_audio(part(path, 0.1, channel=2), 16000)


def test_times_lie_on_the_perturbed_axis(tmp_path):
    path = write_audio(tmp_path / "a.wav", np.concatenate([tone(1, hertz=200), tone(1, hertz=1000), tone(1)]))
    middle = part(path, 0.8, offset=0.8, speed=1.25)
    for speed, length, hertz in [(1.0, 12800, 1250), (0.8, 16000, 1000)]:
        samples = read_audio(middle, 16000, speed)
        assert len(samples) == length
        np.testing.assert_allclose(samples[400:-400], tone(length / 16000, hertz=hertz)[400:-400], atol=1e-3)


@pytest.mark.parametrize("error", [1 / 44100, -1 / 44100, 0.06, -0.06])
def test_small_errors_in_the_duration_give_the_decoded_length(tmp_path, error):
    path = write_audio(tmp_path / "a.wav", tone(1, 44100), 44100)
    assert len(read_audio(part(path, 1 + error), 16000)) == 16000


def test_unusable_audio_is_explained(tmp_path):
    good = write_audio(tmp_path / "good.flac", np.random.default_rng(0).uniform(-0.5, 0.5, 16000))
    write_audio(tmp_path / "nan.wav", np.full(16000, np.nan), subtype="FLOAT")
    write_audio(tmp_path / "header.wav", np.zeros(0))
    for name, content in [("empty.wav", b""), ("text.wav", b"words " * 99), ("cut.flac", good.read_bytes()[:9000])]:
        (tmp_path / name).write_bytes(content)
    for name, fields, words in [
        ("absent.wav", {}, "does not exist"),
        ("empty.wav", {}, "is empty"),
        ("header.wav", {}, "no samples"),
        ("text.wav", {}, "not audio"),
        ("cut.flac", {}, "damaged"),
        ("nan.wav", {}, "NaN"),
        ("a.raw", {}, "headerless"),
        (".", {}, "folder"),
        ("good.flac", {"offset": 1.5}, "before the segment starts"),
        ("good.flac", {"duration": 1.5}, "1.50 s are declared"),
        ("good.flac", {"duration": 0}, "no duration"),
    ]:
        with pytest.raises(AudioError, match=words) as caught:
            read_audio(dataclasses.replace(part(tmp_path / name, 1), **fields), 16000)
        assert str(tmp_path / name) in caught.value.problem


def test_resampling_keeps_pitch_and_removes_what_would_alias():
    assert pitch(resample(tone(1, 44100).astype(np.float64), 44100, 16000)) == 440
    assert np.abs(resample(tone(1, 44100, hertz=10000), 44100, 16000))[400:-400].max() < 1e-4
