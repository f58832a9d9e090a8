import json

import numpy as np
import pytest
from runs import read_lines, write_lines
from safetensors.numpy import load_file
from untrained import XVECTOR, command, store

import descant
from descant.data.index import Utterance
from descant.data.trials import draw_trials
from descant.errors import DescantError
from descant.inference import plda as fitting
from descant.scoring.detection import Tradeoff
from descant.scoring.plda import Plda
from descant.scoring.similarity import cosine_scores


def all_scores(plda, first, second):
    return plda.sides(first)[0] @ plda.sides(second)[1].T


def voices(counts, dimensions, seed=0):
    """Embeddings and their speakers. The first dimension is loud noise, which misleads a cosine."""
    rng, speakers = np.random.default_rng(seed), np.repeat(np.arange(len(counts)), counts)
    centres = rng.normal(size=(len(counts), dimensions)) * 3 * 0.7 ** np.arange(dimensions)
    noise = rng.normal(size=(len(speakers), dimensions)) * np.r_[10, np.full(dimensions - 1, 0.2)]
    return (5 + centres[speakers] + noise).astype(np.float32), speakers


def trials_of(speakers):
    named = enumerate(map(str, speakers))
    return draw_trials([Utterance(id=str(row), source=f"{row}.wav", duration=1, speaker=name) for row, name in named])


@pytest.mark.parametrize("scale", [1, 0.5])
def test_the_model_and_its_scores_are_speechbrains(shared, scale):
    reference = load_file(shared / "reference" / "more-models" / "plda.safetensors")
    plda = Plda.fit(reference["train"], reference["speakers"], 3, scale)
    loadings = plda.basis @ plda.loadings
    found = {
        "between": loadings @ loadings.T,
        "within": plda.basis @ plda.within @ plda.basis.T,
        "scores": all_scores(plda, reference["enrol"], reference["test"]),
    }
    for name, values in found.items():
        np.testing.assert_allclose(values, reference[f"scale_{scale}.{name}"], atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("counts", "dimensions", "dependent"),
    [([8] * 40, 10, False), ([4] * 20, 200, False), ([1] * 60 + [6] * 12, 30, False), ([8] * 40, 10, True)],
    ids=["plenty", "fewer-than-dimensions", "mostly-one-recording", "dependent-values"],
)
def test_it_beats_the_cosine_on_unseen_speakers(counts, dimensions, dependent):
    (train, speakers), (test, others) = voices(counts, dimensions), voices([5] * 20, dimensions, seed=1)
    if dependent:
        train, test = (np.column_stack([each, each[:, 1] + each[:, 2], np.ones(len(each))]) for each in (train, test))
    trials = trials_of(others)
    scores = Plda.fit(train, speakers, 100, 1).trial_scores(trials, dict(enumerate(test)), None, 0)
    cosines = cosine_scores(test[[rows[0] for rows in trials.members]], trials.pairs)
    assert Tradeoff.of(scores, trials.is_target).eer < min(0.05, Tradeoff.of(cosines, trials.is_target).eer / 2)


def test_a_cohort_normalises_the_likelihood_ratios_and_silence_scores_lowest():
    plda, (test, speakers), cohort = (
        Plda.fit(*voices([8] * 20, 6), 4, 1),
        voices([2] * 3, 6, 1),
        voices([1] * 9, 6, 2)[0],
    )
    trials = trials_of(speakers)
    first, second = np.array(trials.members)[trials.pairs, 0].T
    raw, nearest = all_scores(plda, test, test)[first, second], np.sort(all_scores(plda, test, cohort))[:, -4:]
    expected = sum((raw - nearest.mean(1)[side]) / nearest.std(1, ddof=1)[side] for side in (first, second)) / 2
    np.testing.assert_allclose(plda.trial_scores(trials, dict(enumerate(test)), cohort, 4), expected)
    test[:2] = 0
    scores = plda.trial_scores(trials, dict(enumerate(test)), None, 0)
    assert (scores[(first < 2) | (second < 2)] == scores.min()).all() and scores.max() > 0


@pytest.mark.parametrize(
    ("counts", "copies", "scale", "message"),
    [
        ([30], 1, 1, "fewer than 2 speakers"),
        ([1] * 30, 1, 1, "at least 8 more"),
        ([1] * 30, 3, 1, "not copies"),
        ([4] * 30, 1, 0.02, "needs --plda-scale 1"),
    ],
)
def test_what_cannot_be_fitted_is_refused(counts, copies, scale, message):
    embeddings, speakers = (np.repeat(each, copies, 0) for each in voices(counts, 8))
    with pytest.raises(DescantError, match=message):
        Plda.fit(embeddings, speakers, 100, scale)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return store(tmp_path_factory.mktemp("plda") / "model", "xvector", [*XVECTOR, "features.remove_mean=overall"])


def test_evaluate_scores_by_plda_of_the_manifests_embeddings(model, tones, tmp_path, capsys, caplog):
    train, dev, file = tones / "train.jsonl", tones / "dev.jsonl", tmp_path / "scores.txt"
    printed = command(capsys, "evaluate", model, dev, "--plda", train, "--plda-rank", 1, "--scores", file, "--json")
    assert "fitted on 3 of the trials' speakers" in caplog.text
    loaded, lines = descant.load(model), read_lines(train)
    embeddings = np.stack(loaded.embed_files([tones / line["audio_filepath"] for line in lines]))
    plda = Plda.fit(embeddings, np.array([line["speaker"] for line in lines]), 1, 1)
    first, second, score = file.read_text().splitlines()[0].split()
    expected = all_scores(plda, *(loaded.embed(tones / f"{name}.wav")[None] for name in (first, second)))
    assert float(score) == pytest.approx(expected.item(), rel=1e-2)
    scored = loaded.score_trials(dev, plda=train, plda_rank=1)
    assert json.loads(printed.out) == pytest.approx(scored.figures)
    normalised = loaded.score_trials(dev, cohort=train, plda=train, plda_rank=1)
    assert np.abs(normalised.scores).max() < 5 < np.abs(scored.scores).max()


def test_evaluate_refuses_a_bad_request_before_it_reads_audio(model, tones, tmp_path, capsys):
    lines = [{"audio_filepath": f"gone-{number}.wav", "duration": 1, "speaker": f"s{number}"} for number in range(9)]
    single = write_lines(tmp_path / "single.jsonl", lines)
    unnamed = write_lines(tmp_path / "unnamed.jsonl", [*lines, {"audio_filepath": "who.wav", "duration": 1}])
    for message, options in {
        "several recordings of each speaker": [single],
        "1 of 10 have none": [unnamed],
        "rank of PLDA cannot be 0": [single, "--plda-rank", 0],
        "factor of PLDA cannot be nan": [single, "--plda-scale", "nan"],
        "which --plda would change": [single, "--store-threshold"],
    }.items():
        assert message in command(capsys, "evaluate", model, tones / "dev.jsonl", "--plda", *options, status=2).err


def test_a_large_manifest_is_sampled_from_every_speaker(monkeypatch):
    codes = np.arange(600) % 3
    assert fitting._even_sample(codes).tolist() == list(range(600))
    monkeypatch.setattr(fitting, "MAX_RECORDINGS", 30)
    assert np.bincount(codes[fitting._even_sample(codes)]).tolist() == [10, 10, 10]
