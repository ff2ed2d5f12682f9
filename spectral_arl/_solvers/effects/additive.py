"""Additive regression on the codes of variables, or of pairs of them, by backfitting.

A variable's effect has two parts: a random walk along its ranks, and an independent value at each
knot. The variance of each part is the one with the largest marginal likelihood, or *evidence*. So
an effect is smooth where the variable is a quantity, free where it is a category, and zero where it
is noise, and nobody has to say which.

Here a row's *code* is the number of its nearest knot, and `worth` is the share of an independent
row that each row counts as, which is below 1 where rows are weighted or grouped.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

from ..means import GROUP
from .maps import Lookup
from .sample import LabelAxes

_SWEEPS = 4  # passes of backfitting over all the variables
_PAIR_SWEEPS = 2  # passes over all the pairs
_CHOOSING_SWEEPS = (0, 2)  # the passes in which the variances of the two parts are chosen
_VARIANCES = (0.0, *10.0 ** np.arange(-4, 5))  # that a part may have, over the noise's variance
_PAIR_VARIANCES = (0.003, 0.03, 0.3)  # the shorter grid on which pairs are compared

MOST_PAIRS = 10
_PAIRED_VARIABLES = 32  # pairs are looked for among so many variables with the largest effects
_SEARCH_ENTRIES = 5_000_000  # rows times pairs, in that search
_FEWEST_SEARCH_ROWS = 40_000
_CLEAR_EVIDENCE = 15.0  # twice the log of the likelihood ratio that a pair must have
_PAIR_ENTRIES = 2**17  # the most numbers in the table of one pair


@dataclass(frozen=True)
class Term:
    """One term of the additive model: a variable, or a pair of variables, in some rows.

    `codes` and `weights` have an entry for each row, and `counts` has the total weight at each
    code.

    For an ordered term, `links` has the precision of a random walk of variance 1 between each code
    and the next. For an unordered term it is None, and the count is 0 at a code of under `GROUP`
    rows. Such a code gets no effect, because that would show those few rows' labels.
    """

    codes: Host
    weights: Host | None
    counts: Host
    links: Host | None

    @classmethod
    def of(cls, codes: Host, size: int, weights: Host | None, ordered: bool) -> "Term":
        """Build the term of rows that have these `codes`, which run from 0 to `size` - 1."""
        rows = np.bincount(codes, minlength=size)
        counts = rows.astype(float) if weights is None else np.bincount(codes, weights, size)
        if not ordered:
            return cls(codes, weights, counts * (rows >= GROUP), None)
        # Half of a step is in proportion to the rows that it passes, and half is the same for all.
        steps = (counts[1:] + counts[:-1]) / (4 * counts.sum()) + 0.5 / size
        return cls(codes, weights, counts, 1 / steps)

    def sums(self, residuals: Host) -> Host:
        """Sum the weighted `residuals`, of shape (labels, rows), into shape (codes, labels)."""
        size = len(self.counts)
        if self.weights is not None:
            residuals = residuals * self.weights
        sums = np.stack([np.bincount(self.codes, own, size) for own in residuals], axis=1)
        return np.asarray(sums * (self.counts > 0)[:, None])


def posterior(
    counts: Host, sums: Host, links: Host | None, walk: float, free: float
) -> tuple[Host, float]:
    """Return a term's posterior mean effects, and twice the log of their evidence against none.

    The rows at code c are its effect plus noise of variance 1, and have these `counts` and `sums`.
    The effect is a random walk of variance `walk`, tied to 0 at both ends by that same variance,
    plus independent values of variance `free`. The walk's precision is tridiagonal, so the cost is
    in step with the codes.
    """
    from scipy.linalg.lapack import dptsv

    damping = 1 / (1 + free * counts)
    precisions = counts * damping
    pulls = sums * damping[:, None]
    effects = free * pulls
    log_determinant = -float(np.log(damping).sum())
    if links is not None and walk:
        ties = np.concatenate([[1.0], links, [1.0]]) / walk
        pivots, _, smooth, _ = dptsv(precisions + ties[:-1] + ties[1:], -ties[1:-1], pulls)
        effects = effects + damping[:, None] * smooth
        log_determinant += np.log(pivots).sum() - np.log(ties).sum() - np.log(np.sum(1 / ties))
    return effects, float(np.sum(effects * sums) - sums.shape[1] * log_determinant)


def _likeliest_variances(counts: Host, sums: Host, links: Host | None) -> tuple[float, float]:
    """Find the `walk` and `free` of `posterior` that have the most evidence, one at a time."""

    def evidence(variances: tuple[float, float]) -> float:
        return posterior(counts, sums, links, *variances)[1]

    walk, free = max(((0.0, size) for size in _VARIANCES), key=evidence)
    if links is not None:
        walk, free = max(((size, free / 10) for size in _VARIANCES), key=evidence)
        walk, free = max(((walk, size) for size in _VARIANCES), key=evidence)
        walk, free = max(((walk * step, free) for step in (1, 0.1, 0.3, 3)), key=evidence)
    return max(((walk, free * step) for step in (1, 0.3, 3)), key=evidence)


def backfit(
    terms: Sequence[Term], labels: Host, axes: LabelAxes, worth: float, sweeps: int = _SWEEPS
) -> list[Host]:
    """Fit the centred `labels`, and return each term's effects, of shape (codes, labels).

    Each term in turn is fitted to what the others leave. Those with few codes go first, so that
    what a coarse variable can explain is not spread over the codes of a fine one.
    """
    residuals = np.array(labels.T, order="C")
    effects = [np.zeros((len(term.counts), len(residuals))) for term in terms]
    variances: dict[tuple[int, int], tuple[float, float]] = {}
    order = np.argsort([len(term.counts) for term in terms], kind="stable").tolist()
    for sweep, j in itertools.product(range(sweeps), order):
        term = terms[j]
        if j == order[0]:  # a sweep begins
            noise = _root_mean_squares(residuals, term.weights)
        sums = term.sums(residuals) + term.counts[:, None] * effects[j]
        counts = worth * term.counts
        sums = worth * sums / noise
        found = np.zeros_like(sums)
        for k, side in enumerate(axes.sides):
            if sweep in _CHOOSING_SWEEPS:
                variances[j, k] = _likeliest_variances(counts, sums[:, side], term.links)
            found[:, side] = posterior(counts, sums[:, side], term.links, *variances[j, k])[0]
        found *= noise
        for own, change in zip(residuals, (found - effects[j]).T, strict=True):
            if change.any():
                own -= np.ascontiguousarray(change).take(term.codes)
        effects[j] = found
    return effects


def _root_mean_squares(residuals: Host, weights: Host | None) -> Host:
    """Return the root mean square of each row of `residuals`, kept above 0 for a perfect fit."""
    if weights is None:
        squares = np.einsum("ij,ij->i", residuals, residuals) / residuals.shape[1]
    else:
        squares = residuals**2 @ weights / weights.sum()
    return np.asarray(np.sqrt(squares) + 1e-8)


def most_pair_cells(rows: int, labels: int) -> int:
    """Return the most pairs of knots that two variables may have, if they get a joint effect."""
    return min(rows // GROUP, _PAIR_ENTRIES // labels)


def pair_effects(
    terms: Sequence[Term], strengths: Host, residuals: Host, axes: LabelAxes, worth: float
) -> Lookup | None:
    """Fit joint effects to the pairs of variables that clearly explain some of the `residuals`.

    Such effects hold what no smooth kernel can, such as that of one day of one month. `strengths`
    says how much each variable matters by itself. The result is None if no pair is clear.
    """
    sizes = np.array([len(term.counts) for term in terms])
    strongest = np.sort(np.argsort(-strengths, kind="stable")[:_PAIRED_VARIABLES]).tolist()
    most = most_pair_cells(*residuals.shape)
    pairs = [(a, b) for a, b in itertools.combinations(strongest, 2) if sizes[a] * sizes[b] <= most]
    if not pairs:
        return None
    weights = terms[0].weights

    def joint(a: int, b: int, rows: slice) -> Term:
        codes = terms[a].codes[rows] * sizes[b] + terms[b].codes[rows]
        return Term.of(
            codes, sizes[a] * sizes[b], None if weights is None else weights[rows], False
        )

    searched = slice(max(_FEWEST_SEARCH_ROWS, _SEARCH_ENTRIES // len(pairs)))
    leading = axes.leading(4, 1)
    scaled = np.array(residuals[searched, leading].T, order="C")
    scaled /= _root_mean_squares(scaled, None if weights is None else weights[searched])[:, None]
    evidence = np.array(
        [
            _pair_evidence(joint(a, b, searched), scaled, worth) @ axes.importance[leading]
            for a, b in pairs
        ]
    )
    best = np.argsort(-evidence, kind="stable")[:MOST_PAIRS]
    chosen = [pairs[k] for k in best if evidence[k] > _CLEAR_EVIDENCE]
    if not chosen:
        return None
    joints = [joint(a, b, slice(None)) for a, b in chosen]
    effects = backfit(joints, residuals, axes, worth, _PAIR_SWEEPS)
    return Lookup(sizes, np.array(chosen), np.vstack(effects))


def _pair_evidence(term: Term, residuals: Host, worth: float) -> Host:
    """Approximate the most evidence that `posterior` would find in each row of `residuals`."""
    seen = np.flatnonzero(term.counts)
    squares = (worth * term.sums(residuals)[seen]) ** 2
    free = np.array(_PAIR_VARIANCES)[:, None]
    spread = 1 + free * worth * term.counts[seen]
    found = free / spread @ squares - np.log(spread).sum(axis=1, keepdims=True)
    return np.asarray(np.maximum(found.max(axis=0), 0))
