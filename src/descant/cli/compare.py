"""Comparing two recognisers."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from descant.cli.decoding import HotWords, Lm, Lodr
from descant.cli.options import Device, Json, Manifest, TrustTask, print_json
from descant.cli.reading import AudioRoot, RunPipes
from descant.messages import printable

FEWEST_UTTERANCES = 10


def compare(
    a: Annotated[Path, Argument(help="The baseline: a model, a run, or a Hugging Face name.")],
    b: Annotated[Path, Argument(help="The model to compare with the baseline.")],
    manifest: Manifest,
    overrides: Annotated[
        list[str] | None,
        Argument(metavar="[KEY=VALUE]...", help="How both models decode (search.*) and normalise (text.*)."),
    ] = None,
    json: Json = False,
    show: Annotated[int, Option(min=0, help="How many changed utterances to print. --json has them all.")] = 20,
    hot_words: HotWords = None,
    lm: Lm = None,
    lodr: Lodr = None,
    device: Device = None,
    trust_task: TrustTask = False,
    audio_root: AudioRoot = None,
    run_pipes: RunPipes = False,
) -> None:
    """Compare two recognisers' error rates. It shows the difference, a confidence interval and the changed utterances.

    --hot-words, --lm and --lodr apply to B alone. Name one model twice to see what they gain.
    """
    from descant import api

    result = api.compare(
        a, b, manifest, overrides or (), device=device, trust_task=trust_task, hot_words=hot_words, lm=lm, lodr=lodr
    )
    if json:
        print_json(result)
        return
    added = ", ".join(str(each) for each in (hot_words, lm, lodr) if each)
    names = f"A: {a}", f"B: {b}" + f", with {added}" * bool(added)
    for line in (*names, "", *_rates(result), "", *_verdict(result), *_changes(result, show)):
        print(printable(line))


def _rates(result: dict[str, Any]) -> Iterator[str]:
    from descant.reports.rate_tables import INTERVAL, as_lines

    a, b = result["a"], result["b"]
    rows = [
        (
            rate,
            f"{a[rate]:.2f}",
            f"{b[rate]:.2f}",
            f"{found['difference']:+.2f}",
            f"{found['low']:+.2f} to {found['high']:+.2f}" if "low" in found else "",
        )
        for rate, found in result["rates"].items()
    ]
    for kind in "substitutions", "deletions", "insertions":
        rows.append((kind, str(a[kind]), str(b[kind]), f"{b[kind] - a[kind]:+}", ""))
    return as_lines((("", "A", "B", "B - A", INTERVAL), rows))


def _verdict(result: dict[str, Any]) -> Iterator[str]:
    from descant.reports.rate_tables import interval_method

    metric = result["metric"]
    if not result["changed"]:
        yield "The two models write the same text for every utterance."
    elif result["utterances"] < FEWEST_UTTERANCES:
        yield "There are too few utterances to tell which model is better."
    elif result["low"] <= 0 <= result["high"]:
        yield f"The interval of {metric} includes 0, so this test set does not show which model is better."
    else:
        yield f"{'B' if result['high'] < 0 else 'A'} is better: the interval of {metric} does not include 0."
    if method := interval_method(result):
        yield f"{method}. B has the lower {metric} in {result['probability_of_improvement']:.1%} of the resamples."


def _changes(result: dict[str, Any], show: int) -> Iterator[str]:
    changed, improved, worsened = result["changed"], result["improved"], result["worsened"]
    if not changed:
        return
    yield ""
    yield (
        f"Changed utterances: {len(changed)} of {result['utterances']}. B has fewer errors in {improved}, "
        f"more in {worsened}, and the same number in {len(changed) - improved - worsened}."
    )
    for each in changed[:show]:
        yield from ("", f"{each['id']}: errors {each['errors_a']} -> {each['errors_b']}")
        yield from (f"  ref {each['reference']}", f"  A   {each['a']}", f"  B   {each['b']}")
    if len(changed) > show:
        yield from ("", f"Not shown: {len(changed) - show}. Raise --show, or use --json.")
