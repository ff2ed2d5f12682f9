"""How numbers, missing values and labels are written in cells."""

import re

from .._input.columns import MISSING_LABELS

MISSING_NUMBERS = MISSING_LABELS | {"none", "-", "--", ".", "missing"}

_SPACES = " \u00a0\u202f'"


def number_pattern(decimal: str | None) -> str:
    """A number with this decimal mark. None allows a point, and no separator of thousands."""
    mark = re.escape(decimal or ".")
    whole = "[0-9]+"
    if decimal:
        whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands_marks(decimal)}][0-9]{{3}})+)"
    return f"^[-+\u2212]?(?:{whole}(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eE][-+]?[0-9]+)?$"


def thousands_marks(decimal: str) -> str:
    return ("," if decimal == "." else ".") + _SPACES


POINT, COMMA = re.compile(number_pattern(".")), re.compile(number_pattern(","))
WHICH_MARK = (
    "may hold a decimal mark or a separator of thousands. Say which the decimal mark is:"
    " --decimal . or --decimal ,"
)
# Money, percentages, accountants' negatives and the like, but not ranges such as 18-25.
NEARLY_A_NUMBER = re.compile(
    rf"(?:[-+(]? ?[$€£¥]? ?-?\d[\d.,{_SPACES}]* ?[$€£¥%]?[-)]?|[-+]?inf(?:inity)?)$", re.IGNORECASE
)


def is_number(cell: str) -> bool:
    return bool(POINT.match(cell) or COMMA.match(cell))


def is_fraction(cell: str) -> bool:
    return is_number(cell) and ("." in cell or "," in cell)
