"""The layers of the package, and the interfaces that new maps, kernels and solvers build on."""

import ast
import pickle
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from pathlib import Path

import numpy as np
import pytest
from support import RBF, SOLVERS, close, every_solver, make

import spectral_arl as sa
from spectral_arl._encoders.balanced.flow import Beside, Flow
from spectral_arl._encoders.certified.maps import Levels, Monomials
from spectral_arl._encoders.problem import Problem
from spectral_arl._files.archive import read_archive, write_archive
from spectral_arl._mapping.kernels import NAMED, Kernel
from spectral_arl._mapping.maps import Affine, Map, Softmax, read_map
from spectral_arl._solvers.settings import FeatureSettings
from spectral_arl._tuning.validation import CrossValidation
from spectral_arl_backends import adapter_named

PACKAGE = Path(sa.__file__).parent
LAYERS = [  # from the bottom up, as in docs/contributing.md
    {"_core"},
    {"_theory"},
    {"_files", "_data"},
    {"_tables"},
    {"_input"},
    {"_mapping"},
    {"_moments"},
    {"_solvers"},
    {"_tuning"},
    {"_base", "_probes"},
    {"_encoders", "_erasers", "_cca", "_audit"},
    {"_batches"},
    {"__init__", "__main__", "_cli", "plot", "privacy", "sklearn"},
]
X, y, s = make()


def imports(path):
    """The files of the package that `path` imports, at its top or inside a function."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for name in node.names:
                places = [base / f"{name.name}.py", base / name.name / "__init__.py"]
                places += [base.with_suffix(".py"), base / "__init__.py"]
                yield next(place for place in places if place.is_file())


GRAPH = {path: set(imports(path)) for path in PACKAGE.rglob("*.py")}


def layer(path):
    top = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
    return next(number for number, names in enumerate(LAYERS) if top in names)


def test_imports_never_run_up_the_layers():
    assert PACKAGE / "_theory/spectral.py" in GRAPH[PACKAGE / "_tuning/validation.py"]
    assert [(a.name, b.name) for a in GRAPH for b in GRAPH[a] if layer(b) > layer(a)] == []


def test_there_is_no_circle_of_imports():
    assert len(list(TopologicalSorter(GRAPH).static_order())) == len(GRAPH)


def fitted_maps():
    for name in ("linear", "cholesky", "random-features"):
        whole = sa.fit(X, y, s, **SOLVERS[name])._projection.map
        yield from (whole, whole.steps[0])
    yield Affine(X[:5, :2], X[6, :2])
    yield sa.erase(X, s)._projection.map
    noisy = sa.erase(X, s, adversary="nonlinear", noise=1)._projection.map
    yield from (noisy, noisy.clean.steps[0])
    yield sa.erase(X, s, given=y, adversary="nonlinear", rank=0)._projection.map.steps[0]
    yield from (Monomials.up_to(2, X / 2), Softmax((3, 1, 1)), Levels(X[:5, :2]))
    effects = sa.fit(X, y, s, lam=0, solver=sa.Effects(10))._projection.map.steps[0]
    yield from (effects, effects.parts[0])
    yield Beside(Affine(X[:5, :2], X[6, :2]), Softmax((5,)))
    yield Flow(np.array([1.0, 0.5]), X[:8, :2].reshape(2, 4, 2), X[:8, 2:].reshape(2, 4, 3))


MAPS = list(fitted_maps())


def test_every_kind_of_map_is_tried():
    assert {step.kind for found in MAPS for step in (found, *found.steps)} == set(Map.kinds)


@pytest.mark.parametrize("found", MAPS, ids=lambda found: found.kind)
def test_a_map_is_its_arrays_and_can_be_saved_and_chained(found, tmp_path):
    host, arrays = adapter_named("numpy"), found.arrays()
    outputs = found.apply(host, arrays, X, "float64")
    assert outputs.shape == (len(X), found.width)
    for name, array in arrays.items():  # each one is used, and `apply` keeps no copy of its own
        spoiled = 0 * array if name.endswith("_index") else array * np.nan
        changed = found.apply(host, arrays | {name: spoiled}, X, "float64")
        assert not np.array_equal(changed, outputs), name

    write_archive(tmp_path / "map", "map", 2, {"map": found.write()})
    loaded = read_archive(tmp_path / "map", {"map": lambda n: read_map(n.node("map"), 5, None)})
    for copy in (loaded, pickle.loads(pickle.dumps(found))):
        close(copy.place(host)(X), outputs, 0)

    after = Affine(np.random.default_rng(0).normal(size=(found.width, 3)), np.arange(3.0))
    close(found.then(after).place(host)(X), outputs @ after.weights + after.offset, 1e-9)


class Squared(Kernel):
    def _between(self, ops, left, right):
        return (left @ right.T + 1) ** 2


class Tempered(sa.RBF):
    def _between(self, ops, left, right):
        return super()._between(ops, left, right) + 0.5 * super()._between(ops, left, right) ** 2


@pytest.mark.parametrize("kernel", [Squared(), Tempered(0.2)], ids=lambda k: type(k).__name__)
def test_a_subclass_of_a_kernel_never_loads_as_another_kernel(kernel, tmp_path):
    encoder = sa.fit(X, y, s, kernel=kernel, ridge=1e-3)
    encoder.save(tmp_path / "model")
    with pytest.raises(ValueError, match="a kernel of your own"):
        sa.load(tmp_path / "model")
    with pytest.raises(ValueError, match="not the function that this model was fitted with"):
        sa.load(tmp_path / "model", kernel=sa.RBF(0.2))
    close(sa.load(tmp_path / "model", kernel=kernel).transform(X), encoder.transform(X), 0)


def test_the_manuals_recipe_for_a_new_kernel(monkeypatch, tmp_path):
    @dataclass(frozen=True)
    class Exponential(Kernel):
        rate: float = 0.1
        _name = "exponential"

        def _between(self, ops, left, right):
            return ops.xp.exp(self.rate * ops.matmul(left, right.T))

    monkeypatch.setitem(NAMED, "exponential", Exponential)
    for solver in (sa.Exact(), sa.Nystrom(40)):
        encoder = sa.fit(X, y, s, kernel="exponential", solver=solver, lam=0)
        encoder.save(tmp_path / "model")
        close(sa.load(tmp_path / "model").transform(X), encoder.transform(X), 0)


def test_the_base_of_the_kernels_is_no_kernel_itself():
    with pytest.raises(TypeError, match="abstract"):
        Kernel()


@every_solver
def test_out_of_fold_predictions_are_those_of_a_fit_without_the_fold(settings):
    solver = settings.get("solver", "auto")
    if isinstance(solver, sa.Nystrom):  # so that both fits have the same landmarks
        settings = settings | {"solver": (solver := replace(solver, landmarks=X[:40]))}
    if settings == SOLVERS["table"]:
        pytest.skip("the folds share the knots of all the rows")
    ridge = settings["ridge"]
    problem = Problem.read(
        (X, y, s, None, None),
        FeatureSettings.of(settings["kernel"], solver, False, 0),
        ridge=ridge,
        criterion="demographic_parity",
        scale_labels=True,
        backend=settings.get("backend"),
        progress=False,
    )
    solver, task = problem.tuned().solver, replace(problem.task, validate=True)
    with task.work.ops.job():
        regression = solver.regression(task, solver.plan(task)[0])
        found = CrossValidation(regression, problem.schema, True).predictions(ridge, np.arange(150))
    held = regression.fold_numbers() == 2
    assert held.sum() == 30
    without = sa.frontier(X[~held], y[~held], s[~held], **settings | {"ridge": ridge * 150 / 120})
    outputs, known = (without._projection.on_host(X[rows]) for rows in (held, ~held))
    # The outputs H have the identity as their regularised covariance, so H A is the regression.
    T = np.column_stack([np.eye(3)[y], np.eye(2)[s]])[~held]
    close(found[held], outputs @ (known.T @ T / 120) + T.mean(axis=0), 1e-7)


def test_no_function_takes_many_positional_arguments():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in GRAPH)
    functions = [n for tree in trees for n in ast.walk(tree) if isinstance(n, ast.FunctionDef)]
    assert [f.name for f in functions if len(f.args.args) > 7] == []


def test_two_kernel_functions_are_saved_and_loaded_as_a_pair(tmp_path):
    pair = (lambda A, B: (A @ B.T + 1) ** 2), (lambda A, B: (A @ B.T + 2) ** 3)
    Y, path = X[:, :2] ** 2, tmp_path / "model"
    for kernel in (pair, ("linear", pair[1]), (pair[0], RBF)):
        model = sa.cca(X, Y, kernel=kernel, solver=sa.Nystrom(8), ridge=0.1)
        model.save(path)
        loaded = sa.load(path, kernel=kernel)
        close(np.hstack(loaded.transform(X, Y)), np.hstack(model.transform(X, Y)), 0)
        assert (loaded.kernel, loaded.solver) == (model.kernel, model.solver)
    with pytest.raises(ValueError, match="for CCA the same pair"):
        sa.load(path, kernel=pair[::-1])
