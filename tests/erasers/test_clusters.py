"""Removing a site with no labels, and the forms in which single-cell data is kept."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import close, shared

import spectral_arl as sa
from spectral_arl.sklearn import Eraser


def cells(n=1500, d=12):
    """Four kinds in three batches, of which two lack a kind. The offsets differ by kind."""
    rng = np.random.default_rng(0)
    shares = np.array([[0.4, 0.3, 0.2, 0.1], [0.7, 0, 0.2, 0.1], [0, 0.6, 0.2, 0.2]])
    batch = rng.integers(3, size=n)
    kind = np.sum(rng.random((n, 1)) > shares.cumsum(axis=1)[batch], axis=1)
    means, offsets = 3 * rng.normal(size=(4, d)), 0.8 * rng.normal(size=(3, d))
    own = 0.3 * rng.normal(size=(4, 3, d))
    return means[kind] + offsets[batch] + own[kind, batch] + rng.normal(size=(n, d)), kind, batch


X, KIND, BATCH = cells()
fitted = cache(lambda: sa.erase(X, BATCH, given="clusters"))


def figures(Z, y, s):
    """The accuracy, robustness index and share of neighbours from other sites, on the last 40%."""
    cut = int(0.6 * len(Z))
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1000))
    accuracy = model.fit(Z[:cut], y[:cut]).score(Z[cut:], y[cut:])
    Z, y, s = Z[cut:] - Z[cut:].mean(axis=0), y[cut:], s[cut:]
    near = NearestNeighbors(n_neighbors=15, metric="cosine").fit(Z).kneighbors()[1]
    same_class, same_site = y[near] == y[:, None], s[near] == s[:, None]
    index = np.sum(same_class & ~same_site) / np.sum(same_class != same_site)
    return accuracy, index, 1 - same_site.mean()


@pytest.mark.parametrize("d", [12, 80], ids=["narrow", "on principal axes"])
def test_clusters_mix_new_rows_nearly_as_the_true_kinds_do(d):
    rows, kind, batch = cells(d=d)
    fit = rows[:900], batch[:900]
    found = figures(sa.erase(*fit, given="clusters").transform(rows), kind, batch)
    labelled = sa.erase(*fit, given=kind[:900], adversary="nonlinear")
    best, untouched = figures(labelled.transform(rows), kind, batch), figures(rows, kind, batch)
    assert found[0] > 0.99 and found[1] > 0.99
    assert found[2] > best[2] - 0.05 and untouched[2] < best[2] / 2


def two_lines():
    """One batch has both lines of cells, and the others have one each."""
    rng = np.random.default_rng(0)
    batch = rng.integers(3, size=1500)
    line = np.where(batch == 2, rng.integers(2, size=1500), batch)
    rows = rng.normal(size=(1500, 8)) + 0.5 * rng.normal(size=(3, 8))[batch]
    return rows + np.outer(line, np.full(8, 4)), line, batch


def test_plain_erasure_says_when_it_has_merged_clusters():
    rows, line, batch = two_lines()
    with pytest.warns(UserWarning, match='merged clusters.*use given="clusters"'):
        plain = sa.erase(rows, batch)
    assert figures(plain.transform(rows), line, batch)[0] < 0.8
    assert figures(sa.erase(rows, batch, given="clusters").transform(rows), line, batch)[0] == 1


def test_plain_erasure_is_silent_if_the_clusters_stay_or_are_the_classes_of_s():
    rows, line, batch = two_lines()
    sa.erase(rows[batch == 2], np.arange(np.sum(batch == 2)) % 2)
    sa.erase(rows, line)


def test_batches_that_share_no_cluster_are_not_merged():
    rows, line, batch = two_lines()
    with pytest.raises(ValueError, match=r"no cluster that two sites share.*as given"):
        sa.erase(rows, line, given="clusters")
    batch = np.where(line == 1, 2, np.arange(1500) % 2)
    with pytest.warns(UserWarning, match="share hardly any cluster"):
        assert figures(sa.erase(rows, batch, given="clusters").transform(rows), line, batch)[0] == 1


def test_every_library_finds_the_same_eraser(xp):
    with xp.ops.context():
        rows = xp(X)
    eraser = sa.erase(rows, BATCH, given="clusters")
    assert eraser.backend == xp.name and xp.owns(eraser.transform(rows))
    close(eraser.transform(rows), fitted().transform(X), 1e-7)


def test_the_scale_the_origin_and_rows_of_no_weight_change_nothing():
    moved = 1e6 * (X + 50)
    found = sa.erase(moved, BATCH, given="clusters").transform(moved)
    close(found / 1e6 - 50, fitted().transform(X), 1e-7)
    rows, batch = np.vstack([X, -X]), np.r_[BATCH, BATCH[::-1]]
    masked = sa.erase(rows, batch, given="clusters", sample_weight=np.arange(3000) < 1500)
    close(masked.transform(X), fitted().transform(X), 1e-7)


def test_a_large_site_is_sampled_and_a_small_one_is_not():
    rows, kind, batch = cells(9000)
    keep = (batch == 0) | (np.arange(9000) % 10 == 0)
    backend = sa.Backend(memory_limit="4MB")
    eraser = sa.erase(rows[keep], batch[keep], given="clusters", backend=backend)
    assert np.sum(batch[keep] > 0) + 500 < eraser._origin.rows < keep.sum() / 2
    accuracy, _, mixing = figures(eraser.transform(rows[:3000]), kind[:3000], batch[:3000])
    assert accuracy > 0.99 and mixing > 0.45


def test_it_is_saved_and_adapts_to_a_new_batch(tmp_path):
    fitted().save(tmp_path / "model")
    eraser, own = sa.load(tmp_path / "model"), X[BATCH == 0]
    assert repr(eraser) == repr(fitted()) and "clusters that it found" in repr(eraser)
    new = own + np.random.default_rng(1).normal(size=12)
    before, after = (
        np.mean((e.transform(new) - eraser.transform(own)) ** 2)
        for e in (eraser, eraser.adapt(new))
    )
    assert after < 0.2 * before


def test_refusals():
    with pytest.raises(ValueError, match="at least 60 rows; got 59"):
        sa.erase(X[:59], BATCH[:59], given="clusters")
    with pytest.raises(ValueError, match="X is constant"):
        sa.erase(0 * X, BATCH, given="clusters")
    with pytest.raises(ValueError, match="NaN at row 1500"):
        sa.erase(np.vstack([X, np.nan * X]), np.r_[BATCH, BATCH], given="clusters")


def test_the_estimator_and_the_command(cli):
    estimator = Eraser(given="clusters")
    close(estimator.fit_transform(X, sensitive_features=BATCH), fitted().transform(X), 1e-9)
    assert not hasattr(estimator, "partial_fit")
    table = pd.DataFrame(X).add_prefix("pc").assign(batch=np.array(list("abc"))[BATCH])
    table.to_csv("cells.csv", index=False)
    erase = "erase", "cells.csv", "--sensitive", "batch", "--clusters", "-o", "e.npz"
    assert "clusters that it found" in cli(*erase)
    close(sa.load("e.npz").transform(X), fitted().transform(X), 1e-7)
    assert "--clusters is for rows with no target" in cli(*erase, "--given", "pc0", code=2)


COUNTS = np.maximum(X[:600], 0)


def check_reads(rows):
    expected = sa.erase(COUNTS, BATCH[:600], given="clusters").transform(COUNTS)
    close(np.asarray(sa.erase(rows, BATCH[:600], given="clusters").transform(rows)), expected, 1e-7)
    found = Eraser(given="clusters").fit_transform(rows, sensitive_features=BATCH[:600])
    close(found, expected, 1e-7)


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
def test_anndata_in_memory_and_backed_by_a_file(form, tmp_path):
    anndata = pytest.importorskip("anndata")
    data = anndata.AnnData(form(COUNTS))
    data.write_h5ad(tmp_path / "cells.h5ad")
    backed = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    for rows in (data, backed, backed.X):
        check_reads(rows)
    backed.file.close()
    with pytest.raises(ValueError, match=r"no matrix X.*obsm"):
        sa.erase(anndata.AnnData(obs=data.obs), BATCH[:600])


@pytest.mark.parametrize("form", [scipy.sparse.csr_matrix, scipy.sparse.csc_array])
def test_dask_with_sparse_chunks(form):
    check_reads(pytest.importorskip("dask.array").from_array(COUNTS, (250, 5)).map_blocks(form))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("name", "least"), [("cells", (0.995, 0.99, 0.40)), ("speakers", (0.95, 0.82, 0.34))]
)
def test_public_data(name, least, seed):
    with np.load(shared(f"{name}.npz")) as found:
        rows, y, s = found["X"].astype(float), found["y"], found["s"]
    cut = int(0.6 * len(rows))
    Z = sa.erase(rows[:cut], sa.Classes(s[:cut]), given="clusters", seed=seed).transform(rows)
    assert np.all(np.array(figures(Z, y, s)) >= least)
