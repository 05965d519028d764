"""A model of normal, as it is kept in a run and applied to other data."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from jepalab import linear, runs
from jepalab.arrays import Floats
from jepalab.cube.encoder import Encoder
from jepalab.errors import InputError
from jepalab.folders import AnyPath
from jepalab.signal.detection import limits
from jepalab.signal.detection.checks import Checks
from jepalab.signal.detection.detectors import Detector
from jepalab.signal.detection.expected import LAGS, Expectation
from jepalab.signal.detection.normal import Normal
from jepalab.tables import series
from jepalab.tables.roles import MIN_ROWS
from jepalab.tables.series import Channel, Series
from jepalab.tables.table import Columns, Table

KIND = "signal"
_KEPT_SAMPLES = 1_000_000  # the latest, for forecasts and plots
_NUMBERS = ("centre", "span", "longest_flat", "line", "samples")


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
        return self.fitted or fit_checks(self.channels, None)

    def of_table(
        self, table: Table, columns: Columns, labels: str | int | None, fewest: int = MIN_ROWS
    ) -> Series:
        """The model's channels in other data, under the model's names and in its units."""
        table.convert(self.units)
        found = series.of_table(table, columns, labels, list(self.normals), fewest)
        check_step(found.name, found.timeline.seconds, self.step, str(self.folder))
        check_names(found, bool(columns), list(self.normals))
        return found


def pack(
    encoder: Encoder,
    normals: list[Normal],
    channels: list[Channel],
    checks: Checks,
    facts: dict[str, Any],
) -> runs.Stored:
    tensors, entries = encoder.packed("encoder"), []
    for index, (learned, channel) in enumerate(zip(normals, channels, strict=True)):
        entry, arrays = _packed(learned, channel[-_KEPT_SAMPLES:])
        entries.append(entry)
        tensors |= {f"{index}/{key}": x for key, x in arrays.items()}
    for key, x in (vars(checks) | vars(checks.expectation)).items():
        if hasattr(x, "shape"):
            tensors[f"checks/{key}"] = np.ascontiguousarray(x)
    record = {"encoder": encoder.settings(), "period": checks.expectation.period}
    return runs.Stored(KIND, record | {"channels": entries} | facts, tensors)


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


def fit_checks(channels: list[Channel], seconds: Floats | None) -> Checks:
    data = limits.standard([(one.values, one.filled) for one in channels], None)
    return limits.fit(data, seconds, None, trusted=True)


def _stored_checks(stored: runs.Stored) -> Checks | None:
    if "period" not in stored.record:
        return None
    arrays = runs.under("checks", stored.tensors)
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


def check_names(found: Series, is_chosen: bool, names: list[str]) -> None:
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
