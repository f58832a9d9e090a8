"""Text files as people save them: compressed or not, in UTF-8 or UTF-16, with any line ending."""

import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path

from descant import pulse
from descant.data.readers.entries import ManifestError, Place

Line = tuple[Place, str]


def raw_lines(file: Path, max_characters: int) -> Iterator[Line]:
    """Every line, without its ending. Bytes that are not UTF-8 become lone surrogates, which `checked` finds."""
    number = 0
    try:
        with file.open("rb") as raw, _as_text(raw) as stream:
            while line := stream.readline(max_characters):
                number += 1
                pulse.beat()
                if len(line) == max_characters:
                    cause = f"the line is longer than {max_characters:,} characters"
                    raise ManifestError(Place(file, number), cause, "Write one utterance or cut per line.")
                # Joining files leaves their byte-order marks at the starts of lines.
                yield Place(file, number), line.lstrip("\ufeff").rstrip("\n\x1a")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        cause = f"the gzip file is cut short or damaged ({error})"
        raise ManifestError(Place(file, number + 1), cause, "Copy or make the file again.") from None
    except UnicodeError:
        raise ManifestError(Place(file), "the file is damaged UTF-16 text", "Save the file as UTF-8.") from None
    except OSError as error:
        cause = f"cannot be read: {error.strerror}"
        raise ManifestError(Place(file), cause, "Check the path and its permissions.") from None


def checked(place: Place, line: str) -> Line | ManifestError:
    if "\0" in line:
        cause = "the line is not UTF-8 text; it may be binary data, UTF-32, or UTF-16 without a byte-order mark"
    elif not is_unicode(line):
        cause = "the line is not UTF-8 text; it may be in a code page such as Windows-1252, CP949 or GBK"
    else:
        return place, line
    return ManifestError(place, cause, 'Save the file as UTF-8 (in a spreadsheet, as "CSV UTF-8").')


def from_cp949(place: Place, line: str) -> str:
    """The line's bytes read as CP949, if they are not UTF-8 and are that."""
    # A syllable can pass for a two-byte UTF-8 character (천 for õ), which KsponSpeech has no use for.
    is_kspon = "KsponSpeech" in line or "KsponSpeech" in place.file.name
    if is_unicode(line) and not (is_kspon and "\x80" <= max(line) <= "\u07ff"):
        return line
    try:
        return line.encode(errors="surrogateescape").decode("cp949")
    except UnicodeError:
        return line


def is_unicode(text: str) -> bool:
    """False if the text holds lone surrogates, which undecodable bytes and some JSON escapes turn into."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def _as_text(raw: io.BufferedReader) -> io.TextIOWrapper:
    stream = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
    is_utf16 = stream.peek(2)[:2] in (b"\xff\xfe", b"\xfe\xff")
    return io.TextIOWrapper(stream, "utf-16" if is_utf16 else "utf-8", errors="surrogateescape")
