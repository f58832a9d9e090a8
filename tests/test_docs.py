import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from runs import Job, descant, read_lines, write_lines

from descant import api
from descant.recipes import merge, parse_overrides
from descant.recipes.outline import OUTLINE
from descant.settings import field_names
from descant.tasks.language_model import LanguageModelSettings
from descant.tasks.recognition import RecognitionSettings
from descant.tasks.speaker import SpeakerSettings
from descant.training.recipe import TrainerSettings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SHORT_TRAINING = ["train.max_steps=1", "batch.seconds=4", "batch.per_step=1", "--cpu-procs", "1"]


def blocks(page):
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page.read_text())


def test_the_settings_page_is_current_and_explains_every_setting():
    page = runpy.run_path(str(ROOT / "scripts" / "document_settings.py"))["current_page"]()
    assert page == (ROOT / "docs" / "settings.md").read_text(), "run scripts/document_settings.py"
    assert not re.findall(r"(?m)^\| `[\w.]+` .*\|  \|$", page)


def test_the_outline_of_the_settings_is_current():
    outline = runpy.run_path(str(ROOT / "scripts" / "document_settings.py"))["current_outline"]()
    assert json.loads(outline) == json.loads(OUTLINE.read_text()), "run scripts/document_settings.py"


def test_the_python_reference_is_current():
    page = runpy.run_path(str(ROOT / "scripts" / "document_python.py"))["current_page"]()
    assert page == (ROOT / "docs" / "python-reference.md").read_text(), "run scripts/document_python.py"


def test_the_settings_that_pages_name_exist():
    kinds = (TrainerSettings, RecognitionSettings, SpeakerSettings, LanguageModelSettings)
    known = {name for kind in kinds for name in field_names(kind)}
    sections = "|".join({name.partition(".")[0] for name in known if "." in name})
    named = {name for page in PAGES for name in re.findall(rf"`((?:{sections})\.[a-z_.]+)[`=]", page.read_text())}
    files = {name for name in named if name.endswith((".py", ".onnx", ".tsv", ".jsonl", ".trn"))}
    members = {"model.custom.dim", "batch.ids", "batch.tokens", "batch.lengths", "batch.weights"}
    subsections = {name.rpartition(".")[0] for name in known}
    assert len(named) > 100
    assert named - known - files - members - subsections == set()


def test_the_troubleshooting_page_quotes_messages_that_exist():
    source = "".join(file.read_text() for file in (ROOT / "src").rglob("*.py"))
    joined = re.sub(r'"\s*\n\s*f?"', "", source)
    quoted = re.findall(r"(?m)^\| `([^`]+)`", (ROOT / "docs" / "troubleshooting.md").read_text())
    assert quoted
    assert [message for message in quoted if message not in joined] == []


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([\w/-]+\.md)?(?:#([\w-]+))?\)", page.read_text()):
            headings = re.findall(r"(?m)^#+ (.*)", (page.parent / file if file else page).read_text())
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert anchor in ["", *anchors], (page, file, anchor)


def test_linked_images_and_other_files_exist_and_every_image_is_shown():
    prose = {page: re.sub(r"(?ms)^```.*?^```", "", page.read_text()) for page in PAGES}
    targets = [(page, target) for page in PAGES for target in re.findall(r"\]\(([\w./-]+)\)", prose[page])]
    linked = {(page.parent / target).resolve() for page, target in targets}
    assert [path for path in linked if not path.exists()] == []
    assert set((ROOT / "docs" / "images").resolve().iterdir()) <= linked


@pytest.fixture(scope="session")
def stand_ins(tones, tmp_path_factory, undisturbed_zipformer, undisturbed_ecapa):
    """The files and finished runs that the pages' examples name."""
    folder = tmp_path_factory.mktemp("docs")
    for name, source in {"train": "train", "dev": "dev", "test": "dev", "noise": "noise"}.items():
        lines = read_lines(tones / f"{source}.jsonl")
        absolute = [line | {"audio_filepath": str(tones / line["audio_filepath"])} for line in lines]
        write_lines(folder / f"{name}.jsonl", absolute)
    (folder / "recordings").mkdir()
    table = ["path,text"]
    for number, line in enumerate(read_lines(folder / "dev.jsonl")):
        shutil.copy(line["audio_filepath"], folder / f"recordings/{number}.wav")
        (folder / f"recordings/{number}.txt").write_text(line["text"])
        table.append(f"recordings/{number}.wav,{line['text']}")
    (folder / "recordings.csv").write_text("\n".join(table))
    shutil.copy(folder / "recordings.csv", folder / "test.csv")
    (folder / "trials.txt").write_text("1 dev-0.wav dev-3.wav\n0 dev-0.wav dev-1.wav\n")
    for name, number in {"a": 0, "b": 1}.items():
        shutil.copy(tones / f"dev-{number}.wav", folder / f"{name}.wav")
    shutil.copytree(undisturbed_zipformer.out, folder / "runs/asr")
    shutil.copytree(undisturbed_ecapa.out, folder / "runs/speakers")
    causal = Job(tones / "zipformer-clean.yaml", folder / "train.jsonl", folder / "runs/streaming")
    causal.run(1, "model.causal=true", "train.max_steps=1", "train.hold_out=0")
    return folder


def readers_own(page):
    """The names that a page's fragments take from the reader's program."""
    if page.name == "batches.md":
        loop = {"checkpoint": None, "epochs": 1, "train_on": len, "save": len}
        return {"durations": [2.0] * 40, "dataset": range(40), "collate": list, **loop}
    if page.name == "transducer.md":
        shapes = {"lm": (2, 7, 5), "am": (2, 9, 5), "lm_proj": (2, 7, 8), "am_proj": (2, 9, 8)}
        batch = {"token_ids": [[1, 2, 3, 4, 1, 2], [2, 3]], "frame_counts": [9, 7], "blank": 0}
        tensors = {
            name: torch.randn(shape, generator=torch.Generator().manual_seed(0)) for name, shape in shapes.items()
        }
        return {"torch": torch, "output": torch.nn.Linear(8, 5), **batch, **tensors}
    return {}


def train_briefly(recipe, overrides=(), train_fully=api.train, **options):
    short = ["train.max_steps=2", "train.validate_every=1", "batch.seconds=4", "batch.per_step=1"]
    settings = merge(parse_overrides(overrides), parse_overrides(short))
    return train_fully(recipe, settings, **options | {"cpu_procs": 1})


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if {"sh", "python"} & {language for language, _ in blocks(page)}],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "here"))
    monkeypatch.setattr(api, "train", train_briefly)
    scope = readers_own(page)
    for language, code in blocks(page):
        if file := re.match(r"# (\w+\.\w+)\n", code):
            Path(file[1]).write_text(code)
        elif language == "python":
            exec(code, scope)
        elif language == "sh":
            for program, *arguments in (shlex.split(line, comments=True) for line in code.splitlines()):
                assert program == "descant"
                is_preset = arguments[0] == "train" and not arguments[1].endswith(".yaml")
                any_score = ["--min-score", "0"] * (arguments[0] == "align")  # The stand-in is barely trained.
                output = descant(*arguments, *SHORT_TRAINING * is_preset, *any_score).stdout
    if page.name == "python.md":
        ends = {lr: (run.finished, run.step) for lr, run in scope["runs"].items()}
        assert ends.pop(scope["worst"]) == (False, 1) and list(ends.values()) == [(True, 2)] * 2
    if page.name == "own-task.md":
        assert output.split() == ["error", "0.00"], "the example task learns"
