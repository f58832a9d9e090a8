"""The whole model: sizes, padding, filler rows, precision and fitness for CUDA graphs."""

import numpy as np
import pytest
import torch
from bare_recogniser import bare_recogniser
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from zipformer_reference import SMALL, batch, controls_with_all_edits, relative_error, small_model, train_once

from descant.controls import Controls
from descant.errors import DescantError
from descant.models.layers.edits import Balancer, Whiten
from descant.models.settings import ModelSettings

PRESETS = {
    "S": {
        "layers": (2,) * 6,
        "dims": (192, 256, 256, 256, 256, 256),
        "feedforward_dims": (512, 768, 768, 768, 768, 768),
        "unmasked_dims": (192,) * 6,
    },
    "M": {},
    "L": {
        "layers": (2, 2, 4, 5, 4, 2),
        "dims": (192, 256, 512, 768, 512, 256),
        "feedforward_dims": (512, 768, 1536, 2048, 1536, 768),
        "unmasked_dims": (192, 192, 256, 320, 256, 192),
    },
}


@pytest.fixture(scope="module")
def model():
    return small_model()


@pytest.mark.parametrize(
    ("preset", "heads", "count"),
    [
        ("S", {}, 23_285_615),
        ("M", {}, 65_549_011),
        ("L", {}, 148_439_574),
        ("M", {"ctc": True}, 65_805_511),
        ("M", {"ctc": True, "transducer": False}, 64_250_603),
    ],
)
def test_parameter_counts(preset, heads, count):
    with torch.device("meta"):
        model = bare_recogniser(ModelSettings(**PRESETS[preset]), feature_dim=80, vocab_size=500, **heads)
    assert sum(tensor.numel() for tensor in model.state_dict().values()) == count


@pytest.mark.parametrize(
    ("switches", "counts"), [({}, [231, 178]), ({"balancers": False}, [0, 178]), ({"whiten": False}, [231, 0])]
)
def test_edit_sites_of_the_medium_model(switches, counts):
    with torch.device("meta"):
        model = bare_recogniser(ModelSettings(**switches), feature_dim=80, vocab_size=500)
    assert len(model.state_dict()) == 743
    assert [sum(isinstance(module, kind) for module in model.modules()) for kind in (Balancer, Whiten)] == counts


def test_layers_of_a_stack_start_as_separate_copies():
    first, second = (
        bare_recogniser(ModelSettings(**SMALL), feature_dim=20, vocab_size=5).encoder.encoders[1].encoder.layers
    )
    for one, other in zip(first.parameters(), second.parameters(), strict=True):
        assert torch.equal(one, other)
        assert one.data_ptr() != other.data_ptr()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layers": (1, 1)}, "layers has 2 entries"),
        ({"value_head_dim": (3,)}, "value_head_dim has 1 entry"),
        ({"kernels": (7, 4, 3)}, "must be odd"),
        ({"unmasked_dims": (12, 21, 12)}, "must not exceed"),
        ({"heads": (2, 0, 2)}, "greater than or equal to 1"),
        ({"downsampling": ()}, "at least 1 item"),
        ({"pos_dim": 7}, "multiple of 2"),
        ({"decoder_dim": 10}, "multiple of 4"),
    ],
)
def test_bad_settings_are_refused(change, message):
    with pytest.raises(ValidationError, match=message):
        ModelSettings(**SMALL | change)


def test_bad_arguments_are_explained(model):
    with pytest.raises(ValidationError, match="nothing to learn"):
        bare_recogniser(model.settings, feature_dim=20, vocab_size=5, transducer=False)
    with pytest.raises(DescantError, match="only 6 bins"):
        bare_recogniser(model.settings, feature_dim=6, vocab_size=5)
    with pytest.raises(DescantError, match=r"rows, frames, 20"):
        model.encode(torch.zeros(2, 20, 30), torch.tensor([30, 30]))


@pytest.mark.parametrize("bins", [7, 10, 13, 41])
def test_any_number_of_bins(model, bins):
    model = bare_recogniser(model.settings, feature_dim=bins, vocab_size=5)
    assert model.encode(torch.randn(1, 17, bins), torch.tensor([17]))[0].shape == (1, 3, 20)


def test_output_lengths(model):
    frames = np.arange(60)
    expected = (((frames - 7) // 2 + 1) // 2).tolist()
    assert model.whole_encoder.output_frames(frames).tolist() == expected
    assert model.whole_encoder.output_frames(torch.from_numpy(frames)).tolist() == expected
    assert [model.whole_encoder.output_frames(count) for count in range(60)] == expected


@given(st.lists(st.integers(0, 70), min_size=1, max_size=3), st.integers(0, 9))
def test_a_row_is_encoded_as_it_is_alone(model, lengths, spare):
    features, lengths = batch(lengths, max(lengths) + spare, padding=torch.nan)
    with torch.no_grad():
        together, out_lengths = model.encode(features, lengths)
        assert together.isfinite().all()
        for row, length in enumerate(lengths):
            alone, _ = model.encode(features[row, None, :length], length[None])
            assert out_lengths[row] == (alone.shape[1] if length >= 9 else 0)
            kept = out_lengths[row]
            torch.testing.assert_close(together[row, :kept], alone[0, :kept], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("clock", [0, 30000])
def test_what_padding_holds_changes_no_bit_of_training(model, clock):
    controls = controls_with_all_edits(model, clock, noise=True)
    zeros, nans = (train_once(model, *batch([50, 37, 9, 4], 53, fill), controls) for fill in (0.0, torch.nan))
    torch.testing.assert_close(nans, zeros, atol=0, rtol=0)


def test_more_padding_and_filler_rows_leave_the_gradients_alone():
    model = small_model().double()
    with torch.no_grad():
        model.encoder.encoders[0].layers[0].self_attn_weights.in_proj.weight *= 3  # wakes the score penalty
    controls = controls_with_all_edits(model, 2000, noise=False)
    features, lengths = batch([50, 37, 22], 50)
    expected = train_once(model, features.double(), lengths, controls)
    features, lengths = batch([50, 37, 22, 61, 0], 67, padding=1e3)
    actual = train_once(model, features.double(), lengths, controls, torch.tensor([1.0, 1, 1, 0, 0]))
    torch.testing.assert_close(actual, expected, atol=1e-8, rtol=1e-8)


def test_a_row_that_is_too_short_counts_as_filler(model):
    controls = controls_with_all_edits(model, 2000, noise=False)
    grads = []
    for lengths in ([40, 31], [40, 31, 8]):
        encoded, _ = model.encode(*batch(lengths, 40), controls)
        grads.append(torch.autograd.grad(encoded[:2, :6].sum(), model.encoder_embed.out.weight))
    torch.testing.assert_close(*grads, atol=1e-3, rtol=1e-3)


def test_a_batch_of_filler_has_no_gradient(model):
    controls = controls_with_all_edits(model, 0, noise=True)
    _, grads = train_once(model, *batch([30, 20], 30), controls, torch.zeros(2))
    assert not any(grad.any() for grad in grads.values())


def test_the_number_of_draws_does_not_depend_on_the_data(model):
    controls, states = controls_with_all_edits(model, 0, noise=True), []
    for lengths in ([40, 40], [23, 5]):
        train_once(model, *batch(lengths, 40), controls)
        states.append(torch.get_rng_state())
    assert torch.equal(*states)


def test_inference_draws_nothing(model):
    features, lengths = batch([30], 30)
    before = torch.get_rng_state()
    model.train().heads["ctc"].log_probs(model.encode(features, lengths)[0])
    assert torch.equal(torch.get_rng_state(), before)


class HostTensorsForbidden(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, kwargs, result)) if isinstance(leaf, torch.Tensor)]
        assert all(tensor.is_meta for tensor in tensors), op
        return result


@pytest.mark.parametrize("branch", [0, 1])
def test_training_neither_reads_from_the_device_nor_copies_to_it(branch):
    model = small_model(layers=(1, 1, 1)).to("meta")
    values = controls_with_all_edits(model, 0, noise=True).host
    layer = model.encoder.encoders[0].layers[0]
    values[[layer.self_attn_weights.skip_positions.slot, layer.nonlin_attention.attend_evenly.slot]] = branch
    controls = Controls.on("meta", values)
    features, lengths, weights = (tensor.to("meta") for tensor in (*batch([30, 20], 30), torch.ones(2)))
    with HostTensorsForbidden():
        _, grads = train_once(model, features, lengths, controls, weights)
    assert grads["encoder_embed.conv.0.weight"].shape == (3, 1, 3, 3)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 0.1), (torch.float16, 0.02)])
def test_autocast_stays_close_to_float32(device, dtype, tolerance):
    model = small_model().to(device)
    features, lengths = (tensor.to(device) for tensor in batch([50, 37], 50))
    controls = controls_with_all_edits(model, 30000, noise=True, device=device)
    _, expected = train_once(model, features, lengths, controls)
    with torch.autocast(device, dtype):
        _, grads = train_once(model, features, lengths, controls)
        assert model.heads["ctc"].log_probs(model.encode(features, lengths)[0]).dtype == torch.float32
    assert 0 < relative_error(grads, expected) < tolerance


@pytest.mark.gpu
def test_cuda_is_repeatable_and_agrees_with_the_cpu(monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    model, (features, lengths) = small_model(), batch([50, 37], 50)
    _, expected = train_once(model, features, lengths, controls_with_all_edits(model, 2000, noise=False))
    arguments = features.cuda(), lengths.cuda(), controls_with_all_edits(model, 2000, noise=False, device="cuda")
    torch.use_deterministic_algorithms(True)
    try:
        first, second = (train_once(model.cuda(), *arguments)[1] for _ in range(2))
    finally:
        torch.use_deterministic_algorithms(False)
    assert relative_error(first, second) == 0
    assert relative_error(first, expected) < 0.02  # cuDNN convolves in TF32


@pytest.mark.parametrize("context_size", [1, 2, 4])
def test_decoder_steps_follow_the_whole_sequence(context_size):
    decoder = small_model(context_size=context_size).decoder
    tokens = torch.tensor([[0, 3, 9, 4, 4, 10], [0, 1, 2, 7, 0, 5]])
    expected = decoder.embedding(tokens)
    if context_size > 1:
        expected = decoder.conv(functional.pad(expected.mT, (context_size - 1, 0))).mT.relu()
    contexts = functional.pad(tokens, (context_size - 1, 0), value=-1).unfold(1, context_size, 1)
    torch.testing.assert_close(decoder(tokens), expected)
    torch.testing.assert_close(decoder.summarise(contexts), expected)
    torch.testing.assert_close(decoder.summarise(contexts[0, 0]), expected[0, 0])
