"""Saving and loading models."""

from collections.abc import Callable
from functools import partial
from os import PathLike
from typing import Any

from .._cca.model import CCA
from .._encoder import Encoder, Predictor
from .._erase import Eraser
from .._features.kernels import Custom
from .._features.projection import Residual
from . import parts
from .archive import Node, read_archive, write_archive


def save(model: Any, path: str | PathLike[str]) -> None:
    kind, write, _ = _KINDS[type(model)]
    write_archive(path, kind, {"origin": parts.write_origin(model._origin), **write(model)})


def load(path: str | PathLike[str], *, kernel: Callable[[Any, Any], Any] | None = None) -> Any:
    """The `Encoder`, `Eraser` or `CCA` that was saved at `path`.

    No code in the file is run. The model transforms arrays of any backend, wherever it was fitted.

    Parameters
    ----------
    path : path
    kernel : function, optional
        Only for a model fitted with your own kernel function: that same function.

    Raises
    ------
    ValueError
        If the file is damaged, is not a model, or has a later format.
    """
    if kernel is not None and not callable(kernel):
        raise TypeError(f"kernel must be the function that the fit was given; got {kernel!r}.")
    custom = Custom(kernel) if kernel else None
    return read_archive(path, {kind: partial(read, custom) for kind, _, read in _KINDS.values()})


def _write_encoder(model: Encoder) -> parts.Tree:
    return {
        "projection": parts.write_projection(model._projection, model._origin),
        "labels": parts.write_label_schema(model._schema),
        "units": model._units,
        "lam": model.lam,
        "eigenvalues": model.eigenvalues,
        "train": parts.write_scores(model.train),
        "validation": parts.write_scores(model.validation),
        "coefficients": model._predictor.coefficients,
        "target_mean": model._predictor.mean,
        "strength": model._strength,
    }


def _read_encoder(custom: Custom | None, node: Node) -> Encoder:
    origin = parts.read_origin(node.node("origin"), custom)
    projection = parts.read_projection(node.node("projection"), origin, custom)
    schema = parts.read_label_schema(node.node("labels"))
    r, p = projection.width, schema.target_width
    return Encoder(
        node.get("lam", float),
        node.array("eigenvalues", r),
        parts.read_scores(node.node("train")),
        parts.read_scores(node.node("validation")) if node.has("validation") else None,
        projection,
        Predictor(node.array("coefficients", r, p), node.array("target_mean", p)),
        schema,
        node.array("units", len(schema.widths)),
        origin,
        node.get("strength", float) if node.has("strength") else None,
    )


def _write_eraser(model: Eraser) -> parts.Tree:
    projection = parts.write_projection(model._projection, model._origin)
    arrays = {key: getattr(model._projection, key) for key in ("loadings", "kept", "fill")}
    return {"projection": projection, **arrays}


def _read_eraser(custom: Custom | None, node: Node) -> Eraser:
    origin = parts.read_origin(node.node("origin"), custom)
    p = parts.read_projection(node.node("projection"), origin, custom)
    loadings = node.array("loadings", p.width, p.layout.width)
    rest = loadings, node.array("kept", p.layout.width), node.array("fill", p.layout.width)
    return Eraser(Residual(p.basis, p.weights, p.offset, p.layout, p.dtype, *rest), origin)


def _write_cca(model: CCA) -> parts.Tree:
    return {
        "correlations": model.correlations,
        "x": parts.write_projection(model._x, model._origin),
        "y": parts.write_projection(model._y, model._origin),
        "x_loadings": model._x_loadings,
        "y_loadings": model._y_loadings,
    }


def _read_cca(custom: Custom | None, node: Node) -> CCA:
    origin = parts.read_origin(node.node("origin"), custom)
    x, y = (parts.read_projection(node.node(view), origin, custom) for view in "xy")
    if x.width != y.width:
        raise ValueError("the views have different numbers of components")
    x_loadings = node.array("x_loadings", x.basis.width, x.width)
    y_loadings = node.array("y_loadings", y.basis.width, x.width)
    return CCA(node.array("correlations", x.width), x, y, x_loadings, y_loadings, origin)


_KINDS: dict[type, tuple[str, Callable[[Any], parts.Tree], Callable[..., Any]]] = {
    Encoder: ("encoder", _write_encoder, _read_encoder),
    Eraser: ("eraser", _write_eraser, _read_eraser),
    CCA: ("cca", _write_cca, _read_cca),
}
