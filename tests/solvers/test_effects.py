"""The solver for large tables: its parts against dense versions, and the model as a whole."""

import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import RegularGridInterpolator
from support import close, close_up_to_sign, shared

import spectral_arl as sa
from spectral_arl._encoders.problem import Problem
from spectral_arl._mapping.kernels import TableKernel
from spectral_arl._solvers import settings
from spectral_arl._solvers.effects.additive import Term, posterior
from spectral_arl._solvers.effects.knots import Knots, knots_of, positions_among
from spectral_arl._solvers.effects.maps import Lookup
from spectral_arl._tuning.validation import CrossValidation
from spectral_arl_backends import adapter_named

HOST = adapter_named("numpy")
SMALL = {"kernel": TableKernel(0.4), "solver": sa.Effects(40), "ridge": 1e-3}


def table(rows, seed=0):
    """Codes stored as floats, a skewed amount, and a product that neither factor shows alone."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(99)
    code, day, month = (rng.integers(count, size=rows) for count in (40, 7, 6))
    z = rng.normal(size=(5, rows))
    X = np.column_stack([10.0 * code, np.exp(2 * z[0]), z[1], 1000 * z[2], day, month, z[3]])
    terms = {
        "code": fixed.normal(size=40)[code],
        "amount": np.tanh(z[0]),
        "product": np.tanh(2 * z[1]) * np.tanh(2 * z[2]),
        "pair": fixed.choice([-0.7, 0.7], (7, 6))[day, month],
    }
    return X, sum(terms.values()) + 0.3 * rng.normal(size=rows), z[0] + z[4] > 0, terms


X, y, s, _ = table(3000)
NEW, new_y, _, TERMS = table(2000, 1)


@pytest.fixture(scope="module")
def fitted():
    return sa.fit(X, y, s, lam=1, **SMALL)


@pytest.mark.parametrize(("walk", "free"), [(2.0, 0.3), (2.0, 0.0), (0.0, 0.3)])
def test_the_posterior_is_that_of_a_dense_gaussian_process(walk, free):
    rng = np.random.default_rng(0)
    codes, labels = rng.choice([0, 1, 2, 4, 5, 6], 60), rng.normal(size=(60, 2))
    term = Term.of(codes, 7, None, ordered=True)
    effects, evidence = posterior(term.counts, term.sums(labels.T), term.links, walk, free)

    times = np.cumsum([1, *1 / term.links, 1])
    bridge = np.minimum.outer(times, times) - np.outer(times, times) / times[-1]
    prior = walk * bridge[:-1, :-1] + free * np.eye(7)
    covariance = prior[np.ix_(codes, codes)] + np.eye(60)
    solved = np.linalg.solve(covariance, labels)
    close(effects, prior[:, codes] @ solved, 1e-10)
    expected = np.sum(labels * (labels - solved)) - 2 * np.linalg.slogdet(covariance)[1]
    assert evidence == pytest.approx(expected)


def test_positions_and_lookups_are_plain_interpolation():
    rng = np.random.default_rng(0)
    each = [np.sort(rng.normal(size=size)) for size in (2, 3, 18, 34)]
    knots = Knots(np.eye(4), np.concatenate(each), np.array([len(own) for own in each]))
    rows = np.vstack([3 * rng.normal(size=(9000, 4)), [own[1] for own in each]])
    expected = np.transpose([np.interp(rows[:, j], k, range(len(k))) for j, k in enumerate(each)])
    close(knots.positions(HOST, knots.arrays(), rows, "float64"), expected, 1e-12)
    close(positions_among(each[3], rows[:, 3]), expected[:, 3], 1e-12)

    grids = rng.normal(size=(3, 34, 2)), rng.normal(size=(18, 2, 2))
    pairs = np.array([[1, 3], [2, 0]])
    lookup = Lookup(knots.sizes, pairs, np.vstack([grid.reshape(-1, 2) for grid in grids]))
    total = sum(
        RegularGridInterpolator([np.arange(size) for size in grid.shape[:2]], grid)(expected[:, at])
        for grid, at in zip(grids, pairs, strict=True)
    )
    for count in (5, len(rows)):  # which NumPy takes by different routes
        close(lookup.place(HOST)(expected[:count]), total[:count], 1e-12)


def test_it_learns_codes_skewed_amounts_products_and_pairs():
    encoder = sa.fit(*table(12_000)[:3], lam=0)
    assert isinstance(encoder.solver, sa.Effects)
    errors = new_y - encoder.predict(NEW)
    assert np.mean(errors**2) < 0.15  # the noise has 0.09, and the least of the terms 0.39
    for name, term in TERMS.items():
        assert abs(np.mean(errors * term)) < 0.1 * np.mean(term**2), name


def test_a_table_of_medium_size_gets_whichever_solver_validates_better(monkeypatch):
    monkeypatch.setattr(settings, "_MEDIUM_TABLE", 900)
    assert isinstance(sa.fit(X[:900], y[:900], s[:900], lam=0).solver, sa.Effects)
    rng = np.random.default_rng(0)  # Tight clusters, whose labels only near rows can tell.
    cluster = rng.integers(90, size=900)
    rows = (rng.normal(size=(90, 12))[cluster] + rng.normal(size=(900, 12)) / 9) * 2.0 ** np.arange(
        12
    )
    found = sa.fit(rows, rng.normal(size=90)[cluster], s[:900], lam=0)
    assert isinstance(found.solver, sa.Nystrom)


def test_the_training_scores_are_exact(fitted):
    Z = fitted.transform(X)
    close(np.array([Z.mean(), Z.var(), np.mean(Z[:, 0] * s)]), [0, 1, 0], 1e-9)
    close(fitted.evaluate(X, y, s), fitted.train, 1e-9)
    assert np.corrcoef(y, s)[0, 1] > 0.15


def test_a_subsample_may_shape_the_model_but_every_row_is_scored():
    encoder = sa.fit(X, y, s, lam=1, **SMALL | {"solver": sa.Effects(40, rows=1500)})
    assert encoder.solver == sa.Effects(40, rows=1500)
    close(encoder.evaluate(X, y, s), encoder.train, 1e-9)
    assert encoder.train.leakage < 1e-12


def out_of_fold(target, sensitive):
    problem = Problem.read(
        (X, target, sensitive, None, None),
        settings.FeatureSettings.of(SMALL["kernel"], SMALL["solver"], False, 0),
        ridge=SMALL["ridge"],
        criterion="demographic_parity",
        scale_labels=True,
        backend=None,
        progress=False,
    )

    def predictions(regression, ridge):
        folds = CrossValidation(regression, problem.schema, True)
        return regression.fold_numbers(), folds.predictions(ridge, np.arange(len(X)))

    return problem.tuned().run(predictions)


@pytest.mark.parametrize("fold", [0, 2])
def test_out_of_fold_values_do_not_see_their_own_labels(fold):
    folds, before = out_of_fold(y, s)
    own = folds == fold
    after = out_of_fold(np.where(own, 5 - 3 * y, y), s ^ own)[1]
    close(after[own], before[own], 1e-9)
    assert np.abs(after[~own] - before[~own]).mean() > 0.1


@pytest.mark.parametrize("adversary", ["linear", "auto", "any"])
def test_the_reported_kernel_and_solver_give_the_same_model(adversary):
    first = sa.fit(X, y > 0, s, solver=sa.Effects(40), adversary=adversary)
    same = {"kernel": first.kernel, "solver": first.solver, "adversary": adversary}
    for ridge in ("auto", first.ridge):
        close(sa.fit(X, y > 0, s, ridge=ridge, **same).transform(NEW), first.transform(NEW), 1e-8)


def test_units_do_not_matter(fitted):
    units = 2.0 ** np.array([-30, 20, 0, -8, 3, 40, -3])
    other = sa.fit(X * units, y, s, lam=1, **SMALL)
    close(other.transform(NEW * units), fitted.transform(NEW), 1e-8)


def test_every_library_gives_the_same_model(xp, fitted):
    encoder = sa.fit(xp(X), y, s, lam=1, **SMALL)
    assert encoder.backend == xp.name
    Z = encoder.transform(xp(NEW))
    assert xp.owns(Z)
    close(Z, fitted.transform(NEW), 1e-6)


def test_a_card_is_seldom_waited_for(fake_cupy):
    sa.fit(*table(12_000)[:3], lam=1, backend="cupy")
    assert fake_cupy.waits < 250


@pytest.mark.slow
def test_a_dask_array_gives_the_same_model(fitted):
    rows = pytest.importorskip("dask.array").from_array(X, chunks=(700, -1))
    close(sa.fit(rows, y, s, lam=1, **SMALL).transform(NEW), fitted.transform(NEW), 1e-8)


def frame(rows):
    text = pd.Series(rows[:, 0]).map("code {:.0f}".format).mask(rows[:, 0] == 30)
    others = pd.DataFrame(rows[:, 1:]).add_prefix("x")
    return others.assign(code=text, x0=others.x0.mask(rows[:, 6] > 1), constant=7.0)


def test_a_frame_with_text_and_gaps_is_fitted_saved_and_loaded(tmp_path):
    classes = np.digitize(y, [-1, 1])
    encoder = sa.fit(frame(X), classes, s, lam=0, solver=sa.Effects(60))
    assert np.mean(encoder.predict(frame(NEW)) == np.digitize(new_y, [-1, 1])) > 0.75
    encoder.save(tmp_path / "model.npz")
    for copy in (sa.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(encoder))):
        assert (copy.kernel, copy.solver) == (encoder.kernel, encoder.solver)
        close(copy.predict_proba(frame(NEW)), encoder.predict_proba(frame(NEW)), 0)
    with pytest.warns(UserWarning, match="new categories"):
        assert np.isfinite(encoder.transform(frame(NEW).assign(code="another"))).all()


def test_rows_of_no_weight_do_not_count():
    weights = np.r_[np.random.default_rng(0).uniform(0.5, 2, 2000), np.zeros(1000)]
    spoiled = sa.fit(X, np.where(weights > 0, y, 50), s, lam=1, sample_weight=weights, **SMALL)
    clean = sa.fit(X[:2000], y[:2000], s[:2000], lam=1, sample_weight=weights[:2000], **SMALL)
    close_up_to_sign(spoiled.transform(NEW), clean.transform(NEW), 1e-6)


def test_weights_decide_what_is_learned():
    first = np.arange(len(X)) % 2 == 0
    encoder = sa.fit(X, np.where(first, y, -y), s, lam=0, sample_weight=0.02 + first, **SMALL)
    assert np.corrcoef(encoder.predict(NEW), new_y)[0, 1] > 0.85


def test_no_row_extreme_cell_or_lone_label_is_stored(fitted):
    whole = fitted._projection.map.steps[0]
    assert fitted._projection.map.stored_rows == 0
    assert not np.isin([X[:, 1:4].min(axis=0), X[:, 1:4].max(axis=0)], whole.knots.values).any()
    coordinates, kernel, _ = whole.parts[1].steps
    positions = whole.knots.positions(HOST, whole.knots.arrays(), X, "float64")
    points = coordinates.place(HOST)(positions)
    assert np.linalg.norm(points[:, None] - kernel.landmarks, axis=2).min() > 1e-3

    codes = np.r_[np.zeros(50, int), np.ones(4, int)]
    term = Term.of(codes, 2, None, ordered=False)
    effects = posterior(term.counts, term.sums(np.ones((1, 54))), None, 0, 1)[0]
    assert effects[0] > 0.9
    assert effects[1] == 0


def test_common_values_are_knots_among_the_quantiles():
    values = np.r_[np.random.default_rng(0).normal(size=5000), [-9999] * 5, [0.123] * 5]
    assert np.isin([-9999, 0.123], knots_of(values, 10)).all()


def test_noise_gives_no_confident_model():
    rng = np.random.default_rng(0)
    codes = rng.integers(300, size=(6000, 4)).astype(float)
    with pytest.warns(UserWarning, match="no better than a constant"):
        encoder = sa.fit(
            codes[:4000],
            rng.normal(size=4000),
            s[rng.integers(3000, size=4000)],
            lam=0,
            solver=sa.Effects(40),
        )
    assert encoder.predict(codes[4000:]).std() < 0.2


def test_layers_give_the_same_values_and_slopes(torch, fitted):
    rows = torch.tensor(NEW[:50], requires_grad=True)
    Z = fitted.to_torch()(rows)
    close(Z.detach(), fitted.transform(NEW[:50]), 1e-10)
    Z.sum().backward()
    step = 1e-7 * np.eye(7)[2]
    slopes = (fitted.transform(NEW[:50] + step) - fitted.transform(NEW[:50])) / 1e-7
    assert np.abs(slopes).mean() > 0.1
    close(rows.grad[:, 2:3], slopes, 1e-4)
    assert torch.isnan(fitted.to_torch()(torch.full((1, 7), torch.nan))).all()


@pytest.mark.slow
def test_a_jax_layer_compiles_in_float32(jax, fitted):
    close(jax.jit(fitted.to_jax())(NEW.astype("float32")), fitted.transform(NEW), 1e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("adversary", ["linear", "any"])
def test_onnxruntime_gives_the_same_values(torch, adversary, tmp_path):
    pytest.importorskip("onnxscript")
    runtime = pytest.importorskip("onnxruntime")
    encoder = sa.fit(X, y, s, adversary=adversary, **SMALL)
    assert len(encoder._projection.map.steps[0].parts) == 3
    shapes, path = ({0: torch.export.Dim("rows")},), tmp_path / "model.onnx"
    layer, example = encoder.to_torch().eval(), (torch.tensor(X[:2]),)
    torch.onnx.export(layer, example, path, dynamic_shapes=shapes, input_names=["X"])
    close(runtime.InferenceSession(path).run(None, {"X": NEW})[0], encoder.transform(NEW), 1e-6)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("rows", "copies", "classes"), [(200_000, 1, 2), (30_000, 8, 2), (30_000, 1, 20)]
)
def test_the_memory_limit_holds_where_it_is_barely_enough(rows, copies, classes):
    given, target, sensitive, _ = table(rows)
    given = np.hstack([given, *(table(rows, k)[0] for k in range(1, copies))])
    target = np.digitize(target, np.quantile(target, np.arange(1, classes) / classes))
    megabytes, encoder = 10, None
    while encoder is None:
        megabytes = int(1.2 * megabytes)
        backend = sa.Backend(memory_limit=f"{megabytes}MB")
        tracemalloc.start()
        try:
            encoder = sa.fit(given, target, sensitive, lam=1, solver=sa.Effects(), backend=backend)
        except MemoryError:
            assert megabytes < 400
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak < megabytes * 1e6 + 128 * rows
    assert encoder.solver.rows < rows


@pytest.mark.parametrize(("limit", "kind"), [("30MB", sa.Nystrom), ("100MB", sa.Effects)])
def test_a_default_fit_makes_do_with_little_memory(limit, kind):
    encoder = sa.fit(*table(10_000)[:3], lam=0, backend=sa.Backend(memory_limit=limit))
    assert isinstance(encoder.solver, kind)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sa.fit(X, y, s, kernel="rbf", solver=sa.Effects()), 'needs kernel="table"'),
        (lambda: sa.fit(X, y, s, ridge=0, solver=sa.Effects()), "needs a ridge above 0"),
        (lambda: sa.fit(X[:60], y[:60], s[:60], lam=0, solver=sa.Effects()), "at least 100 rows"),
        (lambda: sa.fit(0 * X, y, s, lam=0, solver=sa.Effects()), "X is constant"),
        (lambda: sa.fit(np.where(X[7, 2] == X, np.nan, X), y, s, **SMALL), r"X\[:, 2\].*row 7"),
        (lambda: sa.cca(X, NEW[[0, 1] * 1500], kernel="table", solver=sa.Effects()), "only fit"),
        (lambda: sa.Effects(1), "landmarks"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_damaged_model_is_refused(fitted, tmp_path):
    whole, *rest = fitted._projection.map.steps
    backwards = replace(whole.knots, values=whole.knots.values[::-1])
    beyond = replace(whole.parts[0], terms=whole.parts[0].terms + 1)
    for damaged in (replace(whole, knots=backwards), replace(whole, parts=(beyond,))):
        projection = replace(fitted._projection, map=damaged.then(rest[0]))
        replace(fitted, _projection=projection).save(tmp_path / "model.npz")
        with pytest.raises(ValueError, match="damaged"):
            sa.load(tmp_path / "model.npz")


@pytest.mark.slow
def test_the_census_goes_in_as_it_is():
    train, test = (pd.read_parquet(shared(f"acs-income-{p}.parquet")) for p in ("train", "test"))
    features = train.columns.drop(["PINCP", "SEX"])
    encoder = sa.fit(train[features], train.PINCP > 0, train.SEX == 2, lam=0)
    assert np.mean(encoder.predict(test[features][:100_000]) == test.PINCP[:100_000]) > 0.811
