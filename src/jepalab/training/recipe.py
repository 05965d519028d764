"""A recipe with its settings, and a model: a recipe with its weights."""

import copy
import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property, partial
from importlib.resources import files
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from jepalab.arrays import Floats
from jepalab.errors import InputError, check_range
from jepalab.folders import AnyPath, read_text
from jepalab.nn.backend import Backend, Tree
from jepalab.nn.tree import flatten
from jepalab.training.scripts import Script

MAX_BATCH = 8192


def find_recipe(name: AnyPath, shipped: Mapping[str, str]) -> Script:
    """A user's file, or one of `shipped`, which gives the module for each name."""
    if (name := os.fspath(name)) in shipped:
        package, _, module = shipped[name].rpartition(".")
        return Script(module, files(package).joinpath(f"{module}.py").read_text("utf-8"))
    if not name.endswith(".py"):
        if not shipped:
            raise InputError("this task comes with no recipe; give your FILE.py as `recipe=`")
        raise InputError(f"no recipe is called {name!r}; give {', '.join(shipped)} or FILE.py")
    return Script(name, read_text(Path(name)))


class Recipe:
    def __init__(
        self, script: Script, preset: str, changes: Mapping[str, Any], on_gpu: bool = False
    ) -> None:
        self.script, self.name, self.module = script, script.name, script.run()
        self.require(("Settings", "init", "update"))
        if not hasattr(self.module.Settings, "__dataclass_fields__"):
            raise InputError(f"{self.name}: `Settings` must be a dataclass")
        with script.blamed():
            presets = getattr(self.module, "PRESETS", {})
            chosen = presets.get(preset, {}) | presets.get(f"{preset} on a GPU" * on_gpu, {})
            defaults = vars(self.module.Settings(**chosen))
        if "batch" not in defaults:
            raise InputError(f"{self.name}: `Settings` must have a field `batch`")
        checked = {key: self._checked(key, value, defaults) for key, value in changes.items()}
        with script.blamed():
            self.settings: Any = self.module.Settings(**defaults | checked)
            json.dumps(asdict(self.settings), allow_nan=False)  # as a run stores them
        check_range("the setting `batch`", self.settings.batch, 1, MAX_BATCH)
        self.shards: int | None = getattr(self.settings, "shards", None)
        if self.shards is not None and (self.shards < 1 or self.settings.batch % self.shards):
            raise InputError(f"the setting `shards` ({self.shards}) must divide `batch`")

    def require(self, names: Sequence[str]) -> None:
        for name in names:
            if not hasattr(self.module, name):
                raise InputError(f"{self.name}: a recipe must define `{name}`; see docs/recipes.md")

    def _checked(self, key: str, value: Any, defaults: dict[str, Any]) -> Any:
        if key not in defaults:
            raise InputError(f"{self.name} has no setting {key!r}; it has {', '.join(defaults)}")
        default = defaults[key]
        if isinstance(default, tuple) and isinstance(value, list):  # JSON has no tuples
            return tuple(value)
        if type(default) in (int, float):
            kinds = (int, type(default))
            if type(value) not in kinds or not math.isfinite(value) or value < 0 <= default:
                kind = "a whole number" if type(default) is int else "a number"
                raise InputError(f"the setting `{key}` takes {kind} like {default}, not {value!r}")
        return value


class Predictor(Protocol):
    """All that scoring needs of a model, which may live in another process."""

    def call(self, name: str, inputs: Tree) -> list[Floats]:
        """The outputs of the recipe's function of this name."""


class Model:
    """The state starts as the seed's untrained one. `problem` is what the task tells `init`."""

    def __init__(self, recipe: Recipe, backend: Backend, problem: Any, seed: int) -> None:
        self.recipe, self.backend, self.problem, self.seed = recipe, backend, problem, seed
        self.fitted: dict[str, Any] = {}  # arrays that its task has fitted to the trained state
        self._compiled: dict[str, Callable[..., Tree]] = {}

    @cached_property
    def state(self) -> Tree:
        return self.first_state()

    def first_state(self) -> Tree:
        with self.recipe.script.blamed():
            rng = np.random.default_rng([self.seed, 3])
            state = self.recipe.module.init(self.recipe.settings, self.problem, rng)
            if not isinstance(state, dict) or "weights" not in state:
                raise InputError(f"{self.recipe.name}: `init` must return a dict with `weights`")
            return self.backend.put(state)

    def untrained(self) -> Self:
        twin = copy.copy(self)
        twin.state, twin.fitted = self.first_state(), {}
        return twin

    def borrow(self, other: Model) -> None:
        """Share another model's compiled functions, if they are the same as its own."""
        ours, theirs = (
            (x.recipe.script.source, vars(x.recipe.settings), x.backend) for x in (self, other)
        )
        if ours == theirs:
            self._compiled = other._compiled

    @property
    def num_params(self) -> int:
        return sum(leaf.size for leaf in flatten(self.state["weights"]).values())

    def function(self, name: str) -> Callable[[Tree, Tree], Tree]:
        """The recipe's, of a state and inputs."""
        return partial(getattr(self.recipe.module, name), self.backend, self.recipe.settings)

    def call(self, name: str, inputs: Tree) -> list[Floats]:
        with self.recipe.script.blamed():
            if name not in self._compiled:
                self._compiled[name] = self.backend.compile(self.function(name))
            outputs = self._compiled[name](self.state, inputs)
            outputs = outputs if isinstance(outputs, tuple | list) else [outputs]
            return list(map(np.asarray, outputs))
