import pytest
import torch
from plain_ngrams import ngram_of, random_entries, stored

from descant.kernels.automaton import STAY, plain


@pytest.mark.parametrize("order", [1, 2, 4])
def test_the_lookups_of_a_gpu_equal_those_of_a_cpu(order, tmp_path):
    automaton = ngram_of(stored(tmp_path / "lm.arpa", random_entries("abc", order, seed=order))).automaton
    size = automaton.shape.size
    states, labels = torch.meshgrid(torch.arange(len(automaton.links)), torch.arange(STAY, size), indexing="ij")
    weights, targets = automaton.follow(states, labels)
    assert automaton.shape.depth == order and torch.equal(targets[:, 0], states[:, 0]) and not weights[:, 0].any()
    torch.testing.assert_close(plain.follow(automaton, states, labels), (weights, targets))
    for expanded in automaton.expand(states[None, :, 0]), plain.expand(automaton, states[None, :, 0]):
        torch.testing.assert_close(expanded[0], weights[:, 1:])


def test_they_read_nothing_back_from_the_device(tmp_path):
    automaton = ngram_of(stored(tmp_path / "lm.arpa", random_entries("abc", 3, seed=0))).automaton
    without_values, states = automaton.to(torch.device("meta")), torch.zeros(2, 4, dtype=torch.int64, device="meta")
    assert without_values.expand(states).shape == (2, 4, 6)
    assert [each.shape for each in without_values.follow(states, states)] == [(2, 4)] * 2
