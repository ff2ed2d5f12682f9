"""Sparse rows, many classes, wide rows and small batches, each against the plain dense route."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy.sparse import csr_array, hstack, random_array
from support import close, few_rows_to_erase, make

import spectral_arl as sa
from spectral_arl._core import precision
from spectral_arl._data.labels import Attribute
from spectral_arl._data.rows import SparseRows
from spectral_arl._erasers import eigenvalues, linear
from spectral_arl._moments import blocks
from spectral_arl._solvers import equations
from spectral_arl._solvers.sparse import SparseColumns
from spectral_arl._tuning import validation


def documents(n, d, seed=0):
    """Counts, beside a date and a constant, and labels that follow them."""
    rng = np.random.default_rng(seed)
    counts = random_array((n, d - 2), density=0.02, random_state=rng).tocsr() * 3
    date = rng.normal(size=(n, 1))
    scores = counts @ np.random.default_rng(9).normal(size=(d - 2, 2))
    scores = scores / scores.std(axis=0) + date
    X = hstack([counts, csr_array(1e7 + date), csr_array(np.full((n, 1), 0.1))]).tocsr()
    return X, np.digitize(scores[:, 0], [-1, 1]), scores.sum(axis=1) > 0


@pytest.fixture
def never_dense(monkeypatch):
    take = SparseRows.take

    def few(self, rows):
        block = take(self, rows)
        assert len(block) <= 256
        return block

    monkeypatch.setattr(SparseRows, "take", few)


LINEAR = {"kernel": "linear", "ridge": 1e-2}
SPARSE = {
    "wide": (400, 2100, LINEAR),
    "wide, weights": (
        400,
        2100,
        LINEAR | {"sample_weight": np.arange(400) % 3, "standardize": True},
    ),
    "wide, Cholesky": (400, 900, LINEAR),
    "tall": (2200, 2100, LINEAR | {"criterion": "equalized_odds"}),
    "narrow": (1500, 150, {"kernel": "linear", "sample_weight": np.arange(1500) % 3}),
    "Nystrom": (1500, 150, {"kernel": sa.RBF(0.03), "solver": sa.Nystrom(60)}),
    "random features": (1500, 150, {"kernel": sa.RBF(0.03), "solver": sa.RandomFeatures(60)}),
    "polynomial": (
        250,
        150,
        {"kernel": sa.Polynomial(degree=2, gamma=0.01), "ridge": 0.1, "standardize": True},
    ),
}


@pytest.mark.parametrize(("n", "d", "settings"), SPARSE.values(), ids=SPARSE)
def test_sparse_rows_stay_sparse_and_agree_with_dense_ones(never_dense, n, d, settings):
    (X, y, s), new = documents(n, d), documents(300, d, 1)[0]
    before, dense = X.copy(), X.toarray()
    encoder, expected = (sa.fit(rows, y, s, lam=0.7, **settings) for rows in (X, dense))
    close(encoder.transform(new), expected.transform(new.toarray()), 1e-7)
    close(encoder.evaluate(X, y, s), expected.evaluate(dense, y, s), 1e-7)
    assert (before != X).nnz == 0


def test_a_default_fit_on_many_sparse_columns_takes_little_memory():
    rng = np.random.default_rng(0)
    words = rng.zipf(1.3, (2000, 20)) % 200_000
    X = csr_array((np.ones(words.size), words.flatten(), 20 * np.arange(2001)), (2000, 200_000))
    X.sum_duplicates()
    X.data[:] = 1
    y, s = (words == 5).any(axis=1), (words == 7).any(axis=1)
    sa.fit(*documents(100, 2100), **LINEAR)  # for its imports
    tracemalloc.start()
    encoder = sa.fit(X, y, s, kernel="linear")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.shape[0] * X.shape[1] / 20
    assert encoder.validation.target_mse < 0.1
    assert encoder.predict_proba(X)[y, 1].mean() > 0.9


@pytest.mark.filterwarnings("ignore:S is hidden on the training rows only")
def test_sparse_rows_get_the_usual_checks(monkeypatch):
    X, y, s = documents(400, 2100)
    spoiled = X.tolil()
    spoiled[17, 3] = np.nan
    encoder = sa.fit(X, y, s, **LINEAR)
    for call in (encoder.transform, lambda rows: sa.fit(rows, y, s, **LINEAR)):
        with pytest.raises(ValueError, match=r"X\[:, 3\] contains NaN at row 17"):
            call(spoiled)
    spoiled[17, 3] = 1e9
    with pytest.warns(UserWarning, match="'x3' is 1000000000 at row 17"):
        sa.fit(spoiled, y, s, kernel="linear", ridge=1e4)
    monkeypatch.setattr(SparseColumns, "steps", 2)
    fallen = sa.fit(X, y, s, **LINEAR)
    assert (encoder.solver.method, fallen.solver.method) == ("cg", "cholesky")
    close(fallen.transform(X), encoder.transform(X), 1e-7)


def many_classes(n=4000, d=12, count=230):
    X, _, s = make(n, d)
    y = np.random.default_rng(1).integers(0, count, n)
    return X + np.random.default_rng(2).normal(size=(count, d))[y], sa.Classes(y), s


@pytest.mark.parametrize("settings", [{}, {"sample_weight": np.arange(4000) % 3, "lam": 0.3}])
def test_many_classes_agree_with_their_dense_indicators(monkeypatch, settings):
    X, y, s = many_classes()
    S, encode = {"group": s, "age": X[:, 4] + 1e6}, Attribute.encode

    def few(self, values):
        assert self.width < 100 or len(values) <= 256
        return encode(self, values)

    with monkeypatch.context() as patch:
        patch.setattr(Attribute, "encode", few)
        encoder = sa.fit(X, y, S, kernel="linear", **settings)
    monkeypatch.setattr(blocks, "_MANY_CLASSES", 10**6)
    for module in (precision, validation, equations):
        monkeypatch.setattr(module, "MANY_LABELS", 10**6)
    expected = sa.fit(X, y, S, kernel="linear", **settings)
    assert encoder.ridge == pytest.approx(expected.ridge)
    close(encoder.transform(X), expected.transform(X), 1e-7)
    close(encoder.train, expected.train, 1e-9)
    close(encoder.validation.target_mse, expected.validation.target_mse, 0.02)  # one fold, or five


def test_many_strata_agree_with_their_dense_columns(monkeypatch):
    X, y, s = many_classes(6000, 60, 22)
    settings = {"kernel": "linear", "criterion": "equalized_odds"}
    encoder = sa.fit(X, y, s, **settings)
    monkeypatch.setattr(blocks, "_MANY_CLASSES", 10**6)
    expected = sa.fit(X, y, s, **settings)
    close(encoder.transform(X), expected.transform(X), 1e-7)
    close(encoder.validation, expected.validation, 1e-7)


@pytest.mark.parametrize("gap", [0, 1e-5, 1])
def test_a_large_whitener_is_the_pseudo_inverse(gap):
    rng = np.random.default_rng(0)
    T = np.eye(250)[np.minimum(rng.geometric(0.02, 5000), 250) - 1]
    C = np.cov(np.column_stack([T, 1e6 * T[:, 0] + 1e6 * gap * rng.normal(size=5000)]).T)
    fast, plain = precision.whitener(C), precision.whitener(C, 1e-300)
    spread = np.sqrt(np.diagonal(C))[:, None]
    assert fast.shape == plain.shape
    close(*((spread * P) @ (spread * P).T for P in (fast, plain)), 1e-6)


@pytest.mark.parametrize("settings", [{}, {"ridge": 0.1}, {"sample_weight": np.arange(60) % 3}])
@few_rows_to_erase
def test_erasing_from_few_wide_rows_agrees_with_the_covariance(monkeypatch, settings):
    X, y, _ = make(60, 600)
    X = X * np.geomspace(1e-3, 1e3, 600) + 50
    X[:, 7] = 0.1
    eraser = sa.erase(X, y, backend=sa.Backend(memory_limit="3MB"), **settings)  # under d x d
    monkeypatch.setattr(linear, "_MANY_COLUMNS", 10**6)
    expected, new = sa.erase(X, y, **settings), X[::-1] * 1.01
    assert eraser.ridge == pytest.approx(expected.ridge)
    close(eraser.transform(new), expected.transform(new), 1e-7)


@pytest.mark.parametrize(("rows", "decay"), [(3000, 0), (3000, 1), (700, 0.5)])
@few_rows_to_erase
def test_the_estimated_default_ridge_is_near_the_exact_one(monkeypatch, rows, decay):
    X, _, s = make(rows, 1100)
    X = X * np.arange(1, 1101) ** -float(decay) @ np.linalg.qr(make(1100, 1100, 1)[0])[0]
    estimated = sa.erase(X, s).ridge
    monkeypatch.setattr(eigenvalues, "_EXACT_COLUMNS", 10**6)
    assert estimated == pytest.approx(sa.erase(X, s).ridge, rel=0.2)


def test_small_batches_are_copied_and_give_the_fit_on_all_rows(monkeypatch):
    monkeypatch.setattr("spectral_arl._batches.waiting._MOST_ROWS", {False: 100, True: 100})
    X, y, s = make(700)
    names, weights = np.array(["a", "bb", "ccc"])[y], np.arange(700) % 4 + 1.0
    weights[:70] = 1
    moments, buffer = sa.Moments(), np.empty((7, 5))
    for start in range(0, 700, 7):
        at = slice(start, start + 7)
        buffer[:] = X[at]  # as a loader reuses its memory
        S = {"group": s[at], "size": buffer[:, 4]}
        S = dict(reversed(S.items())) if start % 2 else S
        moments.update(buffer, names[at], S, sample_weight=weights[at] if start >= 70 else None)
        assert moments.n_samples == start + 7
    assert X[-1].tobytes() not in pickle.dumps(moments)
    S = {"group": s, "size": X[:, 4]}
    expected = sa.fit(X, names, S, sample_weight=weights, **LINEAR)
    close(moments.frontier(ridge=1e-2).encoder().transform(X), expected.transform(X), 1e-9)


def test_a_bad_small_batch_is_refused_at_once_and_changes_nothing():
    X, _, s = make(90)
    moments = sa.Moments().update(X[:30], S=s[:30]).update(X[30:60], S=s[30:60])
    for rows, labels, message in [
        (X[:9] * np.nan, s[:9], "contains NaN at row 60"),
        (X[:9] * 1e200, s[:9], "overflow"),
        (X[:9], s[:9].astype(str), "text classes in another"),
    ]:
        with pytest.raises(ValueError, match=message):
            moments.update(rows, S=labels)
    close(moments.update(X[60:], S=s[60:]).eraser().transform(X), sa.erase(X, s).transform(X), 1e-9)


def test_repeated_entries_add_up_as_they_do_in_a_dense_copy():
    X, y, s = documents(600, 150)
    twice = csr_array((np.ones(2 * X.nnz, bool), np.repeat(X.indices, 2), 2 * X.indptr), X.shape)
    expected = sa.fit(twice.toarray(), y, s, **LINEAR).transform(twice.toarray())
    close(sa.fit(twice, y, s, **LINEAR).transform(twice), expected, 1e-9)
