from functools import partial

import numpy as np
import pytest
import torch
from zipformer_reference import reference_json, reference_model, reference_tensors, small_model

from descant.search import transducer
from descant.search.ctc import ctc_greedy_search
from descant.search.hypothesis import Hypothesis, extend_hashes
from descant.search.transducer import beam_search, greedy_search

SEARCHES = [greedy_search, beam_search]


@torch.no_grad()
def plain_search(model, frames, beam, blank_penalty):
    """Modified beam search of one utterance, a hypothesis at a time. With a beam of 1 it is the greedy search."""
    context = model.decoder.context_size
    kept = {(-1,) * (context - 1) + (0,): (0.0, [])}
    for frame, projected in enumerate(model.joiner.encoder_proj(frames)):
        candidates = []
        for sequence, (score, emitted) in kept.items():
            summary = model.decoder.summarise(torch.tensor(sequence[-context:]))
            logits = model.joiner(projected, model.joiner.decoder_proj(summary)).double()
            logits[0] -= blank_penalty
            for token, log_prob in enumerate(logits.log_softmax(0).tolist()):
                longer = ((*sequence, token), [*emitted, (token, frame, log_prob)])
                candidates.append((score + log_prob, *(longer if token else (sequence, emitted))))
        kept = {}
        for score, sequence, emitted in sorted(candidates, reverse=True)[:beam]:
            earlier, emitted = kept.get(sequence, (-np.inf, emitted))
            kept[sequence] = (np.logaddexp(earlier, score), emitted)
    return kept[max(kept, key=lambda sequence: kept[sequence][0] / len(sequence))][1]


def random_case(lengths, context_size=2):
    """A model that emits on some frames only, so that hypotheses merge, and a batch padded with NaN."""
    model = small_model(context_size=context_size).eval()
    model.joiner.output_linear.weight.data *= 3
    model.joiner.output_linear.bias.data[0] += 2
    rows = [torch.randn(length, model.joiner.encoder_proj.in_features) for length in lengths]
    return model, torch.nn.utils.rnn.pad_sequence(rows, True, torch.nan), torch.tensor(lengths)


@pytest.mark.parametrize(
    ("search", "name"),
    [
        (greedy_search, "greedy"),
        (partial(greedy_search, blank_penalty=1.0), "greedy_blank_penalty_1"),
        (beam_search, "modified_beam_search_4"),
    ],
)
def test_transducer_searches_match_icefall(shared, search, name):
    model, outputs = reference_model(shared), reference_tensors(shared, "offline.outputs")
    expected = reference_json(shared, "offline.tokens")
    found = search(model.decoder, model.joiner, outputs["encoder_out"], outputs["encoder_out_lens"])
    assert [hypothesis.tokens for hypothesis in found] == expected[name]
    if "penalty" not in name:
        assert [hypothesis.frames for hypothesis in found] == expected[f"{name}_frames"]


def test_ctc_search_matches_icefall(shared):
    outputs = reference_tensors(shared, "offline.outputs")
    found = ctc_greedy_search(outputs["ctc_log_probs"], outputs["encoder_out_lens"])
    assert [hypothesis.tokens for hypothesis in found] == reference_json(shared, "offline.tokens")["ctc_greedy"]


@pytest.mark.parametrize(("context_size", "blank_penalty"), [(1, 0.0), (2, 0.7), (3, -0.5)])
@pytest.mark.parametrize("beam", [1, 2, 4, 15])
def test_each_row_gets_what_a_plain_search_finds_alone(beam, context_size, blank_penalty):
    model, encoder_out, lengths = random_case([25, 0, 17, 1, 2, 9], context_size)
    search = greedy_search if beam == 1 else partial(beam_search, beam=beam)
    found = search(model.decoder, model.joiner, encoder_out, lengths, blank_penalty=blank_penalty)
    assert 0 < sum(len(hypothesis.tokens) for hypothesis in found) < lengths.sum()
    for hypothesis, frames, length in zip(found, encoder_out, lengths, strict=True):
        expected = plain_search(model, frames[:length], beam, blank_penalty)
        assert list(zip(hypothesis.tokens, hypothesis.frames, strict=True)) == [entry[:2] for entry in expected]
        assert hypothesis.log_probs == pytest.approx([entry[2] for entry in expected], abs=1e-5)


@pytest.mark.parametrize("search", SEARCHES)
def test_batches_without_frames_or_rows(search):
    model, encoder_out, lengths = random_case([3, 3])
    assert search(model.decoder, model.joiner, encoder_out[:, :0], lengths * 0) == [Hypothesis([], [], [])] * 2
    assert search(model.decoder, model.joiner, encoder_out[:0], lengths[:0]) == []


@pytest.mark.parametrize("search", SEARCHES)
def test_searches_run_under_autocast(search):
    model, encoder_out, lengths = random_case([12, 0])
    with torch.autocast("cpu", torch.bfloat16):
        spoken, empty = search(model.decoder, model.joiner, encoder_out, lengths, blank_penalty=50.0)
    assert (spoken.frames, empty.frames) == (list(range(12)), [])


@pytest.mark.parametrize("search", SEARCHES)
def test_no_value_is_read_before_the_end(search, monkeypatch):
    model, encoder_out, lengths = (part.to("meta") for part in random_case([3, 2]))
    monkeypatch.setattr(transducer, "read_hypotheses", lambda tokens, log_probs: (tokens.shape, log_probs.shape))
    monkeypatch.setattr(transducer, "ranked_hypotheses", lambda scores, _, read, whole: read(scores.argmax(1, True)))
    assert search(model.decoder, model.joiner, encoder_out, lengths, blank_penalty=1.0) == ((2, 3), (2, 3))


def test_hashes_tell_apart_the_sequences_that_defeat_polynomials():
    hashes = torch.zeros(2, dtype=torch.long)
    for position in range(2048):
        thue_morse = position.bit_count() % 2
        hashes = extend_hashes(hashes, torch.tensor([3 + thue_morse, 4 - thue_morse]))
    assert hashes[0] != hashes[1]


def test_ctc_merges_runs_and_drops_blanks():
    path = torch.tensor([[1, 1, 0, 1, 2, 2, 3], [3, 3, 3, 3, 3, 3, 3]])
    log_probs = torch.nn.functional.one_hot(path) * 8.5 - 9
    found = ctc_greedy_search(log_probs, torch.tensor([6, 0]))
    assert found == [Hypothesis([1, 1, 2], [0, 3, 4], [-0.5] * 3), Hypothesis([], [], [])]
    assert ctc_greedy_search(log_probs[:, :0], torch.tensor([0, 0])) == [Hypothesis([], [], [])] * 2
