"""A bound on what any adversary learns of S from a Z that takes finitely many values.

Let a be the total variation between Z's distributions in two groups. On n0 and n1 independent rows
that played no part in making Z, with probability 1 - delta,

    a <= (the total variation of the two histograms) + sqrt(ln(1 / delta) (1 / n0 + 1 / n1) / 2).

The set of values that attains a, and the pair of groups with the largest a, are both fixed before
the rows are drawn. So Hoeffding's inequality needs no correction for either. Certifying a discrete
representation is from FARE (Jovanovic et al., ICML 2023).

The same holds among the large groups alone, and between the combinations of several attributes.
Which of them have enough rows to be compared depends on S and the units alone, and the bound holds
given those, so that choice needs no correction either.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from spectral_arl_backends import Host, adapter_named

from ..._base.adversaries import ANY
from ..._core import checks
from ..._core.errors import InvalidValueError, warn
from ..._core.workspace import Workspace
from ..._data.classes import cross, crossed_classes, joined_name
from ..._data.column import Column
from ..._data.criteria import constant_labels
from ..._data.group_names import WHERE
from ..._data.labels import Labels
from ..._data.split import renumbered
from ..._data.values import host_array, plain
from ..._input.alignment import check_aligned
from ..._input.datasets import read_groups
from ..._input.forms import frame_columns
from ..._input.labels import read_labels
from .certificate import (
    FEWEST_COVERED,
    Certificate,
    CombinationBound,
    GroupBound,
    LargeGroupBound,
    quoted_groups,
    rounded_up,
)
from .comparison import Comparison

_WEAK = 0.3  # an advantage that allows an AUC above 0.75
_MOST_COMBINATIONS = 256  # that are compared, since the cost grows as the square of their number
_BYTES_FOR_A_GROUP = 500  # for its name, its count and its bound

# A group is large from this share of the independent rows, so that more rows tighten the bound and
# do not just admit smaller groups. With `_ALWAYS_LARGE` rows its own error adds under 0.04.
_LARGE_SHARE, _ALWAYS_LARGE = 0.01, 1000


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
        The probability, over the draw of the rows, that the bound holds.

    Returns
    -------
    Certificate
        The bound, as `advantage`, and the limits on AUC, accuracy and parity gaps that follow.
        If some groups are small, `large_groups` has the bound between the others.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> round(certify(rng.integers(4, size=20_000), rng.random(20_000) < 0.5).advantage, 2)
    0.04
    """
    confidence = checks.share("confidence", confidence)
    levels = level_numbers(Z)
    sensitive = read_labels(S, "S", len(levels), rows_name="Z")
    sensitive.check(sensitive=True)
    if not sensitive.varies(slice(None)):
        raise constant_labels("S", len(levels))
    check_aligned(Z=Z, S=S, groups=groups)
    units = read_groups(groups, len(levels), "Z")
    work = Workspace.on(adapter_named("numpy"))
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
            raise InvalidValueError(f"Z must be a vector or a matrix; got shape {values.shape}.")
        columns = [Column(None, column) for column in np.atleast_2d(values.T)]
    if not (columns and len(columns[0].values)):
        raise InvalidValueError("Z has no rows or no columns. Give one row for each sample.")
    return cross([renumbered(plain(column.values, "Z")) for column in columns])[1]


def comparisons(
    S: Labels,
    units: Host | None,
    strata: Sequence[str],
    work: Workspace,
    only_present: bool = False,
) -> list[Comparison]:
    """A `Comparison` for each attribute of S that has at least two groups.

    If `strata` names classes of Y, there is one for each attribute within each of those classes.
    With `only_present`, a group that has no rows there is left out.
    """
    if strata:
        parts = [(f"{WHERE}{y}", np.flatnonzero(S.strata == k)) for k, y in enumerate(strata)]
    else:
        parts = [("", np.arange(len(S.columns[0])))]
    sizes = [attribute.width for attribute in S.attributes]
    need = _BYTES_FOR_A_GROUP * len(parts) * sum(sizes)
    work.check_memory(need, f"Comparing {max(sizes):,} groups", "Give S fewer classes.")
    names = [attribute.key or attribute.label for attribute in S.attributes]
    found = []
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
    """Bound each attribute alone, its large groups, and the combinations, from each row's level.

    If these same rows choose one of `tried` encoders, the order of that search protects only the
    bound that it tests. So the bound of the combinations is made to hold for all of them at once,
    and the large groups get none: that search has already bounded every group as tightly as asked.
    """
    advantage, weakest = _largest(found, levels, confidence)
    return Certificate(
        advantage,
        confidence,
        _counts(found),
        len(np.unique(levels)),
        weakest,
        by_group=tuple(b for c in found for b in _against_largest(c, levels, confidence)),
        combinations=_combination_bound(found, levels, 1 - (1 - confidence) / tried),
        large_groups=_large_group_bound(found, levels, confidence) if tried == 1 else None,
    )


def _largest(
    found: Sequence[Comparison], levels: Host, confidence: float
) -> tuple[float, tuple[str, str, str]]:
    """The largest of the pairs' bounds, with the attribute and the two groups that set it."""
    pairs = [(c.name, *c.weakest_pair(levels, confidence)) for c in found]
    name, bound, first, second = max(pairs, key=lambda pair: pair[1])
    return min(1.0, bound), (name, first, second)


def _against_largest(found: Comparison, levels: Host, confidence: float) -> Iterator[GroupBound]:
    """The bound between each group and the largest of its attribute."""
    k = int(found.counts.argmax())
    bounds = np.minimum(found.bounds(found.histograms(levels), k, confidence), 1).tolist()
    for j, rows in enumerate(found.counts.tolist()):
        if j != k:
            yield GroupBound(found.name, found.groups[j], found.groups[k], rows, bounds[j])


def _large_group_bound(
    found: Sequence[Comparison], levels: Host, confidence: float
) -> LargeGroupBound | None:
    """The bound between the large groups alone.

    It is None if every group is large, or if no attribute has two that are.
    """
    units = found[0].units
    independent = len(levels) if units is None else len(np.unique(units))
    fewest = int(np.clip(_LARGE_SHARE * independent, FEWEST_COVERED, _ALWAYS_LARGE))
    covered, uncovered = [], {}
    for comparison in found:
        is_large = comparison.sizes >= fewest
        if is_large.sum() < 2:  # one large group has none to be compared with
            is_large[:] = False
        else:
            covered.append(comparison.among(is_large))
        if small := np.flatnonzero(~is_large).tolist():
            uncovered[comparison.name] = {
                comparison.groups[j]: int(comparison.counts[j]) for j in small
            }
    if not (covered and uncovered):
        return None
    advantage, weakest = _largest(covered, levels, confidence)
    return LargeGroupBound(advantage, fewest, weakest, uncovered)


def _counts(found: Sequence[Comparison]) -> dict[str, dict[str, int]]:
    """The number of rows in each group of each comparison, by their names."""
    return {c.name: dict(zip(c.groups, c.counts.tolist(), strict=True)) for c in found}


def _combination_bound(
    found: Sequence[Comparison], levels: Host, confidence: float
) -> CombinationBound | None:
    """The bound between the combinations of all the attributes, or None for one attribute."""
    by_class: dict[str, list[Comparison]] = {}
    for comparison in found:
        by_class.setdefault(comparison.where, []).append(comparison)
    if len(by_class) == len(found):
        return None
    combined = [c for c in map(_combined, by_class.values()) if c is not None]
    if not combined:
        return CombinationBound(
            reason=f"no two of them have {FEWEST_COVERED} independent held-out rows each"
        )
    advantage, weakest = _largest(combined, levels, confidence)
    share = sum(len(c.rows) for c in combined) / sum(len(c[0].rows) for c in by_class.values())
    return CombinationBound(advantage, share, _counts(combined), weakest)


def _combined(parts: Sequence[Comparison]) -> Comparison | None:
    """The comparison of the combinations of the attributes in `parts`, which share their rows.

    Only combinations with enough independent rows take part. It is None if under two have.
    """
    rows, units = parts[0].rows, parts[0].units
    kept, codes = _common_combinations([part.codes for part in parts])
    sizes: Host = np.bincount(codes)
    if units is not None:
        # These are the numbers of independent rows that would be as precise.
        examples, cells = cross([codes, units[rows[kept]]])
        sizes = sizes**2 / np.bincount(codes[examples], np.bincount(cells) ** 2)
    largest = np.argsort(-sizes, kind="stable")[:_MOST_COMBINATIONS]
    covered = largest[sizes[largest] >= FEWEST_COVERED]
    if len(covered) < 2:
        return None
    kept = kept[np.isin(codes, covered)]
    names, codes = crossed_classes([p.classes for p in parts], [p.codes[kept] for p in parts])
    attribute = joined_name(part.attribute for part in parts)
    return Comparison(attribute, parts[0].where, names, codes, rows[kept], units)


def _common_combinations(columns: Sequence[Host]) -> tuple[Host, Host]:
    """The positions of the rows whose combination of `columns` is common, and its code for each.

    A rare combination only gets rarer with each further column, so its rows are dropped at once.
    """
    kept, codes = np.arange(len(columns[0])), np.zeros(len(columns[0]), "int64")
    for column in columns:
        codes = cross([codes, column[kept]])[1]
        common = np.bincount(codes)[codes] >= FEWEST_COVERED
        kept, codes = kept[common], codes[common]
    return kept, np.unique(codes, return_inverse=True)[1]


def warn_if_weak(certificate: Certificate, rows: int, for_fewer_levels: str) -> None:
    """Warn if the certificate allows a plain leak, with the large groups' bound and the cause.

    `for_fewer_levels` is the advice to give if Z takes too many values for so many `rows`.
    """
    if certificate.advantage <= _WEAK:
        return
    opening = "The certificate is too weak to mean much:"
    if large := certificate.large_groups:
        opening = "The certificate is too weak to mean much."
        if large.advantage <= _WEAK:
            opening = "The certificate is too weak only where groups are small."
        opening += (
            f" Between the groups with at least {large.fewest_rows:,} independent held-out rows,"
            f" the bound is {rounded_up(large.advantage)}. Over all groups,"
        )
    warn(
        f"{opening} an advantage of {certificate.advantage:.2f} allows an AUC of"
        f" {certificate.auc:.2f}. " + _why_weak(certificate, rows, for_fewer_levels) + "."
    )


def _why_weak(certificate: Certificate, rows: int, for_fewer_levels: str) -> str:
    """The likeliest cause of a weak bound: many levels, a small group, or a real difference."""
    attribute, *pair = certificate.weakest
    fewest, group = min((certificate.counts[attribute][name], name) for name in pair)
    first, second, smaller = quoted_groups(attribute, [*pair, group], certificate.counts)
    if fewest >= 10 and certificate.levels > max(20, rows / 20):
        return f"Z takes {certificate.levels:,} values on {rows:,} rows: " + for_fewer_levels
    is_noise = fewest * certificate.advantage**2 < 4 * (1 + certificate.levels**0.5) ** 2 / 3
    if fewest < FEWEST_COVERED or is_noise:
        return (
            f"For {attribute}, the group {smaller} has only {fewest:,} held-out rows: use more"
            " rows or fewer levels, or merge small groups. The certificate's by_group has the"
            " others' bounds"
        )
    return (
        f"For {attribute}, Z differs between {first} and {second}, or their rows"
        " come from few independent units"
    )
