"""A bound on what any adversary learns of S from a Z that takes finitely many values.

Let a be the total variation between Z's distributions in two groups. On n0 and n1 independent rows
that played no part in making Z, with probability 1 - delta,

    a <= (the total variation of the two histograms) + sqrt(ln(1 / delta) (1 / n0 + 1 / n1) / 2).

The set of values that attains a, and the pair of groups with the largest a, are both fixed before
the rows are drawn. So Hoeffding's inequality needs no correction for either. Certifying a discrete
representation is from FARE (Jovanovic et al., ICML 2023).

The same holds between the combinations of several attributes. Which of them have enough rows to be
compared depends on S alone, and the bound holds given S, so that choice needs no correction either.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from spectral_arl_backends import Host, adapter_named

from ... import _checks
from ..._base.adversaries import ANY
from ..._errors import warn
from ..._input.classes import cross, crossed_classes, joined_name
from ..._input.columns import Column, frame_columns, host_array, plain
from ..._input.dataset import check_aligned, constant_labels, read_groups
from ..._input.labels import Labels, read_labels
from ..._input.split import renumbered
from ..._workspace import Workspace
from .certificate import FEWEST_IN_COMBINATION, Certificate, CombinationBound, GroupBound

_WEAK = 0.3  # an advantage that allows an AUC above 0.75
_MOST_COMBINATIONS = 256  # that are compared, since the cost grows as the square of their number


def certify(Z: Any, S: Any, *, groups: Any = None, confidence: float = 0.95) -> Certificate:
    """Bound what any adversary can learn of S from one row's Z, whatever made Z.

    The rows must be fresh: they played no part in fitting or choosing the encoder. The bound is
    useful only if Z takes a few values. For a continuous Z it is 1.

    Parameters
    ----------
    Z : shape (n,) or (n, r)
        Numbers, or the names of categories. Two rows have one value only if they are exactly equal.
    S : shape (n,) or (n, attributes), or a dict of columns
        As in `fit`. A number is cut at its quartiles, or with ``nonlinear=True`` its octiles, and
        only those bins are covered. `advantage` covers each attribute alone, and `combinations`
        those of their combinations that have enough rows.
    groups : shape (n,), optional
        Which person, or other independent unit, each row is from. Without it, the rows themselves
        must be independent.
    confidence : float

    Returns
    -------
    Certificate
        The bound, as `advantage`, and the limits on AUC, accuracy and parity gaps that follow.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> round(certify(rng.integers(4, size=20_000), rng.random(20_000) < 0.5).advantage, 2)
    0.04
    """
    confidence, levels = _checks.share("confidence", confidence), level_numbers(Z)
    sensitive = read_labels(S, "S", len(levels), rows_name="Z")
    sensitive.check(sensitive=True)
    if not sensitive.varies(slice(None)):
        raise constant_labels("S", len(levels))
    check_aligned(Z=Z, S=S, groups=groups)
    units, work = read_groups(groups, len(levels), "Z"), Workspace.on(adapter_named("numpy"))
    found = comparisons(sensitive.binned(slice(None)), units, (), work)
    certificate = make_certificate(found, levels, confidence)
    warn_if_weak(certificate, len(levels), "fit with " + ANY)
    return certificate


def level_numbers(Z: Any) -> Host:
    """For each row of Z, a number from 0 that only equal rows share."""
    columns = frame_columns(Z)
    if columns is None:
        values = host_array(Z, "Z")
        if values.ndim not in (1, 2):
            raise ValueError(f"Z must be a vector or a matrix; got shape {values.shape}.")
        columns = [Column(None, column) for column in np.atleast_2d(values.T)]
    if not (columns and len(columns[0].values)):
        raise ValueError("Z has no rows or no columns. Give one row for each sample.")
    return cross([renumbered(plain(column.values, "Z")) for column in columns])[1]


class Comparison:
    """One attribute's groups, on some `rows` with these `codes`, and the error of each pair.

    `variance` is 1 / n0 + 1 / n1 for independent rows. Where rows belong together, it is the sum
    over the units of (their share of one group + their share of the other)^2. `where` names the
    class of Y that the rows are from, if the groups are compared within each class.
    """

    def __init__(
        self, attribute: str, where: str, classes: Host, codes: Host, rows: Host, units: Host | None
    ) -> None:
        from scipy.sparse import csr_array

        self.attribute, self.where, self.name = attribute, where, attribute + where
        self.classes, self.groups = classes, classes.astype(str).tolist()
        self.rows, self.codes, self.units = rows, codes.astype("int64"), units
        self.counts = np.bincount(self.codes, minlength=len(classes))
        own = np.arange(len(rows)) if units is None else units[rows]
        shape = (int(own.max(initial=0)) + 1, len(classes))
        shares = csr_array((1 / self.counts[self.codes], (own, self.codes)), shape)
        products = (shares.T @ shares).toarray()
        squares = np.where(self.counts > 0, np.diagonal(products), np.inf)
        self.variance = squares[:, None] + squares + 2 * products
        np.fill_diagonal(self.variance, 0)

    def margins(self, confidence: float) -> Host:
        return np.asarray(np.sqrt(-np.log1p(-confidence) * self.variance / 2))

    def histograms(self, levels: Host) -> Host:
        """Each group's share in each level, leaving out the levels that only one row has."""
        levels = levels[self.rows]
        shared = np.bincount(levels)[levels] > 1
        _, used = np.unique(levels[shared], return_inverse=True)
        counts = np.zeros((len(self.groups), used.max(initial=0) + 1))
        np.add.at(counts, (self.codes[shared], used), 1)
        return np.asarray(counts / np.maximum(self.counts, 1)[:, None])

    def distances(self, levels: Host) -> Host:
        """The total variation between the histograms of each pair of groups."""
        H = self.histograms(levels)
        found = np.array([1 - np.minimum(H[:, own > 0], own[own > 0]).sum(axis=1) for own in H])
        return np.asarray(found * (1 - np.eye(len(H))))

    def by_group(self, bounds: Host) -> Iterator[GroupBound]:
        """From the bound of each pair, those against the largest group."""
        k = int(self.counts.argmax())
        for j, rows in enumerate(self.counts.tolist()):
            if j != k:
                bound = float(min(1.0, bounds[j, k]))
                yield GroupBound(self.name, self.groups[j], self.groups[k], rows, bound)

    def imbalance(self, levels: Host) -> float:
        """The largest distance between two groups, over about what chance would make it."""
        noise = 0.4 * np.sqrt(len(np.unique(levels)) * self.variance)
        return float(np.max(self.distances(levels) / np.where(noise > 0, noise, 1)))

    def expected_distance(self, levels: Host, ratio: float) -> float:
        """That between the two largest groups, on `ratio` times as many new rows.

        Any imbalance on these rows counts only beyond chance, so that chance decides nothing.
        """
        a, b = np.argsort(self.counts)[-2:]
        shares = np.bincount(levels[self.rows]) / len(self.rows)
        chance = self.variance[a, b] / (2 * np.pi) * np.sum(np.sqrt(shares * (1 - shares))) ** 2
        excess = max(
            0, np.sum(np.abs(np.subtract(*self.histograms(levels)[[a, b]]))) ** 2 / 4 - 2 * chance
        )
        return float(np.sqrt(chance * (1 + 1 / ratio) + excess))

    def expected_bound(self, levels: Host, confidence: float, ratio: float) -> float:
        """The bound to expect on `ratio` times as many new rows, if these shaped the levels."""
        H, found = self.histograms(levels), []
        # The square of a mean absolute value.
        noise = 2 / np.pi * np.minimum(self.variance, 1) * (1 + 1 / ratio)
        for own, variance in zip(H, noise, strict=True):
            shares = (H + own) / 2
            found.append(
                np.sqrt((H - own) ** 2 + variance[:, None] * shares * (1 - shares)).sum(axis=1) / 2
            )
        pairs = max(1, math.comb(np.count_nonzero(self.counts < 2 * self.counts.min() + 1), 2))
        worst_of_many = 0.35 * np.sqrt(2 * np.log(pairs) * noise)
        return float(min(1, np.max(found + worst_of_many + self.margins(confidence) / ratio**0.5)))


def comparisons(
    S: Labels,
    units: Host | None,
    strata: Sequence[str],
    work: Workspace,
    only_present: bool = False,
) -> list[Comparison]:
    """One for each attribute that has groups, in each class of Y that `strata` names, if any.

    With `only_present`, a group that has no rows there is left out.
    """
    parts = [(f", where Y is {y}", np.flatnonzero(S.strata == k)) for k, y in enumerate(strata)]
    parts, sizes = parts or [("", np.arange(len(S.columns[0])))], [a.width for a in S.attributes]
    need = 8 * (2 * len(parts) * sum(size**2 for size in sizes) + 5 * max(sizes) ** 2)
    work.check_memory(
        need, f"Comparing each pair of {max(sizes):,} groups", "Give S fewer classes."
    )
    names, found = [attribute.key or attribute.label for attribute in S.attributes], []
    for name, attribute, column in zip(names, S.attributes, S.columns, strict=True):
        name = name if names.count(name) == 1 else attribute.label
        for where, rows in parts:
            classes, codes = np.asarray(attribute.classes), column[rows]
            if only_present:
                classes, codes = classes[np.unique(codes)], renumbered(codes)
            if len(classes) > 1:
                found.append(Comparison(name, where, classes, codes, rows, units))
    return found


def make_certificate(
    found: Sequence[Comparison], levels: Host, confidence: float, tried: int = 1
) -> Certificate:
    """Bound each attribute alone, and then their combinations, from each row's level of Z.

    If these same rows choose one of `tried` encoders, the order of that search protects only the
    bound that it tests. So the bound of the combinations is made to hold for all of them at once.
    """
    bounds = [c.distances(levels) + c.margins(confidence) for c in found]
    advantage, weakest = _largest(found, bounds)
    return Certificate(
        advantage,
        confidence,
        _counts(found),
        len(np.unique(levels)),
        weakest,
        by_group=tuple(b for c, own in zip(found, bounds, strict=True) for b in c.by_group(own)),
        combinations=_combination_bound(found, levels, 1 - (1 - confidence) / tried),
    )


def _largest(
    found: Sequence[Comparison], bounds: Sequence[Host]
) -> tuple[float, tuple[str, str, str]]:
    """The largest of the pairs' bounds, with the attribute and the two groups that set it."""
    k = int(np.argmax([bound.max() for bound in bounds]))
    a, b = np.unravel_index(bounds[k].argmax(), bounds[k].shape)
    return float(min(1.0, bounds[k].max())), (found[k].name, found[k].groups[a], found[k].groups[b])


def _counts(found: Sequence[Comparison]) -> dict[str, dict[str, int]]:
    return {c.name: dict(zip(c.groups, c.counts.tolist(), strict=True)) for c in found}


def _combination_bound(
    found: Sequence[Comparison], levels: Host, confidence: float
) -> CombinationBound | None:
    """The bound between the combinations of all the attributes, or None if there is only one."""
    by_class: dict[str, list[Comparison]] = {}
    for comparison in found:
        by_class.setdefault(comparison.where, []).append(comparison)
    if len(by_class) == len(found):
        return None
    combined = [c for c in map(_combined, by_class.values()) if c is not None]
    if not combined:
        return CombinationBound(
            reason=f"no two of them have {FEWEST_IN_COMBINATION} independent held-out rows each"
        )
    bounds = [c.distances(levels) + c.margins(confidence) for c in combined]
    advantage, weakest = _largest(combined, bounds)
    share = sum(len(c.rows) for c in combined) / sum(len(c[0].rows) for c in by_class.values())
    return CombinationBound(advantage, share, _counts(combined), weakest)


def _combined(parts: Sequence[Comparison]) -> Comparison | None:
    """Compare those combinations of `parts`, which share their rows, that have enough rows."""
    rows, units = parts[0].rows, parts[0].units
    kept, codes = _common_combinations([part.codes for part in parts])
    sizes: Host = np.bincount(codes)
    if units is not None:
        # These are the numbers of independent rows that would be as precise.
        examples, cells = cross([codes, units[rows[kept]]])
        sizes = sizes**2 / np.bincount(codes[examples], np.bincount(cells) ** 2)
    largest = np.argsort(-sizes, kind="stable")[:_MOST_COMBINATIONS]
    covered = largest[sizes[largest] >= FEWEST_IN_COMBINATION]
    if len(covered) < 2:
        return None
    kept = kept[np.isin(codes, covered)]
    names, codes = crossed_classes([p.classes for p in parts], [p.codes[kept] for p in parts])
    attribute = joined_name(part.attribute for part in parts)
    return Comparison(attribute, parts[0].where, names, codes, rows[kept], units)


def _common_combinations(columns: Sequence[Host]) -> tuple[Host, Host]:
    """The positions of the rows whose combination is common enough, and its number for each.

    A rare combination only gets rarer with each further column, so its rows are dropped at once.
    """
    kept, codes = np.arange(len(columns[0])), np.zeros(len(columns[0]), "int64")
    for column in columns:
        codes = cross([codes, column[kept]])[1]
        common = np.bincount(codes)[codes] >= FEWEST_IN_COMBINATION
        kept, codes = kept[common], codes[common]
    return kept, np.unique(codes, return_inverse=True)[1]


def warn_if_weak(certificate: Certificate, rows: int, for_fewer_levels: str) -> None:
    if certificate.advantage <= _WEAK:
        return
    attribute, *pair = certificate.weakest
    fewest, group = min((certificate.counts[attribute][name], name) for name in pair)
    if fewest >= 10 and certificate.levels > max(20, rows / 20):
        cause = f"Z takes {certificate.levels:,} values on {rows:,} rows: " + for_fewer_levels
    elif (
        fewest < 100
        or fewest * certificate.advantage**2 < 4 * (1 + certificate.levels**0.5) ** 2 / 3
    ):
        cause = (
            f"For {attribute}, the group {group!r} has only {fewest:,} held-out rows: use more rows"
            " or fewer levels, or merge small groups. The certificate's by_group has the others'"
            " bounds"
        )
    else:
        cause = (
            f"For {attribute}, Z differs between {pair[0]!r} and {pair[1]!r}, or their rows come"
            " from few independent units"
        )
    warn(
        f"The certificate is too weak to mean much: an advantage of {certificate.advantage:.2f}"
        f" allows an AUC of {certificate.auc:.2f}. " + cause + "."
    )
