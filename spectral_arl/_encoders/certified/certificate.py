"""A bound on what any adversary learns of S from a Z that takes finitely many values.

Let a be the total variation between Z's distributions in two groups. On n0 and n1 independent rows
that played no part in making Z, with probability 1 - delta,

    a <= (the total variation of the two histograms) + sqrt(ln(1 / delta) (1 / n0 + 1 / n1) / 2).

The set of values that attains a, and the pair of groups with the largest a, are both fixed before
the rows are drawn. So Hoeffding's inequality needs no correction for either. Certifying a discrete
representation is from FARE (Jovanovic et al., ICML 2023).
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from spectral_arl_backends import Host, adapter_named

from ... import _checks
from ..._base.adversaries import ANY
from ..._errors import warn
from ..._files.archive import Node
from ..._input.classes import are_bin_names, cross
from ..._input.columns import Column, frame_columns, host_array, listing, plain
from ..._input.dataset import check_aligned, constant_labels, read_groups
from ..._input.labels import Labels, read_labels
from ..._input.split import renumbered
from ..._workspace import Workspace

_WEAK = 0.3  # an advantage that allows an AUC above 0.75


@dataclass(frozen=True, repr=False)
class Certificate:
    """What any adversary can learn of S from one row's Z. Made by `certify`, and by `fit`.

    It holds for new rows from the same population, between any two groups of one attribute.

    Attributes
    ----------
    advantage : float
        From 0 to 1: a bound on the total variation between the distributions of Z in two groups.
    confidence : float
        The probability, over the draw of the rows, that the bound holds.
    counts : dict
        For each attribute, the number of rows in each of its groups, and in each class of `within`.
    levels : int
        The number of values that Z took on those rows.
    weakest : tuple of (str, str, str)
        The attribute, and the two of its groups, that set the bound.
    within : tuple of str
        Under equalized odds and equal opportunity, the classes of Y within each of which the bound
        and its limits hold. They do not then hold over all rows. Otherwise it is empty.
    """

    advantage: float
    confidence: float
    counts: dict[str, dict[str, int]] = field(hash=False)
    levels: int
    weakest: tuple[str, str, str]
    within: tuple[str, ...] = ()

    @property
    def auc(self) -> float:
        """The highest AUC with which any adversary tells two groups apart."""
        return 0.5 + self.advantage - self.advantage**2 / 2

    @property
    def accuracy(self) -> float:
        """The highest balanced accuracy with which any adversary tells two groups apart."""
        return (1 + self.advantage) / 2

    @property
    def parity_gap(self) -> float:
        """The largest difference between two groups in the rate of any decision made from Z."""
        return self.advantage

    def to_dict(self) -> dict[str, Any]:
        """The whole certificate as plain values.

        Returns
        -------
        dict
            With all the attributes, in a form that `json.dumps` accepts.
        """
        limits = {"auc": self.auc, "accuracy": self.accuracy, "parity_gap": self.parity_gap}
        return asdict(self) | {"weakest": list(self.weakest), "within": list(self.within)} | limits

    def __repr__(self) -> str:
        def up(bound: float) -> str:
            return f"{math.ceil(bound * 1000 - 1e-9) / 1000:.3f}"

        lines = [
            f"Certificate(advantage={up(self.advantage)}, confidence={self.confidence:g},"
            f" levels={self.levels})",
            "  From one row's Z, no adversary tells two groups apart with an AUC above"
            f" {up(self.auc)}",
            f"  or a balanced accuracy above {up(self.accuracy)}, and no decision has a parity gap"
            f" above {up(self.parity_gap)}.",
        ]
        if self.within:
            which = "each of the classes" if self.within[1:] else "the class"
            lines.insert(
                1, f"  Only within {which} {listing(self.within)} of Y, and not over all rows:"
            )
        if binned := [name for name, counts in self.counts.items() if are_bin_names(list(counts))]:
            lines.append(
                f"  The groups of {listing(binned)} are bins of a number. Nothing is promised"
                " within a bin,\n  or of any classes that the number estimates."
            )
        for attribute, counts in self.counts.items():
            shown = [f"{count:,} of {group!r}" for group, count in counts.items()]
            more = f", and {len(shown) - 12} more groups" * (len(shown) > 12)
            lines.append(f"  Held-out rows for {attribute}: {', '.join(shown[:12])}{more}")
        return "\n".join(lines)

    @classmethod
    def _read(cls, node: Node) -> "Certificate":
        counts, (attribute, first, second) = node.node("counts"), node.items("weakest", str)
        groups = {name: counts.node(name) for name in node.get("counts", dict)}
        return cls(
            _checks.number("advantage", node.get("advantage", float), 0, 1),
            _checks.share("confidence", node.get("confidence", float)),
            {name: {g: groups[name].get(g, int) for g in counts.raw(name)} for name in groups},
            node.get("levels", int),
            (attribute, first, second),
            node.items("within", str),
        )


class DoubtfulCertificate(Certificate):
    """That of a table's model in a file before version 4."""

    _CAVEAT = (
        "This certificate may be false: an older release let the held-out rows shape the table's"
        " categories and gaps. Run sa.certify on fresh rows, or fit again."
    )

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"caveat": self._CAVEAT}

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n  {self._CAVEAT}"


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
        only those bins are covered. Each attribute is covered alone, unless they are `Crossed`.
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
    over the units of (their share of one group + their share of the other)^2.
    """

    def __init__(
        self, name: str, classes: Host, codes: Host, rows: Host, units: Host | None
    ) -> None:
        from scipy.sparse import csr_array

        self.name, self.groups = name, classes.astype(str).tolist()
        self.rows, self.codes = rows, codes.astype("int64")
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

    def imbalance(self, levels: Host) -> float:
        """The largest distance between two groups, over about what chance would make it."""
        noise = 0.4 * np.sqrt(len(np.unique(levels)) * self.variance)
        return float(np.max(self.distances(levels) / np.where(noise > 0, noise, 1)))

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
            found += [Comparison(name + where, classes, codes, rows, units)] * (len(classes) > 1)
    return found


def make_certificate(found: Sequence[Comparison], levels: Host, confidence: float) -> Certificate:
    bounds = [c.distances(levels) + c.margins(confidence) for c in found]
    k = int(np.argmax([bound.max() for bound in bounds]))
    a, b = np.unravel_index(bounds[k].argmax(), bounds[k].shape)
    return Certificate(
        float(min(1.0, bounds[k].max())),
        confidence,
        {c.name: dict(zip(c.groups, c.counts.tolist(), strict=True)) for c in found},
        len(np.unique(levels)),
        (found[k].name, found[k].groups[a], found[k].groups[b]),
    )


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
            " or fewer levels, or merge small groups"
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
