"""Opening a language model for one recogniser: an ARPA file over words or tokens, or a trained neural model."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import safetensors.torch
import torch
from torch import Tensor

from descant import __version__
from descant.data.cache import cache_folder, cached, short_digest
from descant.errors import DescantError
from descant.kernels.automaton import Automaton
from descant.search.neural_lm import NeuralLm
from descant.search.ngram import NGram, TokenNGram
from descant.search.word_ngram import Lexicon, WordNGram, build_lexicon
from descant.storage.checkpoints import find_model
from descant.storage.model_folder import StoredModel
from descant.tasks.abilities import ModelsText
from descant.text.arpa import read_arpa
from descant.text.normalise import WORD_START
from descant.text.token_table import SPACE_NAMES
from descant.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

LanguageModel = TokenNGram | WordNGram | NeuralLm
Tensors = dict[str, Tensor]

CACHE_FORMAT = 1
CACHED_FROM_BYTES = 1 << 20
# The fraction of a file's symbols that the recogniser must know, and that under which it warns.
LEAST_KNOWN, WELL_KNOWN = 0.5, 0.9
_REMEDY = "Make one for this recogniser with `descant lm MODEL TEXT --out lm.arpa`."


def open_language_model(
    path: Path, vocabulary: Vocabulary, units: str, device: torch.device, trust_task: bool = False
) -> LanguageModel:
    if path.is_dir():
        return _neural(path, vocabulary, device, trust_task)
    ngram = read_ngram(path)
    labels = _token_labels(ngram, vocabulary)
    is_known = labels != ngram.unknown
    known = len(np.unique(labels[is_known])) / max(1, ngram.is_ordinary.sum())
    if units == "auto":
        # Letters may be words too, so it is the symbols for spaces that tell tokens from words.
        has_spaces = (is_known & vocabulary.starts_word).any() or not vocabulary.starts_word.any()
        is_marked = pc.mean(pc.starts_with(ngram.vocabulary, WORD_START)).as_py() > 0.1
        units = "tokens" if is_marked or (has_spaces and known >= LEAST_KNOWN) else "words"
    if units == "tokens":
        _check_known(known, f"Only {known:.0%} of the symbols in {path} are tokens of this recogniser.")
        return TokenNGram.of(ngram, labels, device)

    def build() -> Tensors:
        tree, lexicon = build_lexicon(ngram, vocabulary)
        return tree.tensors | lexicon._asdict()

    tensors = _remembered(path, vocabulary.tokenizer.fingerprint, build)
    lexicon = Lexicon(*map(tensors.pop, Lexicon._fields))
    known = float(lexicon.coverage)
    _check_known(known, f"This recogniser can write only {known:.0%} of the words in {path}, counted by their use.")
    return WordNGram.of(ngram, Automaton(**tensors), lexicon, device)


def read_ngram(path: Path) -> NGram:
    """Of an ARPA file. A large one is parsed once, and then comes from the cache."""

    def build() -> Tensors:
        ngram = NGram.of(read_arpa(path))
        symbols = pc.binary_join(pa.ListArray.from_arrays([0, len(ngram.vocabulary)], ngram.vocabulary), "\n")[0]
        return ngram.automaton.tensors | {"symbols": torch.tensor(np.frombuffer(symbols.as_buffer(), np.uint8))}

    tensors = _remembered(path, "n-gram", build)
    symbols = pa.array([tensors.pop("symbols").numpy().tobytes()]).cast(pa.string())
    return NGram(Automaton(**tensors), pc.split_pattern(symbols, "\n").flatten())


def _remembered(source: Path, name: str, build: Callable[[], Tensors]) -> Tensors:
    if not source.is_file() or (status := source.stat()).st_size < CACHED_FROM_BYTES:
        return build()
    notes = {"version": [CACHE_FORMAT, __version__], "file": [status.st_size, status.st_mtime_ns, status.st_ctime_ns]}

    def write(draft: Path) -> dict[str, object]:
        logger.info("Preparing %s. The next time, it comes from the cache.", source)
        try:
            safetensors.torch.save_file(build(), draft)
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from None
        return dict(notes)

    target = cache_folder() / "language-models" / f"{short_digest(f'{source.resolve()} {name}')}.safetensors"
    return cached(target, build=write, is_current=notes.__eq__, load=lambda file, _: safetensors.torch.load_file(file))


def _token_labels(ngram: NGram, vocabulary: Vocabulary) -> np.ndarray:
    """Each token's label, in the letter case in which the file has most of them."""
    pieces = vocabulary.tokenizer.pieces
    cases = (ngram.labels(map(case, pieces), ngram.unknown) for case in (str, str.lower, str.upper))
    labels = max(cases, key=lambda found: len(np.unique(found)))
    if vocabulary.space is not None:
        spaces = ngram.labels([pieces[vocabulary.space], *SPACE_NAMES, "|"], ngram.unknown)
        labels[vocabulary.space] = next((label for label in spaces if label != ngram.unknown), ngram.unknown)
    return labels


def _check_known(fraction: float, problem: str) -> None:
    if fraction < LEAST_KNOWN:
        raise DescantError(problem, _REMEDY)
    if fraction < WELL_KNOWN:
        logger.warning("%s %s", problem, _REMEDY)


def _neural(path: Path, vocabulary: Vocabulary, device: torch.device, trust_task: bool) -> NeuralLm:
    task = StoredModel.load(find_model(path), trust_task=trust_task).task
    remedy = "Train one with `descant train lm-lstm text.tokenizer=RECOGNISER --train TEXT --out RUN`."
    if not isinstance(task, ModelsText):
        raise DescantError(f"{path} is a {type(task).__name__} model, not a language model.", remedy)
    if task.tokenizer.pieces != vocabulary.tokenizer.pieces:
        raise DescantError(f"The language model {path} was trained on other tokens than this recogniser's.", remedy)
    task.model.to(device).eval()
    return NeuralLm(task.token_model)
