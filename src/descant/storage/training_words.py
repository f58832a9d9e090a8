"""Which words a recogniser was trained on. Transcripts may be private, so a model holds digests and not the words."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from descant.data.index import Index
from descant.errors import DescantError
from descant.formats import check_format
from descant.storage.layout import read_json
from descant.text.form import TextForm
from descant.text.normalisation import Normalisation
from descant.text.normalise import SCORED_WORD, is_unspaced, normalise

WORDS_FILE = "training-words.json"
FORMAT = 1
_PLAIN = Normalisation(case="lower", punctuation="remove")


@dataclass(frozen=True)
class TrainingWords:
    """Case and punctuation do not count. In a script without spaces each character is a word."""

    digests: frozenset[int]
    complete: bool = True
    """False if training began from a model whose words are unknown."""

    def __contains__(self, word: str) -> bool:
        return self.digests.issuperset(_digests([word]))

    @classmethod
    def of(cls, index: Index, form: TextForm) -> "TrainingWords":
        def collect() -> np.ndarray:
            # Cleaning each transcript is slow, and only these rules look beyond one word.
            needs_cleaning = form.is_kspon or form.normalisation.replacements
            words: set[str] = set()
            for texts in index.texts():
                joined = normalise(" ".join(map(form.clean, texts) if needs_cleaning else texts))
                words.update(SCORED_WORD.findall(joined) if is_unspaced(joined) else joined.split())
            # Also as the form writes them, which may be one Hangul syllable at a time.
            return np.array(sorted(_digests([*words, *map(form.clean, words if form.space_cjk else ())])), np.int64)

        return cls(frozenset(index.derived(f"training words {FORMAT} {form.model_dump_json()}", collect).tolist()))

    @classmethod
    def read(cls, model: Path) -> "TrainingWords | None":
        """None for a model that was imported, or trained by an earlier release."""
        if not (path := model / WORDS_FILE).exists():
            return None
        stored = read_json(path)
        check_format(stored.get("format"), FORMAT, path)
        digests = stored.get("digests")
        if not isinstance(digests, list) or not all(isinstance(each, int) for each in digests):
            raise DescantError(f"{path} is damaged.", "Delete it: the model works without it.")
        return cls(frozenset(digests), bool(stored.get("complete")))

    def after(self, earlier: "TrainingWords | None") -> "TrainingWords":
        """For a model that is fine-tuned from one with the `earlier` words."""
        return TrainingWords(self.digests.union(earlier.digests if earlier else ()), bool(earlier and earlier.complete))

    def as_file(self) -> bytes:
        stored = {"format": FORMAT, "complete": self.complete, "digests": sorted(self.digests)}
        return json.dumps(stored, separators=(",", ":")).encode()


def _digests(words: Iterable[str]) -> set[int]:
    parts = set(SCORED_WORD.findall(_PLAIN.apply(" ".join(words)).casefold()))
    return {
        int.from_bytes(hashlib.blake2b(part.encode(errors="surrogatepass"), digest_size=6).digest()) for part in parts
    }
