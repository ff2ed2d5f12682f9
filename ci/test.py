"""Set up .venv, and run the tests. Those of JAX, PyTorch and CuPy run if .venv has them."""

import os
import sys

from environment import ROOT, prepare, run

# The tests are small: one thread in each of several processes is the quickest.
threads = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
workers = ["-n", min(4, os.cpu_count() or 1)]
python = prepare("cli,dask,plot,privacy,test")
run(python, "-m", "pytest", "-q", *workers, *sys.argv[1:], cwd=ROOT, env=os.environ | threads)
