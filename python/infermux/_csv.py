"""CSV as spreadsheets save it, to the frame that the clean file gives."""

from __future__ import annotations

import csv
import io
import re
from typing import Any

from ._optional import require
from .exceptions import BadInput

_DELIMITERS = ",;\t|"
_SAMPLE_CHARACTERS = 64 * 1024
_EUROPEAN = re.compile(r"[-+]?(?:\d+|[1-9]\d{0,2}(?:[.\s]\d{3})+)(?:,\d+)?(?:[eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def read_csv(text: str, dtype: Any = None) -> Any:
    pandas = require("pandas", "A CSV body")
    # Excel's way to name the delimiter.
    declared = re.match(r"sep=(.)\r?\n", text)
    text = text[declared.end() :] if declared else text
    delimiter = declared[1] if declared else _delimiter(text)
    try:
        rows = _rows(text, delimiter)
        if delimiter != ",":
            _use_decimal_points(rows)
        clean = io.StringIO()
        csv.writer(clean).writerows(rows)
        clean.seek(0)
        return pandas.read_csv(clean, dtype=dtype)
    except (csv.Error, ValueError, TypeError, OverflowError) as error:
        raise BadInput(f"Invalid CSV input received: {error}") from None


def _delimiter(text: str) -> str:
    """The one that splits the most of the first lines; a comma if it is a tie."""
    sample = text[:_SAMPLE_CHARACTERS]

    def score(delimiter: str) -> tuple[int, bool]:
        try:
            widths = [
                len(row) for row in csv.reader(io.StringIO(sample, newline=""), delimiter=delimiter) if row
            ]
        except csv.Error:
            return 0, False
        return sum(width > 1 for width in widths), len(set(widths)) == 1

    best = max(_DELIMITERS, key=score)
    # In a file of one column, only the values can hold a delimiter.
    lines = sum(1 for line in sample.splitlines() if line.strip())
    has_it = best in sample.lstrip().partition("\n")[0] or score(best)[0] * 2 > lines
    return best if has_it else ","


def _rows(text: str, delimiter: str) -> list[list[str]]:
    """The header and the records, all of one width, without empty rows and columns around them."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    lines = [(reader.line_num, row) for row in reader if any(cell.strip() for cell in row)]
    if not lines:
        raise ValueError("it has no header row")
    header = [name.strip() for name in lines[0][1]]
    while not header[-1] and not any("".join(row[len(header) - 1 : len(header)]).strip() for _, row in lines):
        header.pop()
    width = len(header)
    if width > 2 and sum(map(bool, header)) == 1 and len(lines) > 1:
        raise ValueError(
            f"line {lines[0][0]} names only one of {width} columns; remove any title above the header"
        )
    for number, row in lines[1:]:
        if len(row) < width or any(cell.strip() for cell in row[width:]):
            raise ValueError(
                f"line {number} has {len(row)} fields, but the header on line {lines[0][0]} has {width}; "
                "remove any title or footer, and quote values that hold the delimiter"
            )
    return [header, *(row[:width] for _, row in lines[1:])]


def _use_decimal_points(rows: list[list[str]]) -> None:
    """Where commas do not part fields, one in a column of numbers is a decimal mark.

    Points and spaces then group thousands, in the whole file.
    """
    columns = [[row[index].strip() for row in rows[1:]] for index in range(len(rows[0]))]
    numeric = [
        index for index, cells in enumerate(columns) if all(map(_EUROPEAN.fullmatch, filter(None, cells)))
    ]
    marked = [(cell, rows[0][index]) for index in numeric for cell in columns[index] if "," in cell]
    if not marked:
        return
    if all(_THOUSANDS.fullmatch(cell) for cell, _ in marked):
        raise ValueError(
            "{!r} in column {!r} may have a decimal comma or a thousands separator; "
            "write it with a decimal point, or with no separator".format(*marked[0])
        )
    for index in numeric:
        for row, cell in zip(rows[1:], columns[index]):
            row[index] = re.sub(r"[.\s]", "", cell).replace(",", ".")
