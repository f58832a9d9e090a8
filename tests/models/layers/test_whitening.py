import pytest
import torch
from torch.nn.functional import normalize

from descant.models.layers.whitening import Whitening, fit_whitening


def fitted(statistics, speakers, output_dim):
    layer = Whitening(*statistics.shape[1:], output_dim)
    layer.load_state_dict(fit_whitening(statistics, speakers, output_dim))
    return layer


def recordings(count, each, seed, width=24):
    """Columns 0 to 7 hold the voice, 8 a loud channel, and the others faint noise. The second view has no channel."""
    draws, speakers = torch.Generator().manual_seed(seed), torch.arange(count).repeat_interleave(each)
    statistics = 7 + 0.1 * torch.randn(len(speakers), 2, width, generator=draws)
    statistics[..., :8] += torch.randn(count, 1, 8, generator=draws)[speakers]
    statistics[:, 0, 8] += 3 * torch.randn(len(speakers), generator=draws)
    return statistics, speakers


def nearest_is_right(embeddings, speakers):
    cosines = (normalize(embeddings) @ normalize(embeddings).T).fill_diagonal_(-1)
    return (speakers[cosines.argmax(1)] == speakers).float().mean()


@pytest.mark.parametrize("output_dim", [10, 48, 60])
def test_new_speakers_are_told_apart_by_voice_and_not_by_channel(output_dim):
    layer, (statistics, speakers) = fitted(*recordings(60, 12, seed=0), output_dim), recordings(100, 2, seed=1)
    assert layer(statistics).shape == (200, output_dim)
    assert nearest_is_right(statistics.flatten(1) - 7, speakers) < 0.8
    assert nearest_is_right(layer(statistics), speakers) > 0.9


def test_the_training_data_is_centred():
    statistics, speakers = recordings(20, 6, seed=0)
    torch.testing.assert_close(fitted(statistics, speakers, 10)(statistics).mean(0), torch.zeros(10), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("count", "each"), [(60, 12), (2, 2)])
@pytest.mark.parametrize("seed", range(3))
def test_a_rounding_error_changes_the_map_as_little_also_where_variances_are_equal_or_zero(count, each, seed):
    statistics, speakers = recordings(count, each, seed)
    rounded = statistics + 1e-6 * torch.randn(statistics.shape, generator=torch.Generator().manual_seed(seed))
    first, second = (fit_whitening(each, speakers, 20)["projection"] for each in (statistics, rounded))
    assert 0 < (first - second).norm() < 1e-3 * first.norm()


def test_constant_statistics_give_a_finite_map():
    assert fit_whitening(torch.ones(6, 1, 5), torch.arange(6) // 3, 3)["projection"].isfinite().all()


def test_before_it_is_fitted_it_takes_the_mean_of_the_views():
    statistics = torch.tensor([[[1.0, 2, 3], [3, 4, 5]]])
    assert Whitening(2, 3, 3)(statistics).tolist() == [[2, 3, 4]]
    assert Whitening(2, 3, 2)(statistics).tolist() == [[6, 3]]
