"""Notice every way in which a fit gives up the path that it set out on."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import spectral_arl as sa

_LOGGERS = [logging.getLogger(name) for name in ("spectral_arl", "spectral_arl_backends")]
_WARNINGS = re.compile('our CUDA code|dtype="float32" is not accurate|Conjugate gradients in')


@dataclass
class Fallbacks:
    """The messages of the fallbacks so far, each of them once.

    `warned` has those that a user is told of: to NumPy, from our CUDA code, and from a precision or
    method that was counted on. `logged` has every attempt of a solver that gave way to the next.
    """

    warned: list[str] = field(default_factory=list)
    logged: list[str] = field(default_factory=list)


class _Collector(logging.Handler):
    def __init__(self, messages: list[str]) -> None:
        super().__init__()
        self._messages = messages

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() not in self._messages:
            self._messages.append(record.getMessage())


@contextmanager
def recorded() -> Iterator[Fallbacks]:
    """Collect the fallbacks inside the block. Other warnings are shown as usual."""
    found, levels, show = Fallbacks(), [log.level for log in _LOGGERS], warnings.showwarning
    collector = _Collector(found.logged)

    def sort_warning(message: Warning, category: type[Warning], *place: object) -> None:
        if category is not sa.BackendFallbackWarning and not _WARNINGS.search(str(message)):
            show(message, category, *place)
        elif str(message) not in found.warned:
            found.warned.append(str(message))

    for log in _LOGGERS:
        log.setLevel(logging.INFO)
        log.addHandler(collector)
    try:
        with warnings.catch_warnings(action="always", category=UserWarning):
            warnings.showwarning = sort_warning
            yield found
    finally:
        for log, level in zip(_LOGGERS, levels, strict=True):
            log.removeHandler(collector)
            log.setLevel(level)
