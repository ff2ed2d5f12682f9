"""What a release promises: its names, arguments and flags, and its results on seeded data.

To record a new release, run this file with the path of a new JSON file under fixtures/releases.
"""

import argparse
import inspect
import json
import sys
from dataclasses import astuple, fields, is_dataclass
from functools import cache
from pathlib import Path

import numpy as np
from support import RBF, SOLVERS, make

import spectral_arl as sa
from spectral_arl._cli.main import build_parser

X, y, s = make(400)
NEW = make(4, seed=1)[0]
EARLIER_DEFAULTS = {"adversary": "linear", "solver": sa.Exact()}  # the upgrade step
MADE_BY_FUNCTIONS = {
    "Audit",
    "Certificate",
    "CCA",
    "Encoder",
    "Eraser",
    "Frontier",
    "Manifest",
    "Release",
}


def parameters(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def members(kind):
    """The public attributes that this package gives a class."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("spectral_arl")]
    names = {name for base in ours for name in vars(base)}
    names |= {field.name for field in fields(kind)} if is_dataclass(kind) else set()
    generated = ("_", "set_")  # scikit-learn adds set_fit_request and the like
    return sorted(name for name in names if not name.startswith(generated))


def interface():
    """For each public name its parameters, or None if it is not called."""
    found = {}
    for module in (sa, sa.plot, sa.privacy, sa.sklearn):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            built = name not in MADE_BY_FUNCTIONS or module is sa.sklearn
            found[path] = parameters(value) if built and "Warning" not in name else None
            for member in members(value) if inspect.isclass(value) else ():
                method = getattr(value, member, None)
                found[f"{path}.{member}"] = parameters(method) if callable(method) else None
    return found


def flags(parser=None):
    """For each command's arguments: the count of values, the default, if required, the choices."""
    parser, found = parser or build_parser(), {}
    for position, action in enumerate(parser._actions):
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                found |= flags(command)
            continue
        before = sum(not earlier.option_strings for earlier in parser._actions[:position])
        for name in action.option_strings or [f"argument {before}"]:
            settings = [action.nargs, str(action.default), action.required]
            found[f"{parser.prog} {name}"] = [*settings, sorted(action.choices or ())]
    return found


def encoders():
    yield from ((name, sa.fit(X, y, s, lam=0.6, **given)) for name, given in SOLVERS.items())
    yield "defaults", sa.fit(X, y, s, **EARLIER_DEFAULTS)
    yield "exact, held out", sa.fit(*make(1700), **EARLIER_DEFAULTS)
    yield "linear, tuned", sa.fit(X, y, s, kernel="linear", standardize=True)
    yield "nystrom, tuned", sa.fit(X, y, s, solver=sa.Nystrom(60), max_leakage=0.02)
    yield "equalized odds", sa.fit(X, y, s, solver=sa.Nystrom(60), criterion="equalized_odds")
    yield "weights", sa.fit(X, y, s, sample_weight=np.arange(400) % 3, **EARLIER_DEFAULTS)
    moments = sa.Moments(kernel=RBF, solver=sa.Nystrom(X[:40])).update(X, y, s)
    yield "batches", moments.frontier().encoder(lam=0.5)


@cache
def results():
    found = {}
    for name, encoder in encoders():
        validation = astuple(encoder.validation) if encoder.validation else ()
        found[name] = [*encoder.transform(NEW).ravel(), *astuple(encoder.train), *validation]
    found["erase"] = sa.erase(X, y).transform(NEW).ravel().tolist()
    for kernel in ("linear", "rbf"):
        solver = sa.Nystrom(30) if kernel == "rbf" else "auto"
        model = sa.cca(X, X[:, :2] ** 3, n_components=2, kernel=kernel, solver=solver, ridge=1e-2)
        found[f"cca, {kernel}"] = [*model.transform_x(NEW).ravel(), *model.correlations]
    return found


if __name__ == "__main__":
    parts = {"interface": interface(), "flags": flags(), "results": results()}
    sections = (
        f'"{part}": {{\n' + ",\n".join(json.dumps({k: v})[1:-1] for k, v in found.items()) + "\n}"
        for part, found in parts.items()
    )
    with Path(sys.argv[1]).open("x", encoding="utf-8") as stream:
        stream.write("{" + ",\n".join(sections) + "}\n")
