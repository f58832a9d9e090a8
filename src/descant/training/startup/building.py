"""The stages that build the model and its learner: afresh if `step` is 0, or else from that step's checkpoint."""

import logging
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from descant import pulse
from descant.cluster.group import Group
from descant.data.index import Index
from descant.files import atomic_folder, remove_folder
from descant.storage.checkpoints import Checkpoints, find_model
from descant.storage.model_folder import StoredModel
from descant.storage.origin import describe_origin
from descant.storage.training_words import WORDS_FILE, TrainingWords
from descant.tasks.abilities import Transcribes
from descant.tasks.task import Task
from descant.training.adapters import add_adapters
from descant.training.fine_tuning import freeze, freeze_for_adapters, initialise_from, keep_vocabulary
from descant.training.recipe import Precision
from descant.training.startup.preflight import check_disk
from descant.training.startup.request import Request
from descant.training.step.learner import Learner
from descant.training.step.micro_batch import ForwardPass, seed_globally
from descant.training.step.stored_learner import learning_parameters, restore_learner, stored_state

logger = logging.getLogger(__name__)


def build_model(request: Request, train: Index, step: int, group: Group) -> tuple[StoredModel, dict[str, Any]]:
    """The model on its device, and for `run.json` what --init gave it."""
    recipe, prepared = request.recipe, request.folder.prepared
    if not step:
        group.from_leader(lambda: _prepare(request, train, group))
    pulse.beat("building the model")
    seed_globally(group.device, "weights", recipe.trainer.seed)
    source = Checkpoints(request.folder).path(step) if step else prepared
    model = StoredModel.build(recipe.trainer.task, recipe.task_type, recipe.task, source)
    group.gather(None)
    group.from_leader(lambda: remove_folder(prepared))
    network, settings = model.task.model, recipe.trainer.finetune
    untrained: Collection[str] = () if step else network.state_dict().keys()
    origin = {}
    if (init := request.init) and not step:
        tensors = group.from_leader(lambda: initialise_from(init, model, request.init_as_given))
        described = group.from_leader(lambda: describe_origin(init, request.init_as_given))
        origin, untrained = {"init": described | tensors}, tensors["reset"]
    freeze(network, settings.freeze, untrained)
    adapted = []
    if settings.adapter_rank:
        adapted = freeze_for_adapters(network, learning_parameters(source) if step else untrained)
        if recipe.trainer.optimiser.method == "scaled_adam":
            logger.warning(
                "Adapters begin at zero and ScaledAdam moves a tensor in proportion to its size, so they will hardly "
                "learn. Set optimiser.method=adamw optimiser.lr=0.001."
            )
    model.task.move_to(group.device)
    if not step:
        for tensor in network.state_dict().values():
            group.copy_from_leader(tensor)
    add_adapters(network, adapted, settings.adapter_rank, recipe.trainer.seed)
    network.train()
    return model if step else _with_training_words(model, request, train, group), origin


def _prepare(request: Request, train: Index, group: Group) -> None:
    recipe, trainer = request.recipe, request.recipe.trainer
    pulse.beat("preparing the task")
    seed_globally(group.device, "preparation", trainer.seed)
    with atomic_folder(request.folder.prepared) as folder:
        if not keep_vocabulary(
            request.init, trainer.task, trainer.finetune, train, folder, recipe.text, request.init_as_given
        ):
            recipe.task_type.prepare(recipe.task, train, folder)


def _with_training_words(model: StoredModel, request: Request, train: Index, group: Group) -> StoredModel:
    if not isinstance(task := model.task, Transcribes):
        return model

    def record() -> bytes:
        words = TrainingWords.of(train, task.tokenizer.form)
        return (words.after(TrainingWords.read(find_model(request.init))) if request.init else words).as_file()

    return replace(model, files={**model.files, WORDS_FILE: group.from_leader(record)})


def build_learner(request: Request, task: Task, precision: Precision, step: int, group: Group) -> Learner:
    """Its size is only now known, so this also checks that the disk has room for the checkpoints."""
    trainer, settings, checkpoints = request.recipe.trainer, request.recipe.task, Checkpoints(request.folder)
    forward = ForwardPass(task, settings.augment, trainer.seed, group.device, precision, settings.features.sample_rate)
    learner = Learner(forward, trainer, group)
    if step:
        restore_learner(learner, checkpoints.path(step))
    # Those that are kept, the best, and the one being written; each also holds the weights as a model.
    size = sum(tensor.nbytes for tensor in (*stored_state(learner).values(), *task.model.parameters()))
    to_come = max(1, trainer.checkpoint.keep + 2 - len(checkpoints.steps()))
    check_disk(request.folder.path, to_come * size, group)
    return learner
