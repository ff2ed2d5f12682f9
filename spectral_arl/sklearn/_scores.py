"""The scores of any estimator: out of fold on its own rows, and from its final fit on new ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.frozen import FrozenEstimator

from spectral_arl_backends import Host

from .._data.rows import row_count, take_rows

Folds = Sequence[tuple[Host, Host]]  # the rows to fit, and those to predict

_FLOOR = 1e-4  # below which probabilities keep their order, and little of their logarithm's range
_MATCHED_ROWS = 4000
_FEWEST_IN_CLASS = 2  # below which boosted trees cannot hold out rows to stop early by


@dataclass(frozen=True)
class Scorer:
    """A fitted `model`'s prediction of a number or, for `classes`, their log-probabilities.

    Two classes get one logit. With no model, the rows were all of one class, and the scores are 0.
    A regressor gets one `unit` for no and two for yes, since some losses need a positive target.
    """

    model: Any
    classes: list[Any] | None
    unit: float = 1.0

    @classmethod
    def fit(
        cls, estimator: Any, X: Any, y: Any, classes: list[Any] | None, unit: float = 1.0
    ) -> "Scorer":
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
        """Shape (rows, scores)."""
        scores = self._of_each_class(X) if self.classes else self.model.predict(X)
        scores = np.asarray(scores, "float64").reshape(row_count(X), -1)
        if not np.isfinite(scores).all():
            row = int(np.argmin(np.isfinite(scores).all(axis=1)))
            raise ValueError(
                f"{self.model!r} gives no finite prediction for row {row}. Check that row."
            )
        return np.asarray(np.diff(scores) if len(self.classes or ()) == 2 else scores)

    def _of_each_class(self, X: Any) -> Host:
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
    """A copy that is fitted to some of the rows, which may lack a rare class.

    XGBoost takes only the classes 0, 1, 2 and so on. It gets a stand-in for each that is absent.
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
    estimator: Any, X: Any, y: Any, classes: list[Any] | None, folds: Folds, unit: float = 1.0
) -> tuple[Scorer, Host]:
    """The fit to all the rows, and each row's scores from the fit without its fold.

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
        own, common = fold(take_rows(X, np.r_[seen, test])), np.sort(scores[seen], axis=0)
        for j, column in enumerate(own.T):
            knots, ties = np.unique(np.sort(column[: len(seen)]), return_inverse=True)
            shifts = np.bincount(ties, common[:, j]) / np.bincount(ties) - knots
            out_of_fold[test, j] = column[len(seen) :] + np.interp(
                column[len(seen) :], knots, shifts
            )
    return final, out_of_fold
