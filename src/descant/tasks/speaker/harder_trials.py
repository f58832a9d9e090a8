"""Trials whose two sides differ in room, noise and channel, made from recordings that may share one session."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import accumulate

import numpy as np
import torch

from descant import seeding
from descant.data.trials import Trials, draw_trials
from descant.data.utterance import Utterance
from descant.features.simulation import simulate_recording

SEGMENT_SECONDS = 4.0
CLIPS_PER_SPEAKER = 12
ROOM_PROBABILITY = NOISE_PROBABILITY = 0.5


@dataclass(frozen=True, kw_only=True, slots=True)
class SimulatedClip(Utterance):
    """A segment of a dev utterance, under conditions of its own."""

    number: int
    """Among the speaker's clips. The conditions follow from it, and never from the run's seed or step."""

    def simulate(self, waveform: np.ndarray, sample_rate: int) -> np.ndarray:
        generator = torch.Generator().manual_seed(seeding.derive_seed("harder trials", self.speaker, self.number))
        audio, lengths = torch.tensor(waveform)[None], torch.tensor([len(waveform)])
        return simulate_recording(
            audio, lengths, sample_rate, room=ROOM_PROBABILITY, noise=NOISE_PROBABILITY, channel=1, generator=generator
        )[0].numpy()


def simulated_clips(utterances: Iterable[Utterance], seconds: float = SEGMENT_SECONDS) -> list[SimulatedClip]:
    """The same number for each speaker, spread evenly over the speaker's audio. A segment may give several."""
    by_speaker: dict[str, list[Utterance]] = defaultdict(list)
    for utterance in utterances:
        by_speaker[utterance.speaker].append(utterance)
    return [clip for own in by_speaker.values() for clip in _clips_of_speaker(own, seconds)]


def trials_of_clips(clips: Sequence[Utterance]) -> Trials:
    """Without the pairs that are one segment twice."""
    drawn, numbers = draw_trials(clips), dict[tuple[str, float], int]()
    sides = np.array([numbers.setdefault((clip.id, clip.offset), len(numbers)) for clip in clips])[drawn.pairs]
    kept = sides[:, 0] != sides[:, 1]
    return replace(drawn, pairs=drawn.pairs[kept], is_target=drawn.is_target[kept])


def _clips_of_speaker(own: Sequence[Utterance], usual_seconds: float) -> Iterator[SimulatedClip]:
    """Only the chosen segments are made, since hours of audio hold thousands."""
    counts = [round(max(1, utterance.duration / usual_seconds)) for utterance in own]
    firsts = [0, *accumulate(counts)]
    for number in range(CLIPS_PER_SPEAKER):
        segment = number * firsts[-1] // CLIPS_PER_SPEAKER
        row = bisect_right(firsts, segment) - 1
        seconds = own[row].duration / counts[row]
        cut = replace(own[row], offset=own[row].offset + (segment - firsts[row]) * seconds, duration=seconds)
        yield SimulatedClip(**asdict(cut), number=number)
