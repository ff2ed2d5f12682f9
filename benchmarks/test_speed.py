"""The comparisons with scikit-learn, in one process: pytest benchmarks/test_speed.py.

In each group's table, the figures in brackets are the ratios to the fastest. Nothing is asserted of
a time.
"""

import os

import pytest

from . import jobs, plans

PLAN = plans.Plan()
plans.core(PLAN, 10 if os.environ.get("SPECTRAL_ARL_QUICK") else 1)


@pytest.mark.parametrize("name", PLAN.cases)
def test_speed(benchmark, name):
    job, arguments = PLAN.cases[name]
    run = getattr(jobs, job)(**arguments).run
    benchmark.group = name.partition("/")[0]
    slow = job == "literal"
    assert benchmark.pedantic(run, rounds=1 if slow else 3, warmup_rounds=1 - slow) is not None
