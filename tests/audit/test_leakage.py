"""The leakage as a loss."""

import numpy as np
import pytest
import scipy.sparse
from support import close, make

import spectral_arl as sa

X, y, s = make(120)
WEIGHTS = np.arange(120) % 3


def reference(Z, S):
    from scipy.linalg import subspace_angles

    return np.cos(subspace_angles(Z - Z.mean(axis=0), S - S.mean(axis=0)).min()) ** 2


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 1e-5)])
def test_it_is_the_largest_squared_canonical_correlation(xp, dtype, tolerance):
    value = sa.leakage(xp(X, dtype), {"y": y, "s": s})
    assert xp.ops.dtype_name(value) == dtype and (xp.name == "numpy" or xp.owns(value))
    close(value, reference(X, np.column_stack([y == 1, y == 2, s])), tolerance)
    close(sa.leakage(xp(X, dtype), xp(y, "int64")), reference(X, np.eye(3)[y][:, 1:]), tolerance)


def test_it_is_the_encoders_score():
    encoder = sa.fit(X, y, s, kernel="linear", lam=0.3, sample_weight=WEIGHTS)
    close(sa.leakage(encoder.transform(X), s, sample_weight=WEIGHTS), encoder.train.leakage, 1e-10)


def test_units_and_useless_columns_change_nothing():
    padded = np.column_stack([X * np.logspace(-6, 6, 5), X.sum(axis=1), np.full(120, 0.1)])
    close(sa.leakage(padded, s), sa.leakage(X, s), 1e-10)
    assert sa.leakage(X, np.zeros(120, int)) == sa.leakage(X, np.full(120, 0.1)) == 0


def test_the_ridge_is_a_share_of_each_variance():
    U, t = (X - X.mean(axis=0)) / X.std(axis=0), (s - s.mean()) / s.std()
    cross = U.T @ t / 120
    close(
        sa.leakage(X, s, ridge=0.5),
        cross @ np.linalg.solve(U.T @ U / 120 + 0.5 * np.eye(5), cross),
        1e-12,
    )


def test_torch_gradients_are_true_and_a_nan_does_not_raise():
    torch = pytest.importorskip("torch")
    Z = torch.tensor(X[:30], requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda Z: sa.leakage(Z, torch.tensor(y[:30]), sample_weight=WEIGHTS[:30]), Z
    )
    normed = torch.nn.functional.layer_norm(Z.float(), (5,))  # whose columns add up to 0
    with torch.autocast("cpu"):
        sa.leakage(torch.cat([normed, 0 * normed], dim=1), s[:30]).backward()
    assert 0 < Z.grad.abs().max() < 1
    assert sa.leakage(Z.bfloat16(), s[:30]).dtype == torch.float32
    assert sa.leakage(Z / 0, s[:30]).isnan()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_it_compiles_in_torch():
    torch = pytest.importorskip("torch")
    compiled = torch.compile(lambda Z, S: sa.leakage(Z, S), backend="aot_eager")
    close(compiled(torch.tensor(X), torch.tensor(y)), sa.leakage(X, y), 1e-10)


@pytest.mark.parametrize(
    "S", [y, s > 0, np.eye(3)[y], X[:, 0] ** 3], ids=["classes", "flags", "one-hot", "number"]
)
def test_jax_gradients_are_true_with_traced_labels(S):
    jax = pytest.importorskip("jax")

    def loss(Z, S, weights):
        return sa.leakage(Z, S, sample_weight=weights)

    value, gradient = jax.jit(jax.value_and_grad(loss))(X, S, WEIGHTS)
    close(value, loss(X, S, WEIGHTS), 1e-5)
    close(jax.grad(loss)(jax.numpy.asarray(X), S, WEIGHTS), gradient, 1e-5)
    step = 1e-6 * np.random.default_rng(0).normal(size=X.shape)
    change = loss(X + step, S, WEIGHTS) - loss(X - step, S, WEIGHTS)
    close(np.vdot(gradient, step) * 1e6, change / 2e-6, 1e-5)


def test_tokens_with_a_mask():
    jax = pytest.importorskip("jax")
    mask = (WEIGHTS > 0).reshape(20, 6)
    Z = np.where(mask[..., None], X.reshape(20, 6, 5), np.nan)
    expected = sa.leakage(X[WEIGHTS > 0], y[:20].repeat(6)[WEIGHTS > 0])

    def loss(Z, S, mask):
        return sa.leakage(Z, S, sample_weight=mask)

    close(loss(Z, y[:20], mask), expected, 1e-12)
    close(jax.jit(loss)(Z, y[:20], mask), expected, 1e-5)
    close(jax.jit(sa.leakage)(Z, np.where(mask, y[:20, None], -100)), expected, 1e-5)


def test_refusals():
    for Z, S, message in [
        (X[:6], s[:6], "5 columns and only 6 rows"),
        (X[:, 0], s, r"Z\[:, None\]"),
        (X, s[:9], "S has 9 rows, but Z has 120"),
        (X, y.astype(float), "may be classes or numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            sa.leakage(Z, S)
    with pytest.raises(TypeError, match="real numbers; got type complex128"):
        sa.leakage(X + 1j, s)


@pytest.mark.parametrize("unit", [1e-25, 1e20])
def test_units_whose_squares_leave_float32(xp, unit):
    close(sa.leakage(xp(X * unit, "float32"), y), sa.leakage(X, y), 1e-5)


def test_a_sparse_z():
    Z = X * (X > 0)
    close(sa.leakage(scipy.sparse.csr_array(Z), y), sa.leakage(Z, y), 0)


def test_torch_func_differentiates_and_maps_it():
    torch = pytest.importorskip("torch")
    Z, S = torch.tensor(X, requires_grad=True), torch.tensor(y)
    expected = torch.autograd.grad(sa.leakage(Z, S), Z)[0]
    close(torch.func.grad(lambda Z: sa.leakage(Z, S))(Z), expected, 1e-10)
    halves = torch.vmap(sa.leakage)(Z.reshape(2, 60, 5), S.reshape(2, 60))
    close(halves, np.array([sa.leakage(X[:60], y[:60]), sa.leakage(X[60:], y[60:])]), 1e-10)


def test_the_forms_of_traced_labels():
    jax = pytest.importorskip("jax")
    loss, tokens, each = jax.jit(sa.leakage), X.reshape(20, 6, 5), np.eye(3)[y[:20]]
    close(loss(tokens, y), sa.leakage(X, y), 1e-5)
    close(loss(tokens, each[:, None, :]), sa.leakage(tokens, y[:20]), 1e-5)
    with pytest.raises(ValueError, match=r"pass S\[:, None, :\]"):
        loss(tokens, each)
    with pytest.raises(TypeError, match="S must be one array; got a dict"):
        loss(X, {"a": y})
