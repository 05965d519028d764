"""The cube's meters, able to take a file, an array or a data frame as `data`."""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import numpy as np

from jepalab.cube.meters import compression as decoding
from jepalab.cube.meters import filtering, prediction
from jepalab.cube.recording import Recording
from jepalab.errors import InputError

if TYPE_CHECKING:
    from jepalab.signal.roles import Columns
    from jepalab.signal.series import Channel

Meter = Callable[..., dict[str, Any]]


def recording(name: str, channels: "list[Channel]") -> Recording:
    return Recording(name, [np.where(one.filled, np.nan, one.values) for one in channels])


def _with_data(meter: Meter) -> Meter:
    @wraps(meter)
    def run(
        *given: Any,
        data: Any = None,
        columns: "Columns" = (),
        dates: str | None = None,
        **rest: Any,
    ) -> dict[str, Any]:
        if data is None:
            if columns or dates:
                raise InputError("--column and --dates describe a file; give it as --data FILE")
            return meter(*given, **rest)
        from jepalab.signal.series import load  # songs need no table library

        series = load(data, columns, dates=dates)
        result = meter(*given, data=recording(series.name, series.channels), **rest)
        return result | series.describe()

    return run


encoder = _with_data(filtering.encoder)
predictor = _with_data(prediction.predictor)
world = _with_data(prediction.world)
compression = _with_data(decoding.compression)
