import re
from pathlib import Path

import numpy as np
import pytest

from descant import recipes
from descant.data.plan import BatchSettings, Planner
from descant.data.plan.crops import CropPlanner
from descant.training.startup.idle_ranks import warn_of_idle_ranks

ROOT = Path(__file__).parents[3]
RATE = 16000
DURATIONS = np.random.default_rng(0).uniform(2, 18, 40_000)


def plan(**batch):
    kind = CropPlanner if "crop_seconds" in batch else Planner
    sizes = np.ones((len(DURATIONS), 1), np.int32)
    options = {"sample_rate": RATE, "speeds": [1.0], "seed": 0, "fits": lambda samples, sizes: samples > 0}
    return kind(DURATIONS, sizes, BatchSettings(max_shapes=4, **batch), **options)


@pytest.mark.parametrize(
    ("batch", "ranks", "idle"),
    [
        ({"seconds": 1000, "per_step": 4}, 3, "33%"),
        ({"seconds": 1500, "per_step": 2}, 3, "33%"),
        ({"seconds": 1000, "per_step": 4}, 16, "75%"),
        ({"seconds": 240, "per_step": 2, "crop_seconds": 3}, 3, "33%"),
    ],
)
def test_the_suggested_settings_busy_every_rank_and_keep_the_step(caplog, batch, ranks, idle):
    before = plan(**batch)
    warn_of_idle_ranks(before, ranks, RATE)
    assert f"the {ranks} ranks are idle {idle} of the time" in caplog.text
    per_step, seconds = re.search(r"batch.per_step=(\d+) batch.seconds=([\d.]+)", caplog.text).groups()
    after = plan(**batch | {"per_step": int(per_step), "seconds": float(seconds)})
    assert after.steps_per_epoch == pytest.approx(before.steps_per_epoch, rel=0.05)
    assert not len(after.excluded.rows)
    caplog.clear()
    warn_of_idle_ranks(after, ranks, RATE)
    assert not caplog.text


@pytest.mark.parametrize("batch", [{"seconds": 40}, {"seconds": 9, "crop_seconds": 3}])
def test_nothing_is_suggested_that_would_lose_rows_or_change_the_step(caplog, batch):
    warn_of_idle_ranks(plan(per_step=2, **batch), 8, RATE)
    assert "The run would be as fast on 2. A step of this size cannot be cut into 8 micro-batches." in caplog.text


def step_seconds(preset, *settings):
    batch = recipes.resolve(preset, settings)["batch"]
    return float(batch["seconds"]) * int(batch["per_step"])


def test_the_manuals_table_busies_the_cards_and_keeps_each_presets_step():
    page = (ROOT / "docs" / "devices.md").read_text()
    cards = [int(count) for count in re.findall(r"(\d+) cards \|", page)]
    rows = re.findall(r"(?m)^\| (`.*`) \|(.* × .*)", page)
    assert rows
    for presets, row in rows:
        cells = [(int(count), int(seconds)) for count, seconds in re.findall(r"(\d+) × (\d+) s", row)]
        default = cells[0][0]
        assert [count for count, _ in cells[1:]] == [each if default % each else default for each in cards]
        for preset in re.findall(r"`(.*?)`", presets):
            batch = recipes.resolve(preset, ())["batch"]
            assert cells[0] == (int(batch["per_step"]), int(batch["seconds"]))
            assert all(count * seconds == pytest.approx(step_seconds(preset), rel=0.02) for count, seconds in cells)


@pytest.mark.parametrize("file", ["docs/clusters.md", "examples/train.sbatch", "examples/pytorchjob.yaml"])
def test_the_examples_for_sixteen_cards_keep_the_step(file):
    examples = re.findall(r"(zipformer-m)[\s-]+(batch\S+)[\s-]+(\S+)", (ROOT / file).read_text())
    assert {step_seconds(*example) for example in examples} == {step_seconds("zipformer-m")}
