"""Every solver on every backend, beside peers and bare routines, each in its own process."""

import json
import os
import platform
import re
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from . import data, plans
from .report import command_line, markdown

_PEERS = {"himalaya": "himalaya", "concept-erasure": "concept_erasure", "cca-zoo": "cca_zoo"}


def machine() -> dict:
    import scipy.linalg
    from threadpoolctl import threadpool_info

    command = [sys.executable, "-m", "spectral_arl", "backends", "--json"]
    return {
        "processor": platform.processor() or platform.machine(),
        "cores": os.cpu_count(),
        "versions": {"numpy": np.__version__, "scipy": scipy.__version__},
        "blas": sorted({f"{p['internal_api']} {p.get('architecture')}" for p in threadpool_info()}),
        "backends": json.loads(subprocess.check_output(command))["backends"],
        "adult": "real" if data.available("adult") else "generated",
    }


def run_case(job: str, arguments: dict, budget: float, left: float) -> dict:
    peer = _PEERS.get(arguments.get("library"))
    if peer and not find_spec(peer):
        return {"skipped": f"{peer} is not installed"}
    command = [sys.executable, "-m", "benchmarks.measure", job, json.dumps(arguments), str(budget)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=max(left, 0.01))
    except subprocess.TimeoutExpired:
        return {"skipped": "out of time"}
    if done.returncode:
        return {"failed": (done.stderr.strip().splitlines() or [f"exit {done.returncode}"])[-1]}
    return json.loads(done.stdout.splitlines()[-1])


def evaluate(ratio: plans.Ratio, results: dict) -> dict | None:
    top, bottom = results.get(ratio.top, {}), results.get(ratio.bottom, {})
    if "seconds" not in top or (isinstance(ratio.bottom, str) and "seconds" not in bottom):
        return None
    if ratio.measure == "difference":
        value = float(np.abs(np.subtract(top["probe"], bottom["probe"])).max())
        label = f"largest difference in Z, {ratio.top} and {ratio.bottom}"
    elif ratio.measure == "accuracy":
        value = top["probe"][0] - bottom.get("probe", [0])[0]
        label = f"accuracy of {ratio.top}, in %" + f", less that of {ratio.bottom}" * bool(bottom)
    elif ratio.measure == "bytes":
        value = top["bytes"] / ratio.bottom
        label = f"peak memory of {ratio.top}, over {ratio.bottom / 2**20:,.0f} MiB"
    elif not isinstance(ratio.bottom, str):
        value, label = top["seconds"] / ratio.bottom, f"{ratio.top} over {ratio.bottom} seconds"
    else:
        value, label = top["seconds"] / bottom["seconds"], f"{ratio.top} over {ratio.bottom}"
    sign, _, bound = ratio.target.partition(" ")
    met = (value <= float(bound) if sign == "<=" else value >= float(bound)) if sign else None
    return {"ratio": label, "value": value, "target": ratio.target, "met": met}


def plot(results: dict, path: Path) -> None:
    from matplotlib.figure import Figure

    timed = dict(sorted((name, r) for name, r in results.items() if "seconds" in r))
    groups = list(dict.fromkeys(name.partition("/")[0] for name in timed))
    colours = [f"C{groups.index(name.partition('/')[0])}" for name in timed]
    figure = Figure(figsize=(10, 1 + 0.2 * len(timed)), layout="constrained")
    panels = [("seconds", 1, "seconds"), ("bytes", 2**20, "peak MiB beyond the input")]
    for ax, (key, unit, label) in zip(figure.subplots(1, 2, sharey=True), panels, strict=True):
        ax.scatter(
            [max(r[key] / unit, key == "bytes") for r in timed.values()], list(timed), c=colours
        )
        ax.set(xscale="log", xlabel=label, ylim=(len(timed), -1))
        ax.grid(color="0.9")
        ax.set_axisbelow(True)
    figure.savefig(path, dpi=110)


def main() -> int:
    parser = command_line(__doc__, "small sizes, whose ratios mean little")
    parser.add_argument("--plan", choices=["cpu", "gpu", "rehearsal"], default="cpu")
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    parser.add_argument("--rounds", type=int, default=1, help="keep each case's best of so many")
    parser.add_argument("--deadline", type=float, default=86_400, help="skip what is left after it")
    parser.add_argument("--libraries", nargs="+", help="by default, all that can run")
    args, start = parser.parse_args(), time.monotonic()

    about, results = machine(), {}
    usable = "gpu" if args.plan == "gpu" else "available"
    backends = [b["name"] for b in about["backends"] if b[usable] and b["name"] != "numpy"]
    backends = [name for name in backends if name in (args.libraries or backends)]
    if args.plan == "cpu":
        plan = plans.cpu(10 if args.quick else 1, backends)
    elif args.plan == "rehearsal":
        plan = plans.gpu(40, [name for name in backends if name != "cupy"], on_gpu=False)
    elif backends:
        plan = plans.gpu(10 if args.quick else 1, backends, on_gpu=True)
    else:
        parser.error("no library has a GPU here: see `spectral-arl backends`")
    budget = 6.0 if args.plan == "cpu" and not args.quick else 0.05
    for name in [name for name in plan.cases if re.search(args.only, name)] * args.rounds:
        (job, arguments), left = plan.cases[name], args.deadline - (time.monotonic() - start)
        result = run_case(job, arguments, budget, left) | {"arguments": arguments}
        print(name, _outcome(result), file=sys.stderr, flush=True)
        results[name] = min(results.get(name, result), result, key=_rank)
        _report(args, about, plan, results)  # so that a run that is cut short leaves its results

    ratios, stem = _report(args, about, plan, results)
    print(stem.with_suffix(".md").read_text())
    if find_spec("matplotlib") and any("seconds" in result for result in results.values()):
        plot(results, stem.with_suffix(".png"))
    wrong = any(r["met"] is False and "difference" in r["ratio"] for r in ratios)
    skipped = sum("skipped" in result for result in results.values()) * (args.plan != "cpu")
    if skipped:
        print(f"{skipped} cases did not run. Allow more time, or fewer libraries.", file=sys.stderr)
    return int(wrong or skipped > 0 or any("failed" in result for result in results.values()))


def _report(args, about: dict, plan: plans.Plan, results: dict) -> tuple[list[dict], Path]:
    ratios = [found for ratio in plan.ratios if (found := evaluate(ratio, results))]
    cases = {name: {k: v for k, v in r.items() if k != "probe"} for name, r in results.items()}
    stem = args.out / f"speed-{args.plan}"
    report = {"machine": about, "quick": args.quick, "cases": cases, "ratios": ratios}
    stem.with_suffix(".json").write_text(json.dumps(report, indent=1))
    text = "\n\n".join([json.dumps(about), *_tables(results, ratios)])
    stem.with_suffix(".md").write_text(text + "\n")
    return ratios, stem


def _rank(result: dict) -> float:
    """A failure in any round is kept."""
    return -1 if "failed" in result else result.get("seconds", np.inf)


def _outcome(result: dict) -> str:
    return (
        f"{result['seconds']:.3g}"
        if "seconds" in result
        else result.get("failed") or result["skipped"]
    )


def _tables(results: dict, ratios: list[dict]) -> list[str]:
    cases = [
        [
            name,
            _outcome(r),
            f"{r.get('first', 0):.3g}",
            f"{r.get('bytes', 0) / 2**20:.0f}",
            r.get("solver", ""),
        ]
        for name, r in sorted(results.items())
    ]
    verdicts = {True: "met", False: "MISSED", None: ""}
    targets = [[r["ratio"], f"{r['value']:.4g}", r["target"], verdicts[r["met"]]] for r in ratios]
    return [
        markdown(["case", "seconds", "first run", "peak MiB", "solver"], cases),
        markdown(["ratio", "measured", "target", ""], targets),
    ]


if __name__ == "__main__":
    raise SystemExit(main())
