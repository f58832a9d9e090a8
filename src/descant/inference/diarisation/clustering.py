"""From the embeddings of windows to speakers, whose number may be unknown.

Spectral clustering makes too many clusters, on purpose. The nearest two are then merged until all that remain are
different voices. Models differ in their cosines, so distances count in units of the recording's own *spread*: how much
two neighbouring windows differ, which nearly always have one speaker.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from descant.inference.diarisation import spectral
from descant.inference.diarisation.windows import WINDOW_SECONDS
from descant.scoring.similarity import unit

MOST_SPEAKERS = 30
MOST_GRAPH_WINDOWS = 2000
"""The eigen-solver's cost is cubic. Other windows join the clusters afterwards."""
NEIGHBOUR_FRACTION = 0.05
FEWEST_NEIGHBOURS, MOST_NEIGHBOURS = 5, 15
SPARE_CLUSTERS = 6
OUTLIER_CLUSTERS = 6
FEWEST_WINDOWS = 3
"""Of a first cluster, on average."""

SPREADS_APART = 0.5
COSINE_LOST = 0.28
"""Two clusters are two voices if the cosine between their windows is lower than that within one voice, by either
SPREADS_APART spreads or this fraction. The first suits a model whose cosines are all high, the second any other."""
SECOND_VOICE, SECOND_VOICE_NEAREST = 1.35, 0.8
"""A recording has one speaker unless, at some stage, two clusters are this many times as far apart, while no two are
nearer than the second number."""
FRACTION_OF_WIDEST, LEAST_APART, MOST_APART = 0.42, 0.6, 1.1
"""Noise or a shared microphone brings all voices nearer. So once there are two, any others need only this fraction of
the widest separation, within these limits."""
DOUBT_SECONDS, DOUBT_FRACTION = 1.0, 0.06
"""A cluster with only so many seconds, or only this fraction of all speech, must be twice as far from the others.
The more someone says, the likelier it is that a few passages sound unlike the rest."""
MOST_DOUBT = 4
"""The limit of that second doubt, so that a clearly different voice counts however little it says."""
CHANGE_COST, CHANGE_COST_AT_PAUSE = 0.8, 0.4
"""Of a change of speaker, in spreads."""


@dataclass(frozen=True)
class _Windows:
    vectors: np.ndarray
    """(N, D), each of length 1."""
    weights: np.ndarray
    """(N,): 1 for a window of full length."""
    seconds: np.ndarray
    """(N,): the speech that each adds to the windows before it."""
    spread: float
    """One minus the cosine of a window with its nearer neighbour, on average."""
    change_costs: np.ndarray
    """(N,): of a change of speaker before each."""


def cluster(embeddings: np.ndarray, windows: np.ndarray, speakers: int | None = None) -> np.ndarray:
    """A label from 0 up for each of `embeddings` (N, D), whose `windows` (N, 2) are in order of time, in seconds."""
    if speakers == 1 or len(windows) < 2:
        return np.zeros(len(windows), int)
    described = _describe(embeddings, windows)
    mergers = _mergers(described, _first_clusters(described, speakers or 1), speakers or 1)
    if speakers:
        return next(labels for labels, _ in mergers if labels.max() < speakers)
    voices, has_second_voice = None, False
    for labels, separations in mergers:
        nearest, widest = separations.min(), separations.max(where=separations < np.inf, initial=0)
        if voices is None and nearest > np.clip(FRACTION_OF_WIDEST * widest, LEAST_APART, MOST_APART):
            voices = labels
        has_second_voice |= widest > SECOND_VOICE and nearest > SECOND_VOICE_NEAREST
        if has_second_voice and voices is not None:
            return voices
    return np.zeros(len(windows), int)


def _mergers(windows: _Windows, labels: np.ndarray, fewest: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The labels with their separations, and then the same after each merger of the nearest two clusters."""
    while True:
        yield labels, (separations := _separations(windows, labels))
        if labels.max() < fewest:
            return
        kept, merged = np.unravel_index(separations.argmin(), separations.shape)
        labels = _reassign(windows, _renumbered(np.where(labels == merged, kept, labels)), fewest)


def _describe(embeddings: np.ndarray, windows: np.ndarray) -> _Windows:
    vectors, (starts, ends) = unit(embeddings), windows.T
    weights = (ends - starts) / WINDOW_SECONDS
    # A neighbour shares no audio with its window, or else the two would seem too alike.
    after, before = np.searchsorted(starts, ends - 0.1), np.searchsorted(ends, starts + 0.1) - 1
    rows = np.arange(len(windows))
    sides = [
        np.where((side >= 0) & (side < len(rows)), side, other) for side, other in ((after, before), (before, after))
    ]
    spreads = np.min([1 - np.einsum("nd,nd->n", vectors, vectors[side.clip(0, rows[-1])]) for side in sides], 0)
    # In a few seconds of speech all windows may overlap. Then no difference among them shows a second voice.
    counted = weights**2 * ((after < len(rows)) | (before >= 0))
    spread = max(float(np.average(spreads, weights=counted)), 1e-9) if counted.any() else 1.0
    previous_ends = np.append(0, ends[:-1])
    costs = np.where(starts > previous_ends, CHANGE_COST_AT_PAUSE, CHANGE_COST)
    return _Windows(vectors, weights, ends - np.maximum(starts, previous_ends), spread, costs)


def _first_clusters(windows: _Windows, fewest: int) -> np.ndarray:
    total = len(windows.vectors)
    rows = np.linspace(0, total - 1, min(total, MOST_GRAPH_WINDOWS)).round().astype(int)
    centred = windows.vectors[rows] - windows.vectors.mean(0)
    neighbours = int(np.clip(NEIGHBOUR_FRACTION * len(rows), FEWEST_NEIGHBOURS, MOST_NEIGHBOURS))
    values, vectors = spectral.spectrum(spectral.laplacian(centred, neighbours), MOST_SPEAKERS + SPARE_CLUSTERS)
    count = max(spectral.count_by_eigengap(values[: MOST_SPEAKERS + 1]), fewest) + SPARE_CLUSTERS
    count = min(max(min(count, len(rows) // FEWEST_WINDOWS), fewest, 2), len(rows))
    found = spectral.split(vectors, count)
    centres = np.stack([windows.vectors[rows[found == label]].mean(0) for label in range(count)])
    labels = _squared_distances(windows.vectors, centres).argmin(1)
    labels[rows] = found
    apart = _with_outliers_apart(windows, labels)
    return _reassign(windows, apart if apart.max() + 1 >= fewest else labels, fewest)


def _with_outliers_apart(windows: _Windows, labels: np.ndarray) -> np.ndarray:
    """Someone who says little is too small a part of the graph, so the passages that fit worst get clusters too."""
    labels, total = labels.copy(), len(labels)
    misfits = np.square(windows.vectors - _centres(windows, labels)[labels]).sum(1)
    for _ in range(min(OUTLIER_CLUSTERS, total // (4 * FEWEST_WINDOWS))):
        first = np.convolve(misfits * windows.weights, np.ones(FEWEST_WINDOWS), "valid").argmax()
        passage = slice(first, first + FEWEST_WINDOWS)
        distances = np.square(windows.vectors - windows.vectors[passage].mean(0)).sum(1)
        labels[distances < misfits] = labels.max() + 1
        misfits = np.minimum(misfits, distances)
        misfits[passage] = 0
    return _renumbered(labels)


def _separations(windows: _Windows, labels: np.ndarray) -> np.ndarray:
    """(K, K): two clusters are two voices from about 1 up."""
    centres, seconds = _centres(windows, labels), np.bincount(labels, windows.seconds)
    # The centre of a few windows is off by chance, which adds to its distance from any other.
    chance = windows.spread * WINDOW_SECONDS / seconds
    cosine_lost = (_squared_distances(centres, centres) - chance - chance[:, None]) / 2
    needed = min(SPREADS_APART * windows.spread, COSINE_LOST * max(1 - windows.spread, 0.1))
    smaller = np.minimum(seconds, seconds[:, None])
    doubt = DOUBT_SECONDS / smaller + np.minimum(DOUBT_FRACTION * seconds.sum() / smaller, MOST_DOUBT)
    separations = cosine_lost / needed / (1 + doubt)
    np.fill_diagonal(separations, np.inf)
    return separations


def _reassign(windows: _Windows, labels: np.ndarray, fewest: int) -> np.ndarray:
    """Each window goes to a near centre, with few changes of speaker (Viterbi), unless too few clusters would stay."""
    distances = _squared_distances(windows.vectors, _centres(windows, labels))
    totals = distances * windows.weights[:, None] / windows.spread
    for row in range(1, len(totals)):
        totals[row] += np.minimum(totals[row - 1], totals[row - 1].min() + windows.change_costs[row])
    path = totals.argmin(1)
    for row in range(len(totals) - 1, 0, -1):
        if totals[row - 1, path[row]] <= totals[row - 1, path[row - 1]] + windows.change_costs[row]:
            path[row - 1] = path[row]
    path = _renumbered(path)
    return path if path.max() + 1 >= fewest else labels


def _centres(windows: _Windows, labels: np.ndarray) -> np.ndarray:
    members = (labels == np.arange(labels.max() + 1)[:, None]) * windows.weights
    return members @ windows.vectors / members.sum(1, keepdims=True)


def _squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.square(first).sum(1)[:, None] - 2 * first @ second.T + np.square(second).sum(1)


def _renumbered(labels: np.ndarray) -> np.ndarray:
    return np.unique(labels, return_inverse=True)[1]
