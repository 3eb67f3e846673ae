"""Types a column of numbers as dbt does, unless that would damage one."""

import math
import re
import struct
from collections.abc import Collection, Mapping
from decimal import Decimal, InvalidOperation

from etl_sql.connectors.files.dbt_seeds.base import Reading, quoted

# dbt reads a number through any of these at either end of it.
_SIGNS = "%¤$¢£¥؋ƒ៛₡₱﷼₩₭₮₦฿₤₫₪₴₹€"
_DIGITS = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_BARE = re.compile(rf"{_DIGITS}|[-+]?(?i:nan|inf|infinity)")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}(?:[,_][0-9]{3})+(?:\.[0-9]*)?")
_PADDED = re.compile(r"[-+]?0[0-9]")
_SHORT_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,8}")
_FRACTION = re.compile(r"-?(?:0|[1-9][0-9]*)\.[0-9]*[1-9]0*")
_DIGITS_OF_A_DOUBLE = 15  # It holds any number with no more.
_MOST_WHOLE_DIGITS = 28  # With more, dbt makes a double even of a whole number.
_MOST_DECIMAL_DIGITS = 38

_PLAIN_INTEGER = r"(0|-?[1-9][0-9]{0,8})(\.0*)?"
_PLAIN_BIGINT = r"(0|-?[1-9][0-9]{0,14})(\.0*)?"
_PLAIN_DOUBLE = r"-?(0|[1-9][0-9]{0,8})(\.[0-9]{0,6}0*)?"
_PLAIN_CODE = r"[0-9]+(\.[0-9]+)?"


def as_numbers(cells: Collection[str], engine: str) -> Reading | None:
    """Returns how to read cells that dbt takes for numbers, or None if it does not. No cell is NULL."""
    unusual = [cell for cell in cells if not _SHORT_INTEGER.fullmatch(cell)]
    numbers: dict[str, Decimal] = {}
    has_fractions = False
    for cell in unusual:
        if _FRACTION.fullmatch(cell) and (len(cell) <= _DIGITS_OF_A_DOUBLE or repr(float(cell)) == cell):
            has_fractions = True
        elif (number := _number(cell)) is not None:
            numbers[cell] = number
        else:
            return None
    if len(numbers) == len(cells) and not any(number.is_finite() for number in numbers.values()):
        return _as_text(f"it has {quoted(next(iter(numbers)))} and no number", None)
    if damage := _damage(cells, numbers, engine):
        return _as_text(damage, _PLAIN_CODE)
    if has_fractions or any(map(_needs_a_double, numbers.values())):
        reading = _as_fractions(cells, numbers)
    else:
        reading = _as_integers(numbers)
    infinite = next((cell for cell, number in numbers.items() if number.is_infinite()), None)
    if infinite and engine == "postgres" and not reading.note:
        reading = reading._replace(note=f"keeps {quoted(infinite)}, of which dbt would make NaN.")
    signed = next((cell for cell in numbers if _sign_of(cell)), None)
    if signed and reading.type != "VARCHAR":
        note = f"loses its {_sign_of(signed)}, as in dbt: {quoted(signed)} is {numbers[signed]}."
        return reading._replace(plain=None, note=reading.note or note)
    return reading


def survives(number: Decimal, is_single: bool = False) -> bool:
    """Tells whether a float gives a number back, when it is printed with as many digits as the number has."""
    if not number.is_finite():
        return True
    stored = float(number)
    if is_single:
        try:
            stored = struct.unpack("f", struct.pack("f", stored))[0]
        except OverflowError:
            return False
    if math.isinf(stored):
        return False
    digits = "".join(map(str, number.as_tuple().digits)).rstrip("0")
    return Decimal(repr(stored)) == number or Decimal(f"{stored:.{max(len(digits) - 1, 0)}e}") == number


def places_of(number: Decimal) -> int:
    """Returns how many digits a number needs after the point."""
    _, digits, exponent = number.as_tuple()
    if not isinstance(exponent, int) or not number:
        return 0
    zeros = len(digits) - len("".join(map(str, digits)).rstrip("0"))
    return max(-exponent - zeros, 0)


def _number(cell: str) -> Decimal | None:
    """Returns what dbt makes of a cell."""
    text = cell.strip().strip("%")
    is_negative = text.startswith("-")
    try:
        number = Decimal(text.removeprefix("-").strip(_SIGNS[1:]).replace(",", ""))
    except InvalidOperation:
        return None
    return number.copy_negate() if is_negative else number


def _sign_of(cell: str) -> str:
    return "".join(character for character in cell if character in _SIGNS)


def _damage(cells: Collection[str], numbers: Mapping[str, Decimal], engine: str) -> str | None:
    """Returns why the cells must stay text, if they must."""
    for cell, number in numbers.items():
        bare = cell.strip()
        if not _BARE.fullmatch(bare):
            bare = "".join(character for character in bare if character not in _SIGNS).strip()
            if engine == "duckdb" and (_sign_of(cell) or "," in cell):
                return f"DuckDB does not read {quoted(cell)} as a number"
            if not (_BARE.fullmatch(bare) or _GROUPED.fullmatch(bare)):
                return f"dbt would make {number} of {quoted(cell)}"
        if _PADDED.match(bare):
            return f"dbt would make {number} of {quoted(cell)}"
        if bare.startswith("+") and bare[1:].isdigit() and number >= 2**31:
            return f"a number would lose the + of {quoted(cell)}"
    signs = dict.fromkeys(filter(None, map(_sign_of, numbers)))
    if len(signs) > 1:
        return f"dbt would drop the signs that tell {' from '.join(list(signs)[:2])}"
    if "%" in signs and not all("%" in cell for cell in cells):
        return "dbt would drop the % that only some of its values have"
    return None


def _needs_a_double(number: Decimal) -> bool:
    return not number.is_finite() or places_of(number) > 0 or (bool(number) and number.adjusted() >= _MOST_WHOLE_DIGITS)


def _as_integers(numbers: Mapping[str, Decimal]) -> Reading:
    rewrites = {cell: str(int(number)) for cell, number in numbers.items()}
    large = [cell for cell, number in numbers.items() if not -(2**31) <= number < 2**31]
    if not large:
        return Reading("INTEGER", _PLAIN_INTEGER, rewrites)
    is_bigint = all(-(2**63) <= numbers[cell] < 2**63 for cell in large)
    type_name = "BIGINT" if is_bigint else f"DECIMAL({_MOST_DECIMAL_DIGITS},0)"
    note = f"is {type_name}, because {quoted(large[0])} does not fit the INTEGER that dbt would choose."
    return Reading(type_name, _PLAIN_BIGINT, rewrites, note)


def _as_fractions(cells: Collection[str], numbers: Mapping[str, Decimal]) -> Reading:
    rewrites = {cell: str(number) for cell, number in numbers.items()}
    harmed = next((cell for cell, number in numbers.items() if not survives(number)), None)
    if harmed is None:
        return Reading("DOUBLE", _PLAIN_DOUBLE, rewrites, is_double=True)
    reason = f"the double that dbt would choose does not hold every digit of {quoted(harmed)}"
    every = [numbers[cell] if cell in numbers else Decimal(cell) for cell in cells]
    scale = max(map(places_of, every))
    if not all(number.is_finite() and number.adjusted() < _MOST_DECIMAL_DIGITS - scale for number in every):
        return _as_text(reason, None)
    if scale > _MOST_DECIMAL_DIGITS:
        return _as_text(reason, None)
    type_name = f"DECIMAL({_MOST_DECIMAL_DIGITS},{scale})"
    in_full = {cell: f"{number:f}" for cell, number in numbers.items()}
    return Reading(type_name, None, in_full, f"is {type_name}, because {reason}.")


def _as_text(reason: str, plain: str | None) -> Reading:
    return Reading("VARCHAR", plain, note=f"is kept as text, because {reason}.")
