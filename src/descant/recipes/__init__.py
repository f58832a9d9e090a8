"""The presets, and how a preset, a user's file and `key=value` overrides combine into one recipe."""

import difflib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple, Self

from descant.arguments import describe, user_path
from descant.errors import DescantError
from descant.files import parse_yaml, read_yaml
from descant.recipes.outline import check_outline
from descant.search.settings import HEAD_NAMES
from descant.settings import flatten, selected
from descant.storage.beginning import LENGTH_SETTINGS, Beginning, Command
from descant.storage.checkpoints import Checkpoints
from descant.storage.layout import BOUND_SECTIONS, RunFolder
from descant.storage.state import RunState
from descant.text.normalisation import NORMALISATION_SETTINGS
from descant.user_code import classes_named_in

PRESETS = Path(__file__).parent
FIRST_RELEASE = PRESETS / "first_release"
"""The presets of the first release, whose runs did not record their beginning. They must never change."""
FIRST_NETWORKS = {"model": {"predictor": "stateless"}}
"""What all models were that are older than one of these choices."""
FIRST_SPEAKER_NETWORKS = {"model": {"encoder": "ecapa", "classifier": "margin", "whitening": False}}
MAX_EXTENDS = 16
WITH_INIT = "with_init"
"""The section of a recipe that applies only when a model is fine-tuned."""
EXPECTS = "expects"
"""The line of a recipe that names the recordings that its published original mixes in."""
STARTS_FROM = "starts_from"
"""The line of a recipe that needs --init. It names a model that suits it."""
ADDED_PARTS = ("model.wav2vec2.top",)
"""Sections that a preset may fill where the model of --init has no such layers."""
RECORDINGS = {"augment.noise": "recordings of noise", "augment.rir": "room impulse responses"}
HEAD_WEIGHTS = [f"loss.{head}" for head in HEAD_NAMES]
# Hardly a recipe has all of these, unless it began as a copy of a run's config.yaml.
SECTIONS_OF_A_CONFIG = {"task", "seed", "train", "batch", "loader", "optimiser", "schedule", "average", "checkpoint"}
DOTTED_NAME = re.compile(r"\w+(\.\w+){0,15}")
PLAIN_NUMBERS = re.compile(r"[-+.\deE]+(,\s*[-+.\deE]+)+")

Overrides = Sequence[str] | Mapping[str, Any]
RecipeSource = str | os.PathLike[str] | Mapping[str, Any]
"""A preset's name, a YAML file, or a dict with what such a file holds."""
_GIVE_OVERRIDES = 'Give words such as "train.epochs=10", or a dict such as {"train.epochs": 10}.'
_Files = list[tuple[Path, dict[str, Any]]]


def preset_names() -> list[str]:
    return sorted(file.stem for file in PRESETS.glob("*.yaml"))


def suggest_preset(name: str) -> str:
    """A sentence to append to a message, if a preset has a similar name."""
    nearest = difflib.get_close_matches(name.lower(), preset_names(), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def resolve(
    recipe: str | Path,
    overrides: Overrides = (),
    init: Mapping[str, Any] | None = None,
    beginning: Beginning | None = None,
) -> dict[str, Any]:
    """The recipe's values, as yet unchecked. See `Layers.read` and `Layers.values`."""
    return Layers.read(recipe, overrides, with_init=init is not None).values(init, beginning)


class Given(NamedTuple):
    """The dotted names of the settings that come from the user, and not from a preset or from --init."""

    stated: list[str]
    listed: list[str]
    """Those in a run's `config.yaml`, or a copy of one, that may have been edited. Such a file lists every setting."""


@dataclass(frozen=True)
class Layers:
    """What a command makes its recipe of. Each kind is in order from the bottom up."""

    presets: _Files
    own_files: _Files
    overrides: dict[str, Any]
    with_init: bool
    expected: Sequence[str]
    """The settings for the noise and rooms that the preset's published recipe has."""
    starts_from: str | None = None

    @classmethod
    def read(cls, recipe: RecipeSource, overrides: Overrides = (), *, with_init: bool = False) -> Self:
        """`overrides` are `key=value` words, or a mapping from dotted keys."""
        if isinstance(recipe, Mapping):
            files = _with_parents(_plain(recipe), Path("the recipe"))
        elif isinstance(recipe, str | os.PathLike):
            files = _read(_locate(os.fspath(recipe), Path()))
        else:
            remedy = 'Give the name of a preset, the path of a YAML file, or a dict such as {"extends": "las-tiny"}.'
            raise DescantError(f"Cannot use {describe(recipe)} as the recipe.", remedy)
        presets = [(path, values) for path, values in files if path.parent == PRESETS]
        own_files = [(path, values) for path, values in files if path.parent != PRESETS]
        expected: Sequence[str] = ()
        starts_from = None
        for path, values in files:  # The user's own too, which may have begun as a copy of a preset.
            if EXPECTS in values:
                expected = _checked_expectations(values.pop(EXPECTS) or [], path)
            starts_from = values.pop(STARTS_FROM, starts_from)
        return cls(presets, own_files, parse_overrides(overrides), with_init, expected, starts_from)

    def values(self, init: Mapping[str, Any] | None = None, beginning: Beginning | None = None) -> dict[str, Any]:
        """`init` holds the settings of a model to fine-tune. They overrule the preset, and the user overrules them.

        `beginning` is that of a run to resume, and takes the place of today's presets and defaults.
        """
        presets, own = self._applied(self.presets), self._own()
        if beginning:
            if beginning.is_of_the_first_release:
                presets = self._applied(self._presets_of_first_release())
            presets = beginning.in_place_of(reduce(merge, presets, {}), self.command())
        asked, inherited = reduce(merge, presets + own), {}
        if init and init.get("task") == asked.get("task", "recognition"):
            _refuse_unnamed_encoder(init, asked)
            own_tokens = any(_section(values, "text").keys() - set(NORMALISATION_SETTINGS) for values in own)
            inherited = _merge_sections(_choices_before_they_existed(asked), _inherited(init, own_tokens))
            if not any(_chooses_heads(values, init) for values in own):
                inherited |= _heads_of(init, asked)
            if beginning and "finetune" in inherited:
                # `init` is now the run's own checkpoint. A first model of another task had left this choice alone.
                inherited["finetune"] = selected(_section(beginning.settings, "finetune"), "vocabulary".__eq__)
        values = reduce(merge, [*presets, inherited, *own])
        values.pop(WITH_INIT, None)
        return values

    def check(self, source: str) -> None:
        """Refuse quickly what is wrong with one of the user's own settings."""
        own = reduce(merge, self._own(), dict[str, Any]())
        own.pop(WITH_INIT, None)
        values = self.values()
        # As they are once merged, when a section that was left empty has the preset's values.
        check_outline({name: values[name] for name in own}, values.get("task", "recognition"), source)

    def command(self) -> Command:
        """What a new run records."""
        given = reduce(merge, self._own(), dict[str, Any]())
        given.pop(WITH_INIT, None)
        preset = self.presets[-1][0].stem if self.presets else None
        return Command(preset, given.get("task"), self.with_init, list(flatten(given)))

    def given(self) -> Given:
        stated, listed = flatten(self.overrides), dict[str, Any]()
        for path, values in self.own_files:
            if values.keys() >= SECTIONS_OF_A_CONFIG:
                listed |= _perhaps_edited(path, flatten(values))
            else:
                stated = flatten(values) | stated
            if self.with_init:
                stated = flatten(_section(values, WITH_INIT)) | stated
        return Given([name for name, value in stated.items() if value is not None], list(listed))

    def missing_recordings(self) -> dict[str, str]:
        """Those of `expected` that the user has neither set nor unset, each with what it would name."""
        given = self.command().given
        return {name: RECORDINGS[name] for name in self.expected if name not in given}

    def _own(self) -> list[dict[str, Any]]:
        return [*self._applied(self.own_files), self.overrides]

    def _applied(self, files: _Files) -> list[dict[str, Any]]:
        layers = [values for _, values in files]
        return layers + [_section(values, WITH_INIT) for values in layers if self.with_init]

    def _presets_of_first_release(self) -> _Files:
        earlier = self.presets and FIRST_RELEASE / self.presets[-1][0].name
        return _read(earlier) if earlier and earlier.is_file() else self.presets


def _checked_expectations(names: object, path: Path) -> list[str]:
    if not isinstance(names, list) or not all(isinstance(name, str) and name in RECORDINGS for name in names):
        raise DescantError(
            f"`{EXPECTS}` in {path} is not a list of the settings that name recordings.",
            f"Write `{EXPECTS}: [{', '.join(RECORDINGS)}]` or a part of that list, or remove the line.",
        )
    return names


def _perhaps_edited(config: Path, values: dict[str, Any]) -> dict[str, Any]:
    """Without what its run was started with, if that is at hand, and without what a preset may have put there."""
    known = [flatten(read_yaml(file)) for file in PRESETS.glob("*.yaml")]
    checkpoints = Checkpoints(RunFolder(config.parent))
    for step in checkpoints.steps()[:1]:
        with suppress(DescantError):  # Resuming deals with a damaged checkpoint.
            known.append(RunState.read(checkpoints.path(step)).identity)
    return {name: value for name, value in values.items() if all(each.get(name) != value for each in known)}


def _refuse_unnamed_encoder(init: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
    if (stored := classes_named_in(init).get("encoder")) and stored != classes_named_in(asked).get("encoder"):
        raise DescantError(
            f"The model of --init needs the encoder {stored}, and using it would run that module's code.",
            f"If you trust it, name it yourself: model.encoder={stored}",
        )


def _choices_before_they_existed(asked: Mapping[str, Any]) -> dict[str, Any]:
    """An older model does not name them, and the preset's choice must not replace a part of its network."""
    first = FIRST_SPEAKER_NETWORKS if asked.get("task") == "speaker" else FIRST_NETWORKS
    return selected(first, flatten(asked).__contains__)


def _inherited(init: Mapping[str, Any], user_chose_text: bool) -> dict[str, Any]:
    inherited = {name: init[name] for name in BOUND_SECTIONS if name in init}
    if absent := tuple(f"{part}." for part in ADDED_PARTS if flatten(init).get(f"{part}.layers") == 0):
        inherited = selected(inherited, lambda name: not name.startswith(absent))
    if (bins := _section(init, "augment").get("frequency_mask_bins")) is not None:
        # It counts the model's own bins, of which a preset's masks might cover all.
        inherited["augment"] = {"frequency_mask_bins": bins}
    if user_chose_text:
        kept = {name: value for name, value in _section(init, "text").items() if name in NORMALISATION_SETTINGS}
        return inherited | {"finetune": {"vocabulary": "new"}} | ({"text": kept} if kept else {})
    # Without the path of a supplied tokenizer, as the model holds its own copy.
    return inherited | ({"text": _section(init, "text") | {"tokenizer": None}} if "text" in init else {})


def _chooses_heads(own: Mapping[str, Any], init: Mapping[str, Any]) -> bool:
    """By a weight, or by asking for CR-CTC where the model has no CTC head."""
    names = flatten(own).keys()
    return bool(names & HEAD_WEIGHTS) or ("loss.consistency" in names and not flatten(init).get("loss.ctc"))


def _heads_of(init: Mapping[str, Any], asked: Mapping[str, Any]) -> dict[str, Any]:
    """Their weights in the loss. A model that is older than a kind of head has none for it."""
    stored, named = flatten(init), flatten(init) | flatten(asked)
    return parse_overrides({name: stored.get(name, 0) for name in HEAD_WEIGHTS if name in named})


def _section(values: Mapping[str, Any], name: str) -> dict[str, Any]:
    if not isinstance(section := values.get(name) or {}, dict):
        raise DescantError(f"`{name}` holds no settings.", "Indent them on the lines below it.")
    return section


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    words = [overrides] if isinstance(overrides, str) else () if overrides is None else overrides
    if not isinstance(words, Iterable) or isinstance(words, bytes):
        raise DescantError(f"Cannot use {describe(overrides)} as overrides.", _GIVE_OVERRIDES)
    pairs = _plain(words).items() if isinstance(words, Mapping) else map(_split, words)
    values: dict[str, Any] = {}
    for key, value in pairs:
        values = _merge_sections(values, _under(key, value))
    return values


def _under(key: str, value: Any) -> dict[str, Any]:
    for name in reversed(key.split(".")):
        value = {name: value}
    return value


def _plain(value: Any, depth: int = 0) -> Any:
    """A copy with Python's own types, since a sweep's values are often NumPy's, and must travel as JSON."""
    if isinstance(value, Mapping):
        if odd := [name for name in value if not (depth or isinstance(name, str))]:
            raise DescantError(f"Cannot use {describe(odd[0])} as the name of a setting.", _GIVE_OVERRIDES)
        return {name: _plain(each, depth + 1) for name, each in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [_plain(each, depth + 1) for each in value]
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value) if isinstance(value, os.PathLike) else value


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    train = changes.get("train")
    if isinstance(train, Mapping) and any(train.get(name) is not None for name in LENGTH_SETTINGS):
        # Whoever states a length means it, whichever way the recipe underneath stated its own.
        base = _merge_sections(base, {"train": dict.fromkeys(LENGTH_SETTINGS)})
    return _merge_sections(base, changes)


def _merge_sections(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in changes.items():
        if isinstance(base.get(name), Mapping) and (value is None or isinstance(value, Mapping)):
            value = _merge_sections(base[name], value or {})
        merged[name] = value
    return merged


def _split(word: object) -> tuple[str, Any]:
    if not isinstance(word, str):
        raise DescantError(f"Cannot use {describe(word)} as a setting.", _GIVE_OVERRIDES)
    key, equals, text = word.partition("=")
    if not equals or not DOTTED_NAME.fullmatch(key):
        raise DescantError(f"{word!r} is not a setting.", "Write key=value without spaces, as in train.epochs=10.")
    if PLAIN_NUMBERS.fullmatch(text):
        text = f"[{text}]"
    is_table = key == "text.replacements" and text.startswith("{")
    if is_table or text.startswith("[") or text in ("", "null", "~"):
        return key, parse_yaml(text, word[:100])
    # Anything else stays text, for the setting's own type to read: YAML would take 010 for 8 and cut a path at " #".
    return key, None if text.lower() == "none" else text


def _nested(values: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """With `train.epochs: 3` read as on the command line. Further in, a key with a dot may be a user's own data."""
    nested: dict[str, Any] = {}
    for key, value in values.items():
        if key in (WITH_INIT, "model") and isinstance(value, Mapping):
            value = _nested(value, path)
        entry = _under(key, value) if isinstance(key, str) and DOTTED_NAME.fullmatch(key) else {key: value}
        if twice := sorted(flatten(nested).keys() & flatten(entry).keys()):
            raise DescantError(f"{path} sets {twice[0]} twice.", "Keep one of the two lines.")
        nested = _merge_sections(nested, entry)
    return nested


def _locate(name: str, beside: Path) -> Path:
    if name in preset_names():
        return PRESETS / f"{name}.yaml"
    if (path := beside / user_path(name)).exists():
        return path
    raise DescantError(
        f"{name!r} is neither a preset nor a file.{suggest_preset(name)}",
        f"The presets are {', '.join(preset_names())}.",
    )


def _read(path: Path, depth: int = 0) -> _Files:
    """The files that the recipe extends, from the bottom up, and then the recipe itself."""
    if depth > MAX_EXTENDS:
        raise DescantError(f"{path} extends itself, or over {MAX_EXTENDS} recipes.", "Check each `extends` line.")
    return _with_parents(read_yaml(path), path, depth)


def _with_parents(written: Mapping[str, Any], path: Path, depth: int = 0) -> _Files:
    values = _nested(written, path)
    if (parent := values.pop("extends", None)) is None:
        return [(path, values)]
    return [*_read(_locate(str(parent), path.parent), depth + 1), (path, values)]
