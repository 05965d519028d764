"""Loading a recipe, shipped or the user's own, and deciding whether stored code may run."""

import json
import math
import os
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from types import ModuleType
from typing import Any

from jepalab.caches import cache_folder
from jepalab.code.reader import read_text
from jepalab.errors import InputError, check_range
from jepalab.folders import AnyPath
from jepalab.runs import sha256
from jepalab.words import brief

SHIPPED = ("fast", "classic", "real")
MAX_BATCH = 8192
# Runs keep their recipe's source. When a shipped recipe changes, its old hash goes here, so that
# runs made with it still open without --trust.
_RETIRED: frozenset[str] = frozenset(
    {"1a53f6af0686bc361c2a04c5d676874fdd1d4c91eafe7ee1aa9a210a81923ebd"}
)


class Recipe:
    """A recipe's code together with its settings."""

    def __init__(
        self, name: str, source: str, preset: str, changes: Mapping[str, Any], on_gpu: bool = False
    ) -> None:
        self.name, self.source = name, source
        self.module: Any = ModuleType(f"jepalab_recipe_{sha256(source.encode())[:12]}")
        sys.modules[self.module.__name__] = self.module  # dataclasses look their module up
        with self.blamed():
            exec(compile(source, name, "exec"), vars(self.module))
        for part in ("Settings", "init", "update", "predict", "embed"):
            if not hasattr(self.module, part):
                raise InputError(f"{name}: a recipe must define `{part}`; see docs/recipes.md")
        if not hasattr(self.module.Settings, "__dataclass_fields__"):
            raise InputError(f"{name}: `Settings` must be a dataclass")
        with self.blamed():
            presets = getattr(self.module, "PRESETS", {})
            chosen = presets.get(preset, {}) | presets.get(f"{preset} on a GPU" * on_gpu, {})
            defaults = vars(self.module.Settings(**chosen))
        if "batch" not in defaults:
            raise InputError(f"{name}: `Settings` must have a field `batch`")
        checked = {key: self._checked(key, value, defaults) for key, value in changes.items()}
        with self.blamed():
            self.settings: Any = self.module.Settings(**defaults | checked)
            json.dumps(asdict(self.settings), allow_nan=False)  # as a run stores them
        self.ranks = hasattr(self.module, "rank")  # it takes holes with candidates, not windows
        check_range("the setting `batch`", self.settings.batch, 1, MAX_BATCH)
        self.shards: int | None = getattr(self.settings, "shards", None)
        if self.shards is not None and (self.shards < 1 or self.settings.batch % self.shards):
            raise InputError(f"the setting `shards` ({self.shards}) must divide `batch`")

    @classmethod
    def find(
        cls,
        name: AnyPath,
        preset: str,
        changes: Mapping[str, Any],
        on_gpu: bool = False,
    ) -> "Recipe":
        name = os.fspath(name)
        name = "real" if (name, preset) == ("fast", "real") else name
        if name in SHIPPED:
            return cls(name, _shipped_source(name), preset, changes, on_gpu)
        if not name.endswith(".py"):
            raise InputError(f"no recipe is called {name!r}; give {', '.join(SHIPPED)} or FILE.py")
        return cls(name, read_text(Path(name)), preset, changes, on_gpu)

    def _checked(self, key: str, value: Any, defaults: dict[str, Any]) -> Any:
        if key not in defaults:
            raise InputError(f"{self.name} has no setting {key!r}; it has {', '.join(defaults)}")
        default = defaults[key]
        if isinstance(default, tuple) and isinstance(value, list):  # JSON has no tuples
            return tuple(value)
        if type(default) in (int, float) and not (
            type(value) is type(default) and value == default
        ):
            kinds = (int, type(default))
            if type(value) not in kinds or not math.isfinite(value) or value < 0 <= default:
                kind = "a whole number" if type(default) is int else "a number"
                raise InputError(f"the setting `{key}` takes {kind} like {default}, not {value!r}")
        return value

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turn a failure in the recipe's code into a message with its line."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f":{frame.lineno}" for frame in frames if frame.filename == self.name]
            cause = brief(f"{type(error).__name__}: {error}".splitlines()[0])
            raise InputError(f"{self.name}{lines[-1] if lines else ''}: {cause}") from error


def remember(folder: Path, source: str) -> None:
    """Note that this user made the run in this folder from this source."""
    if marker := _marker(folder, source):
        with suppress(OSError):  # a full cache must not cost the run
            marker.touch()


def is_trusted(folder: Path, source: str) -> bool:
    return _is_shipped(source) or bool((marker := _marker(folder, source)) and marker.exists())


def _marker(folder: Path, source: str) -> Path | None:
    known = cache_folder("own-runs")
    return known and known / sha256(os.fsencode(folder.resolve()) + b"\0" + source.encode())


def _is_shipped(source: str) -> bool:
    return source in map(_shipped_source, SHIPPED) or sha256(source.encode()) in _RETIRED


def _shipped_source(name: str) -> str:
    return files("jepalab.code.recipes").joinpath(f"{name}.py").read_text("utf-8")
