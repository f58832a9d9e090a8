"""A recogniser's graphs. Names, shapes and metadata are those of icefall's Zipformer, whatever the encoder."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from descant.errors import DescantError
from descant.interop.onnx.graphs import ROWS, Axes, Graph
from descant.models.zipformer.front_end import MIN_FRAMES
from descant.models.zipformer.settings import NO_LIMIT
from descant.models.zipformer.streaming import StreamingEncoder
from descant.tasks.recognition import Recognition
from descant.text.units import BLANK_ID

EXAMPLE_FRAMES = (101, 67)
# sherpa-onnx makes the front end's first state itself, in the published model's size.
STATE_CHANNELS, STATE_BINS = 128, 19

Projection = Callable[[Tensor], Tensor]


def streams(task: Recognition) -> bool:
    return task.settings.model.causal and task.model.encoder.chunks.frames != NO_LIMIT


def recogniser_graphs(task: Recognition) -> dict[str, Graph]:
    """By file name, for the head that the task decodes with."""
    model, encoder = task.model, _streaming_encoder if streams(task) else _offline_encoder
    if task.settings.head == "attention":
        raise DescantError(
            "The attention head cannot be exported, since sherpa-onnx has no search for it.",
            "Export this model's CTC head with --head ctc." if model.has_ctc else "Train with loss.ctc above 0 too.",
        )
    if task.settings.head == "ctc":
        return {"model": encoder(task, model.ctc_log_probs, "log_probs")}
    return {
        "encoder": encoder(task, model.joiner.encoder_proj, "encoder_out"),
        "decoder": _decoder(task),
        "joiner": _joiner(task),
    }


def _offline_encoder(task: Recognition, project: Projection, output: str) -> Graph:
    def encode(features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        # The model pads audio that is too short in a branch, which a trace does not keep.
        missing = (MIN_FRAMES - lengths.max()).clamp(min=0)
        encoded, frames = task.model.encode(functional.pad(features, (0, 0, 0, missing)), lengths)  # type: ignore[arg-type]
        return project(encoded), frames

    features = torch.zeros(len(EXAMPLE_FRAMES), max(EXAMPLE_FRAMES), task.settings.features.mel_bins)
    is_ctc = task.settings.head == "ctc"
    return Graph(
        task.model,
        encode,
        {"x": (features, {0: "N", 1: "T"}), "x_lens": (torch.tensor(EXAMPLE_FRAMES), ROWS)},
        {output: {0: "N", 1: "T_out"}, "log_probs_len" if is_ctc else "encoder_out_lens": ROWS},
        {"model_type": "zipformer2_ctc" if is_ctc else "zipformer2"},
    )


def _streaming_encoder(task: Recognition, project: Projection, output: str) -> Graph:
    step = StreamingEncoder(task.model.encoder_embed, task.model.encoder)
    states, single = step.initial_states(2), step.initial_states(1)
    _, channels, _, bins = states["embed_states"].shape
    if channels > STATE_CHANNELS or (task.settings.head == "ctc" and bins != STATE_BINS):
        raise DescantError(
            f"sherpa-onnx streams only front ends of up to {STATE_CHANNELS} channels, and CTC only with 80 mel bins.",
            "Export it as an offline model, with --chunk-frames -1.",
        )

    def widened(state: Tensor) -> Tensor:
        return functional.pad(state, (0, 0, 0, 0, 0, STATE_CHANNELS - channels))

    def encode(features: Tensor, *old: Tensor) -> tuple[Tensor, ...]:
        encoded, *new = step(features, *old[:-2], old[-2][:, :channels], old[-1])
        return project(encoded), *new[:-2], widened(new[-2]), new[-1]

    axes = {name: _row_axis(single[name], state) for name, state in states.items()}
    states["embed_states"] = widened(states["embed_states"])
    features = torch.zeros(2, step.window_frames, task.settings.features.mel_bins)
    return Graph(
        task.model,
        encode,
        {"x": (features, ROWS)} | {name: (state, axes[name]) for name, state in states.items()},
        {output: ROWS} | {f"new_{name}": free for name, free in axes.items()},
        {"model_type": "zipformer2", "T": step.window_frames, "decode_chunk_len": step.hop_frames}
        | _stack_sizes(task, step.chunks.left_frames),
    )


def _row_axis(one_row: Tensor, two_rows: Tensor) -> Axes:
    return {axis: "N" for axis, size in enumerate(one_row.shape) if size != two_rows.shape[axis]}


def _stack_sizes(task: Recognition, left_frames: int) -> dict[str, str]:
    stacks = task.settings.model.stacks
    sizes = {
        "num_encoder_layers": [stack.layers for stack in stacks],
        "encoder_dims": [stack.dim for stack in stacks],
        "cnn_module_kernels": [stack.kernel for stack in stacks],
        "left_context_len": [left_frames // stack.downsampling for stack in stacks],
        "query_head_dims": [stack.query_head_dim for stack in stacks],
        "value_head_dims": [stack.value_head_dim for stack in stacks],
        "num_heads": [stack.heads for stack in stacks],
    }
    return {name: ",".join(map(str, values)) for name, values in sizes.items()}


def _decoder(task: Recognition) -> Graph:
    model, size = task.model, task.model.decoder.context_size
    return Graph(
        model,
        lambda contexts: model.joiner.decoder_proj(model.decoder.step(contexts)),
        {"y": (torch.zeros(2, size, dtype=torch.int64), ROWS)},
        {"decoder_out": ROWS},
        {"vocab_size": model.vocab_size, "context_size": size},
    )


def blank_penalties(task: Recognition) -> Tensor:
    """(V,), to subtract from the joiner's logits."""
    return task.settings.search.blank_penalty * (torch.arange(task.model.vocab_size) == BLANK_ID)


def _joiner(task: Recognition) -> Graph:
    """With the model's blank penalty, so that a caller need not know it."""
    joiner, dim, penalties = task.model.joiner, task.settings.model.joiner_dim, blank_penalties(task)

    def join(encoded: Tensor, decoded: Tensor) -> Tensor:
        # With three axes the product is a MatMul, which can be quantised.
        return joiner(encoded[:, None], decoded[:, None])[:, 0] - penalties

    inputs = {name: (torch.zeros(2, dim), ROWS) for name in ("encoder_out", "decoder_out")}
    return Graph(joiner, join, inputs, {"logit": ROWS}, {"joiner_dim": dim})
