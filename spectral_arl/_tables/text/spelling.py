"""How gaps and categories are spelled, and which spellings mean the same."""

import re
import unicodedata
from collections.abc import Collection, Hashable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime

import numpy as np

from ..._core.errors import InvalidValueError

_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")
MISSING_LABELS = frozenset({"", "?", "na", "n/a", "nan", "null", "<na>", *_SPREADSHEET_ERRORS})
MISSING_NUMBERS = MISSING_LABELS | {"none", "-", "--", ".", "missing"}

_INTERVAL = re.compile(r"([(\[])([^,]+), ([^,]+)([)\]])")
_TIME = re.compile(r"\d{4}-\d\d-\d\d")
_DURATION = re.compile(r"(-?\d+) ((?:nano|micro|milli)?)seconds")
_NANOSECONDS = {"nano": 1, "micro": 10**3, "milli": 10**6, "": 10**9}


class Unreadable(InvalidValueError):
    """The text at `position` cannot be read, or `is_ambiguous`.

    `cause` is the end of a sentence that starts by naming the cell and its value.
    """

    def __init__(self, position: int, cause: str, is_ambiguous: bool = False) -> None:
        super().__init__(cause)
        self.position, self.cause, self.is_ambiguous = position, cause, is_ambiguous


def missing_labels(labels: Iterable[str]) -> frozenset[str]:
    """Return the texts, in lower case, that mark a gap in a column with these `labels`.

    NA is none of them beside other codes, such as EU or ZA, or where empty cells mark the gaps.
    """
    texts = set(labels)
    others = {text for text in texts if text.lower() not in MISSING_LABELS}
    are_codes = all(re.fullmatch("[A-Z]{2,5}", text) for text in others)
    is_name = "" in texts or (are_codes and others - {"YES", "NO", "TRUE", "FALSE"})
    return MISSING_LABELS - {"na"} if is_name else MISSING_LABELS


def spelling_key(text: str) -> str:
    """Strip a label of its case, spacing, Unicode form and final full stop, for comparison."""
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return folded.removesuffix(".") or folded


def known_spellings(labels: Sequence[str], known: Sequence[str]) -> dict[str, str]:
    """Map each of `labels` to the first text with its `spelling_key`, preferring `known` ones."""
    first = {spelling_key(label): label for label in reversed([*known, *labels])}
    exact = set(known)
    return {label: label if label in exact else first[spelling_key(label)] for label in labels}


def as_number(text: str) -> float | None:
    """Parse a label such as "1", "1.0" or "True", or return None. Integers stay exact."""
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        return float({"false": 0.0, "true": 1.0}.get(text.lower(), text))
    return None


def are_among(values: np.ndarray, words: Collection[str]) -> np.ndarray:
    """Mark the numbers or texts that are among `words`, by their value or their `spelling_key`."""
    numbers = {as_number(word) for word in words} - {None}
    if values.dtype.kind in "iuf":
        return np.isin(values, np.array(list(numbers), np.result_type(values, "float32")))
    keys = set(map(spelling_key, words))
    return np.array(
        [
            isinstance(v, str)
            and (spelling_key(v) in keys or bool(numbers and as_number(v) in numbers))
            for v in values.tolist()
        ],
        bool,
    )


def _value(label: str, numbers: bool) -> Hashable:
    """Return the interval, duration, time or number that a label spells, or None for mere text."""
    if interval := _INTERVAL.fullmatch(label):
        ends = tuple(_value(end, True) for end in interval.group(2, 3))
        return None if None in ends else (interval[1], *ends, interval[4])
    if duration := _DURATION.fullmatch(label):
        return "duration", int(duration[1]) * _NANOSECONDS[duration[2]]
    if _TIME.match(label):
        with suppress(ValueError):
            return datetime.fromisoformat(label)
    return as_number(label) if numbers else None


def same_values(
    labels: Iterable[str], known: Collection[str], numbers: bool = True
) -> dict[str, str]:
    """Map each new one of `labels` to the one `known` label with its value: 1.0 to 1, and so on."""
    values = {
        label: value
        for label in labels
        if label not in known and (value := _value(label, numbers)) is not None
    }
    if not values:
        return {}
    spellings: dict[Hashable, list[str]] = {}
    for label in known:
        spellings.setdefault(_value(label, numbers), []).append(label)
    return {
        label: found[0]
        for label, value in values.items()
        if len(found := spellings.get(value, [])) == 1
    }


def shorter_intervals(labels: Iterable[str]) -> list[str]:
    """List the labels such as (0, 5] that have a longer spelling beside them, as (0.0, 5.0]."""
    spellings: dict[Hashable, list[str]] = {}
    for label in filter(_INTERVAL.fullmatch, labels):
        spellings.setdefault(_value(label, True) or label, []).append(label)
    return [label for same in spellings.values() for label in same if label != max(same, key=len)]
