"""Minimise -(target variance explained) + strength (dependence of S on Z), by L-BFGS."""

import numpy as np

from spectral_arl_backends import Array, Host

from ..._input.dataset import Dataset
from ..._maps import Map
from ..._moments.covariances import Covariances
from ..._precision import column_space, whitener
from ..._projection import outputs_on
from ..._solvers.equations import NormalEquations
from ..._solvers.features import FeatureSet
from ..._workspace import Workspace
from ..encoder import Encoder
from .dependence import Dependence, Measurement

_STEPS = 150  # of L-BFGS, for each strength
_FEW_FEATURES = 100
_MOST_LEAKAGE = 0.02


class MeasuredRows:
    """Some rows, with the values of `map` on them in float32 and their S."""

    def __init__(self, map: Map, data: Dataset, rows: Host, work: Workspace) -> None:
        ops = self.ops = work.ops
        blocks = outputs_on(map, data.rows, rows, work)
        self.values: Array = ops.xp.concat([ops.astype(b, "float32") for b in blocks], axis=0)
        weights = np.ones(len(rows)) if data.weights is None else data.weights[rows]
        self._dependence = Dependence(data.sensitive.block(rows), weights, ops)

    def measure(self, W: Host, frequencies: Host) -> Measurement:
        Z = self.ops.matmul(self.values, self.ops.from_host(W, "float32"))
        return self._dependence.measure(Z, frequencies)

    def neighbours(self) -> tuple[float, float]:
        return self._dependence.neighbours(self.values)


def _correlated(equations: NormalEquations, p: int) -> Host:
    """The whitened combinations of S, which starts at label p, to hold uncorrelated with Z.

    Each costs a dimension, and with few features that may leave none to search in. There, those
    that the features follow no more than chance would are left to the penalty.
    """
    moments = equations.moments
    white, count = whitener(moments.tt[p:, p:]), len(moments.xt)
    if count > _FEW_FEATURES:
        return white
    cross = equations.whitener(0).T @ moments.xt[:, p:] @ white
    _, correlations, combinations = np.linalg.svd(cross, full_matrices=False)
    chance = (count**0.5 + white.shape[1] ** 0.5 + 2) ** 2 / moments.count
    return np.asarray(white @ combinations[correlations**2 > min(chance, _MOST_LEAKAGE)].T)


class Descent:
    """The problem in the features x `whitener`, whose regularised covariance is the identity.

    Weights W stay orthogonal to the features' covariance with S. So the encoder keeps the spectral
    solution's guarantee, of no linear leakage on these rows, but for what `_correlated` leaves out.
    """

    def __init__(
        self,
        spectral: Encoder,
        features: FeatureSet,
        moments: Covariances,
        data: Dataset,
        rows: Host,
        work: Workspace,
    ) -> None:
        p, unit = spectral._schema.objective.p, spectral._schema.objective.units
        equations = features.equations(moments)
        self.whitener = equations.whitener(spectral.ridge)
        A = self.whitener.T @ moments.xt
        self._target = A[:, :p] * unit[:p] / np.sqrt(np.diagonal(moments.tt)[:p] @ unit[:p] ** 2)
        largest = float(np.linalg.norm(A @ whitener(moments.tt), 2))
        # Within a rare class of Y, even a small correlation over all rows can be a large leak.
        overall = data.sensitive.strata is None
        combinations = _correlated(equations, p) if overall else whitener(moments.tt[p:, p:])
        self._exposed = column_space(A[:, p:] @ combinations, largest)
        white = features.projection(self.whitener, moments.x_mean, work).map
        self._rows = MeasuredRows(white, data, rows, work)

    def _hidden(self, W: Host) -> Host:
        return np.asarray(W - self._exposed @ (self._exposed.T @ W))

    def spectral(self, rank: int) -> Host:
        """The optimum against a linear adversary."""
        return np.linalg.svd(self._hidden(self._target), full_matrices=False)[0][:, :rank]

    def adopt(self, weights: Host) -> Host:
        """The nearest W to `weights` on the features themselves."""
        from scipy.linalg import lstsq

        return self._hidden(lstsq(self.whitener, weights, lapack_driver="gelsy")[0])

    def remaining(self, W: Host, frequencies: Host) -> float:
        """The dependence that is left on these rows, for each column of S."""
        found = self._rows.measure(W, frequencies)
        return found.explained / found.columns

    def objective(self, W: Host, strength: float, frequencies: Host) -> tuple[float, Host]:
        ops, A = self._rows.ops, self._target
        fitted = np.linalg.solve(W.T @ W, W.T @ A)
        found = self._rows.measure(W, frequencies)
        push = ops.to_host(ops.matmul(found.gradient.T, self._rows.values)).T
        gradient = strength * push - 2 * (A - W @ fitted) @ fitted.T
        return strength * found.explained - float(np.sum(W.T @ A * fitted)), self._hidden(gradient)

    def minimise(self, W: Host, strength: float, frequencies: Host) -> Host:
        from scipy.optimize import minimize

        def flat(x: Host) -> tuple[float, Host]:
            value, gradient = self.objective(x.reshape(W.shape), strength, frequencies)
            return value, gradient.ravel()

        # The objective ignores the basis of W's range; an orthonormal one is best conditioned.
        start = np.linalg.qr(self._hidden(W))[0].ravel()
        options = {"maxiter": _STEPS, "maxfun": 2 * _STEPS, "ftol": 1e-7, "gtol": 0}
        result = minimize(flat, start, jac=True, method="L-BFGS-B", options=options)
        return self._hidden(result.x.reshape(W.shape))
