"""What scored trials leave behind: a scores file and a DET plot (Martin et al., 1997)."""

from pathlib import Path

import numpy as np
import torch

from descant.files import atomic_file
from descant.messages import counted
from descant.scoring.trials import ScoredTrials

PERCENT_TICKS = (0.01, 0.1, 0.5, 2, 5, 10, 20, 40, 60)


def write_scores(path: Path, scored: ScoredTrials) -> None:
    """In Kaldi's form and the trials' order. Tabs separate the fields if a name holds a space."""
    names = scored.trials.names
    separator = "\t" if any(" " in name for name in names) else " "
    with atomic_file(path) as partial, partial.open("w", encoding="utf-8") as file:
        for (enrolment, test), score in zip(scored.trials.pairs.tolist(), scored.scores.tolist(), strict=True):
            print(names[enrolment], names[test], f"{score:.6f}", sep=separator, file=file)


def write_det_plot(path: Path, scored: ScoredTrials) -> None:
    """The path's suffix gives the format."""
    from matplotlib.figure import Figure  # Slow to import, and a scores file does without it.

    tradeoff, figures, ticks = scored.tradeoff, scored.figures, _deviates(np.array(PERCENT_TICKS) / 100)
    figure = Figure(figsize=(5, 5), layout="constrained")
    axes = figure.subplots()
    axes.plot(_deviates(tradeoff.false_alarms), _deviates(tradeoff.misses))
    axes.plot(*_deviates(np.full(2, tradeoff.eer)), "o")
    for axis, label in ((axes.xaxis, "false alarms (%)"), (axes.yaxis, "misses (%)")):
        axis.set_ticks(ticks, [f"{percent:g}" for percent in PERCENT_TICKS])
        axis.set_label_text(label)
    title = f"EER {figures['eer']:.2f}%, minDCF {figures['min_dcf']:.3f}, {counted(figures['trials'], 'trial')}"
    axes.set(xlim=ticks[[0, -1]], ylim=ticks[[0, -1]], aspect=1, title=title)
    axes.grid(alpha=0.25)
    with atomic_file(path) as partial, partial.open("wb") as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)


def _deviates(rates: np.ndarray) -> np.ndarray:
    """On this scale, normally distributed scores give a straight line."""
    return torch.special.ndtri(torch.from_numpy(rates.clip(PERCENT_TICKS[0] / 100, 1 - 1e-6))).numpy()
