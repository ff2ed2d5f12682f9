"""A certified score on top of any estimator: its predictions are balanced, and cut into bands."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, MetaEstimatorMixin, RegressorMixin, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.utils import _safe_indexing, assert_all_finite, check_array, column_or_1d, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from spectral_arl_backends import Host, adapter_named

from .. import _checks
from .._base.adversaries import Certified, as_adversary
from .._base.model import Origin
from .._encoders.certified.build import Predictor, certified_encoder
from .._encoders.certified.certificate import Certificate, DoubtfulCertificate
from .._encoders.certified.expectations import calibrate_scores, cells_of, final_where_common
from .._encoders.certified.holdout import HoldOut
from .._encoders.certified.later import bands_of
from .._encoders.fit import warn_if_reordered
from .._encoders.groups import with_combinations
from .._errors import EmptyEncoderError, warn
from .._input.columns import listing
from .._input.dataset import Dataset, as_criterion, check_aligned, read_training_set
from .._input.labels import Numeric
from .._input.rows import read_rows
from .._input.split import MIN_UNITS
from .._maps import CentredColumns
from .._precision import inverse_spread
from .._projection import Projection
from .._solvers.plan import Task
from .._solvers.settings import Exact
from .._workspace import Workspace
from ._base import SensitiveTransformer, Supervised, class_target, eager_frame
from ._scores import Folds, Scorer, cross_fitted, for_another_target, frozen_parts, row_count

_MISSED = 0.05  # of correlation, beyond chance
_FROZEN = "It holds only if the frozen model was fitted, and chosen, on other rows than these."


class _Certified(MetaEstimatorMixin, Supervised, SensitiveTransformer):  # type: ignore[misc]
    """Its `_model` is an encoder of the scores that `_scorers` give for Y and for S."""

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

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator).input_tags
        tags.input_tags.sparse, tags.input_tags.allow_nan = inner.sparse, inner.allow_nan
        tags.target_tags.multi_output = False
        tags.transformer_tags.preserves_dtype = ["float64"]
        return tags

    def fit(self, X: Any, y: Any, sensitive_features: Any = None, groups: Any = None) -> Self:
        """Fit the models, balance their scores, and certify the bands on rows that are held out.

        Parameters
        ----------
        X : shape (n, d), or whatever the estimator takes
        y : shape (n,)
        sensitive_features : shape (n,) or (n, attributes), or a dict of columns, optional
            S, as in `spectral_arl.fit`, unless it is among the columns of X.
        groups : shape (n,), optional
            As in `SpectralARL.fit`.

        Returns
        -------
        self
        """
        Y = self._target(self._required(y))
        X, S = self._separate(X, sensitive_features, groups=groups)
        check_aligned(X=X, y=Y, sensitive_features=S, groups=groups)
        split = self._split(row_count(X), Y, S, groups)
        self._check_estimators(split.fitting.target.attributes[0].classes)
        fitting, held = (
            data.rows.host(slice(0, len(data)))[:, 0].astype(int)
            for data in (split.fitting, split.held)
        )
        known = _safe_indexing(X, fitting)
        fits, shaping = self._cross_fitted(known, _safe_indexing(Y.values, fitting), split)
        scorers = [scorer for each in fits for scorer, _ in each]
        parts = [np.hstack([scores for _, scores in each]) for each in fits]
        scores = final_where_common(
            np.hstack(parts), lambda at: _scores(scorers, _safe_indexing(X, fitting[at]))
        )
        later = _scores(scorers, _safe_indexing(X, held))
        rows, new = read_rows(scores), read_rows(later)
        split = replace(
            split, fitting=replace(split.fitting, rows=rows), held=replace(split.held, rows=new)
        )
        few, widths = split.balancing_rows(), [part.shape[1] for part in parts]
        data = replace(shaping, rows=rows).select(few)
        predictor = Predictor(
            Projection(CentredColumns(np.zeros(rows.width)), rows.layout, "float64"),
            calibrate_scores(rows.host(few), widths, data, split.schema.objective),
            few,
            Origin(solver=Exact(), backend="numpy", rows=len(fitting)),
        )
        try:
            model = certified_encoder(split, predictor)
        except EmptyEncoderError as error:
            warn(f"This model predicts a constant. {error}")  # which lets a search go on
            model = error.encoder
        if np.ndim(X) == 2 and np.shape(X)[1] == 1:
            warn_if_reordered(model, split.held, split.work)
        if frozen_parts(self):
            model = replace(
                model, certificate=DoubtfulCertificate(**vars(model.certificate), caveat=_FROZEN)
            )
        self._scorers, self.estimator_, self.certificate_ = (
            scorers,
            scorers[0].model,
            model.certificate,
        )
        return self._keep(model)

    def _split(self, count: int, Y: Any, S: Any, groups: Any) -> HoldOut:
        """Its rows of X are their own positions, as only the estimator can read the real ones."""
        adversary = as_adversary(self.adversary)
        if not isinstance(adversary, Certified):
            raise ValueError(
                f'adversary must be "any" or sa.Certified(...); got adversary={self.adversary!r}.'
            )
        positions = np.arange(count, dtype="float64")[:, None]
        data, schema = read_training_set(
            positions, Y, S, None, groups, as_criterion(self.criterion)
        )
        task = Task(data, Workspace.on(adapter_named("numpy")))
        split = HoldOut.draw(task, schema, adversary, self._seed(), fewest=MIN_UNITS)
        few = split.fitting.label_block(split.balancing_rows())
        split.check_attainable()
        return replace(split, schema=split.schema.with_units(np.diag(few.var(axis=0))))

    def _check_estimators(self, classes: Host | None) -> None:
        if (classes is None) != is_regressor(self.estimator):
            wanted, other = (
                ("regressor", "Classifier") if classes is None else ("classifier", "Regressor")
            )
            raise TypeError(
                f"{type(self).__name__} needs a {wanted}; got estimator={self.estimator!r}. Use"
                f" Certified{other}, or another estimator."
            )
        if isinstance(self.attribute_estimator, FrozenEstimator):
            raise TypeError(
                "attribute_estimator is fitted to each group of S, so give it unfrozen."
            )
        if isinstance(self.estimator, FrozenEstimator):
            check_is_fitted(self.estimator)
            if classes is not None and not set(classes.tolist()) <= set(
                known := list(self.estimator.classes_)
            ):
                raise ValueError(
                    f"y has the classes {listing(classes)}, but the frozen estimator has"
                    f" {listing(known)}. Spell them as it does."
                )

    def _cross_fitted(
        self, X: Any, y: Any, split: HoldOut
    ) -> tuple[list[list[tuple[Scorer, Host]]], Dataset]:
        """The model of Y and then, for each attribute of S, one for each cell against the rest.

        Also returns the labels that those are of, with any combinations that need balancing.
        """
        data, folds = split.shaping, self._folds(X, y, split.shaping)
        classes, codes = data.target.attributes[0].classes, data.target.columns[0]
        # A class that only the held-out rows have gets no score.
        present = None if classes is None else classes[np.unique(codes)].tolist()
        of_y = cross_fitted(self.estimator, X, y, present, folds)
        data = with_combinations(data, np.arange(len(data)), of_y[1], split.schema.criterion)
        models = [[of_y]]
        learner, unit = self.attribute_estimator, 1.0
        if learner is None:  # a regressor's penalties suit a target that is as wide as Y
            learner = for_another_target(self.estimator)
            unit = float(2 * codes.std() or 1) if classes is None else 1.0
        for attribute, column in zip(
            data.sensitive.attributes, data.sensitive.columns, strict=True
        ):
            cells, first = cells_of(data.sensitive, column)
            wanted = [1 * (cells == c) for c in range(len(first))[len(first) == 2 :]]
            try:
                fits = [cross_fitted(learner, X, rows, [0, 1], folds, unit) for rows in wanted]
            except Exception as error:
                error.add_note(
                    "That was while learning S from X. Give another attribute_estimator."
                )
                raise
            if any(
                _misses(rows, own, of_y[1]) for rows, (_, own) in zip(wanted, fits, strict=True)
            ):
                warn(
                    f"The model of {attribute.label} finds it less well than the model of Y does,"
                    " so the bands may lose accuracy, or balance, for nothing. Give another"
                    " attribute_estimator, such as a classifier with the same preprocessing."
                )
            models.append(fits)
        return models, data

    def _folds(self, X: Any, y: Any, data: Dataset) -> Folds:
        if not hasattr(self.cv, "split"):
            numbers = data.folds_of_present(_checks.integer("cv", self.cv, 2))
            return [
                (np.flatnonzero(numbers != k), np.flatnonzero(numbers == k))
                for k in np.unique(numbers)
            ]
        folds = list(self.cv.split(X, y, data.groups))
        if not np.array_equal(
            np.sort(np.concatenate([test for _, test in folds])), np.arange(len(data))
        ):
            raise ValueError(f"cv must test each row once, as KFold does; got cv={self.cv!r}.")
        return folds

    def _checked(self, X: Any, reset: bool) -> Any:
        """Only the estimator reads X. A frame's columns are matched by name."""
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
        return [
            name
            for j, name in enumerate(getattr(self, "feature_names_in_", ()))
            if j not in self._hidden
        ]

    @property
    def _n_features_out(self) -> int:
        check_is_fitted(self)
        return 1

    def _scored(self, X: Any) -> Host:
        X = self._features(X)
        if (frame := eager_frame(X)) is not None and (names := self._feature_names):
            if missing := [name for name in names if name not in frame.columns]:
                raise ValueError(f"X lacks the columns {listing(missing)}, which the fit had.")
            X = frame.select(names).to_native()
        return _scores(self._scorers, X)

    def transform(self, X: Any) -> Any:
        """The band of each row. S is not needed.

        Parameters
        ----------
        X : shape (n, d)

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
        S, groups, Y
            As in that method.

        Returns
        -------
        Certificate
        """
        check_aligned(X=X, S=S)
        found: Certificate = self._model.certify(self._scored(X), S, groups=groups, Y=Y)
        return found


def _misses(members: Host, own: Host, of_y: Host) -> bool:
    """Whether the `members` of a group follow its `own` scores clearly less than a score of Y."""
    columns = np.column_stack([members, own, of_y])
    columns = (columns - columns.mean(axis=0)) * inverse_spread(columns.var(axis=0))
    _, first, *others = columns[:, 0] @ columns / len(columns)
    return bool(np.abs(others).max() > first + _MISSED + 6 / len(columns) ** 0.5)


def _scores(scorers: list[Scorer], X: Any) -> Host:
    return np.hstack([scorer(X) for scorer in scorers])


class CertifiedClassifier(ClassifierMixin, _Certified):  # type: ignore[misc]
    """Any classifier, cut into bands that every group of S fills alike, with a certificate.

    Parameters
    ----------
    estimator : scikit-learn classifier
        It gets X as it is given. Wrap a fitted one in `sklearn.frozen.FrozenEstimator`, and give
        rows that it was not fitted on: on those, the certificate can be false.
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
    estimator_ : the fitted estimator, without protection
    classes_ : array of shape (classes,)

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
        """The frequency of each class in the row's band.

        Parameters
        ----------
        X : shape (n, d)

        Returns
        -------
        array of shape (n, classes)
        """
        return self._model.predict_proba(self._scored(X))

    def predict(self, X: Any) -> Any:
        """The likeliest class in the row's band.

        Parameters
        ----------
        X : shape (n, d)

        Returns
        -------
        array of shape (n,)
        """
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


class CertifiedRegressor(RegressorMixin, _Certified):  # type: ignore[misc]
    """Any regressor, cut into bands that every group of S fills alike, with a certificate.

    Parameters
    ----------
    estimator : scikit-learn regressor
        It gets X as it is given. Wrap a fitted one in `sklearn.frozen.FrozenEstimator`, and give
        rows that it was not fitted on: on those, the certificate can be false.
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
    estimator_ : the fitted estimator, without protection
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
        """The mean of the target in the row's band.

        Parameters
        ----------
        X : shape (n, d)

        Returns
        -------
        array of shape (n,)
        """
        return self._model.predict(self._scored(X))
