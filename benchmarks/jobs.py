"""The things that are timed. Each function sets one up, and returns it as a `Job`."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import spectral_arl as sa

from . import data, floors, optimality

GAMMA = 1 / 16
_FLOOR_BLOCK = 2**28  # numbers that a bare routine gets at once


@dataclass(frozen=True)
class Job:
    """`run` is what is timed, and `data` names the rows that it runs on.

    `probe` turns its result into numbers that other jobs' are compared with. `check` gives the
    result's errors against float64.
    """

    run: Callable[[], object]
    probe: Callable[[object], list] | None = None
    data: str = "generated"
    check: Callable[[object], dict[str, float]] | None = None


def table(source: str, n: int, dtype: str = "float64") -> tuple[np.ndarray, ...]:
    """n rows of "adult" or "reviews" (generated, if absent), "census" or "gaussian:<columns>"."""
    if source.startswith("gaussian"):
        return data.gaussian(n, int(source.partition(":")[2]), dtype)
    if source == "reviews":
        X, y, s = (
            data.embeddings(source) if data.available(source) else data.gaussian(n, 384, dtype)
        )
    elif source == "adult" and data.available(source):
        X, y, s = data.splits(source)[0]
    else:
        X, y, s = data.census_like(n)
    if n > len(X):
        raise ValueError(f'{source} has {len(X):,} rows, not {n:,}. Use source="census".')
    return X[:n].astype(dtype), y[:n], s[:n]


def one_hot(*labels: np.ndarray) -> np.ndarray:
    return np.hstack([v[:, None] == np.unique(v) for v in labels]).astype(float)


def _settings(solver: str, m: int, ridge: float, gamma: float) -> dict:
    if solver in ("linear", "defaults"):
        return {"kernel": "linear", "ridge": ridge} if solver == "linear" else {}
    name, _, method = solver.partition(":")
    sized = {"nystrom": sa.Nystrom, "random": sa.RandomFeatures}
    chosen = sized[name](m, *filter(None, [method])) if name in sized else sa.Exact(solver)
    return {"kernel": sa.RBF(gamma), "ridge": ridge, "solver": chosen}


def _fit_job(source: str, rows: tuple, settings: dict, probe: Callable, check: bool) -> Job:
    """A fit in closed form. With `check`, its result is held to the conditions of the optimum."""
    return Job(
        lambda: sa.fit(*rows, adversary="linear", progress=False, **settings),
        probe,
        data.origin(source),
        (lambda encoder: optimality.errors(encoder, *rows, settings)) if check else None,
    )


def fit(
    solver, n, m=0, ridge=1e-5, dtype="float64", source="adult", gamma=GAMMA, backend="numpy",
    gpu=False, memory=None, ask=True, check=False,
) -> Job:  # fmt: skip
    """X has the type `dtype`, which is also asked of the backend unless `ask` is False."""
    X, y, s = table(source, n, dtype)
    device, asked = "gpu" if gpu else "cpu", dtype if ask else None
    where = sa.Backend(backend, device=device, dtype=asked, memory_limit=memory)
    settings = _settings(solver, m, ridge, gamma) | {"backend": where}

    def first_column(encoder):
        return encoder.transform(X[:2000])[:, 0].tolist()

    return _fit_job(source, (X, y, s), settings, first_column, check)


def scored(
    source, n, solver="auto", m=0, given=False, memory=None, backend="numpy", gpu=False, check=False
) -> Job:
    """A fit to n rows of "fashion", "adult" or "raw adult", whose probe is its test accuracy.

    The solver "mixed" is what "exact" becomes on 20,000 rows of float32, for any number of rows.
    """
    settings = {"lam": 0} | ({"kernel": sa.RBF(0.00733), "ridge": 1e-6} if given else {})
    if source == "fashion":
        train, test = data.fashion() if data.available(source) else data.images_like(n)
    elif not data.available("adult"):
        train, test, settings = data.census_like(n), data.census_like(2000, 1), {}
    elif source == "adult":
        (train, test), settings = data.splits("adult"), {}
    else:
        from .tables import adult

        (train, test), settings = adult(0), {"kernel": "table", "lam": 0}
    settings["solver"] = {
        "auto": "auto",
        "exact": sa.Exact(),
        "mixed": sa.Exact("cg", tol=1.5e-3),
        "nystrom": sa.Nystrom(m or 1),
    }[solver]
    device, dtype = "gpu" if gpu else "cpu", "float32" if solver == "mixed" else None
    settings["backend"] = sa.Backend(backend, device=device, dtype=dtype, memory_limit=memory)

    def accuracy(encoder):
        return [100 * float(np.mean(encoder.predict(test[0]) == test[1]))]

    return _fit_job(source, tuple(values[:n] for values in train), settings, accuracy, check)


def half_kernel(n, d, backend="numpy", gpu=False) -> Job:
    """The bare float32 products in half of a kernel matrix, in large tiles."""
    library, count = floors.routines(backend, gpu), -(-n // (8192 if gpu else 2048))
    block = library.put(np.random.default_rng(0).random((n // count, d), "float32"))
    other = block + 1

    def run():
        for _ in range(count**2 // 2 or 1):
            product = library.product(block, other)
        library.wait(product)

    return Job(run)


def refit(n, source="adult") -> Job:
    """A fit that is given the values which the defaults choose."""
    X, y, s = table(source, n)
    tuned = sa.fit(X, y, s, adversary="linear")
    chosen = {"kernel": tuned.kernel, "ridge": tuned.ridge, "solver": tuned.solver}
    return Job(lambda: sa.fit(X, y, s, adversary="linear", **chosen), data=data.origin(source))


def model(kind, n, d, backend, gpu) -> Job:
    """A certified encoder, an eraser or CCA, with the defaults, on rows in float32."""
    X, y, s = data.gaussian(n, d, "float32")
    where = {"backend": sa.Backend(backend, device="gpu" if gpu else "cpu"), "progress": False}
    return Job(
        {
            "certified": lambda: sa.fit(X, y, s, adversary="any", **where),
            "erase": lambda: sa.erase(X, s, **where).transform(X),
            "nonlinear erase": lambda: sa.erase(
                X, s, adversary="nonlinear", noise=1, **where
            ).transform(X),
            "cca": lambda: sa.cca(X[:, : d // 2], X[:, d // 4 :], **where),
        }[kind]
    )


def classes(n, d, count) -> Job:
    """A linear fit, with the default ridge, to a target of `count` classes."""
    X, _, s = data.gaussian(n, d, "float64")
    rng = np.random.default_rng(1)
    y = rng.integers(0, count, n)
    X += 0.3 * rng.standard_normal((count, d))[y]
    return Job(lambda: sa.fit(X, sa.Classes(y), s, kernel="linear", adversary="linear"))


def sparse(n, d, ridge, library="spectral_arl") -> Job:
    from sklearn.linear_model import Ridge

    X, y, s = data.documents(n, d, 60)
    if library == "spectral_arl":
        return Job(lambda: sa.fit(X, y, s, kernel="linear", ridge=ridge, adversary="linear"))
    return Job(lambda: Ridge(n * ridge).fit(X, one_hot(y, s)))


def curve(solver, n, m=0, ridge=1e-5) -> Job:
    front = sa.frontier(*table("adult", n), **_settings(solver, m, ridge, GAMMA))
    return Job(lambda: front.curve(np.linspace(0, 1, 101)), data=data.origin("adult"))


def transform(n, m, rows) -> Job:
    X, y, s = table("adult", n)
    encoder = sa.fit(X, y, s, adversary="linear", **_settings("nystrom", m, 1e-5, GAMMA))
    return Job(lambda: encoder.transform(X[:rows]), data=data.origin("adult"))


def importing(module) -> Job:
    return Job(lambda: subprocess.run([sys.executable, "-c", f"import {module}"], check=True))


def from_file(suffix, n, d) -> Job:
    """A linear fit by the command line, from its start to the saved model."""
    import pandas as pd

    X, y, s = data.gaussian(n, d, "float64")
    frame, folder = pd.DataFrame(X).add_prefix("x").assign(y=y, s=s), tempfile.TemporaryDirectory()
    getattr(frame, f"to_{suffix}")(f"{folder.name}/table.{suffix}", index=False)
    words = f"fit table.{suffix} --target y --sensitive s --kernel linear -o model.npz".split()
    command = [sys.executable, "-m", "spectral_arl", *words]
    return Job(lambda: subprocess.run(command, check=True, cwd=folder.name, capture_output=True))


def literal(n) -> Job:
    """The paper as printed: a basis of the centred kernel matrix, the n x n B, a pseudo-inverse."""
    from sklearn.metrics.pairwise import rbf_kernel

    X, y, s = table("adult", n)

    def run():
        Y, S = (T - T.mean(axis=0) for T in (one_hot(y), one_hot(s)))
        K = rbf_kernel(X, gamma=GAMMA)
        K = K - K.mean(axis=0) - K.mean(axis=1)[:, None] + K.mean()
        values, vectors = np.linalg.eigh(K)
        keep = values > 1e-10 * values[-1]
        L = vectors[:, keep]
        betas, G = np.linalg.eigh(0.5 * (L.T @ S) @ (S.T @ L) - 0.5 * (L.T @ Y) @ (Y.T @ L))
        return L / values[keep] @ G[:, betas < 1e-10 * betas[0]]

    return Job(run, data=data.origin("adult"))


def kernel_ridge(n, ridge, library="scikit-learn") -> Job:
    X, y, s = table("adult", n)
    if library == "himalaya":
        from himalaya.kernel_ridge import KernelRidge

        model = KernelRidge(n * ridge, "rbf", {"gamma": GAMMA})
    else:
        from sklearn.kernel_ridge import KernelRidge

        model = KernelRidge(n * ridge, kernel="rbf", gamma=GAMMA)
    return Job(lambda: model.fit(X, one_hot(y, s)), data=data.origin("adult"))


def nystroem_ridge(n, m) -> Job:
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline

    X, y, s = table("adult", n)
    model = make_pipeline(Nystroem(gamma=GAMMA, n_components=m, random_state=0), Ridge(n * 1e-5))
    return Job(lambda: model.fit(X, one_hot(y, s)), data=data.origin("adult"))


def erase(n, d, library="spectral_arl") -> Job:
    X, _, s = data.gaussian(n, d, "float32")
    if library == "spectral_arl":
        return Job(lambda: sa.erase(X, s))
    import torch
    from concept_erasure import LeaceEraser

    x, z = torch.from_numpy(X), torch.from_numpy(one_hot(s)).float()
    return Job(lambda: LeaceEraser.fit(x, z))


def erased(n, d, library="spectral_arl") -> Job:
    """Apply an eraser to the rows that it was fitted on."""
    eraser, X = erase(n, d, library).run(), data.gaussian(n, d, "float32")[0]
    if library == "spectral_arl":
        return Job(lambda: eraser.transform(X))
    import torch

    return Job(lambda: eraser(torch.from_numpy(X)))


def layer(n, d, calls, library="spectral_arl") -> Job:
    """Call an eraser inside PyTorch, on a batch of `n` rows."""
    import torch

    eraser, x = erase(30 * d, d, library).run(), torch.randn(n, d)
    function = eraser.to_torch() if library == "spectral_arl" else eraser

    def run():
        for _ in range(calls):
            function(x)

    return Job(run)


def batches(n, d, size, library="spectral_arl") -> Job:
    """Fit an eraser from batches of `size` rows."""
    X, _, s = data.gaussian(n, d, "float32")
    spans = [slice(start, start + size) for start in range(0, n, size)]

    def ours():
        moments = sa.Moments()
        for span in spans:
            moments.update(X[span], S=s[span])
        return moments.eraser()

    if library == "spectral_arl":
        return Job(ours)
    import torch
    from concept_erasure import LeaceFitter

    x, z = torch.from_numpy(X), torch.from_numpy(one_hot(s)).float()

    def theirs():
        fitter = LeaceFitter(d, 2)
        for span in spans:
            fitter.update(x[span], z[span])
        return fitter.eraser

    return Job(theirs)


def cca(n, d, library="spectral_arl") -> Job:
    X = data.gaussian(n, 2 * d, "float64")[0]
    X, Y = X[:, :d].copy(), X[:, :d] * np.linspace(0, 1, d) + X[:, d:]
    if library == "spectral_arl":
        return Job(lambda: sa.cca(X, Y, n_components=10))
    from cca_zoo.linear import CCA

    return Job(lambda: CCA(10).fit([X, Y]))


def gram(n, d) -> Job:
    X = data.gaussian(n, d, "float32")[0]
    return Job(lambda: X.T @ X)


def gram_and_cholesky(n, d) -> Job:
    """Bare syrk and Cholesky, both in float32."""
    library, X = floors.routines("numpy", False), data.gaussian(n, d, "float32")[0]
    return Job(lambda: library.cholesky(library.syrk(X).T))


def factorise(routine, n, backend="numpy", gpu=False) -> Job:
    """Bare "cholesky" or "eigh". The matrix stays positive definite if it is factored in place."""
    library, block = floors.routines(backend, gpu), np.random.default_rng(0).random((n, 256))
    if gpu:  # where it is built, and is never overwritten
        block = library.put(block / n)
        matrix = block @ block.T + library.eye(n)
        return Job(lambda: library.wait(getattr(library, routine)(matrix)))
    matrix = np.tile(block, (1, -(-n // 256)))[:, :n] / n**2
    for i in range(0, n, 1024):
        matrix[i : i + 1024, i:] = matrix[i:, i : i + 1024].T.copy()
    np.fill_diagonal(matrix, np.linspace(1, 2, n))
    matrix = library.put(matrix)
    return Job(lambda: library.wait(getattr(library, routine)(matrix)))


def syrk(n, m, dtype="float64", solve=False, backend="numpy", gpu=False) -> Job:
    """Bare syrk on n x m numbers (in blocks, if many), after a triangular solve if `solve`."""
    library, blocks = floors.routines(backend, gpu), -(-n * m // _FLOOR_BLOCK)
    block = library.put(np.random.default_rng(0).random((n // blocks, m), dtype))
    factor = library.put(np.eye(m, dtype=dtype))

    def run():
        for _ in range(blocks):
            if solve:
                library.trsm(factor, block)
            library.wait(library.syrk(block))

    return Job(run)
