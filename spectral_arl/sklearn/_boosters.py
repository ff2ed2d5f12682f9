"""The native Booster of LightGBM or XGBoost, as a frozen scikit-learn estimator."""

import sys
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.frozen import FrozenEstimator

from spectral_arl_backends import Host

from .._core.errors import InvalidTypeError, InvalidValueError
from ._base import eager_frame


def as_estimator(model: Any, classifies: bool) -> Any:
    """Wrap a native Booster, frozen or not, as a frozen classifier or regressor.

    Any other `model` must be a scikit-learn estimator, and is returned as it is.
    """
    inner = model.estimator if isinstance(model, FrozenEstimator) else model
    if _library_of(inner):
        wrapper = _BoosterClassifier if classifies else _BoosterRegressor
        return FrozenEstimator(wrapper(inner))
    if isinstance(inner, type) or not (hasattr(inner, "get_params") and hasattr(inner, "fit")):
        raise InvalidTypeError(
            "estimator must be a scikit-learn estimator, or the Booster of LightGBM or XGBoost; got"
            f" {inner!r}. Put any other model in a subclass of sklearn.base.BaseEstimator."
        )
    return model


def _library_of(model: Any) -> str:
    """The name of the library whose Booster `model` is, or "" if it is none."""
    for name in ("lightgbm", "xgboost"):
        if isinstance(model, getattr(sys.modules.get(name), "Booster", ())):
            return name
    return ""


class NativeBooster(BaseEstimator):  # type: ignore[misc]
    """A fitted `booster` with scikit-learn's interface.

    It cannot be fitted again, so `stand_in` gives an estimator to learn other targets in its place.
    """

    def __init__(self, booster: Any) -> None:
        self.booster = booster

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any) -> "NativeBooster":
        raise NotImplementedError

    @property
    def _is_lightgbm(self) -> bool:
        return _library_of(self.booster) == "lightgbm"

    @property
    def feature_names_in_(self) -> Any:
        return self.booster.feature_name() if self._is_lightgbm else self.booster.feature_names

    def stand_in(self) -> Any:
        """An unfitted scikit-learn estimator of the booster's library, with default settings."""
        kind = "Classifier" if isinstance(self, ClassifierMixin) else "Regressor"
        if self._is_lightgbm:
            return getattr(sys.modules["lightgbm"], f"LGBM{kind}")(verbose=-1)
        return getattr(sys.modules["xgboost"], f"XGB{kind}")(enable_categorical=True)

    def _outputs(self, X: Any) -> Host:
        """The booster's predictions for X, from its best iteration if it stopped early."""
        if self._is_lightgbm:
            return np.asarray(self.booster.predict(X))
        if self.booster.feature_names is None and (frame := eager_frame(X)) is not None:
            X = frame.to_numpy()
        rounds = int(self.booster.attr("best_iteration") or -1) + 1  # 0 stands for all
        return np.asarray(self.booster.inplace_predict(X, iteration_range=(0, rounds)))


class _BoosterRegressor(RegressorMixin, NativeBooster):  # type: ignore[misc]
    def predict(self, X: Any) -> Host:
        return self._outputs(X)


class _BoosterClassifier(ClassifierMixin, NativeBooster):  # type: ignore[misc]
    @property
    def classes_(self) -> Host:
        """The numbers 0, 1, 2 and so on, which are all that a Booster knows of its classes."""
        if self._is_lightgbm:
            return np.arange(max(2, self.booster.num_model_per_iteration()))
        outputs = self.booster.inplace_predict(
            np.zeros((1, self.booster.num_features())),
            predict_type="margin",
            validate_features=False,
        )
        return np.arange(max(2, outputs.size))

    def predict_proba(self, X: Any) -> Host:
        p = self._outputs(X)
        p = p if p.ndim == 2 else np.column_stack([1 - p, p])
        if p.min() < 0 or p.shape[1] != len(self.classes_):
            raise InvalidValueError(
                "The Booster does not predict probabilities. Train it with an objective that does,"
                " or use CertifiedRegressor."
            )
        return p

    def predict(self, X: Any) -> Host:
        return np.asarray(self.predict_proba(X).argmax(axis=1))
