"""Runs a model on made-up rows as it loads.

That shows its outputs, whether its rows may share a batch, and whether the inferred types are ones that
it takes. Where a custom step hides a column's type, others are tried until the step runs.
"""

from __future__ import annotations

import itertools
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from infermux._worker.arrays import Array

from .literals import literals
from .predictor import Predictor
from .rows import RowReader
from .schema import Column, by_name, is_number

_ROWS = 3
#: Each is tried in turn, since a model may take only shares, only flags, or only large numbers.
_NUMBERS = ((1, 2, 3), (0.25, 0.5, 0.75), (0, 1, 0), (100, 200, 300))
_TEXTS = ("a first text", "another one")
_DIGITS = ("1", "2")
_DATES = ("2024-05-01T12:30:00", "2023-11-19T03:00:00", "2024-01-08T18:45:00")
#: A date as pandas reads a number.
_NANOSECONDS = 1.7e18
#: The most runs spent on looking for types, and the most columns in all those runs.
_MAX_RUNS = 1000
_MAX_CELLS = 40_000
#: How many of a step's own texts of digits, and how many of its numbers, are tried in a column.
_MAX_LITERALS = 8
_LIBRARIES = ("sklearn", "pandas", "numpy", "scipy", "joblib", "infermux", "contextlib")

#: New values for some of a column's fields.
_Change = dict[str, Any]
_DATE: _Change = {"type": "date", "dtype": "", "examples": (), "missing_values": ()}
_TEXT: _Change = {**_DATE, "type": "text"}
_NUMBER: _Change = {**_DATE, "type": "number"}


class Trial:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._numbers: Sequence[float] = _NUMBERS[0]
        self._runs_left = min(_MAX_RUNS, _MAX_CELLS // max(len(predictor.columns or ()), 1))
        #: The outputs for all the rows.
        self.results: dict[str, Array] = {}
        #: Why the model refused them.
        self.error: Exception | None = None
        #: Why requests may not be joined.
        self.obstacle = ""
        if not predictor.columns:
            self.obstacle = "it does not say how many features it takes"
            return
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            self.error = self._settle()
            if self.error is None:
                self._check_guessed_texts()
                self._find_parsed_dates()
                self._settle_digits()
                self._compare_with_single_rows()
        if self.error:
            self.obstacle = f"it refused made-up rows ({str(self.error)[:200]})"

    def _settle(self) -> Exception | None:
        """Looks for types and values that the model takes. If there are none, returns its first error."""
        first = self._attempt()
        if isinstance(first, ValueError) and "dtype mismatch" in str(first):
            self._predictor.needs_fp32 = True
        for self._numbers in _NUMBERS if first else ():
            error = self._attempt()
            if error is None or self._search(error, ()):
                return None
        if first and (texts := [each for each in self._predictor.columns or () if _is_free_text(each)]):
            # Codes may be texts of digits, which a later step reads as numbers.
            self._numbers = _NUMBERS[0]
            before = _change(texts, {"examples": _DIGITS})
            if self._attempt() is None:
                return None
            _restore(texts, before)
        return first

    def _search(self, error: Exception, changed: Sequence[Column]) -> bool:
        """Depth first, keeping each change of types that takes a custom step further."""
        reached = self._progress(error)
        if reached[0] == len(self._predictor.custom_steps) or not _is_about_types(error):
            return False
        columns = self._predictor.custom_steps[reached[0]].columns
        for group, change in _candidates([column for column in columns if column not in changed]):
            if self._runs_left <= 0:
                break
            before = _change(group, change)
            later = self._attempt()
            if later is None or (self._progress(later) > reached and self._search(later, [*changed, *group])):
                return True
            _restore(group, before)
        return False

    def _progress(self, error: Exception) -> tuple[int, ...]:
        """Which custom step raised `error`, and at which instruction of each of its functions."""
        steps = [each.step for each in self._predictor.custom_steps]
        index, instructions = len(steps), []
        trace = error.__traceback__
        while trace is not None:
            frame = trace.tb_frame
            index = next((n for n, step in enumerate(steps) if frame.f_locals.get("self") is step), index)
            if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
                instructions.append(trace.tb_lasti)
            trace = trace.tb_next
        return index, *instructions

    def _check_guessed_texts(self) -> None:
        """A later step learned texts for these columns, but a custom step may have made them from numbers."""
        guessed = [
            each
            for each in self._predictor.columns or ()
            if _is_open(each) and each.is_text and each.examples
        ]
        for step, columns in self._predictor.custom_steps if guessed else ():
            cells = self._output_cells(step)
            for column in columns:
                if column in guessed and cells and cells.isdisjoint(map(str, column.examples)):
                    before = _change([column], _NUMBER)
                    if self._attempt():
                        _restore([column], before)

    def _output_cells(self, step: Any) -> set[str] | None:
        """What a step makes of the made-up rows. `None` if it is no transformer, or cannot be watched."""
        if not (hasattr(step, "transform") and hasattr(step, "__dict__")):
            return None
        transform, own, cells = step.transform, dict(vars(step)), set[str]()

        def record(*arguments: Any, **options: Any) -> Any:
            output = transform(*arguments, **options)
            cells.update(map(str, np.asarray(output, object).ravel()))
            return output

        vars(step)["transform"] = record
        error = self._attempt()
        del vars(step)["transform"]
        vars(step).update(own)
        return None if error else cells

    def _find_parsed_dates(self) -> None:
        """`pandas.to_datetime` raises nothing for a number, which it reads as nanoseconds."""
        for column in self._predictor.columns or ():
            if not (_is_open(column) and column.type == "number") or self._runs_left <= 0:
                continue
            with _changed(column, {**_TEXT, "examples": _DATES}):
                if self._attempt():
                    continue
            with _changed(column, _TEXT):
                takes_any_text = not self._attempt()
            if takes_any_text:
                column.ambiguous = True
                continue
            with _changed(column, {"examples": [_NANOSECONDS]}):
                if self._attempt():
                    continue
            for change in _DATE, {**_TEXT, "examples": _DATES}:
                before = _change([column], change)
                if not self._attempt():
                    break
                _restore([column], before)

    def _settle_digits(self) -> None:
        """Decides whether digits are numbers or texts, in columns where a custom step takes both."""
        columns = [each for each in self._predictor.columns or () if _is_open(each) and each.type == "number"]
        steps = [(each.columns, literals(each.step)) for each in self._predictor.custom_steps if columns]
        for column in sorted(columns, key=lambda each: not each.ambiguous):
            held = [value for inputs, values in steps if column in inputs for value in values]
            texts = [each for each in held if isinstance(each, str) and each.isascii() and each.isdigit()]
            numbers = [str(each) for each in dict.fromkeys([1, 0, *held]) if isinstance(each, int)]
            texts, numbers = texts[:_MAX_LITERALS], numbers[:_MAX_LITERALS]
            if not column.ambiguous:
                # As after `replace`, which leaves other digits for a later step to read as numbers.
                groups = [texts[start : start + _ROWS] for start in range(0, len(texts), _ROWS)]
                column.ambiguous = any(self._differ(column, each, [*map(float, each)]) for each in groups)
            elif column.name and column.name not in held and self._is_ignored(column):
                column.ambiguous = False
            elif any(self._knows_only(column, text, str) for text in texts):
                _change([column], {**_TEXT, "ambiguous": False})
            elif any(self._knows_only(column, number, float) for number in numbers):
                column.ambiguous = False

    def _knows_only(self, column: Column, digits: str, kind: Callable[[str], str | float]) -> bool:
        """Whether the model tells these digits from unknown ones as a `kind`, and not as the other kind."""
        other, unknown = float if kind is str else str, digits + "97531"
        return (
            self._differ(column, [kind(digits)], [kind(unknown)]) is True
            and self._differ(column, [other(digits)], [other(unknown)]) is False
        )

    def _differ(self, column: Column, *examples: Sequence[str | float]) -> bool | None:
        """Whether two lists of values get different answers. `None` if one is refused, or cannot run."""
        answers = []
        for values in examples:
            if self._runs_left <= 0:
                return None
            self._runs_left -= 1
            with _changed(column, {**(_TEXT if isinstance(values[0], str) else {}), "examples": values}):
                try:
                    answers.append(self._run(slice(None)).values())
                except Exception:
                    return None
        return not all(_agree(a, np.split(b, len(b))) for a, b in zip(*answers))

    def _is_ignored(self, column: Column) -> bool:
        """Whether the model answers without looking at the column's cells."""
        if not self._predictor.takes_frame or self._runs_left <= 0:
            return False
        import pandas

        self._runs_left -= 1
        cell = _WatchedCell()
        rows = {**self._rows(slice(None)), column.name: pandas.Series([cell] * _ROWS, dtype=object)}
        with suppress(Exception):
            self._predictor.predict(rows, self._predictor.outputs)
            return not cell.was_read
        return False

    def _compare_with_single_rows(self) -> None:
        try:
            self.results = self._run(slice(None))
            alone = [self._run(slice(row, row + 1)) for row in range(_ROWS)]
        except Exception as error:
            self.obstacle = f"it refused a made-up row on its own ({str(error)[:200]})"
            return
        for name, joined in self.results.items():
            if not _agree(joined, [each[name] for each in alone]):
                self.obstacle = f"its output '{name}' for a row depends on the other rows, or on chance"

    def _attempt(self) -> Exception | None:
        self._runs_left -= 1
        try:
            self._run(slice(None))
        except Exception as error:
            return error
        return None

    def _run(self, rows: slice) -> dict[str, Array]:
        return self._predictor.predict(self._rows(rows), self._predictor.outputs)

    def _rows(self, rows: slice) -> Any:
        arrays = {
            name: np.roll(_examples(column, self._numbers), place)[rows]
            for place, (name, column) in enumerate(by_name(self._predictor.columns).items())
        }
        return RowReader(self._predictor).read(arrays)


class _WatchedCell:
    """Notes being compared, looked up or spelt. Any other use of it raises an error."""

    was_read = False

    def __eq__(self, other: object) -> bool:
        self.was_read = True
        return False

    def __hash__(self) -> int:
        self.was_read = True
        return 0

    def __repr__(self) -> str:
        self.was_read = True
        return ""


def _is_free_text(column: Column) -> bool:
    return column.type == "text" and not column.examples


def _examples(column: Column, numbers: Sequence[float]) -> Array:
    """Made-up values, as a request would have them. They differ where the model allows."""
    whole = [round(number) for number in numbers]
    usual: dict[str, Sequence[Any]] = {"number": numbers, "integer": whole, "boolean": (1, 0), "date": _DATES}
    known = [each for each in column.examples or column.categories if column.is_text or is_number(each)]
    choices = known or usual.get(column.type, _TEXTS)
    values = [choices[row % len(choices)] for row in range(_ROWS)]
    if column.is_text:
        return np.array([str(value).encode() for value in values], object)
    return np.array(values, np.int64 if column.datatype == "INT64" else np.float64)


def _is_open(column: Column) -> bool:
    """Whether nothing says if it holds numbers, texts or dates."""
    return column.source == "model" and column.has_custom_reader and not column.has_known_reader


def _is_about_types(error: Exception) -> bool:
    """A model that refuses a value has not shown a type to be wrong, even if it takes another."""
    functions = {frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)}
    return isinstance(error, (TypeError, AttributeError)) or "to_datetime" in functions


def _alternatives(column: Column) -> Iterator[_Change]:
    if column.dtype == "open category":
        yield {"dtype": ""}
    if column.categories and column.dtype != "category":
        yield {"dtype": "category"}
    if column.type == "date":
        yield {"dtype": "utc"}
    if _is_open(column):
        yield from (_DATE, {**_DATE, "dtype": "utc"}, _NUMBER if column.is_text else _TEXT)
    if column.source == "model" and column.type == "number":
        # Booleans first, since `~` takes integers too and means another thing for them.
        yield from ({"type": "boolean", "examples": ()}, {"type": "integer"})


def _candidates(columns: Sequence[Column]) -> Iterator[tuple[Sequence[Column], _Change]]:
    """Changes to one column, then to two, as for `end - start`, then to all."""
    options = {column: list(_alternatives(column)) for column in columns}
    for column, changes in options.items():
        yield from (([column], change) for change in changes)
    shared = [change for changes in options.values() for change in changes]
    for place, change in enumerate(shared):
        if change not in shared[:place]:
            able = [column for column in columns if change in options[column]]
            yield from ((pair, change) for pair in itertools.combinations(able, 2))
            if len(able) > 2:
                yield able, change


def _change(columns: Sequence[Column], change: _Change) -> list[_Change]:
    """Returns what `_restore` needs."""
    before = [dict(vars(column)) for column in columns]
    for column in columns:
        vars(column).update(change)
    return before


def _restore(columns: Sequence[Column], before: Sequence[_Change]) -> None:
    for column, fields in zip(columns, before):
        vars(column).update(fields)


@contextmanager
def _changed(column: Column, change: _Change) -> Iterator[None]:
    before = _change([column], change)
    try:
        yield
    finally:
        _restore([column], before)


def _agree(joined: Array, alone: list[Array]) -> bool:
    if len(joined) != len(alone) or any(each.shape != (1, *joined.shape[1:]) for each in alone):
        return False
    if joined.dtype.kind == "f":
        return bool(np.allclose(joined, np.concatenate(alone), rtol=1e-4, atol=1e-6, equal_nan=True))
    return bool(np.array_equal(joined, np.concatenate(alone)))
