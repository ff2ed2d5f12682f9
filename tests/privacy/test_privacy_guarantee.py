"""The noise is what the guarantee needs. Each check is also shown to catch a broken variant."""

import numpy as np
import pytest
from privacy_helpers import needs_extra, sum_of_records, terms
from scipy import stats

from spectral_arl.privacy import _cape, _guarantee, _noise, _simulate, _sums, simulate
from spectral_arl.privacy._budget import gaussian_epsilon, gaussian_mu
from spectral_arl.privacy._guarantee import Terms
from spectral_arl.privacy._sums import RADIUS, on_diagonal

# Two records at the bound whose w = [1/3, z] are orthogonal: the worst case for "replace".
ORTHOGONAL = np.array([[2 / 3, 5**0.5 / 3], [2 / 3, -(5**0.5) / 3]])


def frobenius(triangle, width):
    return np.sqrt(np.sum(np.where(on_diagonal(width), 1, 2) * triangle.astype(float) ** 2))


@pytest.mark.parametrize(("epsilon", "sigma"), [(0.2, 16.3041), (1, 3.7306), (5, 0.8919)])
def test_calibration_gives_the_known_scales(epsilon, sigma):
    assert 1 / gaussian_mu(epsilon, 1e-5) == pytest.approx(sigma, abs=5e-5)


@pytest.mark.parametrize("epsilon", [1e-4, 0.3, 40, 1e6])
@pytest.mark.parametrize("delta", [1e-30, 1e-5, 0.05])
def test_calibration_inverts(epsilon, delta):
    assert gaussian_epsilon(gaussian_mu(epsilon, delta), delta) == pytest.approx(epsilon, rel=1e-9)


def accounted_epsilon(settled, monkeypatch):
    """What dp-accounting makes of the scales that OpenDP is given, for the worst record."""
    accounting = pytest.importorskip("dp_accounting")
    from opendp import measurements

    def reveal(domain, metric, scale):
        return lambda zeros: [scale] * len(zeros)

    monkeypatch.setattr(measurements, "make_gaussian", reveal)
    honest_noise = _noise.noise_share(settled) * np.sqrt(settled.sites - settled.colluders)
    first, second = map(sum_of_records, ORTHOGONAL)
    change = first - second if settled.schema.adjacency == "replace" else first
    mu = np.linalg.norm(settled.schema.rows_per_person * change / honest_noise)
    return accounting.get_epsilon_gaussian(1 / mu, settled.delta)


@pytest.mark.parametrize(
    "settings",
    [
        {"epsilon": 0.2},
        {"epsilon": 5, "colluders": 3},
        {"delta": 1e-9, "adjacency": "replace"},
        {"rows_per_person": 4, "sites": 2},
    ],
)
def test_epsilon_of_the_scale_handed_to_the_sampler(settings, monkeypatch):
    needs_extra()
    settled = terms(**settings)
    assert 0.999 * settled.epsilon < accounted_epsilon(settled, monkeypatch) <= settled.epsilon
    monkeypatch.setattr(Terms, "honest", property(lambda self: self.sites))
    assert accounted_epsilon(settled, monkeypatch) > 1.04 * settled.epsilon


@pytest.mark.parametrize(
    ("S", "c", "kappa"), [(10, 0, 1.348), (10, 1, 1.385), (10, 3, 1.486), (3, 2, 1.732)]
)
def test_kappa_inverts_the_view_of_the_coalition(S, c, kappa):
    # Each thing seen is a combination of 2 S independent draws: the generator's, and the G_s.
    E = np.c_[np.eye(S) - 1 / S, np.zeros((S, S))]
    G = np.c_[np.zeros((S, S)), np.eye(S) / np.sqrt(S)]
    seen = np.vstack([E + G, E[S - c :], G[S - c :]])
    direct = np.sqrt(np.linalg.pinv(seen @ seen.T)[0, 0])
    assert terms(protocol="cape", sites=S, colluders=c).excess == pytest.approx(direct, rel=1e-10)
    assert direct == pytest.approx(kappa, abs=5e-4)
    message_alone = 1 / np.linalg.norm(seen[0])
    assert message_alone == pytest.approx(1)


@pytest.mark.parametrize(("c", "true"), [(0, 1.39), (1, 1.43), (3, 1.55)])
def test_true_epsilon_of_calibrating_each_message_alone(c, true):
    mu = gaussian_mu(1, 1e-5) * terms(protocol="cape", colluders=c).excess
    assert gaussian_epsilon(mu, 1e-5) == pytest.approx(true, abs=5e-3)


def test_cape_follows_the_stages_of_the_poster():
    S, statistics = 5, [np.full(40_000, float(s)) for s in range(5)]
    sent = _cape.run(statistics, np.full(40_000, 2.0), np.random.default_rng(0))
    assert np.abs(np.sum(sent.E, axis=0)).max() < 1e-12
    for part, share in ((sent.E, 1 - 1 / S), (sent.F, 1 - 1 / S), (sent.G, 1 / S)):
        assert np.var(part, axis=1) == pytest.approx(4 * share, rel=0.03)
    np.testing.assert_allclose(sent.messages[3], 3 + sent.E[3] + sent.F[3] + sent.G[3])
    np.testing.assert_allclose(sent.total, 10 + np.sum(sent.G, axis=0), atol=1e-12)


def worst_changes(width):
    """The largest Frobenius norm and 1-norm that one of some hostile rows adds, over the limits."""
    rng = np.random.default_rng(0)
    shapes = np.vstack([np.ones(width), np.eye(width), rng.standard_normal((5, width))])
    changes = [sum_of_records(size * z) for z in shapes for size in (1, 1 + 1e-15, 3, 1e300)]
    return (
        max(frobenius(change, width) for change in changes) / terms(width).sensitivity,
        max(np.abs(change).sum() for change in changes) / terms(width, delta=0).sensitivity,
    )


def test_sensitivity_holds_and_is_reached():
    gaussian, laplace = worst_changes(9)  # where a flat record has all of w equal
    assert 0.999 < gaussian <= 1
    assert 0.999 < laplace <= 1
    change = np.subtract(*map(sum_of_records, ORTHOGONAL))
    assert 0.999 < frobenius(change, 2) / terms(adjacency="replace").sensitivity <= 1
    # In the 1-norm, replacing is bounded as one removal and one addition.
    assert terms(adjacency="replace", delta=0).sensitivity == 2 * terms(delta=0).sensitivity


def test_a_broken_clip_is_stopped_by_the_test_in_integers(monkeypatch):
    monkeypatch.setattr(_sums, "clip", lambda z, bound: (np.clip(z / bound, -1, 1), None))
    with pytest.raises(ArithmeticError, match="longer than the bound"):
        worst_changes(9)


def test_an_outlier_and_its_clipped_form_give_the_same_release():
    def release(row):
        z = np.array([[0.1, 0.2], row])
        return simulate([(z[:, :1], z[:, 1:])] * 2, bound=2.5, seed=0).covariance

    np.testing.assert_array_equal(release([3e200, -4e200]), release([1.5, -2]))
    assert not np.array_equal(release([1.4, -2]), release([1.5, -2]))


def honest_spread(settled):
    """Of the honest sites' real noise, over a curator's: on the diagonal, and off it."""
    diagonal, honest = on_diagonal(settled.schema.width), settled.sites - settled.colluders
    noise = np.array([sum(_noise.noise_share(settled) for _ in range(honest)) for _ in range(12)])
    sigma = RADIUS**2 * 3.7306
    return noise[:, diagonal].std() / sigma, noise[:, ~diagonal].std() / sigma


def test_variance_of_the_honest_sites_noise(monkeypatch):
    needs_extra()
    # 6,000 draws of each kind a site: 5% is over 5 standard errors.
    pattern = np.arange(1000) % 2 == 0
    for module in (_guarantee, _noise):
        monkeypatch.setattr(module, "on_diagonal", lambda width: pattern)
    monkeypatch.setitem(globals(), "on_diagonal", lambda width: pattern)
    expected = pytest.approx((1, 0.5**0.5), rel=0.05)
    assert honest_spread(terms(sites=3)) == expected
    monkeypatch.setattr(Terms, "honest", property(lambda self: self.sites))
    assert honest_spread(terms(sites=3)) != expected


def test_negative_binomial_shares_are_exact(monkeypatch):
    needs_extra()

    def p_value():
        draws = _noise.negative_binomial(4.0, 3, 10_000)
        law = stats.nbinom(1 / 3, 1 - np.exp(-1 / 4))
        expected = len(draws) * np.r_[law.pmf(np.arange(10)), law.sf(9)]
        return stats.chisquare(np.bincount(np.minimum(draws, 10), minlength=11), expected).pvalue

    assert p_value() > 1e-7
    rng = np.random.default_rng(0)  # keeping single units has the right mean, and the wrong law
    monkeypatch.setattr(_noise, "_thinned", lambda total, shares: rng.binomial(total, 1 / shares))
    assert p_value() < 1e-7


def test_honest_shares_add_up_to_laplace_noise():
    needs_extra()
    settled = terms(60, delta=0, epsilon=2, sites=3)
    first, second = _noise.noise_share(settled), _noise.noise_share(settled)
    law = stats.laplace(scale=RADIUS**2 * (60 + 2) / 2 / 2)
    assert stats.kstest(first + second, law.cdf).pvalue > 1e-7
    assert stats.kstest(first, law.cdf).pvalue < 1e-7


def test_opendp_is_left_as_it_was():
    needs_extra()
    from opendp.mod import GLOBAL_FEATURES

    before = set(GLOBAL_FEATURES)
    _noise.sample("gaussian", 1.0, 1)
    assert before == GLOBAL_FEATURES


@pytest.mark.parametrize(
    ("protocol", "ratio"),
    [("pooled", 1), ("local", 1), ("masked", 1.054), ("cape", 1.385), ("conventional", 3.162)],
)
def test_noise_measured_in_the_release(protocol, ratio):
    sites = [(np.zeros((0, 300)), np.zeros((0, 200)))] * 10
    release = simulate(sites, protocol=protocol, bound=3, seed=0)
    sums = release.count * (release.covariance + np.outer(release.mean, release.mean))
    curator = (1 + 9) * 3.7306
    assert sums[np.triu_indices(500, 1)].std() * 2**0.5 / curator == pytest.approx(ratio, rel=0.008)
    assert np.diagonal(sums).std() / curator == pytest.approx(ratio, rel=0.12)
    assert release.guarantee.noise / curator == pytest.approx(ratio, abs=5e-4)


TRIALS = 100_000


def observe(settled, record, seed, monkeypatch):
    """For each trial and entry: what carries the first site's record, and all else that is seen."""
    rng, honest = np.random.default_rng(seed), settled.sites - settled.colluders
    sums = [np.tile(record, TRIALS)] + [np.zeros(6 * TRIALS)] * (settled.sites - 1)
    if settled.protocol == "masked":  # the colluders take their own noise out of the total
        return _simulate.noisy_total(sums[:honest], settled, rng), np.ones((6 * TRIALS, 1))
    sent, run = [], _cape.run
    with monkeypatch.context() as patch:
        patch.setattr(_cape, "run", lambda *args: sent.append(run(*args)) or sent[0])
        _simulate.noisy_total(sums, settled, rng)
    seen = np.subtract(sent[0].messages, sent[0].F)
    return seen[0], np.column_stack([seen[1:honest].sum(axis=0), *sent[0].E[honest:]])


def audited_mu(settled, monkeypatch):
    """From telling two neighbouring data sets apart, with 99.9% Clopper-Pearson bounds."""
    first, second = map(sum_of_records, ORTHOGONAL)
    second = second * (settled.schema.adjacency == "replace")
    for module in (_guarantee, _simulate):  # every trial at once, side by side
        monkeypatch.setattr(module, "on_diagonal", lambda w: np.tile(on_diagonal(w), TRIALS))
    sides = [observe(settled, r, seed, monkeypatch) for seed, r in enumerate((first, second))]
    own, others = sides[1]
    explained = np.linalg.lstsq(others, own - np.tile(second, TRIALS))[0]
    residuals = [(own - others @ explained).reshape(TRIALS, 6) for own, others in sides]
    direction = (first - second) / residuals[1].var(axis=0)
    present, absent = (r @ direction > (first + second) / 2 @ direction for r in residuals)
    errors = np.array([np.sum(~present), np.sum(absent)])
    return -stats.norm.ppf(stats.beta.ppf(0.999, errors + 1, TRIALS - errors)).sum()


@pytest.mark.parametrize(
    ("settings", "broken", "value"),
    [
        ({"protocol": "cape"}, "excess", 1),  # each message calibrated alone
        ({"adjacency": "replace"}, "sensitivity", RADIUS**2),  # no sqrt(2)
        ({}, "off_diagonal", 0.5),  # one sqrt(2) too many
    ],
)
def test_audit_of_mu(settings, broken, value, monkeypatch):
    settled, mu = terms(sites=4, **settings), gaussian_mu(1, 1e-5)
    assert 0.85 * mu < audited_mu(settled, monkeypatch) <= mu
    monkeypatch.setattr(Terms, broken, value)
    assert audited_mu(settled, monkeypatch) > mu
