"""The paper: from one ridge regression to the optimal encoder for any trade-off.

Sadeghi, Yu and Boddeti, "On the Global Optima of Kernelized Adversarial Representation Learning",
seek the encoding Z that minimises (1 - lam) J_y - lam J_s. J_y and J_s are the mean squared errors
of the best linear predictors, from Z, of the target Y and of the sensitive attribute S.

The paper's matrix B can have a row for every sample, but its rank is at most p + q, the number of
columns of the labels T = [Y S]. So everything here is NumPy algebra in that many dimensions. The
steps are those of docs/mathematics.md:

1. A solver regresses the whitened T on the features. Its fitted values F give a `Regression`.
2. `fitted_basis` finds the outputs H = F U, whose covariance with T is A = [A_y A_s].
3. `eigenvectors` solves Theorem 3 for G, and `limit_eigenvectors` does so at lam = 1.
4. `OutputMoments.whitened` scales G so that Z = H G has identity covariance.

`Spectrum` runs steps 2 to 4. To read this file beside the paper and its supplement:

    in the paper                       here
    ------------                       ----
    a sample is a column               a sample is a row
    L_x, a basis of the features       H, which spans only what predicts the labels
    Y L_x and S L_x                    A_y' and A_s'
    B, equations (G) and (K)           B, in `eigenvectors`
    G_E and the eigenvalues beta       `Eigenpairs.G` and `Eigenpairs.values`
    J_y and J_s, Lemma 1               `OutputMoments.scores`
    V_y and V_s, Lemma 4               `Spectrum.useful`, and `hidden` in `limit_eigenvectors`
    Algorithm 1                        `meet_budget`

A two-letter name is a covariance: `ht` is that of H with T, and `tt` that of T with itself.
"""

import heapq
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from spectral_arl_backends import Host

from .._core.precision import (
    CONSTANT_IN_CLASS,
    column_space,
    inverse_spread,
    leading_signs,
    narrowed,
    rank_cutoff,
    spectral_norm,
    whitener,
)

SCAN = np.linspace(0, 1, 101)
"""The values of lam that a search tries first, because leakage need not fall steadily with lam."""

_LEAST_SIGNAL = 1e3  # a fitted direction is kept only if it is this many times its rounding error
_RESOLUTION = 1e-13  # the width of an interval of lam at which bisection stops


@dataclass(frozen=True)
class Objective:
    """Which columns of the labels T to keep and which to hide, and how much each one counts.

    Y is the first `p` columns of T, and S is the rest. Each column is multiplied by its entry of
    `units` before its error is measured.

    `within` lists the indicator columns of the classes of Y within which S is hidden. If it is
    empty, S is hidden over all rows. Leakage is not measured within a class that has under
    `fewest_rows` rows.
    """

    p: int
    units: Host
    fewest_rows: int
    within: tuple[int, ...] = ()


@dataclass(frozen=True)
class Regression:
    """Step 1: the second moments of a ridge regression of the whitened labels on the features.

    The whitened labels are T @ `whitener`, and F is their fitted values on n rows. `ft` is the
    covariance of F with the whitened labels, `ff` is F'F / n, and `error` estimates the covariance
    of the rounding errors in F. Combinations of the labels that no feature covaries with may be
    left out of `whitener`.
    """

    ft: Host
    ff: Host
    error: Host
    whitener: Host


def fitted_basis(regression: Regression) -> Host:
    """Step 2: the matrix U that turns the fitted values F into the outputs H = F U.

    U is the pseudo-inverse of A, where F'T / n = A'A without its null space. H spans every optimal
    encoder. In it, the features' regularised covariance is the identity, so it takes the place of
    the paper's orthonormal basis L_x.
    """
    ft, ff, error = regression.ft, regression.ff, regression.error
    values, vectors = np.linalg.eigh((ft + ft.T) / 2)
    variance = np.sum(vectors * (ff @ vectors), axis=0)  # of F, along each eigenvector
    noise = np.sum(vectors * (error @ vectors), axis=0)
    cutoff = rank_cutoff(len(values))
    covaries = values > cutoff * values.max(initial=0)
    varies = variance > np.maximum(cutoff * variance.max(initial=0), _LEAST_SIGNAL**2 * noise)
    # values^2 / variance is the squared correlation, however much the ridge has shrunk F.
    correlates = values**2 > cutoff * variance
    keep = covaries & varies & correlates
    return np.asarray(vectors[:, keep] / np.sqrt(values[keep]))


@dataclass(frozen=True)
class Eigenpairs:
    """The eigenvalues of B at `lam`, ascending, with their eigenvectors as columns.

    An encoder takes the first `rank` eigenvectors as its G.
    """

    lam: float
    values: Host
    vectors: Host
    rank: int

    @property
    def G(self) -> Host:
        """The paper's G_E: the eigenvectors that the encoder Z = H G uses."""
        return self.vectors[:, : self.rank]

    def first(self, rank: int) -> "Eigenpairs":
        """A copy whose G is the first `rank` eigenvectors, whatever their eigenvalues' signs."""
        return replace(self, rank=rank)

    def at_most(self, rank: int | None) -> "Eigenpairs":
        """A copy whose G is cut to `rank` columns if it has more. None sets no limit."""
        return self if rank is None else self.first(min(rank, self.rank))


def eigenvectors(A_y: Host, A_s: Host, lam: float) -> Eigenpairs:
    """Step 3, Theorem 3: the eigenpairs of B = lam A_s A_s' - (1 - lam) A_y A_y'.

    The optimal G is the eigenvectors with negative eigenvalues. Along those, Z gains more on Y than
    it loses on S.
    """
    if lam == 0:
        vectors = np.linalg.svd(A_y)[0]
    else:
        B = lam * A_s @ A_s.T - (1 - lam) * A_y @ A_y.T
        vectors = np.linalg.eigh(B)[1]
    # Each eigenvalue is recomputed as its Rayleigh quotient, loss - gain, which keeps the right
    # sign when Y and S have very different units.
    gain = (1 - lam) * np.sum((vectors.T @ A_y) ** 2, axis=1)
    loss = lam * np.sum((vectors.T @ A_s) ** 2, axis=1)
    order = np.argsort(loss - gain, kind="stable")
    negative = int(np.sum(gain - loss > rank_cutoff(len(order)) * gain))
    return Eigenpairs(lam, (loss - gain)[order], vectors[:, order], negative)


def limit_eigenvectors(A_y: Host, A_s: Host, exposed: Host) -> Eigenpairs:
    """Step 3 in the limit as lam tends to 1, where B has no negative eigenvalue.

    G spans the directions that are orthogonal to `exposed`, an orthonormal basis of the range of
    A_s, in order of their use for Y. They reveal nothing of S, and attain Lemma 4's gamma_max.
    """
    hidden = np.linalg.svd(exposed)[0][:, exposed.shape[1] :]
    hidden = hidden @ np.linalg.svd(hidden.T @ A_y)[0]
    exposed = exposed @ np.linalg.svd(exposed.T @ A_s)[0][:, ::-1]
    values = np.r_[np.zeros(hidden.shape[1]), np.sum((exposed.T @ A_s) ** 2, axis=1)]
    return Eigenpairs(1.0, values, np.hstack([hidden, exposed]), hidden.shape[1])


class Spectrum:
    """The optimal encoders for every lam, from one regression: steps 2 to 4.

    `tt` is the covariance of the labels.

    Attributes
    ----------
    U : matrix
        Turns the fitted values F into the outputs H = F U.
    train : OutputMoments
        The moments of H and the labels on the training rows.
    useful, exposed : matrix
        Orthonormal bases of the ranges of A_y and of A_s: the directions of H that covary with Y,
        and those that covary with S.
    rank : int
        The rank of A_y, which is the most columns that a useful Z can have.
    sensitive_rank : int
        The rank of the covariance of S.
    """

    def __init__(self, regression: Regression, tt: Host, objective: Objective) -> None:
        p = objective.p
        U = fitted_basis(regression)
        A_whitened = U.T @ regression.ft  # the covariance of H with the whitened labels
        A = A_whitened @ regression.whitener.T @ tt
        self.U = U
        self.train = OutputMoments(U.T @ regression.ff @ U, A, tt, objective)
        self._tt = tt
        self._A_y_unscaled = A[:, :p]
        self._A_y, self._A_s = map(narrowed, np.hsplit(A * objective.units, [p]))
        self._encodings: dict[float, Host] = {}

        # Ranks are judged on whitened labels, so that a small attribute or a rare class counts.
        largest = spectral_norm(A_whitened)
        y_whitener, s_whitener = whitener(tt[:p, :p]), whitener(tt[p:, p:])
        self.useful = column_space(A[:, :p] @ y_whitener, largest)
        self.exposed = column_space(A[:, p:] @ s_whitener, largest)
        self.rank = self.useful.shape[1]
        self.sensitive_rank = s_whitener.shape[1]

    @property
    def label_rank(self) -> int:
        """The rank of the covariance of Y and S together."""
        return int(whitener(self._tt).shape[1])

    def at(self, lam: float) -> Eigenpairs:
        """The eigenpairs of B at `lam`, whose G minimises (1 - lam) J_y - lam J_s."""
        if lam == 1:
            return self._limit
        return eigenvectors(self._A_y, self._A_s, float(lam)).at_most(self.rank)

    @cached_property
    def _limit(self) -> Eigenpairs:
        return limit_eigenvectors(self._A_y, self._A_s, self.exposed).at_most(self.rank)

    def encoding(self, lam: float, rank: int | None) -> Host:
        """The whitened G of the encoder at `lam`, with up to `rank` columns.

        With `rank` None it has the optimal number. That G is cached, because every score in a
        search asks for it.
        """
        if rank is None:
            if lam not in self._encodings:
                self._encodings[lam] = self.train.whitened(self.at(lam).G)
            return self._encodings[lam]
        pairs = self.at(lam)
        most = pairs.rank if lam == 1 else self.rank
        return self.train.whitened(pairs.first(min(rank, most)).G)

    def predictor(self, lam: float, rank: int | None) -> Host:
        """The matrix from H to the centred prediction of Y, through the encoder at `lam`."""
        G = self.encoding(lam, rank)
        return np.asarray(G @ self.coefficients(G))

    def coefficients(self, G: Host) -> Host:
        """The least-squares coefficients of Y, in its own units, on Z = H G for a whitened G."""
        return np.asarray(G.T @ self._A_y_unscaled)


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
        shown = ", ".join(f"{name}={round(value, 12):.6g}" for name, value in vars(self).items())
        return f"Scores({shown})"


class OutputMoments:
    """The second moments, on one set of rows, of outputs H with the labels T.

    Every encoder of a frontier is Z = H G, so these few numbers score them all. They are kept in
    terms of Q, the whitened H, whose columns are uncorrelated and have variance 1.

    Attributes
    ----------
    factor : matrix
        H = Q @ factor. It plays the part of the Cholesky factor Q_x in Lemma 1.
    y, s : matrix
        The covariances of Q with Y and with S, in the objective's units.
    total_y, total_s : float
        The total variances of Y and of S, which are the errors of a constant predictor.
    """

    def __init__(self, hh: Host, ht: Host, tt: Host, objective: Objective) -> None:
        units, p = objective.units, objective.p
        self._objective = objective
        self._s_variances = np.diagonal(tt)[p:]
        ht = ht * units
        tt = units[:, None] * tt * units
        self._whitener = whitener(hh)
        self.factor = self._whitener.T @ hh
        self.y, self.s = np.hsplit(self._whitener.T @ ht, [p])
        self.total_y = float(np.trace(tt[:p, :p]))
        self.total_s = float(np.trace(tt[p:, p:]))
        self._correlations = self.s @ whitener(tt[p:, p:])  # of Q with the whitened S
        # For each class of Y: the covariance of Q within it, and that of Q with the whitened S.
        self._classes: list[tuple[Host, Host]] = []

    def add_class(self, hh: Host, ht: Host, tt: Host, rows: int) -> None:
        """Also measure leakage within a class of Y that has these moments, if it has enough rows.

        Over all rows, a rare class's leak would be diluted by the variance of Z in the others.
        """
        if rows < self._objective.fewest_rows:
            return
        p, to_q = self._objective.p, self._whitener
        varying = p + np.flatnonzero(np.diagonal(tt)[p:] > CONSTANT_IN_CLASS * self._s_variances)
        cross = to_q.T @ ht[:, varying] @ whitener(tt[np.ix_(varying, varying)])
        self._classes.append((to_q.T @ hh @ to_q, cross))

    def scores(self, G: Host) -> Scores:
        """Lemma 1: the errors J_y and J_s of least squares on Z = H G, and the leakage of Z.

        For labels t, the error is tr C_t - |P_M C_qt|^2. C_qt is the covariance of Q with t, and
        P_M projects onto the columns of M = `factor` G.
        """
        M = self.factor @ G
        basis = column_space(M * inverse_spread(np.sum(M**2, axis=0))).T  # P_M = basis' basis
        return Scores(
            target_mse=max(0.0, self.total_y - float(np.sum((basis @ self.y) ** 2))),
            adversary_mse=max(0.0, self.total_s - float(np.sum((basis @ self.s) ** 2))),
            leakage=min(1.0, self._leakage(basis)),
        )

    def _leakage(self, basis: Host) -> float:
        """The largest squared canonical correlation of S with Z, overall or within a class.

        The rows of `basis` are orthonormal, and Z spans the same space as Q @ basis'.
        """
        found = [basis @ self._correlations]
        for covariance, cross in self._classes:
            values, vectors = np.linalg.eigh(basis @ covariance @ basis.T)
            spreads = np.sqrt(np.maximum(values, CONSTANT_IN_CLASS))[:, None]
            found.append(vectors.T @ basis @ cross / spreads)
        return max(float(np.linalg.svd(c, compute_uv=False).max(initial=0)) for c in found) ** 2

    def whitened(self, G: Host) -> Host:
        """Step 4: recombine the columns of G, in order, so that Z has identity covariance.

        Each sign is fixed too. A column of Z rises with the column of Y that it covaries with
        most, or with the last of several that nearly tie: for a binary target, the positive class.
        """
        if not G.shape[1]:
            return G
        basis, triangle = np.linalg.qr(self.factor @ G)
        signs = leading_signs((self.y.T @ basis)[::-1])
        return np.asarray(np.linalg.solve(triangle.T, G.T).T * signs)


class _Interval(NamedTuple):
    """A range of lam over which more columns of G come to meet a budget.

    `low_rank` columns meet it at `low`, and `high_rank` at `high`. No encoder between them has a
    J_y below `least_error`, by which intervals sort. It holds no matrices, as many may be queued.
    """

    least_error: float
    low: float
    low_rank: int
    high: float
    high_rank: int


def meet_budget(
    spectrum: Spectrum, moments: OutputMoments, excess: Callable[[Scores], float], most: int
) -> Eigenpairs:
    """Algorithm 1: the G of up to `most` columns that has the least J_y within a budget on S.

    An encoder is scored on the rows of `moments`, and meets the budget if the `excess` of its
    scores is not positive.

    The paper bisects on lam. But J_s jumps where the number of negative eigenvalues changes, so
    that can loop forever, or step over the best encoder. This search takes the r lowest
    eigenvectors whatever their sign, and for every r finds the lam at which they start to meet the
    budget.
    """
    on_training_rows = moments is spectrum.train
    queue: list[_Interval] = []

    def target_error(pairs: Eigenpairs) -> float:
        return moments.scores(pairs.G).target_mse

    def excess_of(pairs: Eigenpairs, rank: int) -> float:
        return excess(moments.scores(pairs.first(rank).G))

    def widest_within_budget(lam: float) -> Eigenpairs:
        """The eigenpairs at `lam`, with as many columns in G as the budget allows.

        Each further column can only tell both predictors more, so the widest G is the most useful.
        """
        pairs = spectrum.at(lam)
        rank = bisect_left(range(1, most + 1), True, key=lambda r: excess_of(pairs, r) > 0)
        if lam == 1 and on_training_rows:  # the limit leaks nothing there, whatever rounding says
            rank = max(rank, min(most, pairs.rank))
        return pairs.first(rank)

    def enqueue(left: Eigenpairs, right: Eigenpairs) -> None:
        """Queue the interval between two encoders, if more columns meet the budget on its right."""
        if right.rank > left.rank and right.lam - left.lam > _RESOLUTION:
            least_error = target_error(left.first(right.rank))
            heapq.heappush(
                queue, _Interval(least_error, left.lam, left.rank, right.lam, right.rank)
            )

    grid = SCAN
    if not on_training_rows:
        for rank in {1, most}:
            grid = np.union1d(grid, _deepest_minima(spectrum, partial(excess_of, rank=rank)))

    # Scan the grid.
    best = left = widest_within_budget(0.0)
    best_error = target_error(best)
    for right in map(widest_within_budget, grid[1:]):
        if (error := target_error(right)) <= best_error:
            best, best_error = right, error
        enqueue(left, right)
        left = right

    # Bisect the most promising interval, for as long as any could hold a better encoder.
    while queue and queue[0].least_error < best_error:
        interval = heapq.heappop(queue)
        middle = widest_within_budget((interval.low + interval.high) / 2)
        if (error := target_error(middle)) < best_error:
            best, best_error = middle, error
        if middle.rank > interval.low_rank:
            enqueue(spectrum.at(interval.low).first(interval.low_rank), middle)
        # `enqueue` reads only the lam and the rank of its right end.
        enqueue(middle, replace(middle, lam=interval.high, rank=interval.high_rank))
    return best


def _deepest_minima(spectrum: Spectrum, excess: Callable[[Eigenpairs], float]) -> list[float]:
    """The values of lam at the three deepest local minima of `excess`, or at all if fewer.

    On held-out rows, leakage can touch 0 between two points of the scan, which would miss it.
    """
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
