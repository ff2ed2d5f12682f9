"""What each plot draws, and the models that it refuses."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from support import SOLVERS, close, make

import spectral_arl as sa

X, y, s = make(300)


@pytest.fixture
def ax():
    return pytest.importorskip("matplotlib.figure").Figure().subplots()


def test_tradeoff_draws_both_curves_within_the_bounds(ax):
    front, held_out = (
        sa.frontier(X, y, s, **SOLVERS["linear"]),
        dict(zip("XYS", make(seed=1), strict=True)),
    )
    assert sa.plot.tradeoff(front, ax=ax, **held_out) is ax
    for line, curve in zip(ax.lines, (front.curve(), front.curve(**held_out)), strict=True):
        close(line.get_xydata(), np.column_stack([curve.adversary_mse, curve.target_mse]), 0)
    close(ax.patches[0].get_xy()[2], np.array([1, front.bounds.target_mse[1]]), 1e-12)


def test_groups_marks_each_groups_mean(ax):
    sa.plot.groups(X, np.where(s, "m", "f"), before=X + s[:, None], component=1, ax=ax)
    means = [X[s == g, 1].mean() + shift * g for shift in (0, 1) for g in (0, 1)]
    close(np.array([line.get_xdata()[0] for line in ax.lines]), np.array(means), 1e-12)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["f", "m"]


def test_sites_draws_each_cloud_by_site_and_by_class(ax):
    wide = X * [9, 3, 1, 1, 1]
    assert (
        sa.plot.sites(wide[:, ::-1], y, np.where(s, "m", "f"), before=X + 9 * s[:, None], ax=ax)
        is ax
    )
    after, before, by_class, _ = ax.collections
    assert [len(np.unique(c.get_facecolors(), axis=0)) for c in ax.collections] == [2, 2, 3, 3]
    close(
        np.asarray(by_class.get_offsets() - after.get_offsets()), np.tile([1.5, 0], (300, 1)), 1e-12
    )
    first = np.linalg.svd(wide - wide.mean(axis=0))[0][:, 0]
    drawn = np.sort(after.get_offsets()[:, 0])
    assert max(np.corrcoef(drawn, np.sort(sign * first))[0, 1] for sign in (1, -1)) > 0.9999
    left = before.get_offsets()[:, 0] < 0
    assert len(np.unique(before.get_facecolors()[left], axis=0)) == 1
    assert [[text.get_text() for text in key.get_texts()] for key in ax.artists] == [
        ["f", "m"],
        ["0", "1", "2"],
    ]
    with pytest.raises(ValueError, match="two columns to plot"):
        sa.plot.sites(X[:, :1], y, s, ax=ax)
    with pytest.raises(ValueError, match="the same rows"):
        sa.plot.sites(X, y, s, before=X[1:], ax=ax)


@pytest.mark.parametrize(("labels", "named"), [((s,), {}), ((None, s), {}), ((), {"S": s})])
def test_sites_needs_no_classes(ax, labels, named):
    sa.plot.sites(X, *labels, **named, before=X, ax=ax)
    assert [len(np.unique(c.get_facecolors(), axis=0)) for c in ax.collections] == [2, 2]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["by site"]
    with pytest.raises(TypeError, match="needs the site"):
        sa.plot.sites(X, ax=ax)


def test_sites_gives_each_of_many_classes_its_own_colour(ax):
    sa.plot.sites(X, np.arange(300) % 50, s, ax=ax)
    assert len(np.unique(ax.collections[1].get_facecolors(), axis=0)) == 50


def test_weights_names_the_largest(ax):
    encoder = sa.fit(X, X[:, 3] - 0.5 * X[:, 4], s, lam=0, **SOLVERS["linear"])
    sa.plot.weights(encoder, top=2, ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x4", "x3"]
    assert [bar.get_width() for bar in ax.patches] == encoder.weights[[4, 3], 0].tolist()
    with pytest.raises(ValueError, match='kernel="linear"'):
        sa.plot.weights(sa.fit(X, y, s, **SOLVERS["nystrom"]), ax=ax)


def test_correlations(ax):
    Y = X[:, :2] + make(300, seed=1)[0][:, :2]
    model = sa.cca(X, Y)
    sa.plot.correlations(model, X=X, Y=-Y, ax=ax)
    close(ax.lines[0].get_ydata(), model.correlations, 0)
    close(ax.lines[1].get_ydata(), -model.correlations, 1e-10)


def test_weights_per_standard_deviation_do_not_depend_on_units(ax):
    for rows in (X, X * [1, 1000, 1, 1, 0.01]):
        sa.plot.weights(sa.fit(rows, y, s, **SOLVERS["linear-pinv"]), X=rows, ax=ax)
    first, second = ([bar.get_width() for bar in bars] for bars in ax.containers)
    close(np.array(first), np.array(second), 1e-9)


@pytest.mark.parametrize("name", ["tradeoff", "weights", "correlations"])
def test_the_wrong_kind_of_model_is_named(name):
    with pytest.raises(TypeError, match=r"must be a sa\..*; got Eraser"):
        getattr(sa.plot, name)(sa.erase(X, s))


@pytest.mark.parametrize("metric", ["accuracy", "auc"])
def test_tradeoff_against_the_parity_gap_is_that_of_each_encoders_predictions(ax, metric):
    front = sa.frontier(X, np.where(y == 0, "yes", "no"), s, **SOLVERS["nystrom"])
    rows, labels, groups = make(400, seed=1)
    labels = np.where(labels == 0, "yes", "no")
    assert sa.plot.tradeoff(front, X=rows, Y=labels, S=groups, metric=metric, ax=ax) is ax
    for k in (0, 50, 100):
        encoder = front.encoder(lam=k / 100)
        chosen, Z = encoder.predict(rows), encoder.transform(rows)[:, 0]
        gap = np.ptp([np.mean(chosen[groups == g] == "yes") for g in (0, 1)])
        auc = roc_auc_score(labels, Z)
        kept = np.mean(chosen == labels) if metric == "accuracy" else max(auc, 1 - auc)
        close(ax.lines[0].get_xydata()[k], np.array([gap, kept]), 1e-9)


def test_tradeoff_says_what_a_parity_gap_needs(ax):
    front, rare = sa.frontier(X, y, s, **SOLVERS["linear"]), np.arange(300) % 50 == 0
    constant = sa.frontier(X, rare, s, **SOLVERS["linear"])
    numeric = sa.frontier(X, X[:, 0], s, **SOLVERS["linear"])
    for given, rows, metric, message in [
        (front, (X, y, s), "f1", 'metric must be "mse", "accuracy" or "auc"; got \'f1\''),
        (front, (X, y, None), "auc", "give X, Y and S; got no S"),
        (front, (X[:30], y[:30], s[:30]), "auc", "two groups of S with 20 rows each"),
        (numeric, (X, X[:, 0], s), "auc", "one target of classes"),
        (constant, (X, rare, s), "accuracy", "a constant's gap says nothing"),
    ]:
        with pytest.raises(ValueError, match=message):
            sa.plot.tradeoff(given, **dict(zip("XYS", rows, strict=True)), metric=metric, ax=ax)
