"""The records that an audit's result is made of."""

from dataclasses import dataclass
from typing import Any

DECIDERS = {
    "decisions": "the decisions that were given",
    "model": "the model's own predictions",
    "Z": "the decisions in Z",
    "linear model": "the predictions of the audit's own linear model",
}


@dataclass(frozen=True)
class Interval:
    """An estimate, and the ends of its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Finding:
    """One model's score for one attribute, on held-out rows, with its 95% interval.

    Attributes
    ----------
    attribute, model : str
        The attribute that was predicted, and the family of the model that predicted it.
    score, low, high : float
        The score, and the ends of its interval.
    metric : str
        For S, "auc" (classes; the mean of each against the rest, without those that have under 10
        scored rows or a tenth of the average) or "correlation" (numbers). For Y, "accuracy" or
        "r2".
    chance : float
        The score of a model that ignores Z.
    significant : bool
        Whether it beats chance, allowing for all that was tried. It may do so for one class, or on
        a few rows, while `score` stays near chance. On rows given as `test`, a score that is as
        far below chance counts too.
    accuracy : float or None
        For classes, the share that is predicted correctly.
    most_exposed : tuple of (class, AUC) or None
        For more than two classes of S, the one that is most clearly recovered.
    p_value : float or None
        For S, the p-value of the permutation test, adjusted for all that was tried. It is at least
        0.0005.
    class_high : float or None
        For more than two classes of S, the highest upper limit of one class's AUC.
    auc : Interval or None
        For a Y of classes or of two values, the mean AUC of each against the rest.
    derived_from : tuple of str
        For another reading of an attribute, or a combination, the attributes that it comes from.
    inverted : bool
        Whether it is significant for being below chance, as if `test` were coded the other way.
    size : str or None
        For S, whether a leak is "slight", "moderate" or "large". None unless it is significant.
    """

    attribute: str
    model: str
    metric: str
    score: float
    low: float
    high: float
    chance: float
    significant: bool
    accuracy: float | None = None
    most_exposed: tuple[Any, float] | None = None
    p_value: float | None = None
    class_high: float | None = None
    auc: Interval | None = None
    derived_from: tuple[str, ...] = ()
    inverted: bool = False
    size: str | None = None


@dataclass(frozen=True)
class Difference(Interval):
    """One difference out of those of many pairs of groups or bins, seen `between` these two.

    Its interval allows for all the pairs. It is `significant` if some pair differs beyond chance,
    and only then has a `size`: "slight", "moderate" or "large".
    """

    between: tuple[Any, Any]
    significant: bool
    size: str | None = None


@dataclass(frozen=True)
class Gaps:
    """How far decisions about `target` differ between the groups of `attribute`.

    Groups that are too small to judge are left out. A numeric attribute is split at its quartiles.
    For a numeric target, `parity` is in standard deviations of the target or, if its true values
    are not given, of the predictions.

    Attributes
    ----------
    parity : float
        The largest difference in the rate at which a class is chosen.
    equalized_odds : float or None
        The largest such difference among the rows of any one true class, which is the larger of the
        error-rate gaps. None without true classes, or if fewer than two of them have enough rows to
        compare groups in.
    decided_by : str
        Whose decisions they are: "decisions" (the argument), "model" (the model that the command
        was given), "Z" (a column of them), or "linear model" (the audit's own, fitted to Z).
    clearest : Difference or None
        For a numeric target, the gap in mean predictions that leads the report, as in `Disparity`.
    """

    target: str
    attribute: str
    parity: float
    equalized_odds: float | None
    decided_by: str = "linear model"
    clearest: Difference | None = None


@dataclass(frozen=True)
class Rate(Interval):
    """A share of so many `rows`. If they are `too_small` a sample, no gap or ratio uses it."""

    rows: int
    too_small: bool


@dataclass(frozen=True)
class Ratio(Interval):
    """A group's rate over that of the `reference` group. The interval allows for all comparisons.

    It is `flagged` if it is under four fifths, and its whole interval is under 1.
    """

    reference: Any
    flagged: bool


@dataclass(frozen=True)
class GroupRates:
    """One group's rates. An error rate is None if the group has no row to measure it on.

    `ratio` is that of the selection rate, and `opposite_ratio` that of the rate of not being
    selected. Each is None if the group is `too_small`, or if the reference's rate is 0.
    """

    group: Any
    rows: int
    too_small: bool
    selection_rate: Rate
    true_positive_rate: Rate | None
    false_positive_rate: Rate | None
    ratio: Ratio | None = None
    opposite_ratio: Ratio | None = None


@dataclass(frozen=True)
class Disparity:
    """How far one kind of rate differs between the groups of an attribute.

    `gap` is the highest rate minus the lowest. `ratio` is the lowest over the highest, or None if
    that is 0.

    Noise in a small group can set both. So the report leads with the `clearest` gap, whose lower
    limit is highest. If no gap is beyond chance, that is the widest one between large groups.
    """

    gap: Interval
    ratio: Interval | None
    clearest: Difference


@dataclass(frozen=True)
class GroupTable:
    """How often the class `selected` of `target` is chosen in each group of `attribute`.

    `decided_by` is as in `Gaps`. A disparity is None if fewer than two groups can be judged.
    `is_crossed` says that the audit made the attribute, as a combination of the user's.
    """

    attribute: str
    target: str
    decided_by: str
    selected: Any
    groups: tuple[GroupRates, ...]
    selection: Disparity | None
    true_positive: Disparity | None
    false_positive: Disparity | None
    is_crossed: bool = False


@dataclass(frozen=True)
class BinRate:
    """The rate in one narrow bin. It `steps` if it differs beyond chance from the one before."""

    bin: str
    rate: Rate
    steps: bool


@dataclass(frozen=True)
class ValueTable:
    """How often the class `selected` of `target` is chosen in each narrow bin of a number.

    `range` compares all the bins, and `step` only neighbours. `decided_by` is as in `Gaps`.
    """

    attribute: str
    target: str
    decided_by: str
    selected: Any
    bins: tuple[BinRate, ...]
    range: Difference
    step: Difference


@dataclass(frozen=True)
class Distribution:
    """The 10th, 25th, 50th, 75th and 90th percentiles of one `column` of Z in one group."""

    column: str
    attribute: str
    group: Any
    rows: int
    percentiles: tuple[float, ...]


@dataclass(frozen=True)
class Bands:
    """One group's `rows` in each band of a Z that takes few values, from the lowest Z.

    `outcomes` has the mean of `outcome` on those rows, or None where there are none. It is empty
    unless the first target is a number, or has two classes.
    """

    attribute: str
    group: Any
    rows: tuple[int, ...]
    outcome: str
    outcomes: tuple[float | None, ...]


@dataclass(frozen=True)
class WithinClass:
    """The highest `auc` for an attribute, and its `model`, on the `rows` of one class of Y."""

    label: Any
    rows: int
    model: str
    auc: Interval


@dataclass(frozen=True)
class Robustness:
    """Whether Z is organised by the classes of `target`, or by those of `attribute`.

    Attributes
    ----------
    index : float or None
        The robustness index of de Jong et al. Of each centred row's 15 nearest neighbours by
        cosine, it counts those that share only its target and those that share only its attribute,
        and is the first count's share of both. None if Z is one column, or both counts are 0.
    within_classes : tuple of WithinClass
        For each class of the target that has enough held-out rows from two groups of the attribute.
    """

    target: str
    attribute: str
    index: float | None
    within_classes: tuple[WithinClass, ...]


@dataclass(frozen=True, repr=False)
class Results:
    """The fields of `Audit`, which documents them."""

    adversaries: tuple[Finding, ...]
    utility: tuple[Finding, ...]
    gaps: tuple[Gaps, ...]
    train_rows: int
    test_rows: int
    by_group: tuple[GroupTable, ...] = ()
    distributions: tuple[Distribution, ...] = ()
    recognition: tuple[Finding, ...] = ()
    seen_rows: int = 0
    test_groups: int | None = None
    seed: int = 0
    notes: tuple[str, ...] = ()
    on_training_rows: bool = False
    bands: tuple[Bands, ...] = ()
    robustness: tuple[Robustness, ...] = ()
    by_value: tuple[ValueTable, ...] = ()
