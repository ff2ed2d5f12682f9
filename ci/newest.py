"""Run the JAX tests on the newest JAX and NumPy, in a fresh environment.

Those need a newer Python than the oldest that the package supports, so .venv may not have them.
"""

import os
import sys
import tempfile
import tomllib
from pathlib import Path

from environment import ROOT, python_in, pythons, run

TESTS = [
    "tests/audit/test_leakage.py",
    "tests/backends/test_backends.py",
    "tests/backends/test_device_use.py",
    "tests/backends/test_libraries.py",
    "tests/cca/test_cca_ridges.py",
    "tests/core/test_warnings.py",
    "tests/data/test_labels.py",
    "tests/encoders/certified/test_certificate.py",
    "tests/erasers/test_linear_erasure.py",
    "tests/erasers/test_nonlinear_erasure.py",
    "tests/erasers/test_sites.py",
    "tests/input/test_sparse_tensors.py",
    "tests/input/test_tokens.py",
    "tests/mapping/test_layers.py",
]
VERSIONS = "import jax, numpy; print('JAX', jax.__version__, 'and NumPy', numpy.__version__)"

minor, interpreter = max(pythons().items())
if minor < 12:
    sys.exit(f"The newest JAX needs Python 3.12 or later, and the newest one here is 3.{minor}.")
project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
needs = [*project["dependencies"], "jax", "pandas", "pytest", "pytest-xdist"]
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
    run(python, "-m", "pytest", *options, *TESTS, cwd=ROOT, env=os.environ | settings)
