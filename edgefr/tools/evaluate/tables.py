"""CSV lists, as people and spreadsheets save them."""

from __future__ import annotations

import csv
import io
import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from edgefr.core.errors import InputError
from edgefr.core.files import FORMULA, read_file, write_file, write_rows

MAX_BYTES = 256 * 2**20
MAX_ROWS = 2_000_000
_HEADER_LINES = 20  # a title may stand above the header


@dataclass(frozen=True, slots=True)
class Row:
    where: str  # the file and the line, for messages
    cells: Mapping[str, str]

    def file(self, column: str, folders: Sequence[Path]) -> Path:
        """The file that a cell names: absolute, or under the first of `folders` that has it."""
        name = self.cells[column]
        for folder in folders:
            for spelling in (name, name.replace("\\", "/")):
                if os.path.isfile(folder / spelling):  # noqa: PTH113  (Path.is_file raises on a long name)
                    return folder / spelling
        raise InputError(f"{self.where}: the file {name!r} is not found from {folders[0]}")


def word(text: str) -> str:
    """`Bona Fide`, `bona-fide` and `bonafide` are one word."""
    return re.sub(r"[\s_-]+", "", text).casefold()


def read_text(path: Path) -> str:
    try:
        text = read_file(path, MAX_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path} line {line}: not UTF-8 text; save the list as CSV UTF-8") from error
    if max(text.count("\n"), text.count("\r")) > MAX_ROWS + _HEADER_LINES:
        raise InputError(f"{path} has more than the limit of {MAX_ROWS:,} rows")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text; save the list as CSV UTF-8")
    return text


class _Line(NamedTuple):
    number: int
    cells: list[str]
    stray_quote: bool


def _lines(path: Path, text: str, delimiter: str) -> Iterator[_Line]:
    """Parses each line by itself. In one pass, a quote that is left open would swallow the rows after it."""
    for number, line in enumerate(io.StringIO(text + "\n", newline=None), 1):
        try:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise InputError(f"{path} line {number}: {error}") from error
        if any(stripped := [cell.strip() for cell in cells]):
            # Only an open quote takes the line's end into a cell.
            yield _Line(number, stripped, line.count('"') % 2 == 1 or cells[-1].endswith("\n"))


def read_table(path: Path, columns: Mapping[str, Collection[str]], required: Sequence[str]) -> list[Row]:
    """`columns` gives each column's other names. Those that the file lacks are empty in every row."""
    names = {word(other): name for name, others in columns.items() for other in (name, *others)}
    text = read_text(path)
    for delimiter in ",;\t|":
        lines = _lines(path, text, delimiter)
        for line in itertools.islice(lines, _HEADER_LINES):
            header = [names.get(word(title)) for title in line.cells]
            if set(required) <= set(header):
                _check_quotes(path, line)
                return _rows(path, header, lines, dict.fromkeys(columns, ""))
    raise InputError(f"{path}: expected a header with the columns {', '.join(required)}")


def _check_quotes(path: Path, line: _Line) -> None:
    if line.stray_quote:
        raise InputError(
            f'{path} line {line.number}: a quote (") is not closed on its line: remove it or the line break'
        )


def _rows(path: Path, header: list[str | None], lines: Iterable[_Line], empty: dict[str, str]) -> list[Row]:
    if twice := next((name for name in header if name and header.count(name) > 1), None):
        raise InputError(f"{path}: two columns give the {twice}")
    rows = []
    for line in lines:
        _check_quotes(path, line)
        number, cells = line.number, line.cells
        if any(cells[len(header) :]):
            raise InputError(f"{path} line {number}: {len(cells)} cells, but the header has {len(header)}")
        found = {name: _unguarded(cell) for name, cell in zip(header, cells, strict=False) if name}
        rows.append(Row(f"{path} line {number}", empty | found))
    if not rows:
        raise InputError(f"{path} has no rows")
    return rows


def _unguarded(cell: str) -> str:
    """Less the apostrophe that `write_rows` adds."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA) else cell


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    write_rows(output := io.StringIO(), header, rows)
    write_file(path, output.getvalue().encode())
