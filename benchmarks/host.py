"""What the host does during a fit on a GPU, measured without one.

The CuPy adapter runs over the tests' double, which counts the time inside its own arithmetic as
the device's. What is left is the host's: Python, NumPy, and the copies into pinned memory. Each fit
runs in a process of its own, so that another checkout's library can be measured in the same run.
"""

import json
import os
import re
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import spectral_arl as sa
from spectral_arl_backends import _host
from tests import cupy_double

from . import data
from .report import command_line, markdown

ROOT = Path(__file__).parents[1]
CARDS = {"H100": (1, 80 * 10**9), "RTX 4090": (64, 24 * 10**9)}  # float64's slowdown, and memory
GIVEN = {"kernel": sa.RBF(0.00733), "ridge": 1e-6, "lam": 0}
FITS = {
    "default": sa.fit,
    "closed form": partial(sa.fit, adversary="linear"),
    "exact": partial(sa.fit, solver=sa.Exact(), **GIVEN),
    "Nystrom": partial(sa.fit, solver=sa.Nystrom(8000), **GIVEN),
    "certified": partial(sa.fit, adversary="any"),
    "eraser": lambda X, y, s, **where: sa.erase(X, s, **where),
    "site eraser": lambda X, y, s, **where: sa.erase(X, s, given=y, **where),
    "nonlinear eraser": lambda X, y, s, **where: sa.erase(X, s, adversary="nonlinear", **where),
    "tall Nystrom": partial(
        sa.fit, kernel=sa.RBF(1 / 40), ridge=1e-4, solver=sa.Nystrom(500), lam=1
    ),
}


def rows_for(name: str, quick: bool) -> tuple[np.ndarray, ...]:
    """Fashion-MNIST, except for the tall fit and a quick run, whose rows are generated."""
    if quick:
        return data.gaussian(1500, 20, "float32")
    if name == "tall Nystrom":
        return data.gaussian(10**6, 20, "float64")
    return data.fashion()[0]


def measure(fit: Callable, rows: tuple[np.ndarray, ...], card: str, memory: float) -> dict:
    """Run one fit over the double, after a small one that pays for the imports."""
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        warnings.simplefilter("error", sa.BackendFallbackWarning)
        # The double's arithmetic is on NumPy's BLAS, which a job would hold to one thread.
        patch.setattr(_host.ONE_THREAD_POOL, "_change", lambda undo: None)
        state = next(cupy_double.install(patch))
        fit(*data.gaussian(600, 5, "float32"), backend="cupy", progress=False)
        cupy_double.reset()
        state.float64_slowdown, state.free = CARDS[card][0], int(min(memory, CARDS[card][1]))
        state.staging = [np.ones(2**27, "uint8")]
        start = time.perf_counter()
        model = fit(*rows, backend="cupy", progress=False)
        seconds = time.perf_counter() - start
    return {
        "host seconds": round(seconds - state.seconds, 3),
        "waits": state.waits,
        "MiB up": round(state.uploaded / 2**20),
        "MiB down": round(state.downloaded / 2**20),
        "calls": state.calls,
        "solver": repr(getattr(model, "solver", "")),
    }


def measure_in(checkout: Path, name: str) -> dict:
    """Measure the library in `checkout`, with this checkout's double and these arguments."""
    folders = checkout, checkout / "backends"
    # The library is imported before this checkout's root, which has one too, joins the path.
    script = (
        f"import sys, spectral_arl; sys.path.insert(0, {str(ROOT)!r});"
        " from benchmarks import host; host.main()"
    )
    command = [sys.executable, "-P", "-c", script, *sys.argv[1:], "--alone", name]
    paths = {"PYTHONPATH": os.pathsep.join(str(folder.resolve()) for folder in folders)}
    return json.loads(subprocess.check_output(command, env=os.environ | paths))


def main() -> None:
    parser = command_line(__doc__, "few rows, on which the host's fixed costs are all that shows")
    parser.add_argument("--card", choices=CARDS, default="H100")
    parser.add_argument("--memory", type=float, default=16e9, help="bytes that the double may use")
    parser.add_argument("--baseline", type=Path, help="another checkout, to measure beside this")
    parser.add_argument("--only", default="", help="a regular expression for the fits' names")
    parser.add_argument("--alone", choices=FITS, help="run one fit in this process, and print JSON")
    args, results = parser.parse_args(), []
    if args.alone:
        rows = rows_for(args.alone, args.quick)
        print(json.dumps(measure(FITS[args.alone], rows, args.card, args.memory)))
        return
    for name in [name for name in FITS if re.search(args.only, name)]:
        found = {"fit": name} | measure_in(ROOT, name)
        if args.baseline:
            before = measure_in(args.baseline, name)
            found["baseline's seconds"] = before["host seconds"]
            found["baseline's waits"] = before["waits"]
            found["ratio"] = round(found["host seconds"] / before["host seconds"], 2)
        print(found, file=sys.stderr, flush=True)
        results.append(found)
    (args.out / "host.json").write_text(json.dumps(results, indent=1))
    print(markdown(list(results[0]), [list(found.values()) for found in results]))


if __name__ == "__main__":
    main()
