"""Transducer and CTC losses. `import descant.rnnt as k2` (or `as fast_rnnt`) replaces those libraries' losses.

Shapes: B utterances, T frames, S tokens, V classes, J joiner width, R the prune range. `symbols` is (B, S), and
`boundary` (B, 4) holds (first s, first t, S_b, T_b) for each utterance; None means the whole tensors.
Method: Kuang et al., "Pruned RNN-T for fast, memory-efficient ASR training", 2022.
"""

import torch

from descant.kernels.backend import check_inputs
from descant.rnnt.ctc import ctc_loss
from descant.rnnt.fused import fused_exact_loss, fused_pruned_loss
from descant.rnnt.joint import get_rnnt_logprobs_joint, get_rnnt_logprobs_pruned, rnnt_loss, rnnt_loss_pruned
from descant.rnnt.pruning import do_rnnt_pruning, get_rnnt_prune_ranges
from descant.rnnt.recursion import joint_mutual_information_recursion, mutual_information_recursion
from descant.rnnt.simple import get_rnnt_logprobs, get_rnnt_logprobs_smoothed, rnnt_loss_simple, rnnt_loss_smoothed

__all__ = [
    "check_inputs",
    "ctc_loss",
    "do_rnnt_pruning",
    "fused_exact_loss",
    "fused_pruned_loss",
    "get_rnnt_logprobs",
    "get_rnnt_logprobs_joint",
    "get_rnnt_logprobs_pruned",
    "get_rnnt_logprobs_smoothed",
    "get_rnnt_prune_ranges",
    "joint_mutual_information_recursion",
    "mutual_information_recursion",
    "rnnt_loss",
    "rnnt_loss_pruned",
    "rnnt_loss_simple",
    "rnnt_loss_smoothed",
    "with_cuda",
]


def with_cuda() -> bool:
    """Whether CUDA tensors can be used."""
    return torch.cuda.is_available()
