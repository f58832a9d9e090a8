import json

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from descant.errors import DescantError
from descant.scoring.diarisation import count_errors, der_figures
from descant.transcripts.rttm import read_rttm
from descant.transcripts.turns import Turn


@pytest.mark.parametrize("collar", [0, 0.25])
@pytest.mark.parametrize("overlap", ["with", "without"])
def test_the_errors_are_md_evals(shared, collar, overlap):
    folder = shared / "reference/more-models"
    reference, output = (read_rttm(folder / f"{name}.rttm")["meeting"] for name in ("reference", "hypothesis"))
    errors = count_errors(reference, output, None, collar, overlap == "without")
    expected = json.loads((folder / "der.json").read_text())[f"collar_{collar}_{overlap}_overlap"]
    assert vars(errors) | {"der_percent": errors.der} == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("seed", range(10))
def test_the_errors_equal_a_count_of_whole_seconds(seed):
    rng = np.random.default_rng(seed)
    active, turns = np.zeros((2, 4, 70), int), ([], [])
    for side, speaker, start, length in rng.integers([0, 0, 0, 1], [2, 4, 60, 10], (30, 4)).tolist():
        active[side, speaker, start : start + length] = 1
        turns[side].append(Turn(str(speaker), start, start + length))
    true, found = active[:, :, np.r_[5:30, 40:65]]
    shared = true @ found.T
    correct, r, h = shared[linear_sum_assignment(shared, maximize=True)].sum(), true.sum(0), found.sum(0)
    expected = r.sum(), (r - h).clip(0).sum(), (h - r).clip(0).sum(), np.minimum(r, h).sum() - correct
    assert tuple(vars(count_errors(*turns, [(40, 65), (5, 20), (15, 30)], collar=0)).values()) == expected


def test_recordings_are_summed_before_the_division_and_one_without_output_is_missed():
    reference = {"a": [Turn("x", 0, 9)], "b": [Turn("x", 0, 1)]}
    figures = der_figures(reference, {"a": [Turn("y", 0, 20)]}, collar=0)
    assert (figures["der"], figures["missed"], figures["collar"], figures["overlap"]) == (10, 10, 0, "scored")


@pytest.mark.parametrize(("collar", "message"), [(-1, "collar"), (float("nan"), "collar"), (5, "no speech to score")])
def test_what_has_no_der_is_refused(collar, message):
    with pytest.raises(DescantError, match=message):
        der_figures({"a": [Turn("x", 0, 9)]}, {}, collar=collar)
