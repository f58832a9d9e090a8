"""Recordings and their texts to a manifest of segments."""

import logging
import os
from collections import Counter
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from descant.cli.decoding import Int8, load_model
from descant.cli.options import Device, Json, Model, Overwrite, TrustTask, json_line, print_figures
from descant.errors import DescantError, RunFailure
from descant.messages import counted, list_some
from descant.repeats import tell_error, warn_of

if TYPE_CHECKING:
    from descant.transcripts.alignment import Alignment

logger = logging.getLogger(__name__)

NAMED_LEFT_OUT = 5
SMALL_CACHES = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64", "LRU_CACHE_CAPACITY": "64"}
"""Pieces seldom share a shape, and what oneDNN keeps for each would add up to half a gigabyte."""


class Format(StrEnum):
    TEXTGRID = "textgrid"
    CTM = "ctm"
    SRT = "srt"
    VTT = "vtt"


class SplitBy(StrEnum):
    AUTO = "auto"
    LINES = "lines"
    SENTENCES = "sentences"


def align(
    model: Model,
    audio: Annotated[Path, Argument(help="A recording of any length, or a folder of them.")],
    out: Annotated[Path, Option(help="The manifest to write.")],
    text: Annotated[
        Path | None,
        Argument(help="The recording's text, or a folder of texts. Default: the .txt file beside each recording."),
    ] = None,
    split: Annotated[
        SplitBy, Option(case_sensitive=False, help="Make a segment of each line, or cut running text into sentences.")
    ] = SplitBy.AUTO,
    min_score: Annotated[float | None, Option(help="Leave out segments with a lower score. Default: 0.3.")] = None,
    max_seconds: Annotated[float | None, Option(help="The longest segment of running text. Default: 20.")] = None,
    words: Annotated[Path | None, Option(help="A folder for each recording's word times.")] = None,
    form: Annotated[
        Format | None, Option("--format", case_sensitive=False, help="The format of --words. Default: textgrid.")
    ] = None,
    replacements: Annotated[Path | None, Option(help="A table that says how words such as Dr. are spoken.")] = None,
    json: Json = False,
    overwrite: Overwrite = False,
    device: Device = None,
    trust_task: TrustTask = False,
    int8: Int8 = False,
) -> None:
    """Find where a text is spoken, and write the segments as a manifest. The model needs a CTC head."""
    if form and not words:
        raise DescantError(
            f"--format {form} is the format of word times.", "Name a folder for the word times with --words."
        )
    for variable, value in SMALL_CACHES.items():
        os.environ.setdefault(variable, value)
    from descant.files import write_atomically
    from descant.inference.alignment import MAX_SECONDS, MIN_SCORE, Aligner
    from descant.inference.recordings import output_paths
    from descant.storage.kinds import ALIGNED_MANIFEST, TRANSCRIPT, note_transcript
    from descant.storage.outputs import Outputs

    pairs, unpaired, faults = _find_pairs(audio, text)
    loaded = load_model(model, {}, device, trust_task, [f"text.replacements={replacements}"] if replacements else [])
    limits = MIN_SCORE if min_score is None else min_score, MAX_SECONDS if max_seconds is None else max_seconds
    aligner = Aligner(loaded, split.value, *limits)
    if int8:
        loaded.use_int8()
    form = form or Format.TEXTGRID
    suffix = ".TextGrid" if form == Format.TEXTGRID else f".{form}"
    names = output_paths([str(audio)], list(pairs), Path(), "")
    targets = {path: words / f"{name}{suffix}" for path, name in names.items()} if words else {}
    outputs = Outputs(overwrite, files=[*pairs, *pairs.values(), *unpaired, replacements], model=loaded.folder)
    outputs.check_file(out, ALIGNED_MANIFEST)
    for target in targets.values():
        outputs.check_file(target, TRANSCRIPT, makes_folders=True)

    lines: list[str] = []
    left_out: list[dict[str, Any]] = []
    totals: Counter[str] = Counter()
    for path, file in pairs.items():
        try:
            found = aligner.align(path, file)
        except DescantError as error:
            if isinstance(error, RunFailure) or not audio.is_dir():
                raise
            tell_error(path, error)
            faults += 1
            continue
        _describe(found, file, max_seconds)
        if not found.segments and len(pairs) > 1:
            warn_of(str(file), f"Nothing of {file} was kept. Check that this file is the text of {path}.")
        lines += _manifest_lines(found, path, names[path].as_posix())
        left_out += [{"file": str(file), **asdict(each)} for each in found.left_out]
        kept = sum(each.duration for each in found.segments)
        totals.update({"recordings": 1, "seconds": found.duration, "kept": kept})
        if words and found.segments:
            _save_words(targets[path], form, found, names[path].as_posix())
    if lines:
        write_atomically(out, "".join(lines))
        note_transcript(out)
    if totals:
        figures = {"recordings": totals["recordings"], "segments": len(lines), "left_out": len(left_out)}
        seconds = {"seconds": round(totals["seconds"], 2), "seconds_kept": round(float(totals["kept"]), 2)}
        print_figures(figures | seconds | ({"left_out_text": left_out} if json else {}), json)
    if totals and not lines:
        remedy = "Check that the text is what is spoken, and that the model knows its language. Or lower --min-score."
        raise DescantError(f"No segment was kept, so {out} is not written.", remedy)
    raise Exit(DescantError.exit_status if faults else 0)


def _find_pairs(audio: Path, text: Path | None) -> tuple[dict[str, Path], list[str], int]:
    """Each recording's text, the recordings without one, and the number of folders that cannot be listed."""
    from descant.inference.recordings import find_recordings, is_recording
    from descant.inference.texts import find_texts

    if text and not text.exists():
        raise DescantError(f"{text} does not exist.", "Give a text file, or a folder of them.")
    if not audio.exists():
        raise DescantError(f"{audio} does not exist.", "Give a recording, or a folder of them.")
    if text and not text.is_dir():
        if is_recording(text):
            raise DescantError(f"{text} is a recording, not a text.", "Give one recording or folder, then its text.")
        if audio.is_dir():
            raise DescantError(f"{audio} is a folder, and {text} is one text.", "Give each recording a text file.")
        return {str(audio): text}, [], 0
    found = find_recordings([str(audio)])
    recordings, errors = [path for path, error in found if not error], [error for _, error in found if error]
    if not recordings:
        raise errors[0]
    root = audio if audio.is_dir() else audio.parent
    pairs = find_texts(recordings, root, text or root)
    if not pairs:
        expected = (text or root) / Path(recordings[0]).relative_to(root).with_suffix(".txt")
        raise DescantError(
            f"No text goes with {audio}.", f"Give each text file the name of its recording, such as {expected}."
        )
    if unpaired := [path for path in recordings if path not in pairs]:
        logger.warning("These recordings have no text of their own, and are skipped: %s.", list_some(unpaired, 5))
    for path, error in found:
        if error:
            tell_error(path, error)
    return pairs, unpaired, len(errors)


def _describe(found: "Alignment", file: Path, max_seconds: float | None) -> None:
    reading = "running text" if found.is_running_text else "one segment per line"
    logger.info("%s, read as %s: %d kept, %d left out.", file, reading, len(found.segments), len(found.left_out))
    for each in found.left_out[:NAMED_LEFT_OUT]:
        reason = each.reason + (f" of {each.score}" if each.score is not None else "")
        logger.info("  line %d, %s: %s", each.line, reason, each.text[:60] + "..." * (len(each.text) > 60))
    if len(found.left_out) > NAMED_LEFT_OUT:
        logger.info("  and %d more, which --json lists.", len(found.left_out) - NAMED_LEFT_OUT)
    if found.unwritten:
        logger.info(
            "  Not checked: %s that the model cannot write, such as digits.", counted(found.unwritten, "character")
        )
    if max_seconds and not found.is_running_text and any(each.duration > max_seconds for each in found.segments):
        warn_of(str(file), f"Some lines of {file} last over {max_seconds:g} s. To cut them, add --split sentences.")


def _manifest_lines(found: "Alignment", path: str, name: str) -> list[str]:
    from descant.data.utterance import Utterance
    from descant.data.writing import as_manifest_line

    source, lines = str(Path(path).absolute()), []
    for number, each in enumerate(found.segments, 1):
        cut = Utterance(
            id=f"{name}-{number:05}", source=source, offset=each.offset, duration=each.duration, text=each.text
        )
        lines.append(json_line(as_manifest_line(cut) | {"score": each.score, "text_line": each.line}) + "\n")
    return lines


def _save_words(target: Path, form: Format, found: "Alignment", name: str) -> None:
    from descant.cli.transcribe import save_transcript
    from descant.transcripts.subtitles import to_srt, to_vtt
    from descant.transcripts.word_times import to_ctm, to_textgrid

    if form in (Format.SRT, Format.VTT):
        breaks = {each.words[0].start for each in found.segments}
        content = (to_srt if form == Format.SRT else to_vtt)(found.transcript, found.duration + found.delay, breaks)
    else:
        content = to_ctm(found, name) if form == Format.CTM else to_textgrid(found)
    save_transcript(target, content)
