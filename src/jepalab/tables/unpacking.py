"""Workbooks, gzip and other encodings, as a file of plain UTF-8 text."""

import csv
import gzip
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import charset_normalizer

from jepalab.errors import InputError
from jepalab.tables import WORKBOOKS
from jepalab.tables.table import MAX_CELLS, check_size

_JUDGED = 2**26  # bytes that tell the encoding
_MAX_CHARACTERS = 25 * MAX_CELLS
_FEW_ROWS = 8  # a sheet with fewer is a cover


def encoding_of(data: bytes) -> str:
    # A table is no prose, so the library's limit on the share of odd signs is lifted.
    known = ["utf_8", "utf_16", "cp1252"]
    best = charset_normalizer.from_bytes(data, cp_isolation=known, threshold=100).best()
    return best.encoding if best else "utf_8"


@contextmanager
def as_utf_8(path: Path) -> Iterator[tuple[Path, list[str]]]:
    """The file itself or a passing copy, and what the input line should say of it."""
    suffix = path.suffix.lower()
    opened = gzip.open if suffix == ".gz" else open
    try:
        if suffix not in WORKBOOKS:
            with opened(path, "rb") as file:
                # Whole lines and an even length, so that no character is cut.
                head = b"".join(file.readlines(_JUDGED))
                encoding = encoding_of(head[: len(head) // 2 * 2] if file.read(1) else head)
            del head
            if encoding == "utf_8" and suffix != ".gz":
                yield path, []
                return
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", newline="") as copy:
            if suffix in WORKBOOKS:
                notes = _copy_sheet(path, copy)
            else:
                notes = []
                with opened(path, "rt", encoding=encoding, errors="replace") as text:
                    while copy.write(text.read(2**22)):
                        if copy.tell() > _MAX_CHARACTERS:
                            raise InputError(f"{path}: over the limit of 5 GB unpacked")
            copy.flush()
            yield Path(copy.name), notes
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: not a readable .gz file ({error})") from error


def _copy_sheet(path: Path, copy: IO[str]) -> list[str]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        for name in book.sheet_names:
            if (sheet := book.get_sheet_by_name(name, load_merged_cells=False)).height > _FEW_ROWS:
                break
        check_size(str(path), sheet.height * sheet.width)
        rows = sheet.to_python()
    except CalamineError as error:
        raise InputError(f"{path}: not a readable {path.suffix} file ({error})") from error
    # A workbook has only floats, and 2024.0 would be a poor name for a column or a series.
    csv.writer(copy, delimiter="\t").writerows(
        [
            repr(x).removesuffix(".0") if isinstance(x, float) else " ".join(str(x).split())
            for x in row
        ]
        for row in rows
    )
    return [f"sheet {name} of {len(book.sheet_names)}"] * (len(book.sheet_names) > 1)
