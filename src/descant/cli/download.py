"""A public corpus, as manifests."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from descant.cli.options import Json, Overwrite, print_json
from descant.messages import counted, printable


def download(
    corpus: Annotated[str, Argument(help="an4 or librispeech.")],
    out: Annotated[Path | None, Option(help="The folder to write. Default: the corpus's name.")] = None,
    part: Annotated[
        list[str] | None, Option(help="A part of LibriSpeech, such as train-clean-100. May be repeated.")
    ] = None,
    source: Annotated[
        str | None,
        Option("--from", help="A mirror's URL, an archive or a folder of archives."),
    ] = None,
    list_parts: Annotated[bool, Option("--list", help="Only show the licence, the parts and their sizes.")] = False,
    no_checksum: Annotated[
        bool, Option("--no-checksum", help="Accept an archive that differs from the published one.")
    ] = False,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Download a public corpus, check it, and write train.jsonl, dev.jsonl and test.jsonl."""
    from descant.api import downloading
    from descant.storage.card import describe_figures

    if list_parts:
        _print_parts(corpus, json)
        return
    written = downloading.download(
        corpus, out, parts=part or (), source=source, verify=not no_checksum, overwrite=overwrite
    )
    if json:
        print_json({name: figures | {"path": str(figures["path"])} for name, figures in written.items()})
        return
    for figures in written.values():
        path, speakers = figures.pop("path"), figures.pop("speakers", 0)
        print(printable(f"{path}: {describe_figures(figures)}") + f", {counted(speakers, 'speaker')}" * bool(speakers))


def _print_parts(name: str, as_json: bool) -> None:
    from descant.api.downloading import find_corpus
    from descant.storage.card import file_size

    corpus = find_corpus(name)
    if as_json:
        parts = [
            {"name": part.name, "bytes": part.size, "url": part.url, "default": part.name in corpus.default_parts}
            for part in corpus.parts
        ]
        print_json({"licence": corpus.licence, "credit": corpus.credit, "parts": parts})
        return
    print(f"Licence: {corpus.licence}\nCredit: {corpus.credit}")
    for part in corpus.parts:
        default = "default" if part.name in corpus.default_parts else ""
        print(f"{part.name:<16} {file_size(part.size):>8}  {default:<7}  {part.url}")
