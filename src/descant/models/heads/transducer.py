"""The pruned transducer (Kuang et al., 2022): a stateless predictor (Ghodsi et al., 2020) or an LSTM, and a joiner."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from descant import rnnt
from descant.controls import Controls
from descant.data.batch import Batch
from descant.errors import DescantError
from descant.features.padding import valid_positions
from descant.kernels.agreement import KernelCheck
from descant.kernels.loss_checks import LossChecks
from descant.models.heads.base import Head, HeadContext, Terms
from descant.models.heads.lstm_predictor import LstmPredictor
from descant.models.layers.blocks import with_initial_scale
from descant.models.layers.edits import Regularisers
from descant.search.hypothesis import Hypothesis
from descant.search.scorers import Scorers
from descant.search.settings import SearchSettings
from descant.search.streaming import TransducerStream
from descant.search.token_model import State
from descant.search.transducer import beam_search, greedy_search
from descant.text.units import BLANK_ID

GROUP_WIDTH = 4
NO_TOKEN = -1
MOST_SURPRISE = 15.0


class StatelessPredictor(nn.Module):
    """Sums up the last `context_size` tokens. A search starts from the context (-1, ..., -1, blank)."""

    def __init__(self, vocab_size: int, dim: int, context_size: int, edits: Regularisers) -> None:
        super().__init__()
        self.context_size = self.start_length = context_size
        self.embedding = nn.Embedding(vocab_size, dim)
        self.conv = None
        if context_size > 1:
            self.conv = nn.Conv1d(dim, dim, context_size, groups=dim // GROUP_WIDTH, bias=False)
        self.balance_embedded = edits.balancer((0, 1), (0.5, 1), rate=0.05)
        self.balance_output = edits.balancer((0, 1), (0.5, 1), rate=0.05)

    def forward(self, tokens: Tensor, controls: Controls | None = None, valid: Tensor | None = None) -> Tensor:
        """Tokens (N, U), the blank first, to (N, U, D). Gradient edits use the positions that are `valid` (N, U)."""
        valid = torch.ones_like(tokens, dtype=torch.bool) if valid is None else valid.bool()
        x = self._embed(tokens)
        if self.balance_embedded is not None:
            x = self.balance_embedded(x, controls, valid)
        if self.conv is None:
            return x
        history = functional.pad(x, (0, 0, self.context_size - 1, 0))
        x = _convolve([history[:, age : age + x.shape[1]] for age in range(self.context_size)], self.conv.weight)
        return x if self.balance_output is None else self.balance_output(x, controls, valid)

    def start(self, rows: int, width: int) -> State:
        contexts = torch.full((rows, width, self.context_size), NO_TOKEN, device=self.embedding.weight.device)
        contexts[..., -1].fill_(BLANK_ID)
        return [contexts]

    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        tokens = tokens[..., None]
        contexts = torch.where(tokens == BLANK_ID, state[0], torch.cat([state[0][..., 1:], tokens], -1))
        return self.summarise(contexts), [contexts]

    def summarise(self, contexts: Tensor) -> Tensor:
        """Contexts (..., context_size), oldest token first and -1 where there is none yet, to (..., D)."""
        embedded = list(self._embed(contexts).unbind(-2))
        return embedded[0] if self.conv is None else _convolve(embedded, self.conv.weight)

    def _embed(self, tokens: Tensor) -> Tensor:
        return self.embedding(tokens.clamp(min=0)) * (tokens != NO_TOKEN)[..., None]


def _convolve(taps: list[Tensor], weight: Tensor) -> Tensor:
    """The grouped convolution and its ReLU, from one input (..., D) per tap of weight (D, GROUP_WIDTH, taps)."""
    groups = (-1, GROUP_WIDTH)
    windows = torch.stack(taps, dim=-1).unflatten(-2, groups)
    return torch.einsum("...gic,goic->...go", windows, weight.unflatten(0, groups)).flatten(-2).relu()


class Joiner(nn.Module):
    """Callers apply the two projections themselves, once per frame and token, before pairing them."""

    def __init__(self, encoder_dim: int, decoder_dim: int, dim: int, vocab_size: int) -> None:
        super().__init__()
        self.encoder_proj = with_initial_scale(nn.Linear(encoder_dim, dim), 0.25)
        self.decoder_proj = with_initial_scale(nn.Linear(decoder_dim, dim), 0.25)
        self.output_linear = nn.Linear(dim, vocab_size)

    def forward(self, projected_encoder: Tensor, projected_decoder: Tensor) -> Tensor:
        """Two tensors (..., J) that broadcast, to logits (..., V)."""
        return self.output_linear((projected_encoder + projected_decoder).tanh_())


class TransducerHead(Head):
    vocabulary_tensors = ("decoder.embedding.", "joiner.output_linear.", "simple_")
    own_settings = (
        "model.predictor",
        "model.decoder_dim",
        "model.joiner_dim",
        "model.context_size",
        "loss.lattice",
        "loss.prune_range",
        "loss.lm_only_scale",
        "search.blank_penalty",
    )
    draws = 2

    def __init__(self, context: HeadContext) -> None:
        super().__init__(context)
        sizes, dim, classes = context.model, context.input_dim, context.vocab_size
        self._decoder = (
            LstmPredictor(classes, sizes.decoder_dim)
            if sizes.predictor == "lstm"
            else StatelessPredictor(classes, sizes.decoder_dim, sizes.context_size, context.edits)
        )
        self.joiner = Joiner(dim, sizes.decoder_dim, sizes.joiner_dim, classes)
        self._simple_am = with_initial_scale(nn.Linear(dim, classes), 0.25)
        self._simple_lm = with_initial_scale(nn.Linear(sizes.decoder_dim, classes), 0.25)
        self.parts = {
            "decoder": self._decoder,
            "joiner": self.joiner,
            "simple_am_proj": self._simple_am,
            "simple_lm_proj": self._simple_lm,
        }

    @property
    def predictor(self) -> StatelessPredictor:
        """For an export, whose decoder is given the latest tokens and no state."""
        if not isinstance(self._decoder, StatelessPredictor):
            raise DescantError(
                "A transducer with model.predictor=lstm cannot be exported, since sherpa-onnx keeps no state for it.",
                "Export its CTC head with --head ctc."
                if self.context.loss.ctc
                else "Train with model.predictor=stateless, or with loss.ctc above 0 and export with --head ctc.",
            )
        return self._decoder

    def kernel_checks(self, device: torch.device, dtype: torch.dtype) -> list[KernelCheck]:
        context, loss = self.context, self.context.loss
        sizes = context.vocab_size, context.model.joiner_dim, loss.prune_range
        return LossChecks(device, dtype, *sizes, modified=loss.lattice == "modified").transducer()

    def fits(self, frames: np.ndarray, tokens: np.ndarray, repeats: np.ndarray) -> np.ndarray:
        # The kept positions must overlap from one frame to the next, or no path leads through.
        loss = self.context.loss
        return tokens <= frames * (loss.prune_range - 1 if loss.lattice == "regular" else 1)

    def draw(self, step: int, total_steps: int, rng: np.random.Generator) -> list[float]:
        """The weights of the simple and of the pruned loss."""
        loss = self.context.loss
        warmed = loss.warmed(step)
        return [loss.transducer * (1 - 0.5 * warmed), loss.transducer * (0.1 + 0.9 * warmed)]

    def losses(self, encoded: Tensor, frames: Tensor, batch: Batch, controls: Controls, drawn: Controls) -> Terms:
        settings, tokens = self.context.loss, batch.tokens
        valid = valid_positions(batch.token_lengths + 1, tokens.shape[1] + 1) & (batch.weights[:, None] > 0)
        decoded = self._decoder(functional.pad(tokens, (1, 0), value=BLANK_ID), controls, valid)
        boundary = functional.pad(torch.stack([batch.token_lengths, frames], dim=1), (2, 0))
        simple, (px_grad, py_grad) = rnnt.rnnt_loss_smoothed(
            self._simple_lm(decoded),
            self._simple_am(encoded),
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
            self.joiner.encoder_proj(encoded),
            self.joiner.decoder_proj(decoded),
            self.joiner.output_linear.weight,
            self.joiner.output_linear.bias,
            tokens,
            rnnt.get_rnnt_prune_ranges(px_grad, py_grad, boundary, settings.prune_range, widen=False),
            BLANK_ID,
            boundary=boundary,
            rnnt_type=settings.lattice,
            reduction="none",
        )
        return {"simple": (drawn.value(0), simple), "pruned": (drawn.value(1), pruned)}

    def search(self, encoded: Tensor, frames: Tensor, settings: SearchSettings, scorers: Scorers) -> list[Hypothesis]:
        penalty, whole_beam = settings.blank_penalty, settings.nbest is not None
        if settings.method == "greedy" and not (scorers or whole_beam):
            return greedy_search(self._decoder, self.joiner, encoded, frames, penalty)
        return beam_search(self._decoder, self.joiner, encoded, frames, settings.width, penalty, scorers, whole_beam)

    @torch.no_grad()
    def surprises(self, phrases: Sequence[Sequence[int]]) -> list[list[float]]:
        """The smoothed simple loss trains its projection of the predictor as a language model."""
        rows = [torch.tensor([BLANK_ID, *tokens]) for tokens in phrases]
        tokens = pad_sequence(rows, True, BLANK_ID).to(self._simple_lm.weight.device)
        logits = self._simple_lm(self._decoder(tokens[:, :-1])).float()
        logits[..., BLANK_ID] = -torch.inf
        found = functional.cross_entropy(logits.mT, tokens[:, 1:], reduction="none").clamp(max=MOST_SURPRISE)
        return [row[: len(phrase)] for row, phrase in zip(found.tolist(), phrases, strict=True)]

    def stream(self, settings: SearchSettings, scorers: Scorers) -> TransducerStream:
        return TransducerStream(self._decoder, self.joiner, settings.width, settings.blank_penalty, scorers)
