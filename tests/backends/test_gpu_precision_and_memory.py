"""The precision of a card's products, and the peak of its memory. ci/gpu runs this on a card."""

from importlib import import_module
from importlib.util import find_spec

import cupy_double
import numpy as np
import pytest
from support import close, make

import spectral_arl as sa
from benchmarks import double, memory


@pytest.fixture
def tf32(card):
    """CuPy's module of compute types, with TF32 switched on as CUPY_TF32=1 leaves it."""
    if float(card.compute_capability) < 8:
        pytest.skip("this card has no TF32")
    types = import_module("cupy._core._routines_linalg")
    before = types.get_compute_type("float32")
    types.set_compute_type("float32", types.COMPUTE_TYPE_TF32)
    yield types
    types.set_compute_type("float32", before)


def test_tf32_is_suspended_until_the_outermost_call_ends(card, tf32):
    a = make(512, 512)[0].astype("float32").astype("float64")

    def product_error():
        with import_module("cupy").cuda.Device(card.device):
            A = card.from_host(a, "float32")
            return np.abs(card.to_host(A @ A) - a @ a).max()

    assert product_error() > 5e-3
    with card.context():  # `from_host` enters and leaves it once more
        assert product_error() < 5e-4
    assert product_error() > 5e-3


def test_a_fit_ignores_tf32_and_restores_it_even_after_an_error(tf32):
    X, y, s = make(400, 64)
    rows, where = X.astype("float32"), {"backend": "cupy"}
    settings = {"kernel": sa.RBF(0.01), "ridge": 1e-3, "solver": sa.Nystrom(64), "lam": 1}
    Z = sa.fit(rows, y, s, **where, **settings).transform(rows)
    close(Z, sa.fit(X, y, s, **settings).transform(X), 1e-4)
    rows[7, 3] = np.nan
    with pytest.raises(ValueError, match="contains NaN"):
        sa.fit(rows, y, s, **where, **settings)
    assert tf32.get_compute_type("float32") == tf32.COMPUTE_TYPE_TF32


def test_the_real_wheel_has_the_names_that_the_double_was_given():
    if not find_spec("cupy"):
        pytest.skip("CuPy is not installed")
    types = import_module("cupy._core._routines_linalg")
    assert types.COMPUTE_TYPE_DEFAULT == cupy_double.COMPUTE_TYPE_DEFAULT
    assert types.COMPUTE_TYPE_TF32 == cupy_double.COMPUTE_TYPE_TF32
    before = types.get_compute_type("float32")
    types.set_compute_type("float32", types.COMPUTE_TYPE_PEDANTIC)  # TF32 itself needs a card
    assert types.get_compute_type("float32") == types.COMPUTE_TYPE_PEDANTIC
    types.set_compute_type("float32", before)
    assert callable(import_module("cupy").cuda.MemoryHook.malloc_postprocess)


def test_the_peak_is_that_during_the_job_and_not_what_is_left_after_it(xp, monkeypatch):
    if not xp.ops.on_gpu:
        pytest.skip("this library has no GPU here")
    if double.is_double(xp.ops):
        double.extend(cupy_double, monkeypatch)
    rows = np.ones((2**12, 2**10))

    def job():
        with xp.ops.context():
            both = [xp.ops.from_host(rows), xp.ops.from_host(rows)]
            total = sum(float(xp.ops.xp.sum(array)) for array in both)
        del both
        xp.ops.release()
        return total

    total, peak = memory.with_peak(job, xp.name, gpu=True)
    assert total == 2 * rows.size
    assert peak >= 2 * rows.nbytes
    if xp.name != "jax":  # whose peak includes the earlier tests'
        assert memory.with_peak(lambda: None, xp.name, gpu=True)[1] <= peak - 2 * rows.nbytes
