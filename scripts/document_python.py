"""Write docs/python-reference.md from the signatures and docstrings of `descant`. A test checks that it is current."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import descant
from descant.inference.loaded import LoadedModel

PAGE = Path(__file__).parents[1] / "docs" / "python-reference.md"
OPENING = """\
# Python reference

<!-- Written by scripts/document_python.py. Edit the docstrings, and run that script. -->

Every name here is reached as `descant.NAME`. [Using descant from Python](python.md) has examples, and explains the
types `Audio` and `Data`. `AnyPath` is a `str` or an `os.PathLike`.
"""
FIRST = ["train", "load", "TrainedModel", "TrainedRun", "Event", "Transcript", "Word", "Session"]
WIDTH = 100


def definition(thing: Any) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(inspect.unwrap(thing)))).body[0]


def hint(annotation: ast.expr) -> str:
    return annotation.value if isinstance(getattr(annotation, "value", None), str) else ast.unparse(annotation)


def signature(function: Any) -> str:
    """With the hints as the source spells them, and the values of the defaults."""
    node, parts = definition(function), []
    hints = {each.arg: each.annotation for each in node.args.args + node.args.kwonlyargs}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in parts:
            parts.append("*")
        if hints[name]:
            default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
            parts.append(f"{name}: {hint(hints[name])}{default}")
    line = f"{node.name}({', '.join(parts)}) -> {hint(node.returns)}"
    if len(line) <= WIDTH:
        return line
    return f"{node.name}(\n" + "".join(f"    {part},\n" for part in parts) + f") -> {hint(node.returns)}"


def explanation(thing: Any) -> str:
    if not (text := ast.get_docstring(definition(thing))):
        raise SystemExit(f"{thing.__qualname__} is public, and needs a docstring.")
    return text


def attributes(kind: type) -> Iterator[str]:
    """The class's own fields and properties, as rows of a table."""
    for node, following in pairwise([*definition(kind).body, None]):
        if isinstance(node, ast.AnnAssign):
            if not isinstance(following, ast.Expr):
                raise SystemExit(f"{kind.__name__}.{ast.unparse(node.target)} is public, and needs a docstring.")
            cells = ast.unparse(node.target), hint(node.annotation), following.value.value
        elif isinstance(node, ast.FunctionDef) and isinstance(member := vars(kind).get(node.name), property):
            cells = node.name, hint(node.returns), explanation(member.fget)
        else:
            continue
        name, type_hint, meaning = (" ".join(cell.replace("|", r"\|").split()) for cell in cells)
        yield f"| `{name}` | `{type_hint}` | {meaning} |"


def methods(kind: type) -> Iterator[Any]:
    """With those of the bases that only divide a public class among files."""
    for base in kind.__mro__:
        if base is kind or (issubclass(base, LoadedModel) and base is not LoadedModel):
            members = ((name, getattr(base, name)) for name in vars(base) if name[0] != "_" and name != "of")
            yield from (each for name, each in members if inspect.isroutine(each) and each.__name__ == name)


def sections(name: str) -> Iterator[str]:
    thing = getattr(descant, name)
    yield f"## {name}"
    if not inspect.isclass(thing):
        yield from (f"```py\n{signature(thing)}\n```", explanation(thing))
        return
    bases = [each.__name__ for each in thing.__bases__ if each.__name__ in descant.__all__]
    yield explanation(thing) + "".join(f"\nA subclass of [{base}](#{base.lower()})." for base in bases)
    if rows := list(attributes(thing)):
        yield "\n".join(["| Attribute | Type | Meaning |", "|---|---|---|", *rows])
    for method in methods(thing):
        yield from (f"### {name}.{method.__name__}", f"```py\n{signature(method)}\n```", explanation(method))


def current_page() -> str:
    names = FIRST + sorted(set(descant.__all__) - set(FIRST), key=lambda name: (name[0].isupper(), name))
    contents = textwrap.fill(", ".join(f"[{name}](#{name.lower()})" for name in names), 120)
    return "\n\n".join([OPENING.rstrip(), contents, *(part for name in names for part in sections(name))]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
