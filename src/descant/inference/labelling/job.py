"""What each rank does for `descant label`. In each round rank 0 hands every rank a part, and stores what comes back."""

import logging
import os
import time
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from descant import pulse
from descant.cluster.capacity import own_cores
from descant.cluster.group import Group
from descant.cluster.signals import on_stop_signal
from descant.cluster.watchdog import Watchdog
from descant.data.cache import cache_folder, short_digest
from descant.data.pool import Pool, look_ahead
from descant.data.readers import chunks
from descant.data.utterance import Utterance
from descant.errors import DescantError
from descant.files import explain_write_errors
from descant.inference.labelling.delivery import deliver
from descant.inference.labelling.filters import Filters
from descant.inference.labelling.inputs import Inputs
from descant.inference.labelling.labeller import Labeller, Read, explained
from descant.inference.labelling.parts import Part, into_parts, key_of
from descant.inference.labelling.progress import SUFFIX, Labelled, Progress, open_progress, progress_file
from descant.inference.loaded import LoadedModel
from descant.inference.prediction import READERS, release_freed_memory
from descant.messages import counted, format_duration, list_some
from descant.repeats import counting_repeats, warn_of

logger = logging.getLogger(__name__)

REPORT_SECONDS = 30


def label(arguments: dict[str, Any], group: Group, watchdog: Watchdog) -> dict[str, Any] | None:
    """On rank 0 the counts, or None if a signal has paused the work."""
    # The number of threads changes the order of sums, and with it a score or even a word.
    torch.set_num_threads(1)
    pulse.beat("loading the model")
    model = LoadedModel(Path(arguments["model"]), arguments["overrides"], str(group.device), arguments["trust_task"])
    model.warn_of_idle_overrides()
    if arguments["int8"]:
        model.use_int8()
    labeller = Labeller(model, arguments["max_seconds"])
    with ExitStack() as held:
        held.enter_context(counting_repeats())
        leader = None
        if group.leads:
            _announce_devices(group)
            leader = _Leader(arguments, labeller.identity(), held)
        if not _work(labeller, group, leader):
            logger.info("Paused. Repeat the command to resume, on any number of devices.")
            return None
        return leader.finish() if leader else None


def _work(labeller: Labeller, group: Group, leader: "_Leader | None") -> bool:
    """Whether all parts are done. Each rank reads its next part while it transcribes one."""
    signals: list[int] = []

    def rounds(readers: Pool) -> Iterator[tuple[str | None, list[Future[list[Read]]]]]:
        while shares := group.from_leader(lambda: leader.take(group.size) if leader else []):
            key, part = shares[group.rank] if group.rank < len(shares) else (None, [])
            yield key, [readers.submit(labeller.read, some) for some in chunks(part, 1 + len(part) // READERS)]

    with Pool(READERS) as readers, on_stop_signal(signals.append):
        for key, reads in look_ahead(rounds(readers), 1):
            labelled = labeller.label((read for some in reads for read in some.result()), lambda: bool(signals))
            release_freed_memory()
            outcomes = group.gather((key, labelled, bool(signals)))
            if leader:
                leader.store({key: labelled for key, labelled, _ in outcomes if key and labelled})
            if any(stopped for _, _, stopped in outcomes):
                return False
    return True


def _announce_devices(group: Group) -> None:
    cores = len(own_cores())
    has_idle_cores = not group.card and group.local_size < cores
    hint = (
        f" Each process uses one core; --cpu-procs {cores} uses all cores, if the memory allows."
        if has_idle_cores
        else ""
    )
    logger.info(
        "Labelling with %s on %s.%s",
        counted(group.size, "process", "processes"),
        "GPUs" if group.card else "the CPU",
        hint,
    )


class _Leader:
    """Rank 0's own duties. Of the parts that have passed it keeps only the keys."""

    def __init__(self, arguments: dict[str, Any], identity: dict[str, Any], held: ExitStack) -> None:
        self._arguments, self._out = arguments, Path(arguments["out"])
        audio = [os.path.abspath(path) for path in arguments["audio"]]  # noqa: PTH100  Links stay.
        identity |= {
            "--int8": arguments["int8"],
            "the audio": f"{list_some(audio, 3)} ({short_digest(str(audio))[:8]})",
        }
        pulse.beat("finding the recordings")
        self._inputs = Inputs(arguments["audio"])
        self._progress: Progress = held.enter_context(
            open_progress(progress_file(self._out) or _in_cache(identity), identity)
        )
        if self._progress.done:
            logger.info(
                "Resuming: %s holds %s.", self._progress.path, counted(len(self._progress.done), "finished part")
            )
        self._pending = held.enter_context(closing(self._pending_parts()))
        self._keys: list[str] = []
        self._failures: dict[str, None] = {}
        self._begun = self._repeated = 0
        self._seconds, self._reported_at = 0.0, time.monotonic()

    def take(self, count: int) -> list[tuple[str, Part]]:
        return list(islice(self._pending, count))

    def store(self, results: dict[str, Labelled]) -> None:
        for key, labelled in results.items():
            self._progress.add(key, labelled)
            self._seconds += sum(line["duration"] for line in labelled.lines)
            for failure in labelled.failures:
                self._note(failure)
        if time.monotonic() - self._reported_at > REPORT_SECONDS:
            self._reported_at = time.monotonic()
            place = f"{self._begun:,} of {len(self._inputs):,}"
            logger.info("Transcribed %s; reading recording %s.", format_duration(self._seconds), place)

    def finish(self) -> dict[str, Any]:
        pulse.beat(f"writing {self._out}")
        if self._repeated:
            logger.info(
                "%s given more than once, and labelled once.",
                counted(self._repeated, "recording was", "recordings were"),
            )
        lines = (line for key in self._keys for line in self._progress[key].lines)
        counts = deliver(lines, Filters(**self._arguments["filters"]), self._out)
        dropped = ", ".join(f"{count:,} for {reason}" for reason, count in counts["dropped"].items())
        if any(counts["dropped"].values()) and not counts["kept"]:
            raise DescantError(
                f"Every piece was dropped, so {self._out} is not written: {dropped}.",
                "Check that the model suits the audio, or repeat the command with looser filters, such as "
                f"--min-score 0. The transcripts are kept for that in {self._progress.path}.",
            )
        if not (self._arguments["keep_progress"] and counts["kept"]):
            with explain_write_errors(self._progress.path):
                self._progress.path.unlink(missing_ok=True)
        if not counts["kept"]:
            raise DescantError(f"No recording can be read, so {self._out} is not written.", "See the warnings above.")
        kept = f"{counted(counts['kept'], 'model-labelled piece')}, {format_duration(counts['seconds'])}"
        logger.info("Wrote %s, to %s.\nDropped: %s.", kept, self._out, dropped)
        return counts | {"unreadable": list(self._failures)}

    def _pending_parts(self) -> Generator[tuple[str, Part], None, None]:
        for part in into_parts(self._readable()):
            self._keys.append(key := key_of(part))
            if key not in self._progress.done:
                yield key, part

    def _readable(self) -> Iterator[Utterance]:
        for recording in self._inputs.recordings():
            self._begun += 1
            if isinstance(recording, DescantError):
                self._note(explained(recording))
            elif recording:
                yield recording
            else:
                self._repeated += 1

    def _note(self, failure: str) -> None:
        if failure not in self._failures:
            self._failures[failure] = None
            warn_of(failure.partition(" ")[0].rstrip(":"), failure)


def _in_cache(identity: dict[str, Any]) -> Path:
    with explain_write_errors(folder := cache_folder() / "labelling"):
        folder.mkdir(parents=True, exist_ok=True)
    return folder / (short_digest(ascii(identity)) + SUFFIX)
