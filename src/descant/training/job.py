"""What each rank does for `descant train`: check, set up or resume, train, deliver."""

import logging
import math
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from descant import pulse
from descant.cluster.group import Group
from descant.cluster.watchdog import Watchdog
from descant.repeats import counting_repeats
from descant.storage.checkpoints import warn_if_outdated
from descant.storage.layout import RunFolder
from descant.training.logs.ending import announce_end
from descant.training.logs.log_file import keeping_log
from descant.training.logs.reporter import Reporter
from descant.training.loop import Loop
from descant.training.startup.capture import capture_graphs
from descant.training.startup.dev_audio import try_dev_audio
from descant.training.startup.records import record_graphs
from descant.training.startup.request import Request
from descant.training.startup.stages import start_run

logger = logging.getLogger(__name__)


def train(arguments: dict[str, Any], group: Group, watchdog: Watchdog) -> bool:
    """Whether the run is finished."""
    with ExitStack() as held:
        log = held.enter_context(keeping_log(RunFolder(Path(arguments["out"])), watchdog.log_failure_to))
        held.enter_context(counting_repeats())
        request = Request.of(arguments)
        recipe = request.recipe
        watchdog.stall_seconds = recipe.trainer.train.stall_seconds
        run, memory = start_run(request, group, f"Rank {group.rank}{watchdog.place}", held, log)
        state = run.state
        lost_log = None
        if not state.finished and (state.validation_pending or state.step < (recipe.trainer.train.stop_at or math.inf)):
            group.from_leader(lambda: try_dev_audio(run))
            with pulse.on_device(group.card is not None):
                memory.check()
                capture_graphs(run.learner, memory, run.corpus.planner.shapes, recipe.trainer.train, group)
            group.from_leader(lambda: record_graphs(run))
            reporter = held.enter_context(closing(Reporter(run, watchdog.ask_caller)))
            Loop(run, memory, reporter).train()
            lost_log = reporter.write_failure
        if state.finished:
            run.deliver()
            group.from_leader(lambda: announce_end(run))
        else:
            logger.info("Paused after step %d of %d. Repeat the command to resume.", state.step, state.total_steps)
            warn_if_outdated(run.folder.model)
        if lost_log:
            raise lost_log
    return state.finished
