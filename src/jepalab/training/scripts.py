"""Python files that jepalab runs, a recipe or a user's task, and whether a stored one may run."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from jepalab.caches import cache_folder
from jepalab.errors import InputError
from jepalab.runs import sha256
from jepalab.words import brief

_PREFIX = "jepalab_script_"  # of their modules' names


@dataclass(frozen=True)
class Script:
    name: str
    source: str

    def run(self) -> Any:
        """The module that it makes."""
        module = ModuleType(_PREFIX + sha256(self.source.encode())[:12])
        sys.modules[module.__name__] = module  # dataclasses and pickle look their module up
        with self.blamed():
            exec(compile(self.source, self.name, "exec"), vars(module))
        return module

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turn a failure in its code into a message with the line."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            places = [  # a recipe and its task call each other, so the last of either is to blame
                f"{frame.f_code.co_filename}:{line}"
                for frame, line in traceback.walk_tb(error.__traceback__)
                if frame.f_globals.get("__name__", "").startswith(_PREFIX)
            ]
            cause = brief(f"{type(error).__name__}: {error}".splitlines()[0])
            raise InputError(f"{(places or [self.name])[-1]}: {cause}") from error


def remember(folder: Path, source: str) -> None:
    """Note that this user made the run in this folder from this source."""
    if marker := _marker(folder, source):
        with suppress(OSError):  # a full cache must not cost the run
            marker.touch()


def is_remembered(folder: Path, source: str) -> bool:
    return bool((marker := _marker(folder, source)) and marker.exists())


def _marker(folder: Path, source: str) -> Path | None:
    known = cache_folder("own-runs")
    return known and known / sha256(os.fsencode(folder.resolve()) + b"\0" + source.encode())
