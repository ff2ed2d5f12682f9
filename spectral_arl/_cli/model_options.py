"""The flags that stand for the arguments of `fit`, `frontier`, `erase` and `cca`.

Each `add_x` defines a set of flags, and the function `x` turns their values into arguments.
"""

import argparse
from dataclasses import fields
from typing import Any

import numpy as np

from .._base.adversaries import Certified, Nonlinear
from .._core.errors import InvalidValueError
from .._core.workspace import Backend
from .._data.criteria import EqualOpportunity
from .._data.labels import Classes
from .._mapping.kernels import NAMED, RBF
from .._solvers.settings import Exact, Nystrom, RandomFeatures
from .options import add_backend


def _ridge(text: str) -> float | str:
    """Parse --ridge, which is a number or "auto"."""
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"give a number, or auto, not {text!r}") from None


def _levels(text: str) -> int | list[float]:
    """Parse --levels, which is a number of bands, or their shares between commas."""
    try:
        return list(map(float, text.split(","))) if "," in text else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"give a whole number, or shares, not {text!r}") from None


def add_ridge(group: Any, default: str = "auto") -> None:
    group.add_argument("--ridge", type=_ridge, default=default, help="(default: %(default)s)")


def add_model(parser: argparse.ArgumentParser, kernel: str = "auto", ridge: str = "auto") -> None:
    """Add the flags for the kernel, the solver and the ridge, with a command's own defaults."""
    group = parser.add_argument_group("the model")
    group.add_argument(
        "--kernel",
        choices=["auto", *NAMED],
        default=kernel,
        help="auto is table for columns of mixed kinds or units, and rbf for columns on one scale"
        " or with --gamma (default: %(default)s)",
    )
    group.add_argument("--gamma", type=float, help="the kernel's gamma (default: from the data)")
    group.add_argument("--degree", type=int, help="of a polynomial kernel (default: 3)")
    add_ridge(group, ridge)
    solver = group.add_mutually_exclusive_group()
    solver.add_argument("--exact", action="store_true", help="use the exact kernel, at any size")
    solver.add_argument("--landmarks", type=int, metavar="M", help="use Nystrom with M landmarks")
    solver.add_argument(
        "--random-features", type=int, metavar="M", help="use M random features, and store no row"
    )
    group.add_argument(
        "--no-standardize",
        action="store_true",
        help="leave numeric columns in their own units, as --kernel auto does",
    )
    group.add_argument("--seed", type=int, default=0, help="(default: 0)")
    add_hardware(group)


def add_hardware(group: Any) -> None:
    """Add the flags for the array library, the float type and the memory, which `backend` reads."""
    add_backend(group)
    group.add_argument("--dtype", choices=["float32", "float64"], help="(default: the data's)")
    group.add_argument("--memory-limit", metavar="SIZE", help="such as 2GiB")


def backend(args: argparse.Namespace) -> Backend:
    """Build the `Backend` that the flags of `add_hardware` describe."""
    return Backend(args.backend, dtype=args.dtype, memory_limit=args.memory_limit)


def add_eraser(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how `erase` removes S."""
    parser.add_argument(
        "--adversary",
        choices=["linear", "nonlinear"],
        default="linear",
        help="nonlinear also evens out the groups' covariances, with no proof; with --given,"
        " it also removes offsets that differ by class (default: linear)",
    )
    parser.add_argument(
        "--rank", type=int, metavar="N", help="with --given, the most directions to remove"
    )
    parser.add_argument(
        "--noise", type=float, default=0.0, help="in each column's standard deviations (default: 0)"
    )
    parser.add_argument("--seed", type=int, default=0, help="of the noise (default: 0)")
    add_ridge(parser)
    add_hardware(parser)


def eraser(args: argparse.Namespace) -> dict[str, Any]:
    """Return the arguments of `erase` that the flags of `add_eraser` stand for."""
    names = ("rank", "ridge", "adversary", "noise", "seed")
    return {name: getattr(args, name) for name in names} | {"backend": backend(args)}


def _kernel(args: argparse.Namespace) -> Any:
    """Return the kernel's name, or an object if --gamma or --degree was given."""
    parameters = {"gamma": args.gamma, "degree": args.degree}
    given = {name: value for name, value in parameters.items() if value is not None}
    kind: Any = RBF if args.kernel == "auto" else NAMED[args.kernel]
    if unknown := given.keys() - kind.__dataclass_fields__.keys():
        raise InvalidValueError(f"--{unknown.pop()} does not apply to --kernel {args.kernel}.")
    return kind(**given) if given else args.kernel


def _solver(args: argparse.Namespace) -> Any:
    """Return the solver that --exact, --landmarks or --random-features asks for, or "auto"."""
    if args.random_features is not None:
        return RandomFeatures(args.random_features)
    if args.landmarks is not None:
        return Nystrom(args.landmarks)
    return Exact() if args.exact else "auto"


def model(args: argparse.Namespace) -> dict[str, Any]:
    """Return the arguments that the flags of `add_model` stand for."""
    kernel = _kernel(args)
    return {
        "kernel": kernel,
        "solver": _solver(args),
        "ridge": args.ridge,
        # "auto" deals with units itself, and so gives the same model as it does in Python.
        "standardize": not args.no_standardize and kernel != "auto",
        "seed": args.seed,
        "backend": backend(args),
    }


def add_objective(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say in which rows S is hidden."""
    group = parser.add_argument_group("what is hidden")
    group.add_argument(
        "--criterion",
        type=lambda text: text.replace("-", "_"),
        choices=["demographic_parity", "equalized_odds", "equal_opportunity"],
        default="demographic_parity",
        help="hide S overall (the default), within each class of Y, or within the positive one",
    )
    group.add_argument("--positive", metavar="CLASS", help="for equal_opportunity")


def objective(args: argparse.Namespace, Y: dict[str, Any]) -> dict[str, Any]:
    """Return the argument `criterion`, with --positive matched to a class of the first target."""
    if args.positive is None:
        return {"criterion": args.criterion}
    if args.criterion != "equal_opportunity":
        raise InvalidValueError("--positive applies only to --criterion equal_opportunity.")
    first = next(iter(Y.values()))
    classes = np.unique(first.values).tolist() if isinstance(first, Classes) else []
    positive = {str(c): c for c in classes}.get(args.positive, args.positive)
    return {"criterion": EqualOpportunity(positive=positive)}


def add_trade_off(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how much of S may leak, and to whom."""
    group = parser.add_argument_group("the trade-off")
    one = group.add_mutually_exclusive_group()
    one.add_argument("--lam", type=float, help="0 ignores S; 1 hides it linearly")
    one.add_argument("--max-leakage", type=float, metavar="R2", help="a budget, from 0 to 1")
    one.add_argument("--min-adversary-mse", type=float, metavar="MSE", help="a budget")
    group.add_argument("--n-components", type=int, metavar="N", help="the most columns of Z")
    group.add_argument(
        "--adversary",
        choices=["auto", "linear", "nonlinear", "any"],
        default="auto",
        help="auto balances Z if a probe finds S in the closed form, which is linear; nonlinear"
        " balances a continuous Z, with no proof; any gives a Z with a few values and a certificate"
        " that holds against everyone (default: auto, which a trade-off or a linear kernel makes"
        " linear)",
    )
    group.add_argument("--strength", type=float, help="against a nonlinear adversary")
    group = parser.add_argument_group("the certificate", "For --adversary any.")
    about = "the number of bands, or their shares, lowest score first: 0.2,0.6,0.2"
    group.add_argument("--levels", type=_levels, metavar="N", help=about)
    group.add_argument("--max-advantage", type=float, metavar="A", help="the bound to meet")
    group.add_argument("--confidence", type=float, metavar="P", help="(default: 0.95)")
    group.add_argument("--holdout", type=float, metavar="SHARE", help="(default: 0.25)")


def trade_off(args: argparse.Namespace) -> dict[str, Any]:
    """Return the arguments that the flags of `add_trade_off` stand for, or refuse a stray flag."""
    if args.strength is not None and args.adversary != "nonlinear":
        raise InvalidValueError("--strength applies only to --adversary nonlinear.")
    flags = {field.name: getattr(args, field.name) for field in fields(Certified)}
    given = {name: value for name, value in flags.items() if value is not None}
    if given and args.adversary != "any":
        raise InvalidValueError(
            f"--{next(iter(given)).replace('_', '-')} applies only to --adversary any."
        )
    names = ("lam", "max_leakage", "min_adversary_mse", "n_components")
    kinds = {"nonlinear": Nonlinear(strength=args.strength), "any": Certified(**given)}
    adversary = kinds.get(args.adversary, args.adversary)
    return {name: getattr(args, name) for name in names} | {"adversary": adversary}
