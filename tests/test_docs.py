import json
import re
import runpy
import shlex
from pathlib import Path

from runs import descant, read_lines, write_lines

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / "docs" / page).read_text())


def test_the_settings_page_is_current_and_explains_every_setting():
    page = runpy.run_path(str(ROOT / "scripts" / "document_settings.py"))["current_page"]()
    assert page == (ROOT / "docs" / "settings.md").read_text(), "run scripts/document_settings.py"
    assert not re.findall(r"(?m)^\| `\w+\.\w+` .*\|  \|$", page)


def test_the_troubleshooting_page_quotes_messages_that_exist():
    source = "".join(file.read_text() for file in (ROOT / "src").rglob("*.py"))
    joined = re.sub(r'"\s*\n\s*f?"', "", source)
    quoted = re.findall(r"(?m)^\| `([^`]+)`", (ROOT / "docs" / "troubleshooting.md").read_text())
    assert quoted
    assert [message for message in quoted if message not in joined] == []


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target in re.findall(r"\]\(([\w/-]+\.md)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)


def test_the_example_task_learns(tones, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("who.py").write_text(blocks("own-task.md", "python")[0])
    Path("who.yaml").write_text(blocks("own-task.md", "yaml")[0])
    for name in ("train.jsonl", "dev.jsonl"):
        lines = read_lines(tones / name)
        write_lines(
            Path(name),
            [{"audio_filepath": str(tones / line["audio_filepath"]), "speaker": line["text"]} for line in lines],
        )
    train, evaluate = (shlex.split(line)[1:] for line in blocks("own-task.md", "sh")[0].splitlines())
    descant(*train)
    assert json.loads(descant(*evaluate, "--json").stdout) == {"error": 0}
