"""Naming the forms that can be recognised but not read, with what to do instead."""

import re
from pathlib import Path
from typing import NamedTuple

from descant.data.readers.cells import AUDIO_FILE
from descant.data.readers.entries import excerpt
from descant.data.readers.rows import AUDIO_NAMES
from descant.data.readers.sample import Sample
from descant.messages import list_some


class Refusal(NamedTuple):
    form: str
    """To follow "this is"."""
    remedy: str


METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
TRANSCRIPT_LIST = re.compile(
    r"(?!.*(spk|speaker))(.*[\W_])?(labels?|trans(cript(ion)?s?)?|text|prompts)([\W_].*)?\.txt", re.IGNORECASE
)
"""The names of files that give a whole folder's transcripts, each after its recording's name."""

_UNPACK = "Unpack it first."
_SAVE_AS_CSV = 'Save the sheet as "CSV UTF-8", and give that file.'
_MAGIC = {
    b"PK\3\4": Refusal("a spreadsheet (.xlsx or .ods) or a zip archive", f"{_SAVE_AS_CSV} Unpack an archive."),
    b"\xd0\xcf\x11\xe0": Refusal("an Excel spreadsheet (.xls)", _SAVE_AS_CSV),
    b"BZh": Refusal("compressed with bzip2", _UNPACK),
    b"\xfd7zXZ": Refusal("compressed with xz", _UNPACK),
    b"\x28\xb5\x2f\xfd": Refusal("compressed with zstd", _UNPACK),
    b"version http": Refusal("a Git LFS pointer", "Fetch the file itself with `git lfs pull`."),
    **dict.fromkeys([b"ARROW1", b"\xff\xff\xff\xff"], Refusal("an Arrow file", "Save it with `Dataset.to_parquet`.")),
    **dict.fromkeys([b"RIFF", b"fLaC", b"OggS", b"ID3"], Refusal("an audio file", "Give the folder that holds it.")),
}
_FIRST_LINES = {
    r".{257}ustar": Refusal("a tar archive", _UNPACK),
    r"\S+\.tar(\.gz)?$": Refusal("a list of WeNet shards", "Give the raw data.list, or a folder with them unpacked."),
    r"[01]\s+\S+\s+\S+$|\S+\s+\S+\s+(non)?target$": Refusal("a trial list", "Give it to `descant evaluate --trials`."),
    r"id,(char|grpm),freq": Refusal("KoSpeech's list of labels", "Give its transcripts.txt."),
}
_MANIFEST_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".gz", ".list", ".trn", ".xlsx", ".parquet")


def describe(sample: Sample) -> Refusal | None:
    """None if there is no telling."""
    if sample.path.is_dir():
        return _describe_folder(sample.path)
    line = sample.first_line[:1000]
    by_line = [refusal for pattern, refusal in _FIRST_LINES.items() if re.match(pattern, line)]
    if refusal := by_magic(sample) or next(iter(by_line), None):
        return refusal
    if sample.keys:
        fields = ascii(sorted(sample.keys))[1:-1][:200]
        return Refusal(f"JSON without a field for the audio (the fields are {fields})", 'Name it "audio_filepath".')
    if line.startswith(("{", "[")) or not line.replace("\t", "").isprintable():
        return None
    if TRANSCRIPT_LIST.fullmatch(sample.path.name) and not AUDIO_FILE.search(line):
        return Refusal("a list of transcripts without paths", "Give the folder that holds both it and the audio.")
    if AUDIO_FILE.search(line):
        return Refusal("a table or list without a header", "Add a first line that names the columns: `path,text`.")
    if re.match(r"[\w.-]*\d[\w.-]*\|", line):
        form = f"a list like LJSpeech's, whose first clip {excerpt(line.partition('|')[0])} is not in wavs/ beside it"
        return Refusal(form, "Put the audio there, or add a first line that names the columns: `path|text`.")
    if found := re.match(r'"?[\w.-]*\d[\w.-]*"?([,;|\t])', line):
        form = f"a table without a header (its first line is {excerpt(line)})"
        return Refusal(form, f"Add a first line that names each column: `path{found[1]}text`.")
    if re.search(r"[,;|\t]", line):
        form = f"a CSV or TSV table without a column for the audio (its first line is {excerpt(line)})"
        return Refusal(form, f"Name that column {AUDIO_NAMES}.")
    return None


def by_magic(sample: Sample) -> Refusal | None:
    return next((refusal for magic, refusal in _MAGIC.items() if sample.magic.startswith(magic)), None)


def manifests_in(folder: Path) -> list[str]:
    """The names of the files and folders in it that look like manifests."""
    inside = (path for path in folder.glob("[!.]*") if not path.name.startswith(("vox1_", "vox2_")))
    return sorted(path.name for path in inside if path.suffix in _MANIFEST_SUFFIXES or any(path.glob("wav.scp")))


def _describe_folder(folder: Path) -> Refusal | None:
    if (folder / "feats.scp").exists():
        remedy = "Add the wav.scp that the features were made from; features are computed from the audio."
        return Refusal("a Kaldi directory with features but no wav.scp", remedy)
    if (folder / "clips").is_dir() and any(folder.glob("*.tsv")):
        remedy = f"Give one of its tables: {list_some(manifests_in(folder), 12)}."
        return Refusal("a whole Common Voice folder, test set included", remedy)
    if parts := sorted({file.parent.name for name in METADATA for file in folder.glob(f"[!.]*/{name}")}):
        return Refusal("the root of a Hugging Face audio folder", f"Give one of its parts: {list_some(parts, 8)}.")
    return None
