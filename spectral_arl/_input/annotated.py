"""`AnnData` objects: their matrix, and its columns matched to those of a fit by name."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.errors import InvalidValueError
from .._data.values import listing


def is_anndata(X: Any) -> bool:
    return isinstance(X, getattr(sys.modules.get("anndata"), "AnnData", ()))


def var_names(X: Any) -> tuple[str, ...]:
    """The names of the columns of an `AnnData` object. Any other X has none."""
    return tuple(map(str, X.var_names)) if is_anndata(X) else ()


def matrix_of(X: Any, name: str, expected: Sequence[str] = ()) -> Any:
    """The matrix of an `AnnData` object, with the `expected` columns, and any other X as it is.

    A sparse matrix stays sparse. If it is backed by a file, it is loaded.
    """
    order = column_order(var_names(X), expected, name)
    if is_anndata(X):
        X = X.X
        if X is None:
            raise InvalidValueError(
                f"{name} is an AnnData object with no matrix X. Pass one of its layers, or an"
                ' embedding such as .obsm["X_pca"].'
            )
    if type(X).__module__.startswith("anndata.") and hasattr(X, "to_memory"):
        X = X.to_memory()
    if order is None:
        return X
    if type(X).__module__.startswith("h5py."):  # which reads columns only in their own order
        X = np.asarray(X)
    return X[:, order]


def column_order(found: Sequence[str], expected: Sequence[str], name: str) -> list[int] | None:
    """The position among the `found` names of each `expected` one, or None to go by position."""
    if not found or not expected or tuple(found) == tuple(expected):
        return None
    places = {key: j for j, key in enumerate(found)}
    missing = [key for key in expected if key not in places]
    if missing and (_are_positions(found) or _are_positions(expected)):
        return None
    if missing:
        raise InvalidValueError(
            f"{name} lacks {len(missing):,} of the {len(expected):,} columns of the fit:"
            f" {listing(missing)}. Give it those names or, to match the columns by position, pass"
            " its matrix alone."
        )
    if len(places) < len(found) or len(set(expected)) < len(expected):
        raise InvalidValueError(
            f"The columns of {name} are not in the order of the fit, and cannot be matched, as some"
            " names repeat. Call var_names_make_unique() before the fit, or keep its order."
        )
    return [places[key] for key in expected]


def _are_positions(names: Sequence[str]) -> bool:
    """Whether the names are 0, 1, ..., which is what columns get if they are given none."""
    return all(key == str(j) for j, key in enumerate(names))
