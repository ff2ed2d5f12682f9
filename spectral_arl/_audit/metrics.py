"""Scores of held-out predictions, each with its standard error."""

from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float


def mean(terms: Host) -> Estimate:
    return Estimate(float(terms.mean()), float(terms.std() / np.sqrt(len(terms))))


def r_squared(predicted: Host, actual: Host) -> Estimate:
    """1 - MSE / variance, with the delta method's standard error."""
    errors, spreads = (predicted - actual) ** 2, (actual - actual.mean()) ** 2
    ratio = errors.mean() / spreads.mean()
    return Estimate(float(1 - ratio), mean((errors - ratio * spreads) / spreads.mean()).error)


def correlation(predicted: Host, actual: Host) -> Estimate:
    """Pearson's r. Unlike R^2 it credits an adversary who is right but badly calibrated."""
    if not np.ptp(predicted):
        return Estimate(0.0, 0.0)
    a, b = ((v - v.mean()) / v.std() for v in (predicted, actual))
    r = float(np.mean(a * b))
    error = mean(a * b - r * (a**2 + b**2) / 2).error
    return Estimate(r, max(error, (1 - r**2) / np.sqrt(len(a))))


def aucs(probabilities: Host, actual: Host) -> dict[int, tuple[Estimate, Host]]:
    """For each class that is present, its AUC against the rest, and each row's influence on it."""
    from scipy.stats import rankdata

    found = {}
    for c in np.unique(actual).tolist():
        member, score = actual == c, probabilities[:, c]
        inside, outside = int(member.sum()), int((~member).sum())
        ranks, influence = rankdata(score), np.empty(len(actual))
        # DeLong's placements: the share of the other group that each row outranks.
        wins = (ranks[member] - rankdata(score[member])) / outside
        losses = 1 - (ranks[~member] - rankdata(score[~member])) / inside
        auc = float(wins.mean())
        influence[member], influence[~member] = (wins - auc) / inside, (losses - auc) / outside
        # DeLong's variance collapses for a class of a few rows; that of pure chance does not.
        chance = (len(actual) + 1) / (12 * inside * outside) if np.ptp(score) else 0.0
        floor = chance if min(inside, outside) < 30 else 0.0
        found[c] = (
            Estimate(auc, float(np.sqrt(max(float(influence @ influence), floor)))),
            influence,
        )
    return found


def mean_auc(found: dict[int, tuple[Estimate, Host]]) -> Estimate:
    estimates, influences = zip(*found.values(), strict=True)
    independent = np.sqrt(sum(e.error**2 for e in estimates)) / len(found)
    error = max(float(np.linalg.norm(np.mean(influences, axis=0))), float(independent))
    return Estimate(float(np.mean([e.value for e in estimates])), error)


def largest_gap(outcomes: Host, groups: Host) -> float:
    """The largest difference between two groups in the mean of a column of `outcomes`."""
    means = [outcomes[groups == g].mean(axis=0) for g in np.unique(groups)]
    return float(np.ptp(means, axis=0).max()) if means else 0.0
