"""Signal files as recordings with the same channels."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jepalab.arrays import Floats
from jepalab.data.items import MIN_SIDE, Names, Reading
from jepalab.data.reading.sources import Single, as_names
from jepalab.errors import InputError
from jepalab.tables import cells, roles, sources, stacks, units
from jepalab.tables.series import timeline_of
from jepalab.tables.table import find_column, is_among

_FLAT = ("constant", "empty", "nearly empty")  # which a channel may be in some files


class Recording:
    """`reasons` says why each column is no channel in this file, and is empty for one that is."""

    def __init__(self, part: Single, reading: Reading) -> None:
        words = [x for x in (reading.labels, reading.groups) if x]
        self.part, self.table = part, sources.read(part.content, reading.dates, words)
        self.name = self.table.name
        self.table.convert({name: units.unprefixed(x) for name, x in self.table.units.items()})
        stacks.refuse_turns(self.table)
        chosen = [find_column(self.table, name) for name in reading.columns]
        if (rows := self.table.height) < MIN_SIDE:
            raise InputError(f"{self.name}: {rows} rows of numbers; at least {MIN_SIDE} are needed")
        least = min(roles.MIN_ROWS, rows) / 2
        _, times, reasons = roles.survey(self.table, chosen, None, least)
        self.reasons = {name: reasons.get(name, "time") for name in chosen or reasons}
        if not (signals := [self.table.columns[x] for x in self._candidates()]):
            raise InputError(f"{self.name} has no column with a signal")
        self.timeline = timeline_of(self.table, times, signals)

    def _candidates(self) -> list[str]:
        return [name for name, why in self.reasons.items() if not why or why in _FLAT]

    def values(self, channels: Sequence[str], count: int) -> Floats:
        """[samples, count], with NaN in gaps: by name, or in order where one side has no names."""
        table, names = self.table, self._candidates()
        if table.goes_by_name(channels):
            is_renamed = count == len(names) == 1  # one channel needs no name to be known by
            names = names if is_renamed else [find_column(table, x) for x in channels]
        elif channels and not table.named and set(channels) <= set(table.columns) != set(names):
            names = list(channels)
        elif len(names) != count:
            names = [name for name in names if not self.reasons[name]]
        if len(names) != count:
            raise InputError(f"{self.name} has {len(names)} channels, where {count} are needed")
        return np.stack([self.timeline.spread(table.columns[name]) for name in names], axis=1)

    def words(self, column: str | None) -> Names | None:
        """A column of labels or groups, for each sample."""
        found = [x for name, x in self.table.words.items() if is_among(name, [column or ""])]
        if not found:
            return None
        spelled, codes = np.unique(found[0].to_numpy().astype(str), return_inverse=True)
        plain = [
            float(x) if x.removeprefix("-").replace(".", "", 1).isdecimal() and "." in x else x
            for x in spelled.tolist()
        ]
        blank = [None if str(x).lower() in cells.BLANKS - {"none"} else x for x in plain]
        names, rows = as_names(np.array(blank, object))[codes], self.timeline.rows
        return names if rows is None else np.where(rows < 0, "", names[rows])

    def has_words(self, column: str) -> bool:
        return any(is_among(name, [column]) for name in self.table.words)

    def refuse_words(self, column: str) -> None:
        find_column(self.table, column)
        raise InputError(f"{self.name}: give labels and groups in a table with a header")


def usual_channels(recordings: Sequence[Recording]) -> list[str]:
    """The columns that most files have, and that are a signal in most of those where they vary.

    One that is constant within each file, such as a subject's number, would give the label away.
    """
    spelling: dict[str, str] = {}
    votes: dict[str, Counter[str]] = {}
    for recording in recordings:
        for name, why in recording.reasons.items():
            own = votes.setdefault(spelling.setdefault(name.casefold(), name), Counter())
            own["flat" if why in _FLAT else "no" if why else "yes"] += 1
    most = max(own.total() for own in votes.values())
    names = [x for x, own in votes.items() if own["yes"] > own["no"] and 2 * own.total() > most]
    name = recordings[0].name if len(recordings) == 1 else str(Path(recordings[0].name).parent)
    if not 0 < len(names) <= roles.MAX_CHANNELS:
        raise InputError(
            f"{name} has {len(names):,} channels that vary, and 1 to {roles.MAX_CHANNELS} are"
            " needed; choose some with `columns=`"
        )
    return names
