"""Time one job, in this process: python -m benchmarks.measure JOB ARGUMENTS SECONDS."""

import json
import sys
import threading
import time
import warnings

import psutil

import spectral_arl as sa

from . import floors, jobs


def watched(run):
    """The result, its seconds, and the most resident memory that it added."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    result = run()
    seconds = time.perf_counter() - start
    done.set()
    return result, seconds, max(sizes) - sizes[0]


def measure(name: str, arguments: dict, budget: float) -> dict:
    """The best of as many runs as fit in `budget` seconds, after one that warms up and is watched.

    A full run has at least three, but on a CPU a first run of over 20 seconds stands alone. A fit
    returns host arrays, so it is synchronised.
    """
    job, gpu = getattr(jobs, name)(**arguments), arguments.get("gpu", False)
    sa.fit(*jobs.table("gaussian:3", 50), kernel=sa.RBF(1), ridge=1)  # imports are not the job's
    result, first, peak = watched(job.run)
    times, fewest = [first] * (first > 20 and not gpu), 3 if budget > 1 and first < 20 else 1
    while len(times) < fewest or (sum(times) < budget and len(times) < 200):
        start = time.perf_counter()
        job.run()
        times.append(time.perf_counter() - start)
    return {
        "seconds": min(times),
        "first": first,
        "runs": len(times),
        "bytes": floors.routines(arguments["backend"], gpu).peak() if gpu else peak,
        "solver": repr(getattr(result, "solver", "")) if isinstance(result, sa.Encoder) else "",
        "probe": job.probe(result) if job.probe else None,
    }


if __name__ == "__main__":
    warnings.simplefilter("error", sa.BackendFallbackWarning)
    warnings.filterwarnings("error", 'dtype="float32" is not accurate')
    warnings.filterwarnings("error", "Conjugate gradients in")
    print(json.dumps(measure(sys.argv[1], json.loads(sys.argv[2]), float(sys.argv[3]))))
