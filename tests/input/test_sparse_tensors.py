"""The sparse arrays of PyTorch and JAX."""

import numpy as np
import pytest
from support import SOLVERS, close, make

import spectral_arl as sa

X, y, s = make()
X = np.where(np.abs(X) > 0.5, X, 0).astype("float32")
EXPECTED = sa.fit(X, y, s, **SOLVERS["linear"])


def check(sparse, dense):
    Z = sa.fit(sparse, y, s, **SOLVERS["linear"]).transform(sparse)
    assert (type(Z), Z.dtype) == (type(dense), dense.dtype)
    close(Z, EXPECTED.transform(X), 1e-5)


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
@pytest.mark.filterwarnings("ignore:Sparse .* beta")
def test_pytorch(torch, layout):
    dense = torch.from_numpy(X)
    check(getattr(dense, f"to_sparse_{layout}")(), dense)


def test_pytorch_labels_and_gradients(torch):
    found = sa.fit(X, y, torch.from_numpy(s).to_sparse(), **SOLVERS["linear"])
    close(found.transform(X), EXPECTED.transform(X), 0)
    rows = torch.from_numpy(X).to_sparse().requires_grad_()
    found.transform(rows)[:, 0].sum().backward()
    close(rows.grad.to_dense().numpy() * (X != 0), found.weights[:, 0] * (X != 0), 1e-5)


def test_jax(jax):
    import scipy.sparse
    from jax.experimental import sparse

    dense, matrix = jax.numpy.asarray(X), scipy.sparse.coo_array(X)
    padded = np.r_[matrix.data, 7].astype("float32"), np.r_[np.c_[matrix.coords], [X.shape]]
    check(sparse.BCOO(padded, shape=X.shape), dense)
    check(sparse.BCSR.from_scipy_sparse(matrix), dense)
