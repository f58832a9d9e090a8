"""One Zipformer layer, with its feed-forward and convolution modules."""

import torch
from torch import Tensor, nn

from descant.controls import Schedule
from descant.models.zipformer.attention import AttentionWeights, NonlinAttention, SelfAttention
from descant.models.zipformer.blocks import DROPOUT_RATE, BiasNorm, Bypass, with_initial_scale
from descant.models.zipformer.depthwise import depthwise_conv
from descant.models.zipformer.edits import Balancer, Regularisers, Site
from descant.models.zipformer.frames import Frames
from descant.models.zipformer.noise import Drop, add_scaled, scaled
from descant.models.zipformer.settings import StackShape
from descant.models.zipformer.swoosh import swoosh_left, swoosh_right

MIXING_DROP_RATE = ((0, 0.2), (4000, 0.05), (16000, 0))
FEED_FORWARD_DROP_RATE = ((0, 0.1), (4000, 0.01), (50000, 0))


class FeedForward(nn.Module):
    def __init__(self, dim: int, hidden: int, edits: Regularisers, output_balancer: Balancer | None = None) -> None:
        super().__init__()
        self.in_proj = nn.Linear(dim, hidden)
        self.out_proj = with_initial_scale(nn.Linear(hidden, dim), 0.1)
        self.dropout = Drop(edits.table, DROPOUT_RATE, rescale=True)
        self.edit_hidden = Site(edits.balancer((0.3, 1), (0.75, 5)))
        self.edit_output = Site(edits.whiten(7.5, 15), output_balancer)

    def forward(self, x: Tensor, frames: Frames) -> Tensor:
        hidden = swoosh_left(self.edit_hidden(self.in_proj(x), frames))
        hidden = scaled(hidden, self.dropout.draw(frames.controls, len(x), 1, hidden.shape[2]))
        return self.edit_output(self.out_proj(hidden), frames)


class Convolution(nn.Module):
    def __init__(self, dim: int, kernel: int, edits: Regularisers) -> None:
        super().__init__()
        self.in_proj = nn.Linear(dim, 2 * dim)
        self.depthwise_conv = nn.Conv1d(dim, dim, kernel, padding=kernel // 2, groups=dim)
        self.out_proj = with_initial_scale(nn.Linear(dim, dim), 0.05)
        self.edit_gate = Site(edits.balancer((((0, 0.05), (8000, 0.025)), 1), (1.5, ((0, 5), (8000, 10)))))
        self.edit_convolved = Site(
            edits.balancer((((0, 0.1), (8000, 0.05)), 1), (((0, 0.2), (20000, 0.5)), 10)), edits.whiten(7.5, 15)
        )

    def forward(self, x: Tensor, frames: Frames) -> Tensor:
        values, gate = self.in_proj(x).chunk(2, dim=-1)
        x = scaled(values * self.edit_gate(gate, frames).sigmoid(), frames.valid[..., None])
        x = depthwise_conv(x[:, :, None], self.depthwise_conv.weight[..., None], self.depthwise_conv.bias).squeeze(2)
        return self.out_proj(swoosh_right(self.edit_convolved(x, frames)))


class Layer(nn.Module):
    """Computes attention weights once, and uses them three times between feed-forward and convolution modules."""

    def __init__(self, shape: StackShape, skip_rate: Schedule, edits: Regularisers) -> None:
        super().__init__()
        dim, hidden, table = shape.dim, shape.feedforward_dim, edits.table

        def output_balancer(smallest: float, largest: float) -> Balancer | None:
            return edits.balancer((0.3, 0.7), (((0, 0), (4000, smallest)), largest), rate=0.05)

        self.bypass_scale = nn.Parameter(torch.full((dim,), 0.5))  # unused, but part of icefall's checkpoints
        self.self_attn_weights = AttentionWeights(shape, edits)
        self.feed_forward1 = FeedForward(dim, 3 * hidden // 4, edits)
        self.nonlin_attention = NonlinAttention(dim, edits)
        self.self_attn1 = SelfAttention(shape, edits)
        self.conv_module1 = Convolution(dim, shape.kernel, edits)
        self.feed_forward2 = FeedForward(dim, hidden, edits, output_balancer(0.1, 2))
        self.bypass_mid = Bypass(dim, table)
        self.self_attn2 = SelfAttention(shape, edits)
        self.conv_module2 = Convolution(dim, shape.kernel, edits)
        self.feed_forward3 = FeedForward(dim, 5 * hidden // 4, edits, output_balancer(0.2, 4))
        self.norm = BiasNorm(dim, table)
        self.bypass = Bypass(dim, table)

        self.drop_mixing = Drop(table, MIXING_DROP_RATE)
        self.drop_feed_forward = Drop(table, FEED_FORWARD_DROP_RATE)
        self.drop_layer = Drop(table, skip_rate)
        self.edit_sum = Site(edits.balancer((0.45, 0.55), (0.2, 4)))
        self.edit_output = Site(edits.balancer((0.45, 0.55), (0.1, 4)), edits.whiten(4, 12))

    def forward(self, source: Tensor, positions: Tensor, frames: Frames) -> Tensor:
        """source (N, T, D); positions (2T − 1, P)."""
        controls = frames.controls

        def rows_kept(drop: Drop) -> Tensor | None:
            return drop.draw(controls, len(source), 1, 1)

        weights = self.self_attn_weights(source, positions, frames)
        attending = rows_kept(self.drop_mixing)
        x = source + self.feed_forward1(source, frames)
        x = add_scaled(x, self.nonlin_attention(x, weights, frames), attending)
        x = add_scaled(x, self.self_attn1(x, weights, frames), attending)
        x = add_scaled(x, self.conv_module1(x, frames), rows_kept(self.drop_mixing))
        x = add_scaled(x, self.feed_forward2(x, frames), rows_kept(self.drop_feed_forward))
        x = self.bypass_mid(source, x, controls)
        x = add_scaled(x, self.self_attn2(x, weights, frames), attending)
        x = add_scaled(x, self.conv_module2(x, frames), rows_kept(self.drop_mixing))
        x = add_scaled(x, self.feed_forward3(x, frames), rows_kept(self.drop_feed_forward))
        x = self.norm(self.edit_sum(x, frames), controls)
        return self.edit_output(self.bypass(source, x, controls, rows_kept(self.drop_layer)), frames)
