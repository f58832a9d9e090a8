"""Estimating an n-gram language model for a recogniser, from text."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal

from descant.arguments import AnyPath, checked, user_path
from descant.errors import DescantError
from descant.interop.importers.pretrained import imported
from descant.messages import callers_level, messages_at
from descant.storage.checkpoints import find_model
from descant.storage.kinds import NGRAM, note_transcript
from descant.storage.outputs import Outputs

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class EstimatedLm:
    """The result of `estimate_lm`. `lm=` takes it in place of a path."""

    path: Path
    """The ARPA file."""
    units: str
    """Either "words" or "tokens"."""
    counts: list[int]
    """The number of n-grams of each order."""

    def __fspath__(self) -> str:
        return str(self.path)


@checked
def estimate_lm(
    model: AnyPath,
    texts: AnyPath | Sequence[AnyPath],
    *,
    out: AnyPath,
    units: Literal["auto", "words", "tokens"] = "auto",
    order: int | None = None,
    min_count: int = 1,
    overwrite: bool = False,
) -> EstimatedLm:
    """Write a Kneser-Ney n-gram of text files or manifests as an ARPA file, gzipped if `out` ends in .gz.

    The text is normalised as the transcripts of the recogniser `model` are. By default the `units` and the `order` suit
    that model and the text. N-grams of two or more symbols that occur under `min_count` times are left out.
    """
    # Late, so that `train` can still fork its ranks.
    from descant.data.sentences import read_sentences
    from descant.text import kneser_ney
    from descant.text.arpa import MAX_ENTRIES, MAX_ORDER, write_arpa
    from descant.text.ngram_text import NGramText
    from descant.text.reading import load_tokenizer
    from descant.text.units import TABLE_FILE
    from descant.text.vocabulary import Vocabulary

    if units not in ("auto", "words", "tokens"):
        raise DescantError(f"The units {units!r} are unknown.", "Give auto, words or tokens.")
    if not (order is None or (isinstance(order, int) and 1 <= order <= MAX_ORDER)):
        raise DescantError(f"--order {order} is not possible.", f"Give a whole number from 1 to {MAX_ORDER}.")
    if not (isinstance(min_count, int) and min_count >= 1):
        raise DescantError(f"--min-count {min_count} is not possible.", "Give a whole number, 1 or more.")
    paths = [user_path(each) for each in ([texts] if isinstance(texts, str | os.PathLike) else texts)]
    if not paths:
        raise DescantError("There is no text.", "Give at least one text file or manifest.")
    with messages_at(callers_level()):
        folder, target = find_model(imported(user_path(model))), user_path(out)
        if not (folder / TABLE_FILE).exists():
            raise DescantError(f"{model} has no tokens, so it is not a recogniser.", "Give a recogniser.")
        Outputs(overwrite, files=paths, model=folder).check_file(target, NGRAM)
        sources = [read_sentences(path) for path in paths]
        # The start of every file is read first, so that a wrong path does not wait for a long file.
        samples = [next(source) for source in sources]
        text = NGramText(Vocabulary(load_tokenizer(folder)), list(chain(*samples)), units)
        ids, symbols = text.numbered(chain(samples, *sources))
        arpa = kneser_ney.estimate(ids, symbols, order or text.order, min_count, is_closed=text.units == "tokens")
        counts = [len(entries.log_probs) for entries in arpa.orders]
        if sum(counts) > MAX_ENTRIES:
            problem = f"The model would have {sum(counts):,} n-grams, and the limit is {MAX_ENTRIES:,}."
            raise DescantError(problem, "Raise --min-count, or lower --order.")
        write_arpa(target, arpa)
        note_transcript(target)
        logger.info(
            "Wrote a %d-gram over %s, with %s entries, to %s.", len(counts), text.units, f"{sum(counts):,}", target
        )
    return EstimatedLm(target, text.units, counts)
