"""Run the tests that lean hardest on the dependencies, with each at its declared minimum."""

import os
import sys
import tempfile
import tomllib
from pathlib import Path

from environment import ROOT, python_in, run

EXTRAS = ("cli", "plot", "privacy")
TESTS = [
    "tests/audit/test_audit_input.py",
    "tests/cca/test_cca.py",
    "tests/erasers/test_linear_erasure.py",
    "tests/estimators/test_frozen_models.py",
    "tests/files/test_saved_models.py",
    "tests/input/test_frames.py",
    "tests/privacy/test_privacy_protocol.py",
    "tests/solvers/test_sparse_and_wide_data.py",
    "tests/tabular/test_amounts.py",
    "tests/tabular/test_categories.py",
    "tests/tabular/test_table_files.py",
    "tests/tabular/test_untidy_frames.py",
    "tests/tabular/test_workbooks.py",
    "tests/test_plot.py",
    "tests/theory/test_paper.py",
    "tests/tuning/test_tuning.py",
]

project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = (need for name in EXTRAS for need in project["optional-dependencies"][name])
pins = [need.replace(">=", "==") for need in (*project["dependencies"], *extras)]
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
        *TESTS,
        cwd=ROOT,
        env=os.environ | threads | paths,
    )
