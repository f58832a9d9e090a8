"""Forms whose audio is written to the cache once: Parquet, Shar, Lhotse's mixes and transforms, and commands."""

import io
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data_samples import cut, mixed, read, recording, refusal, supervision, tone, write_audio, write_lines
from typer.testing import CliRunner

from descant.cli.data import app
from descant.data.audio import read_audio
from descant.data.readers.manifest import AUDIO_ROOT_VARIABLE, RUN_PIPES_VARIABLE


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DESCANT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def flac(tmp_path):
    return lambda seconds: write_audio(tmp_path / "scratch.flac", tone(seconds)).read_bytes()


def write_parquet(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def test_parquet_is_unpacked_once_and_again_if_the_cache_loses_it(tmp_path, flac, cache_folder):
    write_audio(tmp_path / "outside.wav", tone(0.3))
    sounds = [{"bytes": flac(0.1), "path": "x.mp3"}, {"bytes": flac(0.2), "path": None}, {"path": "outside.wav"}]
    rows = [{"file": "stale.wav", "audio": a, "begin_time": 50.0, "sentence": "NA", "speaker_id": 7} for a in sounds]
    path = write_parquet(tmp_path / "p.parquet", rows)
    found = read(path)
    assert [(u.id, u.offset, u.duration, u.text, u.speaker) for u in found] == [
        (f"p#{i}", 0, i / 10, "NA", "7") for i in (1, 2, 3)
    ]
    written = Path(found[0].source).stat().st_mtime_ns
    assert read(write_parquet(path, rows[:1])) == found[:1]
    assert Path(found[0].source).stat().st_mtime_ns == written
    shutil.rmtree(cache_folder / "audio-v1")
    assert len(read_audio(read(path)[0], 16000)) == 1600


def test_a_folder_of_parquet_shards_gives_its_training_part(tmp_path, flac):
    for name in ("train-00001-of-00002", "train-00000-of-00002", "test-00000-of-00001"):
        write_parquet(tmp_path / f"set/data/{name}.parquet", [{"id": 5, "speech": {"bytes": flac(0.1)}, "text": name}])
    assert [(u.id, u.text[:11]) for u in read(tmp_path / "set")] == [("5", "train-00000"), ("5#2", "train-00001")]


def test_parquet_may_hold_paths_and_its_faults_are_placed(tmp_path):
    write_audio(tmp_path / "set/a.wav", tone(0.5))
    path = write_parquet(tmp_path / "set/metadata.parquet", [{"file_name": "a.wav", "text": "hi"}])
    assert [(u.id, u.duration) for u in read(tmp_path / "set")] == [("a", 0.5)]
    path.write_bytes(path.read_bytes()[:-20])
    assert "cut short or damaged" in refusal(path)
    assert "no column holds audio" in refusal(write_parquet(path, [{"text": "hi"}]))
    assert "row 2: the field" in refusal(write_parquet(path, [{"audio": {"bytes": b"x"}}, {"audio": None}]))


def test_shar_needs_no_lhotse_and_its_cuts_are_already_trimmed(tmp_path, flac):
    in_shar = recording(sources=[{"type": "shar", "channels": [0], "source": ""}])
    for shard, name in enumerate(["a.1", "../b"]):
        line = cut(id=name, recording=in_shar, supervisions=[supervision(name, start=0.5)])
        cuts = write_lines(tmp_path / f"shar/cuts.00000{shard}.jsonl", [line])
        with tarfile.open(tmp_path / f"shar/recording.00000{shard}.tar", "w") as archive:
            for suffix, content in [("flac", flac(3)), ("json", b"{}")]:
                member = tarfile.TarInfo(f"{name}.{suffix}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    found = read(tmp_path / "shar")
    assert [(u.id, u.offset, len(read_audio(u, 16000))) for u in found] == [("a.1", 0.5, 16000), ("../b", 0.5, 16000)]
    assert "holds no audio for the cut 'c'" in refusal(write_lines(cuts, [cut(recording=in_shar)]))
    (tmp_path / "shar/recording.000000.tar").write_bytes(b"x" * 999)
    assert "cut short or damaged" in refusal(tmp_path / "shar")


def level(tmp_path, name, value, channel=0):
    write_audio(tmp_path / f"{name}.wav", np.full(16000 * 6, value))
    sources = [{"type": "file", "channels": [channel], "source": f"{name}.wav"}]
    return recording(sources=sources, sampling_rate=16000, num_samples=96000, duration=6.0)


def test_lhotse_renders_mixes_transforms_and_spread_channels(tmp_path):
    near, far = level(tmp_path, "near", 0.25), level(tmp_path, "far", 0.125)
    mix = mixed(cut(recording=far, supervisions=[]), cut(recording=near, supervisions=[supervision("mix", start=1.0)]))
    mix["tracks"][0]["offset"] = 0.0
    array = near | {"sources": near["sources"] + level(tmp_path, "far", 0.125, 1)["sources"]}
    clipping = {"name": "Clipping", "kwargs": {"hard": True, "gain_db": 18.0618, "normalize": False}}
    lines = [
        mix,
        cut(recording=array, channel=[0, 1], supervisions=[supervision("both", channel=[0, 1])]),
        cut(recording=near | {"transforms": [clipping]}),
    ]
    path = write_lines(tmp_path / "m", lines)
    found = read(path)
    assert [(u.id, u.offset, u.duration) for u in found] == [("mix", 1.5, 1), ("both", 0, 1), ("s", 0, 1)]
    assert [read_audio(u, 16000).mean() for u in found] == pytest.approx([0.375, 0.1875, 0.125], abs=1e-4)
    write_audio(tmp_path / "far.wav", np.full(16000 * 6, 0.5))
    assert read_audio(read(path)[0], 16000).mean() == pytest.approx(0.75)
    assert "Lhotse failed" in refusal(write_lines(path, [cut(recording=near | {"transforms": [{"name": "Novel"}]})]))


def test_lhotse_is_never_handed_a_command_or_a_url(tmp_path):
    for kind, words in [("command", "not run by default"), ("url", "'url'")]:
        room = recording(sources=[{"type": kind, "channels": [0], "source": f"touch {tmp_path}/ran"}])
        echo = {"name": "ReverbWithImpulseResponse", "kwargs": {"rir": room}}
        assert words in refusal(write_lines(tmp_path / "m", [cut(recording=recording(transforms=[echo]))]))
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def piped(tmp_path):
    write_audio(tmp_path / "audio/a.wav", tone(1))
    write_lines(tmp_path / "data/segments", ["x r 0 0.25", "y r 0.5 -1"])
    return write_lines(tmp_path / "data/wav.scp", ["r echo >> runs; cat audio/a.wav | cat |"])


def test_a_command_runs_only_on_request_and_only_once(piped, tmp_path):
    assert "--run-pipes" in refusal(piped)
    assert not (tmp_path / "runs").exists()
    assert [u.duration for u in read(piped, run_pipes=True)] == [0.25, 0.5]
    write_lines(tmp_path / "data/text", ["x one", "y two"])
    assert [u.text for u in read(piped, run_pipes=True)] == ["one", "two"]
    write_audio(tmp_path / "audio/a.wav", tone(2))
    assert "--run-pipes" in refusal(piped)
    assert (tmp_path / "runs").read_text() == "\n"
    assert [u.duration for u in read(piped, run_pipes=True)] == [0.25, 1.5]


@pytest.mark.parametrize(
    ("command", "words"), [("echo oh >&2; exit 3", "status 3: 'oh'"), ("echo hi", "wrote no audio")]
)
def test_a_failed_command_is_explained_and_leaves_nothing(piped, cache_folder, command, words):
    assert words in refusal(write_lines(piped, [f"r {command} |"]), run_pipes=True)
    assert not [path for path in (cache_folder / "audio-v1").rglob("*") if path.is_file()]


def test_the_options_reach_the_readers(piped, tmp_path, monkeypatch):
    for name in (AUDIO_ROOT_VARIABLE, RUN_PIPES_VARIABLE):
        monkeypatch.setenv(name, "")
    write_audio(tmp_path / "elsewhere/audio/a.wav", tone(3))
    arguments = ["list", str(piped), "--run-pipes", "--audio-root", str(tmp_path / "elsewhere")]
    lines = CliRunner().invoke(app, arguments).stdout.splitlines()
    assert [json.loads(line)["duration"] for line in lines] == [0.25, 2.5]
