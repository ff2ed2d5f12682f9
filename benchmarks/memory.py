"""The most memory that is in use while a job runs, on the host or on a GPU."""

import threading
from collections.abc import Callable

import psutil

Run = Callable[[], object]


def with_peak(run: Run, backend: str, gpu: bool) -> tuple[object, int]:
    """The result of `run`, and its peak in bytes.

    On a GPU, that is the most that the library's arrays held at once. On the host, it is the most
    resident memory that the run added.
    """
    if not gpu:
        return _on_host(run)
    return {"cupy": _on_cupy, "jax": _on_jax, "torch": _on_torch}[backend](run)


def _on_host(run: Run) -> tuple[object, int]:
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    result = run()
    done.set()
    return result, max(sizes) - sizes[0]


def _on_cupy(run: Run) -> tuple[object, int]:
    """CuPy keeps no peak, and a fit empties the pool as it ends, so each allocation is watched."""
    import cupy

    pool = cupy.get_default_memory_pool()

    class Peak(cupy.cuda.MemoryHook):
        name, most = "peak", pool.used_bytes()

        def malloc_postprocess(self, **_: int) -> None:
            self.most = max(self.most, pool.used_bytes())

    with Peak() as peak:
        result = run()
    return result, peak.most


def _on_jax(run: Run) -> tuple[object, int]:
    """JAX's peak cannot be reset, so it is the job's only in a process that runs no other."""
    import jax

    result = run()
    return result, jax.devices("gpu")[0].memory_stats()["peak_bytes_in_use"]


def _on_torch(run: Run) -> tuple[object, int]:
    import torch

    torch.cuda.init()
    torch.cuda.reset_peak_memory_stats()
    result = run()
    return result, torch.cuda.max_memory_allocated()
