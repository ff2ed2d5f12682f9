"""Whether Z follows the classes of Y or the groups of S, which may go together, as sites do."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from spectral_arl_backends import Host

from .._core.precision import inverse_spread
from .._core.workspace import row_blocks
from .._data.split import renumbered
from .._probes.families import predictions
from .._probes.features import ProbeInputs
from .._probes.metrics import count_units
from .findings import FEWEST_IN_CLASS, PredictionsByModel, class_aucs
from .results import Robustness, WithinClass
from .sample import Sample
from .split import Split
from .variables import Variable

_NEIGHBOURS = 15
_MOST_ROWS = 4000  # that are compared with each other


def robustness(
    sample: Sample,
    split: Split,
    features: ProbeInputs,
    predicted: dict[Variable, PredictionsByModel],
    rng: np.random.Generator,
) -> Iterator[Robustness]:
    """The `Robustness` of each target of classes against each attribute of classes.

    `predicted` has the probes' predictions of S on the rows `split.new`.
    """
    targets = [y for y in sample.target if y.classes is not None]
    groups = [s for s in sample.sensitive if s.classes is not None and s in predicted]
    if not (targets and groups):
        return
    rows = rng.permutation(sample.decided)[:_MOST_ROWS]  # whose order also breaks ties
    first, second = rows[_neighbours(sample.Z[rows], split.units[rows])]
    for y, s in product(targets, groups):
        same_class, same_group = (v.values[first] == v.values[second] for v in (y, s))
        telling = same_class[same_class != same_group]
        index = float(telling.mean()) if len(telling) else None
        within = tuple(_within_classes(y, s, predicted[s], split, features))
        if within or index is not None:
            yield Robustness(y.name, s.name, index, within)


def _neighbours(Z: Host, units: Host) -> Host:
    """Pairs of each row with its nearest rows, by cosine, that are from other units.

    The result has the shape (2, pairs), and holds positions in Z.
    """
    if Z.shape[1] < 2:  # the cosine would be only a sign
        return np.zeros((2, 0), "int64")
    Z = Z / (np.abs(Z).max() or 1.0)  # against overflow
    Z = Z - Z.mean(axis=0)
    Z *= inverse_spread(np.sum(Z**2, axis=1, keepdims=True))
    found = []
    for span in row_blocks(len(Z), 256):
        distances = np.where(units[span, None] == units, np.inf, -Z[span] @ Z.T)
        nearest = np.argpartition(distances, _NEIGHBOURS, axis=1)[:, :_NEIGHBOURS]
        row, rank = np.nonzero(units[nearest] != units[span, None])
        found.append([span.start + row, nearest[row, rank]])
    return np.concatenate(found, axis=1)


def _within_classes(
    y: Variable, s: Variable, predicted: PredictionsByModel, split: Split, features: ProbeInputs
) -> Iterator[WithinClass]:
    """The best AUC for the attribute `s` within each class of the target `y`.

    The probes that were trained on all classes are scored on one at a time. They miss much of an
    offset that differs by class, so a linear one is trained on each class too.
    """
    Z = features.seen_by("linear")
    classes = y.values[split.new]
    for code in np.unique(classes).tolist():
        at = np.flatnonzero(classes == code)
        rows = split.new[at]
        groups = s.values[rows]
        units = renumbered(split.units[rows])
        if sum(count_units(units, groups == g) >= FEWEST_IN_CLASS for g in np.unique(groups)) < 2:
            continue
        aucs = {model: class_aucs(p[at], groups, units)[0] for model, p in predicted.items()}
        train = split.train[y.values[split.train] == code]
        if s.varies(train):
            p = predictions("linear", Z[train], s.values[train], s.count, Z[rows], 0)
            retrained = class_aucs(p, groups, units)[0]
            if retrained.value > aucs["linear"].value:
                aucs["linear"] = retrained
        best = max(aucs, key=lambda model: aucs[model].value)
        yield WithinClass(y.label(code), len(at), best, aucs[best])
