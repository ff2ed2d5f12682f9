"""Classify the text of one cell: a number with its sign and unit, a gap, a word or a code."""

import re
import unicodedata
from typing import Literal, NamedTuple

from .spelling import MISSING_NUMBERS

_CURRENCY_NAME = re.compile(
    "AED|ARS|AUD|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KES|KRW|MXN|MYR"
    "|NGN|NOK|NZD|PHP|PLN|RMB|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR"
    "|Fr|Ft|Kč|kr|lei|Rp|Rs|zł|円|元|원"
)
_EXPONENT = "[eE][-+]?[0-9]+"
_INFINITY = r"(?i:\binf(?:inity)?\b)"
_DIGITS = re.compile(
    rf"(?:(?<![^\W\d])[.,])?[0-9](?:[0-9.,' ]*[0-9])?[.,]?(?:{_EXPONENT})?|{_INFINITY}"
)
# The signs, brackets and unit on either side of the digits, for which # stands.
_AROUND = re.compile(r"([-+(]?) *([^-+()#]*?) *([-(]?) *# *(\)?-?) *([^-+()#]*?) *([-)]?)")
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}
_WHOLE = {  # by decimal mark. The last form is India's, as in 12,34,567.
    ",": "[0-9]*|[1-9][0-9]{0,2}(?:[. '][0-9]{3})+",
    ".": "[0-9]*|[1-9][0-9]{0,2}(?:[, '][0-9]{3})+|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}",
}
_WITH_MARK = {
    mark: re.compile(f"(?:{whole})(?:[{mark}][0-9]*)?(?:{_EXPONENT})?|{_INFINITY}")
    for mark, whole in _WHOLE.items()
}
_CODE = re.compile(r"(?:[A-Z][A-Z./ -]*|[a-z]|[0-9]+[A-Z]+)[0-9].*|[0-9]{3,}[A-JLN-Z]")
_LIST_OF_CODES = re.compile(r"[0-9]{1,2}(?: (?:[0-9]{1,2}|[A-Z]))+")  # such as 5 9, or 13 15 B
# A number with a unit that is not read: 5 mg/dL, 70kg, $1.2K, R 12.50; not 021xx or 2015 Ford.
_MEASURE = re.compile(
    r"[-+]?[0-9][0-9.,]*(?: [a-zµ°][^\s\d]*| [A-Z]{1,3}|[kK]|kg|lbs?|cm|km|mg)"
    r"|[-+]?(?:[$£€¥][0-9][0-9.,]* ?|[0-9]+[.,][0-9]+)[A-Za-z]{1,3}"
    r"|[A-Za-z]{1,3} [0-9][0-9., ]*[.,][0-9]{2}"
)


class TextForm(NamedTuple):
    """The classification of one cell's text. A "word" has no digit, and a "code" is like V57.

    A number has its `digits` at `span`, and can be read with each of the decimal `marks`. A
    "constant", such as True, has the value `sign`. A "measure", like 5 kg, has a unit that is not
    read.
    """

    kind: Literal["number", "constant", "gap", "word", "code", "measure", "other"]
    digits: str = ""
    span: slice = slice(0)
    marks: str = ""
    sign: int = 1
    unit: str = ""

    @property
    def is_bare(self) -> bool:
        """Whether a number could be a code, like 250.83."""
        return self.sign > 0 and not self.unit and self.digits.replace(".", "", 1).isdigit()

    @property
    def doubtful_mark(self) -> str:
        """The comma or point of a number such as 1,250, which can be read in two ways."""
        if len(self.marks) < 2:
            return ""
        return next((mark for mark in self.marks if mark in self.digits), "")


def form_of(text: str) -> TextForm:
    """Classify one cell's text, and find the digits, sign and unit of a number."""
    lower = text.strip().lower()
    if lower in MISSING_NUMBERS:
        return TextForm("gap")
    if lower in ("true", "false"):
        return TextForm("constant", sign=int(lower == "true"))
    if not (found := _DIGITS.search(text)):
        is_zero = text.count("-") == 1 and _is_unit(text.replace("-", "").strip())  # as in accounts
        return TextForm("constant", sign=0) if is_zero else TextForm("word")
    digits = found[0]
    before, after = text[: found.start()], text[found.end() :]
    if digits[-1] in ".,":
        after = after.lstrip("-")  # 12,- has no cents
    marks = "".join(mark for mark, pattern in _WITH_MARK.items() if pattern.fullmatch(digits))
    if marks and (around := _AROUND.fullmatch(f"{before}#{after}".strip())):
        sign = "".join(around.group(1, 3, 4, 6))
        unit = around[2] or around[5]
        has_unit = _is_unit(unit) and not (around[2] and around[5]) and not before[-1:].isalpha()
        if sign in _SIGNS and (has_unit or not unit):
            unit = unit.removesuffix(".")
            return TextForm("number", digits, slice(*found.span()), marks, _SIGNS[sign], unit)
    if digits.isalpha():
        return TextForm("word")
    if _MEASURE.fullmatch(text.strip()):
        return TextForm("measure")
    is_code = _CODE.fullmatch(text.strip()) or _LIST_OF_CODES.fullmatch(text.strip())
    return TextForm("code" if is_code else "other")


def _is_unit(text: str) -> bool:
    """Whether `text` is a percent sign, or the sign or the name of a currency."""
    sign = re.sub("^[A-Z]{0,3}", "", text)  # as in US$
    is_sign = len(sign) == 1 and unicodedata.category(sign) == "Sc"
    return is_sign or text == "%" or bool(_CURRENCY_NAME.fullmatch(text.removesuffix(".")))


def is_number(text: str) -> bool:
    """Whether `text` is a number with no unit."""
    return (form := form_of(text)).kind == "number" and not form.unit


def is_fraction(text: str) -> bool:
    """Whether `text` is a number with no unit, and with a point or a comma."""
    return ("." in text or "," in text) and is_number(text)


def number_text(value: float, mark: str = ".") -> str:
    """Write a typed number as text, for a column that also has text.

    1.125 is written 1.1250, so that no other cell can make its point a separator of thousands.
    """
    text = str(value).removesuffix(".0")
    if text[-4:-3] == "." and form_of(text).doubtful_mark:
        text += "0"
    return text.replace(".", mark)
