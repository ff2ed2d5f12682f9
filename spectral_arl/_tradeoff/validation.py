"""Scores on rows that a fit did not see, from second moments alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from spectral_arl_backends import Host

from .._features.covariances import Covariances
from .._input.dataset import LabelSchema
from .scores import Joint, Scores
from .spectrum import Spectrum


@dataclass(frozen=True)
class Fold:
    """A fit without some rows, and the moments of its outputs H with the labels on those rows.

    `classes` has the same within each class of Y, where S is hidden within those.
    """

    spectrum: Spectrum
    held_out: Covariances
    classes: Sequence[Covariances] = ()

    def predictor(self, lam: float, rank: int | None) -> Host:
        """The map from H to the predicted target, less its training mean."""
        spectrum, found = self.spectrum, self.spectrum.directions(lam)
        if rank is None or lam == 1:
            rank = found.negative if rank is None else min(rank, found.negative)
        G = spectrum.train.whitened(found.first(min(rank, spectrum.rank)))
        return np.asarray(G @ spectrum.coefficients(G))


@dataclass(frozen=True)
class Validation:
    """Each fold's encoder has its own axes, so folds are compared by their predictions of Y."""

    folds: tuple[Fold, ...]
    schema: LabelSchema
    units: Host

    def _target_units(self) -> Host:
        return np.repeat(self.units, self.schema.widths)[: self.schema.target_width]

    def scores(self, lam: float, rank: int) -> Scores:
        """The means over folds of the predictions' own J_y, and of what they reveal of S.

        Pooling the folds would hide leakage: their covariances with S cancel by construction.
        """
        unit, rows = self._target_units(), []
        for fold in self.folds:
            predictor, p = fold.predictor(lam, rank), len(unit)
            fit, *classes = (m.map_features(predictor) for m in (fold.held_out, *fold.classes))
            bias = fit.x_mean + fold.spectrum.target_mean - fit.t_mean[:p]
            errors = np.diagonal(fit.xx - 2 * fit.xt[:, :p] + fit.tt[:p, :p]) + bias**2
            scores = Joint.of(fit, self.schema, self.units).within(classes).scores(np.eye(p))
            rows.append([errors @ unit**2, scores.adversary_mse, scores.leakage])
        weights = [fold.held_out.weight for fold in self.folds]
        return Scores(*np.average(rows, axis=0, weights=weights).tolist())

    def merit(self) -> Host:
        """For each fold, the share of Y's variance explained, averaged over lam = 0 and lam = 1.

        The predictions get one common factor first. It is Z that users train on, so its scale is
        of no interest, and the plain error would favour settings that merely predict less.
        """
        unit, parts = self._target_units() ** 2, [fold.held_out for fold in self.folds]
        p, weights = len(unit), np.array([part.weight for part in parts])
        labels = reduce(add, (part.map_features(np.zeros((len(part.xx), 1))) for part in parts))
        merit = np.zeros(len(parts))
        for lam in (0, 1):
            fits = [f.held_out.map_features(f.predictor(lam, None)) for f in self.folds]
            offsets = [(f.t_mean - labels.t_mean)[:p] for f in fits]
            cross = [np.diagonal(f.xt) + f.x_mean * o for f, o in zip(fits, offsets, strict=True)]
            gain, size = np.array(cross) @ unit, np.array([_power(f) for f in fits]) @ unit
            if weights @ size > 0:
                factor = max(0, weights @ gain) / (weights @ size)
                merit += (2 * factor * gain - factor**2 * size) / 2
        return np.asarray(merit / (np.diagonal(labels.tt)[:p] @ unit))


def _power(moments: Covariances) -> Host:
    return np.asarray(np.diagonal(moments.xx) + moments.x_mean**2)
