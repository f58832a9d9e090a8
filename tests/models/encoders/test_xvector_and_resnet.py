"""SpeechBrain's x-vector and ResNet: their reference values and sizes, and the life of a model of each preset."""

import json

import numpy as np
import pytest
import torch
from runs import Job
from safetensors.torch import load_file
from sherpa_support import embed
from small_recognisers import loss_and_gradient, sweep
from torch.nn import functional
from untrained import ECAPA, RESNET, XVECTOR, command, store

import descant
from descant import recipes
from descant.data.batch import pad_batch
from descant.errors import DescantError
from descant.interop.onnx.graphs import Runner
from descant.models.heads.softmax import PlainSoftmax
from descant.scoring.similarity import unit
from descant.storage.model_folder import StoredModel
from descant.training.recipe import Recipe

SMALL = {"xvector": XVECTOR, "resnet": RESNET}
SOUNDS = [sweep(21037, 200, 3000), sweep(6411, 2500, 400), sweep(13333, 5000, 99)]
each_preset = pytest.mark.parametrize("preset", SMALL)


def reference_of(shared, preset):
    """The state dict, the features and their embeddings."""
    tensors = load_file(shared / "reference" / "more-models" / f"{preset}.safetensors")
    weights = {name.removeprefix("weights."): each for name, each in tensors.items() if name.startswith("weights.")}
    return weights, tensors["features"], tensors["embedding"]


def import_weights(weights, folder, *overrides):
    torch.save(weights, folder / "embedding_model.ckpt")
    return descant.load(descant.import_checkpoint(folder, overrides, out=folder / "model"))


@pytest.mark.parametrize(("preset", "tolerance"), [("xvector", 3e-4), ("resnet", 1e-4)])
def test_an_imported_network_gives_speechbrains_embeddings_whatever_the_padding(shared, tmp_path, preset, tolerance):
    weights, features, expected = reference_of(shared, preset)
    task = import_weights(weights, tmp_path, f"features.mel_bins={features.shape[2]}").task
    lengths = torch.full((2,), features.shape[1])
    for padding in 0, 1, 12:
        found = task.encoder.embed(functional.pad(features, (0, 0, 0, padding), value=7), lengths, None)
        torch.testing.assert_close(found, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize(
    ("preset", "lost", "message"),
    [
        ("xvector", "blocks.16.w.weight", "x-vector lacks the linear layer output"),
        ("xvector", "blocks.6.conv.weight", "does not fit SpeechBrain's x-vector"),
        ("resnet", "layer4.0.conv1.weight", "ResNet lacks the convolution stages.3.0.conv1"),
        ("resnet", "layer1.1.se.fc.0.bias", "does not fit SpeechBrain's ResNet"),
    ],
)
def test_an_incomplete_checkpoint_is_refused(shared, tmp_path, preset, lost, message):
    weights = reference_of(shared, preset)[0]
    del weights[lost]
    with pytest.raises(DescantError, match=message):
        import_weights(weights, tmp_path)
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(("preset", "parameters", "tensors"), [("xvector", 4_211_604, 37), ("resnet", 15_438_336, 361)])
def test_a_preset_has_the_published_size(preset, parameters, tensors):
    settings = Recipe.check(recipes.resolve(preset), "the test").task
    network = settings.model.build_encoder(settings.features).network
    assert (sum(each.numel() for each in network.parameters()), len(network.state_dict())) == (parameters, tensors)


def test_the_plain_classifier_is_the_published_stack_over_the_real_rows():
    torch.manual_seed(0)
    classifier, embeddings, labels = PlainSoftmax(6, 4), torch.randn(5, 6), torch.tensor([0, 3, 1, 1, 2])
    logits, losses = classifier(embeddings, labels, torch.tensor([1.0, 1, 1, 1, 0]), torch.tensor(0.2), 30)
    x = embeddings[:4]
    for weight, bias in classifier.hidden.parameters(), (classifier.output_weight, classifier.output_bias):
        x = functional.batch_norm(functional.leaky_relu(x), None, None, training=True)
        x = functional.linear(x, weight, bias)
    torch.testing.assert_close(logits[:4], x)
    torch.testing.assert_close(losses[:4], functional.cross_entropy(x, labels[:4], reduction="none"))


@each_preset
def test_bf16_and_a_silent_row_give_a_finite_gradient(preset, tmp_path):
    task = StoredModel.load(store(tmp_path / "model", preset, SMALL[preset])).task
    batch = pad_batch([SOUNDS[1], SOUNDS[2][:4000], np.zeros(3000, np.float32)], [[0], [1], [0]])
    (wide, _), (half, gradient) = (loss_and_gradient(task, batch, precision) for precision in ("fp32", "bf16"))
    assert gradient.isfinite().all() and gradient.any()
    assert half.total.item() == pytest.approx(wide.total.item(), rel=0.2)


@each_preset
def test_a_preset_learns_and_has_the_same_bytes_after_a_pause_on_two_processes(preset, tones, tmp_path, capsys):
    settings = [*SMALL[preset], "batch.crop_seconds=0.3", "batch.seconds=1.8", "batch.per_step=2", "optimiser.lr=0.01"]
    settings += ["augment.speeds=1.0", "train.max_steps=16", "train.exact=true", "train.log_every=1"]
    settings += ["features.remove_mean=overall"]  # A steady tone is all mean.
    whole, paused = (
        Job(preset, tones / "train.jsonl", tmp_path / name, tones / "dev.jsonl", settings) for name in "ab"
    )
    whole.run(1)
    paused.run(2, "train.stop_at=9")
    paused.run(1)
    assert paused.weights == whole.weights
    losses = list(whole.logged("loss").values())
    assert np.mean(losses[-4:]) < losses[0] / 2
    same, other = (
        json.loads(command(capsys, "verify", whole.out, tones / "dev-0.wav", tones / name, "--json").out)["score"]
        for name in ("dev-3.wav", "dev-1.wav")
    )
    assert same > other


def test_an_imported_xvector_is_fine_tuned_with_a_new_plain_classifier(shared, tones, tmp_path):
    imported = import_weights(reference_of(shared, "xvector")[0], tmp_path)
    settings = ["train.max_steps=1", "batch.crop_seconds=0.3", "batch.seconds=1.8", "batch.per_step=1", "loss.scale=9"]
    job = Job("xvector", tones / "train.jsonl", tmp_path / "run", settings=settings)
    messages = job.run(1, "--init", imported.folder)
    assert "Kept 37 tensors" in messages and "loss.scale has no effect" in messages
    assert descant.load(job.out).task.model.classifier.output_weight.shape[1] == 12


def test_fine_tuning_keeps_the_network_and_classifier_of_the_model_under_any_preset():
    for stored, sizes, preset in ("ecapa", ECAPA, "xvector"), ("xvector", XVECTOR, "resnet"):
        first = Recipe.check(recipes.resolve(stored, sizes), "the test")
        tuned = Recipe.check(recipes.resolve(preset, init=first.values()), "the test")
        assert (tuned.task.model, tuned.task.features) == (first.task.model, first.task.features)


@each_preset
@pytest.mark.parametrize("features", [[], ["features.filterbank=kaldi", "features.mel_bins=80"]], ids=["own", "kaldi"])
def test_an_export_runs_in_sherpa(preset, features, tmp_path):
    model = descant.load(store(tmp_path / "model", preset, [*SMALL[preset], *features]))
    out = model.export(tmp_path / "exported")[0].parent
    ours, theirs = np.stack([model.embed(sound) for sound in SOUNDS]), embed(out / "model.onnx", SOUNDS)
    if not features:
        assert (unit(theirs - theirs.mean(0)) @ unit(ours - ours.mean(0)).T).argmax(1).tolist() == [0, 1, 2]
        exact = Runner(out / "waveform.onnx")
        theirs = torch.cat([exact(torch.from_numpy(sound)[None])[0] for sound in SOUNDS]).numpy()
    np.testing.assert_allclose(theirs, ours, atol=0.01 * ours.std(0).max())
