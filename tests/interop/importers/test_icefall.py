"""Importing icefall's checkpoints, and what the imported models compute."""

from pathlib import Path

import pytest
import torch
from bare_recogniser import bare_recogniser
from zipformer_reference import CAUSAL, SMALL, reference_json, reference_tensors, small_model

from descant import recipes
from descant.errors import DescantError
from descant.interop.importers import icefall
from descant.interop.importers.base import Source
from descant.interop.importers.icefall_sizes import Sizes
from descant.interop.importers.importing import import_checkpoint
from descant.models.encoders.zipformer.chunks import Chunks
from descant.models.encoders.zipformer.streaming import StreamingEncoder
from descant.storage.model_folder import StoredModel
from descant.training.recipe import Recipe

HEADS = {"model": {"heads": SMALL["heads"]}}


@pytest.fixture
def convert(tmp_path_factory):
    def through_files(checkpoint, overrides=HEADS, tokens=None):
        folder, stored = map(tmp_path_factory.mktemp, ["icefall", "model"])
        torch.save(checkpoint, folder / "checkpoint.pt")
        import_checkpoint(folder / "checkpoint.pt", stored, tokens, overrides)
        return StoredModel.load(stored)

    return through_files


def epoch_checkpoint(shared, kind):
    config, weights = reference_json(shared, f"{kind}.config"), reference_tensors(shared, f"{kind}.weights")
    options = {name: ",".join(map(str, value)) if isinstance(value, list) else value for name, value in config.items()}
    wrapped = {f"module.{name}": tensor for name, tensor in weights.items()}
    return {"model": wrapped, "optimizer": {"state": {0: torch.ones(2)}}, "exp_dir": Path("exp"), **options}


def assert_matches(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def assert_rows_match(model, shared, kind, prefix=""):
    inputs, outputs = reference_tensors(shared, "inputs"), reference_tensors(shared, f"{kind}.outputs")
    with torch.no_grad():
        encoded, lengths = model.encode(inputs["features"], inputs["feature_lens"])
    assert_matches(encoded[0], outputs[f"{prefix}encoder_out"][0])
    if not prefix.startswith("chunk"):
        for row, length in enumerate(lengths):
            assert_matches(encoded[row, :length], outputs[f"{prefix}alone{row}"])


@pytest.mark.parametrize("kind", ["offline", "causal"])
def test_a_training_checkpoint_needs_no_settings(shared, convert, kind):
    model = convert(epoch_checkpoint(shared, kind), {})
    assert_rows_match(model.task.model, shared, kind)
    assert list(model.settings.model.unmasked_dims) == reference_json(shared, f"{kind}.config")["encoder_unmasked_dim"]


def test_an_exported_causal_model_matches_at_every_chunk_size(shared, convert):
    queries = reference_json(shared, "causal.config")["query_head_dim"]
    overrides = {"model": {"query_head_dim": queries}, "search": {"left_frames": 32}}
    model = convert({"model": reference_tensors(shared, "causal.weights")}, overrides).task.model
    assert_rows_match(model, shared, "causal")
    others = {"full": (-1, -1), "chunk8_all_left": (8, -1), "chunk32_left80": (32, 80), "chunk128_left64": (128, 64)}
    for name, sizes in others.items():
        model.encoder.chunks = Chunks.rounded(*sizes)
        assert_rows_match(model, shared, "causal", f"{name}.")


@torch.no_grad()
def test_streaming_outputs_and_states_match(shared, convert):
    model = convert(epoch_checkpoint(shared, "causal"), {}).task.model
    features, outputs = reference_tensors(shared, "inputs")["features"][:2], reference_tensors(shared, "causal.outputs")
    step = StreamingEncoder(model.encoder_embed, model.encoder)
    names, states = zip(*step.initial_states(2).items(), strict=True)
    chunks = []
    for window in features.unfold(1, step.window_frames, step.hop_frames).mT.unbind(1):
        encoded, *states = step(window, *states)
        chunks.append(encoded)
    found = {f"stream.state.{name}": state for name, state in zip(names, states, strict=True)}
    expected = {name: value for name, value in outputs.items() if name.startswith("stream.")}
    assert_matches(found | {"stream.encoder_out": torch.cat(chunks, 1)}, expected)


@pytest.mark.parametrize(
    ("changes", "dropped", "heads"),
    [
        ({"context_size": 3}, (), ["transducer", "ctc"]),
        ({"context_size": 1}, ("ctc_output",), ["transducer"]),
        (CAUSAL, ("decoder", "joiner", "simple"), ["ctc"]),
    ],
)
def test_sizes_and_heads_follow_from_the_tensors(convert, changes, dropped, heads):
    source = small_model(**changes)
    state = {name: tensor.half() for name, tensor in source.state_dict().items() if not name.startswith(dropped)}
    model = convert({"model": state, "num_heads": "2,3,2", "encoder_unmasked_dim": "12,13,12", "chunk_size": "6"}, {})
    assert model.settings.loss.heads == heads and model.settings.model.stacks == source.settings.stacks
    torch.testing.assert_close(dict(model.task.model.state_dict()), state, check_dtype=False, atol=0, rtol=0)


@pytest.mark.parametrize(("widths", "warns"), [((32, 12, 4), False), ((32, 5, 3), True), ((16, 12, 4), True)])
def test_heads_are_guessed_from_the_published_widths(convert, caplog, widths, warns):
    source = small_model(**dict(zip(["query_head_dim", "value_head_dim", "pos_head_dim"], widths, strict=True)))
    assert convert(source.state_dict(), {}).settings.model.heads == SMALL["heads"]
    assert ("Assuming model.heads=[2,3,2]" in caplog.text) == warns


def test_unmasked_widths_that_are_not_recorded_are_the_published_ones():
    for size in "sml":
        published = Recipe.check(recipes.resolve(f"zipformer-{size}"), "the test").task.model
        with torch.device("meta"):
            tensors = bare_recogniser(published, feature_dim=80, vocab_size=500).state_dict()
        assert Sizes(tensors, {}, {}).settings()["model"]["unmasked_dims"] == list(published.unmasked_dims)


@pytest.mark.parametrize(("recorded", "weight"), [(0.1, 0.1), (None, 0.2), ("much", 0.2), (float("nan"), 0.2)])
def test_a_ctc_head_beside_a_transducer_keeps_its_recorded_weight(convert, recorded, weight):
    assert convert({"model": small_model().state_dict(), "ctc_loss_scale": recorded}).settings.loss.ctc == weight


def test_what_is_left_out_or_absent_is_named(convert, caplog):
    state = {name: tensor for name, tensor in small_model().state_dict().items() if not name.startswith("simple_")}
    convert({"model": state | {"attention_decoder.decoder.embed.weight": torch.ones(2)}})
    assert "Left out attention_decoder" in caplog.text and "lacks simple_am_proj, simple_lm_proj" in caplog.text


def test_tokens_keep_their_ids_and_must_be_as_many_as_the_outputs(convert, tmp_path):
    pieces, tokens = ["<blk>", "<sos/eos>", "<unk>", "▁THE", "▁", *"ABCDEF", "#0", "#1"], tmp_path / "tokens.txt"
    tokens.write_text("".join(f"{piece} {number}\n" for number, piece in enumerate(pieces)), "utf-8")
    checkpoint = {"model": small_model().state_dict()}
    assert convert(checkpoint, tokens=tokens).task.tokenizer.decode([3, 4, 6, 9, 8]) == "THE BED"
    tokens.write_text("".join(f"{piece} {number}\n" for number, piece in enumerate(pieces[:9])), "utf-8")
    with pytest.raises(DescantError, match=r"has 9 tokens.*trained with 11"):
        convert(checkpoint, tokens=tokens)
    with pytest.raises(DescantError, match="--tokens"):
        convert(checkpoint).task.tokenizer.decode([3])


@pytest.mark.parametrize(
    ("changes", "overrides", "cause"),
    [
        ({}, {}, r"does not say how many attention heads(.|\n)*model.heads="),
        ({}, {"model": {"heads": [2, 5, 2]}}, r"heads do not fit: \[2, 5, 2\]"),
        ({}, {"model": {"heads": [2, 3]}}, "has 3 stacks"),
        ({}, {"model": HEADS["model"] | {"joiner_dim": 8}}, r"joiner.encoder_proj.weight is shaped \(10, 20\), not"),
        ({}, HEADS | {"modle": {"dims": 1}}, "not a setting"),
        ({"encoder.encoders.0.layers.0.adapter.weight": torch.ones(1)}, HEADS, "adapter.weight is not a tensor"),
        ({"joiner.output_linear.bias": torch.full((11,), torch.nan)}, HEADS, "does not hold finite"),
        ({"joiner.output_linear.bias": None}, HEADS, "output_linear.bias is missing"),
        ({"encoder_embed.out.weight": None}, HEADS, "out.weight is missing"),
        ({"decoder.conv.weight": torch.ones(3)}, HEADS, r"conv.weight is shaped \(3,\)"),
    ],
)
def test_what_does_not_fit_is_refused(convert, changes, overrides, cause):
    with pytest.raises(DescantError, match=cause):
        convert({"model": small_model().state_dict() | changes}, overrides)


def test_icefalls_other_encoders_are_refused_by_name(convert):
    layer = "encoder.encoder.layers.0"
    names = "encoder.encoder_embed.conv.0.weight", f"{layer}.self_attn.in_proj.weight", "joiner.output_linear.weight"
    with pytest.raises(DescantError, match="Conformer"):
        convert({"model": dict.fromkeys(names, torch.ones(2, 2))})


def test_other_toolkits_are_not_recognised():
    for name in "blocks.0.conv.conv.weight", "encoder.encoders.0.self_attn.linear_q.weight", 7:
        assert not icefall.recognises(Source(Path("other.pt"), {name: torch.ones(1)}))
