"""Writes `python.md` from edgefr's docstrings and the comments on its fields: `python docs/python_reference.py`."""

from __future__ import annotations

import ast
import dataclasses
import enum
import inspect
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import edgefr

PAGE = Path(__file__).with_name("python.md")
INTRODUCTION = """\
# Python reference

Every name that `import edgefr` gives, and then the results that those return.
[Usage](usage.md#python) shows them at work. `python docs/python_reference.py` writes this page.

| In a signature | It is |
|---|---|
| `PathLike` | A path, as text or a `Path` |
| `ImageLike` | A path, an image's encoded bytes, or a BGR `uint8` array |
| `FrameLike` | Any of those, or a `Frame` |
| `FaceLike` | Any of those, or a `Reference`, also as its path or bytes |
| `Source` | A `Camera`, any [SOURCE](usage.md#commands) of the commands, or an iterable of frames |
| `KeyLike` | A `Key`, the path of a key file, or `None` for [the site's key](gallery.md#encryption), if it has one |
| `LogEntry` | A dictionary: a decision as the [audit log](audit.md) has it now |

`edgefr.__version__` is the release. Every result is frozen, and its `to_dict()` gives plain data for JSON.
"""
_LONGEST_SIGNATURE = 110


def public_objects() -> list[Any]:
    """The package's classes and functions, and then each result type that one of their signatures or fields names."""
    found = [getattr(edgefr, name) for name in edgefr.__all__ if not name.startswith("_")]
    found.sort(key=lambda item: (item is not edgefr.Verifier, _is_error(item)))
    for item in found:  # which grows meanwhile
        neighbours = vars(sys.modules[item.__module__])
        for word in re.findall(r"\w+", " ".join(_returned_types(item))):
            if dataclasses.is_dataclass(other := neighbours.get(word)) and hasattr(other, "to_dict"):
                found += [] if other in found else [other]
    return found


def page() -> str:
    objects = public_objects()
    contents = " ·\n".join(f"[{item.__name__}](#{item.__name__.lower()})" for item in objects)
    return "\n\n".join([INTRODUCTION.strip(), contents, *(part for item in objects for part in _section(item))]) + "\n"


def _is_error(item: Any) -> bool:
    return inspect.isclass(item) and issubclass(item, Exception)


def _definition(item: Any) -> Any:
    return ast.parse(inspect.getsource(item)).body[0]


def _methods(definition: ast.ClassDef) -> list[ast.FunctionDef]:
    return [node for node in definition.body if isinstance(node, ast.FunctionDef) and not node.name.startswith("_")]


def _returned_types(item: Any) -> Iterator[str]:
    definition = _definition(item)
    yield from (ast.unparse(node.annotation) for node in definition.body if isinstance(node, ast.AnnAssign))
    yield from (ast.unparse(node.returns) for node in _methods(definition) if node.returns)


def _section(item: Any) -> Iterator[str]:
    definition, name = _definition(item), item.__name__
    yield f"## {name}"
    if inspect.isfunction(item):
        yield from (_signature(name, definition), _docstring(name, definition))
        return
    yield _docstring(name, definition)
    if _is_error(item):
        yield f"It derives from {' and '.join(f'`{base.__name__}`' for base in item.__bases__)}."
    for node in definition.body:  # a constructor is documented only if users call it
        if isinstance(node, ast.FunctionDef) and node.name == "__init__" and ast.get_docstring(node):
            yield from (_signature(name, node), _docstring(name, node))
    if issubclass(item, enum.Enum):
        yield "\n".join(["| Member | Value |", "|---|---|", *(f"| `{one.name}` | {one.value} |" for one in item)])
    elif rows := list(_field_rows(definition, inspect.getsource(item).splitlines())):
        yield "\n".join(["| Field | Type | Note |", "|---|---|---|", *rows])
    for method in _methods(definition):
        title = f"{name}.{method.name}"
        yield from (f"### {title}", _signature(method.name, method), _docstring(title, method))


def _docstring(title: str, node: Any) -> str:
    if not (text := ast.get_docstring(node)):
        raise ValueError(f"{title} is public, and has no docstring")
    return text


def _signature(name: str, node: ast.FunctionDef) -> str:
    returns = "" if node.name == "__init__" or node.returns is None else ast.unparse(node.returns).strip("'")
    if any("property" in ast.unparse(decorator) for decorator in node.decorator_list):
        return f"```py\n{name}: {returns}\n```"
    given = node.args
    defaults = [None] * (len(given.args) - len(given.defaults)) + given.defaults
    parts = [_parameter(*pair) for pair in zip(given.args, defaults, strict=True) if pair[0].annotation]
    parts += ["*", *map(_parameter, given.kwonlyargs, given.kw_defaults)] if given.kwonlyargs else []
    parts += ["**" + _parameter(given.kwarg, None)] if given.kwarg else []
    listed = ", ".join(parts)
    if len(name + listed + returns) > _LONGEST_SIGNATURE:
        listed = "".join(f"\n    {part}," for part in parts) + "\n"
    return f"```py\n{name}({listed}){returns and ' -> '}{returns}\n```"


def _parameter(argument: ast.arg, default: ast.expr | None) -> str:
    return ast.unparse(argument) + ("" if default is None else f" = {ast.unparse(default)}")


def _field_rows(definition: ast.ClassDef, lines: list[str]) -> Iterator[str]:
    """A dataclass's fields, and the public attributes that a constructor declares with a type."""
    for node in ast.walk(definition):
        if not isinstance(node, ast.AnnAssign):
            continue
        target, line = ast.unparse(node.target), lines[(node.end_lineno or node.lineno) - 1]
        name = target.removeprefix("self.")
        if name.startswith("_") or "init=False" in line or (name == target and node not in definition.body):
            continue
        above = lines[node.lineno - 2].strip()
        note = line.partition("  # ")[2] or (above[2:] if above.startswith("# ") else "")
        yield (
            "| "
            + " | ".join(cell.replace("|", "\\|") for cell in (f"`{name}`", f"`{ast.unparse(node.annotation)}`", note))
            + " |"
        )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
