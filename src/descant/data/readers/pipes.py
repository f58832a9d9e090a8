"""The shell commands that Kaldi and Lhotse put in place of a path. The usual ones are understood without running."""

import math
import re
import shlex
from itertools import pairwise
from typing import NamedTuple

from descant.data.readers.entries import MAX_CHANNEL, MAX_SPEED, MAX_VOLUME, MIN_SPEED, ManifestError, Place, excerpt
from descant.data.utterance import DOWNMIX

WIDEBAND_RATE = 16000
MIN_RATE = 1000
MIN_TEMPO, MAX_TEMPO = 0.5, 10.0


class Source(NamedTuple):
    """A file as the manifest writes it, and what is done to its audio."""

    path: str
    channel: int = DOWNMIX
    speed: float = 1.0
    volume: float = 1.0
    tempo: float = 1.0
    lowest_rate: float = math.inf
    """The sample rate, in the file's own time, that limits the band."""

    def through_rate(self, rate: float, final_rate: float = 0) -> "Source":
        """After resampling to `rate`. That loses nothing if it is for a model's sake, and enough for speech."""
        if rate >= max(WIDEBAND_RATE, final_rate):
            return self
        return self._replace(lowest_rate=min(self.lowest_rate, rate / self.speed))


# Options that change only the container, the rate or the messages, with the number of values that each takes.
_FLAC_OPTIONS = dict.fromkeys(["--decode", "--stdout", "--silent", "--totally-silent"], 0)
_SOX_OPTIONS = dict.fromkeys(["-t", "-r", "-b", "-e"], 1) | dict.fromkeys(["-q", "-D", "-G", "-R", "-V0", "-V1"], 0)
_FFMPEG_OPTIONS = dict.fromkeys(["-v", "-loglevel", "-f", "-ar", "-acodec", "-c:a", "-ab", "-threads"], 1)
_FFMPEG_OPTIONS |= dict.fromkeys(["-nostdin", "-hide_banner", "-y", "-vn"], 0)

_QUOTED = re.compile(r"""'[^']*'|"[^"$`]*"|\\.""")
_SHELL_SYNTAX = re.compile(r"[|;&<>$`()*?]")
_MAX_CHARACTERS = 8192


def parse_command(command: str, place: Place) -> Source:
    try:
        if len(command) > _MAX_CHARACTERS or _SHELL_SYNTAX.search(_QUOTED.sub("", command)):
            raise ValueError
        program, *words = shlex.split(command)
        return {"flac": _flac, "sox": _sox, "ffmpeg": _ffmpeg}[program.rpartition("/")[2]](words)
    except (ValueError, KeyError):
        raise ManifestError(
            place,
            f"the command {excerpt(command)} is not one that can be read without running it",
            "Commands in data files are not run by default. If you trust this command, add --run-pipes. These forms "
            "are read without being run: "
            "`flac -c -d -s F |`, `sox F -t wav [-r N] - [remix C] [speed X] [vol X] |` and `ffmpeg -i F -f wav - |`.",
        ) from None


def _flac(words: list[str]) -> Source:
    (path,) = (word for word in _without(words, _FLAC_OPTIONS) if not re.fullmatch("-[cds]+", word))
    return _source(path)


def _sox(words: list[str]) -> Source:
    path, output, *effects = _without(words, _SOX_OPTIONS, downmix="-c")
    if output != "-" or "-r" in words[: words.index(path)]:  # A rate before the input overrides the file's own.
        raise ValueError
    source = _source(path)
    for effect, value in zip(effects[::2], effects[1::2], strict=True):
        if effect == "remix" and source.channel == DOWNMIX and (value == "-" or 0 < int(value) <= MAX_CHANNEL + 1):
            source = source._replace(channel=DOWNMIX if value == "-" else int(value) - 1)
        elif effect == "speed" and MIN_SPEED <= source.speed * float(value) <= MAX_SPEED:
            source = source._replace(speed=source.speed * float(value))
        elif effect == "vol" and 0 <= source.volume * float(value) <= MAX_VOLUME:
            source = source._replace(volume=source.volume * float(value))
        elif effect == "tempo" and MIN_TEMPO <= source.tempo * float(value) <= MAX_TEMPO:
            source = source._replace(tempo=source.tempo * float(value))
        elif effect == "rate":
            source = source.through_rate(_rate(value))
        else:
            raise ValueError
    return source.through_rate(_rate_option(words, "-r"))


def _ffmpeg(words: list[str]) -> Source:
    match _without(words, _FFMPEG_OPTIONS, downmix="-ac"):
        case ["-i", path, "-" | "pipe:" | "pipe:1"]:
            return _source(path).through_rate(_rate_option(words, "-ar"))
        case ["-i", path, "-map_channel", channel, "-" | "pipe:" | "pipe:1"] if re.fullmatch(r"0\.0\.\d{1,3}", channel):
            return _source(path)._replace(channel=int(channel[4:])).through_rate(_rate_option(words, "-ar"))
    raise ValueError


def _rate_option(words: list[str], option: str) -> float:
    return min((_rate(value) for word, value in pairwise(words) if word == option), default=math.inf)


def _rate(written: str) -> float:
    rate = 1000 * float(written[:-1]) if written.endswith("k") else float(written)
    if not rate >= MIN_RATE:
        raise ValueError
    return rate


def _source(path: str) -> Source:
    if not path or path.startswith("-"):
        raise ValueError
    return Source(path)


def _without(words: list[str], options: dict[str, int], downmix: str = "") -> list[str]:
    """The words that are left without these options and without a request for one channel."""
    kept, position = [], 0
    while position < len(words):
        word = words[position]
        if word in options:
            position += options[word]
        elif words[position : position + 2] == [downmix, "1"]:
            position += 1
        else:
            kept.append(word)
        position += 1
    return kept
