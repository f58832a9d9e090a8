import torch

from descant.models.layers.whitening import SHRINKAGE, WithinSpeakerWhitening


def test_it_centres_and_shrinks_what_varies_within_a_speaker_but_not_what_varies_between_speakers():
    torch.manual_seed(0)
    layer, voices = WithinSpeakerWhitening(3, 200), 5 + torch.randn(200, 3) * torch.tensor([1, 1, 10])
    spread = torch.tensor([3, 0.5, 0.5])
    for _ in range(200):
        labels = torch.randint(200, (256,))
        layer.track(voices[labels] + torch.randn(256, 3) * spread, labels, torch.ones(256))
    centre = voices.mean(0, keepdim=True)
    assert layer.eval()(centre).abs().max() < 0.5
    gains = (layer(centre + torch.eye(3)) - layer(centre)).norm(dim=1)
    torch.testing.assert_close(gains, (spread**2 / (spread**2).mean() + SHRINKAGE) ** -0.5, rtol=0.05, atol=0)


def test_filler_rows_change_no_statistics():
    embeddings, labels = torch.arange(12.0).view(4, 3), torch.tensor([0, 1, 1, 0])
    alone, filled = WithinSpeakerWhitening(3, 2), WithinSpeakerWhitening(3, 2)
    alone.track(embeddings[:3], labels[:3], torch.ones(3))
    filled.track(embeddings, labels, torch.tensor([1.0, 1, 1, 0]))
    torch.testing.assert_close(filled.state_dict(), alone.state_dict())
    assert alone.centroids.tolist() == [[0, 1, 2], [4.5, 5.5, 6.5]]


def test_without_statistics_it_changes_no_cosine():
    torch.testing.assert_close(WithinSpeakerWhitening(3, 0).eval()(torch.eye(3)), torch.eye(3) / SHRINKAGE**0.5)
