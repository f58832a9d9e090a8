"""Fitting PLDA on a model's embeddings of a manifest."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from descant.data.index import Index
from descant.errors import DescantError
from descant.inference.loaded import LoadedModel
from descant.scoring.plda import Plda, check_counts

logger = logging.getLogger(__name__)

RANK = 100
SCALE = 1.0
MAX_RECORDINGS = 300_000
"""As many as SpeechBrain's recipe fits on."""


@dataclass(frozen=True)
class PldaRequest:
    manifest: Path
    rank: int
    scale: float

    def __post_init__(self) -> None:
        if self.rank < 1:
            raise DescantError(f"The rank of PLDA cannot be {self.rank}.", f"Give 1 or more; the default is {RANK}.")
        if not 0 < self.scale <= 1:
            raise DescantError(
                f"The scaling factor of PLDA cannot be {self.scale}.", "Give more than 0, and at most 1."
            )


def requested_plda(manifest: str | Path | None, rank: int | None, scale: float | None) -> PldaRequest | None:
    if manifest:
        return PldaRequest(Path(manifest), RANK if rank is None else rank, SCALE if scale is None else scale)
    if rank is not None or scale is not None:
        raise DescantError("plda_rank and plda_scale need plda.", "Give a manifest as plda, or leave them out.")
    return None


def fit_plda(model: LoadedModel, request: PldaRequest, tested: Collection[str]) -> Plda:
    """`tested` are the speakers of the trials."""
    index = Index.open(request.manifest)
    names, codes = index.speakers()
    if "" in names:
        unnamed = np.flatnonzero(codes == 0)
        raise DescantError(
            f"PLDA needs the speaker of every utterance in {request.manifest}, and {index[int(unnamed[0])].id!r} has "
            f"none ({len(unnamed):,} of {len(index):,} have none).",
            "Add a `speaker` to each utterance, or give a folder with one sub-folder for each speaker.",
        )
    rows = _even_sample(codes)
    # Before the embedding, which is what takes time.
    check_counts(np.bincount(codes[rows]))
    if shared := set(names) & set(tested):
        logger.warning("PLDA is fitted on %d of the trials' speakers too, so the EER will be too low.", len(shared))
    embeddings = np.stack(model.predict_all([index[row] for row in rows.tolist()], request.manifest))
    if not (has_voice := embeddings.any(1)).all():
        logger.warning("PLDA leaves out silence: %d of the %d recordings.", np.count_nonzero(~has_voice), len(rows))
        embeddings, rows = embeddings[has_voice], rows[has_voice]
    plda = Plda.fit(embeddings, codes[rows], request.rank, request.scale)
    (dimensions, modelled), rank = plda.basis.shape, plda.loadings.shape[1]
    speakers = len(np.unique(codes[rows]))
    logger.info(
        "Fitted PLDA of rank %d on %d of the %d recordings, from %d speakers.", rank, len(rows), len(index), speakers
    )
    if modelled < dimensions:
        logger.warning(
            "These recordings let PLDA model only %d of the embedding's %d dimensions, so cosine scores may be better. "
            "Give --plda more recordings of each speaker.",
            modelled,
            dimensions,
        )
    return plda


def _even_sample(codes: np.ndarray) -> np.ndarray:
    """All rows, or `MAX_RECORDINGS` of them, evenly spaced among each speaker's."""
    by_speaker = np.argsort(codes, kind="stable")
    return np.sort(by_speaker[np.linspace(0, len(codes) - 1, min(len(codes), MAX_RECORDINGS)).round().astype(int)])
