"""What a recipe for series or images is given: facts about the data, and then batches."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jepalab.arrays import Floats
from jepalab.data.items import Indices, Layout
from jepalab.nn.backend import Array
from jepalab.training.loop import Batches, Blocks, block_shape

PATCH = 6  # the side of the largest patches whose covariance is known
_SAMPLE_VALUES, _SAMPLE_PATCHES = 2**20, 2**14  # that statistics are taken from
_BLOCK_VALUES, _GPU_BLOCK_VALUES, _BLOCK_STEPS = 2**22, 2**25, 64
_FARTHEST = 1e6  # deviations from the mean; squares of it stay within float32


class Batch(NamedTuple):
    inputs: Array  # [shards, batch / shards, *shape], standardised
    key: Array  # [shards, 2], for random draws


@dataclass(frozen=True)
class Problem:
    """All that is fitted to the training split outside the recipe."""

    layout: Layout
    mean: Floats  # of each channel, as is the next
    scale: Floats
    patches: Floats  # the second moments of standardised patches; empty for series

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one input: (time, channels) or (height, width, channels)."""
        return self.layout.shape

    def patch_covariance(self, side: int) -> Floats:
        """Of an image's squares, flattened as [side, side, channels] is."""
        if not 0 < side <= PATCH:
            raise ValueError(f"patches have a side from 1 to {PATCH}")
        kept = np.arange(len(self.patches)).reshape(PATCH, PATCH, -1)[:side, :side].ravel()
        return self.patches[np.ix_(kept, kept)]

    def standardised(self, inputs: NDArray[Any]) -> Floats:
        """As float32. A channel that is missing gets its mean."""
        exact = np.result_type(inputs, np.float32)  # a level may dwarf the changes
        mean, scale = (np.tile(x, self.shape[-2]).astype(exact) for x in (self.mean, self.scale))
        x = inputs.reshape(-1, len(mean)) - mean  # NumPy is slow along an axis of a few channels
        x /= scale
        if inputs.dtype != np.uint8:
            x[np.isnan(x.clip(-_FARTHEST, _FARTHEST, out=x))] = 0
        return np.asarray(x, np.float32).reshape(inputs.shape)


def fit_problem(layout: Layout, inputs: NDArray[Any], chosen: Indices) -> Problem:
    """From the `chosen` inputs."""
    rng = np.random.default_rng(0)
    sample, (mean, scale) = _sample(rng, inputs, chosen)
    problem = Problem(layout, mean, scale, np.zeros((0, 0)))
    if layout.kind == "series":
        return problem
    squares = np.lib.stride_tricks.sliding_window_view(
        problem.standardised(sample), (PATCH, PATCH), (1, 2)
    )
    places = (rng.integers(side, size=_SAMPLE_PATCHES) for side in squares.shape[:3])
    patches = np.moveaxis(squares[*places], 1, -1).reshape(_SAMPLE_PATCHES, -1)
    return Problem(layout, mean, scale, patches.T @ patches / len(patches))


def channel_scale(inputs: NDArray[Any]) -> Floats:
    return np.asarray(_sample(np.random.default_rng(0), inputs, np.arange(len(inputs)))[1][1])


def _sample(
    rng: np.random.Generator, inputs: NDArray[Any], chosen: Indices
) -> tuple[NDArray[Any], Floats]:
    """Some of the chosen inputs, and their channels' means and spreads [2, channels]."""
    sample = inputs[rng.permutation(chosen)[: max(_SAMPLE_VALUES // inputs[0].size, 64)]]
    return sample, np.array([_moments(x) for x in np.moveaxis(sample, -1, 0)]).T.copy()


def _moments(channel: NDArray[Any]) -> tuple[float, float]:
    """Its mean and spread, which a few wild values do not move."""
    values = channel.astype(float).ravel()
    if not len(values := values[np.isfinite(values)]):
        return 0, 1
    low, high = np.quantile(values[:: 1 + len(values) // 10**5], [0.001, 0.999])
    values = values.clip(low, high) if low < high else values
    return values.mean(), values.std() if np.ptp(values) else 1


def draws(
    problem: Problem,
    inputs: NDArray[Any],
    chosen: Indices,
    batch: int,
    shards: int | None,
    seed: int,
    resident: Array | None = None,
) -> Batches:
    """Random batches of the `chosen` inputs. `resident` has them all, standardised, on a GPU."""
    room = _BLOCK_VALUES if resident is None else _GPU_BLOCK_VALUES
    steps = int(np.clip(room // (batch * inputs[0].size), 1, _BLOCK_STEPS))
    shape = block_shape(steps, batch, shards)

    def block(number: int) -> Batch:
        rng = np.random.default_rng([seed, 2, number])
        rows = rng.choice(chosen, shape)
        drawn = problem.standardised(inputs[rows]) if resident is None else resident[rows]
        return Batch(drawn, rng.integers(2**32, size=(*shape[:-1], 2), dtype=np.uint32))

    return Blocks(steps, block)
