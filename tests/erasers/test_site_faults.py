"""Ways in which a site eraser, or its adaptation, could lose accuracy or data without a word."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors
from support import close, shared

import spectral_arl as sa
from spectral_arl.sklearn import Eraser

may_hold_back = pytest.mark.filterwarnings("ignore:These rows cannot tell")
with_given = pytest.mark.parametrize("method", ["linear", "nonlinear", "clusters"])


def erase(method, X, y, s):
    settings = {
        "plain": {},
        "linear": {"given": y},
        "nonlinear": {"given": y, "adversary": "nonlinear"},
        "clusters": {"given": "clusters"},
    }
    return sa.erase(X, s, **settings[method])


def cells(seed, types, apart, rows=4000, own=0.2):
    """Four batches, each with its own mix of the types, an offset, and an `own` one for each."""
    rng = np.random.default_rng(seed)

    def directions(*shape):
        found = rng.normal(size=(*shape, 30))
        return found / np.linalg.norm(found, axis=-1, keepdims=True)

    batch, shares = rng.integers(4, size=rows), rng.gamma(3, size=(4, types))
    edges = shares.cumsum(axis=1) / shares.sum(axis=1, keepdims=True)
    kind = np.sum(rng.random((rows, 1)) > edges[batch], axis=1)
    offsets = 4 * (directions(4)[batch] + own * directions(4, types)[batch, kind])
    noise = rng.normal(size=(rows, 30)) * rng.uniform(0.6, 1, types)[kind, None]
    return apart * directions(types)[kind] + offsets + noise, kind, batch


def gains(method, X, y, s, site, subsets):
    """The accuracy that adapting adds at a left-out `site`, for each of some subsets of classes."""
    fit = s != site
    eraser = erase(method, X[fit], y[fit], s[fit])
    model = LogisticRegression(max_iter=2000).fit(eraser.transform(X[fit]), y[fit])
    for classes in subsets:
        at = ~fit & np.isin(y, classes)
        before, after = (
            model.score(e.transform(X[at]), y[at]) for e in (eraser, eraser.adapt(X[at]))
        )
        yield after - before


@may_hold_back
@with_given
@pytest.mark.parametrize("seed", range(3))
def test_adapting_to_close_types_does_no_harm(method, seed):
    subsets = [[0, 1, 2], [0, 1], [1, 2], [0], [2]]
    assert min(gains(method, *cells(seed, 3, 3.5), 3, subsets)) > -0.03


@pytest.mark.slow
@may_hold_back
@with_given
@pytest.mark.parametrize("speaker", [4, 5])
def test_adapting_to_a_speaker_of_few_digits_does_no_harm(method, speaker):
    with np.load(shared("speakers.npz")) as found:
        X, y, s = found["X"].astype(float), found["y"], found["s"]
    assert min(gains(method, X, y, s, speaker, [[0, 5, 9], [5, 8, 9], [1, 2, 3, 4, 7]])) > -0.03


@may_hold_back
def test_adapting_moves_no_row_along_a_curved_path_of_stages():
    rng = np.random.default_rng(0)
    stage, site = rng.integers(7, size=4000), rng.integers(4, size=4000)
    X = rng.normal(size=(4000, 12)) + np.outer(site, np.eye(12)[2])
    X[:, :2] += np.column_stack([2 * stage, 0.4 * (stage - 3) ** 2])
    eraser, last = sa.erase(X, site, given=sa.Classes(stage)), X[stage == 6]
    moved = eraser.adapt(last).transform(last) - eraser.transform(last)
    assert np.abs(moved).max() < 0.2


def from_other_batches(Z, batch, asked):
    near = NearestNeighbors(n_neighbors=15).fit(Z).kneighbors()[1][asked]
    return np.mean(batch[near] != batch[asked, None])


@pytest.mark.parametrize("seed", range(3))
def test_clusters_adapt_to_a_batch_of_types_that_are_well_apart(seed):
    X, _, batch = cells(seed, 6, 8)
    new = batch == 3
    eraser = sa.erase(X[~new], batch[~new], given="clusters")
    Z = eraser.transform(X)
    assert from_other_batches(Z, batch, new) < 0.4
    Z[new] = eraser.adapt(X[new]).transform(X[new])
    assert from_other_batches(Z, batch, new) > 0.6


def test_clusters_with_no_gap_between_them_are_not_adapted_and_say_so():
    X, _, batch = cells(0, 2, 1)
    eraser, new = sa.erase(X[batch < 3], batch[batch < 3], given="clusters"), X[batch == 3]
    with pytest.warns(UserWarning, match="mix of clusters.*left as it was fitted"):
        close(eraser.adapt(new).transform(new), eraser.transform(new), 0)


def test_more_rows_find_more_types():
    X, _, batch = cells(0, 30, 8, rows=6000, own=0.5)
    eraser = sa.erase(X, batch, given="clusters")
    assert eraser._given.clusters > 30
    assert from_other_batches(eraser.transform(X), batch, np.arange(2000)) > 0.6


@cache
def clinic():
    rng = np.random.default_rng(0)
    y, s = rng.integers(2, size=600), rng.integers(4, size=600)
    X = rng.normal(size=(600, 24))
    X[:, 1:] += 2 * y[:, None] + 0.3 * rng.normal(size=(4, 23))[s]
    return X, y, s


def coded(case):
    """Rows with a code in the first column of some, and the positions of the others."""
    X, _, s = clinic()
    X, bad, code = X.copy(), np.arange(15), -9999
    if case in ("mostly zero", "a flag"):
        X[:, 0] = np.where(np.arange(600) % 7, 0, 1 if case == "a flag" else np.abs(X[:, 0]))
    elif case == "most of a site":
        bad = np.flatnonzero(s == 0)[:90]
    elif case == "two codes":
        bad, code = np.arange(150), np.resize([-9999, 9998], 150)
    elif case == "no nines":
        bad, code = np.arange(240), 65535
    elif case == "an age":
        X[:, 0], code = 50 + 10 * X[:, 0], -99
    elif case == "huge":
        code = 1e15
    X[bad, 0] = code
    return X, np.setdiff1d(np.arange(600), bad)


@pytest.mark.parametrize("method", ["plain", "linear", "nonlinear", "clusters"])
@pytest.mark.parametrize(
    "case",
    ["a few", "an age", "mostly zero", "a flag", "most of a site", "two codes", "no nines", "huge"],
)
def test_coded_rows_are_left_out_with_one_warning(method, case):
    (X, clean), (_, y, s) = coded(case), clinic()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        eraser = erase(method, X, y, s)
    (warning,) = caught
    assert f"in {600 - len(clean)} of the 600 rows" in str(warning.message)
    assert "left out of the fit" in str(warning.message)
    expected = erase(method, X[clean], y[clean], s[clean])
    close(eraser.transform(X[clean]), expected.transform(X[clean]), 1e-8)


def test_a_site_whose_every_row_is_coded_is_refused():
    X, _, s = clinic()
    with pytest.raises(ValueError, match=r"-9999 at row.*all those of a site or class"):
        sa.erase(np.where((s == 0)[:, None] & (np.arange(24) == 0), -9999, X), s)


def test_amounts_and_counts_that_are_mostly_zero_are_no_codes():
    (X, _, s), rng = clinic(), np.random.default_rng(0)
    some = rng.random(600) < 0.1
    columns = some * rng.lognormal(8, 1, 600), 500 * some, some * rng.geometric(0.01, 600)
    assert "600 training rows" in repr(sa.erase(np.column_stack([X, *columns]), s))


@may_hold_back
@with_given
@pytest.mark.parametrize("count", [8, 120])
def test_adapt_leaves_coded_rows_out(method, count):
    X, y, s = clinic()
    eraser, new = erase(method, X, y, s), X[:300] + 0.3
    new[:count, 0] = -9999
    with pytest.warns(UserWarning, match=f"{count} of the 300 rows.*-9999 at row 0"):
        adapted = eraser.adapt(new)
    close(adapted.transform(X), eraser.adapt(new[count:]).transform(X), 1e-9)
    new[:, 0] = -9999
    with pytest.raises(ValueError, match=r"300 of the 300 rows.*too many to leave out"):
        eraser.adapt(new)


@pytest.mark.parametrize("wide", [1, 2])
def test_columns_in_other_units_do_not_decide_the_clusters(wide):
    rng = np.random.default_rng(0)
    batch = rng.integers(3, size=1500)
    line = np.where(batch == 2, rng.integers(2, size=1500), batch)
    X = rng.normal(size=(1500, 20)) + 0.5 * rng.normal(size=(3, 20))[batch]
    X[:, 0] += 14 * line
    X = np.column_stack([X, rng.lognormal(8, 0.5, (1500, wide))])
    Z = sa.erase(X, batch, given="clusters").transform(X)[:, :20]
    assert adjusted_rand_score(line, KMeans(2, n_init=3, random_state=0).fit_predict(Z)) > 0.99


GENES = [f"gene{j}" for j in range(24)]


def annotated(form=np.array):
    anndata = pytest.importorskip("anndata")
    return anndata.AnnData(form(clinic()[0]), var=pd.DataFrame(index=GENES))


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_matrix])
def test_genes_are_matched_by_name(form, tmp_path):
    data, s = annotated(form), clinic()[2]
    sa.erase(data, s).save(tmp_path / "model")
    eraser, reordered = sa.load(tmp_path / "model"), data[:, ::-1].copy()
    assert list(eraser.feature_names) == GENES
    reordered.write_h5ad(tmp_path / "cells.h5ad")
    backed = pytest.importorskip("anndata").read_h5ad(tmp_path / "cells.h5ad", backed="r")
    expected = eraser.transform(clinic()[0])
    for rows in (reordered, backed, reordered.to_df()):
        close(eraser.transform(rows), expected, 1e-9)
    backed.file.close()
    close(sa.erase(data.to_df(), s).transform(reordered), expected, 1e-9)
    close(Eraser().fit(data, sensitive_features=s).transform(reordered), expected, 1e-9)


def test_genes_that_cannot_be_matched_are_refused():
    data = annotated()
    eraser = sa.erase(data, clinic()[2])
    data.var_names = [*GENES[:-1], "other"]
    with pytest.raises(ValueError, match=r"lacks 1 of the 24 columns of the fit: 'gene23'"):
        eraser.transform(data)


def test_the_nonlinear_default_keeps_most_directions_of_many_sites():
    rng = np.random.default_rng(0)
    y, s = rng.integers(10, size=6000), rng.integers(60, size=6000)
    X = rng.normal(size=(6000, 48)) + 2 * rng.normal(size=(10, 48))[y]
    X += rng.normal(size=(60, 48))[s]
    assert sa.erase(X, sa.Classes(s), given=sa.Classes(y), adversary="nonlinear").rank == 12


def test_a_user_of_clusters_is_told_of_clusters():
    X, _, batch = cells(0, 3, 8, rows=600)
    with pytest.warns(UserWarning, match="part the clusters that were found.*Set rank=0") as caught:
        sa.erase(X[:, :6], batch, given="clusters", rank=3)
    assert not any("given" in str(w.message) or "nonlinear" in str(w.message) for w in caught)
