"""The run behind ci/gpu: each library's tests and cases, into one report and one log."""

import argparse
import os
import platform
import re
import subprocess
import sys
import time
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from . import data, optimality, plans, suite
from .processes import last_line, run_python
from .report import markdown

_LIBRARIES = {"cupy": "CuPy", "jax": "JAX", "torch": "PyTorch", "numpy": "NumPy"}
_TESTS = [
    "tests/backends/test_backends.py",
    "tests/backends/test_cuda_kernels.py",
    "tests/backends/test_gpu_precision_and_memory.py",
]
_REHEARSED_TESTS = "agrees or tiles or test_cuda_kernels or test_gpu_precision_and_memory"
_REHEARSAL_SCALE = 40
_BUDGET = 0.05  # seconds for which a case is repeated, after its first run
_DESCRIBE = """
import sys
from spectral_arl_backends import adapter_named
ops = adapter_named(*sys.argv[1:])
print(sys.modules[ops.name].__version__, f"on {ops.describe()}, {ops.free_memory() >> 30} GiB free")
"""


@dataclass
class Run:
    """What has been found so far.

    `pending` names the steps that have not finished, and `failures` has those of devices and tests.
    """

    args: argparse.Namespace
    plan: plans.Plan
    pending: list[str]
    devices: dict[str, str] = field(default_factory=dict)
    tests: dict[str, str] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    results: dict[str, dict] = field(default_factory=dict)

    def faults(self) -> list[str]:
        """Every reason for which the run fails."""
        found = self.failures + suite.faults(self.plan, self.results)
        for name, result in self.results.items():
            found += [f"{name} fell back: {message}" for message in result.get("logged", [])]
            if "skipped" in result:
                found.append(f"{name} did not run: {result['skipped']}.")
            if data.is_stand_in(result.get("data", "")) and not self.args.rehearse:
                found.append(f"{name} ran on {result['data']}. See `ci/gpu --vendor`.")
        if self.pending:
            found.append(f"{len(self.pending)} steps did not finish, from {self.pending[0]} on.")
        return found

    def report(self) -> str:
        faults, args = self.faults(), self.args
        title = "GPU run"
        about = [f"Python {platform.python_version()}, NumPy {version('numpy')}, SciPy"]
        about.append(f"{version('scipy')}, {os.cpu_count()} cores.")
        if args.rehearse:
            title = "Rehearsal of the GPU run"
            about.append("No GPU took part, so the times and their targets say nothing of one.")
        if args.scale != 1:
            about.append(f"The sizes are divided by {args.scale}.")
        if args.only:
            about.append(f"Only the steps that match `{args.only}` ran.")
        about.append(f"An error against float64 fails above {optimality.TOLERANCE}.")
        about.append(f"Whole tracebacks are in {args.log.name}.")
        libraries = [[name, self.devices[name], self.tests.get(name, "")] for name in self.devices]
        parts = [
            f"# {title}: {'FAILED' if faults else 'passed'}",
            "\n".join(f"- {fault}" for fault in faults),
            " ".join(about),
            markdown(["library", "version and device", "tests"], libraries),
            *suite.tables(self.plan, self.results),
        ]
        return "\n\n".join(filter(None, parts)) + "\n"

    def save(self) -> None:
        """Write the report. That is done after each step, in case the run is cut short."""
        (self.args.out / "gpu.md").write_text(self.report(), encoding="utf-8")


def uses_double(library: str, args: argparse.Namespace) -> bool:
    return args.rehearse and library == "cupy"


def find_device(run: Run, library: str) -> bool:
    """Record the library's device, or why it has none. No other library is imported."""
    args = run.args
    if uses_double(library, args):
        run.devices[library] = "the tests' double, on the CPU"
        return True
    words = ["-c", _DESCRIBE, library, args.device]
    done = run_python(words, 60, args.log, stdout=subprocess.PIPE)
    if done.failure:
        name = _LIBRARIES[library]
        run.failures.append(f"{name} has no {args.device.upper()} here: {done.failure}")
        return False
    run.devices[library] = last_line(done.printed)
    return True


def run_tests(run: Run, library: str, seconds: float) -> None:
    args, selection = run.args, library
    settings = {
        "SPECTRAL_ARL_REQUIRE": f"{library}:{args.device}",
        "OPENBLAS_NUM_THREADS": "1",
        "OMP_NUM_THREADS": "1",
        # Warnings are errors in the tests, and a machine's other plugins bring their own.
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    if args.rehearse:
        selection = f"{library} and ({_REHEARSED_TESTS})"
    if uses_double(library, args):
        settings |= {"SPECTRAL_ARL_REQUIRE": "", "CUDA_VISIBLE_DEVICES": ""}
    # By default pytest would hold back what a native library prints before it ends the process.
    words = ["-m", "pytest", "-v", "--capture=sys", "-p", "no:cacheprovider"]
    words += ["-p", "benchmarks.prompt_failures", *_TESTS, "-m", "", "-k", selection]
    done = run_python(words, seconds, args.log, env=os.environ | settings)
    run.tests[library] = (done.failure or last_line(done.logged)).strip("= ")
    if done.failure:
        run.failures.append(f"The tests on {library} failed: {run.tests[library]}.")
    print(f"tests/{library}: {run.tests[library]}", file=sys.stderr, flush=True)


def run_library(run: Run, library: str, steps: list[str], limit: float) -> None:
    """Take the `steps` within `limit` seconds. No one of them may use it all up."""
    args, end = run.args, time.monotonic() + limit
    for name in steps:
        if name not in run.pending:  # a case on NumPy, which another library has needed too
            continue
        seconds = min(end - time.monotonic(), limit / 2)
        if name in run.plan.cases:
            flags = ["--double"] if uses_double(library, args) else []
            run.results[name] = suite.run_case(run.plan, name, _BUDGET, seconds, args.log, flags)
        else:
            run_tests(run, library, seconds)
        run.pending.remove(name)
        run.save()


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("ci/gpu", description=__doc__)
    parser.add_argument("libraries", nargs="*", default=["cupy"], help="by default, cupy alone")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, at small sizes")
    parser.add_argument("--scale", type=int, help="divide the sizes by this")
    parser.add_argument("--only", default="", help="a regular expression for the steps' names")
    parser.add_argument("--limit", type=float, default=540, help="the seconds for each library")
    parser.add_argument("--out", type=Path, default="reports", metavar="DIR")
    args = parser.parse_args()
    for library in args.libraries:
        if library not in _LIBRARIES or (library == "numpy" and not args.rehearse):
            parser.error(f"choose cupy, jax or torch, or numpy with --rehearse; got {library}")
    args.scale = args.scale or (_REHEARSAL_SCALE if args.rehearse else 1)
    args.device, args.log = "cpu" if args.rehearse else "gpu", args.out / "gpu.log"
    return args


def main() -> int:
    args, plan, steps = read_arguments(), plans.Plan(), {}
    for library in args.libraries:
        own = plans.gpu(args.scale, library, on_gpu=not args.rehearse or uses_double(library, args))
        plan = plans.Plan(plan.cases | own.cases, plan.ratios + own.ratios)
        names = [f"tests/{library}", *own.cases]
        steps[library] = [name for name in names if re.search(args.only, name)]
    pending = list(dict.fromkeys(name for names in steps.values() for name in names))
    if not pending:
        print(f"ci/gpu: no step's name matches --only {args.only!r}.", file=sys.stderr)
        return 2
    args.out.mkdir(parents=True, exist_ok=True)
    args.log.write_bytes(b"")
    run, start = Run(args, plan, pending), time.monotonic()
    run.save()

    for library in steps:
        if not find_device(run, library):
            run.save()
            advice = "To try the steps without a GPU: ci/gpu --rehearse"
            print(f"ci/gpu: {run.failures[-1]}", advice, sep="\n", file=sys.stderr)
            return 2
    limit = args.limit - (time.monotonic() - start) / len(steps)
    for library, names in steps.items():
        run_library(run, library, names, limit)
    print(run.report())
    return 1 if run.faults() else 0


if __name__ == "__main__":
    raise SystemExit(main())
