"""The resources of the host: its free memory, and the threads of NumPy's BLAS."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import psutil

# Per cgroup version: the limit's file, the usage's file, and the reclaimable cache's statistic.
_V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")
_V2 = ("memory.max", "memory.current", "inactive_file")
_BLAS_BUFFERS = 2**27  # of address space, which BLAS maps at its first call and cannot do without


def free_host_memory(root: Path = Path("/")) -> int:
    """Bytes that this process can allocate without swapping or being killed."""
    return min(
        [int(psutil.virtual_memory().available), *_cgroup_headrooms(root), *_rlimit_headrooms()]
    )


def _rlimit_headrooms() -> Iterator[int]:
    """Under `ulimit -v` and `ulimit -d`, where the system has them."""
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        for name, used in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")):
            if (limit := process.rlimit(name)[0]) != psutil.RLIM_INFINITY:
                yield max(0, limit - getattr(process.memory_info(), used) - _BLAS_BUFFERS)


def _cgroup_headrooms(root: Path) -> Iterator[int]:
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount = root / "sys/fs/cgroup" / ("memory" if controllers else "")
        group = Path(name.lstrip("/"))
        # Any ancestor can set the limit, and a container sees its own group as the top one.
        for folder in (group, *group.parents):
            yield from _headroom(mount / folder, *(_V1 if controllers else _V2))


def _headroom(folder: Path, limit: str, usage: str, cache: str) -> Iterator[int]:
    try:
        free = int((folder / limit).read_text()) - int((folder / usage).read_text())
        statistics = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
    except (OSError, ValueError):  # no such group, or its limit is "max"
        return
    yield max(0, free + int(statistics.get(cache, 0)))


class ForkSafeLock:
    """A reentrant lock for a module, which a forked child never inherits from another thread."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew)

    def _renew(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


_lock = ForkSafeLock()
_limits = ExitStack()
_jobs: list[int] = []  # the thread of each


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
    """Keep NumPy's private BLAS threads asleep during a job.

    A job alternates large products, on SciPy's BLAS or another library's, with small host algebra
    in NumPy. Idle BLAS threads spin, so two pools that take turns can make a small fit 9 times
    slower. The setting is process-wide, so the last of any concurrent jobs restores it.
    """
    with _lock:
        if not _jobs:
            _limits.enter_context(_numpy_blas().limit(limits=1))
        _jobs.append(threading.get_ident())
    try:
        yield
    finally:
        with _lock:
            _jobs.remove(threading.get_ident())
            if not _jobs:
                _limits.close()


def _forget_other_jobs() -> None:
    """A forked child has none of the other threads, which would have ended their jobs."""
    _jobs[:] = [thread for thread in _jobs if thread == threading.get_ident()]
    if not _jobs:
        _limits.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_jobs)
