"""Three adversaries' fits of raw Adult, on each backend, beside another checkout's."""

import json
import os
import subprocess
import sys
from pathlib import Path

from .report import command_line, markdown

_TIMED = """
import json, sys, time, warnings, numpy as np, spectral_arl as sa
from benchmarks import tables
warnings.simplefilter("ignore", UserWarning)
train, (X, y, _) = getattr(tables, sys.argv[2])(0)
sa.fit(*(part[:300] for part in train), backend=sys.argv[1])  # imports are not the fit's
found = []
for settings in ({"adversary": "linear"}, {}, {"adversary": "any"}):
    start = time.perf_counter()
    encoder = sa.fit(*train, kernel="rbf", standardize=True, backend=sys.argv[1], **settings)
    found += [time.perf_counter() - start, 100 * np.mean(encoder.predict(X) == y)]
print(json.dumps(found))
"""


def measure(checkout: Path, backend: str, source: str) -> list[float]:
    """In a process of its own, so JAX's times include its compilation."""
    paths = {"PYTHONPATH": os.pathsep.join([str(checkout), str(checkout / "backends")])}
    command = [sys.executable, "-c", _TIMED, backend, source]
    return json.loads(subprocess.check_output(command, cwd=checkout, env=os.environ | paths))


def main() -> None:
    parser = command_line(__doc__, "a small generated table, on NumPy")
    parser.add_argument("--baseline", type=Path, nargs="*", default=[], help="other checkouts")
    parser.add_argument("--backends", nargs="+", default=["numpy", "jax", "torch"])
    args, rows = parser.parse_args(), []
    for backend in ["numpy"] if args.quick else args.backends:
        for checkout in (Path(__file__).parents[1], *args.baseline):
            found = measure(checkout.resolve(), backend, "generated" if args.quick else "adult")
            rows.append([backend, checkout.name, *(f"{value:.2f}" for value in found)])
    fits = "linear", "default", "certified"
    header = [name for fit in fits for name in (f"{fit}, seconds", "accuracy, %")]
    print(markdown(["backend", "checkout", *header], rows))


if __name__ == "__main__":
    main()
