"""Start-up, as one list of stages. Every rank goes through all of them, in step with the others."""

import logging
from contextlib import ExitStack

from descant.cluster.group import Group
from descant.inference.text_scoring import warn_of_unknown_text
from descant.training.logs.log_file import LogFile
from descant.training.run import Run
from descant.training.sources import check_sources
from descant.training.startup.admission import (
    check_same_settings,
    check_vocabulary,
    claim_folder,
    open_data,
    state_to_go_on_from,
)
from descant.training.startup.building import build_learner, build_model
from descant.training.startup.data_changes import record_rows
from descant.training.startup.idle_ranks import warn_of_idle_ranks
from descant.training.startup.kernel_choice import choose_kernels
from descant.training.startup.memory import MemoryCheck
from descant.training.startup.numerics import configure_numerics, core_share
from descant.training.startup.planning import follow_plan, plan_corpus
from descant.training.startup.preflight import check_cluster
from descant.training.startup.records import record_start
from descant.training.startup.request import Request

logger = logging.getLogger(__name__)


def start_run(request: Request, group: Group, place: str, held: ExitStack, log: LogFile) -> tuple[Run, MemoryCheck]:
    """Checks come in the order of their cost, so that a fault is found as early as it can be.

    `place` names this rank in messages. `held` gets what must last as long as the run: its lock and its kernels.
    """
    recipe, folder, settings = request.recipe, request.folder, request.recipe.trainer.train
    precision = configure_numerics(settings, group)
    identity = check_same_settings(recipe, precision, group)
    cluster = check_cluster(group, folder.path)
    claim_folder(folder, group, held)
    log.open_if_run(group)
    state = state_to_go_on_from(folder, recipe, identity, group)
    found, state = open_data(request, state, group)
    data = found.data
    check_sources(recipe.text, data.parts, list(found.given.dev.values()), request.weights, resuming=state.step > 0)
    model, origin = build_model(request, data.train, state.step, group)
    check_vocabulary(model.task, found.corrected, folder)
    learner = build_learner(request, model.task, precision, state.step, group)
    kernels = held.enter_context(choose_kernels(learner.kernel_checks(), group, settings.plain_kernels, place))
    corpus = plan_corpus(recipe, learner, data, state.asked_seconds, group, place)
    state = follow_plan(state, corpus, learner.average, folder, bool(found.corrected))
    if not state.step:
        corpus.warn_of_stated_epochs(request.command.given)
    loader = corpus.loader(pin_memory=group.card is not None, cores=core_share(group))
    run = Run(recipe, group, folder, model, learner, corpus, loader, data.dev_sets, state, kernels)
    group.from_leader(lambda: record_start(run, cluster | {"precision": precision}, request.facts() | origin))
    log.open_if_run(group)
    group.from_leader(lambda: record_rows(request, found.given, data))
    _announce(run)
    for index in found.given.dev.values() if not model.task.reads_audio and not state.step else ():
        warn_of_unknown_text(model.task, index)
    return run, MemoryCheck(learner, recipe, corpus, state.step, place)


def _announce(run: Run) -> None:
    settings, state, size = run.recipe.trainer, run.state, run.group.size
    run.corpus.announce(resuming=state.step > 0)
    warn_of_idle_ranks(run.corpus.planner, size, run.corpus.sample_rate)
    logger.info(
        "Training %s parameters in %s%s%s.",
        f"{int(run.learner.flat.sizes.sum()):,}",
        run.learner.forward.precision,
        ", in exact mode" if settings.train.exact else "",
        f", resuming after step {state.step}" if state.step else "",
    )
