"""The pieces that models share, to and from a file. Every key is spelled out: it is the format."""

from contextlib import suppress
from typing import Any

import numpy as np

from spectral_arl_backends import NAMES, Host, Unavailable, adapter_named

from .. import _checks
from .._features.bases import Columns, Sections, Space, Stored, Waves
from .._features.kernels import NAMED, Custom, Kernel, Polynomial, Scaled
from .._features.projection import Projection
from .._input.dataset import Criterion, EqualOpportunity, LabelSchema, as_criterion
from .._input.labels import Attribute
from .._input.rows import Field, Layout
from .._origin import Origin
from .._solvers.settings import Exact, Nystrom, RandomFeatures, Solver
from .._tradeoff.scores import Scores
from .archive import FileError, Node

Tree = dict[str, Any]


def write_kernel(kernel: Kernel) -> Tree:
    tree: Tree = {"name": kernel._name}
    if isinstance(kernel, Scaled):
        tree["gamma"] = kernel.gamma
    if isinstance(kernel, Polynomial):
        tree |= {"degree": kernel.degree, "coef0": kernel.coef0}
    return tree


def read_kernel(node: Node, custom: Custom | None) -> Kernel:
    name = node.get("name", str)
    if name == "custom":
        if custom is None:
            raise FileError(
                "This model was fitted with a kernel function of yours, and a file holds no code."
                " Pass the same function: sa.load(path, kernel=function)."
            )
        return custom
    settings: Tree = {} if name == "linear" else {"gamma": node.get("gamma", float)}
    if name == "polynomial":
        settings |= {"degree": node.get("degree", int), "coef0": node.get("coef0", float)}
    return NAMED[name](**settings)


def write_origin(origin: Origin) -> Tree:
    solver: Tree
    if isinstance(origin.solver, Exact):
        solver = {"name": "exact", "method": origin.solver.method, "tol": origin.solver.tol}
    elif isinstance(origin.solver, Nystrom):
        solver = {"name": "nystrom", "count": origin.solver.landmarks}
    else:
        solver = {"name": "random_features", "count": origin.solver.n_features}
    return {
        "kernel": write_kernel(origin.kernel),
        "solver": solver,
        "ridge": origin.ridge,
        "backend": origin.backend,
        "rows": origin.rows,
        "standardize": origin.standardize,
        "privacy": origin.privacy,
    }


def read_origin(node: Node, custom: Custom | None) -> Origin:
    return Origin(
        read_kernel(node.node("kernel"), custom),
        _read_solver(node.node("solver")),
        node.get("ridge", float),
        node.get("backend", str),
        node.get("rows", int),
        node.get("standardize", bool),
        node.get("privacy", str),
    )


def _read_solver(node: Node) -> Solver:
    name = node.get("name", str)
    if name == "exact":
        return Exact(node.get("method", str), tol=node.get("tol", float))
    kind: Any = {"nystrom": Nystrom, "random_features": RandomFeatures}[name]
    solver: Solver = kind(node.get("count", int))
    return solver


def write_projection(projection: Projection, origin: Origin) -> Tree:
    layout = projection.layout
    fields = layout.fields and [
        {"name": f.name, "categories": f.categories, "length": f.length} for f in layout.fields
    ]
    return {
        "columns": layout.width,
        "fields": fields,
        "basis": _write_basis(projection.basis, origin),
        "weights": projection.weights,
        "offset": projection.offset,
        "dtype": projection.dtype,
    }


def read_projection(node: Node, origin: Origin, custom: Custom | None) -> Projection:
    fields = tuple(map(_read_field, node.nodes("fields"))) if node.has("fields") else None
    layout = Layout(_checks.integer("columns", node.get("columns", int)), fields)
    if fields is not None and sum(field.width for field in fields) != layout.width:
        raise ValueError("the fields do not add up to the columns")
    basis = _read_basis(node.node("basis"), layout.width, origin, custom)
    weights = node.array("weights", basis.width, None)
    dtype = _checks.choice("dtype", node.raw("dtype"), ("float32", "float64"))
    return Projection(basis, weights, node.array("offset", weights.shape[1]), layout, dtype)


def _read_field(node: Node) -> Field:
    categories = node.items("categories", str) if node.has("categories") else None
    if categories is not None and (not categories or list(categories) != sorted(set(categories))):
        raise ValueError("categories are not distinct and sorted")
    return Field(node.get("name", str), categories, node.get("length", int))


def _write_basis(basis: Stored, origin: Origin) -> Tree:
    if isinstance(basis, Columns):
        return {"name": "columns", "shift": basis.shift}
    space = basis.space
    tree = {"kernel": write_kernel(space.kernel), "shift": space.shift, "scale": space.scale}
    if isinstance(basis, Waves):
        return {"name": "waves", **tree, "frequencies": basis.frequencies}
    check = _fingerprint(basis, origin) if isinstance(space.kernel, Custom) else None
    return {"name": "sections", **tree, "anchors": basis.anchors, "check": check}


def _read_basis(node: Node, width: int, origin: Origin, custom: Custom | None) -> Stored:
    name = _checks.choice("name", node.raw("name"), ("columns", "waves", "sections"))
    shift = node.array("shift", width)
    if name == "columns":
        return Columns(shift)
    space = Space(read_kernel(node.node("kernel"), custom), shift, node.array("scale", width))
    if name == "waves":
        return Waves(space, node.array("frequencies", width, None))
    basis = Sections(space, node.array("anchors", None, width))
    if isinstance(space.kernel, Custom):
        saved = node.array("check", None, None)
        try:
            same = np.allclose(_fingerprint(basis, origin), saved, 1e-4, 1e-6 * np.abs(saved).max())
        except Exception as error:
            raise FileError(f"kernel fails on the model's rows: {error!r}") from error
        if not same:
            raise FileError(
                "kernel is not the function that this model was fitted with: it gives other values"
                " on the stored rows. Pass the same function, with the same parameters."
            )
    return basis


def _fingerprint(basis: Sections, origin: Origin) -> Host:
    """The user's kernel on a few rows, in the library that it was written for if that is here."""
    ops = adapter_named("numpy")
    with suppress(Unavailable):
        ops = adapter_named(origin.backend) if origin.backend in NAMES else ops
    with ops.context():
        return ops.to_host(basis.space.matrix(basis.anchors[:8], ops))


def write_label_schema(schema: LabelSchema) -> Tree:
    def attribute(a: Attribute) -> Tree:
        return {"label": a.label, "key": a.key, "classes": a.classes, "knots": a.knots}

    criterion, positive = schema.criterion, None
    if isinstance(criterion, EqualOpportunity):
        positive = np.asarray(schema.target[0].classes).tolist().index(criterion.positive)
        criterion = "equal_opportunity"
    return {
        "target": list(map(attribute, schema.target)),
        "sensitive": list(map(attribute, schema.sensitive)),
        "widths": [int(width) for width in schema.widths],
        "flat_target": schema.flat_target,
        "criterion": criterion,
        "positive": positive,
    }


def read_label_schema(node: Node) -> LabelSchema:
    target, sensitive = (
        tuple(map(_read_attribute, node.nodes(k))) for k in ("target", "sensitive")
    )
    criterion: Criterion = as_criterion(node.get("criterion", str))
    if isinstance(criterion, EqualOpportunity):
        classes = np.asarray(target[0].classes).tolist()
        criterion = EqualOpportunity(positive=classes[node.get("positive", int)])
    widths = node.items("widths", int)
    own, rest = widths[: len(target)], widths[len(target) :]
    if not (own and rest) or own != tuple(a.width for a in target) or len(rest) != len(sensitive):
        raise ValueError("the labels' widths do not match their attributes")
    return LabelSchema(target, sensitive, widths, node.get("flat_target", bool), criterion)


def _read_attribute(node: Node) -> Attribute:
    return Attribute(
        node.get("label", str),
        node.get("key", str) if node.has("key") else None,
        node.array("classes", None, kinds="biufUSMm") if node.has("classes") else None,
        node.array("knots", None) if node.has("knots") else None,
    )


def write_scores(scores: Scores | None) -> Tree | None:
    if scores is None:
        return None
    return {
        "target_mse": scores.target_mse,
        "adversary_mse": scores.adversary_mse,
        "leakage": scores.leakage,
    }


def read_scores(node: Node) -> Scores:
    return Scores(*(node.get(key, float) for key in ("target_mse", "adversary_mse", "leakage")))
