"""Who spoke when: the command, and the options that `transcribe` has for it."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from descant.cli.identify import Threshold
from descant.cli.options import Device, Json, Model, Overwrite, TrustTask, print_json
from descant.errors import DescantError
from descant.messages import counted
from descant.repeats import tell_error

if TYPE_CHECKING:
    from descant.data.audio import AudioError
    from descant.inference.diarisation.diariser import Diariser
    from descant.transcripts.transcript import Transcript

logger = logging.getLogger(__name__)

SpeakerModel = Annotated[
    Path | None, Option("--diarise", "--diarize", metavar="MODEL", help="A speaker model, to say who spoke each word.")
]
Speakers = Annotated[
    int | None, Option(help="How many people speak in each recording. Default: estimated from the audio.")
]
VoicesFile = Annotated[
    Path | None, Option(help="A file from `descant enrol`. Its people get their names in the output.")
]


def diarise(
    model: Model,
    audio: Annotated[list[str], Argument(help="Audio files of any length, or folders of them.")],
    out: Annotated[Path | None, Option(help="The RTTM file to write. Default: print its lines.")] = None,
    speakers: Speakers = None,
    voices: VoicesFile = None,
    threshold: Threshold = None,
    json: Json = False,
    device: Device = None,
    trust_task: TrustTask = False,
    overwrite: Overwrite = False,
) -> None:
    """Find who spoke when, as RTTM. Overlapping speech gets one speaker. `diarize` is the same command."""
    if overwrite and not out:
        logger.warning("--overwrite has no effect: without --out, the turns are printed.")
    from descant import api
    from descant.data.audio import AudioError
    from descant.files import write_atomically
    from descant.inference.diarisation.diariser import Diariser
    from descant.inference.recordings import find_recordings, use_each
    from descant.storage.kinds import RTTM, note_transcript
    from descant.storage.outputs import Outputs
    from descant.transcripts.rttm import to_rttm

    found = dict(find_recordings(audio))
    paths = [path for path, error in found.items() if error is None]
    if out or not json:
        _check_names(paths)
    loaded = api.load(model, device=device, trust_task=trust_task)
    if out:
        Outputs(overwrite, files=[*paths, voices], model=loaded.folder).check_file(out, RTTM)
    diariser, recordings, status = Diariser(loaded, speakers, voices, threshold), {}, 0
    for path, result in use_each(found.items(), diariser.diarise):
        if isinstance(result, AudioError):
            tell_error(path, result)
            status = result.exit_status
            if json:
                print_json({"audio": path, "speakers": [], "turns": [], "error": result.problem})
            continue
        recordings[Path(path).stem] = result.turns
        count = len(result.speakers)
        logger.info("%s: %s.", path, counted(count, "speaker") if count else "no speech")
        if json:
            print_json({"audio": path, "speakers": result.speakers, **asdict(result)})
        elif not out:
            print(to_rttm({Path(path).stem: result.turns}), end="", flush=True)
    if out and recordings:
        write_atomically(out, to_rttm(recordings))
        note_transcript(out)
    raise Exit(status)


def _check_names(paths: Sequence[str]) -> None:
    from descant.transcripts.rttm import as_field

    named: dict[str, str] = {}
    for path in paths:
        if (other := named.setdefault(name := as_field(Path(path).stem), path)) != path:
            raise DescantError(
                f"Both {other} and {path} would be the recording {name} in RTTM.",
                "Rename one of them, or diarise each into a file of its own.",
            )


def load_diariser(
    model: Path | None, speakers: int | None, voices: Path | None, device: str | None, trust_task: bool
) -> "Diariser | None":
    """For the options of `transcribe`."""
    if model is None:
        if speakers is not None or voices:
            option = "--voices" if voices else "--speakers"
            raise DescantError(f"{option} needs a speaker model.", f"Add --diarise MODEL, or leave out {option}.")
        return None
    from descant import api
    from descant.inference.diarisation.diariser import Diariser

    return Diariser(api.load(model, device=device, trust_task=trust_task), speakers, voices)


def with_speakers(
    diariser: "Diariser | None", paths: Sequence[str], results: "Iterable[Transcript | AudioError]"
) -> "Iterator[Transcript | AudioError]":
    from descant.data.audio import AudioError

    for path, result in zip(paths, results, strict=True):
        if diariser and not isinstance(result, AudioError):
            try:
                result = diariser.diarise(path).add_speakers(result)
            except AudioError as error:
                result = error
        yield result
