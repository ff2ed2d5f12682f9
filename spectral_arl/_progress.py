"""Progress bars."""

import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")

_PATIENCE = 1.0  # seconds before a bar that nobody asked for appears


def track(steps: Sequence[T], label: str, progress: bool | None) -> Iterable[T]:
    """`steps`, under a bar if `progress` is True, or is None and a person is watching."""
    if not (_watched() if progress is None else progress):
        return steps
    from tqdm import tqdm

    if _in_notebook() and "ipywidgets" in sys.modules:
        from tqdm.notebook import tqdm
    bar: Iterable[T] = tqdm(steps, label, leave=False, delay=0 if progress else _PATIENCE)
    return bar


def _watched() -> bool:
    return _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")
