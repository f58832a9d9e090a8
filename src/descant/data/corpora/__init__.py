"""Public corpora: where their archives are, how they are checked, and how their files become manifests."""

from descant.data.corpora.an4 import AN4
from descant.data.corpora.librispeech import LIBRISPEECH

CORPORA = {corpus.name: corpus for corpus in (AN4, LIBRISPEECH)}
