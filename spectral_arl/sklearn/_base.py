"""What the estimators share: scikit-learn's conventions for input, and fitting in batches."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import assert_all_finite, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from spectral_arl_backends import ForkSafeLock, adapter_for, to_host

from .._batches.moments import Moments
from .._core.errors import InvalidValueError, warn
from .._data.labels import Classes
from .._input.annotated import var_names
from .._input.matrices import known_to_numpy
from ._sensitive import has_float_codes, kind_of, more_codes, position_of

_FIXED_BY_FIRST_BATCH = ("sensitive_columns", "kernel", "solver", "standardize")
_lock = ForkSafeLock()


def eager_frame(X: Any) -> Any:
    """X as a Narwhals data frame, or None if it is not a data frame that is held in memory."""
    frame = nw.from_native(X, pass_through=True, eager_only=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def class_target(y: Any) -> Classes:
    """Run scikit-learn's checks of a classifier's target on `y`, and wrap it as `Classes`."""
    values = column_or_1d(y.values if isinstance(y, Classes) else y, warn=True)
    if not isinstance(y, Classes):
        assert_all_finite(values, input_name="y")
        check_classification_targets(values)
    return Classes(y if hasattr(y, "iloc") and y.ndim == 1 else values)


class Transformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """The base of the estimators, each of which holds one fitted model of this library.

    `fit` stores the model at once. `partial_fit` only adds to running moments, and the model is
    solved from those when it is first needed.
    """

    # A splitter's groups must not become an error for those who route metadata.
    __metadata_request__fit = {"groups": False}  # noqa: RUF012

    _fitted: Any
    _moments: Moments | None
    _batch_settings: dict[str, Any]  # the parameters at the last call of partial_fit

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def _solve(self, moments: Moments, settings: dict[str, Any]) -> Any:
        """Fit the model from the `moments` of all batches, with the estimator's `settings`."""
        raise NotImplementedError

    @property
    def _model(self) -> Any:
        """The fitted model, which is solved here if batches were added since its last use."""
        check_is_fitted(self)
        if self._fitted is None and self._moments is not None:
            self._fitted = self._solve(self._moments, self._batch_settings)
        return self._fitted

    def _arguments(self, sample_weight: Any, groups: Any) -> dict[str, Any]:
        """The keyword arguments for `fit`, `erase` or `cca`, from the estimator's parameters."""
        settings: dict[str, Any] = self.get_params(deep=False)
        own = {k: v for k, v in settings.items() if k not in ("sensitive_columns", "random_state")}
        return own | {"seed": self._seed(), "sample_weight": sample_weight, "groups": groups}

    def _keep(self, model: Any) -> Self:
        """Store the `model` that `fit` made, and forget any earlier batches."""
        self._fitted = model
        self._moments = None
        return self

    def _fresh(self, seed: int = 0) -> Moments:
        """Empty moments for the first batch. A subclass refuses settings that need all rows."""
        return Moments(backend=self.backend)

    def _add(self, read: Callable[[bool], tuple[Any, Any, Any]], sample_weight: Any) -> Self:
        """Add to the moments the batch (X, Y, S) that ``read(is_first_batch)`` gives."""
        with _lock:  # several threads' first batches would each start their own sums
            settings = self.get_params(deep=False)
            moments = getattr(self, "_moments", None)
            if moments is None and self.__sklearn_is_fitted__():
                warn("fit keeps no sums, so partial_fit starts afresh. Use it for every batch.")
            if moments:
                self._check_unchanged(settings)
            batch = read(moments is None)
            moments = moments or self._fresh(self._seed())
            moments.update(*batch, sample_weight=sample_weight)
            self._fitted = None
            self._moments = moments
            self._batch_settings = settings
        return self

    def _check_unchanged(self, settings: dict[str, Any]) -> None:
        """Refuse `settings` under which a batch could not be added to the earlier ones."""
        for name in _FIXED_BY_FIRST_BATCH:
            before, now = self._batch_settings.get(name, ""), settings.get(name, "")
            if not np.array_equal(before, now):
                raise InvalidValueError(
                    f"{name} was {before!r} for the earlier batches, and cannot become {now!r}."
                    " Set it back, or start again with sklearn.clone."
                )

    def _seed(self) -> int:
        """An integer seed from `random_state`, which may also be None or a RandomState."""
        state = getattr(self, "random_state", 0)
        if isinstance(state, Integral):
            return int(state)
        return int(check_random_state(state).randint(2**31))

    def _checked(self, X: Any, reset: bool) -> Any:
        """Validate X as scikit-learn expects. With `reset`, record its columns for later calls.

        Data frames keep their text and are matched by name. Arrays on a device are not moved.
        """
        if reset:
            self._var_names = var_names(X)
        if eager_frame(X) is not None:
            named = not reset and hasattr(self, "feature_names_in_")
            return X if named else validate_data(self, X, reset=reset, skip_check_array=True)
        expected = getattr(self, "feature_names_in_", getattr(self, "_var_names", ()))
        X = known_to_numpy(X, "X", () if reset else tuple(expected))
        owner = adapter_for(X)
        if owner and owner.name != "numpy":
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(self, X, reset=reset, accept_sparse="csr")


class Supervised(ClassNamePrefixFeaturesOutMixin):  # type: ignore[misc]
    """A mixin for estimators that need y, and whose output columns are the model's components."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return int(self._model.n_components)

    def _required(self, y: Any) -> Any:
        """Return `y`, or raise the error that scikit-learn's checks expect if it is None."""
        if y is None:
            name = type(self).__name__
            raise InvalidValueError(f"{name} requires y to be passed, but the target y is None.")
        return y


class SensitiveTransformer(Transformer):
    """An estimator that takes S from `sensitive_features`, or from `sensitive_columns` of X.

    A fit records the positions of those columns in `_hidden`, and in `_kinds` whether each is read
    as `Classes` or `Numeric`. `_codes` has the values seen so far in each column of floats that was
    taken for classes.
    """

    # With routing on, S is passed in without a call of set_fit_request.
    __metadata_request__fit = {"sensitive_features": True}  # noqa: RUF012
    __metadata_request__partial_fit = {"sensitive_features": True}  # noqa: RUF012

    def _separate(
        self, X: Any, sensitive_features: Any, reset: bool = True, groups: Any = None
    ) -> tuple[Any, Any]:
        """Return the features and S: X without its sensitive columns, and those columns.

        With `reset`, which is for a fit or a first batch, it decides how each such column is read.
        """
        if (sensitive_features is None) == (self.sensitive_columns is None):
            raise InvalidValueError(
                "Give S in exactly one way: fit(X, y, sensitive_features=S), or sensitive_columns="
                " for columns of X. In a Pipeline, pass stepname__sensitive_features=S, or enable"
                " sklearn.set_config(enable_metadata_routing=True)."
            )
        X = self._checked(X, reset)
        if reset:
            self._hidden = self._positions(X)
        if not self._hidden:
            return X, sensitive_features
        columns = self._sensitive_columns(X)
        if reset:
            rest = self._without(X)
            self._kinds = {name: kind_of(name, v, rest, groups) for name, v in columns.items()}
            self._codes = {name: np.zeros(0) for name, v in columns.items() if has_float_codes(v)}
        self._codes = {name: more_codes(name, c, columns[name]) for name, c in self._codes.items()}
        S = {}
        for name, values in columns.items():
            kind = self._kinds[name]
            S[name] = kind(values) if kind else values
        return self._without(X), S

    def _sensitive_columns(self, X: Any) -> dict[Any, Any]:
        """The sensitive columns of X by name. Those of an array are called x0, x1 and so on."""
        if (frame := eager_frame(X)) is not None:
            return {name: frame.get_column(name).to_native() for name in self._names(frame)}
        S = _columns(X, self._hidden)
        S = S.toarray() if hasattr(S, "toarray") else to_host(S)
        return {f"x{j}": values for j, values in zip(self._hidden, S.T, strict=True)}

    def _positions(self, X: Any) -> list[int]:
        """The positions in X of `sensitive_columns`, which has names, positions or a mask."""
        given, count = self.sensitive_columns, self.n_features_in_
        frame = eager_frame(X)
        names = [] if frame is None else list(frame.columns)
        if given is None:
            columns = []
        elif np.ndim(given) == 0:
            columns = [given]
        else:
            columns = list(given)
        if len(columns) == count and all(isinstance(c, bool | np.bool_) for c in columns):
            positions = np.flatnonzero(columns).tolist()
        else:
            positions = [position_of(column, names, count) for column in columns]
        if len(set(positions)) == count or (given is not None and not positions):
            raise InvalidValueError(
                f"sensitive_columns={given!r} must name some, but not all, of the {count}"
                " feature(s) of X."
            )
        return list(positions)

    def _names(self, frame: Any) -> list[Any]:
        """The names that the sensitive columns had in the fit, or else have in `frame`."""
        names = getattr(self, "feature_names_in_", frame.columns)
        return [names[j] for j in self._hidden]

    def _without(self, X: Any) -> Any:
        """X without its sensitive columns."""
        if not self._hidden:
            return X
        if (frame := eager_frame(X)) is not None:
            return frame.drop(self._names(frame), strict=False).to_native()
        return _columns(X, [j for j in range(X.shape[1]) if j not in self._hidden])

    def _features(self, X: Any) -> Any:
        """Validate new rows X for the fitted estimator, and drop their sensitive columns."""
        check_is_fitted(self)
        return self._without(self._checked(X, reset=False))

    def transform(self, X: Any) -> Any:
        """Apply the fitted model. S is not needed.

        Parameters
        ----------
        X : shape (n, d)
            Rows with the columns of the fit.

        Returns
        -------
        array of shape (n, output columns)
        """
        features = self._features(X)
        return self._model.transform(features)


def _columns(X: Any, positions: list[int]) -> Any:
    return X[:, np.array(positions)]
