"""The cube's meters, able to take a file, an array or a data frame as `data`, and an `out`."""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import numpy as np

from jepalab import runs
from jepalab.cube.meters import compression as decoding
from jepalab.cube.meters import filtering, prediction
from jepalab.cube.recording import Recording
from jepalab.errors import InputError
from jepalab.folders import AnyPath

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
        out: AnyPath | None = None,
        force: bool = False,
        **rest: Any,
    ) -> dict[str, Any]:
        runs.check_destination(out, force)
        source = {}
        if data is not None:
            from jepalab.signal.series import load  # songs need no table library

            series = load(data, columns, dates=dates)
            rest["data"], source = recording(series.name, series.channels), series.describe()
        elif columns or dates:
            raise InputError("--column and --dates describe a file; give it as --data FILE")
        return runs.keep(out, "meter", meter(*given, **rest) | source, force)

    return run


encoder = _with_data(filtering.encoder)
predictor = _with_data(prediction.predictor)
world = _with_data(prediction.world)
compression = _with_data(decoding.compression)
