import kaldi_native_fbank as knf
import numpy as np
import pytest
import torch

from descant.features.fbank import PADDING, Fbank, FeatureSettings
from descant.features.speaker_fbank import CentredFbank, SpeakerFeatureSettings


def kaldi_fbank(samples, settings):
    options = knf.FbankOptions()
    options.frame_opts.samp_freq = settings.sample_rate
    options.frame_opts.dither = 0
    options.frame_opts.snip_edges = False
    options.mel_opts.num_bins = settings.mel_bins
    options.mel_opts.high_freq = -400
    extractor = knf.OnlineFbank(options)
    extractor.accept_waveform(settings.sample_rate, samples.tolist())
    extractor.input_finished()
    frames = [extractor.get_frame(frame) for frame in range(extractor.num_frames_ready)]
    return torch.tensor(np.array(frames, np.float32)).reshape(-1, settings.mel_bins)


@pytest.mark.parametrize(("sample_rate", "mel_bins"), [(16000, 80), (8000, 40), (22050, 64)])
def test_each_row_matches_kaldi_whatever_the_padding_holds(sample_rate, mel_bins):
    settings = FeatureSettings(sample_rate=sample_rate, mel_bins=mel_bins)
    lengths = torch.tensor([8000, 7999, 4321, 400, 399, 240, 239, 119, 80, 79, 1, 0])
    audio = torch.randn(len(lengths), 8000, generator=torch.Generator().manual_seed(0)) * 0.1 + 0.05
    audio[torch.arange(8000) >= lengths[:, None]] = torch.nan
    features, frames = Fbank(settings)(audio, lengths)
    for row, length in enumerate(lengths):
        expected = kaldi_fbank(audio[row, :length], settings)
        assert frames[row] == len(expected)
        # Compared as amplitudes: a mirrored row has near-empty bins, whose logarithms are mostly rounding error.
        torch.testing.assert_close((features[row, : frames[row]] / 2).exp(), (expected / 2).exp(), atol=2e-5, rtol=2e-4)
        assert (features[row, frames[row] :] == PADDING).all()


def test_silence_sits_on_kaldis_floor():
    settings, silence = FeatureSettings(), torch.zeros(1, 800)
    torch.testing.assert_close(Fbank(settings)(silence, torch.tensor([800]))[0][0], kaldi_fbank(silence[0], settings))


@pytest.mark.parametrize(("rows", "samples", "frames"), [(2, 0, 0), (2, 79, 0), (2, 80, 1), (0, 800, 5)])
def test_tiny_batches(rows, samples, frames):
    features, lengths = Fbank(FeatureSettings())(torch.ones(rows, samples), torch.full((rows,), samples))
    assert features.shape == (rows, frames, 80)
    assert lengths.tolist() == [frames] * rows


def test_frames_keeps_the_kind_of_its_argument():
    fbank = Fbank(FeatureSettings())
    assert fbank.frames(16000) == 100
    np.testing.assert_array_equal(fbank.frames(np.array([79, 80, 240])), np.array([0, 1, 2]), strict=True)
    torch.testing.assert_close(fbank.frames(torch.tensor([239, 240])), torch.tensor([1, 2]))


def test_autocast_changes_nothing():
    fbank, audio, lengths = Fbank(FeatureSettings()), torch.randn(2, 1600), torch.tensor([1600, 900])
    with torch.autocast("cpu", torch.bfloat16):
        features, _ = fbank(audio, lengths)
    torch.testing.assert_close(features, fbank(audio, lengths)[0], atol=0, rtol=0)


def test_stores_nothing_and_reads_no_values():
    fbank = Fbank(FeatureSettings()).to("meta")
    features, _ = fbank(torch.empty(3, 1600, device="meta"), torch.empty(3, dtype=torch.long, device="meta"))
    assert features.shape == (3, 10, 80)
    assert not fbank.state_dict()


@pytest.mark.parametrize(("remove_mean", "axes"), [("of_each_bin", 0), ("overall", (0, 1))])
def test_kaldis_filterbank_for_speakers_loses_each_rows_own_mean(remove_mean, axes):
    audio, lengths = torch.randn(2, 4000, generator=torch.Generator().manual_seed(0)), torch.tensor([4000, 1600])
    features, frames = CentredFbank(SpeakerFeatureSettings(remove_mean=remove_mean))(audio, lengths)
    alone = Fbank(FeatureSettings())(audio[1:, :1600], lengths[1:])[0][0]
    torch.testing.assert_close(features[1, : frames[1]], alone - alone.mean(axes), rtol=0, atol=1e-4)
    assert not features[1, frames[1] :].any()
