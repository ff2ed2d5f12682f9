"""Calibrate a regression's fitted values into each row's expected target and expected groups."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host, adapter_named

from ..._base.logistic import LabelledRows, fit_logits
from ..._input.dataset import Dataset
from ..._maps import Affine, Map, Softmax
from ..._precision import whitener
from ..._spectral import Objective
from .levels import Predictions
from .maps import Monomials

_RAW = 0.2  # the share of the uncalibrated fit in y(x)
_ROWS_FOR_A_TERM = 50
_CALIBRATION_ROWS = 30_000


@dataclass(frozen=True)
class Expectations:
    """`map` takes fitted values of T = [Y S] to [y(x) g(x)], as `rows` has them out of fold."""

    map: Map
    rows: Predictions


def calibrate(fitted: Host, data: Dataset, objective: Objective) -> Expectations:
    """From the out-of-fold `fitted` values of `data`, by regressions on their low-degree terms."""
    from scipy.linalg import block_diag

    mean = fitted.mean(axis=0)
    covariance = np.cov(fitted.T, bias=True)
    white = whitener(covariance, 1e-10)
    n, r = len(fitted), white.shape[1]
    if not r:
        raise ValueError("No feature of X is correlated with Y or S. Try another kernel.")
    degree = max(
        d for d in (1, 2, 3) if d == 1 or math.comb(r + d, d) <= min(45, n / _ROWS_FOR_A_TERM)
    )
    terms = Affine(white, -mean @ white).then(Monomials.up_to(degree, (fitted - mean) @ white))
    inputs = terms.place(adapter_named("numpy"))(fitted)
    guesses = np.eye(terms.width, r) @ white.T @ covariance  # from the terms back to fitted values

    T, p = data.label_block(slice(None)), objective.p
    fits, values = zip(*_regressions(inputs, guesses, data, T), strict=True)
    # Where a probability is all but 0 or 1, a little of the raw fit still puts the rows in order.
    weights = np.hstack([*(fit.weights for fit in fits), guesses[:, :p]])
    logits = Affine(weights, np.concatenate([*(fit.offset for fit in fits), mean[:p]]))
    mixing = np.vstack([block_diag(*values), _RAW * np.eye(p, len(mean))])
    mixing[:-p, :p] *= 1 - _RAW
    blocks = (*(fit.width for fit in fits), *[1] * p)
    expected = logits.then(Softmax(blocks)).then(Affine.linear(mixing))
    outputs = expected.place(adapter_named("numpy"))(inputs)

    units = objective.units[:p] / np.sqrt(T[:, :p].var(axis=0) @ objective.units[:p] ** 2)
    t = T[:, p:] - T[:, p:].mean(axis=0)
    directions = _predictable(outputs[:, p:], t, terms.width)
    centre = np.r_[T[:, :p].mean(axis=0), outputs[:, p:].mean(axis=0)]
    matrix = block_diag(np.diag(units), directions)
    y, g = np.vsplit(np.ascontiguousarray(((outputs - centre) @ matrix).T), [p])
    edges = np.cumsum((0, *data.target.widths))
    spans = (
        slice(*edges[j : j + 2])
        for j, a in enumerate(data.target.attributes)
        if a.classes is not None
    )
    rows = Predictions(
        y, g, (t @ directions).T, [(span, (centre[:p] * units)[span]) for span in spans]
    )
    return Expectations(terms.then(expected).then(Affine(matrix, -centre @ matrix)), rows)


def _regressions(
    inputs: Host, guesses: Host, data: Dataset, T: Host
) -> Iterator[tuple[Affine, Host]]:
    """For each attribute: a regression on `inputs`, and the columns of T for each output."""
    start, few = 0, slice(None, None, -(-len(inputs) // _CALIBRATION_ROWS))
    for labels in data.labels:
        for attribute, column, width in zip(
            labels.attributes, labels.columns, labels.widths, strict=True
        ):
            own = slice(start, start := start + width)
            if attribute.classes is None:
                centred = inputs - inputs.mean(axis=0)
                weights = np.linalg.solve(
                    centred.T @ centred + np.eye(len(centred.T)), centred.T @ T[:, own]
                )
                yield (
                    Affine(weights, np.mean(T[:, own] - inputs @ weights, axis=0)),
                    np.eye(1),
                )
                continue
            # Within classes of Y, the columns of S follow from the pair (class of Y, group).
            cells = column.astype("int64")
            if labels.strata is not None:
                cells = np.where(labels.strata < 0, -1, labels.strata * width + cells)
            _, first, cells = np.unique(cells, return_index=True, return_inverse=True)
            values = T[first, own]
            if len(first) == 1:  # a constant attribute
                yield Affine(np.zeros((inputs.shape[1], 1)), np.ones(1)), values
                continue
            rows = LabelledRows(inputs[few], cells[few], np.ones(len(cells[few])), len(first))
            yield fit_logits(rows, guesses[:, own] @ values.T), values


def _predictable(g: Host, t: Host, terms: int) -> Host:
    """The combinations of the labels t, of variance 1, that their estimates g follow beyond chance.

    The others are the same in every level already, and balancing their noise would cost accuracy.
    """
    white = whitener(t.T @ t / len(t))
    cross = white.T @ (g - g.mean(axis=0)).T @ t @ white / len(t)
    values, vectors = np.linalg.eigh((cross + cross.T) / 2)
    chance = (terms**0.5 + len(values) ** 0.5) ** 2 / len(t)
    return np.asarray(white @ vectors[:, values > min(chance, 0.05)])
