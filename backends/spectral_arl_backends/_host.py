"""The resources of the host: its free memory, and the threads of NumPy's BLAS."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import psutil

# Per cgroup version: the limit's file, the usage's file, and the reclaimable cache's statistic.
_V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")
_V2 = ("memory.max", "memory.current", "inactive_file")
_BLAS_BUFFERS = 2**27  # bytes of address space that BLAS must be able to map at its first call


def free_host_memory(root: Path = Path("/")) -> int:
    """The number of bytes that this process can allocate without swapping or being killed."""
    return min(
        [int(psutil.virtual_memory().available), *_cgroup_headrooms(root), *_rlimit_headrooms()]
    )


def _rlimit_headrooms() -> Iterator[int]:
    """The bytes left under each of `ulimit -v` and `ulimit -d`, where those limits are set."""
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        for name, used in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")):
            if (limit := process.rlimit(name)[0]) != psutil.RLIM_INFINITY:
                yield max(0, limit - getattr(process.memory_info(), used) - _BLAS_BUFFERS)


def _cgroup_headrooms(root: Path) -> Iterator[int]:
    """The bytes left under the memory limit of each control group that this process is in."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        if controllers:  # only version 1 names them
            mount, files = root / "sys/fs/cgroup/memory", _V1
        else:
            mount, files = root / "sys/fs/cgroup", _V2
        group = Path(name.lstrip("/"))
        # Any ancestor can set the limit, and a container sees its own group as the top one.
        for folder in (group, *group.parents):
            yield from _headroom(mount / folder, *files)


def _headroom(folder: Path, limit: str, usage: str, cache: str) -> Iterator[int]:
    """Yield the bytes left in the control group at `folder`, or nothing if it has no limit.

    `limit` and `usage` name its files. `cache` names the statistic of the page cache that the
    system can reclaim, which counts as free.
    """
    try:
        free = int((folder / limit).read_text()) - int((folder / usage).read_text())
        statistics = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
    except (OSError, ValueError):  # no such group, or its limit is "max"
        return
    yield max(0, free + int(statistics.get(cache, 0)))


class ForkSafeLock:
    """A reentrant lock, to be kept at the top level of a module, that is renewed after a fork.

    A child would otherwise inherit it locked, if another thread of the parent held it.
    """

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


class SharedSetting:
    """A process-wide setting that concurrent jobs change, and that the last of them restores.

    Each job calls `change` as it starts, with a stack on which to put whatever undoes it.
    """

    def __init__(self, change: Callable[[ExitStack], None]) -> None:
        self._change = change
        self._undo = ExitStack()
        self._lock = ForkSafeLock()
        self._jobs: list[int] = []  # the thread of each running job
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_other_jobs)

    def __enter__(self) -> None:
        with self._lock:
            self._change(self._undo)
            self._jobs.append(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._jobs.remove(threading.get_ident())
            if not self._jobs:
                self._undo.close()

    def _forget_other_jobs(self) -> None:
        """In a forked child, drop the jobs of the parent's other threads, which cannot end here."""
        self._jobs = [thread for thread in self._jobs if thread == threading.get_ident()]
        if not self._jobs:
            self._undo.close()


@cache
def _blas_pools() -> tuple[Any, Any]:
    """The thread pools of the BLAS that NumPy's wheel bundles, and those of every other BLAS.

    A BLAS that NumPy shares with SciPy counts among the others.
    """
    from threadpoolctl import ThreadpoolController

    pools = ThreadpoolController().select(user_api="blas")
    paths = {Path(pool["filepath"]) for pool in pools.info()}
    own = {p for p in paths if p.parent.name == "numpy.libs" or p.parents[1].name == "numpy"}
    first, second = (pools.select(filepath=list(map(str, part))) for part in (own, paths - own))
    return first, second


def _numpy_blas() -> Any:
    return _blas_pools()[0]


def threads_for_numpy() -> int:
    """The number of Python threads that may call NumPy's BLAS at once.

    If that BLAS runs on one thread, this is the number that SciPy's BLAS has. Otherwise it is 1.
    """
    own, others = ([pool.num_threads for pool in part.lib_controllers] for part in _blas_pools())
    return int(min(others, default=1)) if own == [1] else 1


def _limit_numpy_blas(undo: ExitStack) -> None:
    """Limit NumPy's own BLAS to one thread, and put on `undo` what lifts the limit."""
    if any(pool.num_threads > 1 for pool in _numpy_blas().lib_controllers):
        undo.enter_context(_numpy_blas().limit(limits=1))


ONE_THREAD_POOL = SharedSetting(_limit_numpy_blas)
"""Keeps NumPy's private BLAS threads asleep during a job.

A job alternates large products, on SciPy's BLAS or another library's, with small host algebra in
NumPy. Idle BLAS threads spin, so two pools that take turns can make a small fit 9 times slower.
"""
