"""The rows of a file, as Arrow arrays of text or of numbers, from which its columns are taken."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectral_arl_backends import Host

from ..._core.errors import InvalidValueError, escaped
from ..._core.precision import EXACT_INTEGERS
from ..._data.column import Column
from ..._data.values import listing
from ..notes import Notes
from ..source import KnownFormat, LazyText, Source
from ..text.amounts import DecimalHints
from ..text.spelling import MISSING_NUMBERS, are_among, spelling_key
from .dialect import TableOptions


class FileText(LazyText):
    """An Arrow array of text, with no nulls and no spaces around its cells."""

    def __init__(self, cells: Any) -> None:
        self._cells = cells

    def __len__(self) -> int:
        return len(self._cells)

    def coded(self) -> tuple[Host, Host]:
        return self._coded

    def plain_numbers(self) -> Host | None:
        return self._plain_numbers

    def has_leading_zeros(self) -> bool:
        starts = self._cells.filter(pc.starts_with(self._cells, "0"))
        return bool(pc.any(pc.match_substring_regex(starts, "^0[0-9]")).as_py())

    @cached_property
    def _coded(self) -> tuple[Host, Host]:
        coded = self._cells.dictionary_encode()
        return _host(coded.dictionary), np.asarray(coded.indices)

    @cached_property
    def _plain_numbers(self) -> Host | None:
        if _cast(self._cells[:200]) is None or (numbers := _cast(self._cells)) is None:
            return None  # a failure is slow, so a few cells are tried first
        if np.any(np.abs(numbers) >= EXACT_INTEGERS):  # which float64 would round
            with suppress(pa.ArrowInvalid):
                return _host(
                    pc.cast(self._cells, pa.uint64() if numbers.min() >= 0 else pa.int64())
                )
        return None if np.isinf(numbers).any() else numbers


@dataclass(frozen=True, kw_only=True)
class FileSource(Source):
    """The origin of the column `name` of a file's `table`, whose cells are named by line."""

    table: "Table"
    name: str
    is_file: bool = True

    @property
    def known_format(self) -> KnownFormat:
        return self.table.known_formats.setdefault(self.name, KnownFormat())

    def other_batches(self) -> Iterator[Column]:
        if self.table.again:
            for batch in self.table.again():
                yield batch.column(self.name)

    def label(self, argument: str, key: str | None) -> str:
        return escaped(self.name)

    def cell(self, label: str, value: Any, row: int) -> str:
        return self.table.cell(self.name, row)

    def gap_error(self, label: str, value: Any, gaps: Host, advice: str) -> ValueError:
        cell = self.table.cell(self.name, int(gaps.argmax()))
        return InvalidValueError(f"{cell}, a missing value ({gaps.sum():,} found). {advice}")


@dataclass(frozen=True)
class Table:
    """The `arrays` of a file's columns, by name. `lines` has each row's place in the file.

    `joined` maps each column that came from a second file to that file's table, without its arrays.
    `lengths` maps each entry of an embedding to that one's length. `categorical` and `texts` are
    the columns whose type in the file says so. `verbatim` has the columns as they were written,
    where reading trimmed or converted them. `faults` are errors only if their column is read.

    A batch of a longer file can read all the batches `again`. They share their `notes`, and the
    `known_formats` of their columns.
    """

    source: str
    arrays: dict[str, Any]
    lines: Host
    unit: str = "line"
    options: TableOptions = field(default_factory=TableOptions)
    decimal: DecimalHints = field(default_factory=DecimalHints)
    notes: Notes = field(default_factory=Notes)
    joined: dict[str, "Table"] = field(default_factory=dict)
    lengths: dict[str, int] = field(default_factory=dict)
    categorical: frozenset[str] = frozenset()
    texts: frozenset[str] = frozenset()
    verbatim: dict[str, Any] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    again: Callable[[], Iterator["Table"]] | None = None
    known_formats: dict[str, KnownFormat] = field(default_factory=dict)
    _lazy: dict[str, FileText] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls, source: str, arrays: Iterable[tuple[str, Any]], lines: Host, options: TableOptions
    ) -> "Table":
        """Make a table from named columns as the file has them, which are trimmed here."""
        pairs = list(arrays)
        given = dict(pairs)
        kept = {name: _cleaned(array, options) for name, array in given.items()}
        twins = ((n, _cleaned(a, options)) for n, a in pairs if a is not given[n])
        faults = {
            name: f"{source}: two columns are named {name!r}, and they differ. Rename one, or leave"
            " both out with --ignore. If the file has no header, name its columns with --names."
            for name, twin in twins
            if not _are_equal(twin, kept[name])
        }
        return cls(
            source,
            kept,
            lines,
            options=options,
            decimal=DecimalHints(options.decimal or ""),
            verbatim={name: array for name, array in given.items() if array is not kept[name]},
            faults=faults,
        )

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.arrays)

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, name: str) -> str:
        """Return the column's `name` as the file spells it. The error suggests a similar one."""
        if name in self.arrays:
            return name
        alike = [n for n in self.arrays if spelling_key(n) == spelling_key(name)]
        if len(alike) == 1:
            return alike[0]
        message = f"{self.source} has no column {name!r}. "
        if close := get_close_matches(name, self.names, 1):
            message += f"Did you mean {close[0]!r}? "
            if "," in close[0]:
                message += f"Quote a name with a comma: '\"{escaped(close[0])}\"'. "
        raise InvalidValueError(message + f"Its columns are {listing(self.names, 20)}.")

    def find_all(self, names: Sequence[str]) -> list[str]:
        """Return the `names` as the file spells them, with one error for all that are absent."""
        keys = set() if self.arrays.keys() >= set(names) else set(map(spelling_key, self.names))
        if keys and len(absent := [n for n in names if spelling_key(n) not in keys]) > 1:
            raise InvalidValueError(
                f"{self.source} has no columns {listing(absent, 20)}. Its columns are"
                f" {listing(self.names, 20)}."
            )
        return list(map(self.find, names))

    def array(self, name: str) -> Any:
        """Return the column `name` as Arrow holds it, or raise its fault."""
        if (name := self.find(name)) in self.faults:
            raise InvalidValueError(self.faults[name])
        return self.arrays[name]

    def as_written(self, name: str) -> Any:
        """Return the column in its own type, with any spaces around its text."""
        return self.verbatim.get(self.find(name), self.array(name))

    def as_text(self, name: str) -> Any:
        """Return the column as Arrow text, in which a gap is empty."""
        cells = pc.cast(self.array(name), pa.string())
        return pc.fill_null(cells, "") if cells.null_count else cells

    def column(self, key: str, declared: Any = "") -> Column:
        """Return the column `key` for reading. Categories are spelled as the file writes them."""
        name, array = self.find(key), self.array(key)
        home = self.joined.get(name, self)
        is_categorical = name in self.categorical
        values: Any
        if pa.types.is_string(array.type) or is_categorical or declared == "categories":
            if name not in self._lazy:
                self._lazy[name] = FileText(self.as_text(name))
            values = self._lazy[name]
        else:
            values = _host(array)
        source = FileSource(
            table=self,
            name=name,
            typed=name in self.texts,
            decimal=home.decimal,
            date_order=self.options.date_order,
            missing=self.options.missing,
            private=self.options.private,
        )
        is_categorical = is_categorical and declared != "numbers"
        length = self.lengths.get(name, 0)
        return Column(key, values, is_categorical, length=length, source=source, declared=declared)

    def cell(self, name: str, row: int) -> str:
        """Name one cell by its file, line and column, with its value, as the start of a message."""
        home = self.joined.get(name, self)
        value = self.array(name)[row].as_py()
        shown = repr(value)
        if value in ("", None):
            shown = "an empty cell or a --missing word" if self.options.missing else "an empty cell"
        return f"{home.source}, {home.unit} {home.lines[row]}: column {name!r} has {shown}"

    def select(self, rows: Host) -> "Table":
        """Return the table of the rows that the mask `rows` marks."""
        arrays = {name: array.filter(rows) for name, array in self.arrays.items()}
        joined = {name: home.select(rows) for name, home in self.joined.items()}
        return replace(self, arrays=arrays, lines=self.lines[rows], joined=joined, verbatim={})


def _cleaned(array: Any, options: TableOptions) -> Any:
    """Trim a column's text, and make a gap of each of the user's words for one."""
    is_text = pa.types.is_string(array.type)
    array = trimmed(array) if is_text else array
    if not options.missing or pa.types.is_duration(array.type):
        return array
    if not is_text:
        return pc.if_else(are_among(_host(array), options.missing), None, array)
    texts = pc.unique(array)
    gaps = texts.filter(pa.array(are_among(_host(texts), options.missing)))
    return pc.if_else(pc.is_in(array, gaps), "", array)


def _are_equal(first: Any, second: Any) -> bool:
    """Whether two Arrow arrays have the same values, where NaN equals NaN."""
    return bool(first.cast(pa.string()).equals(second.cast(pa.string())))


def trimmed(column: Any) -> Any:
    """Remove the spaces around each text. A column that holds no space is returned as it is."""
    data = np.frombuffer(column.buffers()[2] or b"", "int8")  # all beyond ASCII is negative
    if data.min(initial=127) > ord(" "):
        return column
    return pc.utf8_trim(pc.utf8_trim_whitespace(column), "\0")


def _is_mark(cells: Any) -> Any:
    """Mark the texts, such as NA, that stand for a missing number."""
    return pc.is_in(pc.ascii_lower(cells), pa.array(sorted(MISSING_NUMBERS)))


def _cast(cells: Any) -> Host | None:
    """Parse Arrow text as floats, with NaN for a mark such as NA, or return None if it fails."""
    with suppress(pa.ArrowInvalid):
        return _host(pc.cast(cells, pa.float64()))
    with suppress(pa.ArrowInvalid):
        return _host(pc.cast(pc.if_else(_is_mark(cells), "nan", cells), pa.float64()))
    return None


def _host(column: Any) -> Host:
    return np.asarray(column.to_numpy(zero_copy_only=False))
