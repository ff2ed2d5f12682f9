"""A pytest plugin that prints each failure's traceback at once.

pytest itself prints them when the session ends, which a crash or a time-out prevents.
"""

import sys

import pytest


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.failed:
        print(f"\n{report.nodeid} failed:\n{report.longreprtext}", file=sys.__stderr__, flush=True)
