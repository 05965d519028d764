"""`signal fit`: a model of normal, kept as a run."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from jepalab import linear, runs
from jepalab.arguments import checked
from jepalab.cube.encoder import Encoder
from jepalab.cube.experiments import filtering, prediction
from jepalab.errors import InputError, check_seed
from jepalab.folders import AnyPath
from jepalab.signal.detection import normal
from jepalab.signal.detection.detectors import Detector
from jepalab.signal.detection.normal import Normal
from jepalab.signal.measuring import recording
from jepalab.tables import series, sources
from jepalab.tables.roles import Columns
from jepalab.tables.series import JOINT, Channel, Series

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

    def open(
        self, data: sources.Source, columns: Columns, labels: str | int | None, dates: str | None
    ) -> Series:
        """Read the model's channels from other data, under the model's names."""
        found = series.load(data, columns, labels, dates, like=list(self.normals))
        _check_step(found, self.step, str(self.folder))
        return found


@checked
def fit(
    *data: sources.Source,
    out: AnyPath,
    columns: Columns = (),
    train: Any = None,
    force: bool = False,
    dates: str | None = None,
    seed: int = 0,
    watch: Callable[[float, str], None] | None = None,
) -> dict[str, Any]:
    """Learn what is normal from all the data given, or from the first `train` rows of each."""
    if not data:
        raise InputError("give the normal data to fit")
    with runs.claim(out, force) as run:
        run.save(fitted := _fitted(data, columns, train, dates, check_seed(seed), watch))
    return dict(fitted.record["scores"], run=str(run.folder))


def _fitted(
    data: Sequence[sources.Source],
    columns: Columns,
    train: Any,
    dates: str | None,
    seed: int,
    watch: Callable[[float, str], None] | None,
) -> runs.Stored:
    encoder = normal.reservoir(seed)
    first = series.load(data[0], columns, dates=dates)
    names = [one.name for one in first.channels]
    files = [first, *(series.load(other, (), None, dates, like=names) for other in data[1:])]
    for other in files[1:]:
        _check_step(other, first.timeline.seconds, first.name)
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
    scores = _meters(first.name, channels, seed) | {
        "columns": names,
        "samples": len(channels[0].values) - JOINT * (len(files) - 1),
        "inputs": [f"{one.name}: {one.summary}" for one in files],
    }
    record = {"encoder": encoder.settings(), "step": first.timeline.seconds, "channels": entries}
    return runs.Stored(KIND, record | {"scores": scores}, tensors)


def load(folder: AnyPath) -> NormalModel:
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
        return NormalModel(folder, encoder, normals, channels, record["step"])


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
        parts |= asdict(detector.predictor) if detector.predictor else {}
        arrays |= {f"{number}/{key}": x for key, x in parts.items()}
    return entry, arrays


def _joined(parts: list[Channel]) -> Channel:
    values = [x for one in parts for x in (one.values, np.repeat(one.values[-1], JOINT))]
    filled = [x for one in parts for x in (one.filled, np.ones(JOINT, bool))]
    return Channel(parts[0].name, np.concatenate(values[:-1]), np.concatenate(filled[:-1]))


def _check_step(found: Series, step: float | None, other: str) -> None:
    own = found.timeline.seconds
    if own and step and not 0.9 < own / step < 1.1:
        raise InputError(
            f"{found.name} has a sample every {own:.4g} s and {other} every {step:.4g} s;"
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
