"""The frozen reservoir that turns a field of 2**dim values into a code of 2**k."""

from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from jepalab.arguments import checked
from jepalab.arrays import Floats32, as_rows, check_memory
from jepalab.cube import accelerated
from jepalab.cube.definition import MAX_DIM, Reservoir
from jepalab.cube.kernels.reservoir import TILE, Episodes, radius_factor
from jepalab.errors import InputError, check_range, check_seed, check_whole
from jepalab.machine import thread_count

PRESETS: dict[str, dict[str, Any]] = {
    "classic": {},
    "filter": {"passes": 32, "leak": 0.07, "input_scale": 0.4, "history": 2},
}


@dataclass(eq=False)
class Encoder:
    """A frozen reservoir, which turns a field of 2**dim values into a code of 2**k.

    A function of its settings and seed; nothing in it is trained.

    It is also a scikit-learn transformer.
    """

    dim: int = 8
    k: int = 7
    passes: int = 16
    leak: float = 0.25
    input_scale: float = 0.8
    seed: int = 0
    history: int = 8  # past slices that a pass reads
    radius: float = 0.999  # spectral radius of the linear delay line

    def __post_init__(self) -> None:
        check_whole("dim", self.dim, 1, MAX_DIM)
        check_whole("k", self.k, 1, MAX_DIM)
        self._check_face()
        check_whole("passes", self.passes, 1, 2**24)
        check_whole("history", self.history, 1, 64)
        check_seed(self.seed)
        check_range("leak", self.leak, 0, 1)
        check_range("input_scale", self.input_scale, 0, 10**6)
        check_range("radius", self.radius, 0.5, 2)
        each = 4 * self.dim * (self.history + 4) + thread_count() * TILE * (self.history + 5)
        check_memory(f"an encoder of dim {self.dim}", each << self.dim)

    def _check_face(self) -> None:
        if self.k >= self.dim:
            raise InputError(f"k must be less than dim, but k is {self.k} and dim is {self.dim}")

    def __setattr__(self, name: str, value: Any) -> None:
        for derived in ("reservoir", "_episodes"):
            vars(self).pop(derived, None)
        vars(self)[name] = value

    @classmethod
    @checked
    def preset(cls, name: str, **changes: Any) -> Self:
        """`classic` has the published settings; `filter` damps more noise."""
        if name not in PRESETS:
            raise InputError(f"no preset is called {name!r}; choose {' or '.join(PRESETS)}")
        return cls(**PRESETS[name] | changes)

    @property
    def field_size(self) -> int:
        return 1 << int(self.dim)

    @property
    def code_size(self) -> int:
        return 1 << int(self.k)

    @cached_property
    def reservoir(self) -> Reservoir:
        """The weights and the start state, for `jepalab.cube.definition.encode`."""
        self.__post_init__()
        rng, size = np.random.default_rng([self.seed, self.dim]), self.field_size

        def uniform(limit: float, *shape: int) -> Floats32:
            return (2 * rng.random(shape, np.float32) - 1) * np.float32(limit)

        inputs = uniform(self.input_scale / self.dim**0.5, size, self.dim)
        recurrent = uniform((self.dim * self.history) ** -0.5, size, self.history, self.dim)
        start = uniform(0.5, self.history, size)
        recurrent *= radius_factor(recurrent, self.radius, rng)
        return Reservoir(inputs, recurrent, start)

    @cached_property
    def _episodes(self) -> Episodes:
        return Episodes(self.reservoir, int(self.passes), self.leak)

    def encode(self, fields: ArrayLike, *, backend: str | None = None) -> Floats32:
        """[..., 2**dim] -> [..., 2**k]. Faces nest: a code's first half is the code for k - 1.

        With `backend`, "jax" or "mlx", it runs there, and so on a GPU if there is one.
        """
        rows, leading = as_rows("fields", fields, self.field_size)
        if backend:
            settings = int(self.passes), self.leak, self.code_size
            codes = accelerated.encode(backend, self.reservoir, rows, *settings)
        else:
            codes = self._episodes.run(rows, self.code_size)
        return codes.reshape(*leading, self.code_size)

    def settings(self) -> dict[str, Any]:
        """The settings as plain Python numbers."""
        return {name: np.asarray(value).item() for name, value in asdict(self).items()}

    def with_reservoir(self, reservoir: Reservoir) -> Self:
        """A copy that uses these weights, such as stored ones, rather than drawing its own."""
        twin, size = replace(self), self.field_size
        shapes = (size, self.dim), (size, self.history, self.dim), (self.history, size)
        if tuple(part.shape for part in reservoir) != shapes:
            raise InputError(f"the reservoir's arrays must have shapes {shapes}")
        vars(twin)["reservoir"] = Reservoir(*(np.asarray(part, np.float32) for part in reservoir))
        return twin

    def packed(self, name: str) -> dict[str, Any]:
        """The reservoir's arrays for a stored run, which so never depends on a random stream."""
        return {f"{name}/{key}": x for key, x in self.reservoir._asdict().items()}

    def unpacked(self, tensors: dict[str, Any], name: str) -> Self:
        parts = (tensors[f"{name}/{key}"] for key in Reservoir._fields)
        return self.with_reservoir(Reservoir(*parts))

    # scikit-learn's protocol, which needs no import of it.

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        as_rows("fields", X, self.field_size)
        return self

    def transform(self, X: ArrayLike) -> Floats32:
        return self.encode(X)

    def fit_transform(self, X: ArrayLike, y: Any = None) -> Floats32:
        return self.encode(X)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **changes: Any) -> Self:
        if unknown := changes.keys() - self.get_params().keys():
            raise InputError(f"an Encoder has no setting {min(unknown)!r}")
        replace(self, **changes)  # refuses before anything is changed
        for name, value in changes.items():
            setattr(self, name, value)
        return self

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        return np.array([f"code{index}" for index in range(self.code_size)], object)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags, TransformerTags

        return Tags(None, TargetTags(False), TransformerTags(["float32"]), requires_fit=False)


class ActionEncoder(Encoder):
    """An encoder whose code is its whole cube."""

    def _check_face(self) -> None:
        check_whole("k", self.k, self.dim, self.dim)
