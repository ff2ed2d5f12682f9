"""The default fit: it looks for S in the closed form, and balances Z where S shows."""

import pickle

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from support import close

import spectral_arl as sa
from spectral_arl._encoders.balanced.probe import Probe
from spectral_arl._input.labels import read_labels
from spectral_arl_backends import to_host

QUICK = {"kernel": sa.RBF(0.2), "ridge": 1e-4, "solver": sa.Nystrom(60)}
FLOW, BANDS = sa.Nonlinear(strength=30), sa.Nonlinear(discrete=True)


def widened(rows, seed=0, classes=2):
    """S shifts one column, and widens the one that predicts Y, so equal means do not hide it."""
    rng = np.random.default_rng(seed)
    s, noise = rng.integers(0, 2, rows), rng.normal(size=(4, rows))
    X = np.column_stack([noise[0] * (0.4 + 1.2 * s), 2 * s + 0.3 * noise[1], noise[2]])
    y = X[:, 0] + 0.3 * noise[3]
    if classes:
        y = np.digitize(y, np.linspace(-1, 1, classes + 1)[1:-1])
    return X, y, s


def found(Z, s):
    """The AUC of boosted trees that train on half of the rows, and are scored on the rest."""
    trees = HistGradientBoostingClassifier(max_iter=30).fit(Z[::2], s[::2])
    return roc_auc_score(s[1::2], trees.predict_proba(Z[1::2])[:, 1])


@pytest.mark.parametrize(("classes", "ran"), [(2, FLOW), (0, FLOW), (4, BANDS)])
@pytest.mark.parametrize("seed", range(2))
def test_the_shortest_call_hides_what_the_closed_form_shows(classes, ran, seed):
    train, (X, y, s) = widened(2500, seed, classes), widened(6000, 9, classes)
    encoder, closed = sa.fit(*train), sa.fit(*train, adversary="linear")
    assert found(closed.transform(X), s) > 0.65
    assert found(encoder.transform(X), s) < 0.56
    assert encoder.adversary in (ran, BANDS)  # which also mend what a flow leaves
    assert encoder.evaluate(X, y, s).target_mse < 0.8
    Z = encoder.transform(train[0])
    close(np.c_[Z.mean(axis=0), Z.T @ Z / len(Z)], np.eye(Z.shape[1], Z.shape[1] + 1, 1), 1e-7)
    close(encoder.train, encoder.evaluate(*train), 1e-7)
    again = {name: getattr(encoder, name) for name in ("adversary", "kernel", "solver", "ridge")}
    close(sa.fit(*train, **again).transform(X), encoder.transform(X), 1e-6)


def test_a_closed_form_in_which_nothing_shows_is_returned_unchanged():
    X, y, _ = widened(1000)
    s = np.random.default_rng(1).random(1000) < 0.5
    encoder = sa.fit(X, y, s)
    close(encoder.transform(X), sa.fit(X, y, s, adversary="linear").transform(X), 0)
    assert encoder.adversary == "linear"
    assert "S did not show in it" in repr(encoder)
    assert encoder.held_out_auc < 0.56


@pytest.mark.parametrize(
    "settings",
    [{"adversary": "linear"}, {"lam": 1}, {"max_leakage": 0}, {"kernel": "linear"}],
    ids=str,
)
def test_a_call_that_asks_for_the_paper_gets_it(settings):
    X, y, s = widened(600)
    given = {"kernel": "linear"} if "kernel" in settings else QUICK
    encoder = sa.fit(X, y, s, **given | settings)
    close(encoder.transform(X), sa.frontier(X, y, s, **given).encoder().transform(X), 1e-12)
    assert (encoder.adversary, encoder.held_out_auc) == ("linear", None)


def test_the_repr_says_what_ran_what_shows_and_what_it_cost():
    rng = np.random.default_rng(0)
    X, _, s = widened(4000)
    y = X[:, 0] + X[:, 1] + 0.3 * rng.normal(size=4000) > 1
    encoder = sa.fit(X[:3000], y[:3000], s[:3000], **QUICK)
    kept, unprotected = encoder._accuracy
    assert kept == pytest.approx(np.mean(encoder.predict(X[3000:]) == y[3000:]), abs=0.06)
    assert unprotected > kept + 0.1
    for part in ("The closed form gave a probe", "held-out rows, the probe finds S", "unprotected"):
        assert part in repr(encoder)
    assert "Y itself reveals S" in repr(encoder) and "equalized_odds" in repr(encoder)
    assert "Y itself" not in repr(sa.fit(*widened(1500), **QUICK))


@pytest.mark.parametrize("criterion", ["equalized_odds", "equal_opportunity"])
def test_s_is_hidden_within_the_classes(criterion):
    train, (X, y, s) = widened(5000), widened(12_000, 1)
    for adversary, low, high in (("linear", 0.7, 1), ("auto", 0, 0.57)):
        Z = sa.fit(*train, criterion=criterion, adversary=adversary, **QUICK).transform(X)
        assert low < found(Z[y == 1], s[y == 1]) < high


def test_the_weights_say_in_which_population_s_is_hidden():
    def mixed(rows, seed):
        """S widens the score in one half of the rows and narrows it in the other."""
        X, y, s = widened(rows, seed)
        half = X[:, 2] > 0
        return X, y, np.where(half, s, 1 - s), half

    (X, y, s, half), (new, _, new_s, new_half) = mixed(8000, 0), mixed(12_000, 1)
    for weights, low, high in ((None, 0.6, 1), (np.where(half, 1, 0.01), 0, 0.56)):
        Z = sa.fit(X, y, s, sample_weight=weights, **QUICK).transform(new)
        assert low < found(Z[new_half], new_s[new_half]) < high


def test_a_persons_visits_do_not_pass_for_a_leak():
    rng = np.random.default_rng(0)
    person, X = np.repeat(np.arange(200), 8), np.repeat(rng.normal(size=(200, 3)), 8, axis=0)
    X, s = X + 1e-3 * rng.normal(size=X.shape), (rng.random(200) < 0.5)[person]
    assert sa.fit(X, X[:, 0], s, groups=person, **QUICK).adversary == "linear"


@pytest.mark.parametrize("classes", [2, 4])
def test_every_backend_gives_the_same_balance(xp, classes):
    X, y, s = widened(800, classes=classes)
    encoder, expected = sa.fit(xp(X), y, s, **QUICK), sa.fit(X, y, s, **QUICK)
    Z = encoder.transform(xp(X))
    assert (encoder.backend, xp.owns(Z)) == (xp.name, True)
    assert encoder.adversary == expected.adversary != "linear"
    assert np.mean(np.abs(to_host(Z) - expected.transform(X)) < 1e-4) > 0.99


def test_dask_rows_give_the_same_balance():
    da = pytest.importorskip("dask.array")
    X, y, s = widened(1000)
    encoder = sa.fit(da.from_array(X, (300, 3)), y, s, **QUICK)
    assert encoder.adversary == FLOW
    close(encoder.transform(X), sa.fit(X, y, s, **QUICK).transform(X), 1e-5)


@pytest.mark.parametrize("classes", [2, 4])
def test_a_balanced_encoder_is_saved_whole_and_becomes_a_layer(classes, tmp_path, torch):
    X, y, s = widened(800, classes=classes)
    encoder = sa.fit(X, y, s, **QUICK)
    encoder.save(tmp_path / "model.npz")
    for copy in (sa.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(encoder))):
        close(copy.transform(X), encoder.transform(X), 1e-12)
        close(copy.predict_proba(X), encoder.predict_proba(X), 1e-12)
        assert (repr(copy), copy.adversary) == (repr(encoder), encoder.adversary)
    close(encoder.to_torch()(torch.tensor(X)), encoder.transform(X), 1e-9)


def test_the_flow_has_a_gradient(torch):
    X, y, s = widened(800)
    encoder, rows = sa.fit(X, y, s, **QUICK), torch.tensor(X[:3], requires_grad=True)
    assert encoder.adversary == FLOW
    assert torch.autograd.gradcheck(encoder.transform, rows, atol=1e-3)


def test_more_strength_hides_more():
    train, (X, _, s) = widened(4000), widened(8000, 1)
    with pytest.warns(UserWarning, match="not safe: even after it was balanced.*AUC of 0"):
        weak = sa.fit(*train, adversary=sa.Nonlinear(strength=0.05), **QUICK)
    strong = sa.fit(*train, adversary=sa.Nonlinear(strength=100), **QUICK)
    assert found(strong.transform(X), s) < 0.55 < found(weak.transform(X), s)


def test_a_few_kinds_of_rows_get_bands_as_no_flow_can_merge_them():
    rng = np.random.default_rng(0)
    kinds = rng.normal(size=(60, 3))
    at, shares = rng.integers(0, 60, 12_000), rng.choice([0.1, 0.9], 60)
    X, s = kinds[at], rng.random(12_000) < shares[at]
    y = X[:, 0] + 0.5 * rng.normal(size=12_000) > 0
    encoder = sa.fit(X[:6000], y[:6000], s[:6000], **QUICK)
    assert encoder.adversary == BANDS
    assert found(encoder.transform(X[6000:]), s[6000:]) < 0.6


@pytest.mark.parametrize("seed", range(3))
def test_rows_that_repeat_do_not_give_s_away_by_their_exact_z(seed):
    """S is a column, and each kind of row has too few copies for any one fold to have several."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.integers(0, k, 9000) for k in (40, 6, 2)]).astype(float)
    y = X[:, 0] / 20 + X[:, 1] / 3 + 0.2 * X[:, 2] + 0.5 * rng.normal(size=9000) > 2
    s, train = X[:, 2] > 0, slice(1000)
    for adversary, low, high in (("linear", 0.7, 1), ("auto", 0, 0.57)):
        encoder = sa.fit(X[train], y[train], s[train], standardize=True, adversary=adversary)
        assert low < found(encoder.transform(X[1000:]), s[1000:]) < high


def test_a_group_that_is_too_small_to_balance_is_named():
    X, y, s = widened(2000)
    site = np.array(["north", "south", "isle"])[np.where(np.arange(2000) < 20, 2, s)]
    with pytest.warns(UserWarning, match="not balanced for 'site = isle'"):
        assert "'site = isle'" in repr(sa.fit(X, y, {"site": site}, **QUICK))


@pytest.mark.filterwarnings("ignore:On .* rows, this encoder", "ignore:S is hidden on the train")
@pytest.mark.parametrize("row", range(3))
def test_a_class_of_one_row_keeps_the_closed_form(row):
    X, _, s = widened(400)
    with pytest.warns(UserWarning, match="not safe.*vary in every fold"):
        assert sa.fit(X, np.arange(400) == row, s, **QUICK).adversary == "linear"


def test_too_few_rows_keep_the_closed_form_and_warn():
    X, y, s = widened(200, classes=8)
    y = sa.Classes(y)
    with pytest.warns(UserWarning, match=r"not safe.*at least 240 rows; got 200.*AUC of 0\.\d\d"):
        encoder = sa.fit(X, y, s, **QUICK)
    close(encoder.transform(X), sa.fit(X, y, s, lam=1, **QUICK).transform(X), 1e-6)
    assert "not safe" in repr(encoder)
    with pytest.raises(ValueError, match='"nonlinear" needs at least 100 rows; got 80'):
        sa.fit(*widened(80), adversary="nonlinear")


def test_the_probe_seldom_cries_wolf_and_sees_a_spread():
    def leak(seed, spread):
        rng = np.random.default_rng(seed)
        s = rng.integers(0, 3, 600)
        Z = rng.normal(size=(600, 2)) * (1 + spread * s[:, None])
        return Probe(read_labels(s, "S", 600), np.arange(600), 1.0, seed).leak_in(Z)

    assert sum(leak(seed, 0).shows for seed in range(200)) <= 16
    assert all(leak(seed, 0.5).shows for seed in range(10))


def wages(rows, seed):
    """Pay rises steeply with age among the young, and age is among the features."""
    rng = np.random.default_rng(seed)
    age, noise = rng.integers(18, 70, rows).astype(float), rng.normal(size=(2, rows))
    y = 3 * np.minimum(age - 32, 0) / 14 + noise[0] + 0.3 * noise[1] > 0
    return np.column_stack([(age - 44) / 15, noise[0]]), y, age


def hidden_by(how, X, y, S):
    if how == "wrapper":
        trees = HistGradientBoostingClassifier(max_iter=40, max_depth=3, learning_rate=0.3)
        return sa.sklearn.CertifiedClassifier(trees, cv=3).fit(X, y, sensitive_features=S)
    return sa.fit(X, y, S, adversary=how, kernel=sa.RBF(1), ridge=1e-6, solver=sa.Nystrom(150))


@pytest.mark.parametrize("how", ["auto", "any"])
@pytest.mark.slow
def test_hiding_a_number_makes_no_cliff(how):
    (X, y, age), (new, new_y, new_age) = wages(24_000, 0), wages(100_000, 1)
    approved = hidden_by(how, X, y, sa.Numeric(age)).predict(new)
    rates = np.array([approved[new_age == year].mean() for year in range(18, 70)])
    assert np.ptp(rates) < 0.25 and np.abs(np.diff(rates)).max() < 0.15
    assert np.mean(approved == new_y) > 0.75


@pytest.mark.parametrize("how", ["auto", "any", "wrapper"])
@pytest.mark.slow
def test_combinations_are_hidden_too(how):
    def rows(count, seed):
        rng = np.random.default_rng(seed)
        (sex, race), noise = rng.integers(0, 2, (2, count)), rng.normal(size=(4, count))
        X = np.column_stack([noise[0] + 1.5 * (sex ^ race), noise[1:3].T / 5 + np.c_[sex, race]])
        return X, X[:, 0] + 0.3 * noise[3] > 0.75, {"sex": sex, "race": race}

    (X, y, S), (new, new_y, new_S) = rows(8000, 0), rows(20_000, 1)
    cells = 2 * new_S["sex"] + new_S["race"]

    def rates(model):
        return np.bincount(cells, model.predict(new)) / np.bincount(cells)

    assert np.ptp(rates(hidden_by("linear", X, y, S))) > 0.4
    assert np.ptp(rates(model := hidden_by(how, X, y, S))) < 0.1
    assert np.mean(model.predict(new) == new_y) > 0.7


def test_predict_gives_the_likeliest_class():
    rng = np.random.default_rng(0)
    X, s = rng.normal(size=(900, 3)), rng.random(900) < 0.5
    y = np.digitize(X[:, 0], [-0.4, 0.4])  # least squares never predicts the middle class
    encoder = sa.fit(X, {"grade": y}, s, kernel="linear", lam=0)
    assert np.array_equal(encoder.predict(X), encoder.predict_proba(X).argmax(axis=1))
    assert np.mean(encoder.predict(X) == y) > 0.9


def test_a_nonlinear_adversary_says_when_the_classes_have_too_few_rows_to_show_a_leak():
    rng = np.random.default_rng(0)
    y, s = np.arange(200) % 20, rng.random(200) < 0.5
    X = 3 * np.eye(20)[y] + rng.normal(size=(200, 20)) * (0.2 + 0.2 * s[:, None])
    with pytest.warns(UserWarning, match="not safe: .* needs at least 600 rows; got 200"):
        sa.fit(X, sa.Classes(y), s, adversary="nonlinear")
