"""For a private round: read its schema from a TOML file, and a site's views from a table."""

import tomllib
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from spectral_arl_backends import Host

from .._core import checks
from .._core.errors import InvalidValueError, all_or_faults
from .._data.labels import Attribute
from .._data.values import listing
from .._mapping.kernels import RBF, Laplacian
from .._solvers.settings import RandomFeatures
from .._tables.labels import label_numbers, label_texts
from ..privacy import Schema, View
from ..privacy._errors import naming

if TYPE_CHECKING:
    from .._tables.sources.table import Table

_SCHEMA_KEYS = ("X", "Y", "S", "adjacency", "rows_per_person")
_VIEW_KEYS = ("columns", "classes", "shift", "scale", "weight", "seed")
_FEATURE_KEYS = ("kernel", "gamma", "random_features")
_REMOVE_ROWS = "Fill it in, or remove such rows."
_KERNELS = {"rbf": RBF, "laplacian": Laplacian}


def read_schema(path: Path) -> Schema:
    """Read a schema from a TOML file that has the sections [X], [Y] and perhaps [S]."""
    with naming(str(path), tomllib.TOMLDecodeError, UnicodeError):
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        _check_keys(settings, _SCHEMA_KEYS, ("X", "Y"))
        for name in "XYS":
            if name in settings:
                with naming(f"[{name}]"):
                    settings[name] = _view(settings[name])
        return Schema(**settings)


def _view(settings: Any) -> View:
    """Make a view from the `settings` of one section of the TOML file."""
    if not isinstance(settings, dict):
        raise InvalidValueError('It must be a section, with columns = ["name", ...] in it.')
    nonlinear = any(key in settings for key in _FEATURE_KEYS)
    needed = ("columns", *_FEATURE_KEYS) if nonlinear else ("columns",)
    _check_keys(settings, _VIEW_KEYS + _FEATURE_KEYS, needed)
    if nonlinear:
        kernel = _KERNELS[checks.choice("kernel", settings["kernel"], _KERNELS)]
        settings["kernel"] = kernel(settings.pop("gamma"))
        settings["solver"] = RandomFeatures(settings.pop("random_features"))
    view = View(**settings)
    _required_names(view)
    return view


def _check_keys(settings: dict[str, Any], known: tuple[str, ...], needed: tuple[str, ...]) -> None:
    """Refuse `settings` that have a key that is not `known`, or lack one that is `needed`."""
    if unknown := [key for key in settings if key not in known]:
        raise InvalidValueError(
            f"There is no setting {listing(unknown)}. Use {listing(known, 20)}."
        )
    if missing := [key for key in needed if key not in settings]:
        raise InvalidValueError(f"It lacks {listing(missing)}. Add that.")


def _required_names(view: View) -> tuple[str, ...]:
    """The names of a view's columns. A view that has only their number is refused."""
    if view._names is None:
        raise InvalidValueError(
            "The schema gives a number of columns, but a table's columns are found by name. List"
            " the names, or contribute from Python."
        )
    return view._names


def views_from(table: "Table", schema: Schema) -> tuple[dict[str, Host], ...]:
    """Read from `table` a dict of columns for each view of the schema. No other is read."""

    def column(attribute: Attribute) -> Host:
        name, classes = str(attribute.key), attribute.classes
        if classes is None or not isinstance(classes[0], str):
            # Classes are matched by value, so 1.0 is True.
            return label_numbers(table.column(name), _REMOVE_ROWS)
        cells = label_texts(table.column(name, "categories"), classes.tolist(), _REMOVE_ROWS)
        return cells.rows_of(np.array(cells.texts, str), "")

    def columns(view: View) -> dict[str, Host]:
        names = _required_names(view)
        jobs = (partial(column, attribute) for attribute in view._attributes)
        return dict(zip(names, all_or_faults(jobs), strict=True))

    return tuple(all_or_faults(partial(columns, view) for view in schema._views.values()))
