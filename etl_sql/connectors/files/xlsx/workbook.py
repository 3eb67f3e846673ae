"""The parts of a workbook that its sheets share: their list, the strings, the number formats and the calendar."""

import datetime
import posixpath
import re
import zipfile
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple
from xml.etree.ElementTree import Element, iterparse, parse

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH

# The built-in formats for dates and times in Chinese, Japanese, Korean and Thai, which a workbook does not spell out.
_LOCAL_DATE_FORMATS = {*range(27, 37), *range(50, 59), *range(71, 82)}
# Shows a number as a code with its leading zeros, such as 00000 or 000-00-0000.
_CODE_FORMAT = re.compile(r"0{2,}|0+(?:-0+)+")
_CLOCK_FORMAT = re.compile(r"(?:hh?:mm(?::ss)?|mm:ss)(?:\.0+)?(?:;@)?", re.IGNORECASE)
_ESCAPES = re.compile(r"(?:_x[0-9A-Fa-f]{4}_)+")


class Sheet(NamedTuple):
    name: str
    path: str  # in the zip
    is_visible: bool


class NumberFormat(NamedTuple):
    kind: str  # number, date, time, duration or code
    code: str = ""


class Workbook:
    """Elements are found by their local names, since Strict workbooks have other namespaces."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        path = next(target for kind, target in self._relationships("").values() if kind == "officeDocument")
        self._parts = self._relationships(path)
        root = self._root(path)
        self.sheets: list[Sheet] = []
        self.chart_names: list[str] = []
        for sheet in root.iterfind("{*}sheets/{*}sheet"):
            kind, target = self._parts[next(value for key, value in sheet.items() if key.endswith("}id"))]
            if kind == "worksheet":
                self.sheets.append(Sheet(sheet.attrib["name"], target, sheet.get("state", "visible") == "visible"))
            else:
                self.chart_names.append(sheet.attrib["name"])
        self.epoch: datetime.datetime = MAC_EPOCH if _is_set(root, "workbookPr", "date1904") else WINDOWS_EPOCH
        # A library that cannot calculate asks the spreadsheet program to do so, and stores 0 meanwhile.
        self.awaits_calculation = _is_set(root, "calcPr", "fullCalcOnLoad")

    @cached_property
    def strings(self) -> list[str]:
        path = self._part("sharedStrings")
        return [text_of(item) for item in self.elements(path, "si")] if path else []

    @cached_property
    def formats(self) -> dict[str, NumberFormat]:
        """The number format of each style, by the style's number as a cell names it."""
        if not (path := self._part("styles")):
            return {}
        root = self._root(path)
        own = {
            int(each.attrib["numFmtId"]): each.get("formatCode", "") for each in root.iterfind("{*}numFmts/{*}numFmt")
        }
        numbers = (int(style.get("numFmtId", 0)) for style in root.iterfind("{*}cellXfs/{*}xf"))
        return {str(at): _number_format(number, own) for at, number in enumerate(numbers)}

    def elements(self, path: str, name: str) -> Iterator[Element]:
        """Gives a part's elements of one name, one at a time, so that memory does not grow with them."""
        in_a_namespace = "}" + name
        with self.archive.open(path) as stream:
            for _, element in iterparse(stream):
                if element.tag.endswith(in_a_namespace) or element.tag == name:
                    yield element
                    element.clear()

    def _root(self, path: str) -> Element:
        with self.archive.open(path) as stream:
            return parse(stream).getroot()

    def _part(self, wanted: str) -> str | None:
        paths = (target for kind, target in self._parts.values() if kind == wanted)
        return next((path for path in paths if path in self.archive.namelist()), None)

    def _relationships(self, path: str) -> dict[str, tuple[str, str]]:
        """Returns the kind and the path of each part that a part refers to, by its id."""
        folder, name = posixpath.split(path)
        found = {}
        for link in self._root(posixpath.join(folder, "_rels", f"{name}.rels")):
            target = posixpath.normpath(posixpath.join(folder, link.attrib["Target"])).lstrip("/")
            found[link.attrib["Id"]] = (link.attrib["Type"].rpartition("/")[2], target)
        return found


def text_of(item: Element) -> str:
    """Returns a string's text, without any guide to its pronunciation."""
    parts = []
    for child in item:
        name = child.tag.rpartition("}")[2]
        if name in ("t", "r"):
            parts.append(unescaped((child.text if name == "t" else child.findtext("{*}t")) or ""))
    return "".join(parts)


def unescaped(text: str) -> str:
    """Returns text with each _xHHHH_ as the UTF-16 unit that it stands for."""
    if "_x" not in text:
        return text
    return _ESCAPES.sub(lambda match: bytes.fromhex(re.sub("_x?", "", match[0])).decode("utf-16-be"), text)


def _is_set(root: Element, element: str, attribute: str) -> bool:
    return any(found.get(attribute) in ("1", "true") for found in root.iterfind(f"{{*}}{element}"))


def _number_format(number: int, own: dict[int, str]) -> NumberFormat:
    if number in _LOCAL_DATE_FORMATS and number not in own:
        return NumberFormat("date")
    code = own.get(number, BUILTIN_FORMATS.get(number, "General"))
    if is_timedelta_format(code):
        return NumberFormat("duration")
    if is_date_format(code):
        return NumberFormat("time" if _CLOCK_FORMAT.fullmatch(code) else "date")
    code = code.replace("\\", "")
    return NumberFormat("code", code) if _CODE_FORMAT.fullmatch(code) else NumberFormat("number")
