"""How gaps and categories are spelled, and which spellings mean the same."""

import re
import unicodedata
from collections.abc import Collection, Hashable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime

import numpy as np

_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")
MISSING_LABELS = frozenset({"", "?", "na", "n/a", "nan", "null", "<na>", *_SPREADSHEET_ERRORS})
MISSING_NUMBERS = MISSING_LABELS | {"none", "-", "--", ".", "missing"}

_INTERVAL = re.compile(r"([(\[])([^,]+), ([^,]+)([)\]])")
_TIME = re.compile(r"\d{4}-\d\d-\d\d")
_DURATION = re.compile(r"(-?\d+) ((?:nano|micro|milli)?)seconds")
_NANOSECONDS = {"nano": 1, "micro": 10**3, "milli": 10**6, "": 10**9}


class Unreadable(ValueError):
    """The text at `position` cannot be read, or `is_ambiguous`. `cause` goes on from its value."""

    def __init__(self, position: int, cause: str, is_ambiguous: bool = False) -> None:
        super().__init__(cause)
        self.position, self.cause, self.is_ambiguous = position, cause, is_ambiguous


def missing_labels(labels: Iterable[str]) -> frozenset[str]:
    """The marks for a gap among these `labels`, in lower case.

    NA is none of them beside other codes, such as EU or ZA, or where empty cells mark the gaps.
    """
    texts = set(labels)
    others = {text for text in texts if text.lower() not in MISSING_LABELS}
    are_codes = all(re.fullmatch("[A-Z]{2,5}", text) for text in others)
    is_name = "" in texts or (are_codes and others - {"YES", "NO", "TRUE", "FALSE"})
    return MISSING_LABELS - {"na"} if is_name else MISSING_LABELS


def spelling_key(text: str) -> str:
    """What is left of a label without its case, spacing, Unicode form and final full stop."""
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return folded.removesuffix(".") or folded


def known_spellings(labels: Sequence[str], known: Sequence[str]) -> dict[str, str]:
    """For each of `labels`, the first of the `known` ones, or else of these, with its key."""
    first = {spelling_key(label): label for label in reversed([*known, *labels])}
    exact = set(known)
    return {label: label if label in exact else first[spelling_key(label)] for label in labels}


def as_number(text: str) -> float | None:
    """The value of a label such as "1", "1.0" or "True". Integers keep all their digits."""
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        return float({"false": 0.0, "true": 1.0}.get(text.lower(), text))
    return None


def are_among(values: np.ndarray, words: Collection[str]) -> np.ndarray:
    """Which of these numbers or texts are among `words`, by their value or their `spelling_key`."""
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
    """What a category's text stands for, whatever type or unit it had. None for mere text."""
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
    spellings: dict[Hashable, list[str]] = {}
    for label in known if values else ():
        spellings.setdefault(_value(label, numbers), []).append(label)
    return {
        label: found[0]
        for label, value in values.items()
        if len(found := spellings.get(value, [])) == 1
    }


def shorter_intervals(labels: Iterable[str]) -> list[str]:
    """The labels such as (0, 5] that stand for the same interval as a longer one, (0.0, 5.0]."""
    spellings: dict[Hashable, list[str]] = {}
    for label in filter(_INTERVAL.fullmatch, labels):
        spellings.setdefault(_value(label, True) or label, []).append(label)
    return [label for same in spellings.values() for label in same if label != max(same, key=len)]
