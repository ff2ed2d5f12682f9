"""Prepare the sheets of a workbook for calamine, which has two blind spots.

It gives a formula with no stored value as an empty cell. And it allocates the whole rectangle of a
sheet's cells, so that one stray space far below the table takes gigabytes. Only a workbook that may
have either is parsed here, and rewritten in memory.
"""

import io
import math
import re
import zipfile
from pathlib import Path
from typing import IO
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from ..._core.errors import InvalidValueError

UNCALCULATED = "\ue000uncalculated"
"""The text that takes the place of a formula with no stored value."""

FAR_CELL = "\ue000far "
"""A sheet that is too costly to load is replaced by this text, followed by its farthest cell."""

_SHEET = re.compile(r"xl/worksheets/[^/]+\.xml")
_CORNER = re.compile(rb'dimension ref="[A-Z0-9]+:([A-Z]+[0-9]+)"')
_WITHOUT_VALUE = re.compile(
    rb"(?:f>|<(?:\w+:)?f [^>]*/>)\s*(?:<(?:\w+:)?v ?/>|<v>0?</v>)?\s*</(?:\w+:)?c>"
)
_AREA = 2**20  # cells of a rectangle, up to which it costs little however empty it is


def prepared(path: Path) -> IO[bytes]:
    """Open the workbook, with `UNCALCULATED` for formulas with no value, and no far blank cells."""
    with zipfile.ZipFile(path) as archive:
        sheets = {name: archive.read(name) for name in filter(_SHEET.fullmatch, archive.namelist())}
        doubtful = [
            name for name, xml in sheets.items() if _is_sparse(xml) or _may_lack_values(xml)
        ]
        if not doubtful:
            return path.open("rb")
        members = {name: archive.read(name) for name in archive.namelist()}
    try:
        strings = ElementTree.fromstring(members.get("xl/sharedStrings.xml", b"<sst/>"))
        blank = {str(k) for k, item in enumerate(strings) if not "".join(item.itertext()).strip()}
        is_stale = b"fullCalcOnLoad" in members["xl/workbook.xml"]
        for name in doubtful:
            members[name] = _rewritten(members[name], blank, is_stale)
    except ElementTree.ParseError as error:
        raise InvalidValueError(f"{path} is a damaged workbook ({error}). Copy it again.") from None
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as copy:
        for name, content in members.items():
            copy.writestr(name, content)
    stream.seek(0)
    return stream


def _may_lack_values(xml: bytes) -> bool:
    """Whether a sheet's markup has a formula whose stored value is absent, empty or 0."""
    return bool(re.search(rb"[<:]f[ >]", xml) and _WITHOUT_VALUE.search(xml))


def _is_sparse(xml: bytes) -> bool:
    """Whether the sheet's rectangle has more cells than its markup has bytes."""
    corner = _CORNER.search(xml[:4096])
    return bool(corner and math.prod(_position(corner[1].decode())) > max(_AREA, len(xml)))


def _position(reference: str) -> tuple[int, int]:
    """The row and the column of a cell such as AZ7, from 1."""
    letters = reference.rstrip("0123456789")
    column = sum((ord(letter) - ord("A") + 1) * 26**k for k, letter in enumerate(letters[::-1]))
    return int(reference[len(letters) :] or 0), column


def _rewritten(xml: bytes, blank: set[str], is_stale: bool) -> bytes:
    """Rewrite one sheet's markup. `blank` numbers the shared strings that are only spaces.

    Some programs store 0 for every formula, and mark the workbook as one that `is_stale`.
    """
    sheet = ElementTree.fromstring(xml)
    formulas = sheet.findall(".//{*}c[{*}f]")
    are_placeholders = is_stale and all(c.findtext("{*}v") in (None, "", "0") for c in formulas)
    for cell in formulas:
        is_empty_text = cell.get("t") == "str" and cell.find("{*}v") is not None
        if not is_empty_text and (are_placeholders or not cell.findtext("{*}v")):
            cell.set("t", "str")
            value = Element(cell.tag[:-1] + "v")  # in the namespace of the cell's tag, c
            value.text = UNCALCULATED
            cell[:] = [value]
    if _is_sparse(xml):
        for row in sheet.iterfind(".//{*}row"):
            row[:] = [cell for cell in row if not (cell.get("r") and _is_blank(cell, blank))]
        if far := _far_cell([cell.get("r", "") for cell in sheet.iterfind(".//{*}c")]):
            return _sheet_of(FAR_CELL + far)
    return bytes(ElementTree.tostring(sheet))


def _is_blank(cell: Element, blank: set[str]) -> bool:
    text = "".join(cell.itertext()).strip()
    return text in blank if cell.get("t") == "s" else not text


def _far_cell(references: list[str]) -> str | None:
    """The farthest of these cells, if the rectangle around them is large and nearly empty."""
    if not references:
        return None
    positions = np.array([_position(reference) for reference in references])
    area = math.prod(np.ptp(positions, axis=0) + 1)
    if area <= max(_AREA, 100 * len(positions)):
        return None
    return references[int(positions.prod(axis=1).argmax())]


def _sheet_of(text: str) -> bytes:
    """The markup of a sheet with `text` in A1 and B2, so that it still counts as a table."""
    sheet = Element("worksheet")
    rows = SubElement(sheet, "sheetData")
    for reference in ("A1", "B2"):
        row = SubElement(rows, "row", r=reference[1:])
        SubElement(SubElement(row, "c", r=reference, t="str"), "v").text = text
    return bytes(ElementTree.tostring(sheet))
