"""Simulated releases, and the models made from them."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from privacy_helpers import SCHEMA, sums_of, views

import spectral_arl as sa
from spectral_arl.privacy import Release, Schema, View, _sums, simulate

QUIET = {"epsilon": 1e12, "seed": 0}  # noise far below the rounding of a record


def split(data, edges=(0, 1, 700)):
    """An empty site, a site with one row, and two more."""
    spans = zip((0, *edges), (*edges, None), strict=True)
    return [tuple(view[start:stop] for view in data) for start, stop in spans]


@pytest.fixture(scope="module")
def clinic():
    rng = np.random.default_rng(0)
    sex, age = rng.choice(["f", "m"], 3000), rng.normal(60, 15, 3000)
    X = pd.DataFrame({"age": age, "mass": rng.normal(68 + 14 * (sex == "m"), 10)})
    X["ward"] = rng.choice(["b", "c", "a"], 3000)
    risk = (age - 60) / 15 + (X["mass"] - 75) / 12 + (X["ward"] == "c") + rng.normal(size=3000)
    Y = pd.DataFrame({"grade": np.array([1, 2, 10])[np.digitize(risk, [-1, 1])], "days": 9 + risk})
    schema = Schema(
        View(list(X), classes={"ward": ["c", "a", "b"]}, shift=65, scale=[15, 12, 1], weight=0.5),
        View(list(Y), classes={"grade": [10, 1, 2]}, shift={"days": 8}, scale={"days": 3}),
        View(classes=["m", "f"], weight=0.7),
    )
    return (X, Y, sex), schema


@pytest.mark.parametrize("protocol", ["masked", "cape", "conventional", "pooled", "local"])
def test_without_noise_the_moments_are_those_of_the_rows(protocol):
    X, Y = views(2000)
    release = simulate(split((X + 0.1, Y), (700, 701)), bound=2, protocol=protocol, **QUIET)
    z = np.c_[X + 0.1, Y][: 700 if protocol == "local" else None]
    assert release.count == pytest.approx(len(z), abs=1e-3)
    np.testing.assert_allclose(release.mean, z.mean(axis=0), atol=2e-5)
    np.testing.assert_allclose(release.covariance, np.cov(z.T, bias=True), atol=2e-5)


def test_cca_takes_raw_rows(tmp_path):
    X, Y = views(2000)
    X, Y = X * [1, 100, 1e4] + 500, Y / 50 - 3
    schema = Schema(View(3, shift=500, scale=[1, 100, 1e4]), View(2, shift=-3, weight=40))
    release = simulate(split((X, Y)), schema=schema, bound=2, **QUIET)
    release.cca().save(tmp_path / "cca.npz")
    model, exact = sa.load(tmp_path / "cca.npz"), sa.cca(X, Y)
    np.testing.assert_allclose(model.correlations, exact.correlations, atol=1e-4)
    np.testing.assert_allclose(model.transform(X, Y), exact.transform(X, Y), atol=5e-3)
    np.testing.assert_allclose(model.x_loadings, exact.x_loadings, atol=1e-3)
    assert "simulation, not private" in repr(model)
    assert model._origin.rows == 0


@pytest.mark.parametrize("scale_labels", [True, False])
def test_encoder_takes_raw_rows_and_gives_raw_labels(clinic, scale_labels, tmp_path):
    data, schema = clinic
    release = simulate(split(data), schema=schema, bound=5, **QUIET)
    release.save(tmp_path / "release.npz")
    front = Release.load(tmp_path / "release.npz").frontier(scale_labels=scale_labels)
    front.encoder(lam=0.6).save(tmp_path / "encoder.npz")
    model = sa.load(tmp_path / "encoder.npz")
    exact = sa.fit(*data, kernel="linear", ridge=0, lam=0.6, scale_labels=scale_labels)
    X = data[0]
    np.testing.assert_allclose(model.transform(X)[:, 0], exact.transform(X)[:, 0], atol=5e-3)
    assert np.mean(model.predict(X)[:, 0] == exact.predict(X)[:, 0]) > 0.995
    days = [m.predict(X)[:, 1].astype(float) for m in (model, exact)]
    np.testing.assert_allclose(*days, atol=5e-3)
    assert model.evaluate(*data).target_mse == pytest.approx(exact.train.target_mse, rel=1e-3)
    assert "simulation, not private" in repr(model)


def test_random_features_are_those_of_the_core(tmp_path):
    X, Y = views(2000)
    y, s = np.hypot(*X[:, :2].T) > 0.25, Y[:, 0] > 0
    features = {"kernel": sa.RBF(gamma=0.5), "solver": sa.RandomFeatures(32), "seed": 3}
    label = View(classes=[False, True], weight=0.5)
    schema = Schema(View(3, scale=0.2, weight=0.8, **features), label, label)
    simulate(split((X, y, s)), schema=schema, **QUIET).save(tmp_path / "release.npz")
    Release.load(tmp_path / "release.npz").frontier(ridge=0.64e-3).encoder().save(tmp_path / "m")
    model, exact = sa.load(tmp_path / "m"), sa.fit(X / 0.2, y, s, ridge=1e-3, **features)
    np.testing.assert_allclose(model.transform(X), exact.transform(X / 0.2), atol=2e-3)
    assert np.mean(model.predict(X) == y) > 0.8


def test_noise_adds_no_output_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(0, 0.2, (4000, 8))
    label = View(classes=[0, 1], weight=0.5)
    data, schema = (X, X[:, 0] > 0, X[:, 1] > 0), Schema(View(8), label, label)
    for seed in range(5):
        release = simulate(split(data), schema=schema, seed=seed)
        assert release.frontier().encoder(lam=0).n_components == 1


def test_the_covariance_is_unrepaired_and_the_ridge_matches_its_noise():
    data = np.zeros((5000, 100)), np.zeros((5000, 100))
    release = simulate(split(data), seed=0)
    values = np.linalg.eigvalsh(release.covariance)
    with pytest.warns(UserWarning, match="cannot be told from pure noise"):
        ridge = release.cca().ridge
    assert (-values[0], values[-1]) == pytest.approx((ridge, ridge), rel=0.05)


def test_a_simulation_warns_of_heavy_clipping():
    X, Y = views(900)
    with pytest.warns(UserWarning, match="over twice as long as bound=1"):
        simulate(split((X * 30, Y)))


def test_any_split_gives_the_same_integers(monkeypatch):
    data = views(3000)
    z = np.hstack(data)
    z /= np.maximum(1, np.linalg.norm(z, axis=1, keepdims=True))
    q = np.trunc(2**16 * np.c_[np.full(3000, 1 / 3), z] / np.sqrt(10 / 9)).astype("int64")
    whole = (q.T @ q)[np.triu_indices(6)]
    np.testing.assert_array_equal(sum(map(sums_of, split(data))), whole)
    monkeypatch.setattr(_sums, "_EXACT_ROWS", 64)
    many_blocks = sa.Backend(memory_limit=20_000)
    np.testing.assert_array_equal(sums_of(data, backend=many_blocks), whole)


def test_every_backend_gives_the_same_integers(xp):
    data = views(3000)
    np.testing.assert_array_equal(sums_of(tuple(map(xp, data))), sums_of(data))


def test_the_backend_option_is_used():
    pytest.importorskip("jax")
    release = simulate(split(views(900)), seed=0, backend="jax")
    assert release.cca().backend == "jax"
    np.testing.assert_array_equal(release.mean, simulate(split(views(900)), seed=0).mean)


def test_seeds():
    first, again, *fresh = (simulate(split(views(900)), seed=s).mean for s in (1, 1, None, None))
    assert np.array_equal(first, again)
    assert not np.array_equal(*fresh)


def test_the_guarantee_says_who_is_trusted():
    sites = split(views(900))
    schema = Schema(View(3), View(2), adjacency="replace", rows_per_person=3)
    assert str(simulate(sites, schema=schema, protocol="cape", colluders=2).guarantee) == (
        "simulation, not private. A real round would give epsilon=1, delta=1e-05 for replacing up"
        " to 3 rows, against the aggregator and 2 of 4 sites (cape protocol, trusting the noise"
        " generator)"
    )
    assert simulate(sites, protocol="conventional").guarantee.colluders == 3


def test_columns_are_matched_by_name():
    X, Y = views(900)
    frame = pd.DataFrame(X, columns=list("abc"))
    ordered, shuffled = ([(frame, Y), (frame[list(order)], Y)] for order in ("abc", "cab"))
    np.testing.assert_array_equal(*(simulate(s, seed=0).covariance for s in (ordered, shuffled)))
    assert View(["a", "b"], shift=pd.Series({"b": 1, "a": 2})).shift == (2, 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epsilon": 0}, "epsilon must be"),
        ({"epsilon": np.inf}, "epsilon must be"),
        ({"delta": -1e-5}, "delta must be"),
        ({"delta": 1}, "delta=1 guarantees nothing"),
        ({"bound": 0}, "bound must be"),
        ({"bound": np.nan}, "bound must be"),
        ({"colluders": 4}, "none of the 4 sites honest"),
        ({"protocol": "wishart"}, "protocol must be one of"),
        ({"protocol": "cape", "delta": 0}, "needs delta above 0"),
        ({"backend": sa.Backend(dtype="float32")}, "must be exact"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        simulate(split(views(900)), **settings)


X, Y = views(6)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((X[:, :2], Y), "columns of X differ from the schema: it has 2, not 3"),
        ((X, Y[:5]), "Y has 5 rows, but X has 6"),
        ((np.where(X > 0, np.nan, X), Y), "contains NaN"),
        ((X, np.where(Y > 0, np.inf, Y)), "contains inf"),
        ((pd.DataFrame(X), Y), "order cannot be checked"),
        ((X, sa.Numeric(Y, nonlinear=True)), "knots from the rows"),
        ((X, sa.Classes(Y)), "a list of classes must be public"),
    ],
)
def test_bad_rows_name_their_site(data, message):
    with pytest.raises(ValueError, match=rf"sites\[1\]: .*{message}"):
        simulate([(X, Y), data], schema=SCHEMA)


def test_classes_must_be_declared(clinic):
    (X, Y, sex), schema = clinic
    with pytest.raises(ValueError, match=r"sites\[0\]: S holds 'x', but the schema declares only"):
        simulate([(X, Y, np.where(sex == "f", "x", sex))] * 2, schema=schema)
    with pytest.raises(ValueError, match="lacks 'ward' and also has 'unit'"):
        simulate([(X.rename(columns={"ward": "unit"}), Y, sex)] * 2, schema=schema)
    numbers = X[["age", "mass"]], Y["days"]
    with pytest.raises(ValueError, match="S holds classes, and a list of classes must be public"):
        simulate([(*numbers, Y["grade"])] * 2)
    with pytest.raises(ValueError, match="may be classes or numbers"):
        simulate([(*numbers, Y["grade"] * 1.0)] * 2)
    assert simulate([(*numbers, sa.Numeric(Y["grade"]))] * 2, bound=200).schema.width == 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel": sa.RBF(gamma=1)}, "made of records"),
        ({"kernel": sa.RBF(gamma=1), "solver": sa.Nystrom()}, "made of records"),
        ({"kernel": "rbf", "solver": sa.RandomFeatures(8)}, "gamma is public"),
        ({"classes": ["only"]}, "two or more distinct"),
        ({"classes": {"c": [0, 1]}}, "'c', which the view does not have"),
        ({"classes": {"a": [0, 1]}, "shift": {"a": 2}}, "classes takes no shift"),
        ({"scale": [1, 0]}, "scale must be"),
        ({"shift": [1, 2, 3]}, "3 values, for 2 columns"),
    ],
)
def test_bad_views(settings, message):
    with pytest.raises(ValueError, match=message):
        View(["a", "b"], **settings)


def test_a_frontier_needs_three_views():
    with pytest.raises(ValueError, match="has no S"):
        simulate([(X, Y)] * 2).frontier()


def test_the_extra_is_needed_only_for_real_rounds(tmp_path):
    script = """if True:
        import sys
        import spectral_arl.privacy as privacy
        assert not {"opendp", "cryptography", "scipy", "sklearn"} & set(sys.modules)
        sys.modules.update(opendp=None, cryptography=None)
        privacy.simulate([([[0.1]], [[0.2]])] * 2)
        privacy.Site.create("site", name="north", epsilon=1, delta=0)
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert b"ImportError: A real round needs cryptography" in done.stderr
    assert b'pip install ".[privacy]"' in done.stderr
    assert not list(tmp_path.iterdir())


def test_meaningless_models_get_a_warning():
    X, Y = views(3000)
    with pytest.warns(UserWarning, match="noise alone can give a release correlations of 1"):
        simulate(split((X, Y)), seed=0).cca(ridge=0)
    X[300:] *= 50  # as in a sorted table, the first rows do not show it
    with pytest.warns(UserWarning, match="Most records are over twice as long"):
        simulate([(X, Y), (X, Y)], seed=0)


def test_a_model_takes_the_series_that_a_site_gave():
    X, Y = views(3000)
    y = pd.Series(Y[:, 0], name="dose")
    model = simulate([(X, y), (X, y)], **QUIET).cca()
    assert model.score(X, y) == model.score(X, y.to_frame()) > 0.7
