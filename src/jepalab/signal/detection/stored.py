"""`signal fit`: a model of normal, kept as a run."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from jepalab import linear, runs
from jepalab.arguments import checked
from jepalab.arrays import Floats
from jepalab.cube.encoder import Encoder
from jepalab.cube.experiments import filtering, prediction
from jepalab.errors import InputError, check_seed
from jepalab.folders import AnyPath
from jepalab.signal.detection import limits, normal
from jepalab.signal.detection.checks import Checks
from jepalab.signal.detection.detectors import Detector
from jepalab.signal.detection.expected import LAGS, Expectation
from jepalab.signal.detection.normal import Normal
from jepalab.signal.measuring import recording
from jepalab.tables import series, sources, stacks
from jepalab.tables.roles import MIN_ROWS
from jepalab.tables.series import JOINT, Channel, Series
from jepalab.tables.table import Columns, Table

KIND = "signal"
_KEPT_SAMPLES = 1_000_000  # the latest, for forecasts and plots
_NUMBERS = ("centre", "span", "longest_flat", "line", "samples")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NormalModel:
    folder: Path
    encoder: Encoder
    normals: dict[str, Normal]
    channels: list[Channel]  # the normal data
    step: float | None  # seconds between samples, if known
    fitted: Checks | None
    units: dict[str, str]  # of every channel; "" if its cells had none

    @cached_property
    def checks(self) -> Checks:
        """A model from 0.1.0 has none, and has its normal data to fit them to."""
        return self.fitted or _checks(self.channels, None)

    def of_table(
        self, table: Table, columns: Columns, labels: str | int | None, fewest: int = MIN_ROWS
    ) -> Series:
        """The model's channels in other data, under the model's names and in its units."""
        table.convert(self.units)
        found = series.of_table(table, columns, labels, list(self.normals), fewest)
        check_step(found.name, found.timeline.seconds, self.step, str(self.folder))
        _check_names(found, bool(columns), list(self.normals))
        return found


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
        files.append(other := series.of_table(table, like=names))
        check_step(other.name, other.timeline.seconds, first.timeline.seconds, first.name)
        _check_names(other, False, names)
        if len(other.channels) < len(names):
            raise InputError(f"{other.name} lacks some of the columns of {first.name}")
    stops = [None if train is None else one.normal_samples(train, leave=0) for one in files]
    channels = [
        _joined([one.channels[index][:stop] for one, stop in zip(files, stops, strict=True)])
        for index in range(len(names))
    ]

    tensors = encoder.packed("encoder")
    entries = []
    with threadpool_limits(1, "blas"):
        for index, channel in enumerate(channels):
            if watch:
                watch(index / len(channels), "")
            learned = normal.fit(channel, encoder.encode, trusted=True)[0]
            entry, arrays = _packed(learned, channel[-_KEPT_SAMPLES:])
            entries.append(entry)
            tensors |= {f"{index}/{key}": x for key, x in arrays.items()}
        checks = _checks(channels, _joined_seconds(files, stops))
    arrays = {
        key: x
        for key, x in (vars(checks) | vars(checks.expectation)).items()
        if hasattr(x, "shape")
    }
    tensors |= {f"checks/{key}": np.ascontiguousarray(x) for key, x in arrays.items()}
    scores = _meters(first.name, channels, seed) | {
        "columns": names,
        "samples": len(channels[0].values) - JOINT * (len(files) - 1),
        "inputs": [f"{one.name}: {one.summary}" for one in files],
    }
    record = {"encoder": encoder.settings(), "step": first.timeline.seconds, "channels": entries}
    record |= {"period": checks.expectation.period, "units": first.units}
    return runs.Stored(KIND, record | {"scores": scores}, tensors)


def load(folder: AnyPath | NormalModel) -> NormalModel:
    if isinstance(folder, NormalModel):
        return folder
    stored = runs.load(folder := Path(folder), KIND)
    record, tensors = stored.record, stored.tensors
    with runs.reading(folder):
        encoder = Encoder(**record["encoder"]).unpacked(tensors, "encoder")
        normals, channels = {}, []
        for index, entry in enumerate(record["channels"]):
            detectors = [
                _detector(settings, tensors, f"{index}/{number}/", encoder.code_size)
                for number, settings in enumerate(entry["gauges"])
            ]
            numbers = {key: entry[key] for key in _NUMBERS}
            normals[entry["name"]] = Normal(
                **numbers, detectors=detectors, calibration=tensors[f"{index}/calibration"]
            )
            channels.append(
                Channel(entry["name"], tensors[f"{index}/values"], tensors[f"{index}/filled"])
            )
        checks = _stored_checks(stored)
        units = dict.fromkeys(normals, "") | record.get("units", {})
        return NormalModel(folder, encoder, normals, channels, record["step"], checks, units)


def _checks(channels: list[Channel], seconds: Floats | None) -> Checks:
    data = limits.standard([(one.values, one.filled) for one in channels], None)
    return limits.fit(data, seconds, None, trusted=True)


def _stored_checks(stored: runs.Stored) -> Checks | None:
    if "period" not in stored.record:
        return None
    arrays = {key[7:]: x for key, x in stored.tensors.items() if key.startswith("checks/")}
    own = {key: arrays.pop(key) for key in ("centre", "scale", "usual", "room")}
    if arrays["weights"].shape != (len(own["centre"]), LAGS + 1):
        raise TypeError("the checks do not fit the channels")  # the kernels check no bounds
    return Checks(expectation=Expectation(**arrays, period=stored.record["period"]), **own)


def _detector(settings: dict[str, Any], tensors: dict[str, Any], at: str, size: int) -> Detector:
    arrays = {key: tensors[at + key] for key in ("units", "bank", "full")}
    if any(len(x) and x.shape[1:] != (size,) for x in (arrays["bank"], arrays["full"])):
        raise TypeError("the encoder does not fit the codes")  # the kernels check no bounds
    fitted = [tensors[at + key] for key in ("matrix", "offset") if at + key in tensors]
    return Detector(**settings, **arrays, predictor=linear.Affine(*fitted) if fitted else None)


def _packed(learned: Normal, channel: Channel) -> tuple[dict[str, Any], dict[str, Any]]:
    entry = {"name": channel.name} | {key: getattr(learned, key) for key in _NUMBERS}
    entry["gauges"] = [
        {"view": g.view, "window": g.window, "gate": g.gate} for g in learned.detectors
    ]
    arrays = {
        "calibration": learned.calibration,
        "values": channel.values,
        "filled": channel.filled,
    }
    for number, detector in enumerate(learned.detectors):
        parts = {"units": detector.units, "bank": detector.bank, "full": detector.full}
        arrays |= {f"{number}/{key}": x for key, x in parts.items()}
    return entry, arrays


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


def _check_names(found: Series, is_chosen: bool, names: list[str]) -> None:
    """A column stands for one of another name only if the user chose it, and it is no other's."""
    for own, taken in found.renamed.items():
        if not is_chosen or own.casefold() in map(str.casefold, names):
            raise InputError(
                f"{found.name} has {own} where {taken} is expected; if that is the same signal,"
                f" name all columns in the order {', '.join(names)} with `columns=`"
            )


def check_step(name: str, own: float | None, step: float | None, other: str) -> None:
    if own and step and not 0.9 < own / step < 1.1:
        raise InputError(
            f"{name} has a sample every {own:.4g} s and {other} every {step:.4g} s;"
            " resample one of them"
        )


def _meters(name: str, channels: list[Channel], seed: int) -> dict[str, Any]:
    """The encoder and predictor meters on 32-sample windows, where there is enough data."""
    encoder, data = normal.reservoir(seed), recording(name, channels)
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
