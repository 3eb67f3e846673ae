"""The rule for where the rows are in a JSON document, which is the same for a file and a reply."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from etl_sql.connectors.json_text import Value
from etl_sql.core.errors import counted

WHOLE = "."  # the path of the document itself
_USUAL_KEYS = ("data", "results", "items", "rows", "value")
_COLUMNS_KEYS = ("columns", "column_names", "columnNames", "columnHeaders", "fields", "header", "headers")
# Lists that describe the rows beside them, and hold none of their own.
_SIDE_LIST = re.compile(
    r"_?(errors?|warnings?|messages?|notices?|links?|included|includes|facets|aggregations|filters|sorts?|schema|"
    r"meta|metadata|columns|column_?headers|fields|headers?)",
    re.IGNORECASE,
)
_YEAR = re.compile(r"(19|20)[0-9]{2}")
_NUMBER_OR_DATE = re.compile(r"[-+]?[0-9][-0-9.,:/TZ ]*")
_DEEPEST_CHOICE = 5
_MOST_KEYS_SHOWN = 10
_NAME_THE_VALUES = 'Each row needs names for its values: {"id": 1}, or a first row of names: [["id"], [1]].'


class NoRows(Exception):
    """The rows cannot be told. `cause` is the rest of a sentence that starts by naming the document."""

    def __init__(self, cause: str, fix: str = "", choices: Sequence[str] = ()) -> None:
        super().__init__(cause)
        self.cause = cause
        self.fix = fix
        self.choices = choices  # for `records`, the likeliest first


class Rows(NamedTuple):
    path: str
    value: Value  # an array of rows, an object that is one row, or null
    header: tuple[str, ...] | None = None  # the names, where each row is an array
    has_header_row: bool = False

    def texts(self) -> list[bytes]:
        """Each row as a JSON object, with its values as they were written."""
        if self.value.is_object:
            return [self.value.text] if self.value.members else []
        if self.header is None:
            return self.value.item_texts()
        labels = [json.dumps(name).encode() + b":" for name in self.header]
        texts = []
        for number, row in enumerate(self.value.items(), start=1):
            if not row.is_array or row.length != len(labels):
                cause = f"has rows that are arrays, and row {number:,} is not one of {counted(len(labels), 'value')}."
                raise NoRows(cause, "Every row needs one value for each name in the header.")
            texts.append(b"{" + b",".join(map(bytes.__add__, labels, row.item_texts())) + b"}")
        return texts[1:] if self.has_header_row else texts


def find(document: Value, records: str | None, *, may_be_one_row: bool) -> Rows:
    """Finds the rows, at `records` if it is set. `may_be_one_row`: an object that lists no rows is itself a row."""
    if not document.is_object and not document.is_array:
        raise NoRows("is a single value, not rows.", _NAME_THE_VALUES)
    path = records or _inferred_path(document, may_be_one_row)
    value = document if path == WHOLE else document.at(path)
    if value is None and document.is_array:
        raise needless_records(path, "an array")
    if value is None:
        raise NoRows(f"has no '{path}', which `records` names.", _keys_of(document))
    if not (value.is_object or value.is_array or value.is_null):
        raise NoRows(f"has a single value at '{path}', not rows.", _keys_of(document))
    if value.first_mark == b"[":
        return _named_arrays(document, path, value)
    if value.first_mark not in (b"", b"{", b"]", b"n"):
        raise NoRows("has a list of single values, not rows.", _NAME_THE_VALUES)
    return Rows(path, value)


def needless_records(records: str, form: str) -> NoRows:
    return NoRows(f"is {form} of rows, with no '{records}', which `records` names.", "Remove `records`.")


def has_list_of_objects(document: Value) -> bool:
    """Tells whether an object has a list that could be its rows, apart from those that only describe rows."""
    paths = (path for path, _ in _lists_of_objects(document, _DEEPEST_CHOICE))
    return not all(_SIDE_LIST.fullmatch(path.rpartition(".")[2]) for path in paths)


def _inferred_path(document: Value, may_be_one_row: bool) -> str:
    if document.is_array:
        return "1" if _is_description_and_rows(document) else WHOLE
    members = document.members
    if "features" in members and "type" in members and members["type"].scalar == "FeatureCollection":
        return "features"
    if "records" in members and members["records"].first_mark in (b"{", b"[", b"]"):
        return "records"
    usual = [key for key in _USUAL_KEYS if key in members and members[key].first_mark in (b"{", b"[", b"]")]
    filled = [key for key, value in members.items() if value.first_mark == b"{" and not _SIDE_LIST.fullmatch(key)]
    # An object with an id, such as an order with its items, may be a row itself.
    if len(usual) == 1 and set(filled) <= set(usual) and "id" not in members:
        return usual[0]
    has_list = any(value.first_mark in (b"{", b"]") for value in members.values())
    if may_be_one_row and not usual and not has_list and not any(_lists_of_objects(document, depth=2)):
        return _as_one_row(document)
    lists = dict(_lists_of_objects(document, _DEEPEST_CHOICE)) | {key: members[key] for key in usual}
    choices = sorted(lists, key=lambda path: (bool(_SIDE_LIST.fullmatch(path.rpartition(".")[2])), -lists[path].size))
    nulls = [key for key in ("records", *_USUAL_KEYS) if key in members and members[key].is_null]
    if len(nulls) == 1 and not may_be_one_row and all(map(_SIDE_LIST.fullmatch, choices)):
        return nulls[0]
    choices += [key for key, value in members.items() if value.first_mark == b"]" and key not in lists]
    raise NoRows("is one JSON object, and it is not clear where its rows are.", _keys_of(document), [*choices, WHOLE])


def _is_description_and_rows(array: Value) -> bool:
    """Whether this is [{"page": 1, ...}, [rows]], as the World Bank gives."""
    if array.first_mark != b"{" or array.length != 2:
        return False
    description, rows = array.items()
    return rows.is_array or (rows.is_null and "page" in description.members)


def _as_one_row(document: Value) -> str:
    values = document.members.values()
    if values and all(value.is_object or value.is_array for value in values):
        cause = "is one object of lists or objects, which may be a table's columns and not a row."
        fix = 'Save it as an array of rows. In pandas: to_json(orient="records").'
        raise NoRows(cause, fix, [*dict(_lists_of_objects(document, _DEEPEST_CHOICE)), WHOLE])
    return WHOLE


def _lists_of_objects(value: Value, depth: int) -> Iterator[tuple[str, Value]]:
    for key, member in value.members.items():
        if member.first_mark == b"{":
            yield key, member
        elif depth > 1:
            yield from ((f"{key}.{path}", found) for path, found in _lists_of_objects(member, depth - 1))


def _named_arrays(document: Value, path: str, array: Value) -> Rows:
    """Rows that are arrays take their names from a list of columns beside them, or else from the first of them."""
    parent = document.at(path.rpartition(".")[0]) or document
    for key in _COLUMNS_KEYS:
        if (columns := parent.members.get(key)) and columns.length:
            names = _distinct_texts(column.members.get("name", column) for column in columns.items())
            if names is None:
                raise NoRows(f"has rows that are arrays, and '{key}' does not give their names.", _NAME_THE_VALUES)
            first = _distinct_texts(next(iter(array.items())).items())
            return Rows(path, array, names, has_header_row=first == names)
    names = _distinct_texts(next(iter(array.items())).items())
    if not names:
        raise NoRows("has rows that are arrays, and the first is not a header of distinct texts.", _NAME_THE_VALUES)
    if any(_NUMBER_OR_DATE.fullmatch(name) and not _YEAR.fullmatch(name) for name in names):
        cause = "has rows that are arrays, and the first has a number or a date, so it may be data and not a header."
        raise NoRows(cause, _NAME_THE_VALUES)
    return Rows(path, array, names, has_header_row=True)


def _distinct_texts(values: Iterable[Value]) -> tuple[str, ...] | None:
    names = []
    for value in values:
        if not value.is_string:
            return None
        names.append(str(value.scalar))
    return tuple(names) if len(set(names)) == len(names) else None


def _keys_of(document: Value) -> str:
    paths = []
    for key, value in list(document.members.items())[:_MOST_KEYS_SHOWN]:
        paths += [f"{key}.{inner}" for inner in value.members] or [key]
    return f"Its keys are: {listed(paths) or 'none'}."


def listed(paths: Iterable[str]) -> str:
    return ", ".join([path[:60] for path in paths if path.isprintable()][:_MOST_KEYS_SHOWN])
