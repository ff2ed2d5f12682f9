"""`audit`: split the rows, train each family, and score it."""

from statistics import NormalDist
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .. import _checks
from .._precision import inverse_spread, is_constant
from .._workspace import track
from . import metrics
from .adversaries import FAMILIES, predictions
from .report import Audit, Finding, Gaps
from .split import Split, read_split

_FALSE_ALARMS = 0.01  # the share of audits of pure noise that may report a leak
_INTERVAL = NormalDist().inv_cdf(0.975)


def audit(
    Z: Any,
    Y: Any,
    S: Any,
    *,
    test: tuple[Any, Any, Any] | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Audit:
    """Train a linear model, boosted trees and a small neural network to recover S, and Y, from Z.

    Z may come from anywhere. Give rows that its encoder was not fitted on: on its training rows an
    encoder can look both more useful and safer than it is.

    Parameters
    ----------
    Z : shape (n, r)
    Y, S
        As in `fit`. Y may be None.
    test : (Z, Y, S), optional
        The rows to score on. By default a random half is held out.
    seed : int
    progress : bool, optional

    Returns
    -------
    Audit
        A score for each adversary and attribute, the fairness gaps, and a verdict.

    Examples
    --------
    >>> import numpy as np
    >>> Z = np.random.default_rng(0).normal(size=(600, 1))
    >>> report = audit(Z, None, np.abs(Z[:, 0]) > 0.7)
    >>> [finding.model for finding in report.adversaries if finding.score > 0.9]
    ['boosted trees', 'neural network']
    """
    seed = _checks.integer("seed", seed, 0)
    progress = None if progress is None else _checks.flag("progress", progress)
    (train_Z, test_Z), target, sensitive = read_split(Z, Y, S, test, seed)
    mean, variance = train_Z.mean(axis=0), train_Z.var(axis=0)
    scale = inverse_spread(np.where(is_constant(variance, mean, "float64"), 0, variance))
    train_Z, test_Z = (train_Z - mean) * scale, (test_Z - mean) * scale
    secrets = [view for column in sensitive for view in _views(column)]
    tests = len(FAMILIES) * sum(1 + c.count if c.count and c.count > 2 else 1 for c in secrets)
    # Only rows that come from elsewhere can be coded the other way round.
    signs = (1,) if test is None else (1, -1)
    threshold = NormalDist().inv_cdf(1 - _FALSE_ALARMS / (tests * len(signs)))

    jobs = [
        (c, hide, f)
        for hide, side in ((True, secrets), (False, target))
        for c in side
        for f in FAMILIES
    ]
    adversaries, utility, gaps = [], [], []
    for column, hide, family in track(jobs, "audit", progress):
        predicted = predictions(family, train_Z, column.train, test_Z, column.count, seed)
        if hide:
            adversaries.append(_recovery(column, family, predicted, threshold, signs))
            continue
        utility.append(_utility(column, family, predicted))
        if family == "linear":
            gaps += [_gaps(column, attribute, predicted) for attribute in sensitive]
    return Audit(tuple(adversaries), tuple(utility), tuple(gaps), len(train_Z), len(test_Z))


def _views(column: Split) -> list[Split]:
    """Z can tell "middle-aged" from the rest while the mean age is the same for every Z."""
    if column.classes is not None or len(np.unique(column.test)) <= 2:
        return [column]
    binned = column.quartiles()
    return [column, binned] if np.ptp(binned.test) else [column]


def _finding(
    column: Split, model: str, metric: str, found: metrics.Estimate, chance: float, **more: Any
) -> Finding:
    margin, floor = _INTERVAL * found.error, {"correlation": -1, "r2": -np.inf}.get(metric, 0)
    low, high = float(max(floor, found.value - margin)), min(1.0, found.value + margin)
    more.setdefault("significant", low > chance)
    return Finding(column.name, model, metric, found.value, low, high, chance, **more)


def _recovery(
    column: Split, model: str, predicted: Host, threshold: float, signs: tuple[int, ...]
) -> Finding:
    def margin(found: metrics.Estimate, chance: float) -> float:
        return float(max(s * (found.value - chance) for s in signs) - threshold * found.error)

    if column.classes is None:
        found = metrics.correlation(predicted, column.test)
        return _finding(column, model, "correlation", found, 0.0, significant=margin(found, 0) > 0)
    each = metrics.aucs(predicted, column.test)
    found, margins = metrics.mean_auc(each), {c: margin(e, 0.5) for c, (e, _) in each.items()}
    # The mean hardly moves when one small group is wholly exposed, so each class is tested too.
    worst = max(margins, key=lambda c: margins[c])
    label = column.classes[worst]
    label = label.item() if label.dtype.kind in "biuf" else str(label)
    return _finding(
        column,
        model,
        "auc",
        found,
        0.5,
        significant=max(margins[worst], margin(found, 0.5)) > 0,
        accuracy=float(np.mean(predicted.argmax(axis=1) == column.test)),
        most_exposed=(label, each[worst][0].value) if len(column.classes) > 2 else None,
    )


def _utility(column: Split, model: str, predicted: Host) -> Finding:
    if column.classes is None:
        return _finding(column, model, "r2", metrics.r_squared(predicted, column.test), 0.0)
    found = metrics.mean(predicted.argmax(axis=1) == column.test)
    majority = float(np.bincount(column.test).max() / len(column.test))
    return _finding(column, model, "accuracy", found, majority, accuracy=found.value)


def _gaps(target: Split, attribute: Split, predicted: Host) -> Gaps:
    groups = (attribute.quartiles() if attribute.classes is None else attribute).test
    if target.classes is None:
        gap = metrics.largest_gap(predicted[:, None] / target.test.std(), groups)
        return Gaps(target.name, attribute.name, gap, None)
    chosen = np.eye(len(target.classes))[predicted.argmax(axis=1)]
    within = (target.test == c for c in np.unique(target.test))
    odds = max(metrics.largest_gap(chosen[rows], groups[rows]) for rows in within)
    return Gaps(target.name, attribute.name, metrics.largest_gap(chosen, groups), odds)
