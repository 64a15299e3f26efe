"""The columns of numbers in a CSV file."""

import array
import collections
import csv
import itertools
import math
import os
import re
import statistics
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from matrix_online._cli.errors import UsageError

MOST_BYTES = 10**9
_SEPARATORS = "\t;|, "  # a comma or a space may also stand inside a cell, so they come last
_HEAD_LINES = 200  # the separator and the header are read from so many
_MISSING = {"", "na", "n/a", "#n/a", "null"}
_NUMBER_WITH_COMMA = re.compile(r"[-+]?[\d.,]*\d,\d[\d.,]*([eE][-+]?\d+)?")

Record = tuple[int, list[str]]  # the number of a line, and its cells


class Table(NamedTuple):
    rows: np.ndarray  # NaN where a cell is empty
    lines: np.ndarray  # the line of each row
    columns: list[str]
    left_out: list[str]


def read_table(path: str) -> Table:
    if os.path.getsize(path) > MOST_BYTES:
        raise UsageError(f"{path} is over {MOST_BYTES:,} bytes. Save its rows with numpy.save.")
    # Only names and labels can hold letters of another encoding, and no number depends on those.
    with open(path, newline="", encoding="utf-8-sig", errors="replace") as file:
        head = list(itertools.islice(file, _HEAD_LINES))
        reader = csv.reader(
            itertools.chain(head, file), delimiter=_separator(head), skipinitialspace=True
        )
        stripped = ([cell.strip() for cell in row] for row in reader)
        records = ((reader.line_num, cells) for cells in stripped if any(cells))
        try:
            names, first = _split_off_header(path, list(itertools.islice(records, _HEAD_LINES)))
            return _read_rows(path, names, itertools.chain(first, records))
        except csv.Error as error:
            raise UsageError(f"{path} is not CSV text ({error}). Save it as CSV UTF-8.") from None


def _separator(head: list[str]) -> str:
    """The first that stands in most lines."""
    lines = [line.strip() for line in head if line.strip()]
    return next((s for s in _SEPARATORS if 2 * sum(s in line for line in lines) > len(lines)), ",")


def _split_off_header(path: str, head: list[Record]) -> tuple[list[str], list[Record]]:
    """The name of each column, or "" if it has none; and the rows from the first with data.

    The header is the last row of words above the first row that has all of its numbers.
    """
    numeric = [cells for _, cells in head if sum(map(_looks_numeric, cells)) > 1]
    if not numeric:
        raise UsageError(
            f"{path} has no row with two numbers. Save it as CSV UTF-8, with a column for each."
        )
    width = statistics.mode(map(len, numeric))
    columns = zip(*(cells for cells in numeric if len(cells) == width), strict=True)
    holds_numbers = [2 * sum(map(_looks_numeric, column)) >= len(column) for column in columns]
    names, start = [""] * width, 0
    for index, (_, cells) in enumerate(head):
        given = [x for x in itertools.compress(cells, holds_numbers) if x.lower() not in _MISSING]
        numbers = sum(map(_looks_numeric, given))
        counts_up = [x for x in cells if x] == [str(i) for i in range(sum(map(bool, cells)))]
        is_unnamed_header = index == 0 and counts_up  # pandas then writes 0, 1, 2
        if is_unnamed_header or (len(cells) > 1 and 2 * numbers < len(given)):
            names, start = (cells + [""] * width)[:width], index + 1
        elif numbers == sum(holds_numbers):
            break
        elif not numbers and not any(names):  # a title
            start = index + 1
    return names, head[start:]


def _read_rows(path: str, names: list[str], records: Iterable[Record]) -> Table:
    labels = [name or f"column {column + 1}" for column, name in enumerate(names)]
    values, lines = array.array("d"), array.array("q")
    first_words: dict[int, tuple[int, str]] = {}  # of each column: the line, and the cell
    word_counts: collections.Counter[int] = collections.Counter()
    for line, cells in records:
        if len(cells) < len(names) or any(cells[len(names) :]):
            raise UsageError(
                f"line {line} of {path} has {len(cells)} cells, and the table {len(names)}. "
                "Mend or remove that line."
            )
        lines.append(line)
        for column, cell in enumerate(cells[: len(names)]):
            if (value := _number(cell)) is None:
                first_words.setdefault(column, (line, cell))
                word_counts[column] += 1
            values.append(math.nan if value is None else value)
    if lines and any(cell.lower() in ("total", "totals", "sum") for cell in cells):
        raise UsageError(f"line {lines[-1]} of {path} holds totals, not data. Remove it.")

    rows = np.frombuffer(values).reshape(-1, len(names))
    number_counts = (~np.isnan(rows)).sum(0)
    for column, (line, cell) in first_words.items():
        if word_counts[column] < number_counts[column] or _NUMBER_WITH_COMMA.fullmatch(cell):
            raise UsageError(
                f"line {line} of {path} has {cell!r} among the numbers of {labels[column]!r}. "
                "Write a plain number such as 1234.5, with no comma, or leave the cell empty."
            )
    kept = [i for i, count in enumerate(number_counts) if count and i not in first_words]
    if any(names) and not names[0] and 0 in kept:  # the row numbers that pandas and R write
        kept.remove(0)
    in_use = [i for i, name in enumerate(names) if name or number_counts[i] or word_counts[i]]
    left_out = [labels[i] for i in in_use if i not in kept]
    return Table(rows[:, kept], np.array(lines), [labels[i] for i in kept], left_out)


def _looks_numeric(cell: str) -> bool:
    is_plain = cell.lower() not in _MISSING and _number(cell) is not None
    return is_plain or bool(_NUMBER_WITH_COMMA.fullmatch(cell))


def _number(cell: str) -> float | None:
    try:
        return None if "_" in cell else float(cell)  # `float` would read the label 2024_01
    except ValueError:
        return math.nan if cell.lower() in _MISSING else None
