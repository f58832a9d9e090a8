"""The channel that a row names, by number, letter or side."""

import re
from dataclasses import replace

from descant.data.readers.entries import Entry, ManifestError, excerpt
from descant.data.utterance import DOWNMIX
from descant.messages import counted

_NAMED = {
    **{letter: place for place, letter in enumerate("abcdefgh")},
    **dict.fromkeys(["l", "left", "fl"], 0),
    **dict.fromkeys(["r", "right", "fr"], 1),
    **dict.fromkeys(["-1", "all", "average", "both", "mix", "mixed", "stereo"], DOWNMIX),
}
_USUAL_CHANNELS = 2
_NUMBER = re.compile(r"(\d{1,4})(?:[.,]0+)?")
_AFFIX = re.compile(r"^(channel|chan|ch)[ _#-]*(?=\w)|[ _-](channel|chan|ch)$")
_REMEDY = (
    'Write a number from 0, a letter from A, "left", "right" or "mix". If it means something else, rename the field.'
)


class ChannelNames:
    """Numbers count from 0, unless none is 0 and one is as high as its file has channels."""

    def __init__(self) -> None:
        self.warnings: list[ManifestError] = []
        self._first_number: int | None = None
        self._most_channels = 0

    def resolve(self, entries: list[Entry], channels: dict[str, int]) -> list[Entry | ManifestError]:
        """`channels` counts those of each file. For a mono file the field only tells where the audio came from."""
        named = {row: entry for row, entry in enumerate(entries) if entry.channel}
        known = {row: count for row, entry in named.items() if (count := channels.get(entry.utterance.source))}
        self._most_channels = max([self._most_channels, *known.values()])
        # A file that cannot be read is taken to be like the others, so that restoring it changes no row.
        counts = {row: known.get(row, self._most_channels or _USUAL_CHANNELS) for row in named}
        if self._first_number is None:
            self._settle_counting([(named[row], count) for row, count in counts.items() if count > 1])
        results: list[Entry | ManifestError] = list(entries)
        for row, count in counts.items():
            if count > 1 and (isinstance(result := self._with_channel(named[row], count), Entry) or row in known):
                results[row] = result
        return results

    def _settle_counting(self, named: list[tuple[Entry, int]]) -> None:
        numbered = [(number, count) for entry, count in named if (number := _number(entry)) is not None]
        if not numbered:
            return
        has_zero = any(number == 0 for number, _ in numbered)
        self._first_number = int(not has_zero and any(number == count for number, count in numbered))
        if not has_zero:
            cause = f"no row names channel 0; the numbers are taken to count from {self._first_number}"
            remedy = 'To be unambiguous, write letters, or "left" and "right".'
            self.warnings.append(ManifestError(named[0][0].place, cause, remedy, is_warning=True))

    def _with_channel(self, entry: Entry, count: int) -> Entry | ManifestError:
        number, first = _number(entry), self._first_number or 0
        channel = _NAMED.get(_bare(entry)) if number is None else number - first
        if entry.channel == str(list(range(count))):  # Lhotse lists them all so.
            channel = DOWNMIX
        if channel is None:
            cause = (
                f"the channel {excerpt(entry.channel)} is not understood, and the file has {counted(count, 'channel')}"
            )
        elif channel >= count or (number is not None and channel < 0):
            cause = f"there is no channel {excerpt(entry.channel)}: the file has {count}, counted from {first}"
        else:
            return entry._replace(utterance=replace(entry.utterance, channel=channel))
        return ManifestError(entry.place, cause, _REMEDY, id=entry.utterance.id)


def _bare(entry: Entry) -> str:
    return _AFFIX.sub("", entry.channel.lower())


def _number(entry: Entry) -> int | None:
    return int(found[1]) if (found := _NUMBER.fullmatch(_bare(entry))) else None
