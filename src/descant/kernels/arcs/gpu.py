# mypy: allow-untyped-defs
import torch
import triton
import triton.language as tl
from torch import Tensor

from descant.kernels import arcs
from descant.kernels.gpu_tools import NEVER, alignment, kernel, locate_nodes, log_add, log_sum_exp, or_nan, row_tile

HAT, AS_GIVEN = tl.constexpr(arcs.HAT), tl.constexpr(arcs.AS_GIVEN)


@kernel
def _read_arcs(
    logits, symbols, ranges, boundary, px, py, norm, first_frame, count, tokens, frames, rows, width, classes, blank,
    MODE: tl.constexpr, ALIGN: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    dtype: tl.constexpr = px.dtype.element_ty
    width = width // ALIGN * ALIGN
    node = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    b, t, r, s, has_token, has_blank = locate_nodes(node, ranges, boundary, first_frame, count, tokens, frames, rows)
    row = logits + node * width
    symbol = tl.load(symbols + b * tokens + s, mask=has_token, other=0)
    known = (symbol >= 0) & (symbol < classes)
    token = or_nan(tl.load(row + symbol, mask=has_token & known, other=0).to(dtype), known)
    stay = tl.load(row + blank, mask=has_blank, other=0).to(dtype)
    if MODE == AS_GIVEN:
        shift = tl.zeros_like(stay)
    elif MODE == HAT:
        shift = log_sum_exp(row, has_blank, width, blank, dtype, COLUMNS)
        token, stay = token - shift - log_add(stay, 0.0, dtype), -log_add(-stay, 0.0, dtype)
    else:
        shift = log_sum_exp(row, has_blank, width, None, dtype, COLUMNS)
        token, stay = token - shift, stay - shift
    at = (b * rows + r) * frames + t
    tl.store(px + at, tl.where(has_token, token, NEVER), mask=node < count)
    tl.store(py + at, tl.where(has_blank, stay, NEVER), mask=node < count)
    tl.store(norm + at, shift, mask=node < count)


@kernel
def _write_gradients(
    logits, symbols, ranges, boundary, norm, px_grad, py_grad, grad, first_frame, count, tokens, frames, rows, width,
    blank, MODE: tl.constexpr, ALIGN: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    dtype: tl.constexpr = norm.dtype.element_ty
    width = width // ALIGN * ALIGN
    node = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    b, t, r, s, has_token, has_blank = locate_nodes(node, ranges, boundary, first_frame, count, tokens, frames, rows)
    at = (b * rows + r) * frames + t
    shift = tl.load(norm + at, mask=has_blank, other=0)
    token, stay = tl.load(px_grad + at, mask=has_token, other=0), tl.load(py_grad + at, mask=has_blank, other=0)
    symbol = tl.load(symbols + b * tokens + s, mask=has_token, other=0).to(tl.int32)
    weight = token + stay
    if MODE == HAT:
        stay -= weight / (1 + tl.exp(-tl.load(logits + node * width + blank, mask=has_blank, other=0).to(dtype)))
        weight = token
        tl.debug_barrier()  # `grad` may be `logits`, and another thread writes the blank's column.
    for first in range(0, width, COLUMNS):
        v = first + tl.arange(0, COLUMNS)[None, :]
        result = tl.where(v == symbol, token, 0) + tl.where(v == blank, stay, 0)
        if MODE != AS_GIVEN:
            values = tl.load(logits + node * width + v, mask=has_blank & (v < width), other=NEVER).to(dtype)
            if MODE == HAT:
                values = tl.where(v == blank, NEVER, values)
            result -= weight * tl.exp(values - shift)
        tl.store(grad + node * width + v, result, mask=(node < count) & (v < width))


def read_arcs(
    logits: Tensor, first_frame: int, classes: int, indices: tuple, outputs: tuple[Tensor, ...], blank: int, mode: int
) -> None:
    """Fill in `outputs` for the nodes of `logits` (N, width), whose columns from `classes` on must be -inf."""
    (count, width), tile = logits.shape, row_tile(logits.shape[1])
    _, rows, frames = outputs[0].shape
    sizes = first_frame, count, indices[0].shape[1], frames, rows, width, classes
    _read_arcs[(triton.cdiv(count, tile["ROWS"]),)](
        logits, *indices, *outputs, *sizes, blank, mode, alignment(width), **tile
    )


def write_gradients(
    logits: Tensor, grad: Tensor, first_frame: int, indices: tuple, saved: tuple[Tensor, ...], blank: int, mode: int
) -> None:
    """Write the gradient of `logits` (N, width) to `grad`, which may be the same tensor."""
    (count, width), tile = logits.shape, row_tile(logits.shape[1])
    _, rows, frames = saved[0].shape
    sizes = first_frame, count, indices[0].shape[1], frames, rows, width
    _write_gradients[(triton.cdiv(count, tile["ROWS"]),)](
        logits, *indices, *saved, grad, *sizes, blank, mode, alignment(width), **tile
    )


def logit_arcs(
    logits: Tensor, symbols: Tensor, ranges: Tensor | None, boundary: Tensor, blank: int, mode: int
) -> tuple[Tensor, ...]:
    batch, frames, rows, classes = logits.shape
    outputs = arcs.empty_arcs(batch, rows, frames, logits)
    read_arcs(logits.flatten(0, 2), 0, classes, (symbols, ranges, boundary), outputs, blank, mode)
    return outputs


def logit_arcs_backward(
    logits: Tensor, symbols: Tensor, ranges: Tensor | None, boundary: Tensor, blank: int, mode: int, *saved: Tensor
) -> Tensor:
    grad = torch.empty_like(logits)
    write_gradients(logits.flatten(0, 2), grad, 0, (symbols, ranges, boundary), saved, blank, mode)
    return grad
