"""What a model or a preset is."""

from typing import Annotated, Any

from typer import Argument

from descant.cli.options import Json, print_json
from descant.messages import counted, printable


def info(
    name: Annotated[
        str | None,
        Argument(metavar="[MODEL | PRESET]", help="A model, run, preset or YAML recipe. Default: list presets."),
    ] = None,
    json: Json = False,
) -> None:
    """Show what a model or a preset is: its kind, size, figures and settings."""
    from descant.api import information

    if name is None:
        _print_presets(information.presets(), json)
    elif json:
        print_json(_plain(information.info(name)))
    else:
        _print_facts(information.info(name))


def _print_presets(presets: list[dict[str, str]], as_json: bool) -> None:
    if as_json:
        print_json(presets)
        return
    width = max(len(preset["name"]) for preset in presets)
    for preset in presets:
        print(f"{preset['name']:<{width}}  {preset['kind']:<17}  {preset['description']}")


def _plain(value: Any) -> Any:
    """YAML that people have edited may hold dates, sets and bytes, which JSON lacks."""
    if isinstance(value, dict):
        return {str(name): _plain(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return value if isinstance(value, str | int | float | None) else str(value)


def _print_facts(facts: dict[str, Any]) -> None:
    import yaml

    print(printable(f"{facts['name']}: {facts['kind']}"))
    if facts.get("description"):
        print(printable(facts["description"], keep_lines=True))
    print()
    for label, text in _rows(facts).items():
        print(printable(f"{label:<14} {text}"))
    if "settings" in facts:
        settings = yaml.safe_dump(
            facts["settings"], sort_keys=False, allow_unicode=True, default_flow_style=None, width=116
        )
        print(printable(f"\nSettings:\n{settings}", keep_lines=True), end="")


def _rows(facts: dict[str, Any]) -> dict[str, str]:
    from descant.storage.card import file_size, summary_rows
    from descant.storage.summary import Training

    if "ngrams" in facts:
        counts = {f"{order}-grams": f"{count:,}" for order, count in enumerate(facts["ngrams"], 1)}
        return counts | {"Size": file_size(facts["file_bytes"])}
    rows = summary_rows(facts, Training(**facts["training"]) if facts.get("training") else None)
    if "parameters_counted" in facts:
        rows["Parameters"] += f", {facts['parameters_counted']}"
    if facts.get("starts_from"):
        rows["Needs --init"] = f"such as {facts['starts_from']}, which decides the size"
    if "threshold" in facts:
        rows["Threshold"] = f"{facts['threshold']:.4f}"
    if run := facts.get("run"):
        rows["Run"] = run["state"]
        if "step" in run:
            rows["Run"] += f", {run['step']:,} of {counted(run['total_steps'], 'step')}"
            rows["Run"] += f"; the best validation was at step {run['best_step']:,}" if run["best_step"] else ""
    elif "training" in facts and not facts["training"]:
        rows["Training"] = "not recorded: the model was imported, or has neither its run nor a card"
    return rows
