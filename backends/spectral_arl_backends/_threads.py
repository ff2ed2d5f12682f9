"""Keep NumPy's private BLAS threads asleep during a job.

A job alternates large products, on SciPy's BLAS or another library's, with small host algebra in
NumPy. Idle BLAS threads spin, so two pools that take turns can make a small fit 9 times slower.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

_lock = threading.Lock()
_limits = ExitStack()
_jobs = 0


@cache
def _numpy_blas() -> Any:
    """The BLAS that NumPy's wheel bundles. One that is shared with SciPy is left alone."""
    from threadpoolctl import ThreadpoolController

    pools = ThreadpoolController()
    paths = [Path(pool["filepath"]) for pool in pools.info()]
    own = [str(p) for p in paths if p.parent.name == "numpy.libs" or p.parents[1].name == "numpy"]
    return pools.select(filepath=own)


@contextmanager
def one_thread_pool() -> Iterator[None]:
    """The setting is process-wide, so the last of any concurrent jobs restores it."""
    global _jobs
    with _lock:
        if not _jobs:
            _limits.enter_context(_numpy_blas().limit(limits=1))
        _jobs += 1
    try:
        yield
    finally:
        with _lock:
            _jobs -= 1
            if not _jobs:
                _limits.close()
