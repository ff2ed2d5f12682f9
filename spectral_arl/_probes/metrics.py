"""Scores of held-out predictions, with standard errors that count a unit's rows as one."""

from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

_FEW_UNITS = 30  # below which an estimated variance cannot be trusted alone


@dataclass(frozen=True)
class Estimate:
    """A score, and its standard error."""

    value: float
    error: float


def _error(influence: Host, units: Host | None) -> float:
    """The standard error of a sum of centred terms, which are independent between `units`."""
    return float(np.linalg.norm(influence if units is None else np.bincount(units, influence)))


def count_units(units: Host | None, rows: Host) -> int:
    """How many units have one of the `rows`, which is a mask."""
    return int(rows.sum() if units is None else np.count_nonzero(np.bincount(units[rows])))


def mean(terms: Host, units: Host | None = None) -> Estimate:
    """The mean of the `terms`, with its standard error."""
    return Estimate(float(terms.mean()), _error((terms - terms.mean()) / len(terms), units))


def r_squared(predicted: Host, actual: Host, units: Host | None = None) -> Estimate:
    """R^2 = 1 - MSE / variance, with the delta method's standard error."""
    errors, spreads = (predicted - actual) ** 2, (actual - actual.mean()) ** 2
    ratio = errors.mean() / spreads.mean()
    error = mean((errors - ratio * spreads) / spreads.mean(), units).error
    return Estimate(float(1 - ratio), error)


def correlation(predicted: Host, actual: Host, units: Host | None = None) -> Estimate:
    """Pearson's r. Unlike R^2 it credits an adversary who is right but badly calibrated."""
    if not np.ptp(predicted):
        return Estimate(0.0, 0.0)
    a, b = ((v - v.mean()) / v.std() for v in (predicted, actual))
    r = float(np.clip(np.mean(a * b), -1, 1))
    error = mean(a * b - r * (a**2 + b**2) / 2, units).error
    return Estimate(r, float(max(error, (1 - r**2) / np.sqrt(len(a)))))


def aucs(
    probabilities: Host, actual: Host, units: Host | None = None
) -> dict[int, tuple[Estimate, Host]]:
    """For each class that is present, its AUC against the rest, and each row's influence on it."""
    from scipy.stats import rankdata

    found = {}
    for c in np.unique(actual).tolist():
        member = actual == c
        score = probabilities[:, c]
        inside, outside = int(member.sum()), int((~member).sum())
        ranks = rankdata(score)
        influence = np.empty(len(actual))
        # DeLong's placements: the share of the other group that each row outranks.
        wins = (ranks[member] - rankdata(score[member])) / outside
        losses = 1 - (ranks[~member] - rankdata(score[~member])) / inside
        auc = float(wins.mean())
        influence[member], influence[~member] = (wins - auc) / inside, (losses - auc) / outside
        # DeLong's variance collapses for a class of a few units; that of pure chance does not.
        m, n = count_units(units, member), count_units(units, ~member)
        few = min(m, n) < _FEW_UNITS and np.ptp(score)
        floor = np.sqrt((m + n + 1) / (12 * m * n)) if few else 0.0
        found[c] = Estimate(auc, float(max(_error(influence, units), floor))), influence
    return found


def mean_auc(found: dict[int, tuple[Estimate, Host]], units: Host | None = None) -> Estimate:
    """The mean of the AUCs that `aucs` has `found`, with its standard error."""
    estimates, influences = zip(*found.values(), strict=True)
    independent = np.sqrt(sum(e.error**2 for e in estimates)) / len(found)
    if len(found) == 2:  # each is the other's mirror image, and adds no information
        independent = min(e.error for e in estimates)
    error = max(_error(np.mean(influences, axis=0), units), float(independent))
    return Estimate(float(np.mean([e.value for e in estimates])), error)
