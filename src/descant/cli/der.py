"""The part of `evaluate` that scores diarisation."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from descant.errors import DescantError

Rttm = Annotated[Path | None, Option(help="Score diarisation (DER) against this RTTM file, or a folder of them.")]
Uem = Annotated[
    Path | None,
    Option(help="A UEM file, or a folder of them, with the times to score. Default: each reference's span."),
]
Collar = Annotated[
    float | None, Option(help="Seconds that the DER leaves out on each side of a reference boundary. Default: 0.25.")
]
SkipOverlap = Annotated[bool, Option("--skip-overlap", help="Leave overlapping speech out of the DER.")]

_OF_SCORING = ("rttm", "uem", "collar", "skip_overlap")
_OF_A_MODEL = ("speakers", "device", "trust_task", "audio_root", "run_pipes")


def der_if_asked(context: Context) -> dict[str, float | str] | None:
    """The figures, if the arguments of `evaluate` name RTTM files. A reference may stand for the audio beside it."""
    from descant.transcripts.rttm import is_rttm

    options = context.params
    given = {
        each.name: each.opts[0] if each.opts[0].startswith("-") else "KEY=VALUE"
        for each in context.command.params
        if each.name and options[each.name] not in (each.default, ()) and each.name not in ("model", "manifest", "json")
    }
    model, recordings = Path(options["model"]), Path(options["manifest"])
    rttm = options["rttm"] or (recordings if not is_rttm(model) and _holds_meetings(recordings, options) else None)
    if not (rttm or is_rttm(recordings) or is_rttm(model)):
        _refuse([given[name] for name in (*_OF_SCORING, "speakers") if name in given], "without --rttm")
        return None
    if is_rttm(model):
        _refuse([given[name] for name in given if name not in _OF_SCORING[1:]], "to scoring one RTTM file by another")
    _refuse([given[name] for name in given if name not in _OF_SCORING + _OF_A_MODEL], "to the DER")
    if rttm and is_rttm(recordings):
        raise DescantError(f"Both {recordings} and --rttm name a reference.", "With --rttm, give the recordings.")

    from descant import api
    from descant.inference.diarisation.diariser import Diariser
    from descant.inference.diarisation.references import Reference
    from descant.scoring.diarisation import COLLAR

    collar = COLLAR if options["collar"] is None else options["collar"]
    reference = Reference(rttm or recordings, options["uem"], collar, options["skip_overlap"])
    if is_rttm(model):
        return reference.score_file(model)
    loaded = api.load(model, device=options["device"], trust_task=options["trust_task"])
    audio = recordings if rttm else options["audio_root"] or recordings.parent
    return reference.score_model(Diariser(loaded, options["speakers"]), audio)


def _holds_meetings(folder: Path, options: dict[str, Any]) -> bool:
    """Audio and RTTM files side by side, for a speaker model. Such a folder has no speakers to draw trials from."""
    from descant import api
    from descant.inference.recordings import is_recording
    from descant.tasks.abilities import Embeds
    from descant.transcripts.rttm import is_rttm

    files = list(folder.glob("*")) if os.path.isdir(folder) and not options["trials"] else []  # noqa: PTH112
    if not any(map(is_rttm, files)) or not any(map(is_recording, files)) or (folder / "wav.scp").exists():
        return False
    return isinstance(api.load(options["model"], device="cpu", trust_task=options["trust_task"]).task, Embeds)


def _refuse(options: list[str], where: str) -> None:
    if options:
        raise DescantError(f"{options[0]} does not apply {where}.", f"Leave out {' and '.join(options)}.")
