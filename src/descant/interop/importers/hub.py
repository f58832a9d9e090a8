"""Finding a model that is saved in Hugging Face's layout, in a folder or on the Hub. This imports no torch."""

import logging
import re
import textwrap
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from descant.errors import DescantError
from descant.files import read_yaml
from descant.storage.layout import BUILT_IN_FILES, SETTINGS_FILE, WEIGHTS_FILE, is_model, read_json
from descant.storage.model_file import SUFFIX

logger = logging.getLogger(__name__)

CONFIG_FILE = "config.json"
SHARD_LIST = ".index.json"
WEIGHTS_FILES = ("model.safetensors", "pytorch_model.bin")
"""In the order of preference."""
WAV2VEC2_TYPES = ("wav2vec2", "hubert")
_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w.-]+)?", re.ASCII)
_FILE_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".safetensors", SUFFIX, ".arpa", ".lm", ".gz", ".yaml")
_NEVER_FETCHED = ("*.py", "*.pyc", "*.so", "*.pt", "*.pth", "*.ckpt", "*.bin", "*.pkl", "*.pickle", "*.onnx", ".*")


def is_pretrained(path: Path) -> bool:
    """Whether it is a name on the Hub, or a folder that `transformers` has saved."""
    return is_name(path) or (path / CONFIG_FILE).is_file()


def is_name(path: Path) -> bool:
    """`runs/typo` is not, if there is a folder `runs`: a mistyped path should not be sent anywhere."""
    return bool(_NAME.fullmatch(str(path))) and not path.parent.exists() and path.suffix not in _FILE_SUFFIXES


def configuration(path: Path) -> Path:
    """The folder that has the model's small files. The weights may take many gigabytes, so these come first."""
    if not is_name(path):
        return path
    logger.info("Fetching %s from Hugging Face.", path)
    return _download(str(path), [])


def find_descant_model(name: Path, folder: Path) -> Path | None:
    """The model folder or the one model file that someone has uploaded. `folder` is the name's `configuration`."""
    if not is_name(name) or ((folder / CONFIG_FILE).is_file() and read_json(folder / CONFIG_FILE).get("model_type")):
        return None
    folder = _download(str(name), [SETTINGS_FILE])
    if not (folder / SETTINGS_FILE).is_file():
        files = sorted(_download(str(name), [f"*{SUFFIX}"]).glob(f"*{SUFFIX}"))
        if len(files) > 1:
            raise DescantError(f"{name} holds {len(files)} model files.", "Download one, and give its path.")
        return files[0] if files else None
    if ":" in str(read_yaml(folder / SETTINGS_FILE).get("task")):  # A user's own task may have files of any name.
        folder = _download(str(name), ["*"], _NEVER_FETCHED)
    else:
        folder = _download(str(name), list(BUILT_IN_FILES))
    if not is_model(folder):
        raise DescantError(f"{name} has {SETTINGS_FILE}, but no {WEIGHTS_FILE}.", "Upload all of the model's folder.")
    return folder


def find_weights(path: Path, folder: Path | None = None) -> Path:
    """The file of weights or the list of their shards, beside the `configuration`. A name is downloaded first."""
    named = is_name(path)
    check_type(folder := folder or configuration(path), path)
    # Many models offer their weights in both forms.
    for name in WEIGHTS_FILES if (folder / CONFIG_FILE).is_file() else ():
        if named:
            folder = _download(str(path), [name, name.replace(".", "-*.")])
        if found := next(filter(Path.is_file, (folder / name, folder / f"{name}{SHARD_LIST}")), None):
            return found
    raise DescantError(
        f"{path} has neither model.safetensors nor pytorch_model.bin, with a {CONFIG_FILE}.",
        "Give a model that `transformers` has saved for PyTorch. Merge a PEFT adapter into its base model first.",
    )


def check_type(folder: Path, as_given: Path) -> None:
    kind = read_json(file).get("model_type") if (file := folder / CONFIG_FILE).is_file() else None
    if kind and kind not in (*WAV2VEC2_TYPES, "whisper"):
        raise DescantError(
            f"{as_given} holds a model of the type {str(kind)[:60]!r}, which descant cannot import.",
            "Of Hugging Face's models, give a wav2vec2 (XLS-R and MMS too), a hubert or a whisper.",
        )


def _download(name: str, weights: list[str], ignored: Sequence[str] = ("*/*",)) -> Path:
    """Only data is fetched, and never code. Without a network, an earlier download serves."""
    if find_spec("huggingface_hub") is None:
        raise DescantError(
            f"{name} does not exist here, and downloading it from Hugging Face needs huggingface_hub.",
            "Check the path, or run: pip install huggingface_hub",
        )
    from huggingface_hub import snapshot_download

    repository, _, revision = name.partition("@")
    wanted = ["*.json", "*.txt", *weights]
    try:
        folder = snapshot_download(
            repository, revision=revision or None, allow_patterns=wanted, ignore_patterns=list(ignored)
        )
    except Exception as error:  # The library raises those of its HTTP client too, and has changed that client.
        cause = textwrap.shorten(str(error).strip().partition("\n")[0], 300) or type(error).__name__
        raise DescantError(
            f"{name} does not exist here, and Hugging Face did not give it: {cause}",
            "Check the name or the path, and the network. For a private model, run `hf auth login`. "
            "Without a network, give a folder that holds the model's files.",
        ) from None
    return Path(folder)
