"""The importers. A checkpoint goes to the first that recognises it."""

from descant.interop.importers import icefall, speechbrain, speechbrain_resnet, speechbrain_xvector, wav2vec2, whisper
from descant.interop.importers.base import Importer

IMPORTERS: tuple[Importer, ...] = (icefall, speechbrain, speechbrain_xvector, speechbrain_resnet, wav2vec2, whisper)
