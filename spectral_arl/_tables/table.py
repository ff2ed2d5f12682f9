"""Columns of cells, and their conversion to numbers or text."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectral_arl_backends import Host

from .._input.columns import (
    IDENTIFIER,
    MISSING_LABELS,
    Frame,
    frame_columns,
    listing,
    same_numbers,
    spelling_key,
)
from .._input.times import DATE, UnreadableTime, kind_of_text, text_days
from .._precision import EXACT_INTEGERS
from .dialect import TableOptions
from .notation import MISSING_NUMBERS, NEARLY_A_NUMBER, WHICH_MARK, number_pattern, thousands_marks

DROP_ROWS = "Fill it in, or pass --drop-missing to leave such rows out."
REMOVE_ROWS = "Fill it in, or remove such rows."

UNKNOWN_MARK = ""
"""A `decimal` that the first rows did not show, in a file that may well separate thousands."""


@dataclass(frozen=True)
class Table:
    """Arrow columns of text or of numbers. `lines` has each row's place in the file.

    `notes` collects, for the user, whatever was done to the file beyond reading it. `joined` maps
    each column that came from a second file to that file's table, without its columns. `lengths`
    maps each entry of an embedding to that one's length. `categorical` is as the file's types say.
    `verbatim` has the columns as they were written, where reading trimmed or converted them.
    `repeated` are the names that several columns have, which is an error only if one is read.
    `per_day` maps each column of durations to the number of its units in a day.
    """

    source: str
    columns: dict[str, Any]
    lines: Host
    unit: str = "line"
    decimal: str | None = None
    notes: list[str] = field(default_factory=list)
    joined: dict[str, "Table"] = field(default_factory=dict)
    lengths: dict[str, int] = field(default_factory=dict)
    categorical: set[str] = field(default_factory=set)
    verbatim: dict[str, Any] = field(default_factory=dict)
    repeated: frozenset[str] = frozenset()
    per_day: dict[str, float] = field(default_factory=dict)
    date_order: str = ""
    _plain: dict[str, Host | None] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls, source: str, columns: Iterable[tuple[str, Any]], lines: Host, options: TableOptions
    ) -> "Table":
        """From named columns as the file has them."""
        pairs = list(columns)
        given, counts = dict(pairs), Counter(name for name, _ in pairs)
        kept = {n: trimmed(c) if pa.types.is_string(c.type) else c for n, c in given.items()}
        return cls(
            source,
            kept,
            lines,
            decimal=options.decimal,
            verbatim={name: column for name, column in given.items() if column is not kept[name]},
            repeated=frozenset(name for name, count in counts.items() if count > 1),
            date_order=options.date_order,
        )

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.columns)

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, name: str) -> str:
        """The column `name`, as the file spells it."""
        if name in self.columns:
            return name
        alike = [n for n in self.columns if spelling_key(n) == spelling_key(name)]
        if len(alike) == 1:
            return alike[0]
        close = get_close_matches(name, self.names, 1)
        raise ValueError(
            f"{self.source} has no column {name!r}. "
            + (f"Did you mean {close[0]!r}? " if close else "")
            + (f"Quote a name with a comma: '\"{close[0]}\"'. " if "," in "".join(close) else "")
            + f"Its columns are {listing(self.names, 20)}."
        )

    def column(self, name: str) -> Any:
        if (name := self.find(name)) in self.repeated:
            raise ValueError(
                f"{self._home(name).source}: two columns are named {name!r}. Rename one, or leave"
                " both out with --ignore. If the file has no header, name its columns with --names."
            )
        return self.columns[name]

    def as_written(self, name: str) -> Any:
        """The column in its own type, with any spaces around its text."""
        return self.verbatim.get(self.find(name), self.column(name))

    def select(self, rows: Host) -> "Table":
        columns = {name: column.filter(rows) for name, column in self.columns.items()}
        joined = {name: home.select(rows) for name, home in self.joined.items()}
        return replace(self, columns=columns, lines=self.lines[rows], joined=joined, verbatim={})

    def join(self, other: "Table", prefix: str) -> "Table":
        """Add the columns of `other`, row for row. A name that both have gets the `prefix`."""
        if len(other) != len(self):
            raise ValueError(
                f"{other.source} has {len(other):,} rows, but {self.source} has {len(self):,}."
            )
        for name in set(self.names) & set(other.names) - self.repeated - other.repeated:
            mine, theirs = (_host(table.cells(name)) for table in (self, other))
            if (differ := mine != theirs).any() and (
                IDENTIFIER.fullmatch(name) or np.array_equal(np.sort(mine), np.sort(theirs))
            ):
                row = int(differ.argmax())
                cause = f"but {self.source} has {mine[row]!r}. Put both files in the same order."
                raise other.problem(name, row, cause)
        renamed = {name: prefix * (name in self.columns) + name for name in other.names}
        columns = {renamed[name]: column for name, column in other.columns.items()}
        return replace(
            self,
            columns=self.columns | columns,
            notes=self.notes + [f"{other.source}: {note}" for note in other.notes],
            joined=dict.fromkeys(columns, replace(other, columns={})),
            lengths=self.lengths | {renamed[name]: n for name, n in other.lengths.items()},
            per_day=self.per_day | {renamed[name]: n for name, n in other.per_day.items()},
            repeated=self.repeated | {renamed[name] for name in other.repeated},
            categorical=self.categorical | {renamed[name] for name in other.categorical},
        )

    def frame(self, values: dict[str, Any], orders: dict[str, str]) -> Frame:
        """X, from the `values` that some of these columns were read as. Dates have `orders`."""
        return Frame(
            [
                replace(
                    c, length=self.lengths.get(str(c.key), 0), date_order=orders.get(str(c.key))
                )
                for c in frame_columns(pa.table(values)) or []
            ]
        )

    def _home(self, name: str) -> "Table":
        return self.joined.get(self.find(name), self)

    def problem(self, name: str, row: int, cause: str) -> ValueError:
        value = self.column(name)[row].as_py()
        shown = "an empty cell" if value in ("", None) else repr(value)
        home = self._home(name)
        where = f"{home.source}, {home.unit} {home.lines[row]}"
        return ValueError(f"{where}: column {name!r} has {shown}, {cause}")

    def is_text(self, name: str) -> bool:
        return bool(pa.types.is_string(self.column(name).type))

    def cells(self, name: str) -> Any:
        """The column as Arrow text."""
        cells = pc.cast(self.column(name), pa.string())
        return pc.fill_null(cells, "") if cells.null_count else cells

    def missing(self, name: str, numeric: bool) -> Host:
        """Which rows are empty, or hold a mark such as ? or NA."""
        if not self.is_text(name):
            return _host(pc.is_null(self.column(name), nan_is_null=True))
        if numeric and (plain := self._plain_numbers(name)) is not None:
            return np.asarray(np.isnan(plain))
        return _host(_is_mark(self.cells(name), numeric))

    def _plain_numbers(self, name: str) -> Host | None:
        """A text column that Arrow can read outright, as most can, with NaN for what is missing."""
        if (name := self.find(name)) not in self._plain:
            cells, has_points = self.cells(name), self._home(name).decimal in (None, ".")
            promising = has_points and _cast(cells[:200]) is not None  # a failure is slow
            self._plain[name] = _cast(cells) if promising else None
        return self._plain[name]

    def holds_numbers(self, name: str) -> bool:
        """Whether the column is meant as numbers, though some of its cells may be wrong."""
        if name in self.categorical or not self.is_text(name):
            return name not in self.categorical
        cells = self._sample(name)
        if cells and all(re.fullmatch(f"[0-9]{{{len(cells[0])}}}", cell) for cell in cells):
            return not any(cell.startswith("0") and cell != "0" for cell in cells)  # postcodes
        if cells and self._plain_numbers(name) is not None:
            return True
        pattern = re.compile(number_pattern(self._home(name).decimal))
        like = [bool(pattern.match(c) or NEARLY_A_NUMBER.match(c)) for c in cells]
        return bool(like) and 2 * sum(like) >= len(like)

    def _sample(self, name: str) -> list[str]:
        """Up to about 2,000 cells that are not missing, from all through the column."""
        cells = _present(_spread(self.cells(name), 2000))
        if len(cells) < 100:  # a column that is mostly gaps may have all its values in other rows
            cells = _spread(_present(self.cells(name)), 2000)
        return list(cells.to_pylist())

    def holds_times(self, name: str) -> bool:
        """Whether the column is meant as dates or months, though some of its cells may be wrong."""
        if name in self.categorical or not self.is_text(name):
            return False
        if self._plain_numbers(name) is not None:
            return False
        return kind_of_text(_present(pc.unique(self.cells(name))).to_pylist()) != "categories"

    def exact_numbers(self, name: str) -> Host:
        """`feature`, with no gaps, and as integers if float64 would round some of those."""
        values = self.feature(name, True, DROP_ROWS)
        if np.abs(values).max(initial=0) >= EXACT_INTEGERS:
            with suppress(pa.ArrowInvalid):
                return _host(
                    pc.cast(self.column(name), pa.uint64() if values.min() >= 0 else pa.int64())
                )
        return values

    def feature(self, name: str, choose: bool = False, gaps: str = "") -> Host:
        """`numbers` in the column's own precision, with durations in days as in a data frame."""
        values, per_day = self.numbers(name, None, choose, gaps), self.per_day.get(self.find(name))
        return values / per_day if per_day else values

    def numbers(
        self, name: str, dtype: str | None = "float64", choose: bool = False, gaps: str = DROP_ROWS
    ) -> Host:
        """The column, all finite. With no `dtype`, a float32 column stays float32.

        `choose` says that the user can still choose to read it in another way. `gaps` is the advice
        for a missing value. If it is empty, such values are NaN.
        """
        missing = self._gaps(name, gaps)
        if not self.is_text(name):
            values = _host(self.column(name))
        elif (plain := self._plain_numbers(name)) is not None:
            values = plain
        else:
            values = np.where(missing, np.nan, _host(self._parsed(name, missing, choose)))
        values = values.astype(
            dtype or ("float32" if values.dtype == "float32" else "float64"), copy=False
        )
        if (infinite := np.isinf(values)).any():
            raise self.problem(name, int(infinite.argmax()), "which is not finite. Correct it.")
        return values

    def _gaps(self, name: str, advice: str) -> Host:
        """Which numbers or dates are missing. With `advice` for that, none may be."""
        missing = self.missing(name, True)
        if advice and missing.any():
            cause = f"a missing value ({missing.sum():,} found). {advice}"
            raise self.problem(name, int(missing.argmax()), cause)
        return missing

    def days(
        self, name: str, order: str = "", choose: bool = False, gaps: str = ""
    ) -> tuple[Host, str]:
        """A column of dates, with NaN for the missing, and the order of its days and months.

        The user's own order comes before the `order` that is expected. The rest is as in `numbers`.
        """
        present, days = ~self._gaps(name, gaps), np.full(len(self), np.nan)
        coded = self.cells(name).filter(present).dictionary_encode()
        positions = np.asarray(coded.indices)
        try:
            found, order = text_days(coded.dictionary.to_pylist(), self.date_order or order)
        except UnreadableTime as error:
            row = np.flatnonzero(present)[np.argmax(positions == error.position)]
            fix = " Say which comes first: --dates dmy or --dates mdy." * error.is_ambiguous
            other = " Or leave the column out with --ignore." * choose
            raise self.problem(name, int(row), error.cause + fix + other) from None
        days[present] = found[positions]
        return days, order

    def _parsed(self, name: str, missing: Host, choose: bool) -> Any:
        column, decimal = pc.if_else(missing, "0", self.cells(name)), self._home(name).decimal
        lower = pc.ascii_lower(column)
        for word, digit in (("true", "1"), ("false", "0")):
            column = pc.if_else(pc.equal(lower, word), digit, column)
        if not (parses := _matches(column, number_pattern(decimal))).all():
            row = int(parses.argmin())
            raise self.problem(name, row, _why_not_a_number(column[row].as_py(), choose))
        if decimal == UNKNOWN_MARK:
            marked = _matches(column, r"\.")
            if marked.any() and _matches(column, number_pattern(","))[marked].all():
                raise self.problem(name, int(marked.argmax()), f"which {WHICH_MARK}")
        if decimal:
            column = pc.replace_substring_regex(column, f"[{thousands_marks(decimal)}]", "")
        column = pc.replace_substring(pc.replace_substring(column, ",", "."), "\u2212", "-")
        return pc.cast(column, pa.float64())

    def require_labels(self, name: str, known: Sequence[str] = (), advice: str = DROP_ROWS) -> None:
        """Refuse a missing label, unless its mark is among the `known` classes."""
        declared = _host(pc.is_in(self.cells(name), pa.array(known, pa.string())))
        if (missing := self.missing(name, False) & ~declared).any():
            cause = f"a missing label ({missing.sum():,} found). {advice}"
            raise self.problem(name, int(missing.argmax()), cause)

    def counts(self, name: str) -> Counter[str]:
        values, counts = pc.value_counts(self.cells(name)).flatten()
        return Counter(dict(zip(values.to_pylist(), counts.to_pylist(), strict=True)))

    def respelled(self, name: str, known: Sequence[str] | None = None) -> Any:
        """The column with one spelling for each label: that in `known`, or else the commonest."""
        counts = self.counts(name)
        usual = sorted(counts, key=lambda label: (-counts[label], label))
        spellings = {spelling_key(label): label for label in reversed([*(known or ()), *usual])}
        exact = set(known or ())
        new = {old: old if old in exact else spellings[spelling_key(old)] for old in counts}
        new |= same_numbers((old for old in counts if new[old] not in exact), exact)
        for old in [old for old in usual if new[old] != old][:10]:
            if (note := f"{name}: read {old!r} as {new[old]!r}") not in self.notes:
                self.notes.append(note)
        positions = pc.index_in(self.cells(name), pa.array(list(new), pa.string()))
        return pa.array(list(new.values()), pa.string()).take(positions)

    def as_categories(self, name: str, known: Sequence[str]) -> Any:
        """`respelled`, with null for each mark of a missing value that is not among the `known`."""
        column = self.respelled(name, known)
        is_new = ~np.isin(strings(column), known)
        return pc.if_else(is_new & self.missing(name, False), None, column)


def trimmed(column: Any) -> Any:
    """Text without spaces around it. A column that holds none at all is returned as it is."""
    data = np.frombuffer(column.buffers()[2] or b"", "int8")  # all beyond ASCII is negative
    if data.min(initial=127) > ord(" "):
        return column
    return pc.utf8_trim(pc.utf8_trim_whitespace(column), "\0")


def _is_mark(cells: Any, numeric: bool) -> Any:
    return pc.is_in(
        pc.ascii_lower(cells), pa.array(sorted(MISSING_NUMBERS if numeric else MISSING_LABELS))
    )


def _present(cells: Any) -> Any:
    return cells.filter(pc.invert(_is_mark(cells, True)))


def _spread(cells: Any, count: int) -> Any:
    """All of `cells`, or from `count` to twice as many at even steps."""
    return cells[:: max(1, len(cells) // count)]


def _cast(cells: Any) -> Host | None:
    with suppress(pa.ArrowInvalid):
        return _host(pc.cast(cells, pa.float64()))
    with suppress(pa.ArrowInvalid):
        return _host(pc.cast(pc.if_else(_is_mark(cells, True), "nan", cells), pa.float64()))
    return None


def _host(column: Any) -> Host:
    return np.asarray(column.to_numpy(zero_copy_only=False))


def strings(column: Any) -> Host:
    return np.asarray(_host(column), dtype=str)


def _matches(column: Any, pattern: str) -> Host:
    return _host(pc.match_substring_regex(column, pattern))


def _why_not_a_number(cell: str, choose: bool) -> str:
    if DATE.match(cell):
        other = ", or leave the column out with --ignore" * choose
        return f"which is a date, where a number is needed. Correct it{other}."
    other = ", or read the column as classes with --categorical" * choose
    return (
        "where a plain number is needed. Correct it (no units, currency or brackets), or check"
        f" --decimal{other}."
    )
