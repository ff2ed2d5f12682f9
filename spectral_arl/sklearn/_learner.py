"""The learner of a certified encoder that predicts Y and S with copies of the user's estimator."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from spectral_arl_backends import Host

from .._base.model import Origin
from .._core import checks
from .._core.errors import InvalidValueError, warn
from .._core.precision import inverse_spread
from .._data.dataset import Dataset
from .._data.rows import Rows, UnreadRows, take_rows
from .._encoders.certified.build import Predictor
from .._encoders.certified.expectations import calibrate_scores, cells_of, final_where_common
from .._input.matrices import read_rows
from .._mapping.maps import CentredColumns
from .._mapping.projection import Projection
from .._solvers.settings import Exact
from .._theory.spectral import Objective
from ._frozen import for_another_target, has_memorised, is_frozen
from ._scores import FoldIndices, Scorer, cross_fitted, scores_of

_MISSED = 0.05  # the correlation, beyond chance, by which a model of S may trail that of Y
_ENOUGH_ROWS = 1500  # the rows that suffice to tell whether a frozen model has seen them
_MOST_ROWS = 50_000  # the most rows to which its copies are fitted for that test


class EstimatorLearner:
    """A `Learner` in which `estimator` learns Y, and copies of `of_groups` learn the groups of S.

    Both learn from the rows of `data`. `y` is the target as the user gave it, and `cv` makes the
    folds. If `of_groups` is None, copies of `estimator` take its place.

    `scorers` has the fitted models, that of Y first. A frozen model `is_unchecked` if no copy of it
    could be fitted, to tell whether it has seen the rows.
    """

    def __init__(self, estimator: Any, of_groups: Any, data: Dataset, y: Any, cv: Any) -> None:
        assert isinstance(data.rows, UnreadRows)
        self._estimator = estimator
        self._of_groups = of_groups
        self._data = data
        self._X = data.rows.argument
        self._y = y
        self._folds = _folds(cv, self._X, y, data)
        classes, codes = data.target.attributes[0].classes, data.target.columns[0]
        # A class that only the held-out rows have gets no score.
        self._classes = None if classes is None else classes[np.unique(codes)].tolist()
        self.scorers: list[Scorer] = []
        self.is_unchecked = False

    def learn_target(self, rows: Host) -> Host:
        """Fit the estimator to Y, and return the out-of-fold scores of some of its `rows`."""
        scorer, self._of_y = cross_fitted(
            self._estimator, self._X, self._y, self._classes, self._folds
        )
        if is_frozen(self._estimator):
            self._refuse_memorised()
        self.scorers = [scorer]
        return np.asarray(self._of_y[rows])

    def learn_groups(self, groups: Dataset, rows: Host, objective: Objective) -> Predictor:
        """Fit a model of each group of S, and calibrate the scores for Y and S on the `rows`."""

        def final_scores(positions: Host) -> Host:
            return scores_of(self.scorers, take_rows(self._X, rows[positions]))

        sensitive = groups.sensitive
        parts = [self._of_y]
        for attribute, column in zip(sensitive.attributes, sensitive.columns, strict=True):
            parts.append(self._learn_cells(attribute.label, cells_of(sensitive, column)[0]))
        scores = read_rows(final_where_common(np.hstack(parts)[rows], final_scores))
        widths = [part.shape[1] for part in parts]
        data = replace(groups.select(rows), rows=scores)
        return Predictor(
            Projection(CentredColumns(np.zeros(scores.width)), scores.layout, "float64"),
            calibrate_scores(scores.take(slice(0, len(scores))), widths, data, objective),
            Origin(solver=Exact(), backend="numpy", rows=len(groups)),
        )

    def inputs(self, rows: Rows) -> Rows:
        """The encoder's input for some `rows` of X: their scores from all the fitted models."""
        assert isinstance(rows, UnreadRows)
        return read_rows(scores_of(self.scorers, rows.argument))

    def _learn_cells(self, label: str, cells: Host) -> Host:
        """Fit a model of each cell against the rest, and return their out-of-fold scores.

        `cells` numbers each row's group of the attribute `label`, or its pair of a class of Y and a
        group. Two cells need only one model.
        """
        learner = self._of_groups
        unit = 1.0
        if learner is None:
            learner = for_another_target(self._estimator)
            if self._classes is None:  # a regressor's penalties suit a target as wide as Y
                unit = float(2 * self._data.target.columns[0].std() or 1)
        count = cells.max() + 1
        modelled = [1] if count == 2 else range(count)
        wanted = [(cells == cell).astype(int) for cell in modelled]
        try:
            fits = [cross_fitted(learner, self._X, y, [0, 1], self._folds, unit) for y in wanted]
        except Exception as error:
            error.add_note("That was while learning S from X. Give another attribute_estimator.")
            raise
        if any(_misses(y, own, self._of_y) for y, (_, own) in zip(wanted, fits, strict=True)):
            warn(
                f"The model of {label} finds it less well than the model of Y does, so the bands"
                " may lose accuracy, or balance, for nothing. Give another attribute_estimator,"
                " such as a classifier with the same preprocessing."
            )
        self.scorers += [scorer for scorer, _ in fits]
        return np.hstack([scores for _, scores in fits])

    def _refuse_memorised(self) -> None:
        """Refuse a frozen model that predicts these rows like a copy that has seen them."""
        try:
            rows, *of_copies = self._scores_of_copies()
        except Exception:  # whatever someone else's fit may raise
            self.is_unchecked = True
            return
        Y = self._data.target.block(rows)
        if self._classes is not None:
            Y = Y[:, np.unique(self._data.target.columns[0])]
        predictions = [self._as_expected(own) for own in (self._of_y[rows], *of_copies)]
        if has_memorised(Y[:, -self._of_y.shape[1] :], predictions):
            raise InvalidValueError(
                "The frozen model has been fitted on these rows: it predicts them as only a copy of"
                " it that has seen them does. It scores new rows differently, so a certificate"
                " from these would be false. Give rows that it was not fitted on, or give the"
                " estimator unfrozen."
            )

    def _scores_of_copies(self) -> tuple[Host, ...]:
        """The indices of some rows, then their scores by the three copies of `has_memorised`."""
        copy = for_another_target(self._estimator)
        used = np.zeros(len(self._data), bool)
        used[self._data.draw(_MOST_ROWS, 0)] = True

        def scores(train: Host, test: Host) -> Host:
            known = take_rows(self._X, train), take_rows(self._y, train)
            return Scorer.fit(copy, *known, self._classes)(take_rows(self._X, test))

        tested, new, of_few = [], [], []
        for train, test in self._folds:
            tested.append(test[used[test]])
            new.append(scores(train[used[train]], tested[-1]))
            of_few.append(scores(train[used[train]][::4], tested[-1]))
            if sum(map(len, tested)) >= _ENOUGH_ROWS:
                break
        rows = np.concatenate(tested)
        return rows, scores(np.flatnonzero(used), rows), *map(np.concatenate, (new, of_few))

    def _as_expected(self, scores: Host) -> Host:
        """Turn a `Scorer`'s scores into the expected values of the columns of Y."""
        if self._classes is None:
            return scores
        return np.asarray(expit(scores) if scores.shape[1] == 1 else softmax(scores, axis=1))


def _folds(cv: Any, X: Any, y: Any, data: Dataset) -> FoldIndices:
    """The training and test rows of each fold, from a number of folds or a splitter, `cv`."""
    if not hasattr(cv, "split"):
        numbers = data.folds_of_present(checks.integer("cv", cv, 2))
        return [
            (np.flatnonzero(numbers != k), np.flatnonzero(numbers == k)) for k in np.unique(numbers)
        ]
    folds = list(cv.split(X, y, None if data.copies is not None else data.groups))
    tested = np.sort(np.concatenate([test for _, test in folds]))
    if not np.array_equal(tested, np.arange(len(data))):
        raise InvalidValueError(f"cv must test each row once, as KFold does; got cv={cv!r}.")
    return folds


def _misses(members: Host, own: Host, of_y: Host) -> bool:
    """Whether the model of a group finds it clearly less well than the model of Y does.

    The group's indicator, `members`, is correlated with its `own` scores and with those `of_y`.
    """
    columns = np.column_stack([members, own, of_y])
    columns = (columns - columns.mean(axis=0)) * inverse_spread(columns.var(axis=0))
    _, first, *others = columns[:, 0] @ columns / len(columns)
    return bool(np.abs(others).max() > first + _MISSED + 6 / len(columns) ** 0.5)
