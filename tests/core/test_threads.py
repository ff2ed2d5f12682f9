"""Several threads, and a fork beside them."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import RBF, close, make

import spectral_arl as sa
from spectral_arl.sklearn import Eraser

FIRST_CALLS = """
import threading, numpy as np, spectral_arl as sa
from concurrent.futures import ThreadPoolExecutor
X = np.random.default_rng(0).normal(size=(200, 4))
start = threading.Barrier(4)
def job(k):
    start.wait()
    sa.erase(X, X[:, 0] > 0)
    sa.fit(X, X[:, 1], X[:, 0] + X[:, 1], kernel="laplacian", ridge=0.1, max_leakage=0.01)
    return sa.cca(X, X**3).n_components
assert list(ThreadPoolExecutor(4).map(job, range(4))) == [4] * 4
"""

FORK = """
import os, signal, threading, numpy as np, spectral_arl as sa, threadpoolctl
from spectral_arl._batches import moments as batches
from spectral_arl_backends import _host
X = np.random.default_rng(0).normal(size=(200, 4))
sa.erase(X, X[:, 0] > 0)
threadpoolctl.threadpool_limits(2)
inside, done = threading.Event(), threading.Event()
def job():  # which is stopped at the worst moment
    with _host.ONE_THREAD_POOL, _host.ONE_THREAD_POOL._lock, batches._lock:
        inside.set()
        done.wait()
threading.Thread(target=job).start()
inside.wait()
if not (child := os.fork()):
    signal.alarm(30)
    sa.Moments().update(X, S=X[:, 0] > 0).eraser()
    os._exit(any(pool["num_threads"] != 2 for pool in threadpoolctl.threadpool_info()))
done.set()
assert os.waitpid(child, 0)[1] == 0
"""


def test_the_first_calls_can_come_from_four_threads():
    subprocess.run([sys.executable, "-c", FIRST_CALLS], check=True, timeout=120)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_is_forked_beside_a_job_can_fit():
    subprocess.run([sys.executable, "-c", FORK], check=True, timeout=120)


@pytest.fixture
def in_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(4) as pool:
        yield lambda add: list(pool.map(add, np.split(np.arange(8000), 80)))
    sys.setswitchinterval(interval)


@pytest.mark.parametrize(
    "settings", [{"kernel": "linear"}, {"kernel": RBF, "solver": sa.RandomFeatures(20)}]
)
def test_batches_from_four_threads_all_count(in_threads, settings):
    X, y, s = make(8000)
    moments = sa.Moments(**settings)
    in_threads(lambda rows: moments.update(X[rows], y[rows], s[rows]))
    assert moments.n_samples == 8000
    expected = sa.fit(X, y, s, adversary="linear", ridge=1e-3, **settings).transform(X)
    close(moments.frontier(ridge=1e-3).encoder().transform(X), expected, 1e-9)


def test_partial_fit_from_four_threads(in_threads):
    X, _, s = make(8000)
    eraser = Eraser()
    in_threads(lambda rows: eraser.partial_fit(X[rows], sensitive_features=s[rows]))
    close(eraser.transform(X), sa.erase(X, s).transform(X), 1e-10)
