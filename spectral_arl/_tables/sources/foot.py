"""Refuse a text file or a sheet that ends in a row of totals, or in a note."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise

from ..._core.errors import InvalidValueError
from ..cells import Cells
from ..text.spelling import spelling_key
from .table import Table

_FOOT_ROWS = 12
_TOTAL = re.compile(r"(?:(?:grand |sub-? ?)?totals?|sum)(?: \(.*\d.*\))?:?")
_SUMMARY = re.compile(r"(?:average|mean|median|count|min|max|minimum|maximum):?")
_NOTE = re.compile(r"[*†‡]|\D+: |\D(?:\S* ){5}")  # such as "Source: the ledger", or a sentence


def without_foot(batches: Iterator[Table]) -> Iterator[Table]:
    """Yield the `batches`, but refuse a text file or a sheet that ends in totals or a note."""
    foot = deque[tuple[Table, int]](maxlen=_FOOT_ROWS)
    for batch, following in pairwise(chain(batches, [None])):
        assert batch is not None
        foot.extend((batch, row) for row in range(len(batch))[-_FOOT_ROWS:])
        if following is None and batch.unit == "line":
            _check_foot(foot)
        yield batch


def _check_foot(rows: Sequence[tuple[Table, int]]) -> None:
    """Refuse totals and notes among the last `rows`, looking upward as far as the first sample.

    A word that other rows have too is a category.
    """
    found = []
    for table, row in reversed(rows):
        cells = ((name, column[row].as_py()) for name, column in table.arrays.items())
        filled = list(islice(((name, cell) for name, cell in cells if cell), 2))
        name, first = filled[0] if filled else ("", "")
        key = spelling_key(first)
        is_alone = len(filled) == 1 and len(table.names) > 2
        if first in table.options.categories:
            break
        if _TOTAL.fullmatch(key):
            what = "a row of totals"
        elif is_alone and name == table.names[0] and _NOTE.match(first):
            what = "a note"
        elif _SUMMARY.fullmatch(key):
            continue
        else:
            break
        assert table.again
        columns = (Cells(batch.column(name), name) for batch in table.again())
        counts = chain.from_iterable(zip(c.texts, c.sizes, strict=True) for c in columns)
        if sum(count for text, count in counts if spelling_key(text) == key) > 1:
            break
        found.append(f"line {table.lines[row]} is {what}")
    if found:
        raise InvalidValueError(
            f"{table.source}, {' and '.join(reversed(found))}, not a sample. Remove what stands"
            " below the table."
        )
