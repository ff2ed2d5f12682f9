"""A few rows that lie far from all the others, as a code such as -9999 for "missing" puts them.

An eraser works from means, which such rows decide. It would then move every other row by amounts on
their scale.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

from .._data.dataset import Dataset
from .._errors import warn
from .._maps import Affine, CentredColumns
from .._precision import EXTREME
from .._projection import host_outputs
from .._workspace import Workspace, row_blocks
from .eraser import Eraser

_SUSPECT = 3.0  # a column's standard deviation over the range between its quartiles
_GAP = 10.0  # the distance of the nearest far cell over that of any other. Heavy tails have none.
_MOST_CELLS = 0.2  # of a column
_SMALLEST_CODE = 9  # below which a value may be a probability or a flag that is rarely large
_COLUMNS_AT_ONCE = 256
_REMEDY = (
    " If that is a code for a missing value, make it NaN in a data frame, or an empty cell in a"
    " file, and it will be filled in."
)


@dataclass(frozen=True)
class FarRows:
    """Whether each row `is_far`, and a sentence that names an `example`.

    `were_reported` if they are so far out that the regression itself has warned of them.
    """

    is_far: Host
    example: str
    were_reported: bool

    def warn_of_spreading(self) -> None:
        if not self.were_reported:
            warn(
                self.example + " They decide the eraser, which spreads values of that size into the"
                " other rows. Drop those rows, or correct them." + _REMEDY
            )

    def left_out_of(self, data: Dataset) -> Dataset:
        """`data` without these rows, with a warning."""
        kept = np.setdiff1d(data.present(), np.flatnonzero(self.is_far))
        if 2 * len(kept) < len(data.present()):
            raise ValueError(
                self.example + " They would decide the sites' offsets, and their rows are too many"
                " to leave out." + _REMEDY
            )
        warn(
            self.example + " Those rows are left out of the fit, and what transform makes of them"
            " means nothing." + _REMEDY
        )
        return data.select(kept)


def find_far_rows(data: Dataset, eraser: Eraser, work: Workspace) -> FarRows | None:
    """The far rows, if any. X is read again only if the fit's variances suggest that there are."""
    assert eraser._variance is not None
    low, centre, high = np.quantile(data.rows.host(data.sample(work)), [0.25, 0.5, 0.75], axis=0)
    spread = np.sqrt(eraser._variance)
    suspects = np.flatnonzero((high > low) & (spread > _SUSPECT * (high - low)))
    present, is_far, example = data.present(), np.zeros(len(data), bool), ""
    were_reported = False
    for j, values in _columns(data, suspects, work):
        at = _beyond_a_gap(np.abs(values - centre[j]))
        at = at[(np.abs(values[at]) >= _SMALLEST_CODE) & ~_is_usual_for_its_class(data, at)]
        is_far[present[at]] = True
        if len(at) and not example:
            example = (
                f"{data.rows.layout.names[j]!r} is {values[at[0]]:.10g} at row"
                f" {data.rows.position(present[at[0]])}, where most rows are near {centre[j]:.3g}."
            )
            were_reported = bool(spread[j] > EXTREME * (high[j] - low[j]))
    if not example:
        return None
    count = (
        f"A few extreme values, in {is_far.sum():,} of the {len(present):,} rows, swamp the rest"
    )
    return FarRows(is_far, f"{count} of {data.rows.name}: {example}", were_reported)


def _columns(data: Dataset, columns: Host, work: Workspace) -> Iterator[tuple[int, Host]]:
    """Each of the `columns`, with its values in the rows that count."""
    width = data.rows.width
    at_once = int(np.clip(work.memory // (64 * (len(data) + width)), 1, _COLUMNS_AT_ONCE))
    for span in row_blocks(len(columns), at_once):
        picks = Affine.linear(1.0 * (np.arange(width)[:, None] == columns[span]))
        map = CentredColumns(np.zeros(width)).then(picks)
        with work.ops.job():
            values = host_outputs(map, data.rows, data.present(), work)
        yield from zip(columns[span].tolist(), values.T, strict=True)


def _beyond_a_gap(distances: Host) -> Host:
    """The positions, in order, of the few `distances` that are far larger than all the others."""
    largest = np.sort(distances)[::-1][: int(_MOST_CELLS * len(distances)) + 1]
    gaps = np.flatnonzero(largest[:-1] > _GAP * largest[1:])
    return np.flatnonzero(distances >= largest[gaps[-1]]) if len(gaps) else gaps


def _is_usual_for_its_class(data: Dataset, at: Host) -> Host:
    """For the far rows `at`, whether most of their site or class is far: that is its effect."""
    is_usual, present = np.zeros(len(at), bool), data.present()
    for labels in data.labels:
        for attribute, column in zip(labels.attributes, labels.columns, strict=True):
            if attribute.classes is not None:
                codes = column[present]
                far = np.bincount(codes[at], minlength=attribute.width)
                is_usual |= (2 * far > np.bincount(codes, minlength=attribute.width))[codes[at]]
    return is_usual
