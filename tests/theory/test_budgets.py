"""Algorithm 1, and budgets on leakage."""

import warnings

import numpy as np
import pytest
from support import close, dataset, make

import spectral_arl as sa


@pytest.fixture(scope="module")
def rows():
    X, y, s = make(900)
    return X, y, s + 2 * (X[:, 2] > 0.5)


@pytest.fixture(scope="module")
def front(rows):
    return sa.frontier(*(v[:500] for v in rows), kernel=sa.Polynomial(degree=2), ridge=0)


@pytest.fixture(scope="module")
def held_out(rows):
    return {name: v[500:] for name, v in zip("XYS", rows, strict=True)}


@pytest.mark.parametrize("share", [0.05, 0.5, 0.99])
def test_a_budget_is_met_and_no_point_of_the_curve_does_better(front, share):
    curve = front.curve(np.linspace(0, 1, 501))
    low, high = front.bounds.adversary_mse
    floor, cap = low + share * (high - low), curve.leakage[0] * (1 - share)
    found = front.encoder(min_adversary_mse=floor).train
    assert floor <= found.adversary_mse < floor + 1e-9
    assert found.target_mse <= curve.target_mse[curve.adversary_mse >= floor].min()
    found = front.encoder(max_leakage=cap).train
    assert cap - 1e-9 < found.leakage <= cap
    assert found.target_mse <= curve.target_mse[curve.leakage <= cap].min()


def test_the_bounds_hold_the_curve_with_a_ridge_too(rows):
    front = sa.frontier(*(v[:500] for v in rows), kernel=sa.RBF(0.15), ridge=1e-3)
    errors = front.curve().target_mse
    assert errors.min() < errors[0]
    assert front.bounds.target_mse == (errors.min(), errors.max())


def test_the_strictest_budgets_give_lam_one(front):
    assert front.encoder(max_leakage=0).lam == 1
    assert front.encoder(min_adversary_mse=front.bounds.adversary_mse[1]).lam == 1
    assert front.encoder(max_leakage=1e-60).n_components == 2


@pytest.mark.parametrize("budget", [{"max_leakage": 0.99}, {"min_adversary_mse": 0.01}])
def test_a_budget_that_does_not_bind_says_so(front, budget):
    with pytest.warns(UserWarning, match="does not bind"):
        assert front.encoder(**budget).lam == 0


def test_the_held_out_curve_is_that_of_each_encoder(front, held_out):
    curve = front.curve([0.3, 1], **held_out)
    for k, lam in enumerate(curve.lam):
        scores = curve.target_mse[k], curve.adversary_mse[k], curve.leakage[k]
        close(front.encoder(lam=lam).evaluate(**held_out), scores, 1e-10)


def test_a_budget_can_be_met_on_held_out_rows(front, held_out):
    leakage = front.encoder(max_leakage=0.05, **held_out).evaluate(**held_out).leakage
    assert leakage == pytest.approx(0.05, abs=1e-9)
    assert abs(front.encoder(max_leakage=0.05).evaluate(**held_out).leakage - 0.05) > 1e-3


def test_a_budget_that_held_out_rows_rule_out_says_so(front, held_out):
    with pytest.raises(ValueError, match=r"cannot be met on these rows.*least leakage"):
        front.encoder(max_leakage=1e-7, **held_out)


@pytest.mark.slow
def test_cifar_meets_every_budget_and_beats_plain_bisection():
    (X, y, s), _ = dataset("cifar100")
    front = sa.frontier(X, y, sa.Classes(s), kernel="linear", ridge=0, scale_labels=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(is empty|does not bind)")
        for floor in np.linspace(*front.bounds.adversary_mse, 15):
            assert front.encoder(min_adversary_mse=floor).train.adversary_mse >= floor
    found = front.encoder(min_adversary_mse=0.9854).train
    assert found.adversary_mse >= 0.9854
    assert found.target_mse <= front.bounds.target_mse[1] - 0.02


@pytest.mark.parametrize("seed", range(1, 9))
def test_a_held_out_budget_is_found_in_a_narrow_dip(seed):
    (X, y, s), (X_new, y_new, s_new) = make(), make(2000, seed=seed)
    front = sa.frontier(X, y == 0, s, kernel="linear", ridge=0)
    rows = {"X": X_new, "Y": y_new == 0, "S": s_new}
    least = front.curve(np.linspace(0, 1, 2001), **rows).leakage.min()
    assert front.encoder(max_leakage=least * 1.01, **rows).evaluate(**rows).leakage <= least * 1.02
    assert front.encoder(max_leakage=0, X=X, Y=y == 0, S=s).n_components == 1
