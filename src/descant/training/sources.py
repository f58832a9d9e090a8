"""What a new run refuses of the data that it is given. A run that began with such data is only warned."""

import logging
from collections.abc import Iterable, Iterator, Sequence

from descant.data.index import Index
from descant.errors import DescantError
from descant.messages import counted, format_duration
from descant.text.normalise import normalise
from descant.text.settings import TextSettings

logger = logging.getLogger(__name__)


def check_sources(
    text: TextSettings | None,
    train: Sequence[Index],
    dev: Iterable[Index],
    weights: Sequence[float],
    *,
    resuming: bool = False,
) -> None:
    if len(weights) == 1 and weights[0] != 1:
        logger.warning(
            "--weights has no effect: the weights are relative, and there is only one --train. For more passes, set "
            "train.epochs."
        )
    for fault in _faults(text, train, list(dev)) if text else ():
        if not resuming:
            raise fault
        logger.warning("%s", fault.problem)


def _faults(text: TextSettings, train: Sequence[Index], dev: Sequence[Index]) -> Iterator[DescantError]:
    for part in (*train, *dev):
        if not part.has_audio and not _has_transcripts(part, text):
            yield DescantError(f"No text is left in {part.path} after normalisation.", "Check the text.* settings.")
    for part in train:
        if not _has_transcripts(part, text):
            yield DescantError(
                f"--train {part.path} has no transcripts, so its {counted(len(part), 'utterance')} "
                f"({format_duration(part.durations.sum())}) would be learned as silence.",
                "Give each utterance its text, as docs/data.md shows, or leave out this --train. If the audio is "
                "noise, give it as augment.noise.",
            )
    for part in dev:
        if not _has_transcripts(part, text):
            yield DescantError(
                f"--dev {part.path} has no transcripts, so the model that writes least would count as the best.",
                "Give each utterance its text, or leave out --dev.",
            )


def _has_transcripts(index: Index, settings: TextSettings) -> bool:
    return any(settings.apply(normalise(text)) for texts in index.texts() for text in texts if text)
