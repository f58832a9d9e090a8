"""How large a hot word's bonus is: its weight, times how much the search would otherwise hold against the phrase.

The same bonus for every token is either too small for a new name, or so large that a known word replaces others.
"""

import math
from collections.abc import Callable, Sequence

from descant.search.guide import Weighted
from descant.search.hot_words import Phrase
from descant.search.step_models import sentence_scores
from descant.tasks.abilities import TakesGuide
from descant.text.hot_words import SpelledHotWord
from descant.text.vocabulary import Vocabulary

# At a weight of 1: the fraction of a phrase's surprise that is made good, where the head can tell that surprise.
OF_SURPRISE = 0.15
# Where it cannot: a bonus for the phrase, and the fraction of the surprise that random tokens would cause.
# A CTC head expects little, so there a smaller bonus is enough, and a larger one turns "window" into "windows".
FOR_A_PHRASE, OF_RANDOM_SURPRISE = 1.0, {"ctc": 0.05, "attention": 0.1}
# Beside a language model, a hot word with at least this weight costs no more than a short sentence of usual words.
FULL_WEIGHT, USUAL_COST = 2.0, 10.0
BLOCK_PHRASES = 256

Spellings = Sequence[Sequence[int]]


def with_bonuses(
    hot_words: Sequence[SpelledHotWord], default_weight: float, task: TakesGuide, vocabulary: Vocabulary, lms: Weighted
) -> list[Phrase]:
    """All the spellings of a phrase get the bonus of the likeliest, or the oddest one would always win."""
    spellings = [tokens for each in hot_words for tokens in each.spellings]
    bare = [tokens[tokens[0] == vocabulary.space :] for tokens in spellings]
    scales = iter(_in_blocks(lambda block: _scales(block, task, vocabulary), spellings))
    costs = iter(_in_blocks(lambda block: _unusual_costs(block, lms), bare))
    phrases = []
    for each in hot_words:
        weight = default_weight if each.weight is None else each.weight
        scale, cost = (min(next(values) for _ in each.spellings) for values in (scales, costs))
        if bonus := weight * scale + cost * min(1, max(0, weight) / FULL_WEIGHT):
            phrases += [Phrase(tokens, bonus, each.ends_with_word) for tokens in each.spellings]
    return phrases


def _scales(spellings: Spellings, task: TakesGuide, vocabulary: Vocabulary) -> list[float]:
    # Every word starts with the space, so that token does not count.
    skipped = [int(tokens[0] == vocabulary.space) for tokens in spellings]
    if surprises := task.surprises(spellings):
        return [OF_SURPRISE * sum(each[skip:]) for each, skip in zip(surprises, skipped, strict=True)]
    of_token = OF_RANDOM_SURPRISE[task.search.head] * math.log(len(vocabulary.texts))
    return [FOR_A_PHRASE + of_token * (len(tokens) - skip) for tokens, skip in zip(spellings, skipped, strict=True)]


def _unusual_costs(spellings: Spellings, lms: Weighted) -> list[float]:
    if not lms:
        return [0.0] * len(spellings)
    first, *others = (-weight * (sentence_scores(model, spellings) + USUAL_COST) for weight, model in lms)
    return sum(others, first).clamp(min=0).tolist()


def _in_blocks(function: Callable[[Spellings], list[float]], spellings: Spellings) -> list[float]:
    starts = range(0, len(spellings), BLOCK_PHRASES)
    return [value for start in starts for value in function(spellings[start : start + BLOCK_PHRASES])]
