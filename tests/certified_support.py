"""Data and a measure of imbalance, for the tests of certified encoders and estimators."""

import numpy as np
import pandas as pd
import pytest

LINEAR = {"kernel": "linear", "adversary": "any"}
few_rows = pytest.mark.filterwarnings("ignore:The certificate is too weak")


def people(n, seed=0, groups=2):
    """S shows in the spread of a useful column, which no linear adversary sees, and in a proxy."""
    rng = np.random.default_rng(seed)
    s, skill, other = rng.integers(groups, size=n), *rng.normal(size=(2, n))
    score = skill * (1 + s / groups) + s / groups + other
    proxies = np.eye(groups)[s] + 0.3 * rng.normal(size=(n, groups))
    X = np.column_stack([score - other, other, proxies])
    return X, score + 0.5 * rng.normal(size=n), s


def distance(Z, S):
    """The largest total variation between two groups, by plain counting."""
    table = pd.crosstab(
        np.asarray(S), np.unique(Z, axis=0, return_inverse=True)[1], normalize="index"
    )
    return np.abs(table.to_numpy()[:, None] - table.to_numpy()).sum(axis=2).max() / 2


X, score, s = people(8000)
NEW, new_score, new_s = people(60_000, 1)
