"""Writing a module as an ONNX graph, making its int8 twin, and running either."""

import io
import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch
from onnxruntime.capi import onnxruntime_pybind11_state as state
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from descant import __version__

OPSET = 17
FLOAT_SUFFIX, INT8_SUFFIX = ".onnx", ".int8.onnx"
# They have no common base but Exception.
RUNTIME_ERRORS = (state.Fail, state.InvalidArgument, state.InvalidGraph, state.NotImplemented, state.RuntimeException)

Axes = Mapping[int, str]
"""The names of a tensor's free axes, by position."""
ROWS: Axes = {0: "N"}


@dataclass(frozen=True)
class Graph:
    """`function` computes the outputs from the inputs, with the weights of `owner`."""

    owner: nn.Module
    function: Callable[..., Any]
    inputs: Mapping[str, tuple[Tensor, Axes]]
    """In order, each with an example."""
    outputs: Mapping[str, Axes]
    metadata: Mapping[str, object] = field(default_factory=dict)

    def write(self, path: Path) -> None:
        """By tracing, which takes seconds and needs no further package, unlike torch's newer exporter."""
        examples = tuple(example for example, _ in self.inputs.values())
        axes = {name: free for name, (_, free) in self.inputs.items()} | dict(self.outputs)
        traced, buffer = _Traced(self.owner, self.function).eval(), io.BytesIO()
        # The tracer warns of every branch on a size. Whether one of them matters is for the checks to find.
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                traced,
                examples,
                buffer,  # type: ignore[arg-type]
                input_names=list(self.inputs),
                output_names=list(self.outputs),
                dynamic_axes={name: dict(free) for name, free in axes.items()},
                opset_version=OPSET,
                dynamo=False,
            )
            results = traced(*examples)
        model = onnx.load_from_string(buffer.getvalue())
        # sherpa-onnx reads sizes from the outputs' shapes, which the exporter often fails to infer.
        for output, result in zip(model.graph.output, results, strict=True):
            shape = [axes[output.name].get(axis, size) for axis, size in enumerate(result.shape)]
            output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, output.type.tensor_type.elem_type, shape))
        metadata = {"version": 1, "model_author": f"descant {__version__}", **self.metadata}
        onnx.helper.set_model_props(model, {name: str(value) for name, value in metadata.items()})
        onnx.save(model, path)


class _Traced(nn.Module):
    def __init__(self, owner: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.owner, self.function = owner, function

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        with _OlderSpellings():
            results = self.function(*inputs)
        return (results,) if isinstance(results, Tensor) else tuple(results)


class _OlderSpellings(TorchFunctionMode):
    """Rewrites the operations that the exporter lacks, or would tie to the sizes of the example."""

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if func == Tensor.mT.__get__:  # type: ignore[attr-defined]
            return args[0].transpose(-2, -1)
        if func is Tensor.unflatten:
            x, axis, sizes = args
            axis %= x.ndim
            return x.reshape(*x.shape[:axis], *sizes, *x.shape[axis + 1 :])
        return func(*args, **(kwargs or {}))


def write_int8(path: Path) -> None:
    """Beside `path`, with the weights of matrix products in 8 bits. Convolutions stay as they are."""
    from onnxruntime.quantization import quantize_dynamic

    def is_not_advice(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    # The quantiser logs advice through the root logger, and gives that a handler if it has none.
    root, silent = logging.getLogger(), logging.NullHandler()
    root.addHandler(silent)
    root.addFilter(is_not_advice)
    try:
        # Without `reduce_range` the sums saturate on x86 processors that lack VNNI, which made the error tenfold.
        source, target = onnx.load(path), path.with_suffix(INT8_SUFFIX)
        quantize_dynamic(source, target, op_types_to_quantize=["MatMul", "LSTM"], per_channel=True, reduce_range=True)
    finally:
        root.removeFilter(is_not_advice)
        root.removeHandler(silent)


class Runner:
    """A graph in onnxruntime, called by position as sherpa-onnx calls it."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        self._session = onnxruntime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])
        self.inputs = self._session.get_inputs()
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        feed = {slot.name: tensor.numpy() for slot, tensor in zip(self.inputs, inputs, strict=True)}
        return [torch.from_numpy(output) for output in self._session.run(None, feed)]
