"""On tiny cases a wide beam ranks transcripts as going through all of them does, with every kind of scorer."""

from collections import defaultdict
from dataclasses import replace
from itertools import groupby, product

import numpy as np
import pytest
import torch
from plain_ngrams import random_entries, stored

from descant.inference.guidance.language_models import open_language_model
from descant.models.heads.attention import Speller, SpellerSettings
from descant.models.heads.lstm_predictor import LstmPredictor
from descant.models.heads.transducer import Joiner
from descant.search.attention import attention_search
from descant.search.ctc import ctc_prefix_search
from descant.search.guide import Guide
from descant.search.hot_words import HotWords, Phrase
from descant.search.neural_lm import NeuralLm
from descant.search.settings import SearchSettings
from descant.search.step_models import sentence_scores
from descant.search.streaming import CtcPrefixStream, TransducerStream
from descant.search.transducer import beam_search
from descant.text.units import CharacterTokenizer
from descant.text.vocabulary import Vocabulary

CPU, VOCABULARY = torch.device("cpu"), Vocabulary(CharacterTokenizer("▁AB"))
CLASSES, FRAMES, END, WIDE = 6, 3, 1, 256


class Counting:
    """A language model whose state, the sum of its tokens, would show a wrong order or a blank that was read."""

    end_id = END

    def __init__(self):
        self._table = torch.randn(64, CLASSES).log_softmax(1)

    def start(self, rows, width):
        return self._table[0].expand(rows, width, -1), [torch.zeros(rows, width, 1, dtype=torch.int64)]

    def step(self, state, tokens):
        sums = state[0] + tokens[..., None] + 1
        return self._table[sums[..., 0] % 64], [sums]


@pytest.fixture(params=["hot words", "words", "tokens", "neural", "all"])
def models(request, tmp_path):
    def ngram(name, symbols):
        return open_language_model(stored(tmp_path / name, random_entries(symbols, 2, 0)), VOCABULARY, "auto", CPU)

    torch.manual_seed(0)
    known = {
        "hot words": (1.0, HotWords.of([Phrase([3, 4, 5], 3, True), Phrase([5, 5], 1.5, False)], VOCABULARY, CPU)),
        "words": (0.3, replace(ngram("words", ["A", "AB", "BB"]), bonus=2)),
        "tokens": (-0.2, ngram("tokens", "▁AB")),
        "neural": (0.7, NeuralLm(Counting(), bonus=1)),
    }
    return list(known.values()) if request.param == "all" else [known[request.param]]


class Ctc:
    def __init__(self):
        self.frames = torch.randn(FRAMES, CLASSES).log_softmax(1)

    def search(self, width, scorers):
        return ctc_prefix_search(self.frames[None], torch.tensor([FRAMES]), width, scorers, whole_beam=True)

    def stream(self, width, scorers):
        return CtcPrefixStream(lambda frames: frames, width, CPU, scorers)

    def paths(self):
        """The tokens, the log-probability and the divisor of each."""
        for path in product(range(CLASSES), repeat=FRAMES):
            yield tuple(token for token, _ in groupby(path) if token), self.frames[range(FRAMES), path].sum(), 1


class Transducer:
    def __init__(self):
        self.frames, self.parts = 4 * torch.randn(FRAMES, 4), (LstmPredictor(CLASSES, 4), Joiner(4, 4, 8, CLASSES))

    def search(self, width, scorers):
        return beam_search(*self.parts, self.frames[None], torch.tensor([FRAMES]), width, 0, scorers, whole_beam=True)

    def stream(self, width, scorers):
        return TransducerStream(*self.parts, width, 0, scorers)

    def paths(self):
        (predictor, joiner), places = self.parts, range(FRAMES)
        for path in product(range(CLASSES), repeat=FRAMES):
            tokens = tuple(filter(None, path))
            predicted = predictor(torch.tensor([[0, *tokens]]))[0, [np.count_nonzero(path[:each]) for each in places]]
            log_probs = joiner(joiner.encoder_proj(self.frames), joiner.decoder_proj(predicted)).log_softmax(1)
            yield tokens, log_probs[places, path].sum(), len(tokens) + 1


class Attention:
    def __init__(self):
        self.frames, self.decoder = torch.randn(FRAMES, 8), Speller(SpellerSettings(dim=8, layers=1), 8, CLASSES).eval()

    def search(self, width, scorers):
        settings = SearchSettings(beam=width, nbest=1)
        return attention_search(self.decoder, self.frames[None], torch.tensor([FRAMES]), settings, None, scorers)

    def paths(self):
        memory = self.decoder.remember(self.frames[None], torch.tensor([FRAMES]))
        for tokens in (each for size in range(FRAMES + 1) for each in product(range(2, CLASSES), repeat=size)):
            log_probs = self.decoder.follow(torch.tensor([tokens], dtype=torch.int64), memory)[0][0].log_softmax(1)
            yield tokens, log_probs[range(len(tokens) + 1), [*tokens, END]].sum(), len(tokens) + 1


@torch.no_grad()
def ranking(head, models):
    totals, divisors = defaultdict(lambda: -np.inf), {}
    for tokens, log_prob, divisor in head.paths():
        totals[tokens], divisors[tokens] = np.logaddexp(totals[tokens], float(log_prob)), divisor
    added = sum(weight * sentence_scores(model, list(totals)) for weight, model in models).tolist()
    return {
        tokens: (total + more) / divisors[tokens] for (tokens, total), more in zip(totals.items(), added, strict=True)
    }


@pytest.mark.parametrize("kind", [Ctc, Transducer, Attention])
def test_fusion_and_rescoring_give_every_transcript_its_true_score(kind, models):
    head = kind()
    expected = ranking(head, models)
    for (best,) in head.search(WIDE, Guide(models).scorers(1, WIDE)), Guide((), models).rescored(head.search(WIDE, ())):
        found = {tuple(each.tokens): each.score for each in (best, *best.others)}
        assert found == pytest.approx(expected, abs=1e-4)
        assert list(found.values()) == sorted(found.values(), reverse=True)


@pytest.mark.parametrize("kind", [Ctc, Transducer, Attention])
def test_at_a_weight_of_0_a_narrow_beam_is_the_unfused_one(kind, models):
    head = kind()
    (fused,), (alone,) = head.search(3, Guide([(0.0, each) for _, each in models]).scorers(1, 3)), head.search(3, ())
    assert (fused, fused.score, fused.others) == (alone, alone.score, alone.others)


@pytest.mark.parametrize("kind", [Ctc, Transducer])
@torch.no_grad()
def test_a_stream_keeps_the_scorers_state_between_chunks(kind, models):
    head, final = kind(), []
    head.frames = torch.cat([kind().frames for _ in range(8)])
    stream, whole = (head.stream(4, Guide(models).scorers(1, 4, torch.float64)) for _ in range(2))
    for chunk in head.frames.split(2):
        final += stream.advance(chunk)[0]
    at_once = whole.advance(head.frames)[0]
    assert [final + guess for _, guess in stream.guesses()] == [at_once + guess for _, guess in whole.guesses()]
    assert [score for score, _ in stream.guesses()] == pytest.approx([score for score, _ in whole.guesses()], abs=1e-4)


def test_the_beginnings_of_hot_words_cannot_push_the_right_transcript_out():
    log_probs = (8 * torch.eye(CLASSES)[None, [4, 3, 4, 3, 4]]).log_softmax(2)
    too_long = [Phrase([*start, *[5] * 8], 500, False) for start in product((4, 5), repeat=2)]
    scorers = Guide([(1.0, HotWords.of(too_long, VOCABULARY, CPU))]).scorers(1, 2)
    assert ctc_prefix_search(log_probs, torch.tensor([5]), 2, scorers)[0].tokens == [4, 3, 4, 3, 4]


def test_a_ctc_stream_moves_a_token_to_its_peak():
    probs = torch.full((4, CLASSES), 1e-6)
    probs[:, 0], probs[:, 4] = torch.tensor([0.6, 0.05, 0.3, 1]), torch.tensor([0.4, 0.95, 0.7, 1e-6])
    stream = CtcPrefixStream(lambda frames: frames, 4, CPU)
    *_, (final, guess) = map(stream.advance, probs.log().split(1))
    assert final + guess == [(4, 1, pytest.approx(np.log(0.95)))]
