"""With landmarks, gamma and ridge given, how the rows arrive never changes the result."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from support import RBF, close, make

import spectral_arl as sa

quick = settings(max_examples=30, deadline=None, derandomize=True, database=None)
LANDMARKS = make(25, seed=99)[0]
FIXED = [
    {"kernel": "linear"},
    {"kernel": RBF, "solver": sa.Nystrom(LANDMARKS)},
    {"kernel": sa.Laplacian(0.2), "solver": sa.RandomFeatures(30)},
]
EXACT = [{"kernel": RBF, "solver": sa.Exact("cholesky")}]
rows = st.builds(make, n=st.integers(40, 300), seed=st.integers(0, 10**6))
ridges = st.sampled_from([1e-5, 1e-3, 1.0])


@quick
@given(
    rows,
    st.sampled_from(FIXED + EXACT),
    ridges,
    st.randoms(use_true_random=True),
    st.integers(700_000, 10**7),
)
def test_row_order_and_block_size(data, model, ridge, random, memory):
    order = random.sample(range(len(data[0])), len(data[0]))
    expected = sa.fit(*data, adversary="linear", ridge=ridge, **model)
    backend = sa.Backend(memory_limit=memory)
    encoder = sa.fit(
        *(v[order] for v in data), adversary="linear", ridge=ridge, backend=backend, **model
    )
    close(encoder.transform(LANDMARKS), expected.transform(LANDMARKS), 1e-8)


@quick
@given(rows, st.sampled_from(FIXED), ridges, st.lists(st.integers(0, 300), max_size=5))
def test_batching(data, model, ridge, cuts):
    batches = np.split(np.arange(len(data[0])), sorted(cuts))
    total = sum(sa.Moments(**model).update(*(v[batch] for v in data)) for batch in batches)
    expected = sa.fit(*data, adversary="linear", ridge=ridge, **model).transform(LANDMARKS)
    close(total.frontier(ridge=ridge).encoder().transform(LANDMARKS), expected, 1e-8)


@quick
@given(
    rows, st.sampled_from(FIXED + EXACT), st.floats(0, 1), st.sampled_from(["float32", "float64"])
)
def test_save_then_load(tmp_path_factory, data, model, lam, dtype):
    path, new = tmp_path_factory.getbasetemp() / "model.npz", LANDMARKS.astype(dtype)
    encoder = sa.fit(data[0].astype(dtype), *data[1:], ridge=1e-3, lam=lam, **model)
    encoder.save(path)
    close(sa.load(path).transform(new), encoder.transform(new), 0)
