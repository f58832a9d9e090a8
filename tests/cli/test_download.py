"""`descant download`, against a server on 127.0.0.1. No test may reach a publisher."""

import hashlib
import json
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from runs import read_lines
from small_corpora import audio, small_an4, small_librispeech, tar_of
from untrained import command

import descant
from descant.data.corpora import CORPORA, an4, fetching
from descant.data.index import Index
from descant.data.trials import find_trials
from descant.errors import DescantError

SPEAKERS = {"train-clean-5": [1, 2], "train-clean-100": [1, 2, 3], "dev-clean-2": [4], "test-clean": [10, 11, 12, 13]}
ARCHIVES = {name: tar_of(small_librispeech(name, speakers)) for name, speakers in SPEAKERS.items()}


class Publisher(BaseHTTPRequestHandler):
    def do_GET(self):
        server, asked = self.server, self.headers["Range"]
        server.requests.append((self.path, asked))
        if (content := server.files.get(self.path)) is None:
            return self.send_error(404)
        start = int(asked[6:-1]) if asked and server.has_ranges else 0
        if start >= len(content):
            return self.send_error(416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(content) - start)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.end_headers()
        return self.wfile.write(content[start : server.ends_at])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """It stands in for the publishers, and its archives for the published ones."""
    with HTTPServer(("127.0.0.1", 0), Publisher) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        server.has_ranges, server.ends_at = True, None
        server.files = {f"/{name}.tar.gz": content for name, content in ARCHIVES.items()}
        server.files["/an4.tar.gz"] = tar_of(small_an4())

        def local(part):
            content = server.files.get(f"/{part.file_name}", b"")
            kind = part.checksum and part.checksum.partition(":")[0]
            checksum = kind and f"{kind}:{hashlib.new(kind, content).hexdigest()}"
            return replace(part, url=f"{server.url}/{part.file_name}", size=len(content), checksum=checksum)

        for name, corpus in CORPORA.items():
            monkeypatch.setitem(CORPORA, name, replace(corpus, parts=list(map(local, corpus.parts))))
        monkeypatch.setattr(fetching, "PAUSE_SECONDS", 0)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def ids(manifest):
    return [line["id"] for line in read_lines(Path(manifest))]


def test_librispeech_gives_manifests_and_trials_and_is_fetched_once(server, capsys, caplog):
    caplog.set_level("INFO", "descant")
    printed = command(capsys, "download", "librispeech")
    assert "librispeech/test.jsonl: 16 utterances" in printed.out
    assert caplog.text.index("CC BY 4.0") < caplog.text.index("in all") < caplog.text.index("Downloading")
    assert read_lines(Path("librispeech/train.jsonl"))[0] == {
        "id": "1-7-0000",
        "audio_filepath": "audio/train-clean-5/1/7/1-7-0000.flac",
        "duration": 0.1,
        "text": "IT'S A TEST",
        "speaker": "1",
    }
    test = list(Index.open(Path("librispeech/test.jsonl")))
    trials = find_trials(Path("librispeech/trials.txt"), test)
    assert trials.fewest_of_a_kind >= 12
    for pair, is_target in zip(trials.pairs, trials.is_target, strict=True):
        (a, chapter_a, _), (b, chapter_b, _) = (map(int, test[trials.members[side][0]].id.split("-")) for side in pair)
        assert (a == b and chapter_a != chapter_b) if is_target else (a != b and a % 2 == b % 2)
    assert not list(Path("librispeech").rglob("*.gz"))

    written = json.loads(
        command(capsys, "download", "librispeech", "--part", "train-clean-5,train-clean-100", "--json").out
    )
    assert written["train.jsonl"]["utterances"] == 12, "the parts overlap"
    assert len(server.requests) == 4 and len(ids("librispeech/test.jsonl")) == 16


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_broken_download_goes_on_or_starts_again(server, has_ranges):
    server.has_ranges, server.ends_at = has_ranges, 1000
    with pytest.raises(DescantError, match="ended after 1,000 of"):
        descant.download("librispeech", parts="dev-clean-2")
    assert not Path("librispeech/audio/dev-clean-2").exists()
    server.ends_at = None
    server.requests.clear()
    assert descant.download("librispeech", parts="dev-clean-2")["dev.jsonl"]["utterances"] == 4
    assert server.requests == [("/dev-clean-2.tar.gz", "bytes=1000-")]


@pytest.mark.parametrize("size", [1000, len(ARCHIVES["dev-clean-2"]), len(ARCHIVES["dev-clean-2"]) + 1])
def test_a_damaged_beginning_is_dropped(size):
    (work := Path("librispeech/.descant-download")).mkdir(parents=True)
    (work / "dev-clean-2.tar.gz").write_bytes(bytes(size))
    assert descant.download("librispeech", parts="dev-clean-2")["dev.jsonl"]["utterances"] == 4


def test_another_archive_is_refused_unless_the_user_accepts_it(server, capsys, caplog):
    server.files["/mirror/dev-clean-2.tar.gz"] = tar_of(small_librispeech("dev-clean-2", [5]))
    arguments = "download", "librispeech", "--part", "dev-clean-2", "--from", f"{server.url}/mirror/"
    assert "and the published one is" in command(capsys, *arguments, status=2).err
    assert not list(Path("librispeech").rglob("*.*[cz]"))
    command(capsys, *arguments, "--no-checksum")
    command(capsys, *arguments)
    assert "was not compared" in caplog.text and "unpacked with --no-checksum" in caplog.text


def test_a_local_archive_names_its_part_and_is_kept(server):
    Path("test-clean.tar.gz").write_bytes(ARCHIVES["test-clean"])
    assert list(descant.download("librispeech", source="test-clean.tar.gz")) == [
        "test.jsonl",
        "test-clean.jsonl",
        "trials.txt",
    ]
    assert Path("test-clean.tar.gz").exists() and not server.requests
    Path("librispeech/audio/test-clean/10/7/10-7.trans.txt").unlink()
    with pytest.raises(DescantError, match="damaged: it has 14 of its 16 utterances"):
        descant.download("librispeech", parts="test-clean")


def test_an_edited_manifest_is_kept(server):
    descant.download("librispeech", parts="train-clean-5")
    Path("librispeech/train.jsonl").write_text("mine")
    with pytest.raises(DescantError, match="--overwrite"):
        descant.download("librispeech", parts="train-clean-100")
    assert len(server.requests) == 1, "before the download"


def test_an4_is_split_by_speaker_and_checked_by_its_content(server, monkeypatch, caplog):
    with pytest.raises(DescantError, match="3 train utterances, and AN4 has 948"):
        descant.download("an4")
    descant.download("an4", "first", verify=False)
    found = {name: ids(f"first/{name}.jsonl") for name in ("train", "dev", "train-all")}
    assert found == {"train": ["an1-fash-b"], "dev": ["an2-fjam-b"], "train-all": ["an1-fash-b", "an3-mtje-b"]}
    assert read_lines(Path("first/dev.jsonl"))[0]["text"] == "X I SIXTY ONE"

    monkeypatch.setattr(an4, "UTTERANCES", {"train": 3, "test": 3})
    monkeypatch.setattr(an4, "CONTENT_SHA256", an4.content_checksum(an4.read(None, Path("first/audio/an4"))))
    Path("sphere.tar.gz").write_bytes(tar_of(small_an4("sph")))
    caplog.clear()
    assert descant.download("an4", "sphere", source="sphere.tar.gz")["test.jsonl"]["utterances"] == 3
    assert "no checksum" not in caplog.text, "the samples are the same"
    server.files["/an4.tar.gz"] = tar_of(small_an4() | {"an4/wav/an4_clstk/fash/an1-fash-b.wav": audio("WAV", seed=1)})
    with pytest.raises(DescantError, match="do not match their SHA-256"):
        descant.download("an4")


def test_an4s_splits_are_those_of_the_manuals_figures(shared):
    speakers = {
        name: {line["speaker"] for line in read_lines(shared / f"data/an4/{name}.jsonl")} for name in ("train", "dev")
    }
    assert speakers["dev"] == an4.DEV_SPEAKERS and not speakers["train"] & an4.UNUSED_SPEAKERS


def link():
    member = tarfile.TarInfo()
    member.type, member.linkname = tarfile.SYMTYPE, "../.."
    return member


@pytest.mark.parametrize(
    ("archive", "cause"),
    [
        (lambda: tar_of(small_an4() | {"an4/../../../outside": b"x"}), "leads out of its folder"),
        (lambda: tar_of({"an4/wav": link()} | small_an4()), "is a link"),
        (lambda: tar_of({"an4/zeros": bytes(2**25)}), "far more than its own size"),
        (lambda: tar_of(small_an4())[:2000], "cut short"),
        (lambda: b"<html>Please log in</html>", "no tar archive"),
        (lambda: tar_of(dict(list(small_an4().items())[:-1])), "cen1-fjlp-b.wav is missing"),
    ],
)
def test_an_unsound_archive_leaves_nothing(archive, cause, tmp_path):
    Path("given.tar.gz").write_bytes(archive())
    with pytest.raises(DescantError, match=cause):
        descant.download("an4", source="given.tar.gz", verify=False)
    assert {path.name for path in tmp_path.rglob("*") if path.is_file()} <= {"given.tar.gz", "lock"}


def test_mistakes_are_named(server, capsys):
    server.files["/large/dev-clean-2.tar.gz"] = bytes(10**5)
    for words, problem in {
        "timit": "The corpora are an4 and librispeech",
        "librispeech --part train": "Its parts are train-clean-5,",
        f"librispeech --from {server.url}/all.tar.gz": "one archive, and 3 parts",
        f"librispeech --from {server.url}/absent": "answered 404",
        f"librispeech --part dev-clean-2 --from {server.url}/large": "far larger",
        "an4 --from file:///an4.tar.gz": "not a usable address",
        "an4 --from absent.tar.gz": "does not exist",
    }.items():
        assert problem in command(capsys, "download", *words.split(), status=2).err
    server.requests.clear()
    assert "train-other-500" in command(capsys, "download", "librispeech", "--list").out and not server.requests
