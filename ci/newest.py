"""Run the JAX tests on the newest JAX and NumPy, in a fresh environment.

Those need a newer Python than the oldest that the package supports, so .venv may not have them.
"""

import os
import sys
import tempfile
import tomllib
from pathlib import Path

from environment import ROOT, python_in, pythons, run

TESTS = "backends cca_ridges certificate device_use doubtful_results erase labels layers leakage"
TESTS += " libraries nonlinear_erasure sites sparse_tensors tokens"
VERSIONS = "import jax, numpy; print('JAX', jax.__version__, 'and NumPy', numpy.__version__)"

minor, interpreter = max(pythons().items())
if minor < 12:
    sys.exit(f"The newest JAX needs Python 3.12 or later, and the newest one here is 3.{minor}.")
project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
needs = [*project["dependencies"], "jax", "pandas", "pytest", "pytest-xdist"]
tests = [f"tests/test_{name}.py" for name in TESTS.split()]
settings = {
    "SPECTRAL_ARL_REQUIRE": "jax",
    "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "backends")]),
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
}

with tempfile.TemporaryDirectory() as folder:
    run(interpreter, "-m", "venv", folder)
    python = python_in(Path(folder))
    run(python, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:", *needs)
    run(python, "-c", VERSIONS)
    # If jaxlib ends the process, pytest's usual capture would lose its message.
    options = "-q", "-n", 2, "--capture=sys", "-p", "no:cacheprovider", "-m", "", "-k", "jax"
    run(python, "-m", "pytest", *options, *tests, cwd=ROOT, env=os.environ | settings)
