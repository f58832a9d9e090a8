import pytest
import torch

from descant.features.simulation import RESPONSE_SECONDS, simulate_recording

RATE, ROWS = 8000, 200


def simulated(audio, lengths=None, **shares):
    lengths = torch.full((len(audio),), audio.shape[1]) if lengths is None else lengths
    shares = {"room": 0, "noise": 0, "channel": 0} | shares
    return simulate_recording(audio, lengths, RATE, **shares, generator=torch.Generator().manual_seed(0))


def clicks():
    return torch.zeros(ROWS, 4000).index_fill(1, torch.tensor([1000]), 1)


@pytest.mark.parametrize("kind", ["room", "noise", "channel"])
def test_that_share_of_the_rows_is_changed(kind):
    changed = (simulated(clicks(), **{kind: 0.3}) - clicks()).abs().amax(1) > 1e-5
    assert 0.2 < changed.float().mean() < 0.4


def test_a_room_keeps_the_direct_sound_and_adds_a_decaying_tail():
    wet, taps = simulated(clicks(), room=1), round(RESPONSE_SECONDS * RATE)
    torch.testing.assert_close(wet[:, :1001], clicks()[:, :1001])
    tail_db = 10 * wet[:, 1001:].square().sum(1).log10()
    assert -25.01 < tail_db.min() < -23 and -7 < tail_db.max() < -4.99
    early, late = (half.square().sum(1) for half in wet[:, 1001 : 1001 + taps].chunk(2, 1))
    assert (early > 5 * late).all()


def test_noise_lies_15_to_45_db_below_the_signal():
    noise_db = 10 * (simulated(clicks(), noise=1) - clicks()).square().sum(1).log10()
    assert -45.01 < noise_db.min() < -43 and -17 < noise_db.max() < -14.99


def test_a_channel_colours_the_spectrum_and_delays_nothing():
    filtered = simulated(clicks(), channel=1)
    assert (filtered.abs().argmax(1) == 1000).all()
    assert 2 < (20 * torch.fft.rfft(filtered).abs()[:, 200:800].log10()).std(0).mean() < 6


def test_padding_changes_nothing_and_comes_back_as_zeros():
    audio, lengths = torch.rand(2, 900), torch.tensor([900, 500])
    other = audio.clone()
    other[1, 500:] = torch.nan
    first, second = (simulated(each, lengths, room=1, noise=1, channel=1) for each in (audio, other))
    assert first.equal(second) and not first[1, 500:].any()
