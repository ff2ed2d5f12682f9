"""The audit: what adversaries of several families recover from a representation.

Start at `run.py`, which calls the other modules in order.

To measure: `sample.py` reads the arguments, and `split.py` divides the rows. `variables.py` and
`fine.py` give the ways to read each attribute. `findings.py` scores the probes, which
`permutation.py` and `within.py` test. `decisions.py` and `rates.py` compare decisions between
groups. `robustness.py` and `values.py` describe Z itself.

To report: `results.py` and `report.py` hold the answer. `verdict.py`, `headlines.py` and `text.py`
put it in words, and `page.py` makes it a page, from `summary.py`, `detail.py` and `charts.py`.
"""
