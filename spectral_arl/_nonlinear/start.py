"""A fit against a nonlinear adversary: the spectral solution, then its refinement."""

from .._encoder import Encoder
from .._features.kernels import Kernel, Linear
from .._features.partitions import is_distributed
from .._frontier import Request
from .._problem import Problem
from .._solvers.choice import admit_moments, feature_count
from .._solvers.feature_sets import kernel_set, linear_set
from .._solvers.settings import Exact, Nystrom, Solver
from .._workspace import Workspace
from .refine import FEWEST_ROWS, FOLDS, MOST_ROWS, Refinement
from .settings import Nonlinear, refuse_nonlinear


def nonlinear_solver(kernel: Kernel, solver: Solver | None) -> Solver:
    if isinstance(kernel, Linear):
        return solver or Exact()
    if isinstance(solver, Exact):
        raise ValueError(
            'adversary="nonlinear" refines the weights of a finite set of features, which'
            " solver=sa.Exact() does not have. Use sa.Nystrom(), which is exact when every row is"
            " a landmark."
        )
    return solver or Nystrom()


def fit_nonlinear(
    problem: Problem, request: Request, adversary: Nonlinear, work: Workspace
) -> Encoder:
    data, solver, work = problem.data, problem.solver, work.in_float64()
    _admit(problem, request, adversary, work)
    setting = None if isinstance(solver, Exact) else problem.prepare(work)
    spectral = problem.solve(work, setting)._useful_encoder(request)
    with work.ops.job():
        if isinstance(solver, Exact):
            features = linear_set(data.rows, Exact(), problem.standardize)
        else:
            assert setting
            features = kernel_set(setting.space, solver, data, spectral.ridge, problem.seed, work)
        refinement = Refinement(spectral, features, data, problem.seed, work)
        return refinement.run(adversary.strength, may_narrow=request.n_components is None)


def _admit(problem: Problem, request: Request, adversary: Nonlinear, work: Workspace) -> None:
    data, rows = problem.data, len(problem.data.present())
    if (request.name, request.value) != ("lam", 1):
        raise ValueError(
            f'adversary="nonlinear" cannot be used with {request}, which is a trade-off with a'
            " linear adversary. Set its own with adversary=sa.Nonlinear(strength=...)."
        )
    if is_distributed(data):
        refuse_nonlinear(adversary, "a Dask array")
    if rows < FEWEST_ROWS:
        raise ValueError(
            f'adversary="nonlinear" needs at least {FEWEST_ROWS} rows to measure what leaks; got'
            f' {rows}. Use adversary="linear".'
        )
    count = feature_count(problem.solver, len(data), data.rows.width)
    admit_moments(problem.solver, count, data.rows.width, data.label_width, True, FOLDS, work)
    need = 4 * min(rows, MOST_ROWS) * (2 * count + 2000 + 6 * data.label_width)
    job = f'adversary="nonlinear" with {count:,} features'
    work.require(need, job, "Use sa.Nystrom with fewer landmarks, or fewer rows.")
