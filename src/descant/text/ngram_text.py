"""Text as the symbols of an n-gram: words or tokens, whichever suits the recogniser and the text."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from descant.errors import DescantError
from descant.messages import list_some
from descant.text.kneser_ney import END_ID, SPECIAL_SYMBOLS, START_ID, UNKNOWN_ID
from descant.text.normalise import is_unspaced
from descant.text.units import SPECIAL_PIECES
from descant.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

MAX_SYMBOLS = 200_000_000
WORD_ORDER = 3
# Words suit a model that spells with at least this many tokens a word, unless too many words are new or carry signs.
SPELLING_TOKENS = 2.5
MOST_NEW_WORDS, MOST_PUNCTUATED = 0.1, 0.01
# Prose has more capitals than this.
ONE_CASE = 0.99

_MARKS = re.compile("|".join(SPECIAL_SYMBOLS), re.IGNORECASE)


class NGramText:
    """The `sample` of sentences decides the units, if those are `auto`, and the order that spans about three words."""

    def __init__(self, vocabulary: Vocabulary, sample: Sequence[str], units: str) -> None:
        self._vocabulary = vocabulary
        sentences = self._transcripts(sample)
        words = Counter(word for sentence in sentences for word in sentence.split())
        self._check_written(words)
        tokens_per_word = sum(map(len, vocabulary.tokenizer.encode_batch(sentences))) / words.total()
        unspaced = sum(count for word, count in words.items() if is_unspaced(word)) > words.total() / 2
        in_one_case = max(sum(words[word] for word in filter(test, words)) for test in (str.isupper, str.islower))
        # Tokens would make a model that writes both cases imitate the text. Words match in any case.
        lacks_case = vocabulary.case is None and in_one_case >= ONE_CASE * words.total()
        if lacks_case and units == "tokens":
            logger.warning("The text has one letter case and the recogniser has two, so --units words will do better.")
        if units == "auto":
            new = sum(count == 1 for count in words.values()) / words.total()
            punctuated = sum(count for word, count in words.items() if word[-1] in ".,?!") / words.total()
            suits = tokens_per_word >= SPELLING_TOKENS and new <= MOST_NEW_WORDS and punctuated <= MOST_PUNCTUATED
            units = "words" if (suits or lacks_case) and not unspaced else "tokens"
        self.units = units
        self.order = WORD_ORDER if units == "words" else 4 if unspaced else min(6, round(2 + tokens_per_word))

    def numbered(self, chunks: Iterable[Sequence[str]]) -> tuple[np.ndarray, pa.Array]:
        """All sentences, each from START_ID to END_ID, and the symbol of each number."""
        tokenizer = self._vocabulary.tokenizer
        number_of = {symbol: number for number, symbol in enumerate(SPECIAL_SYMBOLS)}
        if self.units == "tokens":
            of_token = [
                UNKNOWN_ID
                if piece in (*SPECIAL_PIECES, *SPECIAL_SYMBOLS)
                else number_of.setdefault(piece, len(number_of))
                for piece in tokenizer.pieces
            ]
        parts, total = [], 0
        for sentences in map(self._transcripts, chunks):
            if self.units == "tokens":
                rows = ([of_token[token] for token in tokens] for tokens in tokenizer.encode_batch(sentences))
            else:
                rows = ([number_of.setdefault(word, len(number_of)) for word in each.split()] for each in sentences)
            parts.append(np.fromiter(chain.from_iterable((START_ID, *row, END_ID) for row in rows), np.int32))
            if (total := total + len(parts[-1])) > MAX_SYMBOLS:
                raise DescantError(
                    f"The text has over {MAX_SYMBOLS:,} {self.units}, which is the limit.",
                    "Give less text, or make the ARPA file with KenLM, which counts on disk.",
                )
        return np.concatenate(parts), pa.array(list(number_of), pa.string())

    def _transcripts(self, sentences: Sequence[str]) -> list[str]:
        return list(filter(None, (self._vocabulary.as_transcript(_MARKS.sub(" ", each)) for each in sentences)))

    def _check_written(self, words: Counter[str]) -> None:
        if not words:
            raise DescantError("The text has no words once it is normalised.", "Give a sentence on each line.")
        lost = [word for word, _ in words.most_common() if not self._vocabulary.writes(word)]
        fraction = sum(map(words.__getitem__, lost)) / words.total()
        problem = (
            f"The recogniser has no tokens for {fraction:.1%} of the words at the start of the text: "
            f"{list_some([repr(word[:40]) for word in lost], 5)}."
        )
        remedy = "Write the text as the training transcripts are, in their script and with numbers in words."
        if fraction > 0.5:
            raise DescantError(problem, remedy)
        if lost:
            logger.warning("%s %s", problem, remedy)
