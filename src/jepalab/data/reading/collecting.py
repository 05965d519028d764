"""Gathering items from many sources, with a hash of all that was read."""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepalab.arrays import Floats
from jepalab.data.items import Items, Layout, Origin
from jepalab.data.reading.sources import Single, Sources, Stack
from jepalab.errors import InputError

_NAMED = 20  # skipped files; a result's `skipped` has them all

log = logging.getLogger(__name__)


def file_of(part: Single | Stack) -> str | None:
    if isinstance(part, Stack):
        return part.file
    return str(part.content) if isinstance(part.content, Path) else None


class Collector:
    def __init__(self, sources: Sources) -> None:
        self._sources, self._hash = sources, hashlib.sha256()
        self._inputs: list[NDArray[Any]] = []
        self._counts: list[int] = []  # of inputs, for each item
        self._origins: list[Origin] = []
        self._labels: list[str] = []
        self._groups: list[str] = []
        self._states: list[Floats] = []
        self._skipped: list[str] = []
        self.filled = 0

    def skip(self, part: Single | Stack, why: InputError) -> None:
        """Only a file among others is skipped: an array's rows must not shift."""
        is_file = isinstance(part, Single) and file_of(part)
        if len(self._sources.parts) == 1 or not is_file:
            raise why
        self._skipped.append(str(why))
        if len(self._skipped) <= _NAMED:
            log.warning("skipped %s", why)

    def add(self, inputs: NDArray[Any], origin: Origin, label: str, group: str) -> None:
        """One item."""
        self._inputs.append(inputs)
        self._counts.append(len(inputs))
        self._origins.append(origin)
        self._labels.append(label)
        self._groups.append(group)

    def add_whole(
        self,
        part: Single | Stack,
        inputs: NDArray[Any],
        content: bytes,
        counts: Sequence[int] | None = None,
    ) -> None:
        """All the items of a part, each with one input unless `counts` says more."""
        self.note(content)
        if isinstance(part, Single):
            return self.add(inputs, {"file": file_of(part)}, part.label, "")
        self._inputs.append(inputs)
        self._counts += counts or [1] * len(inputs)
        self._origins += [{"file": part.file, "index": at} for at in range(len(part.values))]
        self._labels += part.names("labels").tolist()
        self._groups += part.names("groups").tolist()
        if "states" in part.extras:
            try:
                states = np.asarray(part.extras["states"], float).reshape(len(part.values), -1)
            except (TypeError, ValueError) as error:
                raise InputError(f"{self._sources.name}: `states` must be numbers") from error
            self._states.append(states)

    def note(self, content: bytes | NDArray[Any]) -> None:
        """For the hash."""
        self._hash.update(
            content if isinstance(content, bytes) else np.ascontiguousarray(content).data
        )

    def items(self, layout: Layout) -> Items:
        if not self._origins:
            raise InputError(f"nothing in {self._sources.name} can be used: {self._skipped[0]}")
        if len(self._skipped) > _NAMED:
            log.warning("skipped %d more files", len(self._skipped) - _NAMED)
        self.note("\0".join([*self._labels, *self._groups]).encode(errors="backslashreplace"))
        inputs = self._inputs[0] if len(self._inputs) == 1 else np.concatenate(self._inputs)
        fits = sum(map(len, self._states)) == len(self._origins)
        fits &= len({x.shape[1] for x in self._states}) == 1
        return Items(
            layout,
            inputs,
            np.repeat(np.arange(len(self._counts)), self._counts),
            self._origins,
            np.array(self._labels, str),
            np.array(self._groups, str),
            self._hash.hexdigest(),
            np.concatenate(self._states) if fits else None,
            self._skipped,
            self.filled,
        )
