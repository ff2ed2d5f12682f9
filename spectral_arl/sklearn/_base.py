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

from spectral_arl_backends import ForkSafeLock, Host, adapter_for, to_host

from .._batches.moments import Moments
from .._data.classes import ALWAYS_CLASSES, FEW_CLASSES, few_values
from .._data.column import Column
from .._data.labels import Classes, Numeric
from .._data.whole_numbers import classes_or_number, may_be_classes
from .._errors import warn
from .._input.annotated import var_names
from .._input.datasets import read_groups
from .._input.forms import frame_columns
from .._input.matrices import known_to_numpy, read_rows
from .._tables.layout import Frame
from .._tables.notes import Notes

_FIXED_BY_FIRST_BATCH = ("sensitive_columns", "kernel", "solver", "standardize")
_lock = ForkSafeLock()


def eager_frame(X: Any) -> Any:
    frame = nw.from_native(X, pass_through=True, eager_only=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def class_target(y: Any) -> Classes:
    """y as classes, once it has passed scikit-learn's checks."""
    values = column_or_1d(y.values if isinstance(y, Classes) else y, warn=True)
    if not isinstance(y, Classes):
        assert_all_finite(values, input_name="y")
        check_classification_targets(values)
    return Classes(y if hasattr(y, "iloc") and y.ndim == 1 else values)


class Transformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Holds one fitted model. After `partial_fit` it is solved for when it is first needed."""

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
        raise NotImplementedError

    @property
    def _model(self) -> Any:
        check_is_fitted(self)
        if self._fitted is None and self._moments is not None:
            self._fitted = self._solve(self._moments, self._batch_settings)
        return self._fitted

    def _arguments(self, sample_weight: Any, groups: Any) -> dict[str, Any]:
        """The keywords of the function that the estimator stands for."""
        settings: dict[str, Any] = self.get_params(deep=False)
        own = {k: v for k, v in settings.items() if k not in ("sensitive_columns", "random_state")}
        return own | {"seed": self._seed(), "sample_weight": sample_weight, "groups": groups}

    def _keep(self, model: Any) -> Self:
        self._fitted, self._moments = model, None
        return self

    def _fresh(self, seed: int = 0) -> Moments:
        """Empty sums for these settings. Raises the reason, if they cannot be fitted in batches."""
        return Moments(backend=self.backend)

    def _add(self, read: Callable[[bool], tuple[Any, Any, Any]], sample_weight: Any) -> Self:
        """Add the batch (X, Y, S) that ``read(is_first_batch)`` gives."""
        with _lock:  # several threads' first batches would each start their own sums
            settings, moments = self.get_params(deep=False), getattr(self, "_moments", None)
            if moments is None and self.__sklearn_is_fitted__():
                warn("fit keeps no sums, so partial_fit starts afresh. Use it for every batch.")
            for name in _FIXED_BY_FIRST_BATCH if moments else ():
                before, now = self._batch_settings.get(name, ""), settings.get(name, "")
                if not np.array_equal(before, now):
                    raise ValueError(
                        f"{name} was {before!r} for the earlier batches, and cannot become {now!r}."
                        " Set it back, or start again with sklearn.clone."
                    )
            batch, moments = read(moments is None), moments or self._fresh(self._seed())
            moments.update(*batch, sample_weight=sample_weight)
            self._fitted, self._moments, self._batch_settings = None, moments, settings
        return self

    def _seed(self) -> int:
        state = getattr(self, "random_state", 0)
        return int(
            state if isinstance(state, Integral) else check_random_state(state).randint(2**31)
        )

    def _checked(self, X: Any, reset: bool) -> Any:
        """Data frames keep their text and are matched by name. Device arrays are not moved."""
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
    """Needs y, and has the model's components as its output."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return int(self._model.n_components)

    def _required(self, y: Any) -> Any:
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        return y


class SensitiveTransformer(Transformer):
    """Takes S from `sensitive_features`, or out of the `sensitive_columns` of X."""

    # With routing on, S is passed in without a call of set_fit_request.
    __metadata_request__fit = {"sensitive_features": True}  # noqa: RUF012
    __metadata_request__partial_fit = {"sensitive_features": True}  # noqa: RUF012

    def _separate(
        self, X: Any, sensitive_features: Any, reset: bool = True, groups: Any = None
    ) -> tuple[Any, Any]:
        if (sensitive_features is None) == (self.sensitive_columns is None):
            raise ValueError(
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
            self._kinds = {name: _kind_of(name, v, rest, groups) for name, v in columns.items()}
            self._codes = {name: np.zeros(0) for name, v in columns.items() if _has_few(v)}
        self._codes = {name: _more_codes(name, c, columns[name]) for name, c in self._codes.items()}
        S = {name: kind(v) if (kind := self._kinds[name]) else v for name, v in columns.items()}
        return self._without(X), S

    def _sensitive_columns(self, X: Any) -> dict[Any, Any]:
        if (frame := eager_frame(X)) is not None:
            return {name: frame.get_column(name).to_native() for name in self._names(frame)}
        S = _columns(X, self._hidden)
        S = S.toarray() if hasattr(S, "toarray") else to_host(S)
        return {f"x{j}": values for j, values in zip(self._hidden, S.T, strict=True)}

    def _positions(self, X: Any) -> list[int]:
        given, count, frame = self.sensitive_columns, self.n_features_in_, eager_frame(X)
        names = [] if frame is None else list(frame.columns)
        columns = [] if given is None else [given] if np.ndim(given) == 0 else list(given)
        if len(columns) == count and all(isinstance(c, bool | np.bool_) for c in columns):
            positions = np.flatnonzero(columns).tolist()
        else:
            positions = [_position(column, names, count) for column in columns]
        if len(set(positions)) == count or (given is not None and not positions):
            raise ValueError(
                f"sensitive_columns={given!r} must name some, but not all, of the {count}"
                " feature(s) of X."
            )
        return list(positions)

    def _names(self, frame: Any) -> list[Any]:
        names = getattr(self, "feature_names_in_", frame.columns)
        return [names[j] for j in self._hidden]

    def _without(self, X: Any) -> Any:
        if not self._hidden:
            return X
        if (frame := eager_frame(X)) is not None:
            return frame.drop(self._names(frame), strict=False).to_native()
        return _columns(X, [j for j in range(X.shape[1]) if j not in self._hidden])

    def _features(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._without(self._checked(X, reset=False))

    def transform(self, X: Any) -> Any:
        """Apply the fitted model. S is not needed.

        Parameters
        ----------
        X : shape (n, d)

        Returns
        -------
        array of shape (n, output columns)
        """
        features = self._features(X)
        return self._model.transform(features)


def _columns(X: Any, positions: list[int]) -> Any:
    return X[:, np.array(positions)]


def _possible_codes(column: Any) -> int:
    """How many values a column of numbers has, if they may be codes. Otherwise 0."""
    found = (frame_columns(column) or [Column(None, column)])[0]
    values = found.values
    if found.categorical or values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        return 0
    distinct = np.unique(values)
    return (
        len(distinct)
        if len(distinct) > 2 and may_be_classes(distinct, len(values), len(values))
        else 0
    )


def _has_few(column: Any) -> bool:
    return np.asarray(column).dtype.kind == "f" and 0 < _possible_codes(column) <= ALWAYS_CLASSES


def _kind_of(name: Any, column: Any, X: Any, groups: Any) -> type[Classes] | type[Numeric] | None:
    """How to read a sensitive column of X, if its type cannot say."""
    if (count := _possible_codes(column)) <= ALWAYS_CLASSES:
        return Classes if count else None
    if columns := frame_columns(X, lazy=True):
        X = Frame(columns, notes=Notes())  # the fit reads X again, and warns itself
    rows = read_rows(X, fitting=True)
    found = classes_or_number(np.asarray(column), rows, read_groups(groups, len(rows)))
    warn(
        f"The sensitive column {name!r} has {count} values, which were read as"
        f" {'classes' if found.classes else 'a number'}: {found.reason or 'they are many'}. To"
        " say which it is, pass sensitive_features=sa.Classes(S) or sa.Numeric(S)."
    )
    return Classes if found.classes else Numeric


def _more_codes(name: Any, codes: Host, column: Any) -> Host:
    codes = np.union1d(codes, few_values(np.asarray(column)))
    if len(codes) > FEW_CLASSES:
        raise ValueError(
            f"Column {name!r} had so few values in the first batch that they were read as classes,"
            f" but now has over {FEW_CLASSES}. Start again, with sensitive_features=sa.Numeric(S)"
            " or sa.Classes(S) in place of sensitive_columns."
        )
    return codes


def _position(column: Any, names: list[Any], count: int) -> int:
    """Where `column`, a name or a position, is."""
    found = set()
    if not isinstance(column, bool | np.bool_):
        found |= {names.index(column)} if column in names else set()
        if isinstance(column, Integral) and -count <= int(column) < count:
            found.add(int(column) % count)
    if len(found) > 1:
        raise ValueError(
            f"sensitive_columns has {column!r}, which is the name of one column and the position"
            " of another. Give the columns text names, or pass a mask of booleans."
        )
    if not found:
        raise ValueError(
            f"sensitive_columns has {column!r}, which is not among the {count} columns of X"
            f" ({names or 'which have no names'}). Give names, positions or a mask."
        )
    return found.pop()
