"""The older Zipformer's settings, noise and kernels."""

import numpy as np
import pytest
import torch
from bare_recogniser import bare_recogniser
from graph_support import Tape
from rnnt_support import running_on
from zipformer_reference import batch, relative_error, train_once

from descant import recipes
from descant.controls import Controls, value_at
from descant.errors import DescantError
from descant.kernels import zipformer as fused
from descant.models.encoders.zipformer.kernel_cases import TOLERANCES
from descant.models.encoders.zipformer1.kernel_cases import OlderKernelCases, kernel_sizes
from descant.models.encoders.zipformer1.noise import Clamp, Omission, layer_skip_rate
from descant.models.encoders.zipformer1.resampling import Downsample
from descant.models.encoders.zipformer1.settings import Zipformer1Settings
from descant.models.layers.edits import GradientEdit, ScorePenalty
from descant.models.layers.frames import Frames
from descant.models.layers.noise import Noise
from descant.models.layers.speed import Kernel, with_speed
from descant.models.settings import ModelSettings
from descant.settings import unused_settings
from descant.training.recipe import Recipe
from descant.training.startup.kernel_choice import Alone, find_faults

SMALL = {
    "downsampling": (1, 4, 2),
    "layers": (1, 1, 1),
    "dims": (12, 16, 16),
    "unmasked_dims": (8, 12, 12),
    "attention_dims": (8, 12, 8),
    "feedforward_dims": (16, 24, 20),
    "heads": (2, 3, 1),
    "kernels": (7, 5, 3),
    "front_channels": (3, 4, 8),
    "chunk_frames": (4, 8, -1),
    "left_chunks": 1,
    "dropout": 0,
}
ONE_LAYER = {name: value[:1] for name, value in SMALL.items() if name.endswith(("dims", "heads", "ing", "ers"))}


def small_model(causal=False, **changes):
    torch.manual_seed(0)
    settings = ModelSettings(
        encoder="zipformer1", zipformer1=SMALL | changes, causal=causal, decoder_dim=12, joiner_dim=10
    )
    model = bare_recogniser(settings, feature_dim=20, vocab_size=11, ctc=True)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    return model


def controls_with(model, *firing, edits=(), clock=5000, seed=0):
    """Of the noise only the modules in `firing` act, and of the edits only those of these types."""
    values = model.control_table.draw(clock, np.random.default_rng(seed))
    for module in model.modules():
        if isinstance(module, GradientEdit):
            values[module.coin] = isinstance(module, edits)
        elif isinstance(module, Noise):
            values[module.slot] = module in firing
    return Controls.on("cpu", values)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("heads=8", "heads has 1 entry"),
        ("kernels=31,31,30,31,31", "must be odd; see entry 3"),
        ("dims=384,384,320,384,384", "must not fall"),
        ("dims=384,384,384,384,385", "must be even"),
        ("unmasked_dims=256,256,256,256,512", "must not exceed"),
        ("attention_dims=200,192,192,192,192", "twice the heads"),
        ("dims=384,512,512,512,512 model.zipformer1.downsampling=1,1,2,2,2", "grow only where"),
        ("left_chunks=0", "positive number of chunks"),
    ],
)
def test_sizes_that_cannot_be_built_are_refused(setting, cause):
    with pytest.raises(DescantError, match=cause):
        Recipe.check(recipes.resolve("zipformer1", f"model.zipformer1.{setting}".split()), "the test")


@pytest.mark.parametrize("causal", [False, True])
def test_causal_is_in_use_and_the_chunks_only_with_it(causal):
    unused = unused_settings(ModelSettings(encoder="zipformer1", causal=causal))
    assert "causal" not in unused and ("zipformer1.left_chunks" in unused) != causal
    assert "model.zipformer1.chunk_frames" in unused["chunk_frames"]


def test_layers_join_in_at_the_published_steps():
    # The second of the four layers in the second of five stacks: from 1500 to 1667.
    rate = layer_skip_rate(1, 1, Zipformer1Settings())
    expected = {0: 0, 1: 0.5, 1500: 0.5, 1600: 0.473, 1668: 0.05, 10**6: 0.05}
    assert {clock: value_at(rate, clock) for clock in expected} == pytest.approx(expected)


def test_without_noise_training_computes_what_inference_does_and_dropout_is_noise():
    inputs = batch([60, 41], 60)
    for dropout in 0, 0.1:
        model = small_model(dropout=dropout)
        trained, inferred = (model.encode(*inputs, controls)[0] for controls in (controls_with(model), None))
        assert torch.allclose(trained, inferred, atol=1e-5) == (dropout == 0)


@pytest.mark.parametrize(
    ("omitted", "silenced"),
    [
        ("encoders.0.layers.0.omit_pooling", "encoders.0.layers.0.pooling."),
        ("encoders.0.layers.0.omit_attention", "encoders.0.layers.0.self_attn."),
        ("encoders.0.layers.0.omit_conv1", "encoders.0.layers.0.conv_module1."),
        ("encoders.0.layers.0.omit_conv2", "encoders.0.layers.0.conv_module2."),
        ("encoders.0.layers.0.omit_layer", "encoders.0.layers.0."),
        ("skip_modules.2.omit", "skip_modules.2."),
    ],
)
def test_exactly_what_is_omitted_gets_no_gradient(omitted, silenced):
    model = small_model()
    _, grads = train_once(model, *batch([60, 41], 60), controls_with(model, model.encoder.get_submodule(omitted)))
    grads = {name.removeprefix("encoder."): grad for name, grad in grads.items() if name.startswith("encoder.")}
    assert [name for name in grads if not grads[name].any()] == [name for name in grads if name.startswith(silenced)]


@torch.no_grad()
def scalars_set_to(model, **values):
    for name, parameter in model.named_parameters():
        if (kind := name.rpartition(".")[2]) in values:
            parameter.fill_(values[kind])
    return model


def test_a_clamp_changes_the_value_that_is_read_and_stops_its_gradient():
    model, inputs = scalars_set_to(small_model(), bypass_scale=0.1, weight1=0.9, eps=-5), batch([60, 41], 60)
    clamps = [each for each in model.modules() if isinstance(each, Clamp)]
    loss, grads = train_once(model, *inputs, controls_with(model, *clamps, clock=10000))
    assert not any(grad.any() for grad in grads.values() if grad.ndim == 0)
    within = scalars_set_to(small_model(), bypass_scale=0.5, weight1=0.75, eps=-3)
    torch.testing.assert_close(loss, train_once(within, *inputs, controls_with(within))[0])


def test_the_same_runs_of_frames_lose_their_upper_channels_in_all_stacks():
    model, masked = small_model(), []
    for stack in model.encoder.encoders:
        getattr(stack, "encoder", stack).register_forward_hook(lambda _, inputs, output: masked.append(output == 0))
    controls = controls_with(model)
    controls.host[model.encoder.drop_runs.slot] = 0.5
    model.encode(*batch([135, 135], 135), controls)
    runs = masked[1][..., -1]
    assert 0.2 < runs.float().mean() < 0.8 and not torch.equal(*runs)
    for zeros, frames_in_a_run, unmasked in zip(masked, (4, 1, 2), SMALL["unmasked_dims"], strict=True):
        upper = torch.arange(zeros.shape[2]) >= unmasked
        assert torch.equal(zeros, runs.repeat_interleave(frames_in_a_run, 1)[..., None] & upper)


def test_large_scores_of_a_downsampling_are_pulled_back():
    down, x = Downsample(2, 2, 2), torch.tensor([[[12.0, 1], [9, 1], [-11, 3], [50, 50]]])
    down.query.data = torch.tensor([1.0, 0])
    frames = Frames(torch.tensor([3]), 4, torch.tensor([True]), Controls.on("cpu", np.zeros(1)))
    (0 * down(x, frames)[0].sum()).backward()
    # The third frame counts twice, since it stands in for the padding.
    torch.testing.assert_close(down.query.grad, 1e-4 * (x[0, 0] - 2 * x[0, 2]), atol=0, rtol=1e-6)


@pytest.mark.parametrize("causal", [False, True])
def test_with_every_edit_firing_padding_and_filler_change_no_gradient(causal):
    model = small_model(causal)
    controls = controls_with(model, edits=GradientEdit, seed=2)
    _, expected = train_once(model, *batch([60, 41], 60), controls)
    _, found = train_once(model, *batch([60, 41, 70], 77, torch.nan), controls, torch.tensor([1.0, 1, 0]))
    _, unedited = train_once(model, *batch([60, 41], 60), controls_with(model, seed=2))
    assert relative_error(found, expected) < 1e-5 < 1e-3 < relative_error(unedited, expected)


def test_one_recording_follows_other_coins_clocks_and_chunks():
    """Whiten and the score penalty need their Triton kernels for that."""
    model, inputs = small_model(causal=True, whiten=False), batch([60, 41], 60)
    noisy = [each for each in model.modules() if isinstance(each, Clamp | Omission)][::3]
    first, second = controls_with(model, seed=2), controls_with(model, *noisy, edits=GradientEdit, clock=0, seed=1)
    asked = [each.coin for each in model.modules() if isinstance(each, ScorePenalty)]
    second.host[asked] = 0
    assert first.host[model.encoder.draw_chunks.slot] != second.host[model.encoder.draw_chunks.slot]

    class Captured(Controls):
        def fires(self, slot):
            assert slot in asked or slot in {each.never.slot for each in model.modules() if hasattr(each, "never")}
            return False

    with Tape() as tape:
        loss, grads = train_once(model, *inputs, Captured(None, first.device))
    first.device.copy_(second.device)
    tape.replay()
    expected_loss, expected = train_once(model, *inputs, second)
    torch.testing.assert_close(loss, expected_loss)
    assert relative_error(grads, expected) < 1e-5


@pytest.mark.parametrize("causal", [False, True])
def test_the_cpus_kernels_pass_their_checks_and_train_as_the_plain_versions(causal):
    model, inputs = small_model(causal), batch([60, 41], 60)
    checks = model.whole_encoder.kernel_checks(torch.device("cpu"), torch.float32)
    assert [check.name for check in checks] == ["zipformer.attention", "zipformer.depthwise"]
    assert find_faults(checks, Alone(torch.device("cpu")), "Rank 0") == {}
    controls = controls_with(model, seed=2)
    found = train_once(model, *inputs, with_speed(controls, frozenset(OlderKernelCases.in_numba)))
    assert relative_error(found[1], train_once(model, *inputs, controls)[1]) < 1e-5


@pytest.mark.parametrize("causal", [False, True])
def test_tritons_kernels_train_as_the_plain_versions(causal):
    with running_on("triton") as device, torch.backends.cudnn.flags(enabled=False):
        model = small_model(causal, **ONE_LAYER, kernels=3, chunk_frames=2).to(device)
        inputs = [each.to(device) for each in batch([19, 13], 19)]
        controls = Controls.on(device, controls_with(model, edits=() if causal else GradientEdit).host)
        fused = with_speed(controls, frozenset(OlderKernelCases.in_triton))
        expected, found = (train_once(model, *inputs, each) for each in (controls, fused))
    assert fused.host is None
    tolerance = 1e-4 if device.type == "cpu" else 2e-3
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)


def test_the_start_up_check_of_whiten_passes_in_triton_and_sees_the_edit(monkeypatch):
    sizes = kernel_sizes(Zipformer1Settings(**SMALL | ONE_LAYER | {"kernels": 3}), causal=False)
    cases, tolerance = OlderKernelCases(sizes, (9, 4), width=6), TOLERANCES[torch.float32]
    with running_on("triton") as device:
        assert max(cases.error(case, device, torch.float32) for case in cases.of(Kernel.EDITS)) < tolerance
        monkeypatch.setattr(fused.whiten, "whiten", lambda *_, **__: None)
        assert min(cases.error(case, device, torch.float32) for case in cases.of(Kernel.EDITS)) > 10 * tolerance
