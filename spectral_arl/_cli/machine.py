"""The commands that need no file: demo and backends."""

import argparse
import os
from typing import Any

import numpy as np

from spectral_arl_backends import NAMES, Unavailable, adapter_named

from .._core.workspace import bytes_text
from .._data.values import aligned
from .._encoders.fit import frontier
from .options import add_backend, add_json
from .printing import Printer

_REPEATS = 20  # the random splits that the demo averages over


def register(commands: Any) -> None:
    about = "show the trade-off on scikit-learn's diabetes table"
    parser = commands.add_parser("demo", help=about, description=about)
    add_backend(parser)
    parser.set_defaults(run=demo)
    about = "list the array libraries that work here, and why others do not"
    parser = commands.add_parser("backends", help=about, description=about)
    add_json(parser)
    parser.set_defaults(run=backends)


def demo(args: argparse.Namespace) -> None:
    """Print the trade-off between predicting diabetes and hiding sex, on held-out patients."""
    from sklearn.datasets import load_diabetes

    table, y = load_diabetes(return_X_y=True)
    X, sex = np.delete(table, 1, axis=1), table[:, 1] > 0
    lams = [0, 0.25, 0.5, 0.75, 0.9, 1]
    scores = []
    for seed in range(_REPEATS):  # one split of so few rows would be mostly noise
        train, test = np.split(np.random.default_rng(seed).permutation(len(X)), [300])
        front = frontier(X[train], y[train], sex[train], backend=args.backend)
        seen, unseen = front.curve(lams), front.curve(lams, X=X[test], Y=y[test], S=sex[test])
        explained = 1 - unseen.target_mse * y[train].var() / y[test].var()
        scores.append(np.array([lams, explained, unseen.leakage, seen.leakage]))
    rows = [[f"{a:.2f}", f"{b:.3f}", f"{c:.4f}", f"{d:.4f}"] for a, b, c, d in np.mean(scores, 0).T]
    header = ["lam", "held-out utility (R^2)", "held-out leakage", "training leakage"]
    print(
        f"Diabetes, {len(X)} patients: keep the disease's progression, hide sex.",
        f"RBF kernel on {front.backend}; means over {_REPEATS} splits, {len(test)} held out.\n",
        *aligned([header, *rows]),
        "\nLeakage is the share of sex's variance that a linear adversary explains from Z.",
        f"Pure noise would show {1 / (len(test) - 1):.4f} on so few held-out rows.",
        "A nonlinear adversary may recover more: check with spectral_arl.audit.",
        sep="\n",
    )


def backends(args: argparse.Namespace) -> None:
    """Print each array library with its device and free memory, or why it cannot be used."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes 75% of the card
    found, rows = [], []
    for name in NAMES:
        try:
            ops = adapter_named(name)
        except Unavailable as reason:
            found.append({"name": name, "available": False, "gpu": False, "detail": str(reason)})
            rows.append([name, "no", str(reason)])
        else:
            detail = f"{ops.describe()}, {bytes_text(ops.free_memory())} free"
            found.append({"name": name, "available": True, "gpu": ops.on_gpu, "detail": detail})
            rows.append([name, "works", detail])
    printer = Printer(args)
    printer.add("\n".join(aligned(rows)), backends=found)
    printer.finish()
