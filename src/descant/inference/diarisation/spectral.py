"""Spectral clustering of embeddings, as Dawalatabad et al. (2021) use it for diarisation."""

import numpy as np
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.linalg import eigh

from descant.scoring.similarity import unit


def laplacian(embeddings: np.ndarray, neighbours: int) -> np.ndarray:
    """Of the graph of cosines in which each row keeps its `neighbours` highest, its own among them."""
    affinity = unit(embeddings) @ unit(embeddings).T
    np.put_along_axis(affinity, np.argsort(-affinity, axis=1)[:, neighbours:], 0, axis=1)
    affinity = (affinity + affinity.T) / 2
    np.fill_diagonal(affinity, 0)
    return np.diag(np.abs(affinity).sum(1)) - affinity


def spectrum(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The lowest `count` eigenvalues, and their eigenvectors as columns."""
    return eigh(matrix, subset_by_index=(0, min(count, len(matrix)) - 1))


def count_by_eigengap(eigenvalues: np.ndarray) -> int:
    """The number of eigenvalues before the largest gap. It is at least 2."""
    return 2 + int(np.diff(eigenvalues)[1:].argmax()) if len(eigenvalues) > 2 else 2


def split(eigenvectors: np.ndarray, count: int) -> np.ndarray:
    """A label for each row. Ward's method lowers the same sum as k-means does, and needs no random start."""
    return cut_tree(linkage(eigenvectors[:, :count], "ward"), count)[:, 0]
