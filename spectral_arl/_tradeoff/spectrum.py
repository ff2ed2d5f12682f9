"""The paper's eigenproblem, in the at most p + q dimensions where it is not zero."""

from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

from .._features.covariances import Covariances
from .._input.dataset import LabelSchema
from .._precision import column_space, rank_cutoff, whitener
from .._solvers.regression import Regression
from .scores import Joint


@dataclass(frozen=True)
class Directions:
    """The eigenpairs of B at `lam`, ascending. The optimal encoder takes the first `negative`."""

    lam: float
    values: Host
    vectors: Host
    negative: int

    def first(self, count: int) -> Host:
        return self.vectors[:, :count]


class Spectrum:
    """B = lam A_s A_s' - (1 - lam) A_y A_y', where A = [A_y A_s] is the covariance of H with T.

    H = F `outputs` is a basis of the regression's fitted values F in which the features'
    regularised covariance is the identity.
    """

    def __init__(
        self, regression: Regression, labels: Covariances, schema: LabelSchema, units: Host
    ) -> None:
        tt, p, U = labels.tt, schema.target_width, regression.outputs()
        white = U.T @ regression.ft
        A = white @ whitener(tt).T @ tt
        self.outputs, self.target_mean, self._target = U, labels.t_mean[:p], A[:, :p]
        self.train = Joint(U.T @ regression.ff @ U, A, tt, schema, units)
        self._y, self._s = np.hsplit(A * np.repeat(units, schema.widths), [p])
        # Ranks are judged on whitened labels, so that a small attribute or a rare class counts.
        largest = np.linalg.svd(white, compute_uv=False).max(initial=0)
        self.rank = column_space(A[:, :p] @ whitener(tt[:p, :p]), largest).shape[1]
        self._exposed = column_space(A[:, p:] @ whitener(tt[p:, p:]), largest)

    def directions(self, lam: float) -> Directions:
        if lam == 1:
            return self._limit()
        if lam == 0:
            vectors = np.linalg.svd(self._y)[0]
        else:
            B = lam * self._s @ self._s.T - (1 - lam) * self._y @ self._y.T
            vectors = np.linalg.eigh(B)[1]
        # Rayleigh quotients keep their sign when Y and S have very different units.
        gain = (1 - lam) * np.sum((vectors.T @ self._y) ** 2, axis=1)
        loss = lam * np.sum((vectors.T @ self._s) ** 2, axis=1)
        order = np.argsort(loss - gain, kind="stable")
        negative = int(np.sum(gain - loss > rank_cutoff(len(order)) * gain))
        return Directions(lam, (loss - gain)[order], vectors[:, order], min(self.rank, negative))

    def _limit(self) -> Directions:
        """At lam = 1 nothing is negative. The limit starts with the part of A_y outside A_s."""
        exposed = self._exposed
        hidden = np.linalg.svd(exposed)[0][:, exposed.shape[1] :]
        hidden = hidden @ np.linalg.svd(hidden.T @ self._y)[0]
        exposed = exposed @ np.linalg.svd(exposed.T @ self._s)[0][:, ::-1]
        values = np.r_[np.zeros(hidden.shape[1]), np.sum((exposed.T @ self._s) ** 2, axis=1)]
        return Directions(
            1.0, values, np.hstack([hidden, exposed]), min(self.rank, hidden.shape[1])
        )

    def coefficients(self, G: Host) -> Host:
        """The least-squares coefficients of Y, in its own units, on Z = H G for a whitened G."""
        return np.asarray(G.T @ self._target)
