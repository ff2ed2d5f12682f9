"""Numbers as people write them: 1,007.50, $12, 13.5%, (40), 0.52- and words in their place.

Files and data frames both read a column of text through `NumberText`. The libraries for this either
need to be told the locale, or guess at each cell alone, and so take 1.250 for 1250.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from spectral_arl_backends import Host

from ..._data.classes import ALWAYS_CLASSES, FEW_CLASSES, like_an_identifier
from .spelling import MISSING_NUMBERS, Unreadable, spelling_key

NO_NUMBER = "where numbers are needed."
STRAY = ("code", "measure", "other")  # the kinds of text that have digits, but are no numbers

_MOST_WORDS = 10
_AS_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    "\u00a0\u2009\u202f\u3000\u2212\u2013\u2019\uffe1\uffe5\u066a\u066b\u066c", "    --'£¥%.'"
)
_OTHER_DIGIT = re.compile(r"[^\D0-9]")  # such as Arabic's or Devanagari's
_CURRENCY_NAME = re.compile(
    "AED|ARS|AUD|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KES|KRW|MXN|MYR"
    "|NGN|NOK|NZD|PHP|PLN|RMB|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR"
    "|Fr|Ft|Kč|kr|lei|Rp|Rs|zł|円|元|원"
)
_WITH_POINT = ("", "%", "$", "£", "¥", "₹", "AUD", "CHF", "CNY", "GBP", "INR", "JPY", "USD")
_EXPONENT, _INFINITY = "[eE][-+]?[0-9]+", r"(?i:\binf(?:inity)?\b)"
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
_RANGE = re.compile(r"[0-9]+ ?\+|[<>≤≥]=? ?[0-9]+|[0-9]+ ?- ?[0-9]+")
# A number with a unit that is not read: 5 mg/dL, 70kg, $1.2K, R 12.50; not 021xx or 2015 Ford.
_MEASURE = re.compile(
    r"[-+]?[0-9][0-9.,]*(?: [a-zµ°][^\s\d]*| [A-Z]{1,3}|[kK]|kg|lbs?|cm|km|mg)"
    r"|[-+]?(?:[$£€¥][0-9][0-9.,]* ?|[0-9]+[.,][0-9]+)[A-Za-z]{1,3}"
    r"|[A-Za-z]{1,3} [0-9][0-9., ]*[.,][0-9]{2}"
)


@dataclass(frozen=True)
class Notation:
    """How a column's numbers are written as text.

    `decimal` is their decimal mark, if they have separators or a comma. `unit` is a currency or %.
    `words` stand in the place of a number, as Exempt does, and each has an indicator.
    """

    decimal: str = field(default="", compare=False)
    unit: str = field(default="", compare=False)
    words: tuple[str, ...] = ()

    @property
    def description(self) -> str:
        """For a report, such as "amounts of $"."""
        if self.unit == "%":
            return "percentages, as fractions"
        return f"amounts of {self.unit}" if self.unit else "numbers"


PLAIN = Notation()


@dataclass(frozen=True)
class DecimalHints:
    """The decimal mark that the user has `declared`, and the one that a file shows `elsewhere`.

    With `doubts_point`, as among semicolons, 1.250 may well be a thousand and a quarter. `earlier`
    is the mark of the column's earlier batches. `for_model` says that these are a model's new rows.
    """

    declared: str = ""
    elsewhere: str = ""
    doubts_point: bool = False
    earlier: str = ""
    for_model: bool = False


class Form(NamedTuple):
    """What a text is. A "word" has no digit, and a "code" is like V57.

    A number has its digits at `span`, and can be read with each of the decimal `marks`. A
    "constant", such as True, is its `sign`. A "measure", like 5 kg, has a unit that is not read.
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
        return next((m for m in self.marks if m in self.digits), "") * (len(self.marks) > 1)


def form_of(text: str) -> Form:
    lower = text.strip().lower()
    if lower in MISSING_NUMBERS:
        return Form("gap")
    if lower in ("true", "false"):
        return Form("constant", sign=int(lower == "true"))
    if not (found := _DIGITS.search(text)):
        is_zero = text.count("-") == 1 and _is_unit(text.replace("-", "").strip())  # as in accounts
        return Form("constant", sign=0) if is_zero else Form("word")
    digits, before, after = found[0], text[: found.start()], text[found.end() :]
    after = after.lstrip("-") if digits[-1] in ".," else after  # 12,- has no cents
    marks = "".join(mark for mark, pattern in _WITH_MARK.items() if pattern.fullmatch(digits))
    if marks and (around := _AROUND.fullmatch(f"{before}#{after}".strip())):
        sign, unit = "".join(around.group(1, 3, 4, 6)), around[2] or around[5]
        has_unit = _is_unit(unit) and not (around[2] and around[5]) and not before[-1:].isalpha()
        if sign in _SIGNS and (has_unit or not unit):
            unit = unit.removesuffix(".")
            return Form("number", digits, slice(*found.span()), marks, _SIGNS[sign], unit)
    if digits.isalpha():
        return Form("word")
    if _MEASURE.fullmatch(text.strip()):
        return Form("measure")
    is_code = _CODE.fullmatch(text.strip()) or _LIST_OF_CODES.fullmatch(text.strip())
    return Form("code" if is_code else "other")


def _is_unit(text: str) -> bool:
    sign = re.sub("^[A-Z]{0,3}", "", text)  # as in US$
    is_sign = len(sign) == 1 and unicodedata.category(sign) == "Sc"
    return is_sign or text == "%" or bool(_CURRENCY_NAME.fullmatch(text.removesuffix(".")))


def is_number(text: str) -> bool:
    """Whether `text` is a number with no unit."""
    return (form := form_of(text)).kind == "number" and not form.unit


def is_fraction(text: str) -> bool:
    return ("." in text or "," in text) and is_number(text)


def number_text(value: float, mark: str = ".") -> str:
    """A typed number, for a column that also has text. No other cell can change its reading."""
    text = str(value).removesuffix(".0")
    is_doubtful = text[-4:-3] == "." and bool(form_of(text).doubtful_mark)
    return (text + "0" * is_doubtful).replace(".", mark)


class NumberText:
    """A column's distinct `texts`, of which each is in `counts` rows, seen as numbers."""

    def __init__(self, texts: Sequence[str], counts: Host) -> None:
        self._counts = counts
        # Most texts differ only in their digits, so each shape, such as $9,999, is parsed once.
        joined = "\0".join([text.replace("\0", "") for text in texts])
        self._is_ascii = joined.isascii()
        if not self._is_ascii:
            joined = _OTHER_DIGIT.sub(lambda d: str(int(d[0])), joined.translate(_AS_ASCII))
        data = np.frombuffer(joined.encode(errors="replace"), "uint8").copy()
        is_digit = (data >= ord("0")) & (data <= ord("9"))
        data[is_digit & ((data != ord("0")) | np.r_[False, is_digit[:-1]])] = ord("9")
        shapes = data.tobytes().decode().split("\0")[: len(texts)]
        numbers = {shape: k for k, shape in enumerate(dict.fromkeys(shapes))}
        self._joined = joined
        self._shape_of = np.fromiter(map(numbers.__getitem__, shapes), "int32", len(texts))
        self._forms = list(map(form_of, numbers))
        self._rows = np.bincount(self._shape_of, counts, len(numbers))
        self._numbers = [form for form in self._forms if form.kind == "number"]
        others = np.flatnonzero(~self._are("number")).tolist()
        self._texts = {j: texts[j] for j in others}  # those of the numbers would fill the memory

    def _are(self, *kinds: str) -> Host:
        return np.array([form.kind in kinds for form in self._forms], bool).take(self._shape_of)

    def rows(self, *kinds: str) -> int:
        return int(self._counts[self._are(*kinds)].sum())

    def distinct(self, *kinds: str) -> int:
        return int(self._are(*kinds).sum())

    @property
    def others(self) -> list[str]:
        """The texts that are no numbers."""
        return list(self._texts.values())

    @property
    def are_bare(self) -> bool:
        """Whether all the numbers could be codes, like 250.83."""
        return self._is_ascii and all(form.is_bare for form in self._numbers)

    @property
    def are_digits(self) -> bool:
        """Whether all the numbers are plain digits."""
        return all(form.is_bare and form.digits.isdigit() for form in self._numbers)

    @property
    def are_codes(self) -> bool:
        """Whether the numbers are like postcodes, or stand among codes such as V57."""
        lengths = {len(form.digits) for form in self._numbers}
        padded = any(form.digits.startswith("09") for form in self._numbers)
        if padded and len(lengths) == 1 and self.are_digits:
            return True
        # Where the values are too many for categories, a few such texts are more likely slips.
        too_many = like_an_identifier(len(self._counts), int(self._counts.sum()))
        are_slips = too_many and self.has_many_numbers
        letters = sum(len(key) == 1 and key.isalpha() for key in self._spellings)
        are_several = self.rows("code") > 1 or bool(self.rows("code") and letters)
        return are_several and not are_slips and all(f.is_bare for f in self._numbers)

    @property
    def are_capped(self) -> bool:
        """Whether a few counts stand beside ranges of others, as in 0, 1, 2 and 3+."""
        strays = [self._texts[j].strip() for j in np.flatnonzero(self._are(*STRAY)).tolist()]
        are_few = self.are_digits and self.distinct("number") <= FEW_CLASSES
        return are_few and self.rows(*STRAY) > 1 and all(map(_RANGE.fullmatch, strays))

    @property
    def may_be_codes(self) -> bool:
        """Whether categories are sound advice, for a column that cannot be read as numbers."""
        return not self.has_many_numbers or (self.are_bare and self.rows("code") > 0)

    @property
    def are_measures(self) -> bool:
        """Whether most rows are like 5 kg, with too many values for categories."""
        others = self.rows("word", "code", "other")
        return self.distinct("measure") > FEW_CLASSES and self.rows("measure") > others

    @property
    def has_many_numbers(self) -> bool:
        """Whether the distinct numbers are too many for categories, beside the other texts."""
        return self.distinct("number") > max(FEW_CLASSES, 4 * self.distinct("word", *STRAY))

    @cached_property
    def kind(self) -> Literal["numbers", "doubtful numbers", "categories"]:
        """Among "doubtful numbers" are some other texts, which reading them will name."""
        others = self.rows("word", *STRAY)
        if self.are_measures:
            return "doubtful numbers"
        if self.rows("constant") and not (self._numbers or others):  # such as True and False
            return "numbers"
        if not self._numbers or self.are_codes or self.are_capped:
            return "categories"
        if self.rows("number") < max(others, self.rows("constant")) and not self.has_many_numbers:
            return "categories"
        if self.rows(*STRAY) or len(self.words) < len(self._spellings):
            return "doubtful numbers"
        are_levels = others and self.are_digits and self.distinct("number") <= ALWAYS_CLASSES
        return "categories" if are_levels else "numbers"

    @cached_property
    def _spellings(self) -> dict[str, Counter[str]]:
        found: dict[str, Counter[str]] = {}
        for j in np.flatnonzero(self._are("word")).tolist():
            text = self._texts[j]
            found.setdefault(spelling_key(text), Counter())[text.strip()] += self._counts[j]
        return found

    @cached_property
    def words(self) -> tuple[str, ...]:
        """The words that get an indicator. One in a single row is more likely to be a slip."""
        repeated = [counts for counts in self._spellings.values() if counts.total() > 1]
        usual = sorted(max(sorted(counts), key=counts.__getitem__) for counts in repeated)
        return tuple(usual) if len(usual) <= _MOST_WORDS else ()

    @property
    def decimal_votes(self) -> Counter[str]:
        """For each decimal mark, the rows that can be read with only that one."""
        return self._rows_by([form.marks * (len(form.marks) == 1) for form in self._forms])

    def _rows_by(self, keys: list[str]) -> Counter[str]:
        """The rows that have each of the shapes' `keys`, other than the empty one."""
        counts: Counter[str] = Counter()
        for key, rows in zip(keys, self._rows, strict=True):
            counts.update({key: int(rows)} if key else {})
        return counts

    def _refusal(self, form: Form, cause: str, is_ambiguous: bool = False) -> Unreadable:
        position = np.argmax(self._shape_of == self._forms.index(form))
        return Unreadable(int(position), cause, is_ambiguous)

    def _decimal(self, expected: str, hints: DecimalHints) -> str:
        """The column's decimal mark.

        If a model would read a number such as 1.250 on its own, by the `expected` mark or by
        custom, then rows that show the other mark cause a refusal, and never another value.
        """
        if hints.declared:
            return hints.declared
        found = shown = hints.earlier or "".join(m for m, _ in self.decimal_votes.most_common(1))
        own_hints = DecimalHints(doubts_point=hints.doubts_point)
        for form in (form for form in self._numbers if form.doubtful_mark):
            mark = shown or _likely_decimal(form, expected, hints)
            alone = _likely_decimal(form, expected, own_hints) if hints.for_model else expected
            if not mark or mark != (found := found or mark) or alone not in ("", mark):
                cause = "which may hold a decimal mark or a separator of thousands."
                raise self._refusal(form, cause, True)
        return found or "."

    def _unit(self, expected: str) -> str:
        units = self._rows_by([form.unit for form in self._forms])
        unit = (expected or units.most_common(1)[0][0]) if units else ""
        for form in self._numbers:
            # A currency's sign is often left out, but 5 beside 5% may be either 5 or 0.05.
            is_bare = unit == "%" and not form.unit and form.digits.strip("0.,")
            if form.unit not in ("", unit) or is_bare:
                cause = f"but is in {unit} elsewhere. Convert the column to one currency or unit."
                raise self._refusal(form, cause)
        return unit

    def read(
        self, expected: Notation, hints: DecimalHints, new_words: bool = False
    ) -> tuple[Host, Host, Notation]:
        """Each text's number or NaN, its place among the `expected` words or -1, and the notation.

        With `new_words`, any other word is a gap.
        """
        values, words = np.full(len(self._counts), np.nan), np.full(len(self._counts), -1, "int8")
        known = {spelling_key(word): k for k, word in enumerate(expected.words)}
        faults = self._are(*STRAY)
        for j in np.flatnonzero(self._are("word")).tolist():
            words[j] = known.get(spelling_key(self._texts[j]), -1)
            faults[j] = words[j] < 0 and not new_words
        if faults.any():
            first = int(faults.argmax())
            fix = " Write plain numbers, all in one unit." * bool(self._are("measure")[first])
            raise Unreadable(first, NO_NUMBER + fix)
        mark, unit = self._decimal(expected.decimal, hints), self._unit(expected.unit)
        separators = {".": ", '", ",": ". '"}[mark]
        texts = np.array(self._joined.split("\0"), object)
        members = np.split(np.argsort(self._shape_of), np.cumsum(np.bincount(self._shape_of)))
        for form, at in zip(self._forms, members, strict=False):
            if form.kind == "constant":
                values[at] = form.sign
            elif form.kind == "number":
                if mark not in form.marks:
                    cause = f"but the decimal mark of the column is {mark!r}. Write it that way."
                    raise self._refusal(form, cause)
                digits = "\0".join([text[form.span] for text in texts[at]])
                digits = digits.translate(str.maketrans(mark, ".", separators))
                values[at] = form.sign * np.array(digits.split("\0"), float)
                values[at] /= 100 if form.unit == "%" else 1
        shows_mark = any("," in f.digits or separators[0] in f.digits for f in self._numbers)
        return values, words, Notation(mark * shows_mark, unit, expected.words)


def _likely_decimal(form: Form, expected: str, hints: DecimalHints) -> str:
    """The decimal mark of a column whose numbers, like 1,250, do not show it. Empty if unknown.

    Another column alone never makes a separator of thousands of it, except in money. Programs write
    points in every country, so another column's points do not give 2.463 € three decimals.
    """
    own, is_money = form.doubtful_mark, form.unit not in ("", "%")
    is_usual = own == "," or form.unit in _WITH_POINT
    if hints.elsewhere == own:
        return own * (is_usual or own == expected)
    if hints.elsewhere:
        return hints.elsewhere * (hints.elsewhere == expected or is_money)
    if expected:
        return expected
    if own == ",":  # after a currency's sign, as in $1,007
        return "." * (is_money and form.span.start >= len(form.unit))
    return "." * (is_usual and not hints.doubts_point)
