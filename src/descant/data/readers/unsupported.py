"""Naming the forms that can be recognised but not read."""

import re

from descant.data.readers.sample import Sample

_FOLDERS = {
    "feats.scp": "a Kaldi directory with features but no wav.scp",
    "cuts.*.jsonl*": "a Lhotse Shar folder",
    "metadata.*": "a Hugging Face audio folder",
    "clips": "a Common Voice folder",
    **dict.fromkeys(["*/*/*.trans.txt", "*/*/*/*.trans.txt"], "a LibriSpeech folder"),
    **dict.fromkeys(["id[0-9]*/", "*/id[0-9]*/", "*/*/id[0-9]*/"], "a VoxCeleb folder"),
    "*.json*": "a folder of manifests, not one manifest",
}
_MAGIC = {
    b"PAR1": "a Parquet file",
    b"PK\3\4": "a zip archive or a spreadsheet",
    b"BZh": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    **dict.fromkeys([b"RIFF", b"fLaC", b"OggS", b"ID3"], "an audio file"),
}
_FIRST_LINES = {
    r"\[": "one JSON array, not one JSON object a line",
    r'\{$|\{\s*"[^"]*"\s*:\s*\{': "one JSON document (as SpeechBrain writes), not one JSON object a line",
    r"client_id\t": "a Common Voice table",
    r"ID, ?duration,": "a SpeechBrain CSV file",
    r"\S+\.tar(\.gz)?$": "a list of WeNet shards",
    r"[^{]*[,;\t]": "a CSV or TSV table",
}


def describe(sample: Sample) -> str:
    """What the manifest seems to be, to follow "this is". Empty if there is no telling."""
    if sample.path.is_dir():
        found = (name for pattern, name in _FOLDERS.items() if any(sample.path.glob(pattern)))
        return next(found, "a folder without a wav.scp")
    if {"key", "wav"} <= sample.keys:
        return "a WeNet data list"
    by_magic = [name for magic, name in _MAGIC.items() if sample.magic.startswith(magic)]
    by_line = [name for pattern, name in _FIRST_LINES.items() if re.match(pattern, sample.first_line[:1000])]
    if by_magic or by_line:
        return (by_magic + by_line)[0]
    if sample.keys:
        return (
            f'JSON lines without the field "audio_filepath" (the fields are {ascii(sorted(sample.keys))[1:-1][:200]})'
        )
    return ""
