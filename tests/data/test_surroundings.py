"""Margins, joined utterances and rows of noise alone, as they are planned and loaded."""

from collections import Counter, defaultdict

import numpy as np
import pytest
from data_samples import a_token_per_tenth_second, nemo_line, tone, write_audio, write_lines

from descant.data.index import Index
from descant.data.loader import AugmentSource, Loader, LoaderSettings
from descant.data.plan import BatchSettings, Planner, Surroundings
from descant.data.silence import noise_alone, with_margins
from descant.data.synthetic_noise import level, scene
from descant.training.logs.meter import Meter

RATE = 16000
EVERYTHING = Surroundings(margin_probability=0.5, margin_seconds=0.6, join_probability=0.5, noise_rows=0.25)


def plan(durations, sizes, around, speeds=(1.0,), seed=1, fits=a_token_per_tenth_second, **fields):
    settings = BatchSettings(**{"seconds": 3, "per_step": 2} | fields)
    return Planner(durations, sizes, settings, sample_rate=RATE, speeds=speeds, seed=seed, fits=fits, around=around)


def steps_of(planner, epoch):
    return [planner.step(epoch * planner.steps_per_epoch + number) for number in range(planner.steps_per_epoch)]


def letters(*utterances):
    return [ord(letter) for letter in " ".join(utterance.text for utterance in utterances)]


def load(index, around, noise=None, fits=a_token_per_tenth_second, workers=0):
    sizes = np.array([[len(utterance.text)] for utterance in index], np.int32)
    planner = plan(index.durations, sizes, around, fits=fits)
    common = {"sample_rate": RATE, "seed": 1, "targets": letters, "joined_targets": letters, "noise": noise}
    return planner, Loader(index, planner, LoaderSettings(workers=workers), fits=fits, sizes=sizes, **common)


def rows_of(planner, loader, epoch=0):
    """The name, the samples and the text of each real row."""
    for step in steps_of(planner, epoch):
        for number in range(len(step.micro_batches)):
            if packed := loader.load(step, number).batch:
                batch = packed.unpacked()
                assert batch.audio.shape == (step.shape.rows, step.shape.samples)
                assert batch.weights.sum() == len(batch.ids)
                for row, name in enumerate(batch.ids):
                    text = "".join(map(chr, batch.tokens[row, : batch.token_lengths[row]]))
                    yield name, batch.audio[row, : batch.lengths[row]].numpy(), text


@pytest.fixture
def speech(tmp_path):
    """Each utterance is a constant, so it can be found again in its row."""
    lines = []
    for number in range(40):
        samples = np.full(6400 + 160 * number, 0.5)
        write_audio(tmp_path / f"u{number}.wav", samples, RATE, subtype="FLOAT")
        lines.append(nemo_line(f"u{number}", duration=len(samples) / RATE, text=f"{number:02}"))
    return Index.open(write_lines(tmp_path / "speech.jsonl", lines))


@pytest.mark.parametrize("speeds", [(1.0,), (0.9, 1.0, 1.1)])
@pytest.mark.parametrize("count", [1, 7, 500])
def test_an_epoch_keeps_every_promise(count, speeds):
    rng = np.random.default_rng(count)
    durations = rng.uniform(0.3, 2.9, count)
    # Many have as many tokens as they can hold, and so no room for the break between two.
    sizes = (durations * rng.choice([5, 10], count)).astype(np.int32)[:, None]
    planner = plan(durations, sizes, EVERYTHING, speeds)
    served, audio, added, padded, noises = [], 0, 0, 0, []
    for step in steps_of(planner, 3):
        assert step.shape.rows * step.shape.samples <= 3 * RATE
        for micro in step.micro_batches:
            spoken = np.rint(durations[micro.utterances] * RATE / micro.speeds)
            starts = np.delete(np.arange(len(spoken)), np.arange(1, 2 * micro.joined, 2))
            bare, samples, tokens = (
                np.add.reduceat(each, starts)
                for each in (spoken, spoken + (micro.margins or 0), sizes[micro.utterances, 0])
            )
            tokens[: micro.joined] += 1
            assert a_token_per_tenth_second(bare, tokens[:, None]).all()
            assert tokens.max(initial=0) <= step.shape.tokens
            lengths = [*samples, *(length for _, length in micro.noise_rows)]
            assert len(lengths) <= step.shape.rows and max(lengths, default=0) <= step.shape.samples
            served += micro.utterances.tolist()
            noises += [number for number, _ in micro.noise_rows]
            audio, added = audio + sum(lengths), added + micro.added_samples
            padded += step.shape.rows * step.shape.samples
    assert sorted(served) == list(range(count))
    assert sorted(noises) == list(range(-(-count // 4)))
    if count == 500:
        assert planner.rows.joined > 10
        assert planner.padding_percent == pytest.approx(100 * (1 - audio / padded), abs=0.2)
        assert planner.silence_percent == pytest.approx(100 * added / audio, abs=0.2)


def test_the_shares_are_kept_and_an_utterance_meets_several_margins_and_partners():
    durations, sizes = np.linspace(0.5, 1, 400), np.ones((400, 1), np.int32)
    planner, margins, partners = plan(durations, sizes, EVERYTHING, seconds=10), defaultdict(list), defaultdict(set)
    assert plan(durations, sizes, EVERYTHING, seed=2, seconds=10).shapes == planner.shapes
    assert planner.rows.joined == 100
    for micro in (micro for epoch in range(40) for step in steps_of(planner, epoch) for micro in step.micro_batches):
        for utterance, margin in zip(micro.utterances, micro.margins or [0] * len(micro.utterances), strict=True):
            margins[utterance].append(margin / RATE)
        for first, second in micro.utterances[: 2 * micro.joined].reshape(-1, 2):
            partners[first].add(second)
    seconds = np.array(list(margins.values()))
    assert (seconds > 0).mean() == pytest.approx(0.5, abs=0.01)
    assert (seconds.max(), seconds[seconds > 0].mean()) == pytest.approx((0.6, 0.3), abs=0.01)
    assert min(len(set(each)) for each in margins.values()) > 1
    assert np.median([len(each) for each in partners.values()]) > 2


def test_rows_hold_their_utterances_whole_and_noise_has_no_tokens(speech):
    heard, kinds = [], Counter()
    for name, samples, text in rows_of(*load(speech, EVERYTHING)):
        if name.startswith("(noise alone"):
            assert text == "" and len(samples) >= 6400
            kinds["noise"] += 1
            continue
        numbers = [int(part[1:]) for part in name.split(" + ")]
        spoken = sum(6400 + 160 * number for number in numbers)
        assert text == " ".join(f"{number:02}" for number in numbers)
        assert (samples > 0.25).sum() == pytest.approx(spoken, rel=0.02)
        kinds.update(joined=len(numbers) - 1, widened=len(samples) > spoken)
        heard += numbers
    assert sorted(heard) == list(range(40))
    assert kinds["noise"] == 10 and kinds["joined"] > 5 and kinds["widened"] > 10


def test_bytes_depend_on_the_epoch_and_not_on_who_reads(speech):
    def read(micro_batches, workers):
        planner, loader = load(speech, EVERYTHING, workers=workers)
        return {
            (number, j): loaded.batch and loaded.batch.audio.numpy().tobytes()
            for number, _, step in loader.steps(0, planner.steps_per_epoch, micro_batches)
            for j, loaded in zip(micro_batches, step, strict=True)
        }

    assert read([0, 1], workers=0) == read([1], workers=3) | read([0], workers=1)
    first, second = (
        {
            samples.tobytes()
            for _, samples, text in rows_of(*load(speech, EVERYTHING), epoch)
            if not text and samples.any()
        }
        for epoch in (0, 1)
    )
    assert first and not first & second


def test_the_log_counts_margins_and_noise_as_audio(speech):
    planner, loader = load(speech, EVERYTHING)
    meter, steps = Meter(speech.durations, RATE), steps_of(planner, 0)
    for step in steps:
        meter.count(step, 0)
    loaded = sum(len(samples) for _, samples, _ in rows_of(planner, loader))
    padded = sum(2 * step.shape.rows * step.shape.samples for step in steps)
    alone = type("Alone", (), {"gather": staticmethod(lambda value: [value])})
    assert meter.take(alone)["padding_percent"] == pytest.approx(100 * (1 - loaded / padded), abs=0.01)


def test_a_length_rule_with_an_upper_limit_holds(speech):
    rows = list(rows_of(*load(speech, EVERYTHING, fits=lambda samples, _: samples <= RATE)))
    assert max(len(samples) for _, samples, _ in rows) <= RATE
    assert sum(len(text.split()) for _, _, text in rows) == 40


def test_recorded_noise_is_used_if_there_is_any(speech, tmp_path):
    write_audio(tmp_path / "whistle.wav", tone(1, RATE, 3000), RATE)
    whistle = Index.open(write_lines(tmp_path / "noise.jsonl", [nemo_line("whistle", duration=1)]))
    rows = rows_of(*load(speech, Surroundings(noise_rows=1), AugmentSource(whistle, 0.5)))
    pitches = [np.abs(np.fft.rfft(samples, RATE)).argmax() for _, samples, text in rows if not text]
    assert 10 <= pitches.count(3000) <= 30 and len(pitches) == 40


def test_an_unreadable_utterance_leaves_its_partner(speech, tmp_path):
    planner, loader = load(speech, EVERYTHING)
    lost, kept = next(name for name, _, _ in rows_of(planner, loader) if " + " in name).split(" + ")
    (tmp_path / f"{lost}.wav").unlink()
    texts = {name: text for name, _, text in rows_of(planner, loader)}
    assert texts[kept] == f"{int(kept[1:]):02}"
    assert sum(len(text.split()) for text in texts.values()) == 39


def test_margins_are_digital_or_noisy_and_on_either_side():
    speech, kinds, sides = np.full(1600, 0.5, np.float32), Counter(), set()
    for seed in range(60):
        row = with_margins(np.random.default_rng(seed), speech, 800, RATE)
        before = int(np.convolve(row, speech, "valid").argmax())
        margin = np.delete(row, slice(before, before + 1600))
        assert len(row) == 2400 and level(margin) < 0.5 * level(speech)
        kinds[bool(margin.any()), np.array_equal(row[before : before + 1600], speech)] += 1
        sides.add(before)
    assert min(kinds[False, True], kinds[True, True], kinds[True, False]) >= 10
    assert {0, 800} < sides and len(sides) > 20


@pytest.mark.parametrize(("samples", "rate"), [(1, 16000), (160, 4000), (4000, 48000)])
def test_noise_of_any_length_stays_in_range(samples, rate):
    rows = [noise_alone(np.random.default_rng(seed), samples, rate, lambda _: np.zeros(0)) for seed in range(60)]
    assert {(row.shape, row.dtype.name) for row in rows} == {((samples,), "float32")}
    assert all(np.abs(row).max() <= 1 for row in rows)


def test_synthetic_noise_varies_in_colour_and_in_time():
    sounds = np.array([scene(np.random.default_rng(seed), 8000, RATE) for seed in range(60)])
    power = np.abs(np.fft.rfft(sounds)) ** 2
    centres = power @ np.fft.rfftfreq(8000, 1 / RATE) / power.sum(1)
    crests = np.abs(sounds).max(1)
    assert centres.min() < 150 and centres.max() > 3000
    assert crests.min() < 3.5 and crests.max() > 10
