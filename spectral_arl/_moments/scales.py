"""Warnings of columns, and of a few cells, whose scale decides what a kernel sees."""

import numpy as np

from spectral_arl_backends import Host

from .._core.advice import setting
from .._core.errors import warn
from .._core.precision import dominated
from .._core.workspace import Workspace, row_blocks
from .._data.dataset import Dataset
from .._data.rows import Rows
from .._data.values import listing
from .._mapping.kernels import Kernel
from .columns import ColumnStatistics, sampled_statistics
from .one_scale import (
    FEW_CELLS,
    LEFT_TO_OTHERS,
    TABLE_COLUMNS,
    differs_in_units,
    far_codes,
    set_by_few_cells,
)

_MUTED = 3  # a column's variance over the ridge, below which it loses a quarter of its weight
_MOST_WARNINGS = 5  # columns whose wild cells are looked for in all the rows
_OTHER_UNIT = 10  # the ratio of two columns' sizes, beyond which they are surely not on one scale


def warn_of_scales(
    rows: Rows, columns: ColumnStatistics, kernel: Kernel, standardize: bool
) -> None:
    """Warn of extreme values, wild cells and unequal units, where they would mislead `kernel`."""
    extreme = warn_of_extremes(rows, columns.variance, *columns.usual)
    if kernel._on_distances and not extreme:
        _warn_of_wild_cells(rows, columns)
    if kernel._on_distances and not standardize:
        _warn_of_unequal_scales(columns, rows)


def _most_distant_cell(
    rows: Rows, j: int, centre: float, beyond: float = np.inf
) -> tuple[int, float, int, float]:
    """Find the cell of column j that is farthest from `centre`, in one pass over the rows.

    Return its row, its value, the number of cells that are farther than `beyond` from the centre,
    and the sum of the other cells' squared distances.
    """
    found = []
    count = 0
    squares = 0.0
    block_cells = 2**27 if rows.ops.on_gpu else 2**16
    for span in row_blocks(len(rows), max(1, block_cells // rows.width)):
        with rows.ops.context():  # only this column leaves a GPU
            values = np.asarray(rows.ops.to_host(rows.take(span)[:, j]), "float64")
        distance = np.abs(values - centre)
        row = int(distance.argmax())
        near = distance[distance <= beyond]
        # The row is negated so that, of equally distant cells, the first is the largest.
        found.append((distance[row], -span.start - row, values[row]))
        count += len(values) - len(near)
        squares += float(near @ near)
    _, row, value = max(found)
    return rows.position(-row), value, count, squares


def warn_of_extremes(rows: Rows, variance: Host, centre: Host, spread: Host) -> bool:
    """Warn if a few rows make up nearly all the `variance` of some columns, and say if they do.

    `centre` and `spread` are those of the usual rows. The warning names the worst cell.
    """
    if not len(columns := dominated(variance, spread)):
        return False
    j = columns[variance[columns].argmax()]
    row, value, _, _ = _most_distant_cell(rows, j, centre[j])
    if abs(value) > 1:  # a code or a slip, rather than a probability that is rarely large
        warn(
            f"A few extreme values make up nearly all the variance of {len(columns)} columns of"
            f" {rows.name}, and so decide the result: {rows.layout.names[j]!r} is {value:.10g} at"
            f" row {row}, where most rows are near {centre[j]:.3g}. If that is a code for a missing"
            " value, drop such rows or fill them in."
        )
    return True


def check_linear_scales(data: Dataset, ridge: float, standardize: bool, work: Workspace) -> bool:
    """Say whether a linear model's columns are left in units that one ridge may not suit.

    It warns of wild cells, and of columns that a given `ridge` mutes for their units.
    """
    rows = data.rows
    columns = sampled_statistics(data, work)
    if columns is None or len(dominated(columns.variance, columns.usual[1])):
        return False  # the moments show such extremes, which are then warned of
    has_wild_cells = _warn_of_wild_cells(rows, columns)
    if standardize or not differs_in_units(rows.layout, columns):
        return False
    variance = np.where(rows.layout.indicators, 0, columns.variance)
    muted = (variance > 0) & (variance < min(_MUTED * ridge, variance.max() / _OTHER_UNIT**2))
    if muted.any() and not has_wild_cells:
        names = listing(rows.layout.names[j] for j in np.flatnonzero(muted))
        warn(
            f"The columns of {rows.name} differ so much in scale that "
            + setting("ridge", ridge)
            + f" shrinks some far more than the rest ({names}), for their units alone. "
            + setting("standardize", python="Pass standardize=True")
            + f", or rescale {rows.name}."
        )
    return True


def _warn_of_wild_cells(rows: Rows, columns: ColumnStatistics) -> bool:
    """Warn of columns whose scale is set by a few cells or by a code, and say if there are any."""
    if rows.is_sparse:
        return False
    return _warn_of_few_cells(rows, columns) or _warn_of_codes(rows, columns)


def _warn_of_few_cells(rows: Rows, columns: ColumnStatistics) -> bool:
    """Warn if the few cells over halfway to a column's farthest have nearly all its variance."""
    numeric = ~rows.layout.indicators
    if numeric.sum() > TABLE_COLUMNS:  # in an embedding or an image, rare features are usual
        numeric &= columns.reach > _OTHER_UNIT * np.median(columns.reach)
    among = np.flatnonzero(numeric)
    suspects = among[set_by_few_cells(columns.sample[:, among], columns.variance[among])]
    warned = False
    for j in suspects[:_MOST_WARNINGS]:
        centre = columns.usual[0][j]
        rest = LEFT_TO_OTHERS * columns.variance[j]
        row, value, count, squares = _most_distant_cell(rows, j, centre, columns.reach[j] / 2)
        if 0 < count <= FEW_CELLS * len(rows) and squares < len(rows) * rest and abs(value) > 1:
            warned = True
            where = f"{value:.10g} at row {row}, where most rows are near {centre:.3g}"
            _warn_of_cells(rows, j, count, where)
    return warned


def _warn_of_codes(rows: Rows, columns: ColumnStatistics) -> bool:
    """Warn of the columns that have `far_codes`, in however many cells."""
    among = np.flatnonzero(~rows.layout.indicators)
    codes = far_codes(columns.sample[:, among])
    for place, code in list(codes.items())[:_MOST_WARNINGS]:
        j = among[place]
        values = columns.sample[:, j]
        centre = float(np.median(values[values != code]))
        row, value, count, _ = _most_distant_cell(rows, j, centre, abs(code - centre) / 2)
        where = f"{value:.10g} at row {row}, where the others are near {centre:.3g}"
        _warn_of_cells(rows, j, count, where)
    return bool(codes)


def _warn_of_cells(rows: Rows, j: int, count: int, example: str) -> None:
    """Warn that `count` cells set the scale of column j, and give an `example` of them."""
    warn(
        f"{count:,} of {len(rows):,} cells set the scale of {rows.layout.names[j]!r} in"
        f" {rows.name}, so the kernel hardly sees the others: it is {example}. If that is a code"
        ' for "unknown", make it a missing value. Or use '
        + setting("kernel", "table")
        + ", which ignores scale."
    )


def _warn_of_unequal_scales(columns: ColumnStatistics, rows: Rows) -> None:
    """Warn if a few columns set all the distances between rows, or if some have no part in them."""
    order = np.argsort(-columns.variance)
    seen = 1 + np.searchsorted(np.cumsum(columns.variance[order]), 0.95 * columns.variance.sum())
    varying = np.count_nonzero(columns.variance)
    # Ranges, because a rare indicator has a small variance but is on the scale of a common one.
    ranges = np.ptp(columns.sample, axis=0)
    if not ranges.any():
        return
    usual = np.quantile(ranges[ranges > 0], 0.5, method="lower")
    tiny = np.flatnonzero((columns.variance > 0) & (columns.reach < usual / 1000))
    names, name = rows.layout.names, rows.name
    if 2 * seen <= varying and ranges.max() > 10 * usual:
        effect = f"sees only {seen} of {varying} ({listing(names[j] for j in order[:seen])})"
    elif len(tiny) and varying <= TABLE_COLUMNS:
        effect = f"does not see {listing(names[j] for j in tiny)}"
    else:
        return
    warn(
        f"The columns of {name} differ so much in scale that the kernel {effect}. "
        + setting("standardize", python="Pass standardize=True")
        + f", or rescale {name}."
    )
