"""Models that the user fitted beforehand: their columns, copies of them, and rows they have seen.

Such a model comes wrapped in scikit-learn's `FrozenEstimator`, and so is called frozen.
"""

import re
from collections.abc import Sequence
from inspect import Parameter, signature
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone, is_regressor
from sklearn.frozen import FrozenEstimator

from spectral_arl_backends import Host

from .._core.errors import InvalidValueError
from .._core.precision import inverse_spread
from .._data.values import listing
from ._base import eager_frame
from ._boosters import NativeBooster

# The settings of scikit-learn, XGBoost and LightGBM that suit one target, or need rows to stop by.
_OF_THE_TARGET = re.compile(
    "base_score|callbacks|class_prior|class_weight|early_stopping_rounds?|eval_metric|is_unbalance"
    "|monotone_constraints?|monotonic_cst|num_class(es)?|priors|scale_pos_weight"
)
# More of those, in the two boosting libraries only, where each has several names.
_OF_A_BOOSTERS_TARGET = re.compile(
    "objective(_type)?|app(lication)?|loss|metrics?|early_stopping|n_iter_no_change"
    "|unbalance(d_sets)?|monotonic_cst|mc"
)
_ROBUST_LOSS = re.compile("absolute|quantile|huber")  # such a loss would ignore a minority group
_UNNAMED = re.compile(r"Column_\d+")  # as LightGBM calls the columns of an array

# A copy's optimism is its error on new rows, less its error on its own rows. Below this share of
# the error on new rows, it is too small to tell the two kinds of rows apart.
_OPTIMISM = 0.15
# The shares of that optimism at which the frozen model shows nearly all of it, or a clear part.
_ALL_OF_IT, _PART_OF_IT = 0.95, 0.3
# A model knows rows by heart if its error on them is below this share of the error on new rows.
_BY_HEART = 0.05
# The frozen model may have had 4 to this power times a copy's rows: a thousandfold.
_GROWTH = 5
_STANDARD_ERRORS = 4  # by which a mean must exceed 0 to be beyond chance


def frozen_parts(estimator: Any) -> dict[str, Any]:
    """The frozen models in an estimator, by the names of their parameters."""
    return {k: v for k, v in estimator.get_params().items() if isinstance(v, FrozenEstimator)}


def is_frozen(estimator: Any) -> bool:
    """Whether an estimator, or any part of it, was fitted beforehand."""
    return isinstance(estimator, FrozenEstimator) or bool(frozen_parts(estimator))


def unfrozen(estimator: Any) -> Any:
    """A copy of an estimator, of which every part can be fitted."""
    if isinstance(estimator, FrozenEstimator):
        return unfrozen(estimator.estimator)
    if isinstance(estimator, NativeBooster):
        return estimator.stand_in()
    parts = {name: unfrozen(part) for name, part in frozen_parts(estimator).items()}
    copy = clone(estimator).set_params(**parts)
    if rounds := _rounds_before_stopping(estimator):  # the copy has no rows to stop by
        copy.set_params(n_estimators=rounds)
    return copy


def _rounds_before_stopping(estimator: Any) -> int:
    """The best number of rounds of a LightGBM or XGBoost model that stopped early, or else 0."""
    if "objective" not in estimator.get_params(deep=False):
        return 0
    return int(getattr(estimator, "best_iteration_", getattr(estimator, "best_iteration", -1) + 1))


def for_another_target(estimator: Any) -> Any:
    """An `unfrozen` copy, with defaults for the settings that suit only the estimator's target."""
    copy = unfrozen(estimator)
    for part in (copy, *copy.get_params().values()):
        if not isinstance(part, BaseEstimator):
            continue
        for name in _settings_of_the_target(part):
            signatures = (signature(base).parameters for base in type(part).__mro__)
            default = next((p[name].default for p in signatures if name in p), None)
            if default is not Parameter.empty:
                part.set_params(**{name: default})
    return copy


def _settings_of_the_target(estimator: Any) -> list[str]:
    """The names of the estimator's own parameters that would not suit another target."""
    own = estimator.get_params(deep=False)

    def is_of_the_target(name: str) -> bool:
        if "objective" in own and _OF_A_BOOSTERS_TARGET.fullmatch(name):
            return True
        if name == "loss" and is_regressor(estimator):
            return bool(_ROBUST_LOSS.search(str(own[name])))
        return bool(_OF_THE_TARGET.fullmatch(name))

    return list(filter(is_of_the_target, own))


def columns_for(estimator: Any, X: Any) -> list[str] | None:
    """The columns of the frame X that a frozen model was fitted on, in its order, if it names them.

    LightGBM takes columns by position whatever their names, and writes _ for a space in those.
    """
    frame = eager_frame(X)
    known = getattr(estimator, "feature_names_in_", None)
    if frame is None or known is None or not is_frozen(estimator):
        return None
    given = {str(name).replace(" ", "_"): name for name in frame.columns}
    given |= {str(name): name for name in frame.columns}
    if not (missing := [name for name in known if name not in given]):
        return [given[name] for name in known]
    if all(map(_UNNAMED.fullmatch, known)):
        return None
    raise InvalidValueError(
        f"X lacks the columns {listing(missing)}, which the frozen model was fitted on. Columns are"
        " matched by name."
    )


def has_memorised(Y: Host, predictions: Sequence[Host]) -> bool:
    """Whether a frozen model has plainly been fitted on the rows that have these columns of Y.

    The `predictions` are its own, and those of three copies: one that has seen these rows, one that
    has not, and one that had only a quarter of the second's rows. A model that is ahead of the
    second copy may just have learned from more rows. It has seen these if any of this holds:

    - It knows them by heart, as nearly as the first copy does.
    - It is further ahead than the copies' gain from more rows could ever take it.
    - It is a blend of Y and the second copy, so that taking that away brings it nearer to Y. A
      model that is merely better gains nothing from a worse one.
    """
    FROZEN, NEW = 0, 2  # among the predictions: the frozen model's, and the second copy's
    Y, *centred = (values - values.mean(axis=0) for values in (Y, *predictions))
    errors = [_residuals(Y, predicted) for predicted in centred]
    losses = np.array([np.sum(error**2, axis=1) for error in errors])
    frozen, seen, new, of_few = losses.mean(axis=1)  # the mean squared error of each model
    ahead = new - frozen
    optimism = new - seen
    if optimism < _OPTIMISM * new or ahead < _PART_OF_IT * optimism:
        return False
    if not _is_positive(losses[NEW] - losses[FROZEN]):
        return False
    if frozen <= _BY_HEART * new and ahead >= _ALL_OF_IT * optimism:
        return True
    if frozen < new * min(1 - _PART_OF_IT, (new / of_few) ** _GROWTH):
        return True
    return _is_positive(-np.sum(errors[FROZEN] * _residuals(centred[NEW], centred[FROZEN]), axis=1))


def _residuals(Y: Host, predicted: Host) -> Host:
    """What is left of each centred column of Y by the best multiple of its prediction."""
    slopes = np.sum(Y * predicted, axis=0) * inverse_spread(np.sum(predicted**2, axis=0)) ** 2
    return np.asarray(Y - slopes * predicted)


def _is_positive(values: Host) -> bool:
    """Whether the mean of `values` is above 0 by more than chance explains."""
    return bool(values.mean() > _STANDARD_ERRORS * values.std() / len(values) ** 0.5)
