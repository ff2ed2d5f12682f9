"""The scores of any estimator: out of fold on its own rows, and from its final fit on new ones."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from inspect import Parameter, signature
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.utils import _safe_indexing  # documented, despite its name

from spectral_arl_backends import Host

Folds = Sequence[tuple[Host, Host]]  # the rows to fit, and those to predict

# The settings of scikit-learn, XGBoost and LightGBM that suit one target, or need rows to stop by.
_OF_THE_TARGET = re.compile(
    "base_score|class_prior|class_weight|early_stopping_rounds?|eval_metric|is_unbalance"
    "|monotone_constraints?|monotonic_cst|num_class(es)?|priors|scale_pos_weight"
)
_ROBUST_LOSS = re.compile("absolute|quantile|huber|fair|mape|mae|l1")  # which ignores a minority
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
        target = y if _classifies(estimator) else unit * (y + 1.0)
        return cls(clone(estimator).fit(X, target), classes, unit)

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


def frozen_parts(estimator: Any) -> dict[str, Any]:
    """By the names of their parameters, such as a pipeline's steps."""
    return {k: v for k, v in estimator.get_params().items() if isinstance(v, FrozenEstimator)}


def unfrozen(estimator: Any) -> Any:
    """A copy of which every part can be fitted."""
    if isinstance(estimator, FrozenEstimator):
        return unfrozen(estimator.estimator)
    parts = {name: unfrozen(part) for name, part in frozen_parts(estimator).items()}
    return clone(estimator).set_params(**parts)


def for_another_target(estimator: Any) -> Any:
    """An `unfrozen` copy, with defaults for the settings that suit only the estimator's target."""
    copy = unfrozen(estimator)
    for part in (copy, *copy.get_params().values()):
        for name in _settings_of_the_target(part) if isinstance(part, BaseEstimator) else ():
            listed = (signature(c).parameters for c in type(part).__mro__)
            default = next((p[name].default for p in listed if name in p), None)
            if default is not Parameter.empty:
                part.set_params(**{name: default})
    return copy


def _settings_of_the_target(estimator: Any) -> list[str]:
    own = estimator.get_params(deep=False)

    def is_of_the_target(name: str) -> bool:
        if name == "metric":  # without an objective, that is a distance
            return "objective" in own
        if name in ("loss", "objective") and is_regressor(estimator):
            return bool(_ROBUST_LOSS.search(str(own[name])))
        return name == "objective" or bool(_OF_THE_TARGET.fullmatch(name))

    return list(filter(is_of_the_target, own))


def row_count(X: Any) -> int:
    return int(X.shape[0] if hasattr(X, "shape") else len(X))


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
        fold = Scorer.fit(
            estimator, _safe_indexing(X, train), _safe_indexing(y, train), classes, unit
        )
        seen = train[:: -(-len(train) // _MATCHED_ROWS)]
        own, common = fold(_safe_indexing(X, np.r_[seen, test])), np.sort(scores[seen], axis=0)
        for j, column in enumerate(own.T):
            knots, ties = np.unique(np.sort(column[: len(seen)]), return_inverse=True)
            shifts = np.bincount(ties, common[:, j]) / np.bincount(ties) - knots
            out_of_fold[test, j] = column[len(seen) :] + np.interp(
                column[len(seen) :], knots, shifts
            )
    return final, out_of_fold
