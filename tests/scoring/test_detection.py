import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file

from descant.errors import DescantError
from descant.scoring import similarity
from descant.scoring.detection import Tradeoff
from descant.scoring.similarity import cosine_scores, normalised_scores


def tradeoff_of(targets, others):
    return Tradeoff.of(np.array([*targets, *others], float), np.arange(len(targets) + len(others)) < len(targets))


@pytest.mark.parametrize("case", ["continuous", "ties", "separable"])
def test_eer_and_min_dcf_match_speechbrains(shared, case):
    expected = json.loads((shared / "reference" / "ecapa" / "scores.json").read_text())[case]
    tradeoff = tradeoff_of(expected["target"], expected["nontarget"])
    assert tradeoff.eer == pytest.approx(expected["eer"], abs=1e-6)
    for point in expected["min_dcf"]:
        found = tradeoff.min_dcf(point["p_target"], point["c_miss"], point["c_fa"])
        assert found == pytest.approx(point["normalised"], abs=1e-6)


@given(*[st.lists(st.integers(0, 12), min_size=1, max_size=20)] * 2)
def test_deciding_at_the_threshold_gives_the_eer_and_no_other_comes_nearer(targets, others):
    def rates(threshold):
        return np.mean(np.array(targets) <= threshold), np.mean(np.array(others) > threshold)

    tradeoff = tradeoff_of(targets, others)
    assert np.mean(rates(tradeoff.threshold)) == pytest.approx(tradeoff.eer)
    assert np.ptp(rates(tradeoff.threshold)) == pytest.approx(min(np.ptp(rates(each)) for each in targets + others))
    costs = [rates(each)[0] + 99 * rates(each)[1] for each in targets + others]
    assert tradeoff.min_dcf() == pytest.approx(min(costs))


@pytest.mark.parametrize(
    ("targets", "others", "problem"),
    [([0.5, np.nan], [0.1], "trial 2 is not"), ([], [0.1], "is a target"), ([0.1], [], "is a non-target")],
)
def test_scores_without_a_meaning_are_refused(targets, others, problem):
    with pytest.raises(DescantError, match=problem):
        tradeoff_of(targets, others)


def test_cosines_and_s_norm_match_speechbrains(shared):
    values = load_file(shared / "reference" / "ecapa" / "score_norm.safetensors")
    embeddings = np.concatenate([values["enrol"], values["test"]])
    pairs = np.array([(enrolment, 4 + test) for enrolment in range(4) for test in range(5)])
    np.testing.assert_allclose(cosine_scores(embeddings, pairs), values["cosine"].ravel(), atol=1e-6)
    for name, top in ("as_norm_top15", 15), ("s_norm", 20_000):
        found = normalised_scores(embeddings, pairs, values["cohort"], top)
        np.testing.assert_allclose(found, values[name].ravel(), atol=1e-4)


def test_scoring_in_pieces_follows_the_formula(monkeypatch):
    monkeypatch.setattr(similarity, "_PIECE", 64)
    rng = np.random.default_rng(0)
    embeddings, cohort, pairs = rng.normal(size=(11, 8)), rng.normal(size=(20, 8)), rng.integers(11, size=(30, 2))

    def cosine(a, b):
        return a @ b / np.sqrt((a @ a) * (b @ b))

    nearest = [sorted(cosine(each, other) for other in cohort)[-5:] for each in embeddings]
    expected = [
        np.mean([(cosine(*embeddings[pair]) - np.mean(nearest[n])) / np.std(nearest[n], ddof=1) for n in pair])
        for pair in pairs
    ]
    np.testing.assert_allclose(normalised_scores(embeddings, pairs, cohort, 5), expected)
