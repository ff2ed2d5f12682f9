"""A certified score on top of any estimator: its predictions are balanced, and cut into bands."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, MetaEstimatorMixin, RegressorMixin, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.utils import assert_all_finite, check_array, column_or_1d, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from spectral_arl_backends import Host, adapter_named

from .._base.adversaries import Certified, as_adversary
from .._core.errors import EmptyEncoderError, InvalidTypeError, InvalidValueError, warn
from .._core.workspace import Workspace
from .._data.criteria import as_criterion, with_criterion
from .._data.labels import Numeric
from .._data.rows import take_rows
from .._data.split import MIN_UNITS
from .._data.values import listing
from .._encoders.certified.build import certified_encoder
from .._encoders.certified.certificate import Certificate, DoubtfulCertificate
from .._encoders.certified.holdout import HoldOut
from .._encoders.certified.later import bands_of, certify_later
from .._encoders.fit import warn_if_reordered
from .._input.alignment import check_aligned
from .._input.datasets import read_for_another_model
from .._solvers.plan import Task
from ._base import SensitiveTransformer, Supervised, class_target, eager_frame
from ._boosters import as_estimator
from ._frozen import columns_for, is_frozen
from ._learner import EstimatorLearner
from ._scores import scores_of

_FROZEN = "It holds only if the frozen model was fitted, and chosen, on other rows than these."
_UNCHECKED = "That could not be checked, as no copy of the model could be fitted."


class _Certified(MetaEstimatorMixin, Supervised, SensitiveTransformer):  # type: ignore[misc]
    """The base of the certified classifier and regressor.

    `_scorers` are the user's estimator, fitted to Y, and its copies, fitted to the groups of S.
    `_model` is a certified encoder whose input is their scores.
    """

    def __init__(
        self,
        estimator: Any,
        attribute_estimator: Any = None,
        adversary: Any = "any",
        criterion: Any = "demographic_parity",
        cv: Any = 5,
        *,
        sensitive_columns: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.attribute_estimator = attribute_estimator
        self.adversary = adversary
        self.criterion = criterion
        self.cv = cv
        self.sensitive_columns = sensitive_columns
        self.random_state = random_state

    @property
    def _estimator(self) -> Any:
        """The user's `estimator`, with a native Booster wrapped for scikit-learn."""
        return as_estimator(self.estimator, isinstance(self, ClassifierMixin))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inner = get_tags(self._estimator).input_tags
        tags.input_tags.sparse = inner.sparse
        tags.input_tags.allow_nan = inner.allow_nan
        tags.target_tags.multi_output = False
        tags.transformer_tags.preserves_dtype = ["float64"]
        return tags

    def fit(self, X: Any, y: Any, sensitive_features: Any = None, groups: Any = None) -> Self:
        """Fit the models, balance their scores, and certify the bands on rows that are held out.

        Parameters
        ----------
        X : shape (n, d), or whatever the estimator takes
            The training rows, of which a share is held out for the certificate.
        y : shape (n,)
            The target.
        sensitive_features : shape (n,) or (n, attributes), or a dict of columns, optional
            S, as in `spectral_arl.fit`, unless it is among the columns of X.
        groups : shape (n,), optional
            As in `SpectralARL.fit`.

        Returns
        -------
        self
        """
        Y = self._target(self._required(y))
        estimator = self._estimator
        X, S = self._separate(X, sensitive_features, groups=groups)
        check_aligned(X=X, y=Y, sensitive_features=S, groups=groups)
        self._columns = columns_for(estimator, X) or self._feature_names
        split = self._split(X, Y, S, groups)
        self._check_estimators(estimator, split.fitting.target.attributes[0].classes)
        known = take_rows(Y.values, split.fitting_rows)
        learner = EstimatorLearner(
            estimator, self.attribute_estimator, split.shaping, known, self.cv
        )
        try:
            model = certified_encoder(split, learner)
        except EmptyEncoderError as error:
            warn(f"This model predicts a constant. {error}")  # which lets a search go on
            model = error.encoder
        if np.ndim(X) == 2 and np.shape(X)[1] == 1:
            held = replace(split.held, rows=learner.inputs(split.held.rows))
            warn_if_reordered(model, held, split.work)
        if is_frozen(estimator):
            caveat = f"{_FROZEN} {_UNCHECKED}" if learner.is_unchecked else _FROZEN
            certificate = DoubtfulCertificate(**vars(model.certificate), caveat=caveat)
            model = replace(model, certificate=certificate)
        self._scorers = learner.scorers
        self.certificate_ = model.certificate
        self.estimator_ = learner.scorers[0].model
        return self._keep(model)

    def _split(self, X: Any, Y: Any, S: Any, groups: Any) -> HoldOut:
        """Read the arguments of `fit`, and hold out the rows that will certify the bands."""
        adversary = as_adversary(self.adversary)
        if not isinstance(adversary, Certified):
            raise InvalidValueError(
                f'adversary must be "any" or sa.Certified(...); got adversary={self.adversary!r}.'
            )
        data = read_for_another_model(X, self._in_order(X), {"Y": Y, "S": S}, groups)
        data, schema = with_criterion(data, as_criterion(self.criterion), quiet=True)
        task = Task(data, Workspace.on(adapter_named("numpy")))
        return HoldOut.draw(task, schema, adversary, self._seed(), fewest=MIN_UNITS)

    def _check_estimators(self, estimator: Any, classes: Host | None) -> None:
        """Refuse estimators that do not suit a target with these `classes` (None for a number)."""
        if (classes is None) != is_regressor(estimator):
            wanted = "regressor" if classes is None else "classifier"
            other = "Classifier" if classes is None else "Regressor"
            raise InvalidTypeError(
                f"{type(self).__name__} needs a {wanted}; got estimator={self.estimator!r}. Use"
                f" Certified{other}, or another estimator."
            )
        if isinstance(self.attribute_estimator, FrozenEstimator):
            raise InvalidTypeError(
                "attribute_estimator is fitted to each group of S, so give it unfrozen."
            )
        if isinstance(estimator, FrozenEstimator):
            check_is_fitted(estimator)
            if classes is None:
                return
            known = list(estimator.classes_)
            if not set(classes.tolist()) <= set(known):
                raise InvalidValueError(
                    f"y has the classes {listing(classes)}, but the frozen estimator has"
                    f" {listing(known)}. Spell them as it does."
                )

    def _checked(self, X: Any, reset: bool) -> Any:
        """Validate X as little as possible, since only the user's estimator reads its values.

        A frame's columns are matched by name.
        """
        if eager_frame(X) is not None:
            return super()._checked(X, reset)
        if self.sensitive_columns is not None or hasattr(X, "tocsr"):
            X = check_array(X, accept_sparse="csr", ensure_all_finite=False)
        X = validate_data(self, X, reset=reset, skip_check_array=True)
        if not reset and self._hidden and not get_tags(self).input_tags.allow_nan:
            assert_all_finite(X[:, self._hidden], input_name="X")  # which the estimator never sees
        return X

    @property
    def _feature_names(self) -> list[str]:
        """The names of the columns of X in the fit, without the sensitive ones."""
        return [
            name
            for j, name in enumerate(getattr(self, "feature_names_in_", ()))
            if j not in self._hidden
        ]

    @property
    def _n_features_out(self) -> int:
        check_is_fitted(self)
        return 1

    def _in_order(self, X: Any) -> Any:
        """Select from a frame X the columns that the estimator takes, in its order."""
        if (frame := eager_frame(X)) is None or not self._columns:
            return X
        if missing := [name for name in self._columns if name not in frame.columns]:
            raise InvalidValueError(f"X lacks the columns {listing(missing)}, which the fit had.")
        return X if frame.columns == self._columns else frame.select(self._columns).to_native()

    def _scored(self, X: Any) -> Host:
        """The scores for Y and for the groups of S, side by side, of new rows X."""
        return scores_of(self._scorers, self._in_order(self._features(X)))

    def transform(self, X: Any) -> Any:
        """Find the band of each row. S is not needed.

        Parameters
        ----------
        X : shape (n, d)
            Rows with the columns of the fit.

        Returns
        -------
        array of shape (n, 1)
            The band's number, from 0. For a number or two classes, the prediction rises with it.
        """
        return bands_of(self._model._projection)[0].on_host(self._scored(X))

    def certify(self, X: Any, S: Any, *, groups: Any = None, Y: Any = None) -> Certificate:
        """Certify the bands again on later rows, as `spectral_arl.Encoder.certify` does.

        Parameters
        ----------
        X : shape (n, d)
            Rows with the columns of the fit.
        S, groups, Y
            As in `spectral_arl.Encoder.certify`.

        Returns
        -------
        Certificate
        """
        return certify_later(self._model, self._scored(X), (self._features(X), Y, S, groups))


class CertifiedClassifier(ClassifierMixin, _Certified):  # type: ignore[misc]
    """Any classifier, cut into bands that every group of S fills alike, with a certificate.

    A band is one of the few values that the output can take. The certificate bounds how well any
    adversary can tell the groups of S apart from a row's band.

    Parameters
    ----------
    estimator : scikit-learn classifier, or a Booster of LightGBM or XGBoost
        It gets X as it is given. Wrap a fitted one in `sklearn.frozen.FrozenEstimator`, and give
        rows that it was not fitted on. Those that it has plainly memorised are refused.
    attribute_estimator : scikit-learn classifier or regressor, optional
        A copy of it learns each group of S from X. By default it is an unfitted copy of
        `estimator`, less settings that suit only Y, such as a robust loss, class weights and
        monotonic constraints. A weak one costs accuracy or weakens the certificate, but never
        falsifies it.
    adversary : "any" or Certified
        The number of bands, the confidence and the share of rows that is held out.
    criterion : str or EqualOpportunity
        As in `spectral_arl.fit`.
    cv : int or splitter
        The folds whose predictions are balanced. A splitter must test each row once.
    sensitive_columns, random_state
        As in `SpectralARL`.

    Attributes
    ----------
    certificate_ : Certificate
        The bound on what the bands reveal of S, measured on the rows that were held out.
    estimator_ : estimator
        The fitted estimator itself, whose own predictions have no protection.
    classes_ : array of shape (classes,)
        The classes, in the order of `predict_proba`.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> X = np.random.default_rng(0).normal(size=(8000, 3))
    >>> y, sex = X.sum(axis=1) > 0, X[:, 0] > 0
    >>> model = CertifiedClassifier(LogisticRegression()).fit(X, y, sensitive_features=sex)
    >>> model.certificate_.advantage < 0.15
    True
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # hiding S is meant to cost accuracy
        return tags

    @property
    def classes_(self) -> Any:
        """The classes, in the order of `predict_proba`."""
        return self._model.classes

    def _target(self, y: Any) -> Any:
        return class_target(y)

    def predict_proba(self, X: Any) -> Any:
        """Predict the probability of each class, as its frequency in the row's band.

        Parameters
        ----------
        X : shape (n, d)
            Rows with the columns of the fit.

        Returns
        -------
        array of shape (n, classes)
        """
        return self._model.predict_proba(self._scored(X))

    def predict(self, X: Any) -> Any:
        """Predict the likeliest class in each row's band.

        Parameters
        ----------
        X : shape (n, d)
            Rows with the columns of the fit.

        Returns
        -------
        array of shape (n,)
        """
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


class CertifiedRegressor(RegressorMixin, _Certified):  # type: ignore[misc]
    """Any regressor, cut into bands that every group of S fills alike, with a certificate.

    A band is one of the few values that the output can take. The certificate bounds how well any
    adversary can tell the groups of S apart from a row's band.

    Parameters
    ----------
    estimator : scikit-learn regressor, or a Booster of LightGBM or XGBoost
        It gets X as it is given. Wrap a fitted one in `sklearn.frozen.FrozenEstimator`, and give
        rows that it was not fitted on. Those that it has plainly memorised are refused.
    attribute_estimator : scikit-learn classifier or regressor, optional
        A copy of it learns each group of S from X. By default it is an unfitted copy of
        `estimator`, less settings that suit only Y, such as a robust loss, class weights and
        monotonic constraints. A weak one costs accuracy or weakens the certificate, but never
        falsifies it.
    adversary : "any" or Certified
        The number of bands, the confidence and the share of rows that is held out.
    criterion : str or EqualOpportunity
        As in `spectral_arl.fit`.
    cv : int or splitter
        The folds whose predictions are balanced. A splitter must test each row once.
    sensitive_columns, random_state
        As in `SpectralARL`.

    Attributes
    ----------
    certificate_ : Certificate
        The bound on what the bands reveal of S, measured on the rows that were held out.
    estimator_ : estimator
        The fitted estimator itself, whose own predictions have no protection.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # hiding S is meant to cost accuracy
        return tags

    def _target(self, y: Any) -> Any:
        y = y.values if isinstance(y, Numeric) else y
        values = check_array(column_or_1d(y, warn=True), ensure_2d=False, input_name="y")
        return Numeric(y if hasattr(y, "iloc") and y.ndim == 1 else values)

    def predict(self, X: Any) -> Any:
        """Predict the mean of the target in each row's band.

        Parameters
        ----------
        X : shape (n, d)
            Rows with the columns of the fit.

        Returns
        -------
        array of shape (n,)
        """
        return self._model.predict(self._scored(X))
