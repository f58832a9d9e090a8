"""Reading text that has no audio."""

import gzip
import json

import pytest

from descant.data.sentences import read_sentences
from descant.errors import DescantError

SENTENCES = ["file", "play the recording, please", 'she said "café"']
PLAIN = "\n".join(SENTENCES) + "\n"
QUOTED = ['"' + each.replace('"', '""') + '"' for each in SENTENCES]
FILES = {
    "plain.txt": PLAIN.encode(),
    "windows.txt": ("\ufeff" + PLAIN.replace("\n", " \r\n\r\n")).encode(),
    "unicode.txt": PLAIN.encode("utf-16"),
    "packed.txt.gz": gzip.compress(PLAIN.encode(), mtime=0),
    "only.jsonl": "".join(json.dumps({"Text": each}) + "\n" for each in SENTENCES).encode(),
    "nemo.jsonl": "".join(json.dumps({"audio_filepath": "gone.wav", "text": t}) + "\n" for t in SENTENCES).encode(),
    "only.csv": ("topic;sentence\n" + "".join(f"x;{each}\n" for each in QUOTED)).encode(),
    "table.csv": ('"path","text"\n' + "".join(f"gone.wav,{each}\n" for each in QUOTED)).encode(),
    "text": "".join(f"{sp}utt-{n} {t}\n" for sp in ("", "sp0.9-") for n, t in enumerate(SENTENCES)).encode(),
}


def read(path):
    return [sentence for chunk in read_sentences(path) for sentence in chunk]


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_sentences_without_audio(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    assert read(tmp_path / name) == SENTENCES


def test_a_kaldi_folder_needs_neither_its_audio_nor_its_commands(tmp_path):
    (tmp_path / "text").write_bytes(FILES["text"])
    (tmp_path / "wav.scp").write_text("utt-0 unknown-decoder a.sph |\n")
    assert read(tmp_path) == SENTENCES


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("empty.txt", b"\n \n", "no text in it"),
        ("latin.txt", "one\ncafé\n".encode("cp1252"), "line 2: the line is not UTF-8"),
        ("cut.txt.gz", gzip.compress(PLAIN.encode(), mtime=0)[:-9], "cut short"),
        ("other.jsonl", b'{"body": "one"}\n', "no field holds the text"),
        ("other.csv", b"a,b\n1,2\n", "no column"),
        ("text.xz", b"\xfd7zXZ\0", "compressed with xz"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DescantError, match=words):
        read(tmp_path / name)
