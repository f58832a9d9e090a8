"""A stored model on its device, and what every use of it shares."""

import copy
import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

import torch

from descant.cluster.devices import warn_of_unused_gpu
from descant.data.audio import AudioError
from descant.data.audio.recording import Given, InMemory, OnDisk, Recording
from descant.data.index import Utterance
from descant.errors import DescantError
from descant.inference.guidance.knowledge import Knowledge, able_search
from descant.inference.prediction import (
    BATCH_SECONDS,
    batch_rows,
    predict,
    predict_in_pieces,
    predict_waveforms,
    whole_seconds,
)
from descant.messages import counted
from descant.models.layers.int8 import use_int8
from descant.repeats import listed
from descant.search.settings import SearchSettings
from descant.settings import flatten, validate
from descant.storage.checkpoints import find_model
from descant.storage.model_folder import StoredModel
from descant.tasks.abilities import ModelsText, TakesGuide
from descant.tasks.task import BUILT_IN_TASKS
from descant.text.normalisation import NORMALISATION_SETTINGS
from descant.text.reading import load_tokenizer
from descant.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

CHANGEABLE = ("search.", *(f"text.{name}." for name in NORMALISATION_SETTINGS))

Ability = TypeVar("Ability")


def choose_device(name: str | torch.device | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        if device.type not in BATCH_SECONDS:
            raise RuntimeError("only the CPU and CUDA are supported")
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, TypeError) as error:
        raise DescantError(
            f"The device {name!r} cannot be used with torch {torch.__version__}: {str(error).splitlines()[0]}",
            "Give cpu, cuda or cuda:N; `descant doctor` checks the cards.",
        ) from None
    if not name and device.type == "cpu":
        warn_of_unused_gpu()
    return device


class LoadedModel:
    def __init__(
        self, path: Path, overrides: Mapping[str, Any], device: str | torch.device | None, trust_task: bool
    ) -> None:
        if fixed := [name for name in flatten(overrides) if not f"{name}.".startswith(CHANGEABLE) or "." not in name]:
            raise DescantError(
                f"{fixed[0]} is fixed by training.",
                "Only search.* settings can be given here, and text.case, text.punctuation and text.replacements.",
            )
        self.device, self.trust_task = choose_device(device), trust_task
        self.folder = find_model(path)
        stored = StoredModel.load(self.folder, trust_task=trust_task, changes=overrides)
        self.task, self.settings, self.facts = stored.task, stored.settings, dict(stored.facts)
        self.sample_rate = stored.settings.features.sample_rate
        self.task.model.to(self.device).eval()
        self.knowledge, self._given, self._task_name = Knowledge(), flatten(overrides), stored.task_name
        self.asked_search = self.task.search if isinstance(self.task, TakesGuide) else SearchSettings()
        """Before hot words, a language model or an n-best list have widened it."""
        if self.asked_search.nbest:
            self.task = self.guided(self.knowledge, {}).task

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """With the stored normalisation, since `text.*` overrides change only how transcripts are scored."""
        return Vocabulary(load_tokenizer(self.folder))

    def guided(self, knowledge: Knowledge, changes: Mapping[str, Any]) -> Self:
        """A model with the same weights, whose search has this knowledge and these changes to its settings."""
        task, view = self.offering(TakesGuide, "a recogniser"), copy.copy(self)
        search = validate(SearchSettings, self.asked_search.model_dump() | dict(changes), "the call", "search.")
        guide = knowledge.guide(search, task, self.vocabulary, self.device)
        view.task = task.guided(able_search(search, guide, self._given), guide)
        view.knowledge, view.asked_search = knowledge, search
        return view

    def use_int8(self) -> None:
        """Take the encoder's large matrix products in 8-bit integers from now on, which is faster and less precise."""
        if self.device.type != "cpu":
            raise DescantError(
                f"int8 is for a CPU, and the model is on {self.device}.", "Add --device cpu, or leave out --int8."
            )
        if not use_int8(getattr(self.task.model, "whole_encoder", self.task.model)):
            logger.warning("int8 has no effect: this model has no large linear layers.")
        elif torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
            logger.warning("This CPU lacks AVX2, without which torch may be slower in int8 than in float32.")

    def warn_of_idle_overrides(self, given_as: Mapping[str, str] | None = None, *, is_final: bool = False) -> None:
        """Unless the model `is_final`, a later call may still bring hot words or a language model."""
        if self._task_name not in BUILT_IN_TASKS:  # A user's task may read any setting.
            return
        unused = getattr(self.task, "settings", self.settings).unused_in_decoding()
        if isinstance(self.task, TakesGuide) and self.task.search.method != self.asked_search.method:
            unused["search.method"] = "hot words, language models and n-best lists need a beam search"
        unused |= self.knowledge.settings_not_in_use() if is_final else {}
        for name in filter(unused.__contains__, self._given):
            logger.warning("%s has no effect: %s.", (given_as or {}).get(name, name), unused[name])

    def offering(self, ability: type[Ability], called: str) -> Ability:
        """The task, if it has this ability."""
        if not isinstance(self.task, ability):
            if isinstance(self.task, ModelsText):
                raise DescantError(
                    f"This is a language model, not {called}.",
                    "To decode with it, give a recogniser as the model, and this one as --lm.",
                )
            raise DescantError(
                f"This is a {type(self.task).__name__} model, not {called}.",
                "`transcribe` takes recognisers, `embed` and `verify` take speaker models, and `evaluate` takes any.",
            )
        return self.task

    def given(self, audio: object, sample_rate: object, argument: str = "audio") -> Given:
        return Given(audio, sample_rate, self.sample_rate, argument)

    def predict_recordings(self, recordings: Sequence[Recording | AudioError]) -> list[Any]:
        """In batches. An error stays in its place, and so does that of a file which cannot be read."""
        results: list[Any] = list(recordings)
        if files := {place: each for place, each in enumerate(recordings) if isinstance(each, OnDisk)}:
            for place, result in zip(files, self.predict([each.utterance for each in files.values()]), strict=True):
                results[place] = files[place].named(result) if isinstance(result, AudioError) else result
        longest, rate, short = self.facts.get("longest_seconds"), self.sample_rate, {}
        for place, each in enumerate(recordings):
            if isinstance(each, InMemory) and each.duration > whole_seconds(self.task, longest):
                results[place] = predict_in_pieces(self.task, each.blocks(rate), self.device, longest)
            elif isinstance(each, InMemory):
                short[place] = each
        places = list(short)
        for rows in batch_rows(list(short.values()), BATCH_SECONDS[self.device.type]):
            waveforms = [short[places[row]].waveform(rate) for row in rows]
            for row, result in zip(rows, predict_waveforms(self.task, waveforms, self.device), strict=True):
                results[places[row]] = result
        return results

    def predict(self, utterances: Sequence[Utterance]) -> list[Any]:
        """An utterance that cannot be read has its AudioError in its place."""
        batches = batch_rows(utterances, BATCH_SECONDS[self.device.type])
        longest = self.facts.get("longest_seconds")
        results = dict(predict(self.task, utterances, batches, self.sample_rate, self.device, longest_seconds=longest))
        return [results[row] for row in range(len(utterances))]

    def predict_all(self, utterances: Sequence[Utterance], source: str | Path) -> list[Any]:
        results = self.predict(utterances)
        failures = [
            (utterance.id, result.problem)
            for utterance, result in zip(utterances, results, strict=True)
            if isinstance(result, AudioError)
        ]
        if failures:
            raise DescantError(
                f"{len(failures):,} of the {counted(len(utterances), 'utterance')} in {source} cannot be decoded, "
                f"and a score of the rest would mislead:{listed(failures)}",
                "Restore or remove them; `descant data check` lists every problem.",
            )
        return results
