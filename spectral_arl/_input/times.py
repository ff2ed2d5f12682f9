"""Dates and times, typed or as text, as days since 1970 in UTC."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time

import numpy as np

from spectral_arl_backends import Host

DATE = re.compile(
    r"(?P<day>\d{1,4}([-/.])\d{1,2}\2\d{1,4}|\d{1,2}[ -][^\W\d]{3,9}[ -]\d{2,4}"
    r"|[^\W\d]{3,9} \d{1,2}, \d{4})(?:[ T](?P<clock>\d\d?:\d\d.*))?$"
)
ORDERS = ("dmy", "mdy")

_MONTH_NAMES = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class UnreadableTime(ValueError):
    """The text at `position` is no time, or `is_ambiguous`. `cause` goes on from its value."""

    def __init__(self, position: int, cause: str, is_ambiguous: bool = False) -> None:
        super().__init__(cause)
        self.position, self.cause, self.is_ambiguous = position, cause, is_ambiguous


def has_full_year(text: str) -> bool:
    """Whether `text` has the form of a date, with four digits for its year."""
    return bool((found := DATE.match(text)) and re.search(r"\d{4}", found["day"]))


def typed_days(values: Host) -> Host | None:
    """For NumPy's times and durations, or Python's dates. None for any other values."""
    if values.dtype.kind in "Mm":
        start = np.datetime64(0, "D") if values.dtype.kind == "M" else np.timedelta64(0, "D")
        return np.asarray((values - start) / np.timedelta64(1, "D"))
    if values.dtype == object and len(values) and all(isinstance(v, date) for v in values):
        moments = (v if isinstance(v, datetime) else datetime.combine(v, time()) for v in values)
        return np.fromiter(map(_days, moments), float, len(values))
    return None


def text_days(texts: Sequence[str], order: str = "") -> tuple[Host, str]:
    """The days, and the `order` of day and month, which if not given is found from the texts."""
    readings, failures = {}, []
    for candidate in [order] if order else ORDERS:
        days: list[float] = []
        try:
            days.extend(_days(_parse(text, candidate)) for text in texts)
        except ValueError:
            failures.append(len(days))
            continue
        readings[candidate] = np.array(days)
        if all(text[:4].isdigit() for text in texts):  # the year comes first
            return readings[candidate], order
    if not readings:
        raise UnreadableTime(max(failures), _why_not(texts[max(failures)], order))
    first, *other = readings.values()
    if other and (differ := first != other[0]).any():
        raise UnreadableTime(
            int(differ.argmax()), "whose day and month may be either way round.", True
        )
    return first, order if other else next(iter(readings))


def _days(moment: datetime) -> float:
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH).total_seconds() / 86_400


def _parse(text: str, order: str) -> datetime:
    if not (has_full_year(text) and (found := DATE.match(text))):
        raise ValueError(text)
    parts = re.split(r"[-/., ]+", found["day"])
    if not all(map(str.isdigit, parts)):
        day = _first_reading(" ".join(parts), _MONTH_NAMES).date()
    else:
        named = dict(zip("ymd" if len(parts[0]) == 4 else order, map(int, parts), strict=True))
        day = date(named["y"], named["m"], named["d"])
    clock = (found["clock"] or "00:00").upper().removesuffix("UTC").replace(" ", "")
    if clock.endswith(("AM", "PM")):
        return datetime.combine(day, _first_reading(clock, ("%I:%M%p", "%I:%M:%S%p")).time())
    return datetime.combine(day, time.fromisoformat("0" * (clock[1] == ":") + clock))


def _first_reading(text: str, formats: Sequence[str]) -> datetime:
    for form in formats:
        with suppress(ValueError):
            return datetime.strptime(text, form)
    raise ValueError(text)


def _why_not(text: str, order: str) -> str:
    if DATE.match(text) and not has_full_year(text):
        return "whose year may be of any century. Write years with four digits."
    expected = {
        "dmy": " as day, month, year",
        "mdy": " as month, day, year",
        "": " like the others",
    }
    return (
        f"which cannot be read as a date{expected[order]}. Correct it, or write it as 2024-01-31."
    )
