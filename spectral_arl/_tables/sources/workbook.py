"""One sheet of an .xlsx workbook, as the cells of a text file."""

import zipfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..._core.errors import InvalidValueError, require_extra
from ..._data.values import listing
from ..notes import Notes
from ..text.forms import number_text
from ..text.spelling import spelling_key
from .dialect import TableOptions, decimal_hints, find_header, first_records
from .sheet_markup import FAR_CELL, UNCALCULATED, prepared
from .table import Table
from .text_file import Record

_BATCH_CELLS = 2**19
_NO_VALUE = (
    "a formula with no stored value. Open the workbook in a spreadsheet program, let it calculate,"
    " and save it."
)


def unpacked_size(path: Path) -> int:
    """Return the unpacked size of the workbook `path`, in bytes. Refuse any other zip archive."""
    try:
        with zipfile.ZipFile(path) as archive:
            sizes = {member.filename: member.file_size for member in archive.infolist()}
    except zipfile.BadZipFile as error:
        raise InvalidValueError(
            f"{path} is a damaged workbook or zip archive ({error}). Copy it again."
        ) from None
    if "xl/workbook.xml" not in sizes:
        raise InvalidValueError(
            f"{path} is a zip archive, such as a saved model, but no .xlsx workbook. Give the table"
            " as .xlsx or CSV."
        )
    return sum(sizes.values())


def sheet_batches(path: Path, options: TableOptions) -> Iterator[Table]:
    """Yield the rows of one sheet as tables, whose lines are the sheet's row numbers."""
    notes = Notes()
    sheet = _sheet(path, options, notes)
    source = f"{path}, sheet {sheet.name!r}"
    _refuse_far_cell(path, source, sheet)
    records = partial(_records, source, sheet, options)
    sampled = records()
    names, body = find_header(source, first_records(sampled, options), options, notes)
    if UNCALCULATED in names:
        raise InvalidValueError(
            f"{source}: the heading of column {names.index(UNCALCULATED) + 1} is {_NO_VALUE}"
        )
    # Only the sample's cells were trimmed, so the rows are read again from the first.
    first = body[0][0] if body else next(sampled, (np.inf,))[0]
    rest = (record for record in records() if record[0] >= first)
    # A typed number says nothing of how the sheet's author writes one.
    texts = (record for record in records(only_text=True) if record[0] >= first)
    decimal = decimal_hints(first_records(texts, options), options, notes)
    across = {
        top + 1
        for (top, left), (_, right) in sheet.merged_cell_ranges
        if left <= sheet.start[1] < sheet.start[1] + len(names) - 1 <= right
    }
    for batch in _in_batches(rest, max(1, _BATCH_CELLS // len(names))):
        _check_rows(source, batch, len(names), across)
        columns = (
            pa.array([cells[j] for _, cells in batch], pa.string()) for j in range(len(names))
        )
        lines = np.array([line for line, _ in batch], int)
        table = Table.of(source, zip(names, columns, strict=True), lines, options)
        faults = table.faults | dict(_uncalculated(table))
        yield replace(table, decimal=decimal, notes=notes, faults=faults)


def _in_batches(records: Iterator[Record], size: int) -> Iterator[list[Record]]:
    """Yield lists of up to `size` records. The first is yielded even if it is empty."""
    yield list(islice(records, size))
    while batch := list(islice(records, size)):
        yield batch


def _check_rows(source: str, records: list[Record], width: int, merged: set[int]) -> None:
    """Refuse a row that has not `width` cells, or whose line is `merged` across the table."""
    for line, cells in records:
        if line in merged:
            raise InvalidValueError(
                f"{source}, line {line} is merged across the table, like a heading or a note,"
                " and is not a sample. Remove it."
            )
        if len(cells) < width or any(map(str.strip, cells[width:])):
            raise InvalidValueError(
                f"{source}, line {line} has {len(cells)} cells, but the table has {width}"
                " columns. Remove what stands beside the table, or check --names."
            )


def _refuse_far_cell(path: Path, source: str, sheet: Any) -> None:
    """Refuse a sheet that `prepared` has replaced, because one of its values lies far away."""
    if sheet.height != 2:
        return
    first = next(_rows(source, sheet))[0]
    if isinstance(first, str) and first.startswith(FAR_CELL):
        raise InvalidValueError(
            f"{path} has a value in the cell {first.removeprefix(FAR_CELL)}, far from the others."
            " Remove what stands beside or below the table."
        )


def _uncalculated(table: Table) -> Iterator[tuple[str, str]]:
    """Yield the name, and the error, of each column that has a formula with no stored value."""
    for name, array in table.arrays.items():
        if (row := array.index(UNCALCULATED).as_py()) >= 0:
            yield name, f"{table.source}, line {table.lines[row]}: column {name!r} has {_NO_VALUE}"


def _sheet(path: Path, options: TableOptions, notes: Notes) -> Any:
    """Load the sheet that the user has named, or else the only visible one that holds a table."""
    require_extra("python_calamine", "cli", "Reading a workbook")
    import python_calamine as calamine

    try:
        with prepared(path) as stream, calamine.load_workbook(stream) as book:
            sheets = [s for s in book.sheets_metadata if s.typ == calamine.SheetTypeEnum.WorkSheet]
            names = [sheet.name for sheet in sheets]
            read = partial(book.get_sheet_by_name, load_merged_cells=True)
            if options.sheet is not None:
                found = [n for n in names if spelling_key(n) == spelling_key(options.sheet)]
                if not found:
                    raise InvalidValueError(
                        f"{path} has no sheet {options.sheet!r}. It has {listing(names, 20)}."
                    )
                return read(options.sheet if options.sheet in found else found[0])
            visible = (s.name for s in sheets if s.visible == calamine.SheetVisibleEnum.Visible)
            filled = [sheet for sheet in map(read, visible) if sheet.height]
    except calamine.CalamineError as error:
        raise InvalidValueError(
            f"{path} cannot be read as a workbook ({error}). Export the table as CSV."
        ) from None
    tables = [sheet for sheet in filled if min(sheet.height, sheet.width) > 1]
    if len(tables) == 1 < len(filled) and not options.private:
        others = listing(sheet.name for sheet in filled if sheet is not tables[0])
        notes.remark(f"skipped the sheets {others}, of one row or column; --sheet decides")
        return tables[0]
    if len(filled) != 1:
        state = "several sheets" if filled else "no visible sheet that holds anything"
        raise InvalidValueError(
            f"{path} has {state}. Choose one of {listing(names, 20)} with --sheet."
        )
    return filled[0]


def _rows(source: str, sheet: Any) -> Iterator[list[Any]]:
    """Yield the typed values of each row, and name the line of a date that is out of range."""
    line = 0
    try:
        for line, row in enumerate(sheet.iter_rows(preserve_errors=True), 1):  # noqa: B007
            yield row
    except BaseException as error:  # a panic in Rust is no Exception, and cannot be imported
        if type(error).__name__ not in ("OverflowError", "PanicException"):
            raise
        raise InvalidValueError(
            f"{source}, line {line + 1} has a number that is formatted as a date or a duration, but"
            " is too large for one. Format it as a number."
        ) from None


def _records(
    source: str, sheet: Any, options: TableOptions, only_text: bool = False
) -> Iterator[Record]:
    """Yield the line number and the texts of each row of a sheet that holds anything.

    calamine starts at the first row, and at the first column that is used.

    A cell that is merged down a column stands in each of those rows that it reaches.
    """
    if not sheet.height:
        return
    mark = options.decimal or "."
    merges = defaultdict(list)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        if 0 <= (column := left - sheet.start[1]) < sheet.width:
            merges[top].append((column, bottom))
    carried: dict[int, tuple[str, int]] = {}
    for index, row in enumerate(_rows(source, sheet)):
        if only_text:  # 0 stands for the other cells, since it shows no decimal mark
            cells = [value if isinstance(value, str) else "0" for value in row]
        else:
            cells = [value if isinstance(value, str) else _text(value, mark) for value in row]
        for column, bottom in merges.get(index, ()):
            carried[column] = cells[column], bottom
        if index < (options.skip_rows or 0) or not any(map(str.strip, cells)):
            continue
        for column, (text, bottom) in carried.items():
            if index <= bottom:
                cells[column] = text
        yield index + 1, cells


def _text(value: Any, mark: str) -> str:
    """Write a typed cell as text. A duration is in days, and an error is as shown, such as #N/A."""
    if isinstance(value, timedelta):
        value = value / timedelta(days=1)
    if isinstance(value, float):
        return number_text(value, mark)
    return str(getattr(value, "value", value))
