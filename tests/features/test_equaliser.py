import pytest
import torch

from descant.features.equaliser import equalise


def test_each_row_gets_a_smooth_response_of_the_deviation_asked_for():
    torch.manual_seed(0)
    clicks = torch.zeros(400, 2000).index_fill(1, torch.tensor([1000]), 1)
    decibels = 20 * torch.fft.rfft(equalise(clicks, torch.full((400,), 2000), 6)).abs().log10()
    assert decibels[:, -1].std() == pytest.approx(6, rel=0.1)
    assert decibels.mean().abs() < 0.5
    assert decibels[:, 50:].diff().abs().max() < 1


def test_padding_has_no_say_and_stays_zero():
    audio, lengths, results = torch.randn(2, 900), torch.tensor([900, 400]), []
    for padding in 0, torch.nan:
        torch.manual_seed(1)
        results.append(equalise(audio.where(torch.arange(900) < lengths[:, None], padding), lengths, 6))
    assert results[0].equal(results[1]) and not results[0][1, 400:].any()
