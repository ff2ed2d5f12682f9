"""Model files of earlier formats, rewritten in memory as the current one."""

from collections import Counter
from functools import partial
from typing import Any

from .._core.errors import warn
from .._data.values import listing
from .._files.archive import Node, Tree
from .._tables.text.spelling import MISSING_LABELS, missing_labels, shorter_intervals


def upgraded(node: Node) -> Node:
    version = node.raw("version")
    if version == 1:
        node = node.rewritten(partial(_from_version_1, node))
    if version <= 2:
        node = node.rewritten(_from_version_2)
    if version <= 3:
        node = node.rewritten(_from_version_3)
    if version <= 4:
        for step in _FROM_VERSION_4:
            node = node.rewritten(step)
    return node


def _without_findings(tree: Tree) -> Tree:
    """Up to version 4, no encoder was probed as it was fitted."""
    return tree | {"findings": None}


def _with_vector_target(tree: Tree) -> Tree:
    """Up to version 4, the command line's model of one target predicted a matrix of one column."""
    from_command = tree["kind"] == "encoder" and tree["origin"]["fingerprint"]
    if from_command and len(tree["labels"]["target"]) == 1:
        return tree | {"labels": tree["labels"] | {"flat_target": True}}
    return tree


def _with_uncovered_combinations(tree: Tree) -> Tree:
    """Up to version 4, a certificate of several attributes had no bound for their combinations."""
    if not tree.get("certificate"):
        return tree
    combinations = None
    if len(tree["labels"]["sensitive"]) > 1:
        reason = "an older release made this certificate. Certify the model again, on fresh rows"
        combinations = {"advantage": None, "reason": reason}
    return tree | {"certificate": tree["certificate"] | {"combinations": combinations}}


def _without_large_groups(tree: Tree) -> Tree:
    """Up to version 4, a certificate had no bound for its large groups alone."""
    if not tree.get("certificate"):
        return tree
    return tree | {"certificate": tree["certificate"] | {"large_groups": None}}


def _with_rows_as_landmarks(tree: Tree) -> Tree:
    """Up to version 4, no landmark was a mean of rows."""

    def marked(value: Any) -> Any:
        if isinstance(value, list):
            return [marked(item) for item in value]
        if not isinstance(value, dict):
            return value
        if value.get("kind") == "kernel":
            return value | {"are_rows": True}
        if value.get("name") == "nystrom":
            return value | {"means": False}
        return {key: marked(item) for key, item in value.items()}

    return {key: marked(value) for key, value in tree.items()}


def _without_copies(tree: Tree) -> Tree:
    """Up to version 4, no fit left out the copies of a row, and no fingerprint counted pairs."""
    if fingerprint := tree["origin"]["fingerprint"]:
        fingerprint = fingerprint | {"pairs": fingerprint["rows"]}  # which bounds nothing
    return tree | {"origin": tree["origin"] | {"copies": 0, "fingerprint": fingerprint}}


def _with_kinds_of_field(tree: Tree) -> Tree:
    """Up to version 4, all fields had one form, and their age decided how they read new rows."""

    def upgraded(fields: list[Tree]) -> list[Tree]:
        counts = Counter(field["name"] for field in fields)
        if repeated := listing(name for name, count in counts.items() if count > 1):
            warn(
                f"This model has several features named {repeated}, and was fitted on only one of"
                " each. It gives the results that it always did. Fit it again to use them all."
            )
        return [_field_with_kind(field) for field in fields]

    return tree | {
        key: tree[key] | {"fields": upgraded(tree[key]["fields"])}
        for key in ("projection", "x", "y")
        if key in tree and tree[key]["fields"]
    }


def _field_with_kind(old: Tree) -> Tree:
    """The share of gaps was not kept. One of 1 lets a column that had any be wholly empty."""
    field = old | {"gap_share": 1.0 if old["indicator"] else 0.0, "missing": old["missing"] or []}
    if (categories := old["categories"]) is None:
        kind = "vector" if old["length"] else "number"
        return field | {"kind": "time" if old["time"] else kind, "stored_units": not old["usual"]}
    # Before version 4, and in sums, a frame's text was matched exactly, and NA was always a mark.
    exact = old["missing"] is None
    marks = MISSING_LABELS if exact else MISSING_LABELS - {"na"}
    gaps = [text for text in categories if text.lower() in marks and not old["indicator"]]
    return field | {
        "kind": "category",
        "exact": exact,
        "na_is_gap": exact or "na" in missing_labels(categories),
        "gap_category": gaps[0] if gaps else None,
        "gap_share": 1.0 if gaps else field["gap_share"],
        "unused": shorter_intervals(categories),  # version 3 spelled them two ways, beside a gap
    }


def _with_caveat(tree: Tree) -> Tree:
    """Up to version 3, the held-out rows shaped a table's categories and gaps."""
    if tree["kind"] != "encoder":
        return tree
    fields, caveat = tree["projection"]["fields"] or [], None
    if (
        tree["certificate"]
        and not tree["explained"]
        and any(f["categories"] or f["indicator"] or f["time"] for f in fields)
    ):
        caveat = (
            "This certificate may be false: an older release let the held-out rows shape the"
            " table's categories and gaps. Certify it on fresh rows, or fit again."
        )
    return tree | {"caveat": caveat}


def _with_eraser_fields(tree: Tree) -> Tree:
    """Up to version 4, an eraser found no clusters, and `adapt` took the likeliest mix at any risk.

    Before version 4, its probes were weaker, and it did not know what luck gives them.
    """
    if tree["kind"] != "eraser":
        return tree
    caveat = "That is from an older release's weaker probes, and may be far too low."
    if tree["lucky_auc"] is not None:
        caveat = f"Chance gives 0.5, and by luck up to {tree['lucky_auc']:.2f}."
    given = tree["given"] and tree["given"] | {"first": None, "clusters": 0, "is_guarded": False}
    return tree | {"caveat": caveat, "given": given}


_FROM_VERSION_4 = (
    _with_caveat,
    _with_kinds_of_field,
    _without_copies,
    _with_eraser_fields,
    _with_vector_target,
    _without_findings,
    _with_uncovered_combinations,
    _without_large_groups,
    _with_rows_as_landmarks,
)


def _with_field_keys(tree: Tree, keys: Tree) -> Tree:
    return tree | {
        key: tree[key] | {"fields": [field | keys for field in tree[key]["fields"]]}
        for key in ("projection", "x", "y")
        if key in tree and tree[key]["fields"]
    }


def _from_version_3(tree: Tree) -> Tree:
    """Version 3 did not say what protection cost, what luck gives, or how a solver was chosen.

    Nor did it read numbers or gaps from a frame's text.
    """
    plain = {"notation": {"decimal": "", "unit": "", "words": []}, "missing": None}
    tree = _with_field_keys(tree, plain)
    origin = tree["origin"] | {"more_would_help": False, "float64_slowdown": 0}
    if certificate := tree.get("certificate"):  # nor did it bound each group
        tree = tree | {"certificate": certificate | {"by_group": [], "shares": []}}
    tree = tree | {"given": None}
    return tree | {"explained": None, "accuracy": None, "lucky_auc": None, "origin": origin}


def _from_version_2(tree: Tree) -> Tree:
    """Version 2 had no mixed precision, no method for Nystrom, and no gaps or dates in a frame.

    Its erasers were all linear, and its CCA had one given ridge.
    """
    plain = {"indicator": False, "time": False, "date_order": "", "usual": None}
    tree = _with_field_keys(tree, plain)
    origin = tree["origin"] | {"mixed_precision": False}
    origin["solver"] = {"method": "auto"} | origin["solver"]
    if tree["kind"] == "cca":
        solver = {"method": "auto"} | tree["y_solver"]
        tree |= {"y_solver": solver, "y_ridge": None, "held_out_correlations": None}
    if tree["kind"] == "eraser":
        tree |= {"precision": "float64", "keeps_target": False, "noise": 0.0}
        tree |= {"held_out_auc": None, "probed_rows": 0}
    return tree | {"origin": origin}


def _from_version_1(node: Node, tree: Tree) -> Tree:
    """Version 1 had one fixed form of map, basis(x) weights + offset, in place of a chain."""
    backend = tree["origin"]["backend"]
    tree = tree | {
        key: _projection(tree[key], backend) for key in ("projection", "x", "y") if key in tree
    }
    tree["origin"] = tree["origin"] | {"fingerprint": None}
    if tree["kind"] == "encoder":
        labels = tree["labels"] | {"units": tree["units"]}
        for side in ("target", "sensitive"):
            labels[side] = [
                attribute | {"edges": None, "parts": None} for attribute in labels[side]
            ]
        adversary = None if tree["strength"] is None else {"strength": tree["strength"]}
        return tree | {
            "labels": labels,
            "adversary": adversary,
            "certificate": None,
            "logits": None,
        }
    if tree["kind"] == "eraser":
        residual = {key: tree[key] for key in ("loadings", "kept", "fill")}
        residual |= {"kind": "residual", "scores": tree["projection"]["map"]}
        return tree | {"projection": tree["projection"] | {"map": residual}, "sensitive": []}
    solvers = {}
    for view in "xy":
        count = len(node.node(view).array("weights", None, None))
        solvers[f"{view}_solver"] = {
            "columns": {"name": "exact", "method": "auto", "tol": 1e-5},
            "sections": {"name": "nystrom", "count": count},
            "waves": {"name": "random_features", "count": count},
        }[tree[view]["basis"]["name"]]
    origin = tree["origin"] | {"solver": solvers["x_solver"]}
    return tree | {"origin": origin, "y_solver": solvers["y_solver"]}


def _projection(tree: Tree, backend: str) -> Tree:
    basis = tree["basis"]
    kind = {"columns": "columns", "sections": "kernel", "waves": "fourier"}[basis["name"]]
    features = basis | {"kind": kind}
    if kind == "kernel":
        features |= {
            "landmarks": basis["anchors"],
            "kernel": basis["kernel"] | {"library": backend},
        }
    affine = {"kind": "affine", "weights": tree["weights"], "offset": tree["offset"]}
    return tree | {"map": {"kind": "chain", "steps": [features, affine]}}
