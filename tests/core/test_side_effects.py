"""What the package does to its process: progress bars, Ctrl-C, global state and imports."""

import os
import signal
import subprocess
import sys

import pytest
from support import SOLVERS, make

import spectral_arl as sa


def test_progress_is_silent_unless_asked_for_or_watched(capsys, monkeypatch):
    sa.fit(*make(), **SOLVERS["nystrom"])
    assert capsys.readouterr() == ("", "")
    sa.fit(*make(), progress=True, **SOLVERS["nystrom"])
    assert "second moments" in capsys.readouterr().err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr("spectral_arl._core.workspace._PATIENCE", 0)
    sa.fit(*make(), progress=False, **SOLVERS["cholesky"])
    assert capsys.readouterr().err == ""
    sa.fit(*make(), **SOLVERS["cholesky"])
    assert "Cholesky" in capsys.readouterr().err


@pytest.mark.skipif(os.name != "posix", reason="needs SIGINT")
def test_ctrl_c_stops_a_factorisation_part_way():
    script = (
        "import signal, numpy as np, spectral_arl as sa\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "X = np.random.default_rng(0).normal(size=(14_000, 4))\n"
        "sa.fit(X, X[:, 0], X[:, 1], kernel=sa.RBF(0.1), ridge=1e-3, solver=sa.Exact('cholesky'),"
        " progress=True)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as child:
        seen = b""
        while b"Cholesky" not in seen and (more := child.stderr.read1()):
            seen += more
        child.send_signal(signal.SIGINT)
        rest = child.stderr.read().decode()
    assert "KeyboardInterrupt" in rest
    assert "in _factor" in rest


def test_a_job_leaves_numpys_threads_and_random_state_as_they_were():
    """In a fresh process with two threads, or an earlier fit could already have changed them."""
    script = (
        "import numpy as np, scipy.linalg, threadpoolctl as pools, spectral_arl as sa\n"
        "pools.threadpool_limits(2)\n"
        "def state():\n"
        "    threads = [pool['num_threads'] for pool in pools.threadpool_info()]\n"
        "    return threads, np.random.get_state()[1].tolist(), np.random.get_state()[2]\n"
        "X, before = np.random.default_rng(0).normal(size=(100, 3)), state()\n"
        "assert set(before[0]) == {2}\n"
        "sa.fit(X, X[:, 0], X[:, 1])\n"
        "assert state() == before\n"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_importing_loads_no_heavy_library():
    heavy = "{'jax', 'cupy', 'torch', 'sklearn', 'scipy', 'pandas', 'dask', 'matplotlib'}"
    script = f"import sys, spectral_arl; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
