"""Series of any length, with gaps, as inputs of one length. Each depends on its own rows alone."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jepalab.arrays import Floats, check_memory, unmasked
from jepalab.data.items import MAX_ITEMS, MIN_SIDE, Layout, Names, Reading
from jepalab.data.reading import audio
from jepalab.data.reading.collecting import Collector, file_of
from jepalab.data.reading.sources import Single, Sources, Stack
from jepalab.errors import InputError

if TYPE_CHECKING:
    from jepalab.data.reading.recordings import Recording

LONGEST_INPUT, LONGEST_SOUND = 1024, 128  # rows and spectra; a longer item is several inputs
MAX_CHANNELS = 256
DEFAULT_WINDOW, _ENOUGH_WINDOWS = 128, 200

log = logging.getLogger(__name__)


def read(sources: Sources, reading: Reading, like: Layout | None, found: Collector) -> Layout:
    stacks = {id(x): _unpadded(x) for x in sources.parts if isinstance(x, Stack)}
    recordings = _recordings(sources, reading, like, found)
    if (reading.labels or reading.groups or reading.window) and stacks and not (recordings or like):
        raise InputError(
            f"{sources.name} is already cut into series; `window=` and the columns for `labels=`"
            " and `groups=` are for signal files"
        )
    if not (stacks or recordings):
        return like or Layout("series", ())  # the collector says why there is nothing
    layout = like or _layout(list(stacks.values()), list(recordings.values()), reading)
    for part in sources.parts:
        if isinstance(part, Stack):
            _add_stack(part, stacks[id(part)], layout, found)
        elif id(part) in recordings:
            try:
                _add_recording(recordings.pop(id(part)), reading, layout, found, like is None)
            except InputError as error:
                found.skip(part, error)
    return layout


def _recordings(
    sources: Sources, reading: Reading, like: Layout | None, found: Collector
) -> dict[int, Recording]:
    recordings = {}
    for part in (x for x in sources.parts if isinstance(x, Single)):
        from jepalab.data.reading.recordings import Recording  # Polars is slow to import

        try:
            recordings[id(part)] = Recording(part, reading)
        except InputError as error:
            found.skip(part, error)
    for column in filter(None, () if like else (reading.labels, reading.groups)):
        if recordings and not any(one.has_words(column) for one in recordings.values()):
            next(iter(recordings.values())).refuse_words(column)
    return recordings


def _unpadded(stack: Stack) -> Any:
    """Each series as [rows, channels], less the NaN that pads its end or what `lengths` cuts."""
    name, values = stack.file or "the data", stack.values
    is_array = isinstance(values, np.ndarray)
    if is_array and "lengths" not in stack.extras and np.isfinite(values).all():
        return values
    lengths, found = stack.extras.get("lengths"), []
    for index, one in enumerate(values):
        try:
            rows = unmasked(one).astype(np.result_type(np.float32, values) if is_array else float)
            rows = rows.reshape(len(rows), -1)[: None if lengths is None else int(lengths[index])]
        except (TypeError, ValueError) as error:
            raise InputError(f"{name}: series {index} is no array of numbers: {error}") from error
        rows[np.isinf(rows)] = np.nan
        if not len(measured := np.flatnonzero(~np.isnan(rows).all(axis=1))):
            raise InputError(f"{name}: series {index} has no values; leave it out")
        found.append(rows[: measured[-1] + 1])
    return found


def _layout(stacks: Sequence[Any], recordings: Sequence[Recording], reading: Reading) -> Layout:
    lengths: list[float] = [len(one) for stack in stacks for one in stack]
    if not recordings:
        count = stacks[0][0].shape[1]
        if count > MAX_CHANNELS:
            raise InputError(
                f"the series have {count:,} channels and the limit is {MAX_CHANNELS}; the order of"
                " the axes is [n, time, channels]"
            )
        length = int(np.clip(np.median(lengths), MIN_SIDE, LONGEST_INPUT))
        return Layout("series", (length, count), window=length)

    from jepalab.data.reading.recordings import usual_channels

    rates = [one.table.rate or 0 for one in recordings]
    rate = Counter(rates).most_common(1)[0][0]
    window, sizes = reading.window, [one.timeline.size for one in recordings]
    if reading.labels or reading.hop or all(one.part.is_named for one in recordings):
        usual = round(rate) if rate >= audio.LEAST_RATE else DEFAULT_WINDOW
        fitting = max(min(sum(sizes) // _ENOUGH_WINDOWS, *sizes), 2 * MIN_SIDE)
        window = window or min(usual, 2 ** int(np.log2(fitting)))
    rows = window or np.median(lengths + sizes)
    frames = int(rows / (rate or 1) / audio.HOP_SECONDS) - 2
    if rate >= audio.LEAST_RATE and frames >= 2 * MIN_SIDE:
        return Layout("series", (min(frames, LONGEST_SOUND), audio.BANDS), (), window, rate)
    channels = usual_channels(recordings)
    return Layout("series", (min(int(rows), LONGEST_INPUT), len(channels)), (*channels,), window)


def _add_stack(stack: Stack, series: Any, layout: Layout, found: Collector) -> None:
    for count in {one.shape[1] for one in series} - {layout.shape[1]} if not layout.rate else ():
        raise InputError(
            f"{stack.file or 'the data'} has series of {count} channels, where {layout.shape[1]}"
            " are needed"
        )
    if isinstance(series, np.ndarray) and series.shape[1:] == layout.shape and not layout.rate:
        inputs, counts = series, None
    else:
        each = [_inputs(one, layout, layout.rate) for one in series]
        inputs, counts = np.concatenate(each), list(map(len, each))
    found.note(inputs)
    found.add_whole(stack, inputs, b"", counts)


def _add_recording(
    recording: Recording, reading: Reading, layout: Layout, found: Collector, is_first: bool
) -> None:
    part, line, rate = recording.part, recording.timeline, recording.table.rate or layout.rate
    if layout.rate and recording.table.named and not recording.table.rate:
        raise InputError(f"{recording.name} is a table, where sound is needed")
    if layout.rate:
        values = np.stack([recording.table.columns[x] for x in recording.reasons], axis=1)
    else:
        values = recording.values(layout.channels, layout.shape[1])
    found.note(values)
    # A run on arrays cuts a file that is named, as training would, but not a folder's files.
    is_cut = part.is_named or bool(layout.channels or layout.rate)
    window = reading.window or (layout.window if is_cut else None)
    if window and layout.rate and rate and not reading.window:
        window = round(window * rate / layout.rate)
    if is_first and window and part.is_named and len(values) < window:
        raise InputError(f"{recording.name} has {len(values):,} rows, fewer than `window={window}`")
    labels, groups = recording.words(reading.labels), recording.words(reading.groups)
    kept = list(_windows(recording.name, values, window, reading.hop))
    if not kept:
        raise InputError(f"{recording.name}: more than half of every window is missing")
    for rows in kept:
        origin = {
            "file": file_of(part),
            **line.stretch(rows.start, rows.stop),
            "is_window": bool(window),
        }
        label = part.label if labels is None else _commonest(labels[rows])
        group = "" if groups is None else _commonest(groups[rows])
        found.filled += int(np.isnan(values[rows]).sum())
        found.add(_inputs(values[rows], layout, rate), origin, label, group)


def _windows(name: str, values: Floats, window: int | None, hop: int | None) -> Iterator[slice]:
    """Rows after the last whole window are left, and so is a window that is mostly a gap."""
    if not window:
        if not np.isnan(values).all():
            yield slice(0, len(values))
        return
    window = min(window, len(values))
    starts = np.arange(0, len(values) - window + 1, hop or window)
    if len(starts) > MAX_ITEMS:
        raise InputError(f"{name}: over the limit of {MAX_ITEMS:,} windows; give a longer `hop=`")
    check_memory(f"the windows of {name}", 4 * len(starts) * window * values.shape[1])
    missing = np.append(0, np.isnan(values).all(axis=1).cumsum())
    is_empty = 2 * (missing[starts + window] - missing[starts]) > window
    if is_empty.any():
        log.warning("%s: left out %d windows that are mostly missing", name, is_empty.sum())
    yield from (slice(start, start + window) for start in starts[~is_empty].tolist())


def _commonest(names: Names) -> str:
    if (names == names[0]).all():
        return str(names[0])
    distinct, counts = np.unique(names, return_counts=True)
    return str(distinct[counts.argmax()])


def _inputs(rows: Floats, layout: Layout, rate: float | None) -> Floats:
    """One item's [inputs, *layout.shape]: a short one is mirrored, and a long one is covered."""
    if layout.rate and rate:
        rows = audio.spectra(rows, rate, layout.rate / 2)
    elif (holes := np.isnan(rows)).any():
        rows, places = rows.copy(), np.arange(len(rows))
        for channel in np.flatnonzero(holes.any(axis=0) & ~holes.all(axis=0)):
            known = ~holes[:, channel]
            rows[:, channel] = np.interp(places, places[known], rows[known, channel])
    length = layout.shape[0]
    if len(rows) <= length:
        return mirrored(rows[None], length)
    starts = np.linspace(0, len(rows) - length, -(-len(rows) // length)).round().astype(int)
    return np.asarray(rows[starts[:, None] + np.arange(length)])


def mirrored(x: Floats, length: int, axis: int = 1) -> Floats:
    """Drawn out to a length by going to and fro, which keeps its level and its spectrum."""
    if x.shape[axis] == length:
        return x
    return np.take(
        x, np.pad(np.arange(x.shape[axis]), (0, length - x.shape[axis]), "symmetric"), axis
    )
