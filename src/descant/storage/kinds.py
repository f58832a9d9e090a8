"""The kinds of output, and how an earlier one is told from other files: by what it holds, wherever that is possible."""

import json
import re
import struct
import zipfile
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from descant.data.cache import cache_folder, short_digest
from descant.data.readers.pack import ROWS_FILE
from descant.errors import DescantError
from descant.files import checksum, read_yaml
from descant.storage.layout import FACTS_FILE, SETTINGS_FILE, STATE_FILE, RunFolder, is_model, read_json
from descant.storage.model_file import is_model_file

EXAMINED_BYTES = 2**16
EXPORTED_FILES = {"bpe.vocab", "tokens.txt"} | {
    f"{graph}{precision}.onnx"
    for graph in ("encoder", "decoder", "joiner", "model", "waveform")
    for precision in ("", ".int8")
}
LM_FILES = {f"lm-{use}{precision}.onnx" for use in ("offline", "streaming") for precision in ("", ".int8")}
LABELLED_BY = "labelled_by"
"""The field of a model-labelled manifest that tells one model from another."""
LABELLING_MARK = "descant label"
VOICES_MARK = "descant_voices_format"


@dataclass(frozen=True)
class Kind:
    name: str
    """As a message calls one."""
    test: Callable[[Path], object]

    def describes(self, path: Path) -> bool:
        try:
            return bool(self.test(path))
        except (OSError, ValueError, LookupError, TypeError, RecursionError, zipfile.BadZipFile, DescantError):
            return False


def note_transcript(path: Path) -> None:
    """Text and subtitles look the same whoever wrote them, so the cache remembers which are descant's, unedited."""
    with suppress(OSError):  # Without the receipt, replacing the file merely takes --overwrite.
        if path.is_file():
            _receipt(path).parent.mkdir(parents=True, exist_ok=True)
            _receipt(path).write_text(checksum(path))


def _receipt(path: Path) -> Path:
    return cache_folder() / "transcripts" / short_digest(str(path.resolve()))


def _is_transcript(path: Path) -> bool:
    if _receipt(path).exists():
        return _is_unedited(path)
    keys = list(json.loads(path.read_bytes())) if _head(path).startswith(b'{"audio": ') else []
    return keys in (["audio", "text", "words"], ["audio", "text", "words", "nbest"])


def _is_unedited(path: Path) -> bool:
    return _receipt(path).read_text() == checksum(path)


def _ends_in_fields(path: Path, *names: str) -> bool:
    """People correct manifests, so a receipt that shows an edit overrules the content."""
    is_edited = _receipt(path).exists() and _receipt(path).read_text() != checksum(path)
    with path.open("rb") as file:
        return not is_edited and tuple(json.loads(file.readline(2**24)))[-len(names) :] == names


def _is_labelling_progress(path: Path) -> bool:
    header = json.loads(_head(path).partition(b"\n")[0])
    return header["kind"] == LABELLING_MARK and "format" in header and isinstance(header["identity"], dict)


def _is_error_report(path: Path) -> object:
    as_text = rb"\w+ [\d.]+(  \w+ \S+)+\n(.*\n)*?\nSubstitutions: \d+"
    as_json = rb'\{"format": \d+, "metrics": \{[^}]*"wer": .*"substitutions": \['
    return re.match(as_text + b"|" + as_json, _head(path)) or b": descant errors</title>" in _head(path)


def _is_scores(path: Path) -> bool:
    with path.open("rb") as file:
        lines = iter(lambda: file.readline(EXAMINED_BYTES), b"")
        return all(re.fullmatch(rb"(\S+ \S+ |[^\t]+\t[^\t]+\t)(-?\d+\.\d{6}|nan)\n", line) for line in lines)


def _is_det_plot(path: Path) -> bool:
    """By its labels, or where those are pixels by its maker and its size."""
    head = _head(path)
    if head.startswith(b"\x89PNG"):
        return head[16:24] == struct.pack(">II", 750, 750) and b"Software\0Matplotlib" in head
    if head.startswith(b"%PDF"):
        signs = (b"Matplotlib", b"/MediaBox [ 0 0 360 360 ]", b"/percent", b"/parenleft", b"/D ", b"/F ")
    elif head.startswith(b"<?xml"):
        signs = (b"Matplotlib", b"false alarms (%)", b"misses (%)", b"minDCF", b" trials", b"EER ")
    else:
        return False
    content = path.read_bytes()
    return all(sign in content for sign in signs)


def _is_embeddings(path: Path) -> bool:
    """Vectors of float32. `numpy.savez` asks for 64-bit sizes from the first member on, and descant does not."""
    with zipfile.ZipFile(path) as archive:
        first = archive.infolist()[0]
        if first.compress_type or first.flag_bits & 1 or first.extract_version >= zipfile.ZIP64_VERSION:
            return False
        with archive.open(first) as member:
            header = member.read(128)
    with path.open("rb") as file:
        has_extra_field = file.read(30)[28:] != b"\0\0"
    return not has_extra_field and bool(re.search(rb"'<f4', 'fortran_order': False, 'shape': \(\d+,\)", header))


def _is_voices(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return f"{VOICES_MARK}.npy" in archive.namelist()


def _is_export(folder: Path, names: Collection[str] = EXPORTED_FILES) -> bool:
    """ONNX puts a graph's metadata at the end of its file."""
    graphs = [folder / name for name in names if name.endswith(".onnx") and (folder / name).exists()]
    return bool(graphs) and all(re.search(rb"(?s)model_author..descant ", _tail(graph)) for graph in graphs)


def _is_imported_model(folder: Path) -> bool:
    """Training notes the longest utterance, or else dates from before models named their encoder."""
    if not is_model(folder) or (folder / STATE_FILE).exists():
        return False
    facts = read_json(folder / FACTS_FILE) if (folder / FACTS_FILE).exists() else {}
    settings = read_yaml(folder / SETTINGS_FILE)
    importable = settings["task"] == "speaker" or settings["model"]["encoder"] in ("zipformer", "zipformer1")
    return importable and "longest_seconds" not in facts


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(EXAMINED_BYTES)


def _tail(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - EXAMINED_BYTES))
        return file.read()


RUN_REPORT = Kind("a run's report", lambda path: b": descant report</title>" in _head(path))
BENCHMARK = Kind("the report", lambda path: re.match(rb'\{\s*"kind": "descant benchmark"', _head(path)))
TRANSCRIPT = Kind("a transcript", _is_transcript)
NGRAM = Kind("a language model", lambda path: _head(path).startswith((b"\\data\\", b"\x1f\x8b")) and _is_unedited(path))
ALIGNED_MANIFEST = Kind("aligned segments", lambda path: _ends_in_fields(path, "score", "text_line"))
LABELLED = Kind("a model-labelled manifest", lambda path: _ends_in_fields(path, "score", LABELLED_BY))
LABELLING_PROGRESS = Kind("the progress of labelling", _is_labelling_progress)
ERROR_REPORT = Kind("a list of errors", _is_error_report)
SCORES = Kind("a list of scores", _is_scores)
DET_PLOT = Kind("a DET plot", _is_det_plot)
EMBEDDINGS = Kind("an archive of embeddings", _is_embeddings)
VOICES = Kind("enrolled voices", _is_voices)
RTTM = Kind("speaker turns", lambda path: _head(path).startswith(b"SPEAKER ") and _is_transcript(path))
EXPORT = Kind("an export", _is_export)
LM_EXPORT = Kind("a language model's export", lambda folder: _is_export(folder, LM_FILES))
IMPORTED_MODEL = Kind("an imported model", _is_imported_model)
MODEL_IN_ONE_FILE = Kind("a model file", is_model_file)
PACK = Kind("a pack", lambda path: (path / ROWS_FILE).is_file())
RUN = Kind("a run", lambda path: RunFolder(path).is_run())
