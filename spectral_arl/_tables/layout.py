"""The fitted reading of a table: a field for each of its columns, and the rows that they give."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from spectral_arl_backends import Array, Host, adapter_named

from .. import _checks
from .._data.column import Column, VectorEntry, stacked
from .._data.layout import Layout
from .._data.rows import NARROW_FLOATS, Rows
from .._data.values import listing
from .._errors import Faults, all_or_faults
from .._files.archive import Node, Tree
from .cells import Cells
from .columns.field import Field, Lesson, Policy
from .notes import Notes
from .source import FRAME
from .sources.series import SHORT_FRAME
from .totals import refuse_subtotals
from .useless import why_useless

_SHOWN = 20  # columns, in a repr


@dataclass(frozen=True)
class Frame:
    """The columns of a table. If `fitting` marks some rows, only those shape its layout.

    Whoever gives it `notes` reports those. Otherwise they become warnings.
    """

    columns: list[Column]
    fitting: Host | None = None
    notes: Notes | None = None
    keep_spelling: bool = False

    def rows(
        self, name: str, layout: Layout | None, policy: Policy, faults: Faults | None = None
    ) -> "TableRows":
        """The rows, as a model with this `layout` reads them, or else by a layout of their own.

        Only under the policy "learned" are these all the rows of a new model, which can fill gaps.
        """
        notes = self.notes or Notes()
        if not isinstance(layout, TableLayout):
            lesson = Lesson(policy == "learned", notes, self.keep_spelling)
            layout = TableLayout.learn(self, name, lesson)
        rows = layout.encode(self.columns, name, policy, notes, faults)
        if self.notes is None:
            notes.refuse_empty_columns()
            notes.warn()
        return replace(rows, fitting=self.fitting)


@dataclass(frozen=True)
class TableLayout(Layout):
    """The numbers of a row are those of its `fields`, side by side."""

    fields: tuple[Field, ...] = ()

    @classmethod
    def of(cls, fields: Iterable[Field]) -> "TableLayout":
        fields = tuple(fields)
        return cls(sum(field.width for field in fields), fields)

    @classmethod
    def learn(cls, frame: Frame, name: str, lesson: Lesson) -> "TableLayout":
        """Decide what each column is. The faults of all the columns are reported together."""
        jobs = (partial(_learn, column, frame, name, lesson) for column in frame.columns)
        layout = cls.of(field for field in all_or_faults(jobs) if field)
        if not layout.fields:
            reasons = "; ".join(f"{n}: {why}" for n, why in list(lesson.notes.left_out.items())[:5])
            raise ValueError(f"No column of {name} is left to use as a feature ({reasons}).")
        counts = Counter(field.name for field in layout.fields)
        if repeated := listing(name for name, count in counts.items() if count > 1):
            raise ValueError(
                f"{name} has several columns named {repeated}. Give each its own name."
            )
        return layout

    def encode(
        self, given: list[Column], name: str, policy: Policy, notes: Notes, faults: Faults | None
    ) -> "TableRows":
        """The rows of the `given` columns. The columns that already have `faults` are skipped."""
        found, faults = self._matched(given, name), Faults() if faults is None else faults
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
        return TableRows(encoded, name, self, adapter_named("numpy"), dtype)

    def _matched(self, given: list[Column], name: str) -> list[Column]:
        """The column of each field."""
        named = {column.key: column for column in given}
        if len(named) < len(given):  # then the one whose vector has the fitted length is meant
            named |= {c.key: c for c in given if c.length == self.lengths.get(str(c.key))}
        if missing := [field.name for field in self.fields if field.name not in named]:
            raise ValueError(
                f"{name} lacks the columns {listing(missing, 20)}, which the model was fitted on."
                f" It has {listing(named, 20)}. Columns are matched by name."
            )
        return [named[field.name] for field in self.fields]

    @cached_property
    def _ranges(self) -> Host:
        """The lowest and highest value that each field takes as it is, or else an empty range."""
        return np.array([field.plain_range for field in self.fields]).T

    def _need_nothing(self, found: list[Column]) -> Host:
        """Which columns of a short frame are numbers in their usual range, checked at once."""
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
        """For each of the numbers, what fills its gaps, or NaN."""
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
    """What `write` gave, of either kind of layout."""
    width = _checks.integer("columns", node.get("columns", int))
    if not node.has("fields"):
        names = node.items("var_names", str) if "var_names" in node else ()
        if names and len(names) != width:
            raise ValueError("the names do not match the columns")
        return Layout(width, var_names=names)
    layout = TableLayout.of(map(Field.read, node.nodes("fields")))
    if layout.width != width:
        raise ValueError("the fields do not add up to the columns")
    return layout


def label_of(column: Column, argument: str) -> str:
    """A column of the user's `argument`, as a message names it."""
    return str((column.source or FRAME).label(argument, column.key))


def _learn(column: Column, frame: Frame, name: str, lesson: Lesson) -> Field | None:
    """The field of the first kind that takes the column, or None if the column is left out."""
    cells = Cells.outright(column, label_of(column, name), frame.fitting)
    if cells.are_text and not cells.source.is_file:  # a file is checked whole, as it is read
        whole = cells if frame.fitting is None else Cells(column, cells.label)
        refuse_subtotals(whole, (other.values for other in frame.columns if _is_plain(other)))
    if lesson.can_fill and (reason := why_useless(cells)):
        lesson.notes.left_out[cells.label] = reason
        return None
    kinds = sorted(Field.kinds.values(), key=lambda kind: kind.rank)
    return next(filter(None, (kind.learn(cells, lesson) for kind in kinds)))


def _is_plain(column: Column) -> bool:
    values = column.values
    is_vector = isinstance(values, np.ndarray) and values.ndim == 1
    return bool(is_vector and values.dtype.kind in "biuf" and not column.length)


def _encode(field: Field, column: Column, name: str, policy: Policy, notes: Notes) -> Any:
    label = label_of(column, name)
    if column.length and field.length and column.length != field.length:
        raise ValueError(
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
    """A table, as the encoded values of its fields. `fitting` is as in the `Frame` that it was."""

    layout: TableLayout
    fitting: Host | None = None

    def __len__(self) -> int:
        return len(self.data[0])

    def take(self, rows: slice | Host) -> Array:
        vectors: dict[int, Host] = {}

        def part(values: Any) -> Any:
            if not isinstance(values, VectorEntry):
                return values[rows]
            if (key := id(values.series)) not in vectors:
                vectors[key] = stacked(values.series[rows]).reshape(count, -1)
            return vectors[key][:, values.position]

        count = len(range(len(self))[rows] if isinstance(rows, slice) else rows)
        block, start = np.empty((count, self.width), self.precision), 0
        for field, values in zip(self.layout.fields, self.data if count else (), strict=False):
            if field.is_one_number:
                block[:, start] = part(values)
            else:
                block[:, start : start + field.width] = field.numbers(part(values))
            start += field.width
        np.copyto(block, self.layout.fills, where=np.isnan(block))
        return block
