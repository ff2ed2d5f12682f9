"""What is publicly known of one view, and the map from its columns to its part of a record."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._core import checks
from .._core.errors import InvalidTypeError, InvalidValueError
from .._data.labels import Attribute
from .._data.values import host_array, listing, plain
from .._files.archive import Node, Tree
from .._mapping.kernels import LINEAR, ScaledKernel, as_kernel, read_kernel
from .._mapping.maps import CentredColumns, FourierFeatures, Map
from .._solvers.settings import Exact, RandomFeatures, as_solver

ClassList = tuple[Any, ...]


@dataclass(frozen=True, repr=False)
class View:
    """The columns of X, Y or S, and how they enter a record. All of it is public.

    A number x enters as weight (x - shift) / scale. A column of k classes enters as k indicators,
    each less 1 / k, times weight: a vector of length weight sqrt(1 - 1 / k). With random features,
    the view enters as the features of those values (before the weight), a vector of length weight.

    Take no setting from the private rows: whatever is written here is not protected.

    Parameters
    ----------
    columns : int or list of str
        How many columns an array has, or the names of those of a data frame or dict.
    classes : list or dict, optional
        Every class that can occur: one list for all the columns, or a list for each of some names.
    shift, scale : number, list or dict
        The public centre and unit of the numbers: one for all the numeric columns, one for each
        column in order, or one for each of some names.
    weight : float
        A factor on the view's whole part of a record, which sets its share of the bound.
    kernel : "linear", RBF or Laplacian
        The kernel whose random features enter the record. A nonlinear one needs its gamma.
    solver : "auto" or RandomFeatures
        A nonlinear kernel needs `RandomFeatures`. The noise grows with their number.
    seed : int
        The seed of the random features.

    Examples
    --------
    >>> View(["age", "ward"], classes={"ward": ["a", "b", "c"]}, shift=50, scale=30).width
    4
    >>> View(classes=[False, True], weight=0.5).width
    2
    """

    columns: Any = 1
    _: KW_ONLY
    classes: Any = field(default=None, hash=False)
    shift: Any = 0.0
    scale: Any = 1.0
    weight: float = 1.0
    kernel: Any = "linear"
    solver: Any = "auto"
    seed: int = 0
    _frequencies: Host | None = field(default=None, init=False, compare=False)

    def __post_init__(self) -> None:
        def store(name: str, value: Any) -> None:
            object.__setattr__(self, name, value)

        store("columns", _columns(self.columns))
        store("classes", _classes(self.classes, self._names))
        store("shift", self._for_each_column("shift", self.shift, 0.0, -math.inf))
        store("scale", self._for_each_column("scale", self.scale, 1.0, 0.0))
        store("weight", checks.number("weight", self.weight, open_low=True))
        store("seed", checks.integer("seed", self.seed, 0))
        kernel = as_kernel(self.kernel)
        solver = as_solver(self.solver) or Exact()
        store("kernel", kernel._argument)
        if kernel == LINEAR and isinstance(solver, Exact):
            store("solver", "auto")
        elif not isinstance(solver, RandomFeatures):
            raise InvalidValueError(
                "An exact kernel and Nystrom landmarks are made of records, which a release must"
                " not expose. Pass solver=sa.RandomFeatures(...), with kernel=sa.RBF(gamma=...)."
            )
        elif (
            not (kernel._on_distances and kernel._is_built_in)
            or kernel._needs_gamma
            or kernel._on_steps
        ):
            raise InvalidValueError(
                "Random features need an RBF or Laplacian kernel whose gamma is public, as in"
                f" kernel=sa.RBF(gamma=0.1); got kernel={self.kernel!r}."
            )
        else:
            scaled = ScaledKernel.unscaled(kernel, sum(self._widths))
            features = FourierFeatures.draw(scaled, solver.n_features, self.seed)
            store("_frequencies", features.frequencies)

    def _for_each_column(
        self, name: str, given: Any, default: float, low: float
    ) -> tuple[Any, ...]:
        """Expand the `given` shift or scale to one number, above `low`, for each column.

        A column of classes, or one that a dict does not name, has the `default`.
        """
        lists = self._class_lists
        if self._names and hasattr(given, "keys"):  # a pandas Series has names too
            given = dict(given)
        if isinstance(given, Mapping):
            _check_names(name, given, self._names)
            values = [given.get(column, default) for column in self._names or ()]
        elif np.ndim(given) == 0:
            values = [default if classes else given for classes in lists]
        else:
            values = list(host_array(given, name))
        if len(values) != len(lists):
            raise InvalidValueError(f"{name} has {len(values)} values, for {len(lists)} columns.")
        if any(classes and value != default for classes, value in zip(lists, values, strict=True)):
            raise InvalidValueError(
                f"A column of classes takes no {name}. Leave it out, or at {default:g}."
            )
        return tuple(checks.number(name, value, low, open_low=True) for value in values)

    @property
    def width(self) -> int:
        """How many numbers the view adds to a record."""
        return self._basis.width

    @property
    def _names(self) -> tuple[str, ...] | None:
        """The names of the columns, or None if only their number is known."""
        return None if isinstance(self.columns, int) else tuple(self.columns)

    @property
    def _class_lists(self) -> list[ClassList | None]:
        """The declared classes of each column, with None for a column of numbers."""
        if isinstance(self.classes, dict):
            return [self.classes.get(name) for name in self.columns]
        return [self.classes] * (len(self.columns) if self._names else int(self.columns))

    @property
    def _attributes(self) -> list[Attribute]:
        """The description of each column as an attribute: its name, and any classes."""
        keys = self._names or [None] * len(self._class_lists)
        return [
            Attribute(key or "", key, np.array(classes, object) if classes else None)
            for key, classes in zip(keys, self._class_lists, strict=True)
        ]

    @property
    def _widths(self) -> list[int]:
        """How many numbers encode each column: one, or an indicator for each class."""
        return [attribute.width for attribute in self._attributes]

    @property
    def _basis(self) -> Map:
        """The map that, times `_gain`, turns encoded columns into the view's part of a record."""
        pairs = zip(self._class_lists, self.shift, strict=True)
        shift = np.repeat([1 / len(c) if c else shift for c, shift in pairs], self._widths)
        if self._frequencies is None:
            return CentredColumns(shift)
        scale = 1 / np.repeat(self.scale, self._widths)
        return FourierFeatures(
            ScaledKernel(as_kernel(self.kernel), shift, scale), self._frequencies
        )

    @property
    def _gain(self) -> Host:
        """The factor on each output of `_basis`: the weight, over any scale not yet applied."""
        if self._frequencies is None:
            return np.asarray(self.weight / np.repeat(self.scale, self._widths))
        return np.full(self.width, self.weight)

    def __repr__(self) -> str:
        settings = [repr(self.columns)]
        if self.classes:
            settings.append(f"classes={self.classes!r}")
        for name, values, default in (("shift", self.shift, 0), ("scale", self.scale, 1)):
            if set(values) != {default}:
                settings.append(f"{name}=({listing(values, 12)})")
        if self.weight != 1:
            settings.append(f"weight={self.weight:g}")
        if self._frequencies is not None:
            settings.append(f"kernel={self.kernel!r}, solver={self.solver!r}, seed={self.seed}")
        return f"View({', '.join(settings)})"


def _columns(columns: Any) -> int | tuple[str, ...]:
    """Check the argument `columns`, and return it as a count or a tuple of names."""
    if isinstance(columns, str):
        return (columns,)
    if not hasattr(columns, "__iter__"):
        return checks.integer("columns", columns)
    names = tuple(columns)
    if not names or not all(isinstance(n, str) for n in names) or len(set(names)) < len(names):
        got = f"an array of shape {columns.shape}" if getattr(columns, "ndim", 1) > 1 else names
        raise InvalidValueError(f"columns must be a count, or distinct names; got {got}.")
    return tuple(map(str, names))


def _classes(given: Any, names: tuple[str, ...] | None) -> Any:
    """Check the argument `classes`, and return None, one class list, or a dict of them."""
    if not isinstance(given, Mapping):
        return None if given is None else _class_list(given, "classes")
    _check_names("classes", given, names)
    return {str(key): _class_list(v, f"classes[{key!r}]") for key, v in given.items()} or None


def _class_list(given: Any, name: str) -> ClassList:
    """Check one list of classes, and sort it as text, as a model orders a frame's categories."""
    values = host_array(list(given) if isinstance(given, range | set) else given, name)
    classes = plain(values, name).tolist() if values.ndim == 1 else []
    if len(classes) < 2 or len(set(classes)) < len(classes):
        raise InvalidValueError(f"{name} must list two or more distinct classes; got {given!r}.")
    if values.dtype.kind in "Mm" or not isinstance(classes[0], str | int | float):
        raise InvalidTypeError(f"{name} must be text, numbers or booleans; got {listing(classes)}.")
    return tuple(sorted(classes, key=str))


def _check_names(setting: str, given: Mapping[Any, Any], names: tuple[str, ...] | None) -> None:
    """Refuse a dict, given for `setting`, that has keys other than the view's column `names`."""
    if unknown := [key for key in given if key not in (names or ())]:
        raise InvalidValueError(
            f"{setting} is given for {listing(unknown)}, which the view does not have. Its named"
            f" columns are [{listing(names or (), 20)}]."
        )


def write_view(view: View) -> Tree:
    """The view as the entries of a file.

    The random frequencies are written out, since NumPy's random stream may change between releases.
    """
    frequencies = view._frequencies
    return {
        "columns": view.columns,
        "classes": view.classes,
        "shift": view.shift,
        "scale": view.scale,
        "weight": view.weight,
        "kernel": as_kernel(view.kernel)._write(),
        "seed": view.seed,
        "frequencies": None if frequencies is None else frequencies.tolist(),
    }


def read_view(node: Node) -> View:
    """Rebuild a view from the entries that `write_view` gave, with the stored frequencies."""
    frequencies = None
    if node.has("frequencies"):
        frequencies = np.array(node.get("frequencies", list), float)
    columns = node.raw("columns")
    shift = node.items("shift", float)
    if isinstance(columns, int) and columns != len(shift):
        raise InvalidValueError("the shifts do not match the columns")
    view = View(
        columns,
        classes=node.raw("classes"),
        shift=shift,
        scale=node.items("scale", float),
        weight=node.get("weight", float),
        kernel=read_kernel(node.node("kernel")),
        solver="auto" if frequencies is None else RandomFeatures(2 * frequencies.shape[1]),
        seed=node.get("seed", int),
    )
    if frequencies is not None:
        if frequencies.shape[:-1] != (sum(view._widths),) or not np.isfinite(frequencies).all():
            raise InvalidValueError("the frequencies do not match the columns")
        object.__setattr__(view, "_frequencies", frequencies)
    return view
