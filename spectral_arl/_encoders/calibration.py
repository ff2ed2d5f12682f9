"""Probabilities of classes, from a logistic regression on out-of-fold predictions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._base.logistic import LabelledRows, calibration_rows, fit_logits
from .._data.split import FOLDS, MIN_ROWS_TO_VALIDATE
from .._mapping.maps import Affine, Map
from .._mapping.projection import host_outputs
from .._theory.spectral import Spectrum
from .._tuning.validation import CrossValidation

# No further fold is worth a fit of its own once so many rows are held out, of which so many lie
# outside the commonest class.
_ENOUGH_ROWS = 300
_ENOUGH_RARE_ROWS = 100


@dataclass(frozen=True, eq=False)
class Calibration:
    """The map from Z to the logits of the classes of Y.

    Fitting it costs more than the rest of an encoder does, so until it is first needed this holds
    held-out `rows`, whose inputs are predictions of Y, and the `predictor` that makes those from Z.
    If `rows` is None, `predictor` is the finished map. `cautious` is passed to `fit_logits`.
    """

    rows: LabelledRows | None
    predictor: Map
    cautious: bool = False

    @classmethod
    def fitted(cls, logits: Map) -> "Calibration":
        """The calibration whose map from Z to the `logits` is already known."""
        return cls(None, logits)

    @cached_property
    def logits(self) -> Map:
        """The map from Z to the logits, which is fitted when it is first read."""
        if self.rows is None:
            return self.predictor
        return self.predictor.then(fit_logits(self.rows, np.eye(self.rows.count), self.cautious))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the fitted map alone, so that a pickle holds no row's class."""
        return Calibration, (None, self.logits)


@dataclass(frozen=True)
class HeldOutRows:
    """A sample of rows from which the encoder of any trade-off can be calibrated.

    Each of `folds` has the `Spectrum` of a fit that left a fold out, and that fold's rows, whose
    inputs are their outputs H under that fit. With `in_sample`, the rows were too few for folds,
    and the one entry is for the fit to all of them.
    """

    folds: tuple[tuple[Spectrum, LabelledRows], ...]
    in_sample: bool

    @classmethod
    def of(
        cls, validation: CrossValidation, ridge: float, outputs: Map, spectrum: Spectrum
    ) -> "HeldOutRows | None":
        """Draw the rows, and compute their outputs under the fits of `validation` at this `ridge`.

        `outputs`, the map from X to H, and `spectrum` belong to the fit to all the rows. The result
        is None unless the rows are at hand, and Y is one attribute of classes.
        """
        data = validation.regression.data
        work = validation.regression.work
        if data is None or not data.has_classes:
            return None
        numbers = validation.regression.fold_numbers()
        # With fewer rows, folds say too little, and the training rows themselves are used.
        enough = len(data.present()) >= 2 * MIN_ROWS_TO_VALIDATE
        chosen = _folds_to_use(validation, ridge, numbers) if enough else []
        rows = calibration_rows(data, np.isin(numbers, chosen) if chosen else True, work)
        if not work.ops.on_gpu and outputs.kernel._library == "numpy":
            work = work.on_host()  # these few rows are not worth compiling anything for
        if not chosen:
            inputs = host_outputs(outputs, data.rows, rows.inputs, work)
            return cls(((spectrum, replace(rows, inputs=inputs)),), in_sample=True)
        folds = []
        for k in chosen:
            solution, fold = validation.fit_without(ridge, k)
            part = rows.subset(numbers[rows.inputs] == k)  # so far, the inputs are positions
            inputs = solution.values(data, part.inputs, work) @ fold.spectrum.U
            folds.append((fold.spectrum, replace(part, inputs=inputs)))
        return cls(tuple(folds), in_sample=False)

    def calibration(self, lam: float, rank: int, predictor: Affine) -> Calibration:
        """The calibration of the encoder at `lam` and `rank`, whose `predictor` maps Z to Y.

        Each fold's encoder has its own axes, so the folds' rows are pooled as predictions of Y.
        """
        inputs = [rows.inputs @ spectrum.predictor(lam, rank) for spectrum, rows in self.folds]
        parts = [rows for _, rows in self.folds]
        classes = np.concatenate([part.classes for part in parts])
        weights = np.concatenate([part.weights for part in parts])
        rows = LabelledRows(np.concatenate(inputs), classes, weights, parts[0].count)
        return Calibration(rows, Affine.linear(predictor.weights), self.in_sample)


def _folds_to_use(validation: CrossValidation, ridge: float, numbers: Host) -> list[int]:
    """Choose the folds to calibrate on, given each row's fold in `numbers`.

    These are the folds that have a fit at this `ridge` already, and as many more as it takes to
    have enough rows. A fold is passed over if the labels do not vary without it.
    """
    data = validation.regression.data
    assert data is not None
    present = data.present()
    numbers = numbers[present]
    classes = data.target.columns[0][present]
    chosen = []
    counts = np.zeros(data.target.widths[0], "int64")
    for k in np.flatnonzero(np.bincount(numbers))[:FOLDS].tolist():
        enough = counts.sum() >= _ENOUGH_ROWS and counts.sum() - counts.max() >= _ENOUGH_RARE_ROWS
        if enough and not validation.has_fit(ridge, k):
            continue
        # The other folds' rows: first among 1,000 rows, which is quick, and then among all.
        rests = (present[:most][numbers[:most] != k] for most in (1000, None))
        if any(len(rest) > 1 and all(y.varies(rest) for y in data.labels) for rest in rests):
            chosen.append(k)
            counts += np.bincount(classes[numbers == k], minlength=len(counts))
    return chosen
