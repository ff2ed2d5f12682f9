"""What every fitted object knows of its own making."""

from dataclasses import dataclass, field
from os import PathLike
from typing import Any

from spectral_arl_backends import Adapter

from ._features.covariances import Covariances
from ._features.kernels import Kernel, KernelArgument, as_argument
from ._solvers.settings import Solver
from ._workspace import Workspace


@dataclass(frozen=True)
class Origin:
    """How a model was made.

    `rows` is 0 where only covariances were given. `privacy` is the guarantee of a private release.
    `runner` is the GPU that ran the fit, for as long as this process lives.
    """

    kernel: Kernel
    solver: Solver
    ridge: float
    backend: str
    rows: int
    standardize: bool = False
    privacy: str = ""
    runner: Adapter | None = field(default=None, compare=False)

    @classmethod
    def of(
        cls,
        kernel: Kernel,
        solver: Solver,
        ridge: float,
        moments: Covariances,
        standardize: bool,
        work: Workspace,
    ) -> "Origin":
        backend = "+".join(sorted(moments.ran_on)) or work.ops.name  # workers can differ
        runner = work.ops if work.ops.on_gpu else None
        return cls(kernel, solver, ridge, backend, moments.count, standardize, "", runner)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"runner": None}

    @property
    def where(self) -> str:
        if self.privacy:
            return "the noisy released moments"
        return f"the {self.rows:,} training rows" if self.rows else "the given covariances"

    def describe(self, kernel: object, solver: object) -> str:
        """The settings, for a repr."""
        return (
            f"kernel={getattr(kernel, '__name__', None) or repr(kernel)}, solver={solver!r},"
            f" ridge={self.ridge:.3g}, backend={self.backend!r}"
        ) + ", standardize=True" * self.standardize

    def footnotes(self, stored_rows: int = 0) -> str:
        """The last lines of a repr."""
        stored = f"\n  It stores {stored_rows:,} rows of the data." if stored_rows else ""
        return stored + (f"\n  Privacy: {self.privacy}" if self.privacy else "")


class Made:
    _origin: Origin

    @property
    def backend(self) -> str:
        """The name of the library that really ran."""
        return self._origin.backend


class Fitted(Made):
    @property
    def kernel(self) -> KernelArgument:
        """The kernel, with the gamma that was used."""
        return as_argument(self._origin.kernel)

    @property
    def solver(self) -> Solver:
        """The solver that ran, with its method or its number of landmarks."""
        return self._origin.solver

    @property
    def ridge(self) -> float:
        return self._origin.ridge


class Saved:
    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to `path`, atomically, as an .npz file for `load`."""
        from ._files.models import save  # which imports every kind of model

        save(self, path)
