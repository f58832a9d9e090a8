"""Small synthetic corpora for the tests of descant.data."""

import json

import numpy as np
import soundfile


def tone(seconds, rate=16000, hertz=440.0, level=0.5):
    return (level * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def pitch(samples, rate=16000):
    return np.abs(np.fft.rfft(samples, 16 * rate)).argmax() / 16


def write_audio(path, samples, rate=16000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, **options)
    return path


def write_lines(path, lines):
    """Strings are written as they are, and anything else as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    texts = (line if isinstance(line, str) else json.dumps(line, ensure_ascii=False) for line in lines)
    path.write_text("".join(f"{text}\n" for text in texts), encoding="utf-8")
    return path


def nemo_line(name="a", **fields):
    return {"id": name, "audio_filepath": f"{name}.wav", "duration": 1.0, "text": "hi"} | fields


def always_fits(samples, sizes):
    return np.ones(len(samples), bool)


def a_token_per_tenth_second(samples, sizes):
    return samples // 1600 >= sizes[:, 0]
