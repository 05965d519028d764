"""`signal fit`: learn a model of normal from one or more series."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from jepalab import runs
from jepalab.arguments import checked
from jepalab.arrays import Floats
from jepalab.cube.encoder import Encoder
from jepalab.cube.experiments import filtering, prediction
from jepalab.errors import InputError, check_seed
from jepalab.folders import AnyPath
from jepalab.signal.detection import normal, stored
from jepalab.signal.measuring import recording
from jepalab.tables import series, sources, stacks
from jepalab.tables.series import JOINT, Channel, Series
from jepalab.tables.table import Columns, Table

log = logging.getLogger(__name__)


@checked
def fit(
    *data: sources.Source,
    out: AnyPath,
    columns: Columns = (),
    by: Columns = None,
    time: str | int | None = None,
    train: Any = None,
    force: bool = False,
    dates: str | None = None,
    seed: int = 0,
    watch: Callable[[float, str], None] | None = None,
) -> dict[str, Any]:
    """Learn what is normal from all the series given, or from the first `train` rows of each."""
    if not data:
        raise InputError("give the normal data to fit")
    with runs.claim(out, force) as run:
        tables = (part for one in data for part in stacks.read(one, dates, by, time))
        run.save(fitted := _fitted(tables, columns, train, check_seed(seed), watch))
    return dict(fitted.record["scores"], run=str(run.folder))


def _fitted(
    tables: Iterator[Table],
    columns: Columns,
    train: Any,
    seed: int,
    watch: Callable[[float, str], None] | None,
) -> runs.Stored:
    encoder = normal.reservoir(seed)
    files = [first := series.of_table(next(tables), columns)]
    names = [one.name for one in first.channels]
    for table in tables:
        table.convert(dict.fromkeys(names, "") | first.units)
        files.append(
            other := series.of_table(
                table, () if table.goes_by_name(names) else columns, like=names
            )
        )
        stored.check_step(other.name, other.timeline.seconds, first.timeline.seconds, first.name)
        stored.check_names(other, False, names)
        if len(other.channels) < len(names):
            raise InputError(f"{other.name} lacks some of the columns of {first.name}")
    stops = [None if train is None else one.normal_samples(train, leave=0) for one in files]
    channels = [
        _joined([one.channels[index][:stop] for one, stop in zip(files, stops, strict=True)])
        for index in range(len(names))
    ]

    normals = []
    with threadpool_limits(1, "blas"):
        for index, channel in enumerate(channels):
            if watch:
                watch(index / len(channels), "")
            normals.append(normal.fit(channel, encoder.encode, trusted=True)[0])
        checks = stored.fit_checks(channels, _joined_seconds(files, stops))
    scores = _meters(first.name, channels, encoder, seed) | {
        "columns": names,
        "samples": len(channels[0].values) - JOINT * (len(files) - 1),
        "inputs": [f"{one.name}: {one.summary}" for one in files],
    }
    facts = {"step": first.timeline.seconds, "units": first.units, "scores": scores}
    return stored.pack(encoder, normals, channels, checks, facts)


def _joined(parts: list[Channel]) -> Channel:
    values = [x for one in parts for x in (one.values, np.repeat(one.values[-1], JOINT))]
    filled = [x for one in parts for x in (one.filled, np.ones(JOINT, bool))]
    return Channel(parts[0].name, np.concatenate(values[:-1]), np.concatenate(filled[:-1]))


def _joined_seconds(files: list[Series], stops: list[int | None]) -> Floats | None:
    parts = []
    for one, stop in zip(files, stops, strict=True):
        if (seconds := one.timeline.epoch_seconds()) is None:
            return None
        parts.append(np.pad(seconds[:stop], (0, JOINT), "edge"))
    return np.concatenate(parts)[:-JOINT]


def _meters(name: str, channels: list[Channel], encoder: Encoder, seed: int) -> dict[str, Any]:
    """The encoder and predictor meters on 32-sample windows, where there is enough data."""
    data = recording(name, channels)
    try:
        noise = filtering.encoder(encoder, [encoder.k], seed=seed, data=data)
        ahead = prediction.predictor(encoder, seed=seed, data=data)
    except InputError as error:
        log.warning("no meters: %s", error)
        return {"encoder": None, "predictor": None}
    headline = {
        key: ahead[key]
        for key in ("test_mse", "identity", "next_power", "test_over_identity", "verdict")
    }
    return (
        {"rel": noise["rows"][0]["rel"], "field_ratio": noise["field_ratio"]}
        | headline
        | {"encoder": noise, "predictor": ahead}
    )
