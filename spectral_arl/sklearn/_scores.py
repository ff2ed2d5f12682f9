"""The scores of any estimator: out of fold on its own rows, and from its final fit on new ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.frozen import FrozenEstimator

from spectral_arl_backends import Host

from .._core.errors import InvalidValueError
from .._data.rows import row_count, take_rows

FoldIndices = Sequence[tuple[Host, Host]]  # for each fold, the rows to fit and those to predict

# Probabilities below this keep their order, but little of their logarithm's range.
_FLOOR = 1e-4
# The most rows on which a fold's scores are matched to those of the final fit.
_MATCHED_ROWS = 4000
# With fewer rows in a class, boosted trees cannot hold some out to stop early by.
_FEWEST_IN_CLASS = 2


@dataclass(frozen=True)
class Scorer:
    """A fitted `model` as a function from X to scores: its predictions, or log-probabilities.

    `classes` is None for a number. Two classes get one logit. With no model, the rows were all of
    one class, and the scores are 0. A regressor that stands in for a classifier is fitted to one
    `unit` for no and two for yes, since some losses need a positive target.
    """

    model: Any
    classes: list[Any] | None
    unit: float = 1.0

    @classmethod
    def fit(
        cls, estimator: Any, X: Any, y: Any, classes: list[Any] | None, unit: float = 1.0
    ) -> "Scorer":
        """Fit a copy of `estimator` to X and y, or take it as it is if it is frozen.

        `classes` is None if y is a number. If y has fewer than two classes with enough rows, no
        model is fitted. A regressor that is given two classes learns `unit` * (y + 1).
        """
        if isinstance(estimator, FrozenEstimator):
            return cls(estimator, classes)
        if classes is None:
            return cls(clone(estimator).fit(X, y), None)
        if np.sum(np.unique(y, return_counts=True)[1] >= _FEWEST_IN_CLASS) < 2:
            return cls(None, classes)
        if not _classifies(estimator):
            return cls(clone(estimator).fit(X, unit * (y + 1.0)), classes, unit)
        return cls(_fitted_classifier(estimator, X, y), classes)

    def __call__(self, X: Any) -> Host:
        """The scores of the rows X, of shape (rows, scores)."""
        scores = self._of_each_class(X) if self.classes else self.model.predict(X)
        scores = np.asarray(scores, "float64").reshape(row_count(X), -1)
        if not np.isfinite(scores).all():
            row = int(np.argmin(np.isfinite(scores).all(axis=1)))
            raise InvalidValueError(
                f"{self.model!r} gives no finite prediction for row {row}. Check that row."
            )
        return np.asarray(np.diff(scores) if len(self.classes or ()) == 2 else scores)

    def _of_each_class(self, X: Any) -> Host:
        """The log-probability of each class for each row, or the model's nearest to that."""
        model, classes = self.model, self.classes or []
        if model is None:
            return np.zeros((row_count(X), len(classes)))
        if not _classifies(model):
            p = np.clip(np.ravel(model.predict(X)) / self.unit - 1, 0.01, 0.99)
            return np.column_stack([np.log1p(-p), np.log(p)])
        known = np.asarray(model.classes_).tolist()
        if hasattr(model, "predict_proba"):
            p = np.asarray(model.predict_proba(X), "float64")
            own = 0.95 * np.log(p + _FLOOR) + 0.05 * np.log(p + 1e-20)
        elif hasattr(model, "decision_function"):
            own = np.asarray(model.decision_function(X))
            own = own if own.ndim > 1 else np.column_stack([-own, own])
        else:
            own = np.asarray(model.predict(X))[:, None] == np.asarray(known)
        own = np.column_stack([own, own.min(axis=1)])  # for a class that its rows lacked
        return np.asarray(own[:, [known.index(c) if c in known else -1 for c in classes]], float)


def _classifies(estimator: Any) -> bool:
    return hasattr(estimator, "predict_proba") or bool(is_classifier(estimator))


def _fitted_classifier(estimator: Any, X: Any, y: Any) -> Any:
    """Fit a copy of a classifier to a subset of the rows, which may lack a rare class.

    XGBoost takes only the classes 0, 1, 2 and so on, with no gap. If the fit fails, it is tried
    again with one made-up row for each class that is absent.
    """
    try:
        return clone(estimator).fit(X, y)
    except ValueError:
        labels = np.asarray(y)
        if labels.dtype.kind not in "iuf":
            raise
        absent = np.setdiff1d(np.arange(min(labels.max(), len(labels))), labels)
        if not len(absent):
            raise
    rows = np.r_[np.arange(len(labels)), np.arange(len(absent))]
    return clone(estimator).fit(take_rows(X, rows), np.r_[labels, absent.astype(labels.dtype)])


def scores_of(scorers: Sequence[Scorer], X: Any) -> Host:
    """The scores of all the `scorers`, side by side."""
    return np.hstack([scorer(X) for scorer in scorers])


def cross_fitted(
    estimator: Any, X: Any, y: Any, classes: list[Any] | None, folds: FoldIndices, unit: float = 1.0
) -> tuple[Scorer, Host]:
    """A scorer that is fitted to all rows, and each row's scores from a fit without its fold.

    The bands are balanced on the second and applied to the first, so both must have one scale.
    Each fold's has its own, as boosting that stops earlier gives milder scores. So its quantiles
    are matched to the final fit's, on rows that both have seen.
    """
    final = Scorer.fit(estimator, X, y, classes, unit)
    scores = final(X)
    if isinstance(estimator, FrozenEstimator):
        return final, scores
    out_of_fold = np.empty_like(scores)
    for train, test in folds:
        fold = Scorer.fit(estimator, take_rows(X, train), take_rows(y, train), classes, unit)
        seen = train[:: -(-len(train) // _MATCHED_ROWS)]
        of_seen, of_test = np.split(fold(take_rows(X, np.r_[seen, test])), [len(seen)])
        for j in range(of_test.shape[1]):
            out_of_fold[test, j] = _match_quantiles(of_test[:, j], of_seen[:, j], scores[seen, j])
    return final, out_of_fold


def _match_quantiles(values: Host, source: Host, target: Host) -> Host:
    """Pass `values` through the rising map that takes the quantiles of `source` to `target`'s.

    Tied values of `source` go to the mean of their quantiles. Beyond its range, the map is a shift.
    """
    knots, ties = np.unique(np.sort(source), return_inverse=True)
    shifts = np.bincount(ties, np.sort(target)) / np.bincount(ties) - knots
    return np.asarray(values + np.interp(values, knots, shifts))
