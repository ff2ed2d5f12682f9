"""Fitted models inside PyTorch and JAX."""

import copy
import io
import warnings
from functools import cache

import numpy as np
import pytest
from support import RBF, SOLVERS, close, make

import spectral_arl as sa

X, y, s = make(400)
FITS = {
    name: lambda settings=settings: sa.fit(X, y, s, **settings)
    for name, settings in SOLVERS.items()
    if name in ("linear", "cholesky", "laplacian", "nystrom-redundant", "random-features")
}
FITS |= {
    "table": lambda: sa.fit(X, y, s, kernel="table", ridge=1e-3, lam=1),
    "certified": lambda: sa.fit(
        *make(1600), **SOLVERS["nystrom"] | {"adversary": sa.Certified(levels=3)}
    ),
    "float32": lambda: sa.fit(X.astype("float32"), y, s, **SOLVERS["linear"]),
    "eraser": lambda: sa.erase(X.astype("float32"), s),
    "whole column": lambda: sa.erase(X, X[:, 1]),
    "noisy": lambda: sa.erase(X, s, adversary="nonlinear", noise=0.5),
    "sites": lambda: sa.erase(X, s, given=y, adversary="nonlinear"),
    "new site": lambda: sa.erase(X, s, given=X[:, 3] + X[:, 4]).adapt(X + 1),
    "cca": lambda: sa.cca(
        X[:, :2] ** 2, X, kernel=("linear", RBF), solver=sa.Nystrom(30), ridge=1e-3
    ),
}
every_model = pytest.mark.parametrize("name", FITS)
NO_SLOPE = ("certified", "noisy")  # whose gradients are not those of finite differences


@cache
def fitted(name):
    return FITS[name]()


def made(name, library):
    """The layer, and the method that it stands for."""
    model = fitted(name)
    layer = getattr(model, f"to_{library}")()
    return (layer[1], model.transform_y) if name == "cca" else (layer, model.transform)


def slope(transform, rows):
    """That of the sum of the squared outputs."""
    steps = 1e-6 * np.eye(5)
    sums = [np.sum(transform(rows[:, None] + sign * steps) ** 2, axis=-1) for sign in (1, -1)]
    return (sums[0] - sums[1]) / 2e-6


@pytest.fixture
def torch(torch):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=DeprecationWarning)
        warnings.filterwarnings("ignore", category=FutureWarning)
        yield torch


@every_model
def test_a_module_is_transform_with_its_gradient(torch, name):
    module, transform = made(name, "torch")
    rows = torch.tensor(X[:12] + 1e-3, requires_grad=True)
    Z, expected = module(rows), transform(X[:12] + 1e-3)
    close(Z, expected, 1e-6 if name in ("float32", "eraser") else 1e-10)
    close(module(rows.reshape(3, 4, 5)), expected.reshape(3, 4, -1), 1e-6)
    close(module(rows[0]), expected[0], 1e-6)
    assert module(rows[:0]).shape == (0, expected.shape[1]) and not list(module.parameters())
    if name not in NO_SLOPE:
        close(torch.autograd.grad((Z**2).sum(), rows)[0], slope(transform, X[:12] + 1e-3), 1e-4)
    with pytest.raises(ValueError, match=r"takes 5 columns.*\(12, 1\)"):
        module(rows[:, :1])


@every_model
def test_a_module_is_its_buffers(torch, name):
    module, transform = made(name, "torch")
    rows, blank, stream = torch.tensor(X[:9]), copy.deepcopy(module), io.BytesIO()
    for buffer in blank.buffers():
        buffer.zero_()
    assert not np.allclose(blank(rows), transform(X[:9]), atol=1e-3)
    blank.load_state_dict(module.state_dict())
    torch.save(blank, stream)
    close(torch.load(io.BytesIO(stream.getvalue()), weights_only=False)(rows), module(rows), 0)
    # On the meta device, anything that waits for a value raises.
    assert module.to("meta")(rows.to("meta")).shape == blank(rows).shape


@every_model
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_low_precision_rounds_only_the_input_and_the_output(torch, name, dtype):
    module, transform = made(name, "torch")
    rows = torch.tensor(X[:50]).to(dtype := getattr(torch, dtype))
    expected = transform(rows.double().numpy())
    tolerance = 2e-4 + torch.finfo(dtype).eps * np.abs(expected).max()
    with torch.autocast("cpu"):
        close(module(rows), expected, tolerance)
    Z = torch.nn.Sequential(module).to(dtype)(rows)
    assert Z.dtype == dtype
    close(Z, expected, tolerance)


@every_model
def test_a_nan_stays_in_its_row(torch, name):
    rows = torch.tensor(X[:3])
    rows[1, 2] = np.nan
    assert made(name, "torch")[0](rows).isnan().any(dim=1).tolist() == [False, True, False]


@every_model
@pytest.mark.slow
def test_a_module_compiles_whole_and_exports_with_any_batch(torch, name):
    module, rows = made(name, "torch")[0], torch.tensor(X[:24], dtype=torch.float32)
    torch.compiler.reset()
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    with torch.autocast("cpu"):
        close(compiled(rows.reshape(4, 6, 5)), module(rows.reshape(4, 6, 5)), 1e-5)
    program = torch.export.export(
        module, (rows[:4],), dynamic_shapes=({0: torch.export.Dim("batch")},)
    )
    close(program.module()(rows), module(rows), 1e-5)


def test_exporting_transform_leaves_the_model_whole(torch):
    eraser, rows = sa.erase(X, s), torch.tensor(X[:8])

    class Wrapper(torch.nn.Module):
        def forward(self, x):
            return eraser.transform(x)

    close(
        torch.export.export(Wrapper(), (rows,)).module()(rows),
        sa.erase(X, s).transform(rows),
        1e-12,
    )
    Z = eraser.transform(rows)
    assert type(Z) is torch.Tensor
    close(Z, eraser.transform(X[:8]), 1e-12)


def test_a_float32_layer_adds_the_noise_of_transform_far_from_the_origin(torch):
    rows = (X + np.array([0, 0, 0, 1e5, 0])).astype("float32")
    eraser = sa.erase(rows, s, noise=0.5)
    close(eraser.to_torch()(torch.tensor(rows))[:, :3], eraser.transform(rows)[:, :3], 2e-3)


def test_a_module_asks_for_a_tensor(torch):
    with pytest.raises(TypeError, match=r"takes a tensor; got tuple.*first item"):
        made("eraser", "torch")[0]((torch.tensor(X),))


def test_transform_under_torch_func_leaves_the_model_whole(torch):
    eraser, rows = sa.erase(X, s), torch.tensor(X[:8])
    torch.func.grad(lambda x: eraser.transform(x).sum())(rows)
    close(eraser.transform(rows), eraser.transform(X[:8]), 1e-12)


def test_gradients_pass_the_noise_by(torch):
    rows = torch.tensor(X[:5], requires_grad=True)
    sa.erase(X, s, noise=1).to_torch()(rows).sum().backward()
    assert rows.grad.abs().max() < 5 and rows.grad.std(dim=0).max() < 1e-12


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_a_linear_erasers_layer_shows_its_matrices(library):
    pytest.importorskip(library)
    layer, eraser = made("eraser", library)[0], fitted("eraser")
    for name in ("mean", "weights", "loadings"):
        close(getattr(layer, name), getattr(eraser, name), 1e-6)


def test_a_column_that_is_removed_whole_is_exactly_constant(torch):
    assert made("whole column", "torch")[0](torch.tensor(X))[:, 1].unique().numel() == 1


@every_model
def test_a_pytree_passes_through_jit_vmap_grad_and_export(jax, name):
    with jax.enable_x64(True):
        layer, transform = made(name, "jax")
        rows = X[:12] + 1e-3
        apply, expected = jax.jit(lambda layer, x: layer(x)), transform(rows)
        for Z in (apply(layer, rows), jax.jit(jax.vmap(layer))(rows)):
            close(Z, expected, 1e-6)
        gradient = jax.jit(jax.grad(lambda layer, x: (layer(x) ** 2).sum(), (0, 1)))(layer, rows)
        assert jax.tree.structure(gradient[0]) == jax.tree.structure(layer)
        if name not in NO_SLOPE:
            close(gradient[1], slope(transform, rows), 1e-4)
        shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 2, 5"), "float64")
        exported = jax.export.export(apply)(layer, shape)
        close(
            exported.call(made(name, "jax")[0], rows.reshape(6, 2, 5)),
            expected.reshape(6, 2, -1),
            1e-6,
        )


def test_jax_without_float64_warns_only_where_that_matters(jax):
    layer, transform = made("cholesky", "jax")
    close(layer(X), transform(X), 1e-3)
    assert layer(jax.numpy.asarray(X, "bfloat16")).dtype == "bfloat16"
    delicate = sa.fit(X, y, s, kernel=sa.RBF(1e-3), ridge=1e-12)
    with pytest.warns(UserWarning, match="needs float64.*jax_enable_x64"):
        delicate.to_jax()
