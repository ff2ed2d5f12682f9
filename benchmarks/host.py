"""What the host does during a fit on a GPU, measured without one.

The CuPy adapter runs over the tests' double, which counts the time inside its own arithmetic as
the device's. What is left is the host's: Python, NumPy, and the copies into pinned memory.
"""

import json
import time

import numpy as np
import pytest

import spectral_arl as sa
from spectral_arl_backends import _host
from tests import cupy_double

from . import data
from .report import command_line, markdown

CARDS = {"H100": (1, 80 * 10**9), "RTX 4090": (64, 24 * 10**9)}  # float64's slowdown, and memory


def plain_copy(X: np.ndarray) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        X.copy()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(X, y, s, card: str, memory: float, **settings) -> dict:
    with pytest.MonkeyPatch.context() as patch:
        # The double's arithmetic is on NumPy's BLAS, which a job would hold to one thread.
        patch.setattr(_host.ONE_THREAD_POOL, "_change", lambda undo: None)
        state = next(cupy_double.install(patch))
        sa.fit(X[:200], y[:200], s[:200], kernel=sa.RBF(1e-3), ridge=1.0, lam=0)  # for its imports
        cupy_double.reset()
        state.float64_slowdown, state.free = CARDS[card][0], int(min(memory, CARDS[card][1]))
        state.staging = [np.ones(2**27, "uint8")]
        start = time.perf_counter()
        encoder = sa.fit(X, y, s, backend="cupy", progress=False, **settings)
        seconds = time.perf_counter() - start
    return {
        "solver": repr(encoder.solver),
        "host seconds": seconds - state.seconds,
        "seconds of the double's arithmetic": state.seconds,
        "MiB uploaded": state.uploaded / 2**20,
        "MiB downloaded": state.downloaded / 2**20,
        "most MiB pinned": state.most_pinned / 2**20,
        "waits for a result": state.waits,
        "waits for an earlier upload": state.upload_waits,
        "calls to the device": state.calls,
    }


def main() -> None:
    parser = command_line(__doc__, "few rows, on which the host's fixed costs are all that shows")
    parser.add_argument("--card", choices=CARDS, default="H100")
    parser.add_argument("--memory", type=float, default=16e9, help="bytes that the double may use")
    parser.add_argument("--landmarks", type=int, help="in place of the card's default")
    args = parser.parse_args()
    X, y, s = data.gaussian(*((3000, 64) if args.quick else (10**6, 768)), "float32")
    settings = {"solver": sa.Nystrom(args.landmarks)} if args.landmarks else {}
    copy = plain_copy(X)
    found = {"MiB of X": X.nbytes / 2**20, "seconds for one copy of X": copy}
    found |= measure(X, y, s, args.card, args.memory, **settings)
    found["host time over the copy (target: at most 2)"] = found["host seconds"] / copy
    (args.out / "host.json").write_text(json.dumps(found, indent=1))
    rows = [[k, f"{v:,.2f}" if isinstance(v, float) else str(v)] for k, v in found.items()]
    print(markdown(["", args.card], rows))


if __name__ == "__main__":
    main()
