"""The cube's meters, able to take a file, an array or a data frame as `data`, and an `out`."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any

from jepalab import runs
from jepalab.arguments import checked
from jepalab.cube.experiments import compression as decoding, filtering, prediction
from jepalab.cube.experiments.recording import Recording
from jepalab.errors import InputError
from jepalab.folders import AnyPath

if TYPE_CHECKING:
    from jepalab.tables.series import Channel

Meter = Callable[..., dict[str, Any]]


def recording(name: str, channels: list[Channel]) -> Recording:
    return Recording(name, [one.measured for one in channels])


def _with_data(meter: Meter) -> Meter:
    @wraps(meter)
    @checked
    def run(
        *given: Any,
        data: AnyPath | Any = None,
        columns: Sequence[str | int] | str | int | None = (),
        dates: str | None = None,
        out: AnyPath | None = None,
        force: bool = False,
        **rest: Any,
    ) -> dict[str, Any]:
        with runs.claim_any(out, force) as writer:
            source = {}
            if data is not None:
                from jepalab.tables.series import load  # songs need no table library

                series = load(data, columns, dates=dates)
                rest["data"], source = recording(series.name, series.channels), series.describe()
            elif columns or dates:
                raise InputError("`columns=` and `dates=` describe a file; give it as `data=`")
            result = checked(meter)(*given, **rest) | source
            if writer:
                writer.keep("meter", result, meter=meter.__name__)
        return result

    return run


encoder = _with_data(filtering.encoder)
predictor = _with_data(prediction.predictor)
world = _with_data(prediction.world)
compression = _with_data(decoding.compression)
