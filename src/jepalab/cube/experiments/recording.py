"""The meters' data when it is the user's own: stretches of a signal in place of songs."""

from collections.abc import Sequence

import numpy as np

from jepalab.arrays import Floats, Floats32, check_memory
from jepalab.errors import InputError

_DEVIATION = 0.69  # of a song
_EDGES = (0, 0.5, 0.75, 1)  # of training, validation and test, in time
_MOST_MISSING = 1 / 16


class Recording:
    """Channels with NaN where nothing was measured, each scaled by its training part."""

    def __init__(self, name: str, channels: Sequence[Floats]) -> None:
        self.name, self._channels, self._missing = name, [], []
        for values in channels:
            known = np.flatnonzero(~np.isnan(values))
            early = values[known[: len(known) // 2]].astype(float)
            scaled = (values[known] - early.mean()) * (
                _DEVIATION / (early.std() or np.nanstd(values) or 1)
            )
            self._channels.append(
                np.interp(np.arange(len(values)), known, scaled).astype(np.float32)
            )
            self._missing.append(np.append(0, np.isnan(values).cumsum(dtype=np.int32)))

    def cut(self, rng: np.random.Generator, counts: Sequence[int], samples: int) -> list[Floats32]:
        """Stretches [count, samples] for training, validation and test, which share no sample."""
        check_memory("these stretches", sum(counts) * samples)
        size = len(self._channels[0])
        if size < 6 * samples:
            raise InputError(
                f"{self.name} is too short for this meter: it has {size:,} rows and needs"
                f" {6 * samples:,}; a lower `dim=` needs fewer"
            )
        parts = []
        for count, low, high in zip(counts, _EDGES, _EDGES[1:], strict=False):
            starts = rng.integers(int(low * size), int(high * size) - samples, 8 * count)
            owners = rng.integers(len(self._channels), size=len(starts))
            whole = [
                self._channels[owner][start : start + samples]
                for owner, start in zip(owners, starts, strict=True)
                if np.ptp(self._missing[owner][[start, start + samples]]) <= _MOST_MISSING * samples
            ]
            if not whole:
                raise InputError(f"{self.name} has too few stretches of {samples:,} measured rows")
            parts.append(np.stack([whole[i % len(whole)] for i in range(count)]))
        return parts
