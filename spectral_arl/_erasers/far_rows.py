"""Find rows that lie far from all the others, as a code such as -9999 for "missing" puts them.

An eraser works from means, which such rows decide. It would then move every other row by amounts on
their scale. A cell is far in either of two ways:

- It is one of a few that lie beyond a wide gap, whatever their values.
- It holds a code: one of a few exact values beyond a gap, in however many rows.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

from .._core.errors import InvalidValueError, warn
from .._core.workspace import Workspace, row_blocks
from .._data.dataset import Dataset
from .._mapping.maps import Affine, CentredColumns
from .._mapping.projection import host_outputs

_SUSPECT = 3.0  # a column's standard deviation over the spread of its usual rows
_GAP = 10.0  # the distance of the nearest far cell over that of any other. Heavy tails have none.
_MOST_CELLS = 0.2  # of a column, that can be far without holding a code
_SMALLEST_FAR = 9  # below which a value may be a probability or a flag that is rarely large
_SMALLEST_CODE = 99
_NARROW_GAP = 3.0  # for a code that is all nines, and occurs at least `_REPEATS` times
_REPEATS = 3
_MOST_CODES = 3  # in one column, as for "refused", "unknown" and "not asked"
_COLUMNS_AT_ONCE = 256
_REMEDY = (
    " If that is a code for a missing value, make it NaN in a data frame, or an empty cell in a"
    " file, and it will be filled in."
)


@dataclass(frozen=True)
class FarRows:
    """Whether each row `is_far`, and a `description` that counts them and names one."""

    is_far: Host
    description: str

    def left_out_of(self, data: Dataset) -> Dataset:
        """`data` without these rows, with a warning. They are refused if they cannot be spared."""
        present = data.present()
        kept = present[~self.is_far[present]]
        loses_class = any(
            len(np.unique(codes[kept])) < len(np.unique(codes[present]))
            for codes in _class_columns(data)
        )
        if 2 * len(kept) < len(present) or loses_class:
            rows = "all those of a site or class" if loses_class else "too many to leave out"
            raise InvalidValueError(
                f"{self.description} They would decide the eraser, and their rows are {rows}."
                + _REMEDY
            )
        warn(
            self.description + " Those rows are left out of the fit, so the eraser promises nothing"
            " about them, and what transform makes of them means nothing." + _REMEDY
        )
        return data.select(kept)


def find_far_rows(data: Dataset, variance: Host | None, work: Workspace) -> FarRows | None:
    """The far rows of a fit, if there are any.

    Only those columns are read again in which a sample, or their `variance`, suggests some.
    """
    sample = data.rows.host(data.sample(work)).astype("float64")
    if not np.isfinite(np.sum(sample**2)):
        return None
    if variance is None:
        variance = sample.var(axis=0)
    columns = _read_columns(data, _suspects(sample, variance, len(data)), work)

    def far_cells(_: int, values: Host) -> Host:
        outliers = _outliers(values)
        return np.union1d(_codes(values), outliers[~_is_usual_for_its_class(data, outliers)])

    return _collect(data, columns, far_cells)


def find_far_rows_of_site(data: Dataset, X: Host, known: Host) -> FarRows | None:
    """The far rows of a new site, all of whose rows are in X.

    The rows `known`, which are the means of the fit's classes, show which values are real.
    """
    both = np.vstack([X, known])
    columns = ((j, X[:, j]) for j in _suspects(both, both.var(axis=0), len(both)))

    def far_cells(j: int, _: Host) -> Host:
        found = [at for at in (_codes(both[:, j]), _outliers(both[:, j])) if np.all(at < len(X))]
        return np.unique(np.concatenate([np.zeros(0, int), *found]))

    return _collect(data, columns, far_cells)


def _collect(
    data: Dataset, columns: Iterable[tuple[int, Host]], far_cells: Callable[[int, Host], Host]
) -> FarRows | None:
    """The rows with `far_cells` in any of the `columns`, each of which is a number and values."""
    present, is_far, example = data.present(), np.zeros(len(data), bool), ""
    for j, values in columns:
        at = far_cells(j, values)
        is_far[present[at]] = True
        if len(at) and not example:
            row = data.rows.position(present[at[0]])
            example = f"{data.rows.layout.names[j]!r} is {values[at[0]]:.10g} at row {row}"
            if len(others := np.delete(values, at)):
                example += f", where other rows are near {np.median(others):.3g}"
    if not example:
        return None
    return FarRows(
        is_far,
        f"A few extreme values, in {is_far.sum():,} of the {len(present):,} rows, swamp the rest"
        f" of {data.rows.name}: {example}.",
    )


def _suspects(sample: Host, variance: Host, rows: int) -> Host:
    """The columns that may have far cells, from a `sample` and their `variance` in all `rows`."""
    low, high = np.quantile(sample, [0.25, 0.75], axis=0)
    spread = np.sqrt(variance)
    is_suspect = spread > _SUSPECT * np.where(high > low, high - low, sample.std(axis=0))
    is_suspect &= (high > low) | (spread * rows**0.5 > _SMALLEST_CODE / 2)
    for j in np.flatnonzero(np.abs(sample).max(axis=0) >= _SMALLEST_CODE):
        is_suspect[j] |= len(_codes(sample[:, j])) > 0
    return np.flatnonzero(is_suspect)


def _read_columns(data: Dataset, columns: Host, work: Workspace) -> Iterator[tuple[int, Host]]:
    """Each of the `columns`, with its values in the rows that count."""
    width = data.rows.width
    at_once = int(np.clip(work.memory // (64 * (len(data) + width)), 1, _COLUMNS_AT_ONCE))
    for span in row_blocks(len(columns), at_once):
        picks = Affine.linear(1.0 * (np.arange(width)[:, None] == columns[span]))
        map = CentredColumns(np.zeros(width)).then(picks)
        with work.ops.job():
            values = host_outputs(map, data.rows, data.present(), work)
        yield from zip(columns[span].tolist(), values.T, strict=True)


def _outliers(values: Host) -> Host:
    """The positions, in order, of the few `values` that are far further out than all the others.

    A column that is mostly one value has none, as its other values may well be counts or amounts.
    """
    low, centre, high = np.quantile(values, [0.25, 0.5, 0.75])
    distances = np.abs(values - centre)
    largest = np.sort(distances)[::-1][: int(_MOST_CELLS * len(values)) + 1]
    gaps = np.flatnonzero((largest[:-1] > _GAP * largest[1:]) & (largest[1:] > 0))
    if low == high or not len(gaps):
        return np.zeros(0, int)
    return np.flatnonzero((distances >= largest[gaps[-1]]) & (np.abs(values) >= _SMALLEST_FAR))


def _codes(values: Host) -> Host:
    """The positions, in order, of the `values` that are codes.

    Codes are the few values of the largest size, if they lie beyond a gap.
    """
    distinct, counts = np.unique(values, return_counts=True)
    order = np.argsort(np.abs(distinct))
    distinct, counts = distinct[order], counts[order]
    for count in range(min(_MOST_CODES, len(distinct) - 1), 0, -1):
        others, codes = distinct[:-count], distinct[-count:]
        if abs(codes[0]) < _SMALLEST_CODE:
            continue
        distance = np.abs(codes - np.median(others)).min()
        if distance > _least_distance(codes, counts[-count:], np.ptp(others) / 2):
            return np.flatnonzero(np.isin(values, codes))
    return np.zeros(0, int)


def _least_distance(codes: Host, counts: Host, reach: float) -> float:
    """How far out values that occur `counts` times must be, to be codes and not real.

    The other values lie within `reach` of their middle. The more that values look like the usual
    codes, such as 99, -999 and 9998, the narrower a gap will do.
    """
    digits = [f"{abs(code):.15g}" for code in codes]
    if not all(text.isdigit() and text.startswith("99") for text in digits):
        return _GAP**2 * reach if reach else np.inf
    if not reach:  # beside a single other value, 99 may be an amount, but 999 is hardly one
        return _GAP**2
    are_usual = all(set(text) == {"9"} for text in digits) and counts.min() >= _REPEATS
    return (_NARROW_GAP if are_usual else _GAP) * reach


def _class_columns(data: Dataset) -> Iterator[Host]:
    """The rows' classes, for each attribute of Y or S that has classes."""
    for labels in data.labels:
        for attribute, column in zip(labels.attributes, labels.columns, strict=True):
            if attribute.classes is not None:
                yield column


def _is_usual_for_its_class(data: Dataset, at: Host) -> Host:
    """For the far rows `at`, whether most of their site or class is far: that is its effect."""
    is_usual = np.zeros(len(at), bool)
    for column in _class_columns(data):
        codes = column[data.present()]
        sizes = np.bincount(codes)
        is_usual |= (2 * np.bincount(codes[at], minlength=len(sizes)) > sizes)[codes[at]]
    return is_usual
