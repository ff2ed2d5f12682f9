"""The test for an attribute that varies within the user's groups, as sex does within a branch.

Each group gives one number for each class: the covariance of its rows' labels with the ranks of
their predictions among its own rows. If Z says nothing of S, that is as likely to be negative as
positive, so the sum over the groups is compared with the same sum under random changes of sign.
Each group counts once, however its rows depend on each other.
"""

import numpy as np

from spectral_arl_backends import Host

from .._core.workspace import row_blocks

_FLIPS = 2048
_BLOCK = 2**21  # signs that are held at once


def covariances(predicted: Host, labels: Host, units: Host, rng: np.random.Generator) -> Host:
    """Each unit's covariance of its rows' `labels` with the ranks of their predictions.

    The shape is (units, classes), or (units, 1) for a number. Ties are broken at random.
    """
    from scipy.stats import rankdata

    sizes = np.bincount(units)
    if predicted.ndim == 1:
        predicted = predicted[:, None]
        design = rankdata(labels)[:, None]
    else:
        design = labels[:, None] == np.arange(predicted.shape[1])
    ranks = np.empty(len(units))
    found = []
    middles = np.cumsum(sizes) - (sizes + 1) / 2
    for column, label in zip(predicted.T, design.T, strict=True):
        ranks[np.lexsort([rng.random(len(units)), column, units])] = np.arange(len(units))
        found.append(np.bincount(units, (ranks - middles[units]) * label) / sizes)
    return np.column_stack(found)


def sign_test(each: list[Host], both_signs: bool, rng: np.random.Generator) -> list[float]:
    """A p-value for each array of `covariances`, which allows for all the others."""
    with_totals = [np.column_stack([c, c.sum(axis=1)]) for c in each]
    terms = np.hstack(with_totals)
    terms = terms / np.maximum(np.linalg.norm(terms, axis=0), 1e-300)
    terms = terms[terms.any(axis=1)]

    def strength(sums: Host) -> Host:
        return np.abs(sums) if both_signs else sums

    count = len(terms)
    is_exhaustive = 2**count <= _FLIPS  # so few units that every change of signs is tried
    strongest = []
    for block in row_blocks(min(2**count, _FLIPS), max(1, _BLOCK // max(count, 1))):
        numbers = np.arange(block.start, block.stop)[:, None]
        if is_exhaustive:
            flipped = (numbers >> np.arange(count)) & 1
        else:  # the first is the real one
            flipped = rng.integers(2, size=(len(numbers), count)) * (numbers > 0)
        strongest.append(strength((1.0 - 2 * flipped) @ terms).max(axis=1))
    by_chance = np.concatenate(strongest) + 1e-9  # so that rounding cannot break a tie
    edges = np.cumsum([c.shape[1] for c in with_totals])[:-1]
    real = np.split(strength(terms.sum(axis=0)), edges)
    return [float(np.mean(by_chance >= own.max())) for own in real]
