"""Columns of cells, and their conversion to numbers or text."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectral_arl_backends import Host

from .._errors import escaped
from .._input.amounts import NO_NUMBER, PLAIN, DecimalHints, Notation, NumberText
from .._input.columns import IDENTIFIER, Column, Frame, listing
from .._input.spelling import (
    MISSING_NUMBERS,
    Unreadable,
    are_among,
    known_spellings,
    missing_labels,
    same_values,
    spelling_key,
)
from .._input.times import DATE, kind_of_text, text_days
from .._precision import EXACT_INTEGERS
from .dialect import TableOptions

DROP_ROWS = "Fill it in, or pass --drop-missing to leave such rows out."
REMOVE_ROWS = "Fill it in, or remove such rows."
_WHICH_MARK = "Say which the decimal mark is: --decimal . or --decimal ,"


@dataclass(frozen=True)
class Table:
    """Arrow columns of text or of numbers. `lines` has each row's place in the file.

    `notes` collects, for the user, whatever was done to the file beyond reading it. `joined` maps
    each column that came from a second file to that file's table, without its columns. `lengths`
    maps each entry of an embedding to that one's length. `categorical` is as the file's types say.
    `verbatim` has the columns as they were written, where reading trimmed or converted them.
    `repeated` are the names that several unequal columns have, an error only if one is read.
    `per_day` maps each column of durations to the number of its units in a day.

    A batch of a longer file can read all the batches `again`. They share what one of them has
    settled for a column: the `orders` of its dates, and the `notations` of its numbers.
    """

    source: str
    columns: dict[str, Any]
    lines: Host
    unit: str = "line"
    options: TableOptions = field(default_factory=TableOptions)
    decimal: DecimalHints = field(default_factory=DecimalHints)
    notes: list[str] = field(default_factory=list)
    joined: dict[str, "Table"] = field(default_factory=dict)
    lengths: dict[str, int] = field(default_factory=dict)
    categorical: set[str] = field(default_factory=set)
    verbatim: dict[str, Any] = field(default_factory=dict)
    repeated: frozenset[str] = frozenset()
    per_day: dict[str, float] = field(default_factory=dict)
    again: Callable[[], Iterator["Table"]] | None = None
    orders: dict[str, str] = field(default_factory=dict)
    notations: dict[str, Notation] = field(default_factory=dict)
    _texts: dict[str, tuple[NumberText, Host]] = field(default_factory=dict, init=False)
    _plain: dict[str, Host | None] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls, source: str, columns: Iterable[tuple[str, Any]], lines: Host, options: TableOptions
    ) -> "Table":
        """From named columns as the file has them."""
        pairs = list(columns)
        given = dict(pairs)
        kept = {name: _cleaned(column, options) for name, column in given.items()}
        twins = ((n, _cleaned(c, options)) for n, c in pairs if c is not given[n])
        return cls(
            source,
            kept,
            lines,
            options=options,
            decimal=DecimalHints(options.decimal or ""),
            verbatim={name: column for name, column in given.items() if column is not kept[name]},
            repeated=frozenset(name for name, twin in twins if not _are_equal(twin, kept[name])),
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
            + (
                f"Quote a name with a comma: '\"{escaped(close[0])}\"'. "
                if "," in "".join(close)
                else ""
            )
            + f"Its columns are {listing(self.names, 20)}."
        )

    def find_all(self, names: Sequence[str]) -> list[str]:
        """`find` for each, with one error for all that are absent."""
        keys = set() if self.columns.keys() >= set(names) else set(map(spelling_key, self.names))
        if keys and len(absent := [n for n in names if spelling_key(n) not in keys]) > 1:
            raise ValueError(
                f"{self.source} has no columns {listing(absent, 20)}. Its columns are"
                f" {listing(self.names, 20)}."
            )
        return list(map(self.find, names))

    def column(self, name: str) -> Any:
        if (name := self.find(name)) in self.repeated:
            raise ValueError(
                f"{self._home(name).source}: two columns are named {name!r}, and they differ."
                " Rename one, or leave both out with --ignore. If the file has no header, name its"
                " columns with --names."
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

    def frame(self, columns: Iterable[Column]) -> Frame:
        """X, from the `columns` that some of these were read as."""
        missing = self.options.missing
        return Frame(
            [replace(c, length=self.lengths.get(str(c.key), 0), missing=missing) for c in columns]
        )

    def _home(self, name: str) -> "Table":
        return self.joined.get(self.find(name), self)

    def problem(self, name: str, row: int, cause: str) -> ValueError:
        value = self.column(name)[row].as_py()
        empty = "an empty cell" + " or a --missing word" * bool(self.options.missing)
        shown = empty if value in ("", None) else repr(value)
        home = self._home(name)
        where = f"{home.source}, {home.unit} {home.lines[row]}"
        return ValueError(f"{where}: column {name!r} has {shown}, {cause}")

    def is_text(self, name: str) -> bool:
        return bool(pa.types.is_string(self.column(name).type))

    def cells(self, name: str) -> Any:
        """The column as Arrow text."""
        cells = pc.cast(self.column(name), pa.string())
        return pc.fill_null(cells, "") if cells.null_count else cells

    def uninterpreted(self, name: str) -> Column:
        """The column as plain numbers if it holds nothing else, and otherwise as text."""
        if not self.is_text(name):
            return Column(name, _host(self.column(name)))
        plain, cells = self._plain_numbers(name), self.cells(name)
        if plain is not None and not np.any(np.abs(plain) >= EXACT_INTEGERS):
            return Column(name, plain)
        return category_column(name, pc.if_else(_is_mark(cells), None, cells))

    def missing(self, name: str, numeric: bool) -> Host:
        """Which rows are empty, or hold a mark such as ? or NA."""
        if not self.is_text(name):
            return _host(pc.is_null(self.column(name), nan_is_null=True))
        if numeric and (plain := self._plain_numbers(name)) is not None:
            return np.asarray(np.isnan(plain))
        cells = self.cells(name)
        marks = MISSING_NUMBERS if numeric else missing_labels(pc.unique(cells).to_pylist())
        return _host(_is_mark(cells, marks))

    def _plain_numbers(self, name: str) -> Host | None:
        """A text column that Arrow can read outright, as most can, with NaN for what is missing."""
        if (name := self.find(name)) not in self._plain:
            cells, hints = self.cells(name), self._home(name).decimal
            has_points = (hints.declared or hints.elsewhere or "," * hints.doubts_point) != ","
            promising = has_points and _cast(cells[:200]) is not None  # a failure is slow
            self._plain[name] = _cast(cells) if promising else None
        return self._plain[name]

    def _number_text(self, name: str) -> tuple[NumberText, Host]:
        """The column's distinct cells, and each row's position among them."""
        if (name := self.find(name)) not in self._texts:
            coded = self.cells(name).dictionary_encode()
            positions = np.asarray(coded.indices)
            text = NumberText(_host(coded.dictionary).tolist(), np.bincount(positions))
            self._texts[name] = text, positions
        return self._texts[name]

    def holds_numbers(self, name: str) -> bool:
        """Whether the column is meant as numbers, though some of its cells may be wrong."""
        if name in self.categorical or not self.is_text(name):
            return name not in self.categorical
        plain = self._plain_numbers(name)
        if plain is not None and not np.isnan(plain).all():
            is_whole = not np.any(plain > np.floor(plain))
            may_be_codes = (
                is_whole and _host(pc.starts_with(self.cells(name), "0"))[plain > 0].any()
            )
            if not may_be_codes:
                return True
        return self._number_text(name)[0].kind != "categories"

    def words(self, name: str) -> tuple[str, ...]:
        """Those that stand among the column's numbers, and should each get an indicator."""
        is_plain = not self.is_text(name) or self._plain_numbers(name) is not None
        return () if is_plain else self._number_text(name)[0].words

    def holds_times(self, name: str) -> bool:
        """Whether the column is meant as dates or months, though some of its cells may be wrong."""
        if name in self.categorical or not self.is_text(name):
            return False
        if self._plain_numbers(name) is not None or self.holds_numbers(name):
            return False
        return kind_of_text(_present(pc.unique(self.cells(name))).to_pylist()) != "categories"

    def exact_numbers(self, name: str) -> Column:
        """`feature`, with no gaps, and as integers if float64 would round some of those."""
        column = self.feature(name, PLAIN, choose=True, gaps=DROP_ROWS)
        if np.abs(values := column.values).max(initial=0) >= EXACT_INTEGERS:
            with suppress(pa.ArrowInvalid):
                kind = pa.uint64() if values.min() >= 0 else pa.int64()
                return replace(column, values=_host(pc.cast(self.column(name), kind)))
        return column

    def feature(
        self,
        name: str,
        expected: Notation,
        choose: bool = False,
        gaps: str = "",
        new_words: bool = False,
    ) -> Column:
        """Finite numbers, or the `expected` words. Durations are days, as in a data frame.

        `choose` says that the user can still choose to read it in another way. `gaps` is the advice
        for a missing value. If it is empty, such values are NaN, as are any `new_words`.
        """
        column = self._numbers(name, expected, choose, gaps, new_words)
        per_day = self.per_day.get(self.find(name))
        return replace(column, values=column.values / per_day) if per_day else column

    def numbers(
        self, name: str, dtype: str | None = "float64", choose: bool = False, gaps: str = DROP_ROWS
    ) -> Host:
        """`feature`, with no words, and in the file's units. With no `dtype`, float32 is kept."""
        values: Host = self._numbers(name, PLAIN, choose, gaps).values
        return values.astype(dtype or values.dtype, copy=False)

    def _numbers(
        self, name: str, expected: Notation, choose: bool, gaps: str, new_words: bool = False
    ) -> Column:
        if gaps:
            self._gaps(name, gaps)
        earlier = self.notations.get(name, PLAIN)
        marks = expected.decimal, earlier.decimal
        if not self.is_text(name):
            values = _host(self.column(name))
            column = Column(name, values if values.dtype == "float32" else values.astype(float))
        elif "," not in marks and (plain := self._plain_numbers(name)) is not None:
            column = Column(name, plain)
            if self.again and not earlier.decimal and np.any(plain > np.floor(plain)):
                self.notations[name] = replace(earlier, decimal=".")
        else:
            column = self._parsed(name, expected, choose, new_words)
        if (infinite := np.isinf(column.values)).any():
            raise self.problem(name, int(infinite.argmax()), "which is not finite. Correct it.")
        return column

    def _parsed(self, name: str, expected: Notation, choose: bool, new_words: bool) -> Column:
        (text, at), hints = self._number_text(name), self._home(name).decimal
        earlier = self.notations.get(name, PLAIN)
        expected = replace(expected, unit=expected.unit or earlier.unit)
        hints = replace(hints, earlier=earlier.decimal, for_model=self.options.for_model)
        try:
            values, words, found = text.read(expected, hints, new_words)
        except Unreadable as error:
            row, cause = int(np.argmax(at == error.position)), error.cause
            if cause == NO_NUMBER:
                cause = _why_not_a_number(self.cells(name)[row].as_py(), choose, text.may_be_codes)
            raise self.problem(name, row, cause + f" {_WHICH_MARK}" * error.is_ambiguous) from None
        if self.options.private and found.decimal and not hints.declared:  # no row may decide
            marked = _host(pc.match_substring_regex(self.cells(name), r",|\..*\."))
            raise self.problem(
                name, int(marked.argmax()), f"which is no plain number. {_WHICH_MARK}"
            )
        self.notations[name] = Notation(
            found.decimal or earlier.decimal, found.unit or earlier.unit
        )
        if found.unit:
            self.note(name, f"read as {found.description}")
        return Column(name, values[at], notation=found, words=words[at])

    def note(self, name: str, text: str) -> None:
        """Tell the user, once, what was done to a column."""
        if (note := f"{escaped(name)}: {text}") not in self.notes:
            self.notes.append(note)

    def _gaps(self, name: str, advice: str) -> Host:
        """Which numbers or dates are missing. With `advice` for that, none may be."""
        missing = self.missing(name, True)
        if advice and missing.any():
            cause = f"a missing value ({missing.sum():,} found). {advice}"
            raise self.problem(name, int(missing.argmax()), cause)
        return missing

    def days(self, name: str, order: str = "", choose: bool = False, gaps: str = "") -> Column:
        """A column of dates, with NaN for the missing.

        The user's own order comes before the `order` that is expected. The rest is as in `feature`.
        """
        present, days = ~self._gaps(name, gaps), np.full(len(self), np.nan)
        coded = self.cells(name).filter(present).dictionary_encode()
        positions = np.asarray(coded.indices)
        order = self.options.date_order or order or self.orders.get(name, "")
        try:
            found, self.orders[name] = text_days(coded.dictionary.to_pylist(), order)
        except Unreadable as error:
            if error.is_ambiguous and (order := self._order_in_any_batch(name)):
                return self.days(name, order, choose, gaps)
            row = np.flatnonzero(present)[np.argmax(positions == error.position)]
            fix = " Say which comes first: --dates dmy or --dates mdy." * error.is_ambiguous
            if not any(map(str.isdigit, coded.dictionary[error.position].as_py())):
                fix = " If it stands for no date, read it as a gap with --missing."
            other = " Or leave the column out with --ignore." * choose
            raise self.problem(name, int(row), error.cause + fix + other) from None
        days[present] = found[positions]
        return Column(name, days, date_order=self.orders[name])

    def _order_in_any_batch(self, name: str) -> str:
        for batch in self.again() if self.again else ():
            with suppress(Unreadable):
                if order := text_days(_present(pc.unique(batch.cells(name))).to_pylist())[1]:
                    return order
        return ""

    def require_labels(self, name: str, known: Sequence[str] = (), advice: str = DROP_ROWS) -> None:
        """Refuse a missing label, unless its mark is among the `known` classes."""
        declared = _host(pc.is_in(self.cells(name), pa.array(known, pa.string())))
        if (missing := self.missing(name, False) & ~declared).any():
            cause = f"a missing label ({missing.sum():,} found). {advice}"
            raise self.problem(name, int(missing.argmax()), cause)

    def counts(self, name: str) -> Counter[str]:
        values, counts = pc.value_counts(self.cells(name)).flatten()
        return Counter(dict(zip(values.to_pylist(), counts.to_pylist(), strict=True)))

    def respelled(self, name: str, known: Sequence[str] = ()) -> Any:
        """The column with one spelling for each label: that in `known`, or else the commonest."""
        counts = self.counts(name)
        usual = sorted(counts, key=lambda label: (-counts[label], label))
        new = known_spellings(usual, known)
        same = same_values(set(new.values()), set(known))
        new = {old: same.get(label, label) for old, label in new.items()}
        for old in [old for old in usual if new[old] != old][:10]:
            self.note(name, f"read {old!r} as {new[old]!r}")
        positions = pc.index_in(self.cells(name), pa.array(list(new), pa.string()))
        return pa.array(list(new.values()), pa.string()).take(positions)

    def as_categories(self, name: str, known: Sequence[str], marks: Collection[str]) -> Any:
        """`respelled`, with null for each of the `marks` of a gap that is not among the `known`."""
        column = self.respelled(name, known)
        is_new = pc.invert(pc.is_in(column, pa.array(known, pa.string())))
        return pc.if_else(pc.and_(is_new, _is_mark(self.cells(name), marks)), None, column)


def category_column(name: str, cells: Any) -> Column:
    """From Arrow text, in which null is a gap."""
    coded = cells.dictionary_encode()
    texts = np.array([*coded.dictionary.to_pylist(), None], object)
    return Column(name, texts[_host(coded.indices.fill_null(-1))], categorical=True)


def _cleaned(column: Any, options: TableOptions) -> Any:
    """Without spaces around its text, and with a gap for each of the user's words for one."""
    is_text = pa.types.is_string(column.type)
    column = trimmed(column) if is_text else column
    if not options.missing:
        return column
    if not is_text:
        return pc.if_else(are_among(_host(column), options.missing), None, column)
    texts = pc.unique(column)
    gaps = texts.filter(pa.array(are_among(_host(texts), options.missing)))
    return pc.if_else(pc.is_in(column, gaps), "", column)


def _are_equal(first: Any, second: Any) -> bool:
    """NaN equals NaN."""
    return bool(first.cast(pa.string()).equals(second.cast(pa.string())))


def trimmed(column: Any) -> Any:
    """Text without spaces around it. A column that holds none at all is returned as it is."""
    data = np.frombuffer(column.buffers()[2] or b"", "int8")  # all beyond ASCII is negative
    if data.min(initial=127) > ord(" "):
        return column
    return pc.utf8_trim(pc.utf8_trim_whitespace(column), "\0")


def _is_mark(cells: Any, marks: Collection[str] = MISSING_NUMBERS) -> Any:
    return pc.is_in(pc.ascii_lower(cells), pa.array(sorted(marks)))


def _present(cells: Any) -> Any:
    return cells.filter(pc.invert(_is_mark(cells)))


def _cast(cells: Any) -> Host | None:
    with suppress(pa.ArrowInvalid):
        return _host(pc.cast(cells, pa.float64()))
    with suppress(pa.ArrowInvalid):
        return _host(pc.cast(pc.if_else(_is_mark(cells), "nan", cells), pa.float64()))
    return None


def _host(column: Any) -> Host:
    return np.asarray(column.to_numpy(zero_copy_only=False))


def strings(column: Any) -> Host:
    return np.asarray(_host(column), dtype=str)


def _why_not_a_number(cell: str, choose: bool, may_be_codes: bool) -> str:
    if DATE.match(cell):
        other = ", or leave the column out with --ignore" * choose
        return f"which is a date, where a number is needed. Correct it{other}."
    other = ", or read the column as classes with --categorical" * (choose and may_be_codes)
    return f"where a plain number is needed. Correct it, or read it as a gap with --missing{other}."
