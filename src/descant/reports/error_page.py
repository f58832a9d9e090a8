"""One self-contained HTML page of a recogniser's errors, with the audio of the worst utterances."""

import base64
import io
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile

from descant.data.audio import AudioError, read_blocks
from descant.data.utterance import Utterance
from descant.files import write_atomically
from descant.messages import counted, format_duration
from descant.reports.listing import count_confusions
from descant.reports.pages import render
from descant.reports.rate_tables import group_table, interval_method, with_interval
from descant.scoring.analysis import COUNTS_OF_RATE, Analysis
from descant.storage.training_words import TrainingWords

PAGE_SUFFIXES = (".html", ".htm")
WORST_UTTERANCES = 50
LISTED_WORDS = 20
MAX_CLIP_SECONDS = 60
MAX_SHOWN_WORDS = 400
MAX_AUDIO_MEGABYTES = 20


class Clip(NamedTuple):
    url: str = ""
    note: str = ""


def write_error_page(
    path: Path,
    analysis: Analysis,
    figures: Mapping[str, Any],
    *,
    model: Path,
    manifest: Path,
    sample_rate: int,
    trained_on: TrainingWords | None,
) -> None:
    wrong = sorted((row for row in analysis.rows if row.errors), key=lambda row: -row.errors)
    worst = wrong[:WORST_UTTERANCES]
    page = render(
        "error_page.html",
        title=f"Errors on {manifest.resolve().name}",
        summary=[("Model", model), ("Test set", manifest), *_summary(analysis, figures)],
        groups={column: group_table(column, rows) for column, rows in figures.get("by", {}).items()},
        confusions=_confusions(analysis),
        listed=LISTED_WORDS,
        unseen=trained_on and _unseen(analysis, trained_on),
        wrong=len(wrong),
        worst=list(zip(worst, _clips([row.utterance for row in worst], sample_rate), strict=True)),
        limits={"seconds": MAX_CLIP_SECONDS, "words": MAX_SHOWN_WORDS, "megabytes": MAX_AUDIO_MEGABYTES},
    )
    write_atomically(path, page)


def _summary(analysis: Analysis, figures: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    length = format_duration(sum(each.duration for each in analysis.utterances))
    yield "Size", f"{counted(figures['utterances'], 'utterance')}, {counted(figures['words'], 'word')}, {length}"
    for name in figures:
        if name.removesuffix("_normalised") in COUNTS_OF_RATE:
            yield f"{name} (%)", with_interval(figures, name)
    if method := interval_method(figures):
        yield "In brackets", method
    if analysis.metric == "mer":
        yield "Words", "In a script without spaces, each character counts as a word."


def _confusions(analysis: Analysis) -> dict[str, tuple[int, Sequence[str], list[tuple[object, ...]]]]:
    """For each kind of error: the total, a heading and the rows."""
    return {
        kind: (
            sum(count for *_, count in found),
            ("Count", "Reference", "Written as") if kind == "substitutions" else ("Count", "Word"),
            [(count, *filter(None, words)) for *words, count in found],
        )
        for kind, found in count_confusions(row.alignment for row in analysis.rows).items()
    }


def _unseen(analysis: Analysis, trained_on: TrainingWords) -> dict[str, object]:
    counts: Counter[str] = Counter()
    mistakes: dict[str, Counter[str]] = defaultdict(Counter)
    for reference, hypothesis in (pair for row in analysis.rows for pair in row.alignment):
        if reference is not None:
            counts[reference] += 1
            if hypothesis != reference:
                mistakes[reference][hypothesis or "—"] += 1
    unseen = {word for word in counts if word not in trained_on}

    def total(label: str, words: set[str]) -> tuple[str, ...]:
        count, wrong = sum(counts[word] for word in words), sum(mistakes[word].total() for word in words)
        return label, f"{count:,}", f"{wrong:,}", f"{100 * wrong / count:.1f}" if count else "—"

    return {
        "complete": trained_on.complete,
        "totals": [total("Seen in training", counts.keys() - unseen), total("Unseen", unseen)],
        "words": [
            (word, counts[word], mistakes[word].total(), ", ".join(each for each, _ in mistakes[word].most_common(3)))
            for word in sorted(unseen, key=lambda word: (-mistakes[word].total(), -counts[word], word))
        ],
    }


def _clips(utterances: Sequence[Utterance], sample_rate: int) -> Iterator[Clip]:
    room = MAX_AUDIO_MEGABYTES * 10**6
    for utterance in utterances:
        try:
            url = _audio_url(utterance, sample_rate) if room > 0 else ""
        except AudioError as error:
            yield Clip(note=f"No audio: {error.problem}")
            continue
        if (room := room - len(url)) <= 0:
            yield Clip(note="No audio: the page has reached its size limit.")
        else:
            is_cut = utterance.duration > MAX_CLIP_SECONDS
            yield Clip(url, f"The audio is the first {MAX_CLIP_SECONDS} s." if is_cut else "")


def _audio_url(utterance: Utterance, sample_rate: int) -> str:
    """As FLAC, which browsers play whatever the source was, and which adds no distortion of its own."""
    samples, most = np.zeros(0, np.float32), MAX_CLIP_SECONDS * sample_rate
    for block in read_blocks(utterance, sample_rate):
        if len(samples := np.concatenate([samples, block])) >= most:
            break
    file = io.BytesIO()
    soundfile.write(file, samples[:most], sample_rate, "PCM_16", format="FLAC")
    return "data:audio/flac;base64," + base64.b64encode(file.getvalue()).decode()
