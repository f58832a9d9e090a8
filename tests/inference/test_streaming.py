"""A session gives what decoding the whole clip gives, however the audio arrives."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
import torch
from zipformer_reference import CAUSAL, SMALL

from descant.data.audio import resample
from descant.data.batch import pad_batch
from descant.errors import DescantError
from descant.inference.streaming import Session
from descant.search import streaming
from descant.tasks.recognition import Recognition, RecognitionSettings
from descant.text.reading import import_tokenizer
from descant.text.token_table import write_token_table
from descant.transcripts.transcript import Transcript

PIECES = ["<blk>", "<sos/eos>", "<unk>", "▁", "▁A", "B", "C▁D", "你", "▁好", "<0xC3>", "<0xA9>"]


@pytest.fixture
def build(tmp_path):
    def task(model=CAUSAL, **search):
        """With random weights, which emit all kinds of token."""
        write_token_table(tmp_path / "pieces.txt", PIECES)
        import_tokenizer(tmp_path / "pieces.txt").save(tmp_path)
        torch.manual_seed(0)
        search = {"chunk_frames": 12 if model else None} | search
        made = Recognition(RecognitionSettings(model=SMALL | model, loss={"ctc": 1}, search=search), tmp_path)
        for parameter in made.model.requires_grad_(False).parameters():
            parameter += 0.15 * torch.randn_like(parameter)
        # Centred, so that the choice of token follows the audio.
        encoded, _ = made.model.encode(*made.fbank(torch.from_numpy(speech(8000))[None], torch.tensor([8000])))
        for layer in made.model.ctc_output[1], made.model.joiner.encoder_proj:
            layer.bias.copy_(-layer.weight @ encoded.mean((0, 1)))
        return made

    return task


def speech(samples):
    """Noise whose loudness keeps changing."""
    rng = np.random.default_rng(samples)
    loudness = np.repeat(10 ** rng.uniform(-4, -0.6, samples // 800 + 1), 800)[:samples]
    return (loudness * rng.standard_normal(samples)).astype(np.float32)


def streamed(task, audio, cuts=(), sample_rate=None):
    session = Session(task, 16000)
    for start, end in pairwise([0, *cuts, len(audio)]):
        session.accept(audio[start:end], sample_rate)
    return session.finish()


def assert_same(found, expected):
    assert found.text == expected.text
    for word, wanted in zip(found.words, expected.words, strict=True):
        assert (word.word, word.start, word.end) == (wanted.word, wanted.start, wanted.end)
        assert word.confidence == pytest.approx(wanted.confidence, abs=2e-4)


@pytest.mark.parametrize("search", [{"method": "greedy", "blank_penalty": 0.5}, {"method": "beam"}, {"head": "ctc"}])
def test_a_stream_equals_the_whole_clip_wherever_it_ends(build, search):
    # 4560 samples are the fewest at which the silence completes a third chunk.
    task, clips = build(**search), [speech(samples) for samples in (1, 4559, 4560, 25123)]
    wholes = task.predict(pad_batch(clips))
    assert len(wholes[-1].words) > 3
    for clip, whole in zip(clips, wholes, strict=True):
        cuts = np.sort(np.random.default_rng(0).integers(len(clip), size=9))
        assert_same(streamed(task, clip, [0, 0, *cuts]), whole)
        assert all(0 <= word.start < word.end <= max(len(clip) / 16000, 0.04) for word in whole.words)


def test_single_samples_other_rates_and_other_types(build):
    task, pcm = build(), (speech(16000) * 30000).astype(np.int16)
    for rate in 16000, 22050:
        (whole,) = task.predict(pad_batch([resample(pcm / 32768, rate, 16000)]))
        assert whole.words
        assert_same(streamed(task, pcm, range(6000, 6200), rate), whole)
    assert_same(streamed(task, torch.from_numpy(pcm / 32768)[:, None], [777], rate), whole)


def test_results_come_as_the_audio_does_and_earlier_ones_stay_as_they_were(build):
    session = Session(build(method="greedy"), 16000)
    results = [session.accept(piece) for piece in np.split(speech(30000), 10)]
    final = session.finish()
    assert results[0] == Transcript("", []) and 0 < len(results[4].words) < len(results[-1].words)
    assert all(final.text.startswith(result.text) for result in results) and session.finish() == final


def test_no_audio_gives_no_words(build):
    task, nothing = build(), np.zeros(0, np.float32)
    assert Session(task, 16000).finish() == streamed(task, nothing) == Transcript("", [])
    assert task.predict(pad_batch([nothing, speech(99)]))[0] == Transcript("", [])


def test_a_long_stream_keeps_little(build, monkeypatch):
    monkeypatch.setattr(streaming, "MAX_UNDECIDED_FRAMES", 12)
    session, kept = Session(build(), 16000), []
    for piece in np.split(speech(80000), 5):
        result = session.accept(piece)
        kept.append(len(pickle.dumps((session._search._paths, session._text._open))))
        assert len(session._encoder._waiting) < 10000 and max(map(len, session._search._paths)) <= 12
    assert max(kept) < 2000 and result.words[-1].end > 4
    assert [word.start for word in result.words] == sorted(word.start for word in result.words)


@pytest.mark.parametrize(
    ("piece", "rate", "cause"),
    [
        (np.zeros((9, 3, 4), np.float32), None, r"\(9, 3, 4\)"),
        (np.zeros(9, complex), None, "complex"),
        (np.array([0, np.nan]), None, "finite"),
        (b"\0\0", None, "frombuffer"),
        ("missing.wav", None, "does not exist"),
        (np.zeros(9), 8000, "began at 16000 Hz"),
    ],
)
def test_a_bad_piece_is_refused_and_the_stream_goes_on(build, piece, rate, cause):
    task, clip = build(), speech(3000)
    session = Session(task, 16000)
    session.accept(clip)
    with pytest.raises(DescantError, match=cause):
        session.accept(piece, rate)
    assert session.finish() == streamed(task, clip)


def test_what_cannot_stream_is_refused_with_the_remedy(build):
    with pytest.raises(DescantError, match=r"model\.causal=true"):
        Session(build({}), 16000)
    with pytest.raises(DescantError, match=r"search\.left_frames=128"):
        Session(build(left_frames=-1), 16000)
    session = Session(build(), 16000)
    with pytest.raises(DescantError, match="sample rate of 16"):
        session.accept([], 16)
    session.finish()
    with pytest.raises(DescantError, match="finished"):
        session.accept([])
