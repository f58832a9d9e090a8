"""Audio to text."""

import logging
import os
import re
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from descant.cli.decoding import (
    Beam,
    ChunkFrames,
    Head,
    HotWords,
    Int8,
    Language,
    LeftFrames,
    Lm,
    Lodr,
    Method,
    Nbest,
    Rescore,
    load_model,
    search_overrides,
)
from descant.cli.diarise import SpeakerModel, Speakers, VoicesFile, load_diariser, with_speakers
from descant.cli.options import Device, Json, Model, Overwrite, TrustTask, json_line
from descant.errors import DescantError
from descant.messages import printable
from descant.repeats import tell_error

if TYPE_CHECKING:
    from descant.transcripts.transcript import Transcript

logger = logging.getLogger(__name__)

_SETTING = re.compile(r"[a-z_]+(\.\w+)+=")


class Format(StrEnum):
    TXT = "txt"
    JSON = "json"
    SRT = "srt"
    VTT = "vtt"


def transcribe(
    model: Model,
    audio: Annotated[list[str], Argument(help="Audio files of any length, folders of them, and search.KEY=VALUE.")],
    json: Json = False,
    form: Annotated[
        Format | None,
        Option("--format", case_sensitive=False, help="The output format. Default: txt, or json for --nbest."),
    ] = None,
    out: Annotated[Path | None, Option(help="A folder in which to write a file for each recording.")] = None,
    overwrite: Overwrite = False,
    stream: Annotated[bool, Option("--stream", help="Feed a causal model piece by piece, as in live use.")] = False,
    method: Method = None,
    beam: Beam = None,
    head: Head = None,
    language: Language = None,
    hot_words: HotWords = None,
    lm: Lm = None,
    lodr: Lodr = None,
    rescore: Rescore = False,
    nbest: Nbest = None,
    chunk_frames: ChunkFrames = None,
    left_frames: LeftFrames = None,
    device: Device = None,
    trust_task: TrustTask = False,
    int8: Int8 = False,
    diarise: SpeakerModel = None,
    speakers: Speakers = None,
    voices: VoicesFile = None,
) -> None:
    """Transcribe audio to text or subtitles. With several files, each line of text starts with the path and a tab."""
    if overwrite and not out:
        logger.warning("--overwrite has no effect: without --out, the text is printed.")
    from descant.inference.recordings import find_recordings, output_paths
    from descant.storage.kinds import TRANSCRIPT
    from descant.storage.outputs import Outputs

    audio, settings = _apart_from_settings(audio)
    found = find_recordings(audio)
    paths = [path for path, error in found if error is None]
    is_ranked = nbest is not None or any(each.startswith("search.nbest=") for each in settings)
    if is_ranked and form not in (None, Format.JSON):
        raise DescantError(f"An n-best list cannot be written as {form}.", "Leave out --format, or leave out --nbest.")
    form = _choose_format(form, json or is_ranked, len(paths) > 1 and out is None)
    targets = output_paths(audio, paths, out, f".{form}") if out else {}
    overrides = search_overrides(
        method=method, beam=beam, head=head, language=language, chunk_frames=chunk_frames, left_frames=left_frames
    )
    overrides |= search_overrides(rescore=rescore or None, nbest=nbest)
    loaded = load_model(model, overrides, device, trust_task, settings, hot_words=hot_words, lm=lm, lodr=lodr)
    if int8:
        loaded.use_int8()
    diariser = load_diariser(diarise, speakers, voices, device, trust_task)
    outputs = Outputs(overwrite, files=[*paths, voices, *loaded.knowledge.files], model=loaded.folder)
    for target in dict.fromkeys(targets.values()):
        outputs.check_file(target, TRANSCRIPT, makes_folders=True)
    results, status = with_speakers(diariser, paths, loaded.transcribe_each(paths, stream)), 0
    named = form == Format.TXT and (len(audio) > 1 or paths != audio)
    for path, error in found:
        result = error or next(results)
        if isinstance(result, DescantError):
            tell_error(path, result)
            status = result.exit_status
            if form == Format.JSON and not out:
                print(json_line({"audio": path, "text": "", "words": [], "error": result.problem}), flush=True)
        elif out:
            save_transcript(targets[path], _render(form, path, result))
            print(printable(str(targets[path])), flush=True)
        else:
            for line in _render(form, path, result).split("\n")[:-1]:
                print(f"{printable(path)}\t" * named + line, flush=True)
    raise Exit(status)


def _apart_from_settings(arguments: list[str]) -> tuple[list[str], list[str]]:
    """A file may have an equals sign in its name too."""
    settings = [each for each in arguments if _SETTING.match(each) and not os.path.lexists(each)]
    if not (audio := [each for each in arguments if each not in settings]):
        raise DescantError("There are settings, but no audio.", "Give audio files, or folders of them.")
    return audio, settings


def _choose_format(form: Format | None, json: bool, several_printed: bool) -> Format:
    if json and form not in (None, Format.JSON):
        raise DescantError(f"Both --json and --format {form} are given.", "Leave one out.")
    if several_printed and form in (Format.SRT, Format.VTT):
        raise DescantError("Each recording's subtitles need a file of their own.", "Name a folder with --out.")
    return form or (Format.JSON if json else Format.TXT)


def _render(form: Format, path: str, transcript: "Transcript") -> str:
    from descant.data.audio import whole_file
    from descant.transcripts.subtitles import to_srt, to_vtt
    from descant.transcripts.turns import dialogue

    if form == Format.TXT:
        return "".join(printable(line) + "\n" for line in dialogue(transcript))
    if form == Format.JSON:
        return json_line({"audio": path, **asdict(transcript)}) + "\n"
    return (to_srt if form == Format.SRT else to_vtt)(transcript, whole_file(path).duration)


def save_transcript(target: Path, text: str) -> None:
    from descant.files import explain_write_errors, write_atomically
    from descant.storage.kinds import note_transcript

    with explain_write_errors(target):
        target.resolve().parent.mkdir(parents=True, exist_ok=True)
    write_atomically(target, text)
    note_transcript(target)
