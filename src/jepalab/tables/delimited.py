"""Delimited text: finding the separator, the header and the rows among whatever else is there."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from jepalab.errors import InputError
from jepalab.tables import cells
from jepalab.tables.columns import TextColumn, WordColumn
from jepalab.tables.table import Table, check_size, is_among, unique_names

_HEAD_CHARACTERS, HEAD_LINES = 2**20, 400
_LONGEST_LINE = 2**17  # as in the csv module
_SPACES = " "  # any run of blanks
_WHOLE = "\x1f"  # a separator that text does not have: each line is one cell
_SEPARATORS = ("\t", ";", "|", ",", _WHOLE, _SPACES)
_UNMEASURED = cells.BLANKS - {"-"}  # a line of dashes under the header gives units
# "1 2" reads as a number with a thousands separator, which it seldom is.
_SPACED = re.compile(r"\S+(\s+[-+.\d]+)+")
_FEW_EMPTY_ROWS = 5

type _Test = Callable[[str], bool]


@dataclass(frozen=True)
class Layout:
    separator: str
    skipped: int  # lines above the first row
    width: int
    header: list[str] | None
    decimal_comma: bool


def read(path: Path, source: str, dates: str | None, words: Sequence[str] = ()) -> Table:
    """`path` holds the `source` as UTF-8."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        head = file.read(_HEAD_CHARACTERS)
        line_end = "\r" if file.newlines == "\r" else "\n"
    if "\0" in head:
        raise InputError(f"{source}: not text; save it as CSV or Parquet")
    lines = head.split("\n")
    if max(map(len, lines)) > _LONGEST_LINE:
        raise InputError(
            f"{source}: a line is over the limit of {_LONGEST_LINE:,} characters; each sample"
            " goes on a line of its own"
        )
    lines = lines[: -1 if len(head) == _HEAD_CHARACTERS else None][:HEAD_LINES]
    try:
        layout = find_layout(source, lines)
        names = unique_names(layout.header or range(layout.width))
        readers = [
            WordColumn() if is_among(x, words) else TextColumn(source, layout.decimal_comma, dates)
            for x in names
        ]
        empty, last = [], pl.DataFrame()
        for batch in _batches(path, layout, line_end):
            for reader, column in zip(readers, batch, strict=True):
                reader.add(column)
            check_size(source, readers[0].rows * layout.width)
            blank = pl.all_horizontal(pl.all().str.strip_chars().fill_null("") == "")
            empty.append(batch.select(blank).to_series().to_numpy())
            last = pl.concat([last, batch.tail(50)]).tail(50)
    except (csv.Error, pl.exceptions.PolarsError) as error:
        cause = str(error).splitlines()[0]
        if "more fields" in cause:
            cause = _long_line(path, layout)
        raise InputError(f"{source}: not a table ({cause})") from error
    table = Table(source, {}, named=layout.header is not None)
    for name, reader in zip(names, readers, strict=True):
        reader.finish(name, table)
    _drop_non_rows(
        table, np.concatenate(empty), last.rename(dict(zip(last.columns, names, strict=True)))
    )
    return table


def split(line: str, separator: str) -> list[str]:
    if separator == _SPACES:
        return line.split()
    row = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in row]


def _is_value(cell: str) -> bool:
    return cells.is_number(cell) or cells.stamp_format(cell) is not None


def _is_value_with_unit(cell: str) -> bool:
    return _is_value(cell) or bool(cells.units_of([cell]))


def _fit(lines: list[str], separator: str) -> tuple[float, int]:
    """How well a separator cuts the lines into values, and into how many cells."""
    rows = [split(line, separator) for line in lines]
    width = Counter(map(len, rows)).most_common(1)[0][0]
    values = sum(_is_value_with_unit(c) and not _SPACED.fullmatch(c) for row in rows for c in row)
    alone = separator == _WHOLE
    return (values / len(rows) if (width == 1) == alone else 0), width


def find_layout(name: str, lines: list[str]) -> Layout:
    filled = [line for line in lines if line.strip(' \t,;|"') and not line.startswith("#")]
    if not filled:
        raise InputError(f"{name} has no rows")
    body = filled[len(filled) // 2 :][-40:]
    # In this order, since a decimal comma or the space in a timestamp cuts values too.
    fits = ((separator, *_fit(body, separator)) for separator in _SEPARATORS)
    separator, _, width = next((fit for fit in fits if fit[1] > 0.5), (_WHOLE, 0, 1))
    if separator == "," and _is_one_column(name, filled, body):
        separator, width = _WHOLE, 1
    sample = [row for line in body if len(row := split(line, separator)) == width]
    # A header such as `10m` or `2024-01` is no value, unless the cells under it are like that too.
    valued: dict[int, _Test] = {}
    for i, column in enumerate(zip(*sample, strict=True)):
        counts = {x: sum(map(x, column)) for x in (cells.is_number, _is_value, _is_value_with_unit)}
        if 2 * counts[_is_value_with_unit] > len(column):
            valued[i] = max(counts, key=counts.__getitem__)
    rows = [split(line, separator) for line in lines]
    first = _first_row(rows, width, valued)
    if first is None:
        raise InputError(f"{name}: no column holds numbers; a line reads {body[0][:60]!r}")

    above = [split(x.lstrip("# ") if x[:1] == "#" else x, separator) for x in lines[:first]]
    header, counting = _header(above, width), [str(i) for i in range(width)]
    if header is None and width > 1 and rows[first] in (counting, ["", *counting[:-1]]):
        header, first = rows[first], first + 1  # a data frame's default names
    values = [cell for row in rows[first:] if len(row) == width for cell in row[:50]]
    return Layout(separator, first, width, header, cells.has_decimal_comma(values, separator, name))


def _first_row(rows: list[list[str]], width: int, valued: dict[int, _Test]) -> int | None:
    """`valued` has the columns that hold values, with the test for one."""

    def is_clean(row: list[str]) -> bool:
        given = [i for i in valued if len(row) == width and row[i].lower() not in cells.BLANKS]
        return bool(given) and all(valued[i](row[i]) for i in given)

    # A title can look like a row, so start where rows keep coming, and go back from there.
    places = [at for at, row in enumerate(rows) if {c.lower() for c in row} - cells.BLANKS]
    clean = [is_clean(rows[at]) for at in places]
    first = next((i for i in range(len(places)) if all(clean[i : i + 3])), None)
    if first is None:
        return places[clean.index(True)] if any(clean) else None
    while first and len(row := rows[places[first - 1]]) == width:
        is_error_code = width == 1 and first > 1 and clean[first - 2]
        if not (clean[first - 1] or valued[min(valued)](row[min(valued)]) or is_error_code):
            break
        first -= 1
    at = places[first]
    while (
        at
        and len(rows[at - 1]) == width
        and any(rows[at - 1])
        and {c.lower() for c in rows[at - 1]} <= _UNMEASURED
    ):
        at -= 1
    return at


def _header(above: list[list[str]], width: int) -> list[str] | None:
    """The last full line above the rows, or the one above that if it has only units."""
    full = [
        [""] * (width - len(row)) + row  # R leaves out the name of the row names
        for row in above
        if 2 * sum(map(bool, row)) >= width and len(row) in (width, width - 1)
    ]
    if width > 1 and len(full) > 1 and all(full[-2][1:]) and _is_units(full[-1]):
        return full[-2]
    return full[-1] if full else None


def _is_units(row: list[str]) -> bool:
    return all(len(cell) <= 5 or cell[0] in "[(" or "/" in cell or ":" in cell for cell in row)


def _is_one_column(name: str, filled: list[str], body: list[str]) -> bool:
    """Whether lines like 12,5 are one number each."""
    lines = [line.strip() for line in filled[len(filled) // 4 :]]
    if not all(re.fullmatch(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?", line) for line in lines):
        return False
    if any("," not in line or re.search(r",0\d|^-0,|[eE]", line) for line in lines):
        return True
    above = [line for line in filled if not re.match(r"\s*[-+]?\d", line)]
    if above:
        return "," not in above[-1]
    if len({line.split(",")[0] for line in lines}) == len(lines):
        return False  # an index and whole numbers
    raise InputError(
        f"{name}: {body[0].strip()!r} may be one number with a decimal comma or two numbers;"
        " add a first line that names the column or columns"
    )


def _batches(path: Path, layout: Layout, line_end: str) -> Iterator[pl.DataFrame]:
    with path.open("rb") as file:  # Polars takes no name that is not UTF-8
        frame = _scan(file, layout, line_end)
        yield from frame.collect_batches(chunk_size=2**19 // layout.width + 1)


def _scan(file: BinaryIO, layout: Layout, line_end: str) -> pl.LazyFrame:
    spaced = layout.separator == _SPACES
    names = [f"c{index}" for index in range(layout.width)]
    frame = pl.scan_csv(
        file,
        has_header=False,
        separator=_WHOLE if spaced else layout.separator,
        skip_lines=layout.skipped,
        schema=dict.fromkeys(names[:1] if spaced else names, pl.String),
        comment_prefix="# ",
        eol_char=line_end,
        encoding="utf8-lossy",
    )
    if spaced:
        parts = pl.col("c0").str.extract_all(r"\S+")
        frame = frame.select(
            parts.list.get(i, null_on_oob=True).alias(name) for i, name in enumerate(names)
        )
    title = layout.header[-1] if layout.header and layout.width > 1 else ""
    if title and not _is_value(title):  # files joined end to end repeat the header
        frame = frame.filter(pl.col(names[-1]).str.strip_chars().ne_missing(title))
    return frame


def _long_line(path: Path, layout: Layout) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            if number > layout.skipped and len(split(line, layout.separator)) > layout.width:
                return f"line {number} has more than the {layout.width} cells of the others"
    return "a row has more cells than the others"


def _drop_non_rows(table: Table, empty: np.ndarray, last: pl.DataFrame) -> None:
    """Drop a footer, such as a total, and the empty rows that stand for no sample."""
    end = len(empty)
    for row in reversed(last.select(list(table.columns)).rows()):
        given = [c.strip() for c in row if c and c.strip().lower() not in cells.BLANKS]
        if not empty[end - 1] and all(map(_is_value_with_unit, given)):
            break
        end -= 1
    holes = np.flatnonzero(empty[:end])
    timed = any(column.dtype.kind == "M" for column in table.columns.values())
    # With no timestamps to ask, many empty rows at odd places are samples that were not taken.
    spacing = len(holes) <= _FEW_EMPTY_ROWS or len(set(np.diff(holes)) - {1}) == 1
    keep = np.flatnonzero(~empty[:end]) if len(holes) and (timed or spacing) else slice(None)
    table.columns.update({name: column[:end][keep] for name, column in table.columns.items()})
    table.words.update({name: column[:end][keep] for name, column in table.words.items()})
