"""Word and character error rates. Texts are compared as given, apart from the white space between words."""

from dataclasses import dataclass
from itertools import zip_longest

from rapidfuzz.distance import Levenshtein


@dataclass(frozen=True)
class ErrorCounts:
    """Edit distances and the references' sizes, which add up over utterances: `sum(counts, ErrorCounts())`."""

    word_errors: int = 0
    words: int = 0
    character_errors: int = 0
    characters: int = 0
    utterances: int = 0

    def __add__(self, other: "ErrorCounts") -> "ErrorCounts":
        return ErrorCounts(**{name: count + getattr(other, name) for name, count in vars(self).items()})

    @property
    def wer(self) -> float:
        """Word error rate in percent. If all references are empty, each inserted word counts 100."""
        return 100 * self.word_errors / max(self.words, 1)

    @property
    def cer(self) -> float:
        """Character error rate in percent; a space between words is a character."""
        return 100 * self.character_errors / max(self.characters, 1)


def count_errors(reference: str, hypothesis: str) -> ErrorCounts:
    """The counts for one utterance."""
    said, heard = reference.split(), hypothesis.split()
    reference, hypothesis = " ".join(said), " ".join(heard)
    return ErrorCounts(
        word_errors=Levenshtein.distance(said, heard),
        words=len(said),
        character_errors=Levenshtein.distance(reference, hypothesis),
        characters=len(reference),
        utterances=1,
    )


def align_words(reference: str, hypothesis: str) -> list[tuple[str | None, str | None]]:
    """An alignment with the fewest errors, as (reference word, hypothesis word), with None for a missing partner."""
    said, heard = reference.split(), hypothesis.split()
    return [
        pair
        for block in Levenshtein.opcodes(said, heard)
        for pair in zip_longest(said[block.src_start : block.src_end], heard[block.dest_start : block.dest_end])
    ]
