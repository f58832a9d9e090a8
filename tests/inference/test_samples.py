"""Every use of a model takes the same forms of audio, and lists of them."""

import array
import io
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import soundfile
import torch
from untrained import CAUSAL, ECAPA, recogniser, store

import descant
from descant.data.audio import AudioError
from descant.data.audio.samples import SampleReader
from descant.errors import DescantError

# Multiples of 1/128, which every type below holds exactly.
STEPS = np.random.default_rng(0).integers(-100, 100, 8000) * (np.arange(8000) // 1000 % 2 == 0)
CLIP = STEPS.astype(np.float32) / 128
STEREO = np.stack([CLIP * 0.75, CLIP * 1.25], 1)
OTHERS = [CLIP[::-1][:5000].copy(), CLIP, CLIP[2000:6500]]


def encoded(samples=CLIP, rate=16000, kind="WAV"):
    """Left at its end, as a buffer is that has just been written."""
    soundfile.write(buffer := io.BytesIO(), samples, rate, format=kind)
    return buffer


class Decoder:
    def __init__(self, samples, rate):
        self.get_all_samples = lambda: SimpleNamespace(data=torch.tensor(samples)[None], sample_rate=rate)


NUMBERS = {
    "list": CLIP.tolist(),
    "int8": STEPS.astype(np.int8),
    "uint8": (STEPS + 128).astype(np.uint8),
    "int16": (STEPS << 8).astype(np.int16),
    "big-endian": (STEPS << 8).astype(">i2"),
    "uint16": ((STEPS + 128) << 8).astype(np.uint16),
    "int32": (STEPS << 24).astype(np.int32),
    "int16 as int32": (STEPS << 8).astype(np.int32),
    "int16 as a list": (STEPS << 8).tolist(),
    "24 bits as a list": (STEPS << 16).tolist(),
    "int32 as a list": (STEPS << 24).tolist(),
    "int64": STEPS << 56,
    "array.array": array.array("h", STEPS << 8),
    "int16 tensor": torch.tensor(STEPS << 8, dtype=torch.int16),
    "float16": CLIP.astype(np.float16),
    "bfloat16": torch.tensor(CLIP).bfloat16(),
    "column": CLIP[:, None].astype(np.float64),
    "column as a list": CLIP[:, None].tolist(),
    "batch of one": torch.tensor(CLIP, requires_grad=True)[None, None],
    "stereo": STEREO,
    "stereo as a list": STEREO.tolist(),
    "channels first": torch.tensor(STEREO.T),
    "four channels": np.tile(STEREO, 2),
    "opposite phase": np.stack([CLIP, -CLIP]),
}
CONTAINERS = {
    "stereo": STEREO.T,
    "integers": NUMBERS["int16 as a list"],
    "bytes": encoded().getvalue(),
    "file object": encoded(kind="FLAC"),
    "dict of samples": {"array": CLIP, "sampling_rate": 16000, "path": "gone.wav"},
    "dict of bytes": {"bytes": encoded().getvalue(), "path": None},
    "decoder": Decoder(CLIP, 16000),
    "pair": (CLIP, 16000),
}


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    return descant.load(recogniser(tmp_path_factory.mktemp("models") / "words", *CAUSAL))


@pytest.fixture(scope="module")
def voices(tmp_path_factory):
    return descant.load(store(tmp_path_factory.mktemp("models") / "voices", "ecapa-tiny", ECAPA))


@pytest.fixture(scope="module")
def uses(words, voices):
    def stream(samples, rate):
        session = words.stream()
        session.accept(samples, rate)
        return session.finish()

    people = voices.enrol({"ann": OTHERS[0]})
    return {
        "transcribe": words.transcribe,
        "accept": stream,
        "align": lambda samples, rate: words.align(samples, ["low"], rate, min_score=0),
        "embed": lambda samples, rate: voices.embed(samples, rate).tolist(),
        "verify": lambda samples, rate: voices.verify(samples, (CLIP[::-1], 16000), 0.5, sample_rate=rate),
        "identify": lambda samples, rate: voices.identify(samples, people, 0.5, rate),
        "enrol": lambda samples, rate: voices.enrol({"bob": samples}, rate).voiceprints.tolist(),
    }


@pytest.fixture(params=["transcribe", "accept", "align", "embed", "verify", "identify", "enrol"])
def use(request, uses):
    return uses[request.param]


@pytest.mark.parametrize("form", NUMBERS)
def test_every_type_and_layout_has_the_same_scale(voices, form):
    (recording,) = (given := voices.given(NUMBERS[form], None)).recordings()
    assert not given.is_list
    np.testing.assert_array_equal(recording.waveform(16000), CLIP)


def test_every_form_gives_the_same_result(use, tmp_path):
    (path := tmp_path / "a.wav").write_bytes(CONTAINERS["bytes"])
    expected = use(CLIP, None)
    with path.open("rb") as file:
        forms = CONTAINERS | {"path": path, "open file": file, "dict of a path": {"bytes": None, "path": str(path)}}
        assert [name for name, audio in forms.items() if use(audio, None) != expected] == []


def test_the_rate_is_heeded_whatever_its_type_and_place(use):
    slow = use(CLIP, 8000)
    assert use(CLIP, torch.tensor(8000)) == use(CLIP, 8000.0) == slow != use(CLIP, None)
    for audio in {"array": CLIP, "sampling_rate": 8000}, Decoder(CLIP, 8000), (8000, CLIP):
        assert use(audio, 16000) == slow


def test_bad_rates_are_refused(use):
    for rate in 16, 0, float("nan"), float("inf"), "16000", np.array([8000, 8000]):
        for audio, given in (CLIP, rate), (CONTAINERS["bytes"], rate), ({"array": CLIP, "sampling_rate": rate}, None):
            with pytest.raises(DescantError, match="Cannot use a sample rate"):
                use(audio, given)


BAD_AUDIO = [
    (None, "None as audio"),
    (0.5, "the float 0.5 as audio"),
    (object(), "an object as audio"),
    ({"a.wav"}, "a set"),
    ({"audio": CLIP, "text": "low"}, "a dict with 'audio'"),
    ([[0.5], []], "uneven"),
    ([np.nan], "NaN"),
    (np.zeros(400, complex), "type complex128"),
    (np.zeros((4, 400)), "may be channels or recordings"),
    (np.zeros((2, 2, 400)), "as one recording"),
    ((bytearray(NUMBERS["int16"].tobytes()), 16000), "(?s)bytes as samples.*np.frombuffer"),
    (io.StringIO("a"), "open as text"),
    (NUMBERS["int16"].tobytes(), r"(?s)The audio is damaged or is not audio.*np.frombuffer"),
    (b"\xff\xff" + NUMBERS["int16"].tobytes(), "np.frombuffer"),
]


def test_bad_audio_is_refused_by_what_it_is(use):
    for audio, message in BAD_AUDIO:
        with pytest.raises(DescantError, match=message):
            use(audio, None)


def test_floats_at_the_scale_of_int16_are_turned_down_or_refused(uses):
    full_scale = CLIP / np.abs(CLIP).max()
    assert uses["transcribe"](CLIP * 32768, 16000) == uses["transcribe"](full_scale, 16000)
    assert uses["embed"](CLIP * 32768, 16000) == uses["embed"](full_scale, 16000)
    with pytest.raises(DescantError, match="divide them by 32768"):
        uses["accept"](CLIP * 32768, 16000)


def test_a_list_is_one_batch_and_gives_what_its_items_give(words, voices, monkeypatch):
    clips = [*OTHERS, CLIP[:0], CLIP[:7]]
    alone, vectors = [words.transcribe(clip).text for clip in clips], list(map(voices.embed, OTHERS))
    assert len(set(alone[:3])) == 3
    batches, predict = [], words.task.predict
    monkeypatch.setattr(words.task, "predict", lambda batch: batches.append(len(batch.lengths)) or predict(batch))
    assert [each.text for each in words.transcribe(clips)] == alone and batches == [5]
    mixed = (OTHERS[0].tolist(), CONTAINERS["bytes"], {"array": OTHERS[2]})
    assert [each.text for each in words.transcribe(iter(mixed))] == alone[:3]
    np.testing.assert_allclose(voices.embed(mixed), vectors, atol=1e-4)
    assert words.transcribe([]) == voices.embed([]) == []
    assert words.transcribe([CLIP]) == [words.transcribe(CLIP)]


def test_a_list_takes_hot_words_and_gives_an_nbest_list_for_each(words):
    search = {"hot_words": {"fox": 8}, "nbest": 3}
    alone = [[each.text for each in words.transcribe(clip, **search).nbest] for clip in OTHERS]
    assert [[each.text for each in found.nbest] for found in words.transcribe(OTHERS, **search)] == alone
    with pytest.raises(AttributeError, match="pass nbest=N"):
        _ = words.transcribe(CLIP).nbest


def test_lists_are_verified_identified_aligned_and_diarised(words, voices):
    scores = [voices.verify(CLIP, each, 0.5).score for each in OTHERS]
    for first, second in (CLIP, OTHERS), (OTHERS, CLIP), ([CLIP] * 3, OTHERS):
        assert [each.score for each in voices.verify(first, second, 0.5)] == pytest.approx(scores, abs=1e-5)
    with pytest.raises(DescantError, match="2 recordings with 3"):
        voices.verify(OTHERS[:2], OTHERS, 0.5)
    people = voices.enrol(dict(zip("abc", OTHERS, strict=True)))
    assert [each.nearest for each in voices.identify([*OTHERS, 0 * CLIP], people)] == [*"abc", None]
    texts = ["low", ["mid", "fox"]]
    alone = [words.align(clip, text, min_score=0) for clip, text in zip(OTHERS, texts, strict=False)]
    assert words.align(OTHERS[:2], texts, min_score=0) == alone
    with pytest.raises(DescantError, match="2 recordings with the str 'ab'"):
        words.align(OTHERS[:2], "ab")
    assert [each.turns for each in voices.diarise([encoded(0 * CLIP), 0 * STEREO])] == [[], []]


def test_a_generator_may_fill_one_buffer_again(words):
    def refilled(buffer):
        for clip in clips:
            buffer[:] = clip
            yield buffer

    clips = [clip[:4000] for clip in OTHERS]
    expected = words.transcribe(clips)
    assert expected[0] != expected[-1] and words.transcribe(refilled(np.zeros(4000, np.float32))) == expected


def test_paths_may_come_in_any_container_and_start_at_home(words, voices, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a.wav").write_bytes(CONTAINERS["bytes"])
    path, expected = str(tmp_path / "a.wav"), [words.transcribe(CLIP)]
    for paths in {path}, {path: "low"}, {path: "low"}.keys(), {"path": path}, "~/a.wav":
        assert words.transcribe_files(paths) == expected
    np.testing.assert_array_equal(voices.embed_files({path}), [voices.embed(path)])
    for column in [path], [CONTAINERS["bytes"]], [CONTAINERS["dict of bytes"]]:
        assert words.transcribe(pa.table({"audio": column})["audio"]) == expected
    (tmp_path / "a.jsonl").write_text('{"audio_filepath": "a.wav", "text": "low"}')
    assert words.evaluate("~/a.jsonl") == words.evaluate(tmp_path / "a.jsonl")


def test_a_call_that_makes_no_sense_is_refused_and_writes_nothing(words, tmp_path):
    for call, message in [
        (lambda: words.store_threshold(0.5), "not a speaker model"),
        (lambda: words.export(tmp_path / "a.descant", int8=True), "for ONNX files"),
        (lambda: words.transcribe(CLIP, hot_words=3), "the int 3 as `hot_words`"),
        (lambda: descant.to_srt(words.transcribe([CLIP])), "subtitles of a list"),
    ]:
        with pytest.raises(DescantError, match=message):
            call()
    assert "threshold" not in words.facts and not list(tmp_path.iterdir())


def test_a_bad_item_is_named_and_no_scratch_file_stays(words, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(AudioError, match=r"audio\[1\]: Cannot use None"):
        words.transcribe([CLIP, None])
    good, bad = words.transcribe_files([CONTAINERS["bytes"], b"no audio"])
    assert good == words.transcribe(CLIP) and bad.problem.startswith("paths[1] is damaged")
    assert not list(tmp_path.iterdir())


def test_one_path_is_not_taken_for_a_list_of_letters(words, voices, tmp_path):
    Path(path := str(tmp_path / "a.wav")).write_bytes(CONTAINERS["bytes"])
    assert words.transcribe_files(path) == list(words.transcribe_each(path)) == [words.transcribe(path)]
    assert words.transcribe(np.array([path])) == words.transcribe(tmp_path.glob("*.wav")) == [words.transcribe(path)]
    np.testing.assert_array_equal(voices.embed_files(path), [voices.embed(path)])
    with pytest.raises(DescantError, match=r"absent\.wav does not exist"):
        voices.export(tmp_path / "onnx", check="absent.wav")


def test_a_stream_takes_a_list_of_pieces_in_mixed_forms(words, uses):
    pieces = [encoded(CLIP[:3000]), STEREO[3000:6000], STEREO[6000:6001], STEREO[6001:6003], STEREO[6003:]]
    assert uses["accept"](pieces, None) == uses["accept"](CLIP, None)


def test_a_quiet_piece_keeps_the_scale_of_the_stream():
    reader = SampleReader()
    assert reader.mono(np.int32([2**30])) == 0.5
    assert reader.mono(np.int32([2**11])) == 2**-20
