"""Files that a command writes for the user. Without `force`, only jepalab's own are replaced."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from jepalab.errors import InputError
from jepalab.folders import AnyPath, check_unused, replacing

MAKER = "jepalab"  # in the metadata of every picture, page, archive and Parquet file
PICTURES = (".png", ".svg", ".pdf")
_HEAD_BYTES, _TAIL_BYTES = 2**11, 2**18  # a file's metadata is near one of its ends

# By suffix, what a file that jepalab wrote holds. An .npy file has no place for a mark.
_MARKS = {
    ".png": rb"tEXtSoftware\0jepalab",
    ".svg": rb"<cc:Agent>\s*<dc:title>jepalab</dc:title>",
    ".pdf": rb"/Creator \(jepalab\)",
    ".html": rb'<meta name="generator" content="jepalab',
    ".htm": rb'<meta name="generator" content="jepalab',
    ".json": rb'\A\{\s*"jepalab_baseline"',
    ".npz": rb"(?s)PK\x05\x06.{16}\x07\0jepalab\Z",
    ".gif": rb"!\xfe\x07jepalab\0",
    ".csv": rb"\A(row,(time,)?score,channel,filled"
    rb"|(file,)?(series,)?channel,step,(time,)?forecast,lower,upper)\n",
}


@dataclass(frozen=True)
class Output:
    path: Path
    force: bool

    @property
    def kind(self) -> str:
        return self.path.suffix[1:].lower()

    def check(self) -> None:
        if self.path.exists() and not (self.force or _is_ours(self.path)):
            raise InputError(
                f"{self.path} exists, and nothing in it shows that jepalab wrote it; name another"
                " file, or replace it with `force=True`"
            )

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with replacing(self.path) as file:
            yield file
            self.check()  # a file may have come while the work was done

    def write(self, data: bytes) -> None:
        with self.open() as file:
            file.write(data)

    def write_array(self, array: Any) -> None:
        import numpy as np  # `--help` and `research` do without it

        with self.open() as file:
            np.save(file, array)


def output(path: AnyPath, suffixes: Sequence[str], force: bool, *inputs: object) -> Output:
    """Refuse, before any work is done, a file that cannot or must not be written."""
    path = Path(path)
    if path.suffix.lower() not in suffixes or not path.parent.is_dir() or path.is_dir():
        raise InputError(f"{path}: name a {' or '.join(suffixes)} file in a folder that exists")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"{path}: cannot write in {path.parent}")
    check_unused(path, inputs)
    (checked := Output(path, force)).check()
    return checked


def _is_ours(path: Path) -> bool:
    suffix = path.suffix.lower()
    if not path.is_file():
        return False
    with path.open("rb") as file:
        if suffix == ".parquet":
            import polars as pl

            try:
                return pl.read_parquet_metadata(file).get("creator") == MAKER
            except pl.exceptions.PolarsError:
                return False
        if at_end := suffix in (".pdf", ".npz"):
            file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
        part = file.read(_TAIL_BYTES if at_end else _HEAD_BYTES)
    return suffix in _MARKS and re.search(_MARKS[suffix], part) is not None
