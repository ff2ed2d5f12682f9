"""Dates and times, typed or as text, as days since 1970 in UTC."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from typing import Literal

import numpy as np

from spectral_arl_backends import Host

from ..._core.errors import InvalidValueError
from ..._data.classes import FEW_CLASSES
from .spelling import Unreadable

DATE = re.compile(
    r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
    r"(?P<day>\d{1,4}([-/.])\d{1,2}\2\d{1,4}|\d{1,2}[ -][^\W\d]{3,9}[ -]\d{2,4}"
    r"|[^\W\d]{3,9} \d{1,2},? \d{4}|\d\d(?i:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)\d{4})"
    r"(?:(?:,? |T)(?P<clock>\d\d?:\d\d.*))?$"
)
ORDERS = ("dmy", "mdy")

_MONTH = re.compile(r"[12]\d{3}[-/]\d\d|(?:\d\d?[-/]|[^\W\d]{3,9}[ -])[12]\d{3}")
_QUARTER = re.compile(r"(?P<year>[12]\d{3})[- ]?Q(?P<quarter>[1-4])")
_NUMERIC_DAY = re.compile(r"(\d{1,4})[-/.](\d{1,2})[-/.](\d{1,4})")
_MONTH_FORMS = ("%Y %m", "%m %Y", "%b %Y", "%B %Y")
_MONTH_NAMES = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def is_date(text: str) -> bool:
    """Whether `text` starts with a day of the calendar, unlike a code such as 1234-56-78."""
    for order in ORDERS:
        with suppress(ValueError):
            return bool(_has_full_year(text) and _day(text, order))
    return False


def kind_of_text(texts: Sequence[str]) -> Literal["times", "doubtful times", "categories"]:
    """Decide from a column's distinct texts whether it holds dates. Files and frames both ask.

    Among "times" there may be a few others, which reading them will name. "doubtful times" are
    mostly like dates, but are too few to tell, or have years of two digits.
    """
    if _are_months(texts):
        return "times"
    tried = texts[:: max(1, len(texts) // 100)]
    like_dates = [t for t in tried if DATE.match(t) and (is_date(t) or not _has_full_year(t))]
    if 2 * len(like_dates) <= len(tried):
        return "categories"
    others = len(texts) - sum(map(_has_full_year, texts))
    clear = not others or len(texts) - others > max(FEW_CLASSES, 4 * others)
    return "times" if clear or _half_converted(texts) else "doubtful times"


def _are_months(texts: Sequence[str]) -> bool:
    """Whether these distinct texts are many, and all like 2024-01, 01/2024, Jan 2024 or 2024Q1.

    A few do well as categories, and may be seasons such as 2010/11.
    """
    with suppress(ValueError):
        return len(texts) > FEW_CLASSES and all(
            _QUARTER.fullmatch(t) or (_MONTH.fullmatch(t) and _day(t, "")) for t in texts
        )
    return False


def _has_full_year(text: str) -> bool:
    """Whether `text` has the form of a date, with four digits for its year."""
    return bool((found := DATE.match(text)) and re.search(r"\d{4}", found["day"]))


def typed_days(values: Host) -> Host | None:
    """Convert NumPy's times and durations, Python's dates or pandas' periods to days.

    The result is None for values of any other type.
    """
    if values.dtype.kind in "Mm":
        start = np.datetime64(0, "D") if values.dtype.kind == "M" else np.timedelta64(0, "D")
        return np.asarray((values - start) / np.timedelta64(1, "D"))
    if values.dtype == object and len(values) and all(isinstance(v, date) for v in values):
        moments = (v if isinstance(v, datetime) else datetime.combine(v, time()) for v in values)
        return np.fromiter(map(_days, moments), float, len(values))
    if values.dtype == object and len(values) and all(type(v).__name__ == "Period" for v in values):
        starts = {period: _days(period.start_time) for period in set(values)}
        return np.fromiter(map(starts.__getitem__, values), float, len(values))
    return None


def text_days(texts: Sequence[str], order: str = "") -> tuple[Host, str]:
    """Parse `texts` as days since 1970, and return those with the order of day and month.

    If no `order` is given, it is the one that reads every text.
    """
    _refuse_half_converted(texts)
    readings, failures = {}, []
    candidates = (order,) if order else ORDERS
    for candidate in candidates:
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
        raise Unreadable(max(failures), _why_not(texts[max(failures)], order))
    first, *other = readings.values()
    if other and (differ := first != other[0]).any():
        raise Unreadable(int(differ.argmax()), "whose day and month may be either way round.", True)
    return first, order if other else next(iter(readings))


def _half_converted(texts: Sequence[str]) -> tuple[int, str] | None:
    """Find dates that a spreadsheet has read with day and month the wrong way round.

    It converted those up to the 12th, which now start with their year, and left the others as text.
    The result is the position of a converted date and a text that was left, or None.
    """
    converted, left = [], []
    for position, text in enumerate(texts):
        if not (found := _NUMERIC_DAY.match(text)):
            continue
        first, second, third = map(int, found.groups())
        if len(found[1]) == 4:
            if third > 12:
                return None
            if second != third:
                converted.append(position)
        elif max(first, second) <= 12:
            return None
        else:
            left.append(text)
    return (converted[0], left[0]) if converted and left else None


def _refuse_half_converted(texts: Sequence[str]) -> None:
    """Refuse dates of which a spreadsheet has converted some, and may have swapped their parts."""
    if found := _half_converted(texts):
        raise Unreadable(
            found[0],
            f"whose day and month a spreadsheet may have swapped: it made dates of those up to the"
            f" 12th, and left others, such as {found[1]!r}, as text. Import the column again,"
            " as text.",
        )


def _days(moment: datetime) -> float:
    """Convert a moment to days since 1970. One with no time zone is taken to be in UTC."""
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH).total_seconds() / 86_400


def _day(text: str, order: str) -> date:
    """Parse the day that `text` starts with. A month or a quarter stands for its first day."""
    if found := _QUARTER.fullmatch(text):
        return date(int(found["year"]), 3 * int(found["quarter"]) - 2, 1)
    if _MONTH.fullmatch(text):
        return _first_reading(re.sub("[-/]", " ", text), _MONTH_FORMS).date()
    if not (_has_full_year(text) and (found := DATE.match(text))):
        raise InvalidValueError(text)
    parts = re.findall(r"\d+|[^\W\d]+", found["day"])
    if not all(map(str.isdigit, parts)):
        return _first_reading(" ".join(parts), _MONTH_NAMES).date()
    named = dict(zip("ymd" if len(parts[0]) == 4 else order, map(int, parts), strict=True))
    return date(named["y"], named["m"], named["d"])


def _parse(text: str, order: str) -> datetime:
    """Parse a date with any time of day, or raise ValueError."""
    day = _day(text, order)
    found = DATE.match(text)
    clock = ((found and found["clock"]) or "00:00").upper()
    clock = clock.removesuffix("UTC").removesuffix("GMT").replace(" ", "")
    if clock.endswith(("AM", "PM")):
        return datetime.combine(day, _first_reading(clock, ("%I:%M%p", "%I:%M:%S%p")).time())
    if clock[1] == ":":
        clock = "0" + clock
    return datetime.combine(day, time.fromisoformat(clock))


def _reads(text: str, order: str) -> bool:
    """Whether `text` can be parsed with day and month in this `order`."""
    with suppress(ValueError):
        return bool(_parse(text, order))
    return False


def _first_reading(text: str, formats: Sequence[str]) -> datetime:
    """Parse `text` by the first of the `formats` that fits it, or raise ValueError."""
    for form in formats:
        with suppress(ValueError):
            return datetime.strptime(text, form)
    raise InvalidValueError(text)


def _why_not(text: str, order: str) -> str:
    """Say why `text` cannot be read as a date, as the end of a message about its cell."""
    if DATE.match(text) and not _has_full_year(text):
        return "whose year may be of any century. Write years with four digits."
    if is_date(text) and not any(_reads(text, candidate) for candidate in ORDERS):
        return "whose time of day cannot be read. Write it as 13:45:00, and any zone as +01:00."
    expected = {
        "dmy": " as day, month, year",
        "mdy": " as month, day, year",
        "": " like the others",
    }
    return (
        f"which cannot be read as a date{expected[order]}. Correct it, or write it as 2024-01-31."
    )
