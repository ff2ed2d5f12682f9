"""The linear eraser: its formula, its rounding, and what it leaves of new rows."""

import numpy as np
import pytest
from oracle import canonical_correlations, one_hot
from sklearn.neighbors import NearestNeighbors
from support import close, few_rows_to_erase, make, shared

import spectral_arl as sa
from spectral_arl_backends import to_host

X, y, s = make(300, 8)


@pytest.mark.parametrize(
    "rows", [X + 3, np.hstack([X, X[:, :2]]), make(300, 400)[0]], ids=["tall", "singular", "wide"]
)
@few_rows_to_erase
def test_equals_concept_erasure(rows):
    torch, leace = pytest.importorskip("torch"), pytest.importorskip("concept_erasure")
    S = torch.tensor(np.column_stack([one_hot(y), X[:, 3] ** 2]))
    theirs = leace.LeaceEraser.fit(
        torch.tensor(rows), S, shrinkage=False, constrain_cov_trace=False, svd_tol=1e-10
    )
    ours = sa.erase(rows, {"y": y, "v": X[:, 3] ** 2}, ridge=0)
    assert ours.rank == 3
    close(ours.transform(rows), theirs(torch.tensor(rows)), 1e-8)


def test_is_the_reconstruction_from_the_encoder_whose_target_is_x():
    encoder = sa.fit(X, X, y, kernel="linear", ridge=0)
    close(sa.erase(X, y).transform(X), encoder.predict(X), 1e-10)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 1e-5)])
def test_a_concept_in_a_tiny_column_is_still_erased(dtype, tolerance):
    scales = np.r_[np.full(8, 1e3), 1e-5]
    rows = (np.column_stack([X, s + 0.1 * X[:, 7] ** 2]) * scales).astype(dtype)
    clean = sa.erase(rows, 1e-3 * s).transform(rows)
    assert (clean.dtype, clean.shape) == (rows.dtype, rows.shape)
    assert canonical_correlations(rows / scales, s[:, None])[0] > 0.9
    assert np.abs(np.corrcoef(clean.T.astype(float), s)[-1, :-1]).max() < tolerance


def test_save_and_load(tmp_path):
    eraser = sa.erase(X, s)
    eraser.save(tmp_path / "eraser.npz")
    loaded = sa.load(tmp_path / "eraser.npz")
    close(loaded.transform(X), eraser.transform(X), 0)
    assert "On the 300 training rows, no linear adversary" in repr(loaded)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_column_that_is_s_itself_comes_out_exactly_constant(dtype):
    rows = np.column_stack([X, s, 1 - s]).astype(dtype)
    clean = sa.erase(rows[:150], s[:150]).transform(rows[150:])
    assert np.ptp(clean, axis=0).astype(bool).tolist() == [True] * 8 + [False] * 2
    close(clean[0, -2:], np.array([s[:150].mean(), 1 - s[:150].mean()]), 1e-7)


def test_an_eraser_that_leaves_nothing_says_so():
    with pytest.warns(UserWarning, match="Nothing of X is left"):
        clean = sa.erase(X, np.arange(300) % 12).transform(X)
    close(clean, np.tile(X.mean(axis=0), (300, 1)), 1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_least_squares_finds_nothing_in_the_rounding(xp, dtype):
    rng = np.random.default_rng(2)
    rows = rng.normal(size=(4000, 6))
    S = (rows @ rng.normal(size=(6, 3)) + rng.normal(size=(4000, 3))).argmax(axis=1)
    clean = to_host(sa.erase(xp(rows, dtype), S).transform(xp(rows, dtype))).astype(float)
    design, T = np.column_stack([clean, np.ones(4000)]), one_hot(S)
    residual = T - design @ np.linalg.lstsq(design, T)[0]
    assert np.all(residual.var(axis=0) > 0.995 * T.var(axis=0))


def neighbours_kept(before, after):
    found = (NearestNeighbors(n_neighbors=10).fit(v).kneighbors()[1] for v in (before, after))
    return np.mean([len(set(a) & set(b)) for a, b in zip(*found, strict=True)]) / 10


@pytest.mark.parametrize("rows", [300, 384, 400])
@few_rows_to_erase
@pytest.mark.slow
def test_new_sentence_embeddings_keep_their_neighbours(rows):
    with np.load(shared("reviews.npz")) as data:
        embeddings, domain = data["X"] * data["scale"], data["s"]
    new = embeddings[-5000:]
    assert neighbours_kept(new, sa.erase(embeddings[:rows], domain[:rows]).transform(new)) >= 0.7


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("rows", [60, 100, 110, 300])
@few_rows_to_erase
def test_about_as_many_rows_as_columns(rows, dtype):
    W, _, S = make(3000, 100)
    units = np.geomspace(1e-3, 1e3, 100)
    train, new = (W[:rows] * units).astype(dtype), W[1000:] * units

    def change(eraser):
        return np.mean(((eraser.transform(new) - new) / units) ** 2)

    eraser = sa.erase(train, S[:rows])
    assert change(eraser) < 0.015  # one direction in a hundred is removed
    assert rows != 100 or change(sa.erase(train, S[:rows], ridge=0)) > 0.05
    clean = eraser.transform(train.astype(float)) / units
    close(
        clean[S[:rows] == 1].mean(axis=0), clean.mean(axis=0), 1e-12 if dtype == "float64" else 1e-6
    )
    close(sa.erase(train, S[:rows], ridge=eraser.ridge).transform(new), eraser.transform(new), 0)
    batches = sa.Moments().update(train[:9], S=S[:9]).update(train[9:], S=S[9:rows])
    close(batches.eraser().transform(new) / units, eraser.transform(new) / units, 1e-3)


def test_there_is_no_ridge_above_20_rows_a_column():
    assert sa.erase(X[:160], s[:160]).ridge > 0
    eraser = sa.erase(X[:161], s[:161])
    assert eraser.ridge == 0
    close(eraser.transform(X), sa.erase(X[:161], s[:161], ridge=0).transform(X), 0)


def test_a_column_that_follows_s_within_its_rounding_harms_no_other():
    rows = np.column_stack([X, 2.0**25 + 4 * s]).astype("float32")
    clean = sa.erase(rows, s).transform(rows)
    assert np.ptp(clean[:, -1]) == 0
    close(clean[:, :-1], sa.erase(X, s).transform(X), 1e-4)


@few_rows_to_erase
def test_rows_of_next_to_no_weight_do_not_count_as_enough():
    W, _, S = make(3000, 100)
    weights = np.where(np.arange(3000) < 100, 1, 1e-9)
    few = sa.erase(W[:100], S[:100]).transform(W)
    close(sa.erase(W, S, sample_weight=weights).transform(W), few, 0.05)
    close(sa.Moments().update(W, S=S, sample_weight=weights).eraser().transform(W), few, 0.05)
