"""The paper: from one ridge regression to the optimal encoder for any trade-off.

Sadeghi, Yu and Boddeti, "On the Global Optima of Kernelized Adversarial Representation Learning".
Everything here is small algebra on the host, in the at most p + q dimensions of the labels
T = [Y S]. The steps are those of docs/mathematics.md:

1. A solver regresses the whitened T on the features. Its fitted values F give a `Regression`.
2. `fitted_basis` finds the outputs H = F U, whose covariance with T is A = [A_y A_s].
3. `eigenvectors` solves Theorem 3 for G, and `limit_eigenvectors` does so at lam = 1.
4. `OutputMoments.whitened` scales G so that Z = H G has identity covariance.

`OutputMoments.scores` is Lemma 1, and `meet_budget` is Algorithm 1.
"""

import heapq
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from spectral_arl_backends import Host

from ._precision import (
    CONSTANT_IN_CLASS,
    column_space,
    inverse_spread,
    leading_signs,
    narrowed,
    rank_cutoff,
    spectral_norm,
    whitener,
)

_LEAST_SIGNAL = 1e3  # times its own rounding error, which a fitted direction must reach to be kept
SCAN = np.linspace(0, 1, 101)  # of lam. Leakage need not fall steadily, so searches start here.
_RESOLUTION = 1e-13  # of lam, in a bisection


@dataclass(frozen=True)
class Objective:
    """Y is the first `p` columns of T. Each column is multiplied by its entry of `units`.

    S is hidden within the classes of Y whose columns are `within`, or else overall. Leakage is not
    measured within a class that has under `fewest_rows` rows.
    """

    p: int
    units: Host
    fewest_rows: int
    within: tuple[int, ...] = ()


@dataclass(frozen=True)
class Regression:
    """Step 1: the moments of the fitted values F of the whitened labels, T `whitener`.

    `ft` is F'T / n, `ff` is F'F / n, and `error` estimates the covariance of the rounding in F.
    Combinations of the labels that no feature covaries with may be left out of `whitener`.
    """

    ft: Host
    ff: Host
    error: Host
    whitener: Host


def fitted_basis(regression: Regression) -> Host:
    """Step 2: U = A^+, where F'T / n = A'A without its null space.

    H = F U spans every optimal encoder. In it, the features' regularised covariance is the
    identity, so it takes the place of the paper's orthonormal basis L_x.
    """
    ft, ff, error = regression.ft, regression.ff, regression.error
    values, vectors = np.linalg.eigh((ft + ft.T) / 2)
    variance, noise = (np.sum(vectors * (m @ vectors), axis=0) for m in (ff, error))
    cutoff = rank_cutoff(len(values))
    keep = (
        (values > cutoff * values.max(initial=0))
        & (variance > np.maximum(cutoff * variance.max(initial=0), _LEAST_SIGNAL**2 * noise))
        & (values**2 > cutoff * variance)  # the squared correlation, whatever the shrinkage
    )
    return np.asarray(vectors[:, keep] / np.sqrt(values[keep]))


@dataclass(frozen=True)
class Eigenpairs:
    """The eigenpairs of B at `lam`, ascending. An encoder takes the first `rank` as its G."""

    lam: float
    values: Host
    vectors: Host
    rank: int

    @property
    def G(self) -> Host:
        return self.vectors[:, : self.rank]

    def first(self, rank: int) -> "Eigenpairs":
        """The same eigenpairs with `rank` columns in G, whatever the signs of their values."""
        return replace(self, rank=rank)

    def at_most(self, rank: int | None) -> "Eigenpairs":
        return self if rank is None else self.first(min(rank, self.rank))


def eigenvectors(A_y: Host, A_s: Host, lam: float) -> Eigenpairs:
    """Step 3, Theorem 3: G is the negative eigenvectors of lam A_s A_s' - (1 - lam) A_y A_y'."""
    if lam == 0:
        vectors = np.linalg.svd(A_y)[0]
    else:
        B = lam * A_s @ A_s.T - (1 - lam) * A_y @ A_y.T
        vectors = np.linalg.eigh(B)[1]
    # Rayleigh quotients keep their sign when Y and S have very different units.
    gain = (1 - lam) * np.sum((vectors.T @ A_y) ** 2, axis=1)
    loss = lam * np.sum((vectors.T @ A_s) ** 2, axis=1)
    order = np.argsort(loss - gain, kind="stable")
    negative = int(np.sum(gain - loss > rank_cutoff(len(order)) * gain))
    return Eigenpairs(lam, (loss - gain)[order], vectors[:, order], negative)


def limit_eigenvectors(A_y: Host, A_s: Host, exposed: Host) -> Eigenpairs:
    """Step 3 as lam tends to 1, where no eigenvalue is negative. It attains Lemma 4's gamma_max.

    G spans the part of A_y that is orthogonal to `exposed`, an orthonormal basis of A_s.
    """
    hidden = np.linalg.svd(exposed)[0][:, exposed.shape[1] :]
    hidden = hidden @ np.linalg.svd(hidden.T @ A_y)[0]
    exposed = exposed @ np.linalg.svd(exposed.T @ A_s)[0][:, ::-1]
    values = np.r_[np.zeros(hidden.shape[1]), np.sum((exposed.T @ A_s) ** 2, axis=1)]
    return Eigenpairs(1.0, values, np.hstack([hidden, exposed]), hidden.shape[1])


class Spectrum:
    """Steps 2 to 4 for one regression, whose labels have covariance `tt`, ready for any lam.

    `U` gives the outputs H = F U, and `train` has their moments on the training rows. `rank` is
    that of A_y: the most columns that a useful Z can have. `useful` and `exposed` are orthonormal
    bases of A_y and of A_s.
    """

    def __init__(self, regression: Regression, tt: Host, objective: Objective) -> None:
        p, U = objective.p, fitted_basis(regression)
        white, sensitive = U.T @ regression.ft, whitener(tt[p:, p:])
        A = white @ regression.whitener.T @ tt
        self._tt, self.sensitive_rank = tt, sensitive.shape[1]
        self.U, self._target = U, A[:, :p]
        self.train = OutputMoments(U.T @ regression.ff @ U, A, tt, objective)
        self._A_y, self._A_s = map(narrowed, np.hsplit(A * objective.units, [p]))
        # Ranks are judged on whitened labels, so that a small attribute or a rare class counts.
        largest = spectral_norm(white)
        self.useful = column_space(A[:, :p] @ whitener(tt[:p, :p]), largest)
        self.exposed = column_space(A[:, p:] @ sensitive, largest)
        self.rank = self.useful.shape[1]
        self._at_ends: dict[float, Host] = {}

    @property
    def label_rank(self) -> int:
        return int(whitener(self._tt).shape[1])

    def at(self, lam: float) -> Eigenpairs:
        """The optimum of (1 - lam) J_y - lam J_s."""
        if lam == 1:
            return self._limit
        return eigenvectors(self._A_y, self._A_s, float(lam)).at_most(self.rank)

    @cached_property
    def _limit(self) -> Eigenpairs:
        return limit_eigenvectors(self._A_y, self._A_s, self.exposed).at_most(self.rank)

    def encoding(self, lam: float, rank: int | None) -> Host:
        """The whitened G of an encoder of `rank` columns."""
        if rank is None:  # as every score in a search asks for it
            if lam not in self._at_ends:
                self._at_ends[lam] = self.train.whitened(self.at(lam).G)
            return self._at_ends[lam]
        found = self.at(lam)
        return self.train.whitened(found.first(min(rank, found.rank if lam == 1 else self.rank)).G)

    def predictor(self, lam: float, rank: int | None) -> Host:
        """The matrix from H to the centred prediction of Y, by that encoder."""
        G = self.encoding(lam, rank)
        return np.asarray(G @ self.coefficients(G))

    def coefficients(self, G: Host) -> Host:
        """The least-squares coefficients of Y, in its own units, on Z = H G for a whitened G."""
        return np.asarray(G.T @ self._target)


@dataclass(frozen=True)
class Scores:
    """How well Y and S are predicted linearly from Z, on one set of rows.

    Attributes
    ----------
    target_mse, adversary_mse : float
        The mean squared errors J_y and J_s of least squares, summed over columns. With
        ``scale_labels=True`` each attribute adds 1 if Z says nothing about it.
    leakage : float
        The largest squared canonical correlation between Z and S, from 0 to 1: the most that a
        linear adversary explains of any class, or any combination of attributes. Under equalized
        odds or equal opportunity, it is the largest within any one class of Y.
    """

    target_mse: float
    adversary_mse: float
    leakage: float

    def __repr__(self) -> str:
        return "Scores(" + ", ".join(f"{k}={round(v, 12):.6g}" for k, v in vars(self).items()) + ")"


class OutputMoments:
    """The second moments, on one set of rows, of outputs H with the labels T.

    Every encoder of a frontier is Z = H G, so these few numbers score them all. They are kept as
    H = Q `factor` for uncorrelated Q of variance 1, and the covariances `y` and `s` of Q with the
    labels. `total_y` and `total_s` are the errors of a constant predictor.
    """

    def __init__(self, hh: Host, ht: Host, tt: Host, objective: Objective) -> None:
        unit, p = objective.units, objective.p
        self._objective, self._variance = objective, np.diagonal(tt)[p:]
        ht, tt = ht * unit, unit[:, None] * tt * unit
        self._white = whitener(hh)
        self.factor = self._white.T @ hh
        self.y, self.s = np.hsplit(self._white.T @ ht, [p])
        self.total_y, self.total_s = float(np.trace(tt[:p, :p])), float(np.trace(tt[p:, p:]))
        self._correlations = self.s @ whitener(tt[p:, p:])
        self._classes: list[tuple[Host, Host]] = []

    def add_class(self, hh: Host, ht: Host, tt: Host, rows: int) -> None:
        """Also measure leakage within a class of Y that has these moments, if it has enough rows.

        Over all rows, a rare class's leak would be diluted by the variance of Z in the others.
        """
        p, white = self._objective.p, self._white
        if rows >= self._objective.fewest_rows:
            s = p + np.flatnonzero(np.diagonal(tt)[p:] > CONSTANT_IN_CLASS * self._variance)
            cross = white.T @ ht[:, s] @ whitener(tt[np.ix_(s, s)])
            self._classes.append((white.T @ hh @ white, cross))

    def scores(self, G: Host) -> Scores:
        """Lemma 1: least squares on Z = H G leaves tr C_t - |P C_qt|^2, where P projects onto Z."""
        Z = self.factor @ G
        basis = column_space(Z * inverse_spread(np.sum(Z**2, axis=0))).T
        return Scores(
            max(0.0, self.total_y - float(np.sum((basis @ self.y) ** 2))),
            max(0.0, self.total_s - float(np.sum((basis @ self.s) ** 2))),
            min(1.0, self._leakage(basis)),
        )

    def _leakage(self, basis: Host) -> float:
        """The largest squared canonical correlation of S with Q basis', overall or in a class."""
        found = [basis @ self._correlations]
        for covariance, cross in self._classes:
            values, vectors = np.linalg.eigh(basis @ covariance @ basis.T)
            spreads = np.sqrt(np.maximum(values, CONSTANT_IN_CLASS))[:, None]
            found.append(vectors.T @ basis @ cross / spreads)
        return max(float(np.linalg.svd(c, compute_uv=False).max(initial=0)) for c in found) ** 2

    def whitened(self, G: Host) -> Host:
        """Step 4: G, combined in order so that Z has identity covariance, with each sign fixed.

        A column of Z rises with the last column of Y that it covaries with (nearly) most: for a
        binary target, the positive class.
        """
        if not G.shape[1]:
            return G
        basis, triangle = np.linalg.qr(self.factor @ G)
        signs = leading_signs((self.y.T @ basis)[::-1])
        return np.asarray(np.linalg.solve(triangle.T, G.T).T * signs)


def meet_budget(
    spectrum: Spectrum, moments: OutputMoments, excess: Callable[[Scores], float], most: int
) -> Eigenpairs:
    """Algorithm 1: the most useful G of up to `most` columns whose `excess` is not positive.

    Scores are those on the rows of `moments`. The adversary's error jumps where the number of
    negative eigenvalues changes, so bisection on lam alone can loop forever, or step over the best
    encoder. This search takes the r lowest eigenvectors whatever their sign, and for every r finds
    the lam at which they start to meet the budget.
    """

    def error(found: Eigenpairs) -> float:
        return moments.scores(found.G).target_mse

    def over(found: Eigenpairs, rank: int) -> float:
        return excess(moments.scores(found.first(rank).G))

    def widest(lam: float) -> Eigenpairs:
        """Each further column can only tell both predictors more, so take all that fit."""
        found = spectrum.at(lam)
        rank = bisect_left(range(1, most + 1), True, key=lambda r: over(found, r) > 0)
        if lam == 1 and moments is spectrum.train:  # these leak nothing, whatever rounding says
            rank = max(rank, min(most, found.rank))
        return found.first(rank)

    def consider(left: Eigenpairs, right: Eigenpairs) -> None:
        """Queue an interval in which more columns come to fit, by the least error it can hold."""
        if right.rank > left.rank and right.lam - left.lam > _RESOLUTION:
            least_there = error(left.first(right.rank))
            heapq.heappush(queue, (least_there, left.lam, left.rank, right.lam, right.rank))

    queue: list[tuple[float, float, int, float, int]] = []  # which holds no matrices
    grid = SCAN
    for rank in () if moments is spectrum.train else {1, most}:
        grid = np.union1d(grid, _deepest_minima(spectrum, partial(over, rank=rank)))
    best = left = widest(0.0)
    least = error(best)
    for right in map(widest, grid[1:]):
        if (found := error(right)) <= least:
            best, least = right, found
        consider(left, right)
        left = right
    while queue and queue[0][0] < least:
        _, low, low_rank, high, high_rank = heapq.heappop(queue)
        middle = widest((low + high) / 2)
        if (found := error(middle)) < least:
            best, least = middle, found
        if middle.rank > low_rank:
            consider(spectrum.at(low).first(low_rank), middle)
        consider(middle, replace(middle, lam=high, rank=high_rank))
    return best


def _deepest_minima(spectrum: Spectrum, excess: Callable[[Eigenpairs], float]) -> list[float]:
    """Up to three lams. On held-out rows, leakage can touch 0 between two points of the scan."""
    from scipy.optimize import minimize_scalar

    def at(lam: float) -> float:
        return excess(spectrum.at(lam))

    values = np.array([np.inf, *map(at, SCAN), np.inf])
    lowest = np.flatnonzero((values[1:-1] <= values[:-2]) & (values[1:-1] <= values[2:]))
    found = []
    for k in lowest[np.argsort(values[lowest + 1])[:3]].tolist():
        bounds = SCAN[max(k - 1, 0)], SCAN[min(k + 1, len(SCAN) - 1)]
        found.append(minimize_scalar(at, bounds=bounds, options={"xatol": 1e-12}).x)
    return found
