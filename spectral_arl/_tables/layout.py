"""The fitted reading of a table: a field for each of its columns, and the rows that they give."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from spectral_arl_backends import Array, Host, adapter_named

from .._core import checks
from .._core.errors import Faults, InvalidValueError, all_or_faults
from .._data.column import Column, VectorEntry, stacked
from .._data.layout import Layout
from .._data.rows import NARROW_FLOATS, Rows
from .._data.values import listing
from .._files.archive import Node, Tree
from .cells import Cells
from .columns.field import Field, FitContext, Policy
from .notes import Notes
from .source import FRAME
from .sources.series import SHORT_FRAME
from .totals import refuse_subtotals
from .useless import why_useless

_SHOWN = 20  # columns, in a repr


@dataclass(frozen=True)
class Frame:
    """The columns of a table, from a file or a data frame, and how to read them.

    If `fitting` marks some rows, only those shape the layout. A caller that passes `notes` reports
    them itself. Otherwise they become warnings.
    """

    columns: list[Column]
    fitting: Host | None = None
    notes: Notes | None = None
    keep_spelling: bool = False

    def rows(
        self, name: str, layout: Layout | None, policy: Policy, faults: Faults | None = None
    ) -> "TableRows":
        """Read the rows by a fitted `layout`, or else by one that is learned from these columns.

        Only under the policy "learned" are these all the rows of a new model, which can fill gaps.
        """
        notes = self.notes or Notes()
        if not isinstance(layout, TableLayout):
            context = FitContext(policy == "learned", notes, self.keep_spelling)
            layout = TableLayout.learn(self, name, context)
        rows = layout.encode(self.columns, name, policy, notes, faults)
        if self.notes is None:
            notes.refuse_empty_columns()
            notes.warn()
        return replace(rows, fitting=self.fitting)


@dataclass(frozen=True)
class TableLayout(Layout):
    """The fitted reading of a table. A row's features are those of its `fields`, side by side."""

    fields: tuple[Field, ...] = ()

    @classmethod
    def of(cls, fields: Iterable[Field]) -> "TableLayout":
        """Make the layout that has these `fields`."""
        fields = tuple(fields)
        return cls(sum(field.width for field in fields), fields)

    @classmethod
    def learn(cls, frame: Frame, name: str, context: FitContext) -> "TableLayout":
        """Decide what each column is. The faults of all the columns are reported together."""
        jobs = (partial(_learn, column, frame, name, context) for column in frame.columns)
        layout = cls.of(field for field in all_or_faults(jobs) if field)
        if not layout.fields:
            reasons = "; ".join(
                f"{n}: {why}" for n, why in list(context.notes.left_out.items())[:5]
            )
            raise InvalidValueError(f"No column of {name} is left to use as a feature ({reasons}).")
        counts = Counter(field.name for field in layout.fields)
        if repeated := listing(name for name, count in counts.items() if count > 1):
            raise InvalidValueError(
                f"{name} has several columns named {repeated}. Give each its own name."
            )
        return layout

    def encode(
        self, given: list[Column], name: str, policy: Policy, notes: Notes, faults: Faults | None
    ) -> "TableRows":
        """Encode the `given` columns as rows. Those that already have `faults` are skipped."""
        found = self._matched(given, name)
        if faults is None:
            faults = Faults()
        encoded = [column.values for column in found]
        notes.count_rows(len(encoded[0]))
        for j in np.flatnonzero(~self._need_nothing(found)).tolist():
            if (field := self.fields[j]).name not in faults:
                with faults.of(field.name):
                    encoded[j] = _encode(field, found[j], name, policy, notes)
        faults.report()
        floats = {v.dtype for v, f in zip(encoded, self.fields, strict=True) if not f.indicators[0]}
        is_narrow = floats and all(dtype.name in NARROW_FLOATS for dtype in floats)
        dtype = "float32" if is_narrow else "float64"
        return TableRows(name, self, adapter_named("numpy"), dtype, encoded=encoded)

    def _matched(self, given: list[Column], name: str) -> list[Column]:
        """Find each field's column among those `given`, by its name."""
        named = {column.key: column for column in given}
        if len(named) < len(given):  # then the one whose vector has the fitted length is meant
            named |= {c.key: c for c in given if c.length == self.lengths.get(str(c.key))}
        if missing := [field.name for field in self.fields if field.name not in named]:
            raise InvalidValueError(
                f"{name} lacks the columns {listing(missing, 20)}, which the model was fitted on."
                f" It has {listing(named, 20)}. Columns are matched by name."
            )
        return [named[field.name] for field in self.fields]

    @cached_property
    def _ranges(self) -> Host:
        """The lowest and highest value that each field takes as it is, or else an empty range."""
        return np.array([field.plain_range for field in self.fields]).T

    def _need_nothing(self, found: list[Column]) -> Host:
        """Mark the columns that need no encoding, being finite numbers in their usual range.

        Checking them all at once keeps the transform of a few rows fast. A long frame gets no
        marks.
        """
        plain: Host = self._ranges[0] <= self._ranges[1]
        if not plain.any() or len(found) * len(found[0].values) > SHORT_FRAME:
            return np.zeros_like(plain)
        plain &= np.array([_is_plain(column) for column in found])
        block = np.array([found[j].values for j in np.flatnonzero(plain).tolist()]).T
        low, high = self._ranges[:, plain]
        if plain.any():
            plain[plain] = np.all(np.isfinite(block) & (block >= low) & (block <= high), axis=0)
        return np.asarray(plain)

    @property
    def names(self) -> list[str]:
        return [name for field in self.fields for name in field.names]

    @property
    def indicators(self) -> Host:
        return np.array([flag for field in self.fields for flag in field.indicators])

    @property
    def needs_frame(self) -> bool:
        return not all(field.is_one_number for field in self.fields)

    @cached_property
    def lengths(self) -> dict[str, int]:
        return {field.name: field.length for field in self.fields}

    @cached_property
    def fills(self) -> Host:
        """The value that fills the gaps of each feature, or NaN."""
        return np.repeat([f.fill for f in self.fields], [f.width for f in self.fields])

    def footnotes(self) -> str:
        lines: dict[str, list[str]] = {}
        for start, entry in chain.from_iterable(field.footnotes() for field in self.fields):
            lines.setdefault(start, []).append(entry)
        for entries in lines.values():
            if len(entries) > _SHOWN:
                entries[_SHOWN:] = ["..."]
        return "".join(f"\n  {start}: {', '.join(entries)}." for start, entries in lines.items())

    def write(self) -> Tree:
        return {"columns": self.width, "fields": [field.write() for field in self.fields]}


def read_layout(node: Node) -> Layout:
    """Restore a `Layout` or a `TableLayout` from what its `write` gave."""
    width = checks.integer("columns", node.get("columns", int))
    if not node.has("fields"):
        names = node.items("var_names", str) if "var_names" in node else ()
        if names and len(names) != width:
            raise InvalidValueError("the names do not match the columns")
        return Layout(width, var_names=names)
    layout = TableLayout.of(map(Field.read, node.nodes("fields")))
    if layout.width != width:
        raise InvalidValueError("the fields do not add up to the columns")
    return layout


def label_of(column: Column, argument: str) -> str:
    """Name a column of the user's `argument`, for a message."""
    return str((column.source or FRAME).label(argument, column.key))


def _learn(column: Column, frame: Frame, name: str, context: FitContext) -> Field | None:
    """Learn the field of the first kind that takes the column, or None if it is left out."""
    cells = Cells.parsed(column, label_of(column, name), frame.fitting)
    if cells.are_text and not cells.source.is_file:  # a file is checked whole, as it is read
        whole = cells if frame.fitting is None else Cells(column, cells.label)
        refuse_subtotals(whole, frame.columns, is_confirmed=column.categorical)
    if context.can_fill and (reason := why_useless(cells)):
        context.notes.left_out[cells.label] = reason
        return None
    kinds = sorted(Field.kinds.values(), key=lambda kind: kind.rank)
    return next(filter(None, (kind.learn(cells, context) for kind in kinds)))


def _is_plain(column: Column) -> bool:
    """Whether a column is a NumPy vector of numbers, and no entry of an embedding."""
    values = column.values
    is_vector = isinstance(values, np.ndarray) and values.ndim == 1
    return bool(is_vector and values.dtype.kind in "biuf" and not column.length)


def _encode(field: Field, column: Column, name: str, policy: Policy, notes: Notes) -> Any:
    """Encode one column by its field. An entry of vectors stays lazy if it is used as it is."""
    label = label_of(column, name)
    if column.length and field.length and column.length != field.length:
        raise InvalidValueError(
            f"{label} is an entry of a vector of length {column.length}, but the model was fitted"
            f" on length {field.length}. Give vectors from the same source."
        )
    if isinstance(entry := column.values, VectorEntry):
        if field.is_one_number:
            return entry
        column = replace(column, values=stacked(entry.series)[:, entry.position])
    return field.encode(column, label, policy, notes) if len(column.values) else np.zeros(0)


@dataclass(frozen=True)
class TableRows(Rows):
    """The rows of a table, which are expanded into features a block at a time.

    `encoded` has what each field of the layout made of its column. If `fitting` marks some rows,
    only those shaped the layout.
    """

    layout: TableLayout
    _: KW_ONLY
    encoded: list[Any]
    fitting: Host | None = None

    def __len__(self) -> int:
        return len(self.encoded[0])

    def take(self, rows: slice | Host) -> Array:
        count = len(range(len(self))[rows] if isinstance(rows, slice) else rows)
        block = np.empty((count, self.width), self.precision)
        if not count:
            return block
        vectors: dict[int, Host] = {}

        def part(values: Any) -> Any:
            """Take the rows of one column. A series of vectors is stacked once for all entries."""
            if not isinstance(values, VectorEntry):
                return values[rows]
            if (key := id(values.series)) not in vectors:
                vectors[key] = stacked(values.series[rows]).reshape(count, -1)
            return vectors[key][:, values.position]

        start = 0
        for field, values in zip(self.layout.fields, self.encoded, strict=False):
            if field.is_one_number:
                block[:, start] = part(values)
            else:
                block[:, start : start + field.width] = field.numbers(part(values))
            start += field.width
        np.copyto(block, self.layout.fills, where=np.isnan(block))
        return block
