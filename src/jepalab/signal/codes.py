"""`signal encode`: one code a window, for the user's own probes and search."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jepalab.arguments import checked
from jepalab.arrays import check_memory
from jepalab.cube.encoder import Encoder
from jepalab.errors import InputError, check_whole
from jepalab.folders import AnyPath
from jepalab.outputs import output
from jepalab.signal.detection import stored
from jepalab.tables.series import count_between, of_table, whole
from jepalab.tables.sources import Source
from jepalab.tables.table import Columns

_CHUNK = 2**22  # samples encoded at once


@checked
def encode(
    data: Source,
    encoder: Encoder | None = None,
    *,
    hop: int | None = None,
    model: AnyPath | None = None,
    columns: Columns = (),
    time: str | int | None = None,
    dates: str | None = None,
    out: AnyPath | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Turn each window of a signal into a code.

    `codes` is [windows, code_size]: each channel's code in turn, of its standardised samples.

    Windows have the encoder's field size and start `hop` apart, by default without overlap. With a
    `model` from `fit`, its channels and their scales are used, so codes compare between files.
    """
    target = None if out is None else output(out, [".npy"], force, data)
    encoder = encoder or Encoder()
    size = encoder.field_size
    hop = size if hop is None else hop
    check_whole("`hop=`", hop, 1, 2**40)
    kept = None if model is None else stored.load(model)
    series = (kept.of_table if kept else of_table)(whole(data, dates, time), columns, None)
    scales = {one.name: one.moments() for one in (kept or series).channels}
    if len(series) < size:
        raise InputError(
            f"{series.name} is too short: {len(series)} rows, and a window has {size}; lower `dim=`"
        )
    starts = np.arange(0, len(series) - size + 1, hop)
    check_memory("these codes", len(starts) * len(series.channels) * encoder.code_size)
    codes = np.empty((len(starts), len(series.channels), encoder.code_size), np.float32)
    touched = np.zeros(len(starts), bool)
    for index, channel in enumerate(series.channels):
        mean, deviation = scales[channel.name]
        windows = sliding_window_view((channel.values - mean) / (2 * deviation), size)[::hop]
        for first in range(0, len(starts), rows := max(_CHUNK // size, 1)):
            codes[first : first + rows, index] = encoder.encode(windows[first : first + rows])
        touched |= count_between(channel.filled, starts, starts + size) > 0
    flat = codes.reshape(len(starts), -1)
    if target:
        target.write_array(flat)
    return series.describe() | {
        "codes": flat,
        "windows": len(flat),
        "code_size": flat.shape[1],
        "window": size,
        "hop": hop,
        "window_rows": [series.timeline.stretch(start, start + size) for start in starts.tolist()],
        "windows_with_filled_values": np.flatnonzero(touched).tolist(),
    }
