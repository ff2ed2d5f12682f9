"""Time one job in this process, check its result, and print what was found as JSON."""

import argparse
import json
import time
from contextlib import ExitStack
from dataclasses import asdict

import spectral_arl as sa

from . import fallbacks, jobs, memory


def measure(name: str, arguments: dict, budget: float) -> dict:
    """The best of as many runs as fit in `budget` seconds, after one that warms up and is watched.

    A full run has at least three, but on a CPU a first run of over 20 seconds stands alone. A fit
    returns host arrays, so it is synchronised. The result that is checked is the last run's.
    """
    job, gpu = getattr(jobs, name)(**arguments), arguments.get("gpu", False)
    # Imports are not the job's.
    sa.fit(*jobs.table("gaussian:3", 50), kernel=sa.RBF(1), ridge=1, adversary="linear")
    with fallbacks.recorded() as gave_way:
        start = time.perf_counter()
        result, peak = memory.with_peak(job.run, arguments.get("backend", "numpy"), gpu)
        first = time.perf_counter() - start
        times = [first] if first > 20 and not gpu else []
        fewest = 3 if budget > 1 and first < 20 else 1
        while len(times) < fewest or (sum(times) < budget and len(times) < 200):
            start = time.perf_counter()
            result = job.run()
            times.append(time.perf_counter() - start)
        probe = job.probe(result) if job.probe else None
        errors = job.check(result) if job.check else {}
    return {
        "seconds": min(times),
        "first": first,
        "runs": len(times),
        "bytes": peak,
        "solver": repr(result.solver) if isinstance(result, sa.Encoder) else "",
        "data": job.data,
        "errors": errors,
        **asdict(gave_way),
        "probe": probe,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", help="a function of benchmarks.jobs")
    parser.add_argument("arguments", type=json.loads, help="its arguments, as JSON")
    parser.add_argument("budget", type=float, help="the seconds for which to repeat it")
    parser.add_argument("--double", action="store_true", help="put the tests' double for CuPy")
    args = parser.parse_args()
    with ExitStack() as stack:
        if args.double:
            from .double import in_place_of_cupy  # which needs pytest

            stack.enter_context(in_place_of_cupy())
        print(json.dumps(measure(args.job, args.arguments, args.budget)))


if __name__ == "__main__":
    main()
