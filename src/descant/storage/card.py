"""A model's card: a README.md as Hugging Face shows it. Its front matter keeps the figures once the run is gone."""

import hashlib
import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from descant.errors import DescantError
from descant.files import parse_yaml, to_yaml
from descant.messages import counted, format_duration, printable
from descant.storage.layout import CARD_FILE
from descant.storage.summary import Training, describe_model, training_in_run, weights_crc

logger = logging.getLogger(__name__)

FORMAT = 1
MAX_BYTES = 2**18
_KEY = "descant"
_FRONT_MATTER = re.compile(r"(?s)---\n(.*?)\n---\n")
_SEAL = "\n<!-- Written by descant, which replaces this card unless it was edited: {} -->\n"
_PIPELINES = {"recognition": "automatic-speech-recognition", "speaker": "feature-extraction"}
_USES = {
    "recognition": ["transcribe MODEL audio.wav", "evaluate MODEL test.jsonl"],
    "speaker": ["verify MODEL a.wav b.wav", "embed MODEL a.wav b.wav --out embeddings.npz"],
    "language_model": ["transcribe RECOGNISER audio.wav --lm MODEL"],
}
_USE = "Install the descant toolkit. MODEL is this folder, its `.descant` file or its Hugging Face name."
_RATES = {"wer": "WER", "cer": "CER", "eer": "EER"}
_OTHER_NAMES = {"min_dcf": "minDCF"}
_VARIANTS = ("cer_no_spaces", "mer")
_COUNTS = ("utterances", "sentences", "tokens", "trials")


def make_card(folder: Path, training: Training | None) -> str:
    """The same weights and figures give the same bytes, on any machine."""
    facts = describe_model(folder)
    task, title = facts["task"], facts["kind"].capitalize()
    front: dict[str, Any] = {"library_name": "descant"}
    front |= {"pipeline_tag": _PIPELINES[task]} if task in _PIPELINES else {}
    front |= {"base_model": training.base_model.partition("@")[0]} if training and training.base_model else {}
    front["tags"] = ["descant", "speech", facts["kind"].replace(" ", "-")]
    front[_KEY] = {"format": FORMAT, "weights_crc32": weights_crc(folder)}
    front[_KEY] |= {"training": training.model_dump(exclude_defaults=True)} if training else {}
    rows = [f"| {label} | {_escaped(text)} |" for label, text in summary_rows(facts, training).items()]
    uses = _USES.get(task, ["evaluate MODEL test.jsonl"])
    trust = " --trust-task" * (":" in task + facts.get("network", ""))
    lines = [f"---\n{to_yaml(front)}---", "", f"# {title}", "", "| | |", "|---|---|", *rows, ""]
    if training and training.dev:
        lines += ["These figures come from validation during training, and not from a test set.", ""]
    lines += ["## Use", "", _USE]
    lines += ["The model needs its author's Python code, which is not included."] if trust else []
    lines += ["", "```sh", *(f"descant {use}{trust}" for use in uses), "descant info MODEL", "```", ""]
    return (text := "\n".join(lines)) + _seal(text)


def summary_rows(facts: Mapping[str, Any], training: Training | None) -> dict[str, str]:
    """In words, for a card and for `descant info`."""
    rows = {}
    if "network" in facts:
        heads = f", with {' + '.join(facts['heads'])} decoding" if facts.get("heads") else ""
        rows["Network"] = facts["network"] + heads + ", streaming" * bool(facts.get("streaming"))
    else:
        rows["Task"] = facts["task"]
    if facts.get("parameters") is not None:
        size = f" ({file_size(facts['weights_bytes'])})" if "weights_bytes" in facts else ""
        rows["Parameters"] = f"{facts['parameters']:,}{size}"
    rows |= {"Tokens": f"{facts['tokens']:,}"} if "tokens" in facts else {}
    rows |= {"Sample rate": f"{facts['sample_rate']} Hz"} if facts.get("sample_rate") else {}
    if not training:
        return rows
    rows["Training"] = counted(training.step, "step") + (f" of the preset {training.preset}" if training.preset else "")
    if training.fine_tuned:
        rows["Training"] += f", fine-tuned from {training.base_model or 'another model'}"
    if training.data:
        rows["Training data"] = describe_figures(training.data)
    if training.dev:
        when = f" (at step {training.dev_step})" if training.dev_step != training.step else ""
        rows["Held-out data" if training.held_out else "Dev set"] = describe_figures(training.dev) + when
    return rows


def describe_figures(figures: Mapping[str, float]) -> str:
    def describe(name: str, value: float) -> str:
        if name in _COUNTS:
            return counted(int(value), name.removesuffix("s"))
        if name == "hours":
            return format_duration(value * 3600)
        return f"{_RATES[name]} {value:.2f}%" if name in _RATES else f"{_OTHER_NAMES.get(name, name)} {value:.4g}"

    return ", ".join(describe(name, value) for name, value in figures.items() if name not in _VARIANTS)


def file_size(size: int) -> str:
    unit, name = next((each for each in ((10**9, "GB"), (10**6, "MB")) if size >= each[0]), (10**3, "kB"))
    return f"{size / unit:.{0 if size >= 100 * unit else 1}f} {name}"


def _escaped(text: str) -> str:
    """A task's name and those of its figures are the user's text, and must not become Markdown or HTML."""
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", printable(text))


def _seal(text: str) -> str:
    return _SEAL.format(hashlib.sha256(text.encode()).hexdigest()[:12])


def _read(folder: Path) -> str:
    """Empty if there is no README. An editor or git may have changed its line endings."""
    with suppress(OSError), (folder / CARD_FILE).open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(MAX_BYTES)
    return ""


def _own_section(folder: Path) -> dict[str, Any]:
    with suppress(DescantError):
        front = (found := _FRONT_MATTER.match(_read(folder))) and parse_yaml(found[1], CARD_FILE)
        if isinstance(front, dict) and isinstance(section := front.get(_KEY), dict):
            return section
    return {}


def has_card(folder: Path) -> bool:
    """Edited or not. Any other README.md is a file of the model's task or of its user."""
    return "weights_crc32" in _own_section(folder)


def is_replaceable(folder: Path) -> bool:
    """Whether writing a card there would lose nothing."""
    text = _read(folder)
    body = text[: -len(_seal(""))]
    return not (folder / CARD_FILE).is_symlink() and (not (folder / CARD_FILE).exists() or text == body + _seal(body))


def warn_if_outdated(folder: Path) -> None:
    if has_card(folder) and _own_section(folder)["weights_crc32"] != weights_crc(folder):
        logger.warning(
            "%s was edited, so it is kept, but its figures are those of earlier weights.", folder / CARD_FILE
        )


def find_training(folder: Path) -> Training | None:
    """From the model's run, or else from its card if that describes these weights."""
    if training := training_in_run(folder):
        return training
    section = _own_section(folder)
    with suppress(ValueError):
        if section.get("format") == FORMAT and section.get("weights_crc32") == weights_crc(folder):
            return Training.model_validate(section.get("training"))
    return None
