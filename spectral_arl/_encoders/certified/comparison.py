"""The groups of one attribute, compared in pairs.

There can be thousands of groups, so no matrix of all the pairs is made. Each method that needs them
all compares one group at a time with the others.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from spectral_arl_backends import Host


class Histograms:
    """Each group's share in each level of Z, leaving out the levels that only one row has."""

    def __init__(self, codes: Host, levels: Host, counts: Host) -> None:
        from scipy.sparse import csr_array

        shared = np.bincount(levels)[levels] > 1
        _, used = np.unique(levels[shared], return_inverse=True)
        shape = (len(counts), used.max(initial=0) + 1)
        self.shares = csr_array((np.ones(len(used)), (codes[shared], used)), shape)
        self.shares.data /= np.repeat(counts, np.diff(self.shares.indptr))
        self._by_level = self.shares.T.tocsr()

    def distances(self, group: int) -> Host:
        """The total variation between the histogram of `group` and that of each group."""
        levels, own = _entries(self.shares, group)
        others = self._by_level[levels]
        common = np.minimum(others.data, np.repeat(own, np.diff(others.indptr)))
        found = 1.0 - np.bincount(others.indices, common, self.shares.shape[0])
        found[group] = 0
        return np.asarray(found)


def _entries(matrix: Any, row: int) -> tuple[Host, Host]:
    """The columns and the values of the entries in one row of a CSR matrix."""
    span = slice(matrix.indptr[row], matrix.indptr[row + 1])
    return matrix.indices[span], matrix.data[span]


def _margin(variance: Any, confidence: float) -> Any:
    """What Hoeffding's inequality adds to the distance between two groups, given `variance`."""
    return np.sqrt(-np.log1p(-confidence) * variance / 2)


class Comparison:
    """The groups of one attribute on some rows, with the sampling error of each pair.

    `rows` has positions in the data, and `codes` each of those rows' group among the `classes`.
    `units` numbers the person, or other independent unit, of every row of the data, and is None if
    the rows are independent.

    `where` names the class of Y that the rows are from, if the groups are compared within each
    class. `sizes` has, for each group, the number of independent rows that would be as precise.
    """

    def __init__(
        self, attribute: str, where: str, classes: Host, codes: Host, rows: Host, units: Host | None
    ) -> None:
        from scipy.sparse import csr_array

        self.attribute = attribute
        self.where = where
        self.name = attribute + where
        self.classes = classes
        self.groups = classes.astype(str).tolist()
        self.rows = rows
        self.codes = codes.astype("int64")
        self.units = units
        self.counts = np.bincount(self.codes, minlength=len(classes))
        self.sizes: Host = self.counts.astype("float64")
        if units is not None:
            shape = (len(classes), int(units[rows].max(initial=0)) + 1)
            self._by_group = csr_array((np.ones(len(rows)), (self.codes, units[rows])), shape)
            self._by_unit = self._by_group.T.tocsr()
            self.sizes = self.sizes**2 / np.maximum(self._by_group.power(2).sum(axis=1), 1)
        with np.errstate(divide="ignore"):
            self._own_variances = 1 / self.sizes

    def among(self, kept: Host) -> "Comparison":
        """The comparison of only those groups that the mask `kept` marks."""
        inside = kept[self.codes]
        codes = (np.cumsum(kept) - 1)[self.codes[inside]]
        return Comparison(
            self.attribute, self.where, self.classes[kept], codes, self.rows[inside], self.units
        )

    def variances(self, group: int) -> Host:
        """The variance of `group` paired with each group, in the sense of Hoeffding's inequality.

        It is 1 / n0 + 1 / n1 for independent rows. Where rows belong together, it is the sum over
        the units of (their share of one group + their share of the other)^2.
        """
        found = self._own_variances[group] + self._own_variances
        if self.units is not None:
            units, own = _entries(self._by_group, group)
            products = self._by_unit[units].T @ own
            found += 2 * products / np.maximum(self.counts[group] * self.counts, 1)
        found[group] = 0
        return np.asarray(found)

    @cached_property
    def largest_variance(self) -> float:
        """The largest variance of any pair of groups."""
        return max(float(self.variances(group).max()) for group in range(len(self.groups)))

    def largest_margin(self, confidence: float) -> float:
        """The most that sampling error adds to the bound of any pair of groups."""
        return float(_margin(self.largest_variance, confidence))

    def histograms(self, levels: Host) -> Histograms:
        """The groups' histograms of `levels`, which has an entry for every row of the data."""
        return Histograms(self.codes, levels[self.rows], self.counts)

    def bounds(self, histograms: Histograms, group: int, confidence: float) -> Host:
        """The bound between `group` and each group. Above 1, it says no more than 1 does."""
        return np.asarray(histograms.distances(group) + _margin(self.variances(group), confidence))

    def weakest_pair(self, levels: Host, confidence: float) -> tuple[float, str, str]:
        """The largest bound of any pair, or the first to reach 1, with the pair's two groups."""
        histograms = self.histograms(levels)
        largest = -1.0
        pair = [0, 0]
        for group in np.argsort(self.sizes, kind="stable").tolist():
            bounds = self.bounds(histograms, group, confidence)
            if bounds.max() > largest:
                largest = float(bounds.max())
                pair = sorted([group, int(bounds.argmax())])
            if largest >= 1:
                break
        return largest, self.groups[pair[0]], self.groups[pair[1]]

    def imbalance(self, levels: Host) -> float:
        """The largest distance between two groups, as a multiple of what chance would give."""
        histograms = self.histograms(levels)
        count = len(np.unique(levels))
        largest = 0.0
        for group in range(len(self.groups)):
            noise = 0.4 * np.sqrt(count * self.variances(group))
            ratios = histograms.distances(group) / np.where(noise > 0, noise, 1)
            largest = max(largest, float(ratios.max()))
        return largest

    def expected_distance(self, levels: Host, ratio: float) -> float:
        """The distance to expect between the two largest groups, on `ratio` times as many new rows.

        Any imbalance on these rows counts only beyond chance, so that chance decides nothing.
        """
        a, b = np.argsort(self.counts)[-2:]
        shares = np.bincount(levels[self.rows]) / len(self.rows)
        chance = self.variances(a)[b] / (2 * np.pi) * np.sum(np.sqrt(shares * (1 - shares))) ** 2
        first, second = self.histograms(levels).shares[[a, b]].toarray()
        excess = max(0, np.sum(np.abs(first - second)) ** 2 / 4 - 2 * chance)
        return float(np.sqrt(chance * (1 + 1 / ratio) + excess))

    def expected_bound(self, levels: Host, confidence: float, ratio: float) -> float:
        """The bound to expect on `ratio` times as many new rows, if these shaped the levels."""
        H = self.histograms(levels).shares.toarray()
        largest = 0.0
        # The pairs of about the smallest size are the ones that can give the worst bound.
        pairs = max(1, math.comb(np.count_nonzero(self.counts < 2 * self.counts.min() + 1), 2))
        for group, own in enumerate(H):
            variances = self.variances(group)
            shares = (H + own) / 2
            # For normal noise, 2 / pi times the variance is the square of the mean absolute value.
            noise = 2 / np.pi * np.minimum(variances, 1) * (1 + 1 / ratio)
            squares = (H - own) ** 2 + noise[:, None] * shares * (1 - shares)
            worst_of_many = 0.35 * np.sqrt(2 * np.log(pairs) * noise)
            margins = _margin(variances, confidence) / ratio**0.5
            bounds = np.sqrt(squares).sum(axis=1) / 2 + worst_of_many + margins
            largest = max(largest, float(bounds.max()))
            if largest >= 1:
                return 1.0
        return largest
