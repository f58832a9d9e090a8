"""Tiny archives with the layouts of AN4 and LibriSpeech, as their contents by name."""

import io
import tarfile

import numpy as np
import soundfile


def audio(kind, frames=1600, seed=0):
    file = io.BytesIO()
    soundfile.write(file, np.random.default_rng(seed).integers(-999, 999, frames, np.int16), 16000, format=kind)
    return file.getvalue()


def tar_of(files):
    """A content may be a TarInfo, for a member that is no plain file."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        for name, content in files.items():
            member = content if isinstance(content, tarfile.TarInfo) else tarfile.TarInfo()
            member.name, member.size = name, 0 if member is content else len(content)
            archive.addfile(member, None if member is content else io.BytesIO(content))
    return file.getvalue()


def small_an4(suffix="wav"):
    """One speaker of train, of dev and of train-all only, and two of test."""
    train = {"an1-fash-b": "YES", "an2-fjam-b": "X I SIXTY ONE", "an3-mtje-b": "NO"}
    test = {"an4-fcaw-b": "GO", "an5-fcaw-b": "STOP", "cen1-fjlp-b": "ENTER TWO"}
    files = {
        "an4/etc/an4_train.transcription": "".join(
            f"<s> {text} </s> ({name})\n" for name, text in train.items()
        ).encode(),
        "an4/etc/an4_test.transcription": "".join(f"{text} ({name})\n" for name, text in test.items()).encode(),
    }
    for folder, names in ("an4_clstk", train), ("an4test_clstk", test):
        for name in names:
            files[f"an4/wav/{folder}/{name.split('-')[1]}/{name}.{suffix}"] = audio({"sph": "NIST"}.get(suffix, suffix))
    return files


def small_librispeech(part, speakers):
    """Two chapters of two utterances for each speaker. Even speakers are women."""
    table = ";ID  |SEX| SUBSET           |MINUTES| NAME\n"
    table += "".join(f"{speaker:<5}| {'FM'[speaker % 2]} | {part} | 25.03 | |CBW|Simon\n" for speaker in speakers)
    files = {"LibriSpeech/SPEAKERS.TXT": table.encode(), "LibriSpeech/LICENSE.TXT": b"CC BY 4.0"}
    for speaker in speakers:
        for chapter in 7, 8:
            stem, names = f"LibriSpeech/{part}/{speaker}/{chapter}/", [f"{speaker}-{chapter}-000{n}" for n in (0, 1)]
            files[f"{stem}{speaker}-{chapter}.trans.txt"] = "".join(f"{name} IT'S A TEST\n" for name in names).encode()
            files |= {f"{stem}{name}.flac": audio("FLAC", seed=speaker) for name in names}
    return files
