import pytest
import torch

from descant.features.dropouts import cut_gaps, cut_notches


@pytest.fixture
def noise():
    torch.manual_seed(0)
    return torch.randn(200, 8000), torch.tensor([8000, 3000] * 100)


@pytest.mark.parametrize("cut", [cut_notches, lambda *arguments: cut_gaps(*arguments, 16000)])
def test_the_share_asked_for_changes_and_padding_has_no_say(noise, cut):
    audio, lengths = noise
    valid, results = torch.arange(8000) < lengths[:, None], []
    for padding in 0, 50:
        torch.manual_seed(1)
        results.append(cut(audio.where(valid, padding), lengths, 0.3).where(valid, 0))
    assert results[0].equal(results[1])
    assert 40 < (results[0] != audio * valid).any(1).sum() < 80


def test_a_notch_empties_a_narrow_band(noise):
    audio = noise[0]
    before, after = (
        torch.fft.rfft(each)[:, :4000].abs().square().view(200, 100, 40).sum(2)
        for each in (audio, cut_notches(audio, torch.full((200,), 8000), 1.0))
    )
    assert ((after / before).amin(1) < 0.02).all()
    assert ((after / before > 0.9).sum(1) >= 68).all()


def test_gaps_last_about_a_tenth_of_a_second_and_leave_half_of_any_row():
    torch.manual_seed(0)
    lengths = torch.tensor([48000, 700] * 50)
    silent = (cut_gaps(torch.ones(100, 48000), lengths, 1.0, 16000) == 0).sum(1)
    assert 970 <= silent[::2].min() <= 2000 < 6000 < silent[::2].max() <= 10000
    assert 0 < silent[1::2].min() <= silent[1::2].max() <= 350
