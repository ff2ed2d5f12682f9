"""Calibrate a regression's fitted values into each row's expected target and expected groups."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from spectral_arl_backends import Host

from ..._base.logistic import LabelledRows, fit_logits
from ..._core.errors import InvalidValueError
from ..._core.precision import whitener
from ..._data.dataset import Dataset
from ..._data.labels import Labels
from ..._data.split import equal_rows
from ..._mapping.maps import Affine, Map, Softmax
from ..._theory.spectral import Objective
from ..groups import COMBINATION
from .balance import ExpectedLabels
from .maps import Monomials

_RAW = 0.2  # the share of the uncalibrated fit in y(x)
_LOGIT = 0.01  # the weight there of another model's standardised logit
_COMBINED = 0.6  # the weight in a balance of what combinations add to their attributes
_COMMON = 4  # equal rows in one fold, from which their value counts as common
_ROWS_FOR_A_TERM = 50  # at least, for each monomial that the calibration uses
_CALIBRATION_ROWS, _CALIBRATION_LOGITS = 30_000, 400_000


@dataclass(frozen=True)
class Expectations:
    """A calibration of the fitted values of T = [Y S], with its results out of fold.

    `map` takes fitted values to [y(x) g(x)], and `rows` holds its outputs on the rows that it was
    fitted to. y(x) is the expected Y, less its `mean`, times these `units`.
    """

    map: Map
    rows: ExpectedLabels
    mean: Host
    units: Host

    def target(self, outputs: Host) -> Host:
        """The expected Y in its own units, from the `outputs` of the map."""
        inverse = np.divide(1, self.units, out=np.zeros_like(self.units), where=self.units > 0)
        return np.asarray(outputs[:, : len(self.mean)] * inverse + self.mean)


def final_where_common(fitted: Host, final: Callable[[Host], Host]) -> Host:
    """The out-of-fold values `fitted`, but the final model's for rows that are common.

    A row is common if several folds have many copies of it. `final` gives the final model's values
    for positions of rows. New rows of that kind get the final value, so edges between the folds'
    values would not part them.
    """
    first, kinds, counts = equal_rows(fitted.round(9))
    rows = np.flatnonzero(counts[kinds] >= _COMMON)
    if not len(rows):
        return fitted
    values = fitted.copy()
    same = np.zeros(len(fitted), "int64")  # numbers the final values from 1, and is 0 elsewhere
    values[rows] = final(rows)
    same[rows] = 1 + equal_rows(values[rows].round(5))[1]
    # Rows that share a leaf of a fold's tree, and not of the final one, are not equal.
    of_kinds = same[first] * (np.bincount(kinds, same != same[first][kinds]) == 0)
    is_common = (of_kinds > 0) & (np.bincount(of_kinds)[of_kinds] > 1)
    return np.where(is_common[kinds, None], values, fitted)


def calibrate(fitted: Host, data: Dataset, objective: Objective) -> Expectations:
    """Calibrate the out-of-fold `fitted` values of `data` into expected labels.

    Each attribute is regressed on low-degree monomials of the fitted values.
    """
    from scipy.linalg import block_diag

    mean = fitted.mean(axis=0)
    terms, inputs, guesses = _low_degree_terms(fitted)
    T = data.label_block(slice(None))
    p = objective.p
    fits, values = zip(*_regressions(inputs, guesses, data, T), strict=True)
    # Where a probability is all but 0 or 1, a little of the raw fit still puts the rows in order.
    weights = np.hstack([*(fit.weights for fit in fits), guesses[:, :p]])
    logits = Affine(weights, np.concatenate([*(fit.offset for fit in fits), mean[:p]]))
    mixing = np.vstack([block_diag(*values), _RAW * np.eye(p, len(mean))])
    mixing[:-p, :p] *= 1 - _RAW
    blocks = (*(fit.width for fit in fits), *[1] * p)
    expected = logits.then(Softmax(blocks)).then(Affine.linear(mixing))
    outputs = expected.place_on_host()(inputs)
    return _expectations(terms.then(expected), outputs, data, objective, terms.width)


def calibrate_scores(
    scores: Host, widths: Sequence[int], data: Dataset, objective: Objective
) -> Expectations:
    """Calibrate other models' out-of-fold `scores` of `data` into expected labels.

    `widths` has the number of scores for Y and for each attribute of S. They are a number's
    prediction, one logit for two cells, or the log-probability of each cell (see `cells_of`). y(x)
    takes Y's own scores alone, and so keeps their order.
    """
    from scipy.linalg import block_diag

    mean = scores.mean(axis=0)
    terms, inputs, guesses = _low_degree_terms(scores)
    T = data.label_block(slice(None))
    fits, values = [], []
    attributes = [(labels, column) for labels in data.labels for column in labels.columns]
    score_spans = pairwise(accumulate(widths, initial=0))
    label_spans = pairwise(accumulate(data.target.widths + data.sensitive.widths, initial=0))
    for (labels, column), (a, b), (c, d) in zip(attributes, score_spans, label_spans, strict=True):
        own = Affine(guesses[:, a:b], mean[a:b])
        if labels.attributes[0].classes is None:
            fits, values = [own], [np.eye(1)]
            continue
        cells, first = cells_of(labels, column)
        guess = np.eye(b - a, len(first), len(first) - (b - a))
        if labels is data.target:
            fit = calibrated(scores[:, a:b], cells, guess)
            fits.append(Affine(own.weights @ fit.weights, own.offset @ fit.weights + fit.offset))
        else:
            fits.append(calibrated(inputs, cells, own.weights @ guess))
        values.append(T[first, c:d])
    mixing = block_diag(*values)
    if len(values[0]) == 2:  # the logit of two classes still orders rows that are all but sure
        fits.append(Affine(guesses[:, :1] / (scores[:, 0].std() or 1), np.zeros(1)))
        mixing = np.vstack([mixing, _LOGIT * (mixing[1] - mixing[0])])
    logits = Affine(np.hstack([f.weights for f in fits]), np.concatenate([f.offset for f in fits]))
    expected = logits.then(Softmax(tuple(f.width for f in fits))).then(Affine.linear(mixing))
    outputs = expected.place_on_host()(inputs)
    return _expectations(terms.then(expected), outputs, data, objective, terms.width)


def _low_degree_terms(fitted: Host) -> tuple[Map, Host, Host]:
    """Monomials of the whitened `fitted` values, of as high a degree as the rows support.

    Returns the map to the monomials, their values on these rows, and the matrix that takes those
    back to the centred `fitted`.
    """
    mean, covariance = fitted.mean(axis=0), np.cov(fitted.T, bias=True)
    white = whitener(covariance, 1e-10)
    n, r = len(fitted), white.shape[1]
    if not r:
        raise InvalidValueError(
            "No feature of X is correlated with Y or S. Try another kernel or model."
        )
    degree = max(
        d for d in (1, 2, 3) if d == 1 or math.comb(r + d, d) <= min(45, n / _ROWS_FOR_A_TERM)
    )
    terms = Affine(white, -mean @ white).then(Monomials.up_to(degree, (fitted - mean) @ white))
    back = np.eye(terms.width, r) @ white.T @ covariance
    return terms, terms.place_on_host()(fitted), back


def _expectations(
    to_labels: Map, outputs: Host, data: Dataset, objective: Objective, terms: int
) -> Expectations:
    """Centre and scale the expected labels into y(x) and g(x).

    `to_labels` maps fitted values to the expected T = [Y S] through so many `terms`, and `outputs`
    are its values out of fold.
    """
    from scipy.linalg import block_diag

    T = data.label_block(slice(None))
    p = objective.p
    units = objective.units[:p] / np.sqrt(T[:, :p].var(axis=0) @ objective.units[:p] ** 2)
    t = T[:, p:] - T[:, p:].mean(axis=0)
    directions = _directions(outputs[:, p:], t, terms, data.sensitive)
    centre = np.r_[T[:, :p].mean(axis=0), outputs[:, p:].mean(axis=0)]
    matrix = block_diag(np.diag(units), directions)
    y, g = np.vsplit(np.ascontiguousarray(((outputs - centre) @ matrix).T), [p])
    edges = np.cumsum((0, *data.target.widths))
    spans = (
        slice(*edges[j : j + 2])
        for j, a in enumerate(data.target.attributes)
        if a.classes is not None
    )
    rows = ExpectedLabels(
        y, g, (t @ directions).T, [(span, (centre[:p] * units)[span]) for span in spans]
    )
    return Expectations(to_labels.then(Affine(matrix, -centre @ matrix)), rows, centre[:p], units)


def _regressions(
    inputs: Host, guesses: Host, data: Dataset, T: Host
) -> Iterator[tuple[Affine, Host]]:
    """Regress each attribute on `inputs`: a number by ridge, and classes by logistic regression.

    Each yields the map to its prediction or logits, and the attribute's columns of T for each of
    those outputs. `guesses` takes the inputs back to the fitted values.
    """
    start = 0
    for labels in data.labels:
        for attribute, column, width in zip(
            labels.attributes, labels.columns, labels.widths, strict=True
        ):
            own = slice(start, start + width)
            start += width
            if attribute.classes is None:
                centred = inputs - inputs.mean(axis=0)
                weights = np.linalg.solve(
                    centred.T @ centred + np.eye(len(centred.T)), centred.T @ T[:, own]
                )
                offset = np.mean(T[:, own] - inputs @ weights, axis=0)
                yield Affine(weights, offset), np.eye(1)
                continue
            cells, first = cells_of(labels, column)
            values = T[first, own]
            yield calibrated(inputs, cells, guesses[:, own] @ values.T), values


def cells_of(labels: Labels, column: Host) -> tuple[Host, Host]:
    """Each row's cell for the attribute in `column`, and the position of one row of each cell.

    A cell is a class or, where S is hidden within the classes of Y, a pair (class of Y, group). It
    decides the row's label columns for that attribute.
    """
    cells = column.astype("int64")
    if labels.strata is not None:
        cells = np.where(labels.strata < 0, -1, labels.strata * (cells.max() + 1) + cells)
    _, first, cells = np.unique(cells, return_index=True, return_inverse=True)
    return cells, first


def calibrated(inputs: Host, cells: Host, guess: Host) -> Affine:
    """The logits of the rows' `cells`, by logistic regression on `inputs`, from a `guess`.

    The more cells there are, the fewer rows are used, so that the cost stays the same.
    """
    if (count := guess.shape[1]) == 1:  # a constant attribute
        return Affine(np.zeros(guess.shape), np.ones(1))
    most = max(20 * count, min(_CALIBRATION_ROWS, _CALIBRATION_LOGITS // count))
    few = slice(None, None, -(-len(inputs) // most))
    return fit_logits(LabelledRows(inputs[few], cells[few], np.ones(len(cells[few])), count), guess)


def _directions(g: Host, t: Host, terms: int, S: Labels) -> Host:
    """The directions of t to balance: the attributes' own, then what their combinations add.

    t holds the centred labels of S, and g their estimates from so many `terms`.

    The second kind count for less, so that one which cannot be balanced does not spoil the first.
    """
    pairs = zip(S.attributes, S.widths, strict=True)
    count = sum(width for attribute, width in pairs if attribute is not COMBINATION)
    own, added = np.hsplit(np.eye(t.shape[1]), [count])
    first = own @ _predictable(g[:, :count], t[:, :count], terms)
    if not added.size:
        return np.asarray(first)
    added = added - own @ np.linalg.lstsq(t[:, :count], t[:, count:], rcond=1e-7)[0]
    return np.hstack([first, _COMBINED * added @ _predictable(g @ added, t @ added, terms)])


def _predictable(g: Host, t: Host, terms: int) -> Host:
    """The unit-variance directions of the labels t that their estimates g follow beyond chance.

    The others are the same in every level already, and balancing their noise would cost accuracy.
    """
    white = whitener(t.T @ t / len(t))
    cross = white.T @ (g - g.mean(axis=0)).T @ t @ white / len(t)
    values, vectors = np.linalg.eigh((cross + cross.T) / 2)
    chance = (terms**0.5 + len(values) ** 0.5) ** 2 / len(t)
    return np.asarray(white @ vectors[:, values > min(chance, 0.05)])
