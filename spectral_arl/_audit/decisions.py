"""Choose the decisions that an audit measures, and compare them between the groups of S."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from spectral_arl_backends import Host

from .._core.advice import setting
from .._data.classes import FEW_CLASSES
from .._data.values import listing
from .._probes.metrics import correlation
from .fine import narrow_bins
from .rates import FEWEST_IN_GROUP, group_table, largest_gap, mean_gap, value_table
from .results import DECIDERS, Gaps, GroupTable, ValueTable
from .sample import Sample
from .variables import Variable, readings, two_values_as_classes

_NEARLY_CONSTANT = 0.1  # of Y's own variation, below which predictions of Y say nothing
_AGREEMENT = 3.0  # standard errors by which "yes" must go with a class, to be taken to mean it


@dataclass(frozen=True, eq=False)
class Decisions:
    """What was `chosen` for some `rows`, and by whom: `decided_by` is a key of `DECIDERS`.

    `outcomes` has the true values in the same codes, if there are any.
    """

    decided_by: str
    rows: Host
    chosen: Variable
    outcomes: Host | None = None
    selected: int | None = 1  # of two classes. None if their names do not say which it is.

    @property
    def tabulated(self) -> list[int]:
        """The classes whose rates get tables: the selected one of two, or otherwise each."""
        if self.chosen.count == 2 and self.selected is not None:
            return [self.selected]
        return list(range(self.chosen.count or 0))


@dataclass
class DecisionResults:
    """The gaps, tables and notes that `compare_groups` gathers for the report."""

    gaps: list[Gaps] = field(default_factory=list)
    tables: list[GroupTable] = field(default_factory=list)
    by_value: list[ValueTable] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def compare_groups(
    sample: Sample, crossed: list[Variable], linear: dict[Variable, Host], test: Host
) -> DecisionResults:
    """Compare the decisions that were given, or else the model's, or else those in Z.

    Failing all of them, it compares the audit's own `linear` predictions on the `test` rows.
    """
    found = DecisionResults()
    units = np.arange(len(sample.Z)) if sample.groups is None else sample.groups
    attributes = groupings(sample) + crossed
    if sample.predicted and not sample.decisions:
        measured = list(_model_decisions(sample, found.notes))
    else:
        measured = list(_given_decisions(sample, found.notes))
    if not measured:
        measured = [_predicted(y, p, test) for y, p in linear.items()]
    for decisions in measured:
        if _is_constant(decisions):
            found.notes.append(_why_no_gaps(decisions))
            continue
        rows = decisions.rows
        for attribute in attributes:
            # The attributes share one allowance for error, and their combinations another.
            peers = len(crossed) if attribute in crossed else len(attributes) - len(crossed)
            groups = replace(attribute, values=attribute.values[rows])
            _compare(decisions, groups, units[rows], peers, found)
        for attribute in sample.sensitive:
            if bins := narrow_bins(replace(attribute, values=attribute.values[rows])):
                found.by_value.extend(_value_tables(decisions, bins, units[rows]))
    return found


def _value_tables(decisions: Decisions, bins: Variable, units: Host) -> Iterator[ValueTable]:
    """The rates of the `decisions` in a number's narrow `bins`, for each tabulated class."""
    chosen = decisions.chosen
    for c in decisions.tabulated:
        about = chosen.name, decisions.decided_by, chosen.label(c)
        if table := value_table(bins, chosen.values == c, units, about):
            yield table


def groupings(sample: Sample) -> list[Variable]:
    """Each attribute of S, as the groups that are compared."""
    return [groups for attribute in sample.sensitive for groups in _groupings(attribute)]


def _groupings(attribute: Variable) -> list[Variable]:
    """The ways to divide one attribute into a few groups: by its classes or its quartiles."""
    others = [view for view in readings(attribute)[1:] if view.classes is not None]
    # Among dozens of ages, the widest gap is noise.
    others = [view for view in others if (view.count or 0) <= FEW_CLASSES]
    if attribute.classes is not None:
        return others or [attribute]
    return [attribute.quartiles().renamed(attribute.name), *others[1:]]


def is_flag(values: Host | None) -> bool:
    """Whether `values` are booleans, or numbers that are all 0 or 1."""
    return (
        values is not None and values.dtype.kind in "biuf" and bool(np.isin(values, (0, 1)).all())
    )


def _is_yes_or_no(labels: Host) -> bool:
    """Whether the sorted class `labels` are a usual spelling of no and then yes."""
    words = [str(label).lower() for label in labels.tolist()]
    signs = labels.tolist() == [-1, 1] or words == ["-1", "1"]
    return signs or is_flag(labels) or words in (["no", "yes"], ["n", "y"], ["false", "true"])


def _decisions_in_z(sample: Sample) -> Variable | None:
    """Z itself as decisions, if it is one column of 0 and 1, of -1 and 1, or of two labels."""
    Z = sample.Z[sample.decided]
    if sample.labels and len(sample.labels) == 2:
        return Variable.named("Z", np.array(sample.labels), Z[:, -1].astype("int64"))
    if Z.shape[1] == 1 and (is_flag(sample.Z) or (np.abs(sample.Z) == 1).all()):
        return Variable.named("Z", np.arange(2), (Z[:, 0] > 0).astype("int64"))
    return None


def _given_decisions(sample: Sample, notes: list[str]) -> Iterator[Decisions]:
    """The decisions in the argument or in Z, once for each target whose classes they predict.

    If they match no target, they come once, with no outcomes. Each guess is added to `notes`.
    """
    rows = sample.decided
    decided_by = "decisions" if sample.decisions else "Z"
    chosen = sample.decisions or _decisions_in_z(sample)
    if chosen is None:
        return
    labels = np.asarray(chosen.classes)
    tabulate_both = len(labels) == 2 and not _is_yes_or_no(labels)
    if tabulate_both:
        notes.append(
            f"Each of the decisions {listing(labels)} has its own tables. For a ratio of selection"
            " rates, read those of the favourable one."
        )
    targets = map(two_values_as_classes, sample.target)
    matched = [(y, as_y) for y in targets if (as_y := _as_classes(chosen, y, rows)) is not None]
    for y, as_y in matched:
        selected: int | None = 1
        if tabulate_both:
            selected = None
        elif len(as_y) == 2:
            selected = int(as_y[-1])
        yield Decisions(
            decided_by, rows, replace(y, values=as_y[chosen.values]), y.values[rows], selected
        )
        if y.count == 2 and not set(labels.tolist()) <= set(np.asarray(y.classes).tolist()):
            why = "" if _is_yes_or_no(np.asarray(y.classes)) else ", which it agrees with"
            notes.append(
                f"A decision of {chosen.label(-1)!r} is taken to predict {y.name} ="
                f" {y.label(as_y[-1])!r}{why}."
            )
    if not matched:
        yield Decisions(decided_by, rows, chosen, None, None if tabulate_both else 1)
        if sample.target:
            notes.append(
                f"The decisions ({listing(labels)}) are not classes of Y, and do not clearly follow"
                " one, so they have no error rates. For those, spell the decisions as Y is spelled."
            )


def _model_decisions(sample: Sample, notes: list[str]) -> Iterator[Decisions]:
    """The model's prediction of each of its targets, with the true values where there are any."""
    truths = {y.name: y for y in sample.target}
    if len(sample.predicted) == len(sample.target) == 1:  # the column may have another name
        truths = {sample.predicted[0].name: sample.target[0]}
    for chosen in sample.predicted:
        outcomes = None
        if truth := truths.get(chosen.name):
            outcomes = _in_terms_of(chosen, truth)
            if outcomes is None:
                notes.append(
                    f"The model's predictions of {chosen.name} are not values of {truth.name}, so"
                    " they are not compared with it."
                )
            else:
                chosen = chosen.renamed(truth.name)
        elif truths:
            notes.append(
                f"No target is named {chosen.name}, so the model's predictions of it are compared"
                " with no true values."
            )
        is_named = chosen.count == 2 and not _is_yes_or_no(np.asarray(chosen.classes))
        yield Decisions("model", sample.decided, chosen, outcomes, None if is_named else 1)


def _in_terms_of(chosen: Variable, truth: Variable) -> Host | None:
    """The `truth` as numbers, or as codes of the classes of `chosen`, with -1 for any other."""
    if chosen.classes is None:
        is_text = truth.classes is not None and truth.classes.dtype.kind not in "biuf"
        return None if is_text else truth.numbers()
    truth = two_values_as_classes(truth)
    if truth.classes is None:
        return None
    # A file can hold as text what the model knows as True and False.
    known = {str(label): code for code, label in enumerate(chosen.classes.tolist())}
    known |= {label: code for code, label in enumerate(chosen.classes.tolist())}
    codes = np.array([known.get(label, -1) for label in truth.classes.tolist()])
    return codes[truth.values] if codes.max() >= 0 else None


def _as_classes(chosen: Variable, target: Variable, rows: Host) -> Host | None:
    """For each decision, the class of `target` that it stands for, if that can be told."""
    if target.classes is None:
        return None
    given, classes = np.asarray(chosen.classes), target.classes.tolist()
    if set(given.tolist()) <= set(classes):
        return np.array([classes.index(c) for c in given.tolist()])
    if len(classes) != 2 or not _is_yes_or_no(given):
        return None
    is_yes = given.astype("int64") if is_flag(given) else np.arange(2)
    if _is_yes_or_no(target.classes):
        return is_yes
    # The alphabet says nothing of names such as "approved" and "denied". Only the rows can.
    outcomes = target.values[rows]
    if not np.ptp(outcomes):
        return None
    agreement = correlation(chosen.values, outcomes).value * len(rows) ** 0.5
    if abs(agreement) < _AGREEMENT:
        return None
    return is_yes if agreement > 0 else 1 - is_yes


def _predicted(target: Variable, predicted: Host, rows: Host) -> Decisions:
    """The audit's own linear predictions of `target` on `rows`, as decisions."""
    values = predicted if target.classes is None else predicted.argmax(axis=1)
    return Decisions("linear model", rows, replace(target, values=values), target.values[rows])


def _is_constant(decisions: Decisions) -> bool:
    """Whether the `decisions` are the same for every row, so that they have no gaps to report.

    The audit's own model counts as constant if it nearly is. The user's decisions are facts.
    """
    values, outcomes = decisions.chosen.values, decisions.outcomes
    if decisions.decided_by != "linear model" or outcomes is None:
        return not np.ptp(values)
    if decisions.chosen.classes is None:
        return bool(values.std() < _NEARLY_CONSTANT * outcomes.std())
    unusual, expected = (len(v) - np.bincount(v).max() for v in (values, outcomes))
    return bool(unusual < _NEARLY_CONSTANT * expected)


def _why_no_gaps(decisions: Decisions) -> str:
    """The note that explains why constant `decisions` get no gaps."""
    if decisions.decided_by != "linear model":
        return (
            f"No gaps are reported for {DECIDERS[decisions.decided_by]}: every row has the same"
            " one, and a constant's gaps of 0 say nothing of fairness."
        )
    return (
        f"No gaps are reported for {decisions.chosen.name}: the audit's own linear model predicts"
        " nearly the same for every row, and a constant's gaps say nothing of fairness. To measure"
        " your own decisions, pass " + setting("decisions", python="decisions=") + "."
    )


def _equalized_odds_gap(
    indicators: Host, outcomes: Host, groups: Host, units: Host
) -> float | None:
    """The largest gap within any one true class, or None if under two classes can be judged."""
    within = (outcomes == c for c in np.unique(outcomes))
    gaps = (largest_gap(indicators[rows], groups[rows], units[rows]) for rows in within)
    judged = [gap for gap in gaps if gap is not None]
    return max(judged) if len(judged) > 1 else None


def _compare(
    decisions: Decisions, attribute: Variable, units: Host, peers: int, found: DecisionResults
) -> None:
    """Add one attribute's gaps and tables to `found`. It is one of so many `peers`."""
    chosen, outcomes, groups = decisions.chosen, decisions.outcomes, attribute.values
    odds, clearest = None, None
    if chosen.count is None:
        values = chosen.values / np.std(chosen.values if outcomes is None else outcomes)
        parity = largest_gap(values[:, None], groups, units)
        clearest = mean_gap(attribute, values, units, peers)
    else:
        indicators = chosen.values[:, None] == np.arange(chosen.count)
        parity = largest_gap(indicators, groups, units)
        if outcomes is not None:
            odds = _equalized_odds_gap(indicators, outcomes, groups, units)
        tables = peers * len(decisions.tabulated) if chosen.count > 2 else peers
        for c in decisions.tabulated:
            about = chosen.name, decisions.decided_by, chosen.label(c)
            positive = None if outcomes is None else outcomes == c
            found.tables.append(
                group_table(attribute, indicators[:, c], positive, units, about, tables)
            )
    if parity is None:
        found.notes.append(
            f"No gaps are reported for {chosen.name} by {attribute.name}: fewer than two of its"
            f" groups have the {FEWEST_IN_GROUP} independent rows that it takes to judge one."
        )
    else:
        found.gaps.append(
            Gaps(chosen.name, attribute.name, parity, odds, decisions.decided_by, clearest)
        )
