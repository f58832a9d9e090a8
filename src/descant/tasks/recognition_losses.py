"""The loss of each of a recogniser's heads, for each row of a batch, without a read from the device."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from descant import rnnt
from descant.controls import Controls
from descant.data.batch import Batch
from descant.features.padding import valid_positions
from descant.features.settings import AugmentSettings
from descant.features.specaugment import spec_augment
from descant.models.attention import AttentionDecoder
from descant.models.recogniser import Recogniser
from descant.models.zipformer.edits import widened
from descant.tasks.recognition_settings import LossSettings
from descant.text.units import BLANK_ID, SOS_EOS_ID


def transducer_losses(
    model: Recogniser, encoded: Tensor, frames: Tensor, batch: Batch, settings: LossSettings, noise: Controls
) -> tuple[Tensor, Tensor]:
    """The simple and the pruned loss of each row."""
    tokens = batch.tokens
    valid = valid_positions(batch.token_lengths + 1, tokens.shape[1] + 1) & (batch.weights[:, None] > 0)
    decoded = model.decoder(functional.pad(tokens, (1, 0), value=BLANK_ID), noise, valid)
    boundary = functional.pad(torch.stack([batch.token_lengths, frames], dim=1), (2, 0))
    simple, (px_grad, py_grad) = rnnt.rnnt_loss_smoothed(
        model.simple_lm_proj(decoded),
        model.simple_am_proj(encoded),
        tokens,
        BLANK_ID,
        lm_only_scale=settings.lm_only_scale,
        am_only_scale=0.0,
        boundary=boundary,
        rnnt_type=settings.lattice,
        reduction="none",
        return_grad=True,
    )
    pruned = rnnt.fused_pruned_loss(
        model.joiner.encoder_proj(encoded),
        model.joiner.decoder_proj(decoded),
        model.joiner.output_linear.weight,
        model.joiner.output_linear.bias,
        tokens,
        rnnt.get_rnnt_prune_ranges(px_grad, py_grad, boundary, settings.prune_range, widen=False),
        BLANK_ID,
        boundary=boundary,
        rnnt_type=settings.lattice,
        reduction="none",
    )
    return simple, pruned


def attention_losses(
    decoder: AttentionDecoder, encoded: Tensor, frames: Tensor, batch: Batch, smoothing: float, own: Tensor | None
) -> Tensor:
    """The cross-entropy of each row's tokens and of its end.

    If the scalar `own` is given and not 0, the decoder reads its own best tokens. Those are found beforehand and
    without gradients, so the pass that is differentiated always has all its tokens at once.
    """
    width = batch.tokens.shape[1]
    memory = decoder.remember(encoded, frames)
    true = batch.tokens.where(valid_positions(batch.token_lengths, width), SOS_EOS_ID)
    read = true if own is None else torch.where(own != 0, decoder.own_tokens(memory, width), true)
    targets = functional.pad(true, (0, 1), value=SOS_EOS_ID)
    losses = smoothed_cross_entropy(decoder.follow(read, memory).logits, targets, smoothing)
    return losses.where(valid_positions(batch.token_lengths + 1, width + 1), 0).sum(1)


def smoothed_cross_entropy(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """Of `logits` (N, U, V), against 1 − `smoothing` on `targets` (N, U) and equal shares on the other classes."""
    classes = logits.shape[-1]
    # torch spreads its share over all classes, the target's included.
    spread = smoothing * classes / (classes - 1)
    flat = widened(logits).flatten(0, 1)
    return functional.cross_entropy(flat, targets.flatten(), reduction="none", label_smoothing=spread).view_as(targets)


def two_views(
    features: Tensor, lengths: Tensor, batch: Batch, augment: AugmentSettings, masking: float, enabled: Tensor
) -> tuple[Tensor, Tensor, Batch]:
    """For CR-CTC (Yao et al., 2024): all rows and then all again, warped alike but masked apart, at half the weight."""
    warp = augment.model_copy(update={"time_masks": 0, "frequency_masks": 0})
    more = {
        "time_masks": round(augment.time_masks * masking),
        "time_mask_share": min(1, augment.time_mask_share * masking),
    }
    features, lengths, tokens, token_lengths, weights = (
        torch.cat([rows, rows])
        for rows in (
            spec_augment(features, lengths, warp, enabled),
            lengths,
            batch.tokens,
            batch.token_lengths,
            batch.weights / 2,
        )
    )
    features = spec_augment(features, lengths, augment.model_copy(update=more | {"time_warp": 0}), enabled)
    return features, lengths, replace(batch, tokens=tokens, token_lengths=token_lengths, weights=weights)


def consistency_losses(log_probs: Tensor, frames: Tensor) -> Tensor:
    """For the rows of `two_views`: the divergence of each from its other view, which gets no gradient from it."""
    other = log_probs.detach().roll(len(log_probs) // 2, 0)
    divergences = functional.kl_div(log_probs, other, reduction="none", log_target=True).sum(-1)
    return divergences.where(valid_positions(frames, log_probs.shape[1]), 0).sum(1)
