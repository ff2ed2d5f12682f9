"""Copies of someone else's estimator, as the learner of a certified encoder."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from spectral_arl_backends import Host

from .. import _checks
from .._base.model import Origin
from .._data.dataset import Dataset
from .._data.rows import Rows, UnreadRows, take_rows
from .._encoders.certified.build import Predictor
from .._encoders.certified.expectations import calibrate_scores, cells_of, final_where_common
from .._errors import warn
from .._input.matrices import read_rows
from .._maps import CentredColumns
from .._precision import inverse_spread
from .._projection import Projection
from .._solvers.settings import Exact
from .._spectral import Objective
from ._frozen import for_another_target, has_memorised, is_frozen
from ._scores import Folds, Scorer, cross_fitted, scores_of

_MISSED = 0.05  # of correlation, beyond chance
_ENOUGH_ROWS = 1500  # on which to tell whether a frozen model has seen them
_MOST_ROWS = 50_000  # to which its copies are fitted for that


class EstimatorLearner:
    """`estimator` learns Y from the rows of `data`, and a copy of `of_groups` each group of S.

    `scorers` has the fitted models, that of Y first. A frozen model `is_unchecked` if no copy of it
    could be fitted, to tell whether it has seen the rows.
    """

    def __init__(self, estimator: Any, of_groups: Any, data: Dataset, y: Any, cv: Any) -> None:
        self._estimator, self._of_groups, self._data = estimator, of_groups, data
        assert isinstance(data.rows, UnreadRows)
        self._X, self._y = data.rows.argument, y
        self._folds = _folds(cv, self._X, y, data)
        classes, codes = data.target.attributes[0].classes, data.target.columns[0]
        # A class that only the held-out rows have gets no score.
        self._classes = None if classes is None else classes[np.unique(codes)].tolist()
        self.scorers: list[Scorer] = []
        self.is_unchecked = False

    def learn_target(self, rows: Host) -> Host:
        scorer, self._of_y = cross_fitted(
            self._estimator, self._X, self._y, self._classes, self._folds
        )
        if is_frozen(self._estimator):
            self._refuse_memorised()
        self.scorers = [scorer]
        return np.asarray(self._of_y[rows])

    def learn_groups(self, groups: Dataset, rows: Host, objective: Objective) -> Predictor:
        parts = [self._of_y]
        for attribute, column in zip(
            groups.sensitive.attributes, groups.sensitive.columns, strict=True
        ):
            parts.append(self._learn_cells(attribute.label, cells_of(groups.sensitive, column)[0]))
        scores = read_rows(
            final_where_common(
                np.hstack(parts)[rows],
                lambda at: scores_of(self.scorers, take_rows(self._X, rows[at])),
            )
        )
        widths, data = [part.shape[1] for part in parts], replace(groups.select(rows), rows=scores)
        return Predictor(
            Projection(CentredColumns(np.zeros(scores.width)), scores.layout, "float64"),
            calibrate_scores(scores.take(slice(0, len(scores))), widths, data, objective),
            Origin(solver=Exact(), backend="numpy", rows=len(groups)),
        )

    def inputs(self, rows: Rows) -> Rows:
        assert isinstance(rows, UnreadRows)
        return read_rows(scores_of(self.scorers, rows.argument))

    def _learn_cells(self, label: str, cells: Host) -> Host:
        """Fit a model of each cell against the rest, and return their out-of-fold scores."""
        learner, unit, count = self._of_groups, 1.0, cells.max() + 1
        if learner is None:  # a regressor's penalties suit a target that is as wide as Y
            learner = for_another_target(self._estimator)
            if self._classes is None:
                unit = float(2 * self._data.target.columns[0].std() or 1)
        wanted = [1 * (cells == c) for c in ([1] if count == 2 else range(count))]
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
        """Compare the frozen model with copies of it that have, and have not, seen these rows."""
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
            raise ValueError(
                "The frozen model has been fitted on these rows: it predicts them as only a copy of"
                " it that has seen them does. It scores new rows differently, so a certificate"
                " from these would be false. Give rows that it was not fitted on, or give the"
                " estimator unfrozen."
            )

    def _scores_of_copies(self) -> tuple[Host, ...]:
        """Some rows, and their scores by the three copies that `has_memorised` compares."""
        copy, used = for_another_target(self._estimator), np.zeros(len(self._data), bool)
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
        """Predictions of Y's columns, from a `Scorer`'s scores."""
        if self._classes is None:
            return scores
        return np.asarray(expit(scores) if scores.shape[1] == 1 else softmax(scores, axis=1))


def _folds(cv: Any, X: Any, y: Any, data: Dataset) -> Folds:
    if not hasattr(cv, "split"):
        numbers = data.folds_of_present(_checks.integer("cv", cv, 2))
        return [
            (np.flatnonzero(numbers != k), np.flatnonzero(numbers == k)) for k in np.unique(numbers)
        ]
    folds = list(cv.split(X, y, None if data.copies is not None else data.groups))
    tested = np.sort(np.concatenate([test for _, test in folds]))
    if not np.array_equal(tested, np.arange(len(data))):
        raise ValueError(f"cv must test each row once, as KFold does; got cv={cv!r}.")
    return folds


def _misses(members: Host, own: Host, of_y: Host) -> bool:
    """Whether the `members` of a group follow its `own` scores clearly less than a score of Y."""
    columns = np.column_stack([members, own, of_y])
    columns = (columns - columns.mean(axis=0)) * inverse_spread(columns.var(axis=0))
    _, first, *others = columns[:, 0] @ columns / len(columns)
    return bool(np.abs(others).max() > first + _MISSED + 6 / len(columns) ** 0.5)
