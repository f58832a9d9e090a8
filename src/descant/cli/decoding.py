"""The options that choose how a recogniser decodes: its search, its head and its chunks."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from descant.arguments import user_path
from descant.errors import DescantError

if TYPE_CHECKING:
    from descant.api.trained import TrainedModel

Method = Annotated[str | None, Option("--search", help="greedy or beam. Default: the model's setting.")]
Beam = Annotated[int | None, Option(help="Beam size: how many hypotheses the search keeps.")]
Head = Annotated[str | None, Option(help="transducer, ctc or attention. Default: the model's setting.")]
ChunkFrames = Annotated[
    int | None, Option(help="A causal model's chunk size, in frames of 20 ms; -1 for full context.")
]
LeftFrames = Annotated[int | None, Option(help="A causal model's left context, in frames of 20 ms.")]
Language = Annotated[str | None, Option(help="Whisper's language, such as de, or auto. Default: the model's setting.")]
Int8 = Annotated[bool, Option("--int8", help="Quantise to int8 on a CPU: faster, and less precise.")]
HotWords = Annotated[Path | None, Option(help="Phrases to favour, one on each line, with an optional :WEIGHT.")]
Lm = Annotated[Path | None, Option("--lm", help="A language model: an ARPA file, or a trained lm-lstm.")]
Lodr = Annotated[
    Path | None,
    Option(help="An ARPA bigram of the training transcripts, whose score is subtracted (LODR). Needs --lm."),
]
Rescore = Annotated[bool, Option("--rescore", help="Use --lm only to rank the finished hypotheses, which is faster.")]
Nbest = Annotated[int | None, Option(help="Give up to this many different transcripts, with their scores.")]


def search_overrides(**options: object) -> dict[str, object]:
    """The `search` settings of these names, for the options that were given."""
    return {f"search.{name}": value for name, value in options.items() if value is not None}


def load_model(
    model: Path,
    options: dict[str, object],
    device: str | None,
    trust_task: bool,
    words: Sequence[str] = (),
    *,
    hot_words: Path | None = None,
    lm: Path | None = None,
    lodr: Path | None = None,
) -> "TrainedModel":
    """Warns of any of the `search_overrides` or `words` that has no effect, by the name under which it was given."""
    from descant.api.trained import TrainedModel

    loaded = TrainedModel(user_path(model), merged_overrides(options, words), device, trust_task)
    loaded = loaded.with_search(hot_words=hot_words, lm=lm, lodr=lodr)
    given_as = {name: _flag(name) + (value is not True) * f" {value}" for name, value in options.items()}
    loaded.warn_of_idle_overrides(given_as, is_final=True)
    return loaded


def merged_overrides(options: dict[str, object], words: Sequence[str]) -> dict[str, Any]:
    from descant.recipes import merge, parse_overrides
    from descant.settings import flatten

    settings = parse_overrides(words)
    for name, value in flatten(settings).items():
        if name in options and str(options[name]) != str(value):
            raise DescantError(f"Both {_flag(name)} {options[name]} and {name}={value} are given.", "Leave one out.")
    return merge(settings, parse_overrides(options))


def _flag(setting: str) -> str:
    return "--search" if setting == "search.method" else "--" + setting.removeprefix("search.").replace("_", "-")
