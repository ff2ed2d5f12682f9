"""Run the tests that lean hardest on the dependencies, with each at its declared minimum."""

import os
import sys
import tempfile
import tomllib
from pathlib import Path

from environment import ROOT, python_in, run

EXTRAS = ("cli", "plot", "privacy")
TESTS = "amounts audit_lender categories cca erase files frames frozen paper plot raw_tables shapes"
TESTS += " tables tuning workbooks"

project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = (need for name in EXTRAS for need in project["optional-dependencies"][name])
pins = [need.replace(">=", "==") for need in (*project["dependencies"], *extras)]
tests = [f"tests/test_{name}.py" for name in TESTS.split()] + [
    "tests/privacy/test_privacy_protocol.py"
]
threads = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}

with tempfile.TemporaryDirectory() as folder:
    run(sys.executable, "-m", "venv", folder)
    python = python_in(Path(folder))
    tools = "hypothesis", "openpyxl", "pandas", "polars", "pytest", "pytest-xdist", "statsmodels"
    run(python, "-m", "pip", "install", "--quiet", "--only-binary=:all:", *pins, *tools)
    # Old releases warn of each other's deprecations, which says nothing about this package.
    quiet = "-W", "ignore::DeprecationWarning", "-p", "no:cacheprovider"
    paths = {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "backends")])}
    run(
        python,
        "-m",
        "pytest",
        "-q",
        "-n",
        2,
        *quiet,
        *tests,
        cwd=ROOT,
        env=os.environ | threads | paths,
    )
