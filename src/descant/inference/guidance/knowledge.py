"""What a recogniser is told beside its weights, and the search that can use it."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from descant.arguments import describe, user_path
from descant.data.readers.lines import text_lines
from descant.errors import DescantError
from descant.inference.guidance.bonuses import with_bonuses
from descant.inference.guidance.language_models import LanguageModel
from descant.search.guide import Guide, Weighted
from descant.search.hot_words import HotWords
from descant.search.settings import SearchSettings
from descant.search.word_ngram import WordNGram
from descant.settings import unused_unless
from descant.tasks.abilities import TakesGuide
from descant.text.hot_words import HotWord, SpelledHotWord, parse_hot_words
from descant.text.vocabulary import Vocabulary

HotWordList = str | os.PathLike[str] | Iterable[str] | Mapping[str, float | None]
"""A file, a phrase, phrases, or phrases with their weights."""

# The CTC head keeps every partial word in a slot of its own, and its search is cheap.
CTC_BEAM = 32
RESCORING_BEAM = 16
# The language model's weight and bonus, by head. A transducer and an attention decoder have learned some of the
# language themselves, and a CTC head has not. At twice its weight here, an n-gram of little text harms Whisper.
WORD_DEFAULTS = {"ctc": (1.0, 3.0), "transducer": (0.4, 2.0), "attention": (0.15, 2.0)}
TOKEN_DEFAULTS = {"ctc": (0.8, 1.0), "transducer": (0.3, 0.0), "attention": (0.15, 0.0)}

_LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".gz")
_LINE_CHARACTERS = 1 << 16


@dataclass(frozen=True)
class Knowledge:
    hot_words: Sequence[SpelledHotWord] | None = None
    lm: LanguageModel | None = None
    lodr: LanguageModel | None = None
    files: tuple[Path, ...] = ()
    """Those that it was read from, which no output may replace."""

    def with_defaults(self, search: SearchSettings) -> SearchSettings:
        """With the weights that were left unset."""
        defaults = (WORD_DEFAULTS if isinstance(self.lm, WordNGram) else TOKEN_DEFAULTS)[search.head]
        unset = zip(("lm_weight", "lm_bonus"), defaults, strict=True)
        return search.model_copy(update={name: value for name, value in unset if getattr(search, name) is None})

    def guide(self, search: SearchSettings, task: TakesGuide, vocabulary: Vocabulary, device: torch.device) -> Guide:
        """Without what has a weight of 0, so that the search is then the usual one."""
        search = self.with_defaults(search)
        language: Weighted = []
        if self.lm and search.lm_weight:
            language = [(search.lm_weight, replace(self.lm, bonus=search.lm_bonus or 0.0))]
            if self.lodr and search.lodr_weight:
                language = [*language, (-search.lm_weight * search.lodr_weight, self.lodr)]

        def hot_words(beside: Weighted) -> Weighted:
            weight = search.hot_word_weight
            phrases = self.hot_words and weight and with_bonuses(self.hot_words, weight, task, vocabulary, beside)
            return [(1.0, HotWords.of(phrases, vocabulary, device))] if phrases else []

        together = [*hot_words(language), *language]
        if not (search.rescore and language):
            return Guide(together)
        # A bonus that makes up for the language model would flood a search that runs without that model.
        alone = hot_words([])
        return Guide(alone, [*together, *((-weight, model) for weight, model in alone)])

    def settings_not_in_use(self) -> dict[str, str]:
        of_lm = [f"search.{name}" for name in ("lm_weight", "lm_bonus", "lm_units", "rescore")]
        return (
            unused_unless(self.hot_words is not None, ["search.hot_word_weight"], "there are no --hot-words")
            | unused_unless(self.lm, of_lm, "there is no --lm")
            | unused_unless(self.lodr, ["search.lodr_weight"], "there is no --lodr")
        )


def able_search(search: SearchSettings, guide: Guide, given: Collection[str]) -> SearchSettings:
    """The search that can use the guide and fill the n-best list. `given` names the settings that the user chose."""
    if not (guide.fused or guide.rescoring or search.nbest):
        return search
    count = search.nbest or 1
    if "search.beam" in given:
        beam = max(search.beam, count)
    else:
        # Hypotheses merge, or spell the same, so a beam holds fewer texts than it has slots.
        beam = max(search.beam, 2 * count, CTC_BEAM * (search.head == "ctc"), RESCORING_BEAM * bool(guide.rescoring))
    return search.model_copy(update={"method": "beam", "beam": beam, "ctc_prefixes": True})


def hot_word_file(given: HotWordList) -> Path | None:
    """A string is a phrase, unless it looks like a file's name. Words from users should come in a list."""
    if isinstance(given, str):
        is_file = given.lower().endswith(_LIST_SUFFIXES) or os.path.isfile(given)  # noqa: PTH113  Never raises.
        return user_path(given) if is_file else None
    return user_path(given) if isinstance(given, os.PathLike) else None


def read_hot_words(given: HotWordList) -> list[HotWord]:
    if file := hot_word_file(given):
        return parse_hot_words((line for _, line in text_lines(file, _LINE_CHARACTERS)), str(file))
    if isinstance(given, bytes) or not isinstance(given, Iterable):
        remedy = 'Give a file, a list of phrases, or a mapping such as {"New York": 3}.'
        raise DescantError(f"Cannot use {describe(given)} as `hot_words`.", remedy)
    return parse_hot_words(given.splitlines() if isinstance(given, str) else given, "hot_words")
