"""A file, an array or a data frame as a table."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from jepalab.arrays import unmasked
from jepalab.errors import InputError
from jepalab.folders import AnyPath
from jepalab.tables import cells, delimited, unpacking
from jepalab.tables.clocks import is_time_name
from jepalab.tables.columns import TextColumn, WordColumn
from jepalab.tables.table import Table, check_size, find_column, is_among, unique_names

# A path, an array [rows] or [rows, channels], or a pandas or Polars frame or series.
type Source = AnyPath | Any

_AUDIO = (".wav", ".flac", ".aif", ".aiff", ".ogg", ".mp3")
_UNREAD = (".npz", ".json", ".jsonl", ".zip", ".mat", ".h5")


def read(
    source: Source,
    dates: str | None = None,
    words: Sequence[str] = (),
    time: str | int | None = None,
) -> Table:
    """The columns named in `words` are kept as text, and `time` names the one with the time."""
    if dates not in (None, "dmy", "mdy", "ymd"):
        raise InputError(f"`dates=` takes dmy, mdy or ymd, not {dates!r}")
    if isinstance(source, str | os.PathLike):
        table = _file(Path(source), dates, words)
    elif isinstance(source, pl.Series | pl.DataFrame):
        table = _frame("the data", pl.DataFrame(source), dates, words)
    elif hasattr(source, "iloc"):
        table = _frame("the data", _from_pandas(source, [*words, str(time)]), dates, words)
    else:
        table = _array("the data", source, dates, words)
    table.clock = None if time is None else find_column(table, time)
    return table


def _file(path: Path, dates: str | None, words: Sequence[str]) -> Table:
    if not path.is_file():
        raise InputError(f"{path}: {'a folder, not a file' if path.is_dir() else 'no such file'}")
    suffix = path.suffix.lower()
    if suffix in _UNREAD:
        raise InputError(f"{path}: {suffix} files are not read; save it as CSV, Parquet or NPY")
    try:
        if suffix == ".npy":
            return _array(str(path), np.load(path, mmap_mode="r"), dates, words)
        if suffix in _AUDIO:
            return _recording(path)
        if suffix in (".parquet", ".pq"):
            with path.open("rb") as file:  # Polars takes no name that is not UTF-8
                frame = pl.scan_parquet(file)
                rows = frame.select(pl.len()).collect().item()
                check_size(str(path), rows * len(frame.collect_schema()))
                return _frame(str(path), frame.collect(), dates, words)
    except InputError:
        raise
    except (ValueError, EOFError, RuntimeError, pl.exceptions.PolarsError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path}: not a readable {suffix} file ({cause})") from error
    with unpacking.as_utf_8(path) as (text, notes):
        table = delimited.read(text, str(path), dates, words)
    table.notes += notes
    return table


def _recording(path: Path) -> Table:
    import soundfile

    with soundfile.SoundFile(os.fsencode(path)) as file:
        check_size(str(path), file.frames * file.channels)
        samples = file.read(dtype="float32", always_2d=True)
        names = ["left", "right"] if file.channels == 2 else map(str, range(file.channels))
        columns = dict(zip(names, samples.T, strict=True))
        return Table(str(path), columns, named=False, rate=file.samplerate)


def _array(name: str, values: Any, dates: str | None, words: Sequence[str]) -> Table:
    if isinstance(values, list | tuple) and any(isinstance(x, str | os.PathLike) for x in values):
        raise InputError("give one file; for several, use `signal.each` or `signal.fit(*files)`")
    try:
        array = unmasked(values)
        array = array.astype(float) if array.dtype.kind == "O" else array
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error
    check_size(name, array.size)
    if array.dtype.names and array.ndim == 1:
        fields = values if isinstance(values, np.ndarray) else array  # with any masks
        frame = pl.DataFrame({key: unmasked(fields[key]) for key in array.dtype.names})
        return _frame(name, frame, dates, words)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {array.dtype}, not real numbers")
    if array.ndim not in (1, 2) or not array.size:
        raise InputError(f"{name} must have shape [rows] or [rows, channels], not {array.shape}")
    channels = array.reshape(len(array), -1).T
    if len(channels) > channels.shape[1]:  # time is the longer axis
        channels = channels.T
    columns = {
        str(i): x if x.dtype in (np.float32, float) else x.astype(float)
        for i, x in enumerate(channels)
    }
    return Table(name, columns, named=False)


def _from_pandas(data: Any, wanted: Sequence[str]) -> pl.DataFrame:
    """Column by column, which needs no PyArrow."""
    frame = data.to_frame() if data.ndim == 1 else data
    items = list(frame.items())
    for level, title in reversed(list(enumerate(frame.index.names))):
        index = frame.index.get_level_values(level)
        is_dated = index.dtype.kind == "M" or index.inferred_type in ("period", "date", "datetime")
        is_named = title is not None and (is_among(str(title), wanted) or is_time_name(str(title)))
        if is_dated or is_named or (frame.index.nlevels > 1 and title is not None):
            items.insert(0, ("time" if title is None else title, index.to_series()))
    columns = []
    for name, (_, column) in zip(unique_names(name for name, _ in items), items, strict=True):
        if str(column.dtype).startswith("period"):
            column = column.dt.start_time
        if column.dtype.kind == "M":
            stamps = pl.Series(name, column.to_numpy("datetime64[us]"))
            columns.append(stamps.dt.replace_time_zone("UTC") if column.dt.tz else stamps)
        elif column.dtype.kind in "biuf":
            columns.append(pl.Series(name, column.to_numpy(float, na_value=np.nan)))
        else:
            columns.append(pl.Series(name, column.astype(str).to_numpy(str, na_value="")))
    return pl.DataFrame(columns)


def _frame(name: str, frame: pl.DataFrame, dates: str | None, words: Sequence[str] = ()) -> Table:
    check_size(name, frame.height * frame.width)
    table = Table(name, {})
    for title, column in zip(unique_names(frame.columns), frame, strict=True):
        kind = column.dtype
        if is_among(title, words) and not kind.is_nested():
            (spelled := WordColumn()).add(column)
            spelled.finish(title, table)
        elif kind in (pl.Datetime, pl.Date):
            table.in_utc |= bool(getattr(kind, "time_zone", None))
            table.columns[title] = column.to_numpy().astype("datetime64[us]", copy=False)
        elif kind.is_numeric() or kind == pl.Boolean:
            table.columns[title] = column.cast(pl.Float64).to_numpy()
        elif kind in (pl.String, pl.Categorical, pl.Enum):
            column = column.cast(pl.String)
            comma = cells.has_decimal_comma(column.drop_nulls().head(500), "", name)
            reader = TextColumn(name, comma, dates)
            reader.add(column)
            reader.finish(title, table)
        else:
            table.texts[title] = str(kind)
    return table
