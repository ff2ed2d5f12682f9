"""Probabilities of classes, from a logistic regression on out-of-fold predictions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._base.logistic import LabelledRows, calibration_rows, fit_logits
from .._data.split import FOLDS, MIN_ROWS_TO_VALIDATE
from .._maps import Affine, Map
from .._projection import host_outputs
from .._spectral import Spectrum
from .._tuning import CrossValidation

_ENOUGH_ROWS = 300  # held out, beyond which no further fold is worth a fit of its own
_ENOUGH_RARE_ROWS = 100  # the same, outside the commonest class


@dataclass(frozen=True, eq=False)
class Calibration:
    """The map from Z to the logits of the classes of Y.

    Fitting it costs more than the rest of an encoder does, so until it is first needed this holds
    held-out `rows`, whose inputs are predictions of Y, and the `predictor` that makes those from Z.
    """

    rows: LabelledRows | None
    predictor: Map
    cautious: bool = False

    @classmethod
    def fitted(cls, logits: Map) -> "Calibration":
        return cls(None, logits)

    @cached_property
    def logits(self) -> Map:
        if self.rows is None:
            return self.predictor
        return self.predictor.then(fit_logits(self.rows, np.eye(self.rows.count), self.cautious))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds no row's class."""
        return Calibration, (None, self.logits)


@dataclass(frozen=True)
class HeldOutRows:
    """Some rows' outputs H under the fits that did not see them, to calibrate any trade-off.

    With `in_sample`, the rows were too few for folds, and the one fit is that to all of them.
    """

    folds: tuple[tuple[Spectrum, LabelledRows], ...]
    in_sample: bool

    @classmethod
    def of(
        cls, validation: CrossValidation, ridge: float, outputs: Map, spectrum: Spectrum
    ) -> "HeldOutRows | None":
        """None unless the rows are at hand, and Y is one attribute of classes.

        `outputs` gives the H, and `spectrum` is that, of the fit to all the rows.
        """
        data, work = validation.regression.data, validation.regression.work
        if data is None or not data.has_classes:
            return None
        numbers = validation.regression.fold_numbers()
        # With fewer rows, folds say too little, and the training rows themselves are used.
        enough = len(data.present()) >= 2 * MIN_ROWS_TO_VALIDATE
        chosen = _folds_to_use(validation, ridge, numbers) if enough else []
        rows = calibration_rows(data, np.isin(numbers, chosen) if chosen else True, work)
        # These few rows are not worth compiling anything for.
        on_host = not work.ops.on_gpu and outputs.kernel._library == "numpy"
        work, folds = work.on_host() if on_host else work, []
        for k in chosen or [-1]:
            if chosen:
                solution, fold = validation.fit_without(ridge, k)
                spectrum, part = fold.spectrum, rows.subset(numbers[rows.inputs] == k)
                inputs = solution.values(data, part.inputs, work) @ spectrum.U
            else:
                part, inputs = rows, host_outputs(outputs, data.rows, rows.inputs, work)
            folds.append((spectrum, replace(part, inputs=inputs)))
        return cls(tuple(folds), not chosen)

    def calibration(self, lam: float, rank: int, predictor: Affine) -> Calibration:
        """Each fold's encoder has its own axes, so their rows meet as predictions of Y."""
        inputs = [rows.inputs @ spectrum.predictor(lam, rank) for spectrum, rows in self.folds]
        parts = [rows for _, rows in self.folds]
        classes = np.concatenate([part.classes for part in parts])
        weights = np.concatenate([part.weights for part in parts])
        rows = LabelledRows(np.concatenate(inputs), classes, weights, parts[0].count)
        return Calibration(rows, Affine.linear(predictor.weights), self.in_sample)


def _folds_to_use(validation: CrossValidation, ridge: float, numbers: Host) -> list[int]:
    """All that have been fitted already, and as many more as it takes to have enough rows."""
    data = validation.regression.data
    assert data is not None
    present, chosen = data.present(), []
    numbers, classes = numbers[present], data.target.columns[0][present]
    counts = np.zeros(data.target.widths[0], "int64")
    for k in np.flatnonzero(np.bincount(numbers))[:FOLDS].tolist():
        enough = counts.sum() >= _ENOUGH_ROWS and counts.sum() - counts.max() >= _ENOUGH_RARE_ROWS
        if enough and not validation.has_fit(ridge, k):
            continue
        rests = (present[:most][numbers[:most] != k] for most in (1000, None))  # the first is quick
        if any(len(rest) > 1 and all(y.varies(rest) for y in data.labels) for rest in rests):
            chosen.append(k)
            counts += np.bincount(classes[numbers == k], minlength=len(counts))
    return chosen
