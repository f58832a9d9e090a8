"""A model's card, a model as one file, and a model by its Hugging Face name."""

import hashlib
import json
import re
import shutil
import stat
import zipfile
from pathlib import Path

import huggingface_hub
import pytest
import yaml
from huggingface_hub.utils import filter_repo_objects
from untrained import ECAPA, command, recogniser, store

import descant
from descant.errors import DescantError
from descant.inference.thresholds import store_threshold
from descant.storage import card
from descant.storage.model_file import unpacked
from descant.storage.summary import Training
from descant.training.recipe import describe_file


@pytest.fixture(scope="module")
def asr(tmp_path_factory):
    return recogniser(tmp_path_factory.mktemp("sharing") / "asr")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def members(file):
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_a_finished_model_has_a_card_without_private_details(undisturbed_ecapa, tones):
    text = (undisturbed_ecapa.out / "model/README.md").read_text()
    assert yaml.safe_load(text.split("---\n")[1])["library_name"] == "descant"
    assert f"EER {undisturbed_ecapa.logged('dev')[16]['eer']:.2f}%" in text
    assert re.search(r"60 utterances, 4\d(\.\d)? s\b", text)
    assert tones.name not in text and "jsonl" not in text


def test_a_users_names_stay_text(asr):
    text = card.make_card(asr, Training(step=1, dev={"<b>|[a](b)\n---\n": 1}, dev_step=1))
    assert r"| Dev set | \<b\>\|\[a\](b)\\n---\\n 1 |" in text
    Path("README.md").write_text(text, newline="\r\n")
    assert card.has_card(Path()) and card.is_replaceable(Path())
    Path("README.md").write_text(text.replace("## Use", "Licence: MIT\n\n## Use"))
    assert card.has_card(Path()) and not card.is_replaceable(Path())


def test_fine_tuning_from_a_file_gives_a_new_card_which_follows_the_weights(toy, undisturbed_toy, capsys):
    command(capsys, "export", undisturbed_toy.out, "--out", file := Path("first.descant").absolute())
    toy.settings = ["--init", file]
    toy.run(1, "train.max_steps=1")
    readme = toy.out / "model/README.md"
    assert "| 1 step, fine-tuned from another model |" in readme.read_text() and "first" not in readme.read_text()
    file.unlink()
    toy.run(1, "train.max_steps=2")
    assert "| 2 steps" in readme.read_text()


def test_one_file_is_the_same_model_without_paths_or_strays(undisturbed_ecapa, tones, capsys):
    run = shutil.copytree(undisturbed_ecapa.out, Path("run"))
    (run / "model/errors.txt").write_text("private")
    (run / "model/README.md").unlink()  # As in a run of an earlier release.
    assert str(tones) in (run / "model/settings.yaml").read_text()
    command(capsys, "export", run, "--out", "a.descant")
    held = members("a.descant")
    assert "errors.txt" not in held and not any(str(tones).encode() in content for content in held.values())
    assert held["README.md"] == (undisturbed_ecapa.out / "model/README.md").read_bytes()
    shared, clip = descant.load(Path("a.descant").rename("renamed"), device="cpu"), tones / "dev-0.wav"
    assert (shared.embed(clip) == descant.load(run, device="cpu").embed(clip)).all()
    assert shared.export("b.descant")[0].read_bytes() == Path("renamed").read_bytes()
    with pytest.raises(DescantError, match="cannot be stored in a model file"):
        store_threshold(shared, 0.5)
    assert "is a model" in command(capsys, "embed", "renamed", clip, "--out", "renamed", "--overwrite", status=2).err
    assert "also an input" in command(capsys, "export", "b.descant", "--out", "b.descant", status=2).err
    (shared.folder / "speakers.json").unlink()
    assert (unpacked(Path("renamed")) / "speakers.json").exists()


def test_a_language_model_and_its_tokens_come_from_files(asr, tones, capsys):
    command(capsys, "export", asr, "--out", "asr.descant")
    lm = store(Path("lm"), "lm-lstm", [f"text.tokenizer={asr}", "model.dim=8"])
    command(capsys, "export", lm, "--out", "lm.descant")
    options = tones / "dev-0.wav", "--nbest", "2", "--json", "--lm"
    from_files = command(capsys, "transcribe", "asr.descant", *options, "lm.descant").out
    assert from_files == command(capsys, "transcribe", asr, *options, lm).out
    assert from_files != command(capsys, "transcribe", asr, *options[:-1]).out
    assert describe_file(Path("asr.descant")) == describe_file(unpacked(Path("asr.descant"))), "so that a run resumes"
    Path("text.txt").write_text("\n".join(line["text"] for line in map(json.loads, lm.with_suffix(".jsonl").open())))
    assert "sentences" in command(capsys, "plan", "lm-lstm", "text.tokenizer=asr.descant", "--train", "text.txt").out


def a_link():
    member = zipfile.ZipInfo("link")
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


@pytest.mark.parametrize(
    ("name", "size", "method", "cause"),
    [
        ("../outside", 1, zipfile.ZIP_STORED, "leads out of its folder"),
        ("/outside", 1, zipfile.ZIP_STORED, "leads out of its folder"),
        (a_link(), 1, zipfile.ZIP_STORED, "is a link"),
        ("zeros", 2**25, zipfile.ZIP_DEFLATED, "far more than its own size"),
        ("other", 1, zipfile.ZIP_BZIP2, "another method"),
        ("./settings.yaml", 1, zipfile.ZIP_STORED, "one name twice"),
        ("settings.yaml/inner", 1, zipfile.ZIP_STORED, "one name twice"),
    ],
)
def test_an_unsound_file_is_not_unpacked(name, size, method, cause, asr, capsys, monkeypatch):
    monkeypatch.setenv("DESCANT_CACHE", "cache")
    command(capsys, "export", asr, "--out", "a.descant")
    with zipfile.ZipFile("a.descant", "a") as archive:
        archive.writestr(name, bytes(size), method)
    assert cause in command(capsys, "info", "a.descant", status=2).err
    assert not Path("cache").exists()


def test_damage_and_a_newer_format_are_named(asr, capsys):
    command(capsys, "export", asr, "--out", "a.descant")
    content = Path("a.descant").read_bytes()
    middle = len(content) // 2
    for changed, problem in (
        (content[:middle], "cut short"),
        (content[:middle] + bytes(9) + content[middle + 9 :], "Bad CRC"),
        (content[:-1] + b"2", "Upgrade descant"),
    ):
        Path("a.descant").write_bytes(changed)
        assert problem in command(capsys, "info", "a.descant", status=2).err
    assert "for ONNX files" in command(capsys, "export", asr, "--out", "b.descant", "--int8", status=2).err


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Folders by their names on the Hub. What is asked for enters a cache, in which the real library then finds it."""
    uploads, from_cache = {}, huggingface_hub.snapshot_download

    def download(name, revision, **patterns):
        repository, commit = tmp_path / "hub" / f"models--{name.replace('/', '--')}", "0" * 40
        for folder in "refs", "blobs", f"snapshots/{commit}":
            (repository / folder).mkdir(parents=True, exist_ok=True)
        (repository / "refs/main").write_text(commit)
        for file in filter_repo_objects([path.name for path in uploads[name].iterdir()], **patterns):
            content, link = (uploads[name] / file).read_bytes(), repository / "snapshots" / commit / file
            (blob := repository / "blobs" / hashlib.sha256(content).hexdigest()).write_bytes(content)
            if not link.exists():
                link.symlink_to(blob)
        return from_cache(name, revision=revision, cache_dir=tmp_path / "hub", local_files_only=True, **patterns)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    return uploads


def test_an_uploaded_folder_or_file_loads_by_its_name(hub, asr, tones, capsys):
    hub["someone/folder"], hub["someone/file"] = shutil.copytree(asr, Path("upload")), Path("single")
    for stray in "code.py", "pytorch_model.bin":
        Path("upload", stray).write_text("not wanted")
    command(capsys, "export", asr, "--out", "single/asr.descant")
    expected = command(capsys, "transcribe", asr, tones / "dev-0.wav", "--json").out
    for name in hub:
        assert command(capsys, "transcribe", name, tones / "dev-0.wav", "--json").out == expected
    assert not [path for path in Path("hub").rglob("*") if path.suffix in (".py", ".bin")]
    assert "does not exist" in command(capsys, "transcribe", "typo/asr.descant", "a.wav", status=2).err

    hub["someone/voices"] = store(Path("voices"), "ecapa-tiny", ECAPA)
    with pytest.raises(DescantError, match="Hugging Face name"):
        store_threshold(descant.load("someone/voices", device="cpu"), 0.5)
