"""What every row of the table of speaker encoders must keep to."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from graph_support import Tape
from small_recognisers import forward, loss_and_gradient, predict, sweep
from untrained import ECAPA, RESNET, XVECTOR, store

from descant.controls import Controls
from descant.data.batch import pad_batch
from descant.data.plan import Shape
from descant.models.encoders.table import SPEAKER_ENCODERS
from descant.storage.model_folder import StoredModel
from descant.tasks.task import Progress

AUDIO, LABELS = [sweep(4800, 200, 3000), sweep(3000, 7000, 4000)], [[0], [1]]


@pytest.fixture(params=[*SPEAKER_ENCODERS, "own_encoders:Pooled"])
def task(request, tmp_path):
    settings = [*ECAPA, *XVECTOR, *RESNET, f"model.encoder={request.param}"]
    settings += ["augment.notch_probability=0", "augment.gap_probability=0"]
    preset = request.param if request.param in ("xvector", "resnet") else "ecapa-tiny"
    return StoredModel.load(store(tmp_path / "model", preset, settings)).task


def test_in_training_padding_and_filler_change_nothing(task):
    batch = pad_batch(AUDIO, LABELS, shape=Shape(3, 5200, 1))
    audio = batch.audio.clone()
    audio[0, 4800:], audio[1, 3000:], audio[2] = 0.7, -0.7, torch.rand(5200)
    (_, gradient), (_, other) = (loss_and_gradient(task, each) for each in (batch, replace(batch, audio=audio)))
    assert (gradient - other).norm() <= 1e-5 * gradient.norm() and gradient.norm() > 0


def test_a_row_has_the_embedding_that_it_has_alone_down_to_the_least_length(task):
    rows = [*AUDIO, AUDIO[0][: task.min_samples]]
    for audio, together in zip(rows, predict(task, pad_batch(rows)), strict=True):
        assert together.shape == (task.encoder.output_dim,)
        np.testing.assert_allclose(together, predict(task, pad_batch([audio]))[0], atol=1e-4, equal_nan=False)


def test_training_reads_nothing_back(task):
    run, batch = forward(task), pad_batch(AUDIO, LABELS)
    with Tape() as tape:
        run.loss(batch, Controls.on("cpu", run.draw(Progress(5, 10, 8.0), 0))).total.backward()
    assert tape.calls
