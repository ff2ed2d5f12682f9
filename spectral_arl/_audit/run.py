"""`audit`: split the rows, train each family, test for leaks, and compare the groups."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from spectral_arl_backends import adapter_named

from .._core import checks
from .._core.workspace import Workspace, track
from .._data.group_names import combination_names
from .._data.split import GROUPS
from .._data.values import listing
from .._probes.families import FAMILIES, predictions
from .._probes.features import ProbeInputs, prepare
from .decisions import compare_groups
from .findings import FEWEST_IN_CLASS, PredictionsByModel, recognition, recoveries, utility
from .fine import fine_reading
from .rates import group_sizes
from .report import Audit
from .robustness import robustness
from .sample import Sample, read_sample
from .split import Split, split_rows
from .values import bands, distributions
from .variables import MOST_COMBINATIONS, Variable, crossings, pooled, readings

# A fine reading is chosen to suit sums of the columns of Z and of their steps, as these two fit.
_FINE_FAMILIES = ("linear", "boosted trees")


def audit(
    Z: Any,
    Y: Any,
    S: Any,
    *,
    test: tuple[Any, Any, Any] | None = None,
    decisions: Any = None,
    groups: Any = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Audit:
    """Test whether Z reveals S, measure what it keeps of Y, and compare decisions between groups.

    Five probes are trained to recover each attribute of S, and their combinations: a linear model,
    boosted trees, a small neural network, nearest neighbours and a quadratic model. One permutation
    test on held-out rows gives the verdict. If Z is independent of S, it reports a leak in at most
    1 audit of 100. A number is also tested, and its rates are compared, in many narrow bins.

    Z may come from anywhere. Give rows that its encoder was not fitted on: on its training rows an
    encoder can look both more useful and safer than it is.

    Parameters
    ----------
    Z : shape (n,) or (n, r)
        An array or a data frame. A single column of 0 and 1 is also taken as the decisions.
    Y, S : shape (n,) or (n, attributes), or a dict of columns
        As in `fit`. Y may be None. Numbers in S that may be classes are tried both ways.
    test : (Z, Y, S), optional
        The m rows to score on. By default a random half is held out.
    decisions : shape (n,), or (m,) with `test`, optional
        What was decided for each row: 0 and 1, or classes of Y. With `test`, those of its rows. By
        default the gaps are those of the audit's own linear model of Y.
    groups : shape (n,), or with `test` a pair of shapes (n,) and (m,), optional
        The person, sequence or other unit that each row comes from. A unit's rows stay on one side
        of the split, and count as one observation in the test and the intervals.
    seed : int
        The seed of the split, the probes and the permutation test.
    progress : bool, optional
        Whether to show a progress bar.

    Returns
    -------
    Audit
        A score for each adversary and attribute, the rates of each group, and a verdict.

    Examples
    --------
    >>> import numpy as np
    >>> Z = np.random.default_rng(0).normal(size=(600, 1))
    >>> report = audit(Z, None, np.abs(Z[:, 0]) > 0.7)
    >>> [finding.model for finding in report.adversaries if finding.score > 0.9]
    ['boosted trees', 'neural network', 'nearest neighbours', 'quadratic']
    """
    if progress is not None:
        progress = checks.flag("progress", progress)
    return audit_sample(read_sample(Z, Y, S, test, decisions, groups), seed, progress)


def audit_sample(sample: Sample, seed: int, progress: bool | None = None) -> Audit:
    """Audit a `sample` whose rows have been read and checked."""
    seed = checks.integer("seed", seed, 0)
    has_test = sample.test_start is not None
    has_groups = sample.groups is not None
    # A stream of its own: data drawn with the same seed must not share the split's random numbers.
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=tuple(b"audit")))
    sample, split, skipped = _split_skipping_constants(sample, rng)
    crossed = crossings(sample.sensitive)
    views = [view for s in sample.sensitive for view in readings(s)] + list(map(pooled, crossed))
    to_recover = [view for view in views if view.varies(split.train) and view.varies(split.new)]
    _check_memory([*to_recover, *sample.target], len(sample.Z))
    features = prepare(sample.Z, split.train, sample.precision)
    # Every family looks for S. What is kept of Y is a matter of ordinary models.
    families: dict[Variable, tuple[str, ...]] = dict.fromkeys(to_recover, FAMILIES)
    families |= dict.fromkeys(_fine_readings(sample, features, split), _FINE_FAMILIES)
    families |= dict.fromkeys(sample.target, FAMILIES[:3])
    predicted = _predict(sample, features, split, families, seed, progress)
    kept = {y: predicted.pop(y) for y in sample.target}
    compared = compare_groups(sample, crossed, {y: kept[y]["linear"] for y in kept}, split.test)
    return Audit(
        # Only rows that come from elsewhere can be coded the other way round.
        adversaries=recoveries(predicted, split.new, split.units, has_test, rng, has_groups),
        utility=tuple(utility(y, *model, split) for y in kept for model in kept[y].items()),
        gaps=tuple(compared.gaps),
        train_rows=len(split.train),
        test_rows=len(split.test),
        by_group=tuple(compared.tables),
        distributions=tuple(distributions(sample)),
        recognition=recognition(sample.sensitive, split, rng),
        seen_rows=len(split.test) - len(split.new),
        test_groups=len(np.unique(split.units[split.test])) if has_groups else None,
        seed=seed,
        notes=(*_notes(sample, split, skipped), *compared.notes),
        bands=tuple(bands(sample)),
        robustness=tuple(robustness(sample, split, features, predicted, rng)),
        by_value=tuple(compared.by_value),
    )


def _split_skipping_constants(
    sample: Sample, rng: np.random.Generator
) -> tuple[Sample, Split, list[str]]:
    """Split the rows, and drop any attribute of S that is constant on one side.

    Returns the sample without those attributes, its split, and their names.
    """
    split = split_rows(sample, rng)
    skipped = []
    while constant := [s for s in sample.sensitive if not split.covers(s)]:
        skipped += [s.name for s in constant]
        sample = replace(sample, sensitive=[s for s in sample.sensitive if s not in constant])
        split = split_rows(sample, rng)
    return sample, split, skipped


def _fine_readings(sample: Sample, features: ProbeInputs, split: Split) -> Iterator[Variable]:
    """The `fine_reading` of each number in S, if it varies on both sides of the split."""
    for attribute in sample.sensitive:
        view = fine_reading(attribute, features.seen_by("linear"), split.train)
        if view and view.varies(split.train) and view.varies(split.new):
            yield view


def _check_memory(variables: list[Variable], rows: int) -> None:
    """Refuse an audit of these `variables` that would not fit in memory.

    The test holds several weights for each probe, class and row, and compares all classes.
    """
    counts = [variable.count or 2 for variable in variables]
    need = 8 * sum(count * (20 * rows + 30 * count) for count in counts)
    job = f"An audit of {max(counts):,} classes on {rows:,} rows"
    fix = "Merge classes, or give fewer rows."
    Workspace.on(adapter_named("numpy")).check_memory(need, job, fix)


def _predict(
    sample: Sample,
    features: ProbeInputs,
    split: Split,
    families: dict[Variable, tuple[str, ...]],
    seed: int,
    progress: bool | None,
) -> dict[Variable, PredictionsByModel]:
    """Predict each variable with its `families`: Y on the test rows, and S on the new ones."""
    found: dict[Variable, PredictionsByModel] = {variable: {} for variable in families}
    jobs = [(variable, family) for variable, own in families.items() for family in own]
    for variable, family in track(jobs, "audit", progress):
        rows = split.test if variable in sample.target else split.new
        Z = features.seen_by(family)
        known = variable.values[split.train]
        effort = 0.5 if variable.sources else 1.0  # other readings and combinations can be many
        found[variable][family] = predictions(
            family, Z[split.train], known, variable.count, Z[rows], seed % 2**32, effort
        )
    return found


def _notes(sample: Sample, split: Split, skipped: list[str]) -> Iterator[str]:
    """The report's notes on what was skipped, what had too few rows, and what was repeated."""
    if sample.is_moved:
        yield "Integers too large for float64 were audited, and are drawn, less their median."
    if skipped:
        yield (
            f"Not audited: {listing(skipped)}, being constant on the rows to train on or on those"
            " to score on. The verdict says nothing of that."
        )
    for s in sample.sensitive:
        if s.classes is None:
            continue
        sizes = group_sizes(s.values[split.new], split.units[split.new], len(s.classes))
        small = s.classes[sizes < FEWEST_IN_CLASS]
        if len(small):
            names = combination_names(s.name, s.classes.tolist())
            shown = listing(names.get(group, group) for group in small.tolist())
            yield (
                f"These groups of {s.name} had under {FEWEST_IN_CLASS} independent rows to"
                f" score on: {shown}. That is too few to rule out a leak about them, or to"
                " count in a mean AUC."
            )
    possible = 2 ** len(sample.sensitive) - len(sample.sensitive) - 1
    if possible > MOST_COMBINATIONS:
        yield (
            f"Only {MOST_COMBINATIONS} of the {possible:,} combinations of attributes were tried."
            " To try others, audit fewer attributes at a time."
        )
    if split.overlaps:
        yield (
            "Too few test rows are new, so the adversaries were also scored on copies of rows"
            " that they had seen. A leak may be only their memory. Give test rows that are new."
        )
    elif split.copies is not None:
        repeated = np.count_nonzero(np.bincount(split.copies)[split.copies] > 1)
        yield (
            f"{repeated:,} of the {len(sample.Z):,} rows of Z equal another row and tend to"
            " share its S, so they were taken for copies, and the adversaries were scored only on"
            " rows that they had no copy of. If they are different people, pass "
            + GROUPS
            + " with each row's person."
        )
