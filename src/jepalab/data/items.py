"""Items: the images or pieces of series that each get one embedding."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepalab.arrays import Floats
from jepalab.errors import InputError, check_range

Indices = NDArray[np.intp]
Names = NDArray[np.str_]
Origin = dict[str, Any]  # `file`, and `index` in an array or the rows `start` and `end`

MIN_SIDE = 8  # rows of a series, or pixels
MAX_SIZE, MAX_WINDOW, MAX_ITEMS = 256, 100_000_000, 2_000_000


@dataclass(frozen=True)
class Reading:
    """What a user says of how their data is to be read."""

    kind: str | None = None
    size: int | None = None  # of images: the side of a square with as many pixels as they get
    window: int | None = None
    hop: int | None = None
    labels: str | None = None  # a column of signal files, as are the next two
    groups: str | None = None
    columns: tuple[str, ...] = ()
    dates: str | None = None

    def __post_init__(self) -> None:
        vars(self).update(columns=tuple(map(str, self.columns or ())))
        if self.kind not in (None, "images", "series"):
            raise InputError(f"`kind=` takes images or series, not {self.kind!r}")
        limits = {"size": (MIN_SIDE, MAX_SIZE), "window": (MIN_SIDE, MAX_WINDOW)}
        for name, ends in (limits | {"hop": (1, MAX_WINDOW)}).items():
            if getattr(self, name) is not None:
                check_range(f"`{name}=`", getattr(self, name), *ends)


@dataclass(frozen=True)
class Layout:
    """The form that a run's first data was given, and that all later data is brought to."""

    kind: str
    shape: tuple[int, ...]  # of the model's input: (time, channels) or (height, width, channels)
    channels: tuple[str, ...] = ()  # the columns of signal files
    window: int | None = None  # the rows that a signal file is cut into; None leaves it whole
    rate: float | None = None  # of audio that the model sees as spectra
    own_units: bool = False  # of images: floats that did not run from 0 to 1

    def __post_init__(self) -> None:
        vars(self).update(shape=tuple(map(int, self.shape)), channels=tuple(self.channels))


@dataclass(frozen=True)
class Items:
    """An item is one input or, if it is a series longer than the model's input, several."""

    layout: Layout
    inputs: NDArray[Any]  # [inputs, *layout.shape]; NaN only where a whole channel is missing
    owner: Indices  # the item of each input, counting up from 0
    origins: list[Origin]
    labels: Names  # "" where there is none, and so in `groups`
    groups: Names
    digest: str
    states: Floats | None = None  # [items, values], to probe for
    skipped: list[str] = field(default_factory=list)  # why, for each file that is left out
    filled: int = 0  # values that signal files lacked

    def __len__(self) -> int:
        return len(self.origins)

    def inputs_of(self, chosen: Indices) -> Indices:
        """The places in `inputs` of these items, in rising order."""
        wanted = np.zeros(len(self), bool)
        wanted[chosen] = True
        return np.flatnonzero(wanted[self.owner])

    def first_inputs(self, chosen: Indices) -> Indices:
        return np.searchsorted(self.owner, chosen)

    def anonymous(self, chosen: Indices) -> Items:
        """The inputs of some items, each as an item, with nothing that tells what they are."""
        inputs = self.inputs[self.inputs_of(chosen)]
        blank, count = np.full(len(inputs), ""), len(inputs)
        return Items(self.layout, inputs, np.arange(count), [{}] * count, blank, blank, self.digest)

    def describe(self) -> str:
        *sides, channels = self.layout.shape
        unit = "pixels" if self.layout.kind == "images" else "rows"
        form = f"{' x '.join(map(str, sides))} {'spectra' if self.layout.rate else unit}"
        parts = [f"{len(self):,} {self.layout.kind}, seen as {form} of {channels} channel"]
        parts[0] += "s" * (channels > 1)
        if self.layout.channels and not self.layout.rate:
            parts[0] += f" ({', '.join(self.layout.channels[:8])}{', ...' * (channels > 8)})"
        classes, groups = (len(np.unique(x[x != ""])) for x in (self.labels, self.groups))
        parts.append(f"{classes:,} class{'es' * (classes > 1)}" if classes else "no labels")
        parts += [f"{groups:,} groups"] * bool(groups)
        parts += [f"{self.filled:,} missing values filled in"] * bool(self.filled)
        parts += [f"{len(self.skipped):,} skipped"] * bool(self.skipped)
        return "; ".join(parts)
