"""Enrolling people, and naming the speaker of a recording."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from descant.cli.options import Device, Json, Model, Overwrite, TrustTask, print_json
from descant.cli.reading import AudioRoot, RunPipes
from descant.messages import counted, list_some, printable
from descant.repeats import tell_error

logger = logging.getLogger(__name__)

Threshold = Annotated[
    float | None,
    Option(help="The cosine score above which a voice gets a name. Default: from the voices and the model."),
]


def enrol(
    model: Model,
    people: Annotated[Path, Argument(help="A folder with a sub-folder for each person, or a manifest with speakers.")],
    out: Annotated[Path, Option(help="The .npz file of voices to write.")],
    device: Device = None,
    trust_task: TrustTask = False,
    overwrite: Overwrite = False,
    audio_root: AudioRoot = None,
    run_pipes: RunPipes = False,
) -> None:
    """Store people's voices, so that `identify` and `diarise` can name them."""
    from descant import api
    from descant.storage.kinds import VOICES
    from descant.storage.outputs import Outputs

    loaded = api.load(model, device=device, trust_task=trust_task)
    Outputs(overwrite, manifests=[people], model=loaded.folder).check_file(out, VOICES)
    voices = loaded.enrol(people)
    voices.save(out, overwrite)
    logger.info("Enrolled %s in %s: %s.", counted(len(voices.names), "person", "people"), out, list_some(voices.names))


def identify(
    model: Model,
    audio: Annotated[list[str], Argument(help="Audio files, or folders of them.")],
    voices: Annotated[Path, Option(help="The file that `descant enrol` wrote with this model.")],
    threshold: Threshold = None,
    json: Json = False,
    device: Device = None,
    trust_task: TrustTask = False,
) -> None:
    """Name the enrolled person who speaks in each file. A line has the path, the name or `unknown`, and the score."""
    from descant import api
    from descant.data.audio import AudioError
    from descant.inference.identification import Identifier
    from descant.inference.recordings import find_recordings, use_each
    from descant.transcripts.turns import UNKNOWN

    found = find_recordings(audio)
    loaded = api.load(model, device=device, trust_task=trust_task)
    identifier, status = Identifier(loaded, voices, threshold), 0
    for path, answer in use_each(found, identifier.identify):
        if isinstance(answer, AudioError):
            tell_error(path, answer)
            status = answer.exit_status
            if json:
                print_json({"audio": path, "speaker": None, "error": answer.problem})
            continue
        if json:
            print_json({"audio": path, **asdict(answer)})
        else:
            print(f"{printable(path)}\t{printable(answer.speaker or UNKNOWN)}\t{answer.score:.4f}")
    raise Exit(status)
