"""Audio without text to a manifest."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from descant.cli.decoding import (
    Beam,
    ChunkFrames,
    Head,
    Int8,
    Language,
    LeftFrames,
    Method,
    merged_overrides,
    search_overrides,
)
from descant.cli.options import CpuProcs, Gpus, Model, Overwrite, Port, TrustTask
from descant.cli.reading import AudioRoot, RunPipes
from descant.errors import DescantError
from descant.inference.labelling.filters import Filters
from descant.messages import counted


def label(
    model: Model,
    audio: Annotated[list[str], Argument(help="Audio or video files, folders, or manifests, whose text is ignored.")],
    out: Annotated[Path, Option(help="The manifest to write, as JSON lines.")],
    max_seconds: Annotated[
        float | None, Option(help="The longest piece. Default: 20, or what suits the model.")
    ] = None,
    min_score: Annotated[float, Option(help="Drop a piece whose confidence is lower.")] = Filters.min_score,
    min_words_per_second: Annotated[
        float, Option(help="Drop a piece with fewer words per second.")
    ] = Filters.min_words_per_second,
    max_words_per_second: Annotated[
        float, Option(help="Drop a piece with more words per second.")
    ] = Filters.max_words_per_second,
    max_repeats: Annotated[
        int, Option(help="Drop a piece in which a phrase is repeated more often in a row. 0: no limit.")
    ] = Filters.max_repeats,
    keep_progress: Annotated[
        bool, Option("--keep-progress", help="Keep the unfiltered transcripts, to try other filters quickly.")
    ] = False,
    overwrite: Overwrite = False,
    gpus: Gpus = None,
    cpu_procs: CpuProcs = None,
    port: Port = None,
    method: Method = None,
    beam: Beam = None,
    head: Head = None,
    language: Language = None,
    chunk_frames: ChunkFrames = None,
    left_frames: LeftFrames = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any other search setting. May be repeated.")
    ] = None,
    int8: Int8 = False,
    trust_task: TrustTask = False,
    audio_root: AudioRoot = None,
    run_pipes: RunPipes = False,
    pause_status: Annotated[
        int, Option(min=0, max=255, help="The exit status if a signal pauses the work, such as 75.")
    ] = 0,
) -> None:
    """Cut, transcribe and filter audio into a model-labelled manifest. Repeat the command to resume."""
    from descant.api import labelling

    options = search_overrides(
        method=method, beam=beam, head=head, language=language, chunk_frames=chunk_frames, left_frames=left_frames
    )
    labels = labelling.label(
        model,
        audio,
        merged_overrides(options, settings or ()),
        out=out,
        max_seconds=max_seconds,
        min_score=min_score,
        min_words_per_second=min_words_per_second,
        max_words_per_second=max_words_per_second,
        max_repeats=max_repeats,
        gpus=gpus,
        cpu_procs=cpu_procs,
        port=port,
        int8=int8,
        keep_progress=keep_progress,
        overwrite=overwrite,
        trust_task=trust_task,
    )
    if not labels.finished:
        raise Exit(pause_status)
    if labels.unreadable:
        raise DescantError(
            f"{counted(len(labels.unreadable), 'input')} could not be read; the first: {labels.unreadable[0]}",
            "The warnings above give each cause. All other audio is labelled.",
        )
