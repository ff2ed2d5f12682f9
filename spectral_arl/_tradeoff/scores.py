"""What the best linear predictors recover from an encoder's output."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Adapter, Host

from .._features.covariances import Covariances
from .._features.projection import Projection
from .._features.stream import class_moments, output_moments
from .._immutable import Immutable
from .._input.dataset import Dataset, LabelSchema
from .._precision import CONSTANT_IN_CLASS, column_space, inverse_spread, whitener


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


@dataclass(frozen=True, eq=False)
class Curve(Immutable):
    """The three `Scores` along a trade-off, as arrays with one entry for each `lam`."""

    lam: Host
    target_mse: Host
    adversary_mse: Host
    leakage: Host
    n_components: Host


def label_units(tt: Host, schema: LabelSchema, scale_labels: bool) -> Host:
    """What each attribute is multiplied by in the objective: 0 if it is constant."""
    starts = np.cumsum((0, *schema.widths[:-1]))
    variance = np.add.reduceat(np.diagonal(tt), starts)
    return inverse_spread(variance) if scale_labels else (variance > 0).astype(float)


class Joint:
    """The second moments, on one set of rows, of outputs H with the labels T = [Y S].

    Every encoder of a frontier is Z = H G, so these few numbers score them all. They are kept as
    H = Q `root` for uncorrelated Q of variance 1, and the covariances of Q with the labels.
    """

    def __init__(self, hh: Host, ht: Host, tt: Host, schema: LabelSchema, units: Host) -> None:
        unit, p = np.repeat(units, schema.widths), schema.target_width
        self._p, self._variance, self._fewest = p, np.diagonal(tt)[p:], schema.fewest_rows
        ht, tt = ht * unit, unit[:, None] * tt * unit
        white = whitener(hh)
        self.root, self._white = white.T @ hh, white
        self._classes: list[tuple[Host, Host]] = []
        self.y, self.s = white.T @ ht[:, :p], white.T @ ht[:, p:]
        self.exposure = self.s @ whitener(tt[p:, p:])
        self.total_y, self.total_s = float(np.trace(tt[:p, :p])), float(np.trace(tt[p:, p:]))

    @classmethod
    def of(cls, moments: Covariances, schema: LabelSchema, units: Host) -> "Joint":
        """From the moments of H, on the host."""
        return cls(moments.xx, moments.xt, moments.tt, schema, units)

    def within(self, classes: Sequence[Covariances]) -> "Joint":
        """With the leakage also taken in each of these classes of Y that has enough rows.

        Over all rows, a rare class's leak would be diluted by the variance of Z in the others.
        """
        joint = copy.copy(self)
        joint._classes = [self._in_class(c) for c in classes if c.count >= self._fewest]
        return joint

    def _in_class(self, moments: Covariances) -> tuple[Host, Host]:
        """The covariance of Q, and that of Q with the whitened columns of S that vary here."""
        varies = np.diagonal(moments.tt)[self._p :] > CONSTANT_IN_CLASS * self._variance
        s, white = self._p + np.flatnonzero(varies), self._white
        exposure = white.T @ moments.xt[:, s] @ whitener(moments.tt[np.ix_(s, s)])
        return white.T @ moments.xx @ white, exposure

    def _leakage(self, basis: Host) -> float:
        exposures = [basis @ self.exposure]
        for covariance, exposure in self._classes:
            values, vectors = np.linalg.eigh(basis @ covariance @ basis.T)
            spreads = np.sqrt(np.maximum(values, CONSTANT_IN_CLASS))[:, None]
            exposures.append(vectors.T @ basis @ exposure / spreads)
        return max(float(np.linalg.svd(e, compute_uv=False).max(initial=0)) for e in exposures) ** 2

    def scores(self, G: Host) -> Scores:
        Z = self.root @ G
        basis = column_space(Z * inverse_spread(np.sum(Z**2, axis=0))).T
        return Scores(
            max(0.0, self.total_y - float(np.sum((basis @ self.y) ** 2))),
            max(0.0, self.total_s - float(np.sum((basis @ self.s) ** 2))),
            min(1.0, self._leakage(basis)),
        )

    def whitened(self, G: Host) -> Host:
        """G, combined in order so that Z has identity covariance, with each sign fixed.

        A column of Z rises with the last column of Y that it covaries with (nearly) most: for a
        binary target, the positive class.
        """
        if not G.shape[1]:
            return G
        basis, triangle = np.linalg.qr(self.root @ G)
        covariance = (basis.T @ self.y)[:, ::-1]
        strong = np.abs(covariance) >= 0.9 * np.abs(covariance).max(axis=1, keepdims=True)
        leading = covariance[np.arange(len(covariance)), strong.argmax(axis=1)]
        return np.asarray(np.linalg.solve(triangle.T, G.T).T * np.where(leading < 0, -1, 1))


def joint_on(
    projection: Projection, data: Dataset, schema: LabelSchema, units: Host, runner: Adapter | None
) -> Joint:
    """That of a fitted map's outputs, on these rows."""
    joint = Joint.of(output_moments(projection, data, runner), schema, units)
    return joint.within(class_moments(projection, data, runner))
