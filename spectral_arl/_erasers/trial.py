"""What the probes find of the groups in an eraser's output, on rows that it was not fitted on."""

from collections.abc import Sequence

import numpy as np

from spectral_arl_backends import Host

from .._core.workspace import Workspace
from .._data.classes import cross
from .._probes.families import FAMILIES, predictions
from .._probes.features import prepare
from .._probes.metrics import aucs

_FEWEST_PROBED_ROWS = 500
_MOST_PROBED_ROWS = 4000  # between these two, the memory decides
_SLOW = ("boosted trees", "neural network")


def probe_rows(available: int, columns: int, groups: int, work: Workspace) -> int:
    """How many of the `available` rows the probes take."""

    def need(rows: int) -> int:
        return 8 * (rows * (rows + 12 * columns + 30 * groups + 200) + 4 * columns**2)

    rows = min(available, _MOST_PROBED_ROWS)
    while rows > _FEWEST_PROBED_ROWS and need(rows) > work.memory:
        rows = max(_FEWEST_PROBED_ROWS, rows * 9 // 10)
    job = f"The nonlinear eraser's probe on {rows:,} rows"
    work.check_memory(need(rows), job, "Allow more memory.")
    return rows


def best_auc(Z: Host, attributes: Sequence[Host], folds: Host, precision: str, seed: int) -> float:
    """The best probe's AUC for the combinations of the `attributes`, each fold held out in turn.

    Each attribute is scored alone as well, so that one that is hidden does not make up for one that
    is not. A slow probe stops after the first fold, unless it was the best there.
    """
    examples, groups = cross(attributes)
    inputs = prepare(Z, np.arange(len(Z)), precision)
    count = len(examples)
    first, *others = (folds == k for k in np.unique(folds))

    def scores(family: str, held: Host) -> Host:
        """A probe's scores for the rows `held`, less the groups' shares of the other rows.

        Those shares would count against the rows that are held out.
        """
        rows, known = inputs.seen_by(family), groups[~held]
        found = predictions(family, rows[~held], known, count, rows[held], seed % 2**32)
        return np.asarray(found - np.bincount(known, minlength=count) / len(known))

    def auc(found: Host, rows: Host) -> float:
        """The highest AUC of the scores `found` for these `rows`, over the attributes."""
        each = [0.5]
        for codes in (groups, *attributes):
            members = codes[examples, None] == np.arange(codes.max() + 1)
            if np.ptp(codes[rows]):
                each.append(_mean_auc(found @ members, codes[rows]))
        return max(each)

    start = {family: scores(family, first) for family in FAMILIES}
    leader = max(FAMILIES, key=lambda family: auc(start[family], first))
    order = np.concatenate([np.flatnonzero(held) for held in (first, *others)])
    return max(
        auc(np.concatenate([start[family], *(scores(family, held) for held in others)]), order)
        for family in FAMILIES
        if family == leader or family not in _SLOW
    )


def _mean_auc(scores: Host, codes: Host) -> float:
    """The classes' mean AUC, weighted by their sizes if that gives more, as rare ones are hard."""
    each = [estimate.value for estimate, _ in aucs(scores, codes).values()]
    return float(
        max(np.mean(each), np.average(each, weights=np.unique(codes, return_counts=True)[1]))
    )


def luckiest_auc(attributes: Sequence[Host], units: Host) -> float:
    """About the most that `best_auc` gives by chance, on so few units of each class."""
    error = max(_auc_error(codes, units) for codes in (cross(attributes)[1], *attributes))
    return min(1.0, 0.5 + 3 * error)


def _auc_error(codes: Host, units: Host) -> float:
    """The standard error of the classes' mean AUC, for scores that are pure chance."""
    variances = []
    for own in (codes == code for code in np.unique(codes)):
        sizes = np.array([len(np.unique(units[own])), len(np.unique(units[~own]))])
        variances.append(np.sum(1 / (12 * np.maximum(sizes, 1))))
    if len(variances) == 1:
        return 0.0
    if len(variances) == 2:  # two classes have one AUC between them
        return float(np.sqrt(variances[0]))
    return float(np.sqrt(sum(variances)) / len(variances))
