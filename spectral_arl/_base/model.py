"""What all fitted models share: the record of how they were made, `save` and `load`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from typing import Any, ClassVar

from .._core.advice import setting
from .._core.checks import Immutable
from .._core.errors import InvalidValueError
from .._core.workspace import Workspace
from .._files.archive import VERSION, Node, Tree, read_archive, write_archive
from .._mapping.kernels import LINEAR, Kernel, as_kernel
from .._mapping.layers import layer
from .._mapping.projection import Projection
from .._moments.covariances import Covariances
from .._solvers.base import Solution
from .._solvers.settings import Exact, FeatureSettings, SolverSettings, read_solver
from .fingerprint import Fingerprint
from .upgrade import upgraded


@dataclass(frozen=True, kw_only=True)
class Origin:
    """The record of how a model was fitted, which its repr shows and its file keeps.

    `rows` counts the training rows, and is 0 where only covariances were given. `copies` counts the
    rows that a certified fit left out, as copies of others. `privacy` is the guarantee of a private
    release. `fingerprint` lets an audit notice that it was given the training rows.
    """

    solver: SolverSettings
    backend: str
    ridge: float = 0.0
    rows: int = 0
    standardize: bool = False
    mixed_precision: bool = False
    more_would_help: bool = False  # whether solver="auto" stopped while landmarks still paid
    float64_slowdown: int = 0  # the time of float64 over that of float32, as measured on a GPU
    privacy: str = ""
    fingerprint: Fingerprint | None = None
    copies: int = 0

    @classmethod
    def of(cls, settings: FeatureSettings, work: Workspace) -> "Origin":
        """The record of a fit that is about to run with these `settings`, in `work`."""
        solver = settings.solver or Exact()
        slowdown = work.ops.float64_slowdown if work.gpu and settings.kernel != LINEAR else 0
        return cls(
            solver=solver,
            backend=work.ops.name,
            standardize=settings.standardize,
            float64_slowdown=slowdown,
        )

    def completed(self, moments: Covariances, ridge: float, method: str, features: int) -> "Origin":
        """A copy with what the fit settled: its ridge, rows, method and number of features.

        The backend becomes all those that summed the `moments`, since Dask workers can differ.
        """
        backend = "+".join(sorted(moments.ran_on)) or self.backend
        solver = self.solver._as_run(method, features)
        return replace(self, solver=solver, backend=backend, ridge=ridge, rows=moments.count)

    def solved_by(self, solution: Solution, ridge: float, mixed: bool) -> "Origin":
        """A copy that is `completed` from a solver's `solution`, in `mixed` precision or not."""
        found = self.completed(solution.labels, ridge, solution.method, solution.feature_count)
        return replace(found, mixed_precision=mixed)

    @property
    def where(self) -> str:
        """What the training scores were measured on, for a repr."""
        if self.privacy:
            return "the noisy released moments"
        return f"the {self.rows:,} training rows" if self.rows else "the given covariances"

    def describe(self, kernel: object, solver: object, ridge: Any = None) -> str:
        """The settings of the fit, as a repr lists them. CCA may pass a pair as `ridge`."""
        if isinstance(ridge, tuple):
            ridges = "({:.3g}, {:.3g})".format(*ridge)
        else:
            ridges = f"{self.ridge:.3g}"
        kernel_name = getattr(kernel, "__name__", None) or repr(kernel)
        text = f"kernel={kernel_name}, solver={solver!r}, ridge={ridges}, backend={self.backend!r}"
        if self.standardize:
            text += ", standardize=True"
        return text

    def footnotes(self, *projections: Projection, stored_rows: int = 0) -> str:
        """The notes that end a model's repr, each on a new line, on its fit and its columns."""
        text = ""
        if stored_rows:
            text += f"\n  It stores {stored_rows:,} rows of the data."
        if self.copies:
            text += f"\n  {self.copies:,} rows were copies of others, and were not counted."
        if self.mixed_precision:
            text += "\n  It was fitted in mixed precision: the kernel in float32, sums in float64."
        if self.float64_slowdown:
            text += f"\n  On its card, float64 took {self.float64_slowdown} times float32's time."
        text += "".join(projection.layout.footnotes() for projection in projections)
        if self.more_would_help:
            text += (
                "\n  More landmarks would have helped, but cost more than is spent unasked: set "
                + setting("landmarks", python="solver=sa.Nystrom(m, means=True)")
                + "."
            )
        if self.privacy:
            text += f"\n  Privacy: {self.privacy}"
        return text

    def write(self) -> Tree:
        fingerprint = self.fingerprint and vars(self.fingerprint)
        return vars(self) | {"solver": self.solver._write(), "fingerprint": fingerprint}

    @classmethod
    def read(cls, node: Node) -> "Origin":
        types = {
            "backend": str,
            "ridge": float,
            "rows": int,
            "standardize": bool,
            "privacy": str,
            "mixed_precision": bool,
            "more_would_help": bool,
            "float64_slowdown": int,
            "copies": int,
        }
        values: Tree = {key: node.get(key, kind) for key, kind in types.items()}
        values["fingerprint"] = node.optional("fingerprint", Fingerprint.read)
        return cls(solver=read_solver(node.node("solver")), **values)


class Fitted(Immutable):
    """The base of everything that a fit returns: an immutable object with an `Origin`."""

    _origin: Origin

    @property
    def backend(self) -> str:
        """The name of the array library that really ran."""
        return self._origin.backend

    @property
    def ridge(self) -> float:
        """The ridge, as it was given or chosen."""
        return self._origin.ridge


class FittedOnX(Fitted):
    """The base of results that have one kernel and one solver, for the rows of X."""

    _projection: Projection

    @property
    def kernel(self) -> Any:
        """The kernel, with the gamma that was used."""
        return self._projection.map.kernel._argument

    @property
    def solver(self) -> SolverSettings:
        """The solver that ran, with its method or its number of landmarks."""
        return self._origin.solver


class Model(Fitted, ABC):
    """The base of results that can be saved. A subclass's `_kind` names it in files."""

    _kind: ClassVar[str]
    _kinds: ClassVar[dict[str, type["Model"]]] = {}

    def __init_subclass__(cls) -> None:
        if hasattr(cls, "_kind"):
            Model._kinds.setdefault(cls._kind, cls)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to an .npz file for `load`. A failure leaves any old file as it was.

        Parameters
        ----------
        path : str or path
            The file's exact name. A file of a private site or round is never replaced.

        Returns
        -------
        None
        """
        write_archive(path, *self._archive())

    def _archive(self) -> tuple[str, int, Tree]:
        """The kind, the format version and the content of the model's file."""
        return self._kind, VERSION, {"origin": self._origin.write(), **self._write()}

    @abstractmethod
    def _write(self) -> Tree:
        """The model's entries for its file, apart from the origin, which `save` adds."""

    @classmethod
    @abstractmethod
    def _read(cls, node: Node, origin: Origin, kernels: Sequence[Kernel | None]) -> "Model":
        """Rebuild a model from the entries that `_write` gave.

        `kernels` are the kernel functions that the user passed to `load`, for X and for a second
        view.
        """


class ModelOfX(Model):
    """The base of models that transform X by one map, which can become a layer of a network."""

    _projection: Projection

    @property
    def feature_names(self) -> list[str]:
        """The name of each feature of X. A text column has one for each category."""
        return self._projection.layout.names

    def to_torch(self) -> Any:
        """Return `transform` as a `torch.nn.Module`, to train through, compile or export.

        It maps tensors with the columns `feature_names`, and holds copies of the arrays as buffers.
        It never waits for the device, and a NaN passes through.

        Returns
        -------
        torch.nn.Module
            On the CPU until it is moved. It returns the float type that it is given, but computes
            in float32 or wider, even after ``half()`` or under autocast.
        """
        return self._layer("torch")

    def to_jax(self) -> Any:
        """Return `transform` as a callable pytree, for `jit`, `vmap`, `grad` and `jax.export`.

        Returns
        -------
        callable pytree
            It maps arrays with the columns `feature_names`. Its leaves are the dict `arrays`.
        """
        return self._layer("jax")

    def _layer(self, library: str) -> Any:
        return layer(library, self._projection, type(self).__name__.lower())


def load(path: str | PathLike[str], *, kernel: Any = None) -> Any:
    """Read a model that `save` wrote, in this release or any earlier one.

    No code in the file is run. The model transforms arrays of any backend, wherever it was fitted.

    Parameters
    ----------
    path : str or path
        The model's .npz file.
    kernel : function or pair of them, optional
        Only for a model that was fitted with a kernel of your own: the same `kernel` argument.

    Returns
    -------
    Encoder, Eraser or CCA
        Whichever was saved.

    Raises
    ------
    ValueError
        If the file is damaged, is not a model, or has a later format.
    """
    kernels = [None if k is None else as_kernel(k) for k in as_pair("kernel", kernel)]

    def read(kind: type[Model], node: Node) -> Model:
        node = upgraded(node)
        return kind._read(node, Origin.read(node.node("origin")), kernels)

    return read_archive(path, {name: partial(read, kind) for name, kind in Model._kinds.items()})


def as_pair(name: str, value: Any) -> tuple[Any, Any]:
    """The values of the argument `name` for X and for Y, from a pair or one value for both."""
    pair = tuple(value) if isinstance(value, tuple | list) else (value, value)
    if len(pair) != 2:
        raise InvalidValueError(f"{name} must be one value, or a pair for X and Y; got {value!r}.")
    return pair[0], pair[1]
