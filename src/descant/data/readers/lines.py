"""The lines of a manifest's files, each with its place."""

from collections.abc import Iterator
from pathlib import Path

from descant import pulse
from descant.data.readers.entries import ManifestError, Place
from descant.textfiles import END_OF_FILE, GZIP_ERRORS, as_cp949, as_text, is_unicode

Line = tuple[Place, str]


def raw_lines(file: Path, max_characters: int) -> Iterator[Line]:
    """Every line, without its ending. Bytes that are not UTF-8 become lone surrogates, which `checked` finds."""
    number = 0
    try:
        with file.open("rb") as raw, as_text(raw) as stream:
            while line := stream.readline(max_characters):
                number += 1
                pulse.beat()
                if len(line) == max_characters:
                    cause = f"the line is longer than {max_characters:,} characters"
                    raise ManifestError(Place(file, number), cause, "Write one utterance or cut per line.")
                # Joining files leaves their byte-order marks at the starts of lines.
                yield Place(file, number), line.lstrip("\ufeff").rstrip("\n" + END_OF_FILE)
    except GZIP_ERRORS as error:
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


def text_lines(file: Path, max_characters: int) -> Iterator[Line]:
    """As `raw_lines`, but the first line that is not text is raised as an error."""
    for place, line in raw_lines(file, max_characters):
        if isinstance(fault := checked(place, line), ManifestError):
            raise fault
        yield place, line


def from_cp949(place: Place, line: str) -> str:
    """The line's bytes read as CP949, if they are not UTF-8 and are that."""
    # A syllable can pass for a two-byte UTF-8 character (천 for õ), which KsponSpeech has no use for.
    is_kspon = "KsponSpeech" in line or "KsponSpeech" in place.file.name
    if is_unicode(line) and not (is_kspon and "\x80" <= max(line) <= "\u07ff"):
        return line
    return as_cp949(line)
