"""From held-out predictions to findings: scores, their intervals, and the test of a leak."""

from dataclasses import replace

import numpy as np

from spectral_arl_backends import Host

from .._data.split import renumbered
from .._probes import metrics
from .permutation import FALSE_ALARMS, Outcome, Statistics, permutation_test
from .rates import overall_rate
from .results import Finding, Interval
from .sizes import LEAK, size_of
from .split import MIN_ROWS_TO_SCORE, Split
from .variables import Variable
from .within import covariances, sign_test

FEWEST_IN_CLASS = 10  # scored units, below which a class's AUC is left out of the mean
_RARE = 0.1  # of the average class's size, below which it is left out too
# A class with this AUC is wholly exposed. With so many units, luck gives that once in 100,000.
_WHOLLY_EXPOSED, _FEWEST_EXPOSED = 0.95, 5

PredictionsByModel = dict[str, Host]


def recoveries(
    predicted: dict[Variable, PredictionsByModel],
    rows: Host,
    units: Host,
    both_signs: bool,
    rng: np.random.Generator,
    also_within: bool = False,
) -> tuple[Finding, ...]:
    """Score and test each model's predictions of each attribute on `rows`.

    With `both_signs`, predictions that are wrong too often count as a leak too.

    With `also_within`, an attribute that varies within units is tested inside them too. The two
    tests then share the allowance for false alarms.
    """
    units = renumbered(units[rows])
    shuffled = rng.permutation(len(rows))
    chosen = shuffled[np.unique(units[shuffled], return_index=True)[1]]  # a row of each unit
    statistics = [
        Statistics(
            [_by_unit(p, v.values[rows], units, chosen) for p in models.values()],
            v.values[rows][chosen],
        )
        for v, models in predicted.items()
    ]
    outcomes = permutation_test(statistics, both_signs, rng)
    if also_within:
        # An attribute varies within units if their chosen rows do not give all of its values.
        inside = {
            (v, model): covariances(p, v.values[rows], units, rng)
            for v, models in predicted.items()
            if not np.array_equal(v.values[rows][chosen][units], v.values[rows])
            for model, p in models.items()
        }
        if inside:
            p_values = sign_test(list(inside.values()), both_signs, rng)
            outcomes = _with_second_test(
                predicted, outcomes, dict(zip(inside, p_values, strict=True))
            )
    return tuple(
        _recovery(replace(variable, values=variable.values[rows]), model, p, units, outcome)
        for (variable, models), each in zip(predicted.items(), outcomes, strict=True)
        for (model, p), outcome in zip(models.items(), each, strict=True)
    )


def _with_second_test(
    predicted: dict[Variable, PredictionsByModel],
    outcomes: list[list[Outcome]],
    p_values: dict[tuple[Variable, str], float],
) -> list[list[Outcome]]:
    """Combine the `outcomes` with a second test's `p_values`, by Bonferroni's rule."""
    return [
        [
            replace(o, p_value=min(1.0, 2 * min(o.p_value, p_values.get((v, model), 1.0))))
            for model, o in zip(models, each, strict=True)
        ]
        for (v, models), each in zip(predicted.items(), outcomes, strict=True)
    ]


def _by_unit(predicted: Host, labels: Host, units: Host, chosen: Host) -> Host:
    """Each unit's mean prediction or, if labels vary within units, that of its `chosen` row."""
    if len(chosen) == len(units) or not np.array_equal(labels[chosen][units], labels):
        return np.asarray(predicted[chosen])
    # As offsets from one row, so that equal predictions stay exactly equal.
    offsets = np.zeros_like(predicted[chosen])
    np.add.at(offsets, units, predicted - predicted[chosen][units])
    return np.asarray(predicted[chosen] + (offsets.T / np.bincount(units)).T)


def _interval(
    found: metrics.Estimate, units: Host, floor: float = 0.0, fewest: int = 0
) -> Interval:
    """The 95% interval of a score that lies between `floor` and 1, by Student's t.

    A perfect score has no spread, but on so few units, or the `fewest` in a class, it may be luck.
    The interval is widened to allow for that.
    """
    from scipy.special import stdtrit

    count = len(np.unique(units))
    margin = float(stdtrit(max(count - 1, 1), 0.975)) * found.error
    unseen = 1 - 0.025 ** (1 / (fewest or count))  # the share of errors that they could all miss
    low = min(found.value - margin, 1 - unseen)
    return Interval(
        found.value, max(floor, low), min(1.0, max(found.value + margin, floor + unseen))
    )


def class_aucs(
    predicted: Host, actual: Host, units: Host
) -> tuple[Interval, dict[int, Interval], float]:
    """The AUCs of the `predicted` scores for each class against the rest, with intervals.

    Returns the mean over the classes that are large enough, each class's own AUC, and the highest
    upper limit of a class that has enough units.
    """
    each = metrics.aucs(predicted, actual, units)
    sizes = {c: metrics.count_units(units, actual == c) for c in each}
    large = [c for c in each if sizes[c] >= FEWEST_IN_CLASS]
    common = [c for c in large if sizes[c] >= _RARE * np.mean(list(sizes.values()))]
    mean = metrics.mean_auc({c: each[c] for c in common or each}, units)
    intervals = {c: _interval(each[c][0], units, fewest=sizes[c]) for c in each}
    fewest = min(sizes[c] for c in common or each)
    return (
        _interval(mean, units, fewest=fewest),
        intervals,
        max(intervals[c].high for c in large or each),
    )


def _recovery(
    variable: Variable, model: str, predicted: Host, units: Host, outcome: Outcome
) -> Finding:
    """The finding for one `model` on one attribute of S, given the `outcome` of its test."""
    actual = variable.values
    of_one_class = None
    if variable.classes is None:
        found = _interval(metrics.correlation(predicted, actual, units), units, -1.0)
        finding = _finding(variable, model, "correlation", found, 0.0)
    else:
        found, each, highest = class_aucs(predicted, actual, units)
        accuracy = float(np.mean(predicted.argmax(axis=1) == actual))
        finding = replace(_finding(variable, model, "auc", found, 0.5), accuracy=accuracy)
        if len(variable.classes) > 2:
            # The mean hardly moves when one small group is wholly exposed.
            strongest, of_one_class = _most_exposed(each, outcome.strongest, actual, units)
            exposed = variable.label(strongest), each[strongest].value
            finding = replace(finding, most_exposed=exposed, class_high=highest)
    if outcome.p_value > FALSE_ALARMS:
        return replace(finding, significant=False, p_value=outcome.p_value)
    inverted = outcome.inverted and finding.high < finding.chance
    finding = replace(finding, significant=True, p_value=outcome.p_value, inverted=inverted)
    return replace(finding, size=_leak_size(finding, of_one_class))


def _most_exposed(
    aucs: dict[int, Interval], clearest: int, actual: Host, units: Host
) -> tuple[int, float]:
    """The class that is most exposed, and the AUC by which the size of its leak is judged.

    That is the test's `clearest` class, unless another is wholly exposed. The best of many classes
    is flattered, so short of being wholly exposed it is judged by its lower limit.
    """
    if aucs[clearest].value >= _WHOLLY_EXPOSED:
        return clearest, aucs[clearest].value
    for c, auc in aucs.items():
        if (
            auc.value >= _WHOLLY_EXPOSED
            and metrics.count_units(units, actual == c) >= _FEWEST_EXPOSED
        ):
            return c, auc.value
    return clearest, aucs[clearest].low


def _leak_size(finding: Finding, of_one_class: float | None) -> str:
    """The size of a leak, by its overall score or by the AUC `of_one_class`, if that is higher."""
    share = abs(finding.score - finding.chance) / (1 - finding.chance)
    if of_one_class is not None:
        share = max(share, 2 * of_one_class - 1)
    elif finding.low <= finding.chance and not finding.inverted:
        share = max(share, LEAK[0])  # the leak is on some rows, so the score understates it
    return size_of(share, LEAK)


def _finding(
    variable: Variable, model: str, metric: str, found: Interval, chance: float
) -> Finding:
    """A finding with the score `found`, which is significant if its interval is above `chance`."""
    scores = found.value, found.low, found.high, chance, found.low > chance
    return Finding(variable.name, model, metric, *scores, derived_from=variable.sources)


def utility(target: Variable, model: str, predicted: Host, split: Split) -> Finding:
    """The finding for one `model` on one `target`, from its predictions of the test rows."""
    actual, units = target.values[split.test], split.units[split.test]
    if target.classes is None:
        found = _interval(metrics.r_squared(predicted, actual, units), units, -np.inf)
        finding = _finding(target, model, "r2", found, 0.0)
        if len(np.unique(target.values)) > 2:
            return finding
        scores = np.column_stack([-predicted, predicted])
        codes = (actual == actual.max()).astype("int64")
        return replace(finding, auc=class_aucs(scores, codes, units)[0])
    found = overall_rate(predicted.argmax(axis=1) == actual, units)
    majority = float(np.bincount(actual).max() / len(actual))
    finding = _finding(target, model, "accuracy", found, majority)
    return replace(finding, accuracy=found.value, auc=class_aucs(predicted, actual, units)[0])


def recognition(
    sensitive: list[Variable], split: Split, rng: np.random.Generator
) -> tuple[Finding, ...]:
    """What an adversary learns of a row by looking up the S of its copies."""
    copies = split.copies
    if copies is None:
        return ()
    known, asked = split.train, split.test
    if not np.isin(copies[asked], copies[known]).any():  # the split kept copies together
        known, asked = np.array_split(rng.permutation(len(copies)), 2)
    asked = asked[np.isin(copies[asked], copies[known])]
    predicted = {}
    for variable in sensitive:
        if not variable.varies(asked):
            continue
        values = variable.values[known]
        if variable.count is not None:
            values = np.eye(variable.count)[values]
        sums = np.zeros((copies.max() + 1, *values.shape[1:]))
        np.add.at(sums, copies[known], values)
        means = (sums[copies[asked]].T / np.bincount(copies[known])[copies[asked]]).T
        predicted[variable] = {"lookup": means}
    if not predicted or len(asked) < MIN_ROWS_TO_SCORE:
        return ()
    return recoveries(predicted, asked, copies, False, rng)
