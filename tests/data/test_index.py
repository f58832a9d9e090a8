import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from data_samples import nemo_line, tone, write_audio, write_lines

from descant.data import cache
from descant.data import index as index_module
from descant.data.index import Index
from descant.data.readers import Manifest
from descant.data.readers import manifest as manifest_module
from descant.errors import DescantError


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DESCANT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def manifest(tmp_path):
    lines = [nemo_line(f"u{i}", duration=i + 1, text=f"text {i}") for i in range(10)]
    return write_lines(tmp_path / "corpus" / "train.jsonl", lines)


def test_rows_columns_and_iteration_agree_across_chunks(manifest, monkeypatch):
    monkeypatch.setattr(index_module, "_CHUNK_ROWS", 4)
    monkeypatch.setattr(index_module, "_RESIDENT_BYTES", 0)
    index = Index.open(manifest)
    assert [index[row] for row in np.arange(len(index))] == list(index)
    assert index[-1].id == "u9"
    assert index.durations.tolist() == list(range(1, 11))
    assert [text for chunk in index.texts() for text in chunk] == [f"text {i}" for i in range(10)]
    with pytest.raises(IndexError):
        index[10]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_reading_a_large_table_leaves_none_of_it_resident(manifest, cache_folder, monkeypatch):
    def resident_kib():
        mapping = Path("/proc/self/smaps").read_text().partition(str(next(cache_folder.rglob("*.arrow"))))[2]
        return int(mapping.partition("Rss:")[2].split()[0])

    index = Index.open(manifest)
    assert index[3].id == "u3"
    assert resident_kib() > 0
    monkeypatch.setattr(index_module, "_RESIDENT_BYTES", 0)
    assert index[4].id == "u4"
    assert resident_kib() == 0


def test_a_warm_open_does_not_read_the_manifest(manifest, monkeypatch):
    cold = list(Index.open(manifest))
    monkeypatch.delattr(Manifest, "lines")
    assert list(Index.open(manifest)) == cold


def test_a_change_that_keeps_size_and_time_is_noticed_and_spares_open_indexes(manifest):
    old, status = Index.open(manifest), manifest.stat()
    assert old.derived("x", lambda: np.array([1])) == 1
    while manifest.stat().st_ctime_ns == status.st_ctime_ns:
        manifest.write_text(manifest.read_text().replace("text 3", "next 3"))
        os.utime(manifest, ns=(status.st_atime_ns, status.st_mtime_ns))
    new = Index.open(manifest)
    assert (old[3].text, new[3].text) == ("text 3", "next 3")
    assert new.derived("x", lambda: np.array([2])) == 2


@pytest.mark.parametrize("pattern", ["*.arrow", "*.npy", "*.json"])
@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:]], ids=["0", "cut", "bit"]
)
def test_a_damaged_cache_is_rebuilt(manifest, cache_folder, monkeypatch, caplog, pattern, large, damage):
    if large:
        monkeypatch.setattr(cache, "_ALWAYS_VERIFIED_BYTES", 0)
    expected = Index.open(manifest).durations.tolist()
    for file in cache_folder.rglob(pattern):
        file.write_bytes(damage(file.read_bytes()))
        os.utime(file, (0, 0))
    index = Index.open(manifest)
    assert index.durations.tolist() == [utterance.duration for utterance in index] == expected
    assert "damaged" in caplog.text


def test_the_fingerprint_follows_content_not_place(manifest, tmp_path):
    fingerprint = Index.open(manifest).fingerprint
    moved = shutil.copytree(manifest.parent, tmp_path / "moved") / manifest.name
    assert Index.open(moved).fingerprint == fingerprint
    changes = [{}, {"id": "b"}, {"duration": 2}, {"offset": 1}, {"text": "ho"}, {"speaker": "s"}]
    indexes = [Index.open(write_lines(tmp_path / str(i), [nemo_line(**change)])) for i, change in enumerate(changes)]
    assert len({index.fingerprint for index in indexes}) == len(changes)


@pytest.mark.parametrize(("name", "perturbed"), [("a_sp0.9", True), ("sp1.1-a", True), ("sp1-a_speaker", False)])
def test_perturbed_copies_are_noticed(tmp_path, name, perturbed):
    assert Index.open(write_lines(tmp_path / "m", [nemo_line(), nemo_line(name)])).already_perturbed is perturbed


def test_an_unreadable_header_counts_as_no_duration_until_repaired(tmp_path, caplog, monkeypatch):
    path = write_lines(tmp_path / "m", [nemo_line(name, duration=None) for name in "ab"])
    write_audio(tmp_path / "a.wav", tone(1))
    assert Index.open(path).durations.tolist() == [1, 0]
    assert "b.wav does not exist" in caplog.text
    write_audio(tmp_path / "b.wav", tone(2))
    assert Index.open(path).durations.tolist() == [1, 2]
    monkeypatch.setattr(manifest_module, "MAX_UNREADABLE_HEADERS", 2)
    with pytest.raises(DescantError, match=r"x\.wav does not exist"):
        Index.open(write_lines(path, [nemo_line(name, duration=None) for name in "xyz"]))


def test_a_failed_build_leaves_nothing_and_a_bad_cache_folder_is_explained(manifest, cache_folder, monkeypatch):
    with pytest.raises(DescantError, match="line 2"):
        Index.open(write_lines(manifest.with_name("bad"), [nemo_line(), "{"]))
    assert {file.suffix for file in cache_folder.rglob("*.*")} <= {".lock"}
    monkeypatch.setenv("DESCANT_CACHE", str(manifest))
    with pytest.raises(DescantError, match="DESCANT_CACHE"):
        Index.open(manifest)


RANK = """
import logging, sys, time
import numpy as np
import descant.data.check, descant.data.plan
from descant.data.index import Index

def compute():
    print("computed")
    time.sleep(0.4)
    return np.arange(3)

logging.basicConfig(level="INFO", stream=sys.stdout)
index = Index.open(sys.argv[1])
print("result", len(index), index.derived("a/b", compute), "torch" in sys.modules)
"""


def test_concurrent_processes_build_once_and_need_no_torch(manifest):
    ranks = [subprocess.Popen([sys.executable, "-c", RANK, manifest], stdout=subprocess.PIPE) for _ in range(3)]
    output = "".join(rank.communicate(timeout=60)[0].decode() for rank in ranks)
    assert [output.count(words) for words in ("Indexed", "computed", "result 10 [0 1 2] False")] == [1, 1, 3]


def test_speakers_are_sorted_and_coded_by_row(tmp_path, monkeypatch):
    monkeypatch.setattr(index_module, "_CHUNK_ROWS", 2)
    speakers = ["b", "007", "", "b", "가", "007", "a"]
    index = Index.open(write_lines(tmp_path / "m", [nemo_line(str(i), speaker=s) for i, s in enumerate(speakers)]))
    names, codes = index.speakers()
    assert (names, codes.dtype) == (["", "007", "a", "b", "가"], np.int32)
    assert [names[code] for code in codes] == speakers


def test_a_subset_is_an_index_of_its_own(manifest, tmp_path, monkeypatch):
    monkeypatch.setattr(index_module, "_CHUNK_ROWS", 4)
    index = Index.open(manifest)
    subset = index.subset(np.array([9, 0, 5, 0, 3, 9]))
    assert [u.id for u in subset] == ["u9", "u0", "u5", "u0#4", "u3", "u9#6"]
    assert (subset.durations.tolist(), subset[5].text) == ([10, 1, 6, 1, 4, 10], "text 9")
    assert index.subset(np.arange(10)).fingerprint == index.fingerprint != subset.fingerprint
    assert list(index.subset(index.durations > 9)) == [index[9]]
    assert index.subset(np.array([])).durations.tolist() == []
    moved = Index.open(shutil.copytree(manifest.parent, tmp_path / "moved") / manifest.name)
    assert moved.subset(np.arange(10))[0].source == moved[0].source != index[0].source


def test_a_join_keeps_the_order_and_tells_equal_ids_apart(manifest, tmp_path, monkeypatch):
    monkeypatch.setattr(index_module, "_CHUNK_ROWS", 4)
    first = Index.open(manifest)
    second = Index.open(write_lines(tmp_path / "m", [nemo_line(name) for name in ("u1", "u1#11", "a_sp0.9")]))
    joined = Index.join([first, second])
    assert [joined[row].source for row in range(13)] == [u.source for u in (*first, *second)]
    assert [u.id for u in joined][9:] == ["u9", "u1#11#11", "u1#11", "a_sp0.9"]
    assert joined.already_perturbed
    assert not joined.subset(np.arange(12)).already_perturbed
    assert Index.join([second, first]).fingerprint != joined.fingerprint
