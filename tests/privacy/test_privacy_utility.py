"""Held-out accuracy, with the set-up of the benchmarks."""

import importlib

import numpy as np
import pytest
from privacy_helpers import DATA, ROOT
from threadpoolctl import threadpool_limits


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    with threadpool_limits(1):
        yield lambda name: importlib.import_module(f"benchmarks.{name}")


def needs_data(name):
    return pytest.mark.skipif(not (DATA / name).exists(), reason=f"{name} is not in {DATA}")


@pytest.mark.parametrize("equal", [True, False])
@pytest.mark.parametrize(
    ("name", "floors"),
    [
        ("digits", (1.7, 3.3, 4.5)),
        pytest.param("xrmb", (0.35, 0.65, 1.10), marks=needs_data("xrmb.npz")),
    ],
)
def test_masked_cca_reaches_its_scores(benchmark_module, name, floors, equal):
    poster = benchmark_module("poster")
    folds = list(getattr(poster, name)())
    for epsilon, floor in zip((0.2, 1, 5), floors, strict=True):
        scores = [
            poster.private_cca(f, poster.spread(f.train, equal), epsilon=epsilon, seed=seed).score(
                *f.test
            )
            for seed, f in enumerate(folds * 2)
        ]
        assert np.mean(scores) >= floor


@needs_data("adult.npz")
def test_the_private_encoder_on_adult(benchmark_module):
    import spectral_arl as sa

    adult = benchmark_module("private_adult")
    train, (X, y, s) = adult.data.splits("adult")
    sites = list(zip(*(np.array_split(part, 10) for part in train), strict=True))
    front = sa.privacy.simulate(sites, schema=adult.schema_for({}, 123), seed=0).frontier()
    hidden, exposed = front.encoder(lam=1), front.encoder(lam=0)
    assert np.mean(hidden.predict(X) == y) > 0.81
    assert hidden.evaluate(X, y, s).leakage < 0.005
    assert exposed.evaluate(X, y, s).leakage > 0.1
