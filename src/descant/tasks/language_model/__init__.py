"""A neural language model over a recogniser's tokens."""

from descant.tasks.language_model.settings import LanguageModelSettings
from descant.tasks.language_model.task import LanguageModel

__all__ = ["LanguageModel", "LanguageModelSettings"]
