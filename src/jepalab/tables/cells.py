"""Cells of text to numbers and timestamps, however they are spelled."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jepalab.errors import InputError

Stamps = NDArray[np.datetime64]

BLANKS = frozenset(("", "-", "--", "?", "na", "n/a", "#n/a", "nan", "nat", "null", "none"))
_TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_DECORATION = r"[\s'\u2019%$€£]|°[CF]?"
_NEGATIVE = r"^(?:\(([\d.,]+)\)|([\d.,]+)-)$"  # as accountants write it: (1.5) or 1.5-
_PLAIN = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_POINT = r"[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d*)(?:\.\d*)?(?:[eE][-+]?\d+)?"
_COMMA = r"[-+]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d*)(?:,\d*)?(?:[eE][-+]?\d+)?"

_QUANTITY = r"^([-+]?[\d.,]*\d(?:[eE][-+]?\d+)?)([^\W\d_][\w/]{0,7})$"

# 2024Q1, Q1 2024, 2024-W05 and 2024M01, each with its first day as strptime reads it.
_PERIODS = {
    r"(?i)^(\d{4})[-/ ]?Q([1-4])$": ("${1} Q${2}", "%Y %m %d"),
    r"(?i)^Q([1-4])[-/ ]?(\d{4})$": ("${2} Q${1}", "%Y %m %d"),
    r"(?i)^(\d{4})[-/ ]?W(\d\d)$": ("${1} ${2} 1", "%G %V %u"),
    r"(?i)^(\d{4})[-/ ]?M(\d\d)$": ("${1} ${2} 1", "%Y %m %d"),
}
_QUARTERS = {"Q1": "1 1", "Q2": "4 1", "Q3": "7 1", "Q4": "10 1"}
_CLOCK = re.compile(
    r"\d\d?:\d\d(?P<seconds>:\d\d(?:[.,]\d+)?)?(?P<noon> ?[AP]M)?"
    r"(?P<zone> ?(?:Z|[-+]\d\d(?::?\d\d)?))?(?P<utc> ?(?:UTC|GMT))?$",
    re.IGNORECASE,
)
# How each month's name begins in English, German, French, Spanish, Italian, Portuguese and Dutch.
MONTHS = {
    "jan": "jan|jän|ene|gen",
    "feb": "feb|fév|fev",
    "mar": "mar|mär|mrz|mrt|maa",
    "apr": "apr|avr|abr",
    "may": "may|mai|mag|mei",
    "jun": "jun|juin|giu",
    "jul": "jul|juil|lug",
    "aug": "aug|aoû|ago",
    "sep": "sep|set",
    "oct": "oct|okt|ott|out",
    "nov": "nov",
    "dec": "dec|dez|déc|dic",
}
_MONTH = re.compile(rf"(?i)\b(?:{'|'.join(MONTHS.values())})[^\W\d_]*")
_WEEKDAY = re.compile(r"\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*", re.IGNORECASE)
_MOST_SPELLINGS = 8  # tried in one batch of a column


def _bare(cell: str) -> str:
    bare = re.sub(_DECORATION, "", unicodedata.normalize("NFKC", cell)).replace("\u2212", "-")
    return re.sub(_NEGATIVE, r"-\1\2", bare)


def is_number(cell: str) -> bool:
    if _PLAIN.fullmatch(cell):
        return True
    bare = _bare(cell)
    digits = re.search(r"^[-+.,]*\d", bare) and re.fullmatch(f"{_POINT}|{_COMMA}", bare)
    return bool(digits) or bare.lower().lstrip("-+") in (*_TRUTHS, "inf")


def units_of(cells: Iterable[str]) -> list[str]:
    """Of the cells that are numbers, or numbers with a unit: that unit, or ""."""
    found = ("" if is_number(x) else (m := re.match(_QUANTITY, _bare(x))) and m[2] for x in cells)
    return [unit for unit in found if unit is not None]


def has_decimal_comma(cells: Iterable[str], separator: str, where: str) -> bool:
    """Judge a file by its numbers. Only the likes of 1,234 and 1.234 can be read both ways."""
    amounts = (x if is_number(x) else re.sub(_QUANTITY, r"\1", _bare(x)) for x in cells)
    bare = [_bare(cell) for cell in amounts if is_number(cell)]
    marked = [cell for cell in bare if "," in cell or "." in cell]
    comma, point = (sum(not re.fullmatch(other, c) for c in marked) for other in (_POINT, _COMMA))
    if comma or point or not marked:
        return comma > point
    with_comma = next((cell for cell in marked if "," in cell), None)
    if with_comma is None or separator == ";":
        return with_comma is not None
    if any(re.fullmatch(r"[-+]?\d{3}", cell) for cell in bare):
        return False  # 987 beside 1,234
    raise InputError(
        f"{where}: the comma in {with_comma!r} may be a decimal mark or a thousands separator;"
        " save the numbers with decimal points and no separators"
    )


def _all_bare(cells: pl.Series) -> pl.Series:
    return (
        cells.str.normalize("NFKC")
        .str.replace_all(_DECORATION, "")
        .str.replace("\u2212", "-", literal=True)
        .str.replace(_NEGATIVE, "-${1}${2}")
    )


def quantities(cells: pl.Series, decimal_comma: bool) -> tuple[pl.Series, pl.Series]:
    """The numbers and the units of cells that have both, and null for the others."""
    amounts, units = _all_bare(cells).str.extract_groups(_QUANTITY).struct.unnest()
    return numbers(amounts, decimal_comma), units


def numbers(cells: pl.Series, decimal_comma: bool) -> pl.Series:
    """Null where a cell is no number."""
    if not decimal_comma:
        plain = cells.cast(pl.Float64, strict=False)
        if plain.null_count() == cells.null_count():
            return plain
    bare = _all_bare(cells)
    style, grouping = (_COMMA, ".") if decimal_comma else (_POINT, ",")
    if bare.str.contains(grouping, literal=True).any():
        ungrouped = bare.str.replace_all(grouping, "", literal=True)
        bare = ungrouped.zip_with(bare.str.contains(f"^{style}$"), bare)
    parsed = bare.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    if parsed.null_count() == cells.null_count():
        return parsed
    truths = bare.str.to_lowercase().replace_strict(_TRUTHS, default=None, return_dtype=pl.Float64)
    return parsed.fill_null(truths)


def month_of(name: str) -> str:
    """Its key in `MONTHS`, or ""."""
    return next((key for key, starts in MONTHS.items() if re.match(starts, name.lower())), "")


def stamp_format(cell: str, order: str = "dmy") -> str | None:
    """The strptime format of a date, a time of day or both; `order` settles the likes of 1/2/24.

    For a quarter or the like, it is its pattern in `_PERIODS`.
    """
    if len(cell) < 9 and (period := next((x for x in _PERIODS if re.match(x, cell)), None)):
        return period
    date, clock = cell, ""
    if match := _CLOCK.search(cell):
        date = cell[: match.start()]
        clock = ("%I:%M" if match["noon"] else "%H:%M") + (":%S%.f" if match["seconds"] else "")
        clock += re.sub("[A-Z]+", "%p", (match["noon"] or "").upper())
        clock += re.sub(r"\S+", "%#z", match["zone"] or "") + (match["utc"] or "")
        if not date:
            return clock
    date = _MONTH.sub("%B", _WEEKDAY.sub("%A", date))
    sizes = list(map(len, re.findall(r"\d+", date)))
    if "%B" in date:
        parts = {1: "y", 2: "yd" if sizes[:1] == [4] else "dy"}.get(len(sizes), "")
    elif sizes[:1] == [4]:
        parts = "ymd" if len(sizes) == 3 else "ym" if re.fullmatch(r"\d+[-/]\d\d", date) else ""
    else:
        parts = order if len(sizes) == 3 else "my" * bool(re.fullmatch(r"\d\d?/\d{4}", date))
    if not parts or not re.fullmatch(r"(?:[-/., \dT]|%[AB])+", date):
        return None
    if any(size > 2 and (part, size) != ("y", 4) for part, size in zip(parts, sizes, strict=True)):
        return None
    codes = iter(parts)
    return (
        re.sub(r"\d+", lambda n: "%" + next(codes).replace("y", "yY"[len(n[0]) > 2]), date) + clock
    )


def date_orders(cell: str) -> tuple[str, ...]:
    """The orders of day, month and year that give this cell different readings."""
    if re.match(r"\d\d?\.\d\d?\.\d\d", cell):
        return ("dmy",)  # nobody puts the month first between dots
    orders = {stamp_format(cell, order): order for order in ("ymd", "mdy", "dmy")}
    return tuple(order for spelling, order in orders.items() if spelling)


def stamps(cells: pl.Series, order: str) -> Stamps:
    """In microseconds, NaT where a cell is none. Zoned ones are in UTC; bare times, in 1970."""
    found = np.full(len(cells), np.datetime64("NaT", "us"))
    left = cells.is_not_null().arg_true().to_numpy()
    for _ in range(_MOST_SPELLINGS):
        rest = cells.gather(left)
        spellings = (stamp_format(cell, order) for cell in rest.head(100))
        if not (spelling := next(filter(None, spellings), None)):
            break
        if "%.f" in spelling and rest.str.contains(r":\d\d,\d").any():
            rest = rest.str.replace(r"(:\d\d),(\d)", "${1}.${2}")
        if "%B" in spelling:
            names = rest.str.extract(_MONTH.pattern, 0).drop_nulls().unique().to_list()
            names.sort(key=len, reverse=True)
            rest = rest.str.replace_many(names, list(map(month_of, names)), leftmost=True)
        if spelling in _PERIODS:
            rest = rest.str.replace(spelling, _PERIODS[spelling][0]).str.replace_many(_QUARTERS)
            spelling = _PERIODS[spelling][1]
        elif spelling.startswith(("%H", "%I")):
            rest, spelling = "1970-01-01 " + rest, f"%Y-%m-%d {spelling}"
        elif "%d" not in spelling:
            rest, spelling = "01 " + rest, f"%d {spelling}"
        found[left] = rest.str.to_datetime(
            spelling, time_unit="us", strict=False, cache=False
        ).to_numpy()
        left = left[1:][np.isnat(found[left[1:]])]
    return found


def likeliest(readings: dict[str, Stamps], where: str) -> Stamps:
    """Of a column read in several orders of day and month, the fullest and most even reading."""

    def flaws(reading: Stamps) -> tuple[int, float]:
        known = reading[~np.isnat(reading)]
        steps: Any = np.abs(np.diff(known.view(np.int64)))
        steps = steps[steps > 0]
        unevenness = float(steps.mean() / np.median(steps)) if len(steps) else 0
        return len(reading) - len(known), unevenness

    if len(readings) == 1:
        return next(iter(readings.values()))
    best, second = sorted((flaws(x), order) for order, x in readings.items())[:2]
    if best[0] == second[0] and not np.array_equal(readings[best[1]], readings[second[1]]):
        raise InputError(
            f"{where} may have the day or the month first; give `dates=dmy` or `dates=mdy`"
        )
    return readings[best[1]]
