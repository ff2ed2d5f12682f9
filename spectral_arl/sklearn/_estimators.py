"""scikit-learn estimators, as thin layers over `fit`, `erase` and `cca`."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, OneToOneFeatureMixin, RegressorMixin
from sklearn.utils import check_array
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._base.adversaries import resolved
from .._batches.moments import Moments
from .._cca.fit import cca
from .._core.errors import EmptyEncoderError, InvalidTypeError, InvalidValueError, warn
from .._data.labels import Numeric
from .._encoders.fit import fit
from .._encoders.frontier import TradeOff
from .._erasers.erase import erase
from .._mapping.kernels import as_kernel
from ._base import SensitiveTransformer, Supervised, Transformer, class_target


def _takes_batches(estimator: Any) -> bool:
    """Say whether `partial_fit` exists. For settings that it cannot take, `_fresh` raises why."""
    estimator._fresh()
    return True


class _Encoding(Supervised, SensitiveTransformer):
    """The parameters and the fit that the three estimators of an encoder share."""

    def __init__(
        self,
        *,
        sensitive_columns: Any = None,
        kernel: Any = "auto",
        solver: Any = "auto",
        ridge: float | str = "auto",
        lam: float | None = None,
        max_leakage: float | None = None,
        min_adversary_mse: float | None = None,
        n_components: int | None = None,
        adversary: Any = "auto",
        criterion: Any = "demographic_parity",
        backend: Any = None,
        standardize: bool = False,
        scale_labels: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.sensitive_columns = sensitive_columns
        self.kernel = kernel
        self.solver = solver
        self.ridge = ridge
        self.lam = lam
        self.max_leakage = max_leakage
        self.min_adversary_mse = min_adversary_mse
        self.n_components = n_components
        self.adversary = adversary
        self.criterion = criterion
        self.backend = backend
        self.standardize = standardize
        self.scale_labels = scale_labels
        self.random_state = random_state

    @property
    def encoder_(self) -> Any:
        """The fitted `Encoder`."""
        return self._model

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sensitive_features: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> Self:
        """Learn the encoder.

        Parameters
        ----------
        X : shape (n, d)
            The rows.
        y : shape (n,) or (n, attributes)
            The target.
        sensitive_features : shape (n,) or (n, attributes), optional
            S, unless it is among the columns of X.
        sample_weight, groups : shape (n,), optional
            As in `spectral_arl.fit`. With metadata routing, ask for `groups` by `set_fit_request`.

        Returns
        -------
        self
        """
        y = self._target(self._required(y))
        X, S = self._separate(X, sensitive_features, groups=groups)
        try:
            model = fit(X, y, S, **self._arguments(sample_weight, groups))
        except EmptyEncoderError as error:
            if not isinstance(self, ClassifierMixin | RegressorMixin):
                raise
            warn(f"This model predicts a constant. {error}")  # which lets a search go on
            model = error.encoder
        return self._keep(model)

    def _target(self, y: Any) -> Any:
        """Return `y` as the Y of `fit`. A subclass says whether it is classes or numbers."""
        return y


class SpectralARL(_Encoding):
    """A transformer that keeps the target and hides S, by `spectral_arl.fit`.

    Parameters
    ----------
    sensitive_columns : name or position, a list of them, or a mask, optional
        The columns of X that are S. They are not used as features. Floats that repeat at most 20
        values are read as classes. Otherwise, pass S to `fit` as `sensitive_features`.
    kernel, solver, ridge, lam, max_leakage, min_adversary_mse, n_components
        As in `spectral_arl.fit`.
    adversary, criterion, backend, standardize, scale_labels
        As in `spectral_arl.fit`.
    random_state : int, RandomState or None
        The `seed` of that function.

    Attributes
    ----------
    encoder_ : Encoder
        The fitted encoder.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import LinearRegression
    >>> from sklearn.pipeline import make_pipeline
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = make_pipeline(SpectralARL(kernel="linear", sensitive_columns=1), LinearRegression())
    >>> round(model.fit(X, y).score(X, y), 1)
    0.4
    """

    @available_if(_takes_batches)  # type: ignore[untyped-decorator]
    def partial_fit(
        self, X: Any, y: Any, *, sensitive_features: Any = None, sample_weight: Any = None
    ) -> Self:
        """Add a batch of rows. This exists for the settings that `spectral_arl.Moments` takes.

        Parameters
        ----------
        X : shape (n, d)
            The rows.
        y : shape (n,) or (n, attributes)
            The target.
        sensitive_features : shape (n,) or (n, attributes), optional
            S, unless it is among the columns of X.
        sample_weight : shape (n,), optional
            As in `spectral_arl.fit`.

        Returns
        -------
        self
        """

        def read(first: bool) -> tuple[Any, Any, Any]:
            features, S = self._separate(X, sensitive_features, first)
            return features, self._target(self._required(y)), S

        return self._add(read, sample_weight)

    def _fresh(self, seed: int = 0) -> Moments:
        """Start empty `Moments`, or refuse settings that cannot be fitted in batches."""
        trade_offs = self.lam, self.max_leakage, self.min_adversary_mse
        adversary = resolved(self.adversary, as_kernel(self.kernel), trade_offs)
        if (adversary, self.criterion) != ("linear", "demographic_parity"):
            raise InvalidValueError(
                'Only adversary="linear", under demographic parity, can be fitted in batches.'
            )
        return Moments(
            kernel=self.kernel,
            solver=self.solver,
            backend=self.backend,
            standardize=self.standardize,
            seed=seed,
        )

    def _solve(self, moments: Moments, settings: dict[str, Any]) -> Any:
        """Solve for the encoder, from the `moments` of the batches so far."""
        names = ("lam", "max_leakage", "min_adversary_mse", "n_components")
        wanted = TradeOff.of(*(settings.get(name) for name in names))
        front = moments.frontier(ridge=settings["ridge"], scale_labels=settings["scale_labels"])
        return front._useful_encoder(wanted)

    def predict(self, X: Any) -> Any:
        """Predict the target from Z, as `Encoder.predict` does.

        Parameters
        ----------
        X : shape (n, d)
            The rows.

        Returns
        -------
        array of shape (n,) or (n, attributes)
        """
        features = self._features(X)
        return self._model.predict(features)


class SpectralARLClassifier(ClassifierMixin, _Encoding):  # type: ignore[misc]
    """A classifier whose decisions use Z alone, from an encoder with calibrated probabilities.

    Parameters
    ----------
    sensitive_columns, random_state
        As in `SpectralARL`.
    kernel, solver, ridge, lam, max_leakage, min_adversary_mse, n_components
        As in `spectral_arl.fit`.
    adversary, criterion, backend, standardize, scale_labels
        As in `spectral_arl.fit`.

    Attributes
    ----------
    encoder_ : Encoder
        The fitted encoder.
    classes_ : array of shape (classes,)
        The classes, in the order of `predict_proba`.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = SpectralARLClassifier(kernel="linear", sensitive_columns=1).fit(X, y > 140)
    >>> model.predict_proba(X).shape
    (442, 2)
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        tags.classifier_tags.poor_score = True  # hiding S is meant to cost accuracy
        return tags

    @property
    def classes_(self) -> Any:
        """The classes, in the order of `predict_proba`."""
        return self._model.classes

    def _target(self, y: Any) -> Any:
        return class_target(y)

    def predict_proba(self, X: Any) -> Any:
        """Return the probability of each class, as `Encoder.predict_proba` gives it.

        Parameters
        ----------
        X : shape (n, d)
            The rows.

        Returns
        -------
        array of shape (n, classes)
        """
        features = self._features(X)
        return self._model.predict_proba(features)

    def predict(self, X: Any) -> Any:
        """Return the likeliest class of each row.

        Parameters
        ----------
        X : shape (n, d)
            The rows.

        Returns
        -------
        array of shape (n,)
        """
        features = self._features(X)
        return self._model.predict(features)


class SpectralARLRegressor(RegressorMixin, SpectralARL):  # type: ignore[misc]
    """A regressor that predicts by least squares on an encoder's Z. Integer targets are numbers.

    Parameters
    ----------
    sensitive_columns, random_state
        As in `SpectralARL`.
    kernel, solver, ridge, lam, max_leakage, min_adversary_mse, n_components
        As in `spectral_arl.fit`.
    adversary, criterion, backend, standardize, scale_labels
        As in `spectral_arl.fit`.

    Attributes
    ----------
    encoder_ : Encoder
        The fitted encoder.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> round(SpectralARLRegressor(kernel="linear", sensitive_columns=1).fit(X, y).score(X, y), 1)
    0.4
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # hiding S is meant to cost accuracy
        return tags

    def _target(self, y: Any) -> Any:
        if isinstance(y, Numeric):
            return y
        return Numeric(y if hasattr(y, "iloc") else check_array(y, ensure_2d=False, input_name="y"))


class Eraser(OneToOneFeatureMixin, SensitiveTransformer):  # type: ignore[misc]
    """A transformer that removes S from the columns of X, by `spectral_arl.erase`.

    Parameters
    ----------
    sensitive_columns : optional
        As in `SpectralARL`.
    given : bool or "clusters"
        Remove only what S adds once the `y` of `fit` is held fixed or, with no `y`, within
        clusters that are found in X. For a new site, see ``eraser_.adapt``.
    rank, ridge, adversary, noise, backend
        As in `spectral_arl.erase`.
    random_state : int, RandomState or None
        The `seed` of that function.

    Attributes
    ----------
    eraser_ : spectral_arl.Eraser
        The fitted eraser.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> Eraser(sensitive_columns=1).fit_transform(load_diabetes().data).shape
    (442, 9)
    """

    def __init__(
        self,
        *,
        sensitive_columns: Any = None,
        given: bool | str = False,
        rank: int | None = None,
        ridge: float | str = "auto",
        adversary: Any = "linear",
        noise: float = 0.0,
        backend: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.sensitive_columns = sensitive_columns
        self.given = given
        self.rank = rank
        self.ridge = ridge
        self.adversary = adversary
        self.noise = noise
        self.backend = backend
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = self.given is True
        return tags

    def _target(self, y: Any) -> Any:
        """Return the argument `given` of `erase`: the Y that is held fixed, "clusters" or None."""
        if self._finds_clusters:
            return self.given
        if not isinstance(self.given, bool | np.bool_):
            raise InvalidTypeError(
                f'given must be True, False or "clusters" here; got a {type(self.given).__name__}.'
                " Pass given=True, and the target as the y of fit."
            )
        if self.given and y is None:
            raise InvalidValueError(
                "Eraser(given=True) requires y to be passed, but the target y is None."
            )
        return y if self.given else None

    @property
    def _finds_clusters(self) -> bool:
        return isinstance(self.given, str) and self.given == "clusters"

    @property
    def eraser_(self) -> Any:
        """The fitted `spectral_arl.Eraser`."""
        return self._model

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sensitive_features: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> Self:
        """Learn the eraser.

        Parameters
        ----------
        X : shape (n, d)
            The rows.
        y : shape (n,) or (n, attributes), optional
            The target, which is ignored unless `given` is True.
        sensitive_features, sample_weight, groups : optional
            As in `SpectralARL.fit`.

        Returns
        -------
        self
        """
        X, S = self._separate(X, sensitive_features, groups=groups)
        settings = self._arguments(sample_weight, groups) | {"given": self._target(y)}
        return self._keep(erase(X, S, **settings))

    @available_if(_takes_batches)  # type: ignore[untyped-decorator]
    def partial_fit(
        self, X: Any, y: Any = None, *, sensitive_features: Any = None, sample_weight: Any = None
    ) -> Self:
        """Add a batch of rows. This exists for the linear adversary, without noise.

        Parameters
        ----------
        X : shape (n, d)
            The rows.
        y : shape (n,) or (n, attributes), optional
            As in `fit`.
        sensitive_features : shape (n,) or (n, attributes), optional
            S, unless it is among the columns of X.
        sample_weight : shape (n,), optional
            As in `spectral_arl.fit`.

        Returns
        -------
        self
        """

        def read(first: bool) -> tuple[Any, Any, Any]:
            features, S = self._separate(X, sensitive_features, first)
            return features, self._target(y), S

        return self._add(read, sample_weight)

    def _fresh(self, seed: int = 0) -> Moments:
        if self.adversary != "linear" or self.noise or self._finds_clusters:
            raise InvalidValueError("Only a linear eraser without noise can be fitted in batches.")
        return super()._fresh(seed)

    def _solve(self, moments: Moments, settings: dict[str, Any]) -> Any:
        return moments.eraser(**{name: settings[name] for name in ("ridge", "given", "rank")})

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """Name the columns of the output: those of X, less the sensitive ones.

        Parameters
        ----------
        input_features : list of str, optional
            The names of the columns of X.

        Returns
        -------
        array of str, of shape (output columns,)
            A text column gives one name for each category, and a vector one for each entry.
        """
        check_is_fitted(self)
        names = np.delete(super().get_feature_names_out(input_features), self._hidden)
        layout = self._model._projection.layout
        is_expanded = layout.indicators.any() or any(layout.lengths.values())
        if is_expanded or layout.width != len(names):  # or an identifier was left out
            return np.array(layout.names, dtype=object)
        return names


class CCA(Supervised, Transformer):
    """A transformer to the canonical variates of `spectral_arl.cca`, with y as the second view.

    Parameters
    ----------
    n_components, ridge, kernel, solver, backend, standardize
        As in `spectral_arl.cca`.
    random_state : int, RandomState or None
        The `seed` of that function.

    Attributes
    ----------
    cca_ : spectral_arl.CCA
        The fitted canonical pairs.

    Examples
    --------
    >>> from sklearn.datasets import load_linnerud
    >>> X, Y = load_linnerud(return_X_y=True)
    >>> CCA(n_components=2).fit(X, Y).cca_.correlations.round(2)
    array([0.8, 0.2])
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        ridge: Any = 0,
        kernel: Any = "linear",
        solver: Any = "auto",
        backend: Any = None,
        standardize: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.ridge = ridge
        self.kernel = kernel
        self.solver = solver
        self.backend = backend
        self.standardize = standardize
        self.random_state = random_state

    @property
    def cca_(self) -> Any:
        """The fitted `spectral_arl.CCA`."""
        return self._model

    def _view(self, y: Any) -> Any:
        """Return `y` as a second view, which has two dimensions."""
        y = self._required(y)
        if hasattr(y, "to_frame"):  # which keeps text and categories as classes
            return y.to_frame()
        y = y if hasattr(y, "shape") else np.asarray(y)
        return np.asarray(y)[:, None] if len(y.shape) == 1 else y

    def fit(self, X: Any, y: Any, *, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn the canonical pairs.

        Parameters
        ----------
        X : shape (n, d)
            The rows.
        y : shape (n,) or (n, d_y)
            The second view.
        sample_weight, groups : shape (n,), optional
            As in `SpectralARL.fit`.

        Returns
        -------
        self
        """
        Y = self._view(y)
        X = self._checked(X, reset=True)
        return self._keep(cca(X, Y, **self._arguments(sample_weight, groups)))

    @available_if(_takes_batches)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, *, sample_weight: Any = None) -> Self:
        """Add a batch of rows. This exists for a linear kernel with one given ridge.

        Parameters
        ----------
        X : shape (n, d)
            The rows.
        y : shape (n,) or (n, d_y)
            The second view.
        sample_weight : shape (n,), optional
            As in `spectral_arl.fit`.

        Returns
        -------
        self
        """
        return self._add(
            lambda first: (self._checked(X, first), self._view(y), None), sample_weight
        )

    def _fresh(self, seed: int = 0) -> Moments:
        if self.kernel != "linear" or isinstance(self.ridge, str | tuple | list):
            raise InvalidValueError(
                "Only a linear kernel, with one given ridge, can be fitted in batches."
            )
        return Moments(backend=self.backend, standardize=self.standardize)

    def _solve(self, moments: Moments, settings: dict[str, Any]) -> Any:
        return moments.cca(n_components=settings["n_components"], ridge=settings["ridge"])

    def transform(self, X: Any, y: Any = None) -> Any:
        """Map rows to their canonical variates.

        Parameters
        ----------
        X : shape (n, d)
            The rows.
        y : shape (n,) or (n, d_y), optional
            The second view.

        Returns
        -------
        Zx : array of shape (n, n_components)
            Or the pair (Zx, Zy), if y is given.
        """
        model = self._model
        X = self._checked(X, reset=False)
        return model.transform_x(X) if y is None else model.transform(X, self._view(y))

    def score(self, X: Any, y: Any) -> float:
        """Return the sum of the pairs' correlations on these rows: `spectral_arl.CCA.score`.

        Parameters
        ----------
        X : shape (n, d)
            The rows.
        y : shape (n,) or (n, d_y)
            The second view.

        Returns
        -------
        float
        """
        model = self._model
        return float(model.score(self._checked(X, reset=False), self._view(y)))
