"""Numbers as people write them: 1,007.50, $12, 13.5%, (40), 0.52- and words in their place.

Files and data frames both read a column of text through `NumberText`. The libraries for this either
need to be told the locale, or guess at each cell alone, and so take 1.250 for 1250.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from spectral_arl_backends import Host

from ..._data.classes import ALWAYS_CLASSES, FEW_CLASSES, like_an_identifier
from .forms import TextForm, form_of
from .spelling import Unreadable, spelling_key

NO_NUMBER = "where numbers are needed."
STRAY = ("code", "measure", "other")  # the kinds of text that have digits, but are no numbers

_MOST_WORDS = 10
_AS_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    "\u00a0\u2009\u202f\u3000\u2212\u2013\u2019\uffe1\uffe5\u066a\u066b\u066c", "    --'£¥%.'"
)
_OTHER_DIGIT = re.compile(r"[^\D0-9]")  # such as Arabic's or Devanagari's
_WITH_POINT = ("", "%", "$", "£", "¥", "₹", "AUD", "CHF", "CNY", "GBP", "INR", "JPY", "USD")
_RANGE = re.compile(r"[0-9]+ ?\+|[<>≤≥]=? ?[0-9]+|[0-9]+ ?- ?[0-9]+")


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
        """What the numbers are, for a report, such as "amounts of $"."""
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


class NumberText:
    """A column's distinct `texts`, each of which is in `counts` rows, parsed as numbers."""

    def __init__(self, texts: Sequence[str], counts: Host) -> None:
        self._counts = counts
        # Most texts differ only in their digits, so each shape, such as $9,999, is parsed once.
        joined = "\0".join([text.replace("\0", "") for text in texts])
        self._is_ascii = joined.isascii()
        if not self._is_ascii:
            joined = _OTHER_DIGIT.sub(lambda d: str(int(d[0])), joined.translate(_AS_ASCII))
        shapes = _with_nines(joined).split("\0")[: len(texts)]
        numbers = {shape: k for k, shape in enumerate(dict.fromkeys(shapes))}
        self._joined = joined
        self._shape_of = np.fromiter(map(numbers.__getitem__, shapes), "int32", len(texts))
        self._forms = list(map(form_of, numbers))
        self._rows = np.bincount(self._shape_of, counts, len(numbers))
        self._numbers = [form for form in self._forms if form.kind == "number"]
        others = np.flatnonzero(~self._are("number")).tolist()
        self._texts = {j: texts[j] for j in others}  # those of the numbers would fill the memory

    def _are(self, *kinds: str) -> Host:
        """Mark the distinct texts whose form is of one of these `kinds`."""
        return np.array([form.kind in kinds for form in self._forms], bool).take(self._shape_of)

    def rows(self, *kinds: str) -> int:
        """Count the rows whose text is of one of these `kinds`."""
        return int(self._counts[self._are(*kinds)].sum())

    def distinct(self, *kinds: str) -> int:
        """Count the distinct texts that are of one of these `kinds`."""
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
        """What the column holds. "doubtful numbers" have other texts, which `read` will name."""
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
        """The rows that have each spelling of each word, by the word's `spelling_key`."""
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
        return self._rows_by([form.marks if len(form.marks) == 1 else "" for form in self._forms])

    def _rows_by(self, keys: list[str]) -> Counter[str]:
        """Count the rows by key, given one of the `keys` for each shape. Skip the empty key."""
        counts: Counter[str] = Counter()
        for key, rows in zip(keys, self._rows, strict=True):
            if key:
                counts[key] += int(rows)
        return counts

    def _refusal(self, form: TextForm, cause: str, is_ambiguous: bool = False) -> Unreadable:
        """Return the error for the first text that has this `form`."""
        position = np.argmax(self._shape_of == self._forms.index(form))
        return Unreadable(int(position), cause, is_ambiguous)

    def _decimal(self, expected: str, hints: DecimalHints) -> str:
        """Decide the column's decimal mark.

        If a model would read a number such as 1.250 on its own, by the `expected` mark or by
        custom, then rows that show the other mark cause a refusal, and never another value.
        """
        if hints.declared:
            return hints.declared
        shown = hints.earlier or "".join(mark for mark, _ in self.decimal_votes.most_common(1))
        found = shown
        own_hints = DecimalHints(doubts_point=hints.doubts_point)
        for form in self._numbers:
            if not form.doubtful_mark:
                continue
            mark = shown or _likely_decimal(form, expected, hints)
            alone = _likely_decimal(form, expected, own_hints) if hints.for_model else expected
            found = found or mark
            if not mark or mark != found or alone not in ("", mark):
                cause = "which may hold a decimal mark or a separator of thousands."
                raise self._refusal(form, cause, True)
        return found or "."

    def _unit(self, expected: str) -> str:
        """Return the column's currency or %, if it has one, and refuse a number in another."""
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
        """Parse the distinct texts.

        Returns each text's number or NaN, its position among the `expected` words or -1, and the
        notation that was found.

        With `new_words`, any other word is a gap.
        """
        words = self._word_positions(expected, new_words)
        mark = self._decimal(expected.decimal, hints)
        unit = self._unit(expected.unit)
        other_mark = "," if mark == "." else "."
        shows_mark = any("," in f.digits or other_mark in f.digits for f in self._numbers)
        return self._values(mark), words, Notation(mark if shows_mark else "", unit, expected.words)

    def _word_positions(self, expected: Notation, new_words: bool) -> Host:
        """Locate each text among the `expected` words, or give -1. Refuse what cannot be read."""
        words = np.full(len(self._counts), -1, "int8")
        known = {spelling_key(word): k for k, word in enumerate(expected.words)}
        faults = self._are(*STRAY)
        for j in np.flatnonzero(self._are("word")).tolist():
            words[j] = known.get(spelling_key(self._texts[j]), -1)
            faults[j] = words[j] < 0 and not new_words
        if faults.any():
            first = int(faults.argmax())
            cause = NO_NUMBER
            if self._are("measure")[first]:
                cause += " Write plain numbers, all in one unit."
            raise Unreadable(first, cause)
        return words

    def _values(self, mark: str) -> Host:
        """Convert each text to its number, or NaN. All those of one shape are converted at once."""
        values = np.full(len(self._counts), np.nan)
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
                if form.unit == "%":
                    values[at] /= 100
        return values


def _with_nines(text: str) -> str:
    """Replace every digit by 9, except a leading zero, which may show a code."""
    data = np.frombuffer(text.encode(errors="replace"), "uint8").copy()
    is_digit = (data >= ord("0")) & (data <= ord("9"))
    follows_digit = np.r_[False, is_digit[:-1]]
    data[is_digit & ((data != ord("0")) | follows_digit)] = ord("9")
    return data.tobytes().decode()


def _likely_decimal(form: TextForm, expected: str, hints: DecimalHints) -> str:
    """Guess the decimal mark where numbers like 1,250 do not show it. Return "" if it is unknown.

    Another column alone never makes a separator of thousands of it, except in money. Programs write
    points in every country, so another column's points do not give 2.463 € three decimals.
    """
    own = form.doubtful_mark
    is_money = form.unit not in ("", "%")
    is_usual = own == "," or form.unit in _WITH_POINT
    if hints.elsewhere == own:
        return own if is_usual or own == expected else ""
    if hints.elsewhere:
        return hints.elsewhere if hints.elsewhere == expected or is_money else ""
    if expected:
        return expected
    if own == ",":  # after a currency's sign, as in $1,007
        return "." if is_money and form.span.start >= len(form.unit) else ""
    return "." if is_usual and not hints.doubts_point else ""
