"""What a recipe for episodes is given: facts about the data, and then batches."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from jepalab import linear
from jepalab.arrays import Floats32
from jepalab.data.episodes.frames import FrameForm
from jepalab.data.episodes.reading import Episodes
from jepalab.errors import InputError
from jepalab.nn.backend import Array
from jepalab.training.loop import Batches, Blocks, block_shape

MAX_CHOICES, MAX_COMPONENTS = 256, 256
_SAMPLE_VALUES, _SAMPLE_FRAMES = 2**24, 2**16  # that statistics are taken from
_CHUNK_VALUES = 2**20
# On a CPU, a larger block would spend as long on getting fresh memory as on its steps.
_BLOCK_VALUES, _GPU_BLOCK_VALUES, _BLOCK_STEPS = 2**22, 2**24, 64


class Batch(NamedTuple):
    """Stretches of episodes. Each array begins with [shards, batch / shards]."""

    frames: Array  # [..., history + horizon, components], or [..., *shape] with the setting `raw`
    actions: Array  # [..., horizon, values]; the first leads from the history's last frame
    is_real: Array  # [..., horizon]: 1, or 0 for a step after the episode's end


@dataclass(frozen=True)
class Problem:
    """All that is fitted to the training split outside the recipe."""

    form: FrameForm
    mean: Floats32  # of each value of a frame, as is the next
    scale: Floats32
    axes: Floats32  # [values of a frame, components], for standardised frames; the largest first
    # Discrete actions [choices, ...]. For continuous ones, the least and the greatest values.
    actions: NDArray[Any]
    is_discrete: bool

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one frame: (height, width, channels) or (values,)."""
        return self.form.shape

    @property
    def action_size(self) -> int:
        return len(self.actions) if self.is_discrete else self.actions[0].size

    def standardised(self, frames: NDArray[Any]) -> Floats32:
        """[n, *shape] -> [n, values]"""
        return np.asarray((frames - self.mean) / self.scale).reshape(len(frames), -1)

    def components(self, frames: NDArray[Any]) -> Floats32:
        """[n, *shape] -> [n, components], which have a mean variance of 1."""
        chunks = np.array_split(frames, frames.size // _CHUNK_VALUES + 1)
        return np.concatenate([self.standardised(chunk) @ self.axes for chunk in chunks])

    def encoded(self, actions: NDArray[Any]) -> Floats32:
        """[n, ...] -> [n, action_size]: one-hot if discrete, and else scaled to -1..1."""
        if np.squeeze(actions[0]).shape != np.squeeze(self.actions[0]).shape:
            given, own = (
                f"an array {list(x.shape[1:])}" if x[0].size > 1 else "one number"
                for x in (actions, self.actions)
            )
            raise InputError(
                f"an action is {given} here, and {own} for this model; an environment needs the"
                " options that it was recorded with"
            )
        rows, known = actions.reshape(len(actions), -1), self.actions.reshape(len(self.actions), -1)
        if not self.is_discrete:
            low, high = known.astype(np.float32)
            return np.asarray((2 * rows - low - high) / np.where(high > low, high - low, 1), "f")
        if not (is_known := (matches := (rows[:, None] == known).all(axis=2)).any(axis=1)).all():
            raise InputError(
                f"the action {actions[is_known.argmin()]} is none of the {len(known)} that this"
                " model was trained on"
            )
        return np.asarray(matches, np.float32)

    def snapped(self, values: Floats32) -> Floats32:
        """[..., action_size] -> the nearest encoded actions."""
        if not self.is_discrete:
            return values
        return np.asarray(values.argmax(axis=-1)[..., None] == np.arange(self.action_size), "f")

    def decoded(self, values: Floats32) -> NDArray[Any]:
        """[..., action_size] -> actions in the data's own form."""
        if self.is_discrete:
            return np.asarray(self.actions[values.argmax(axis=-1)])
        low, high = self.actions
        shares = (values.reshape((*values.shape[:-1], *low.shape)) + 1) / 2
        return np.asarray((low + shares * (high - low)).clip(low, high), self.actions.dtype)


def fit_problem(episodes: Episodes, actions: NDArray[Any]) -> Problem:
    """`actions` has those of the held-out episodes too, since each must have an encoding."""
    frames = episodes.frames
    count = int(np.clip(_SAMPLE_VALUES // frames[0].size, 2 * MAX_COMPONENTS, _SAMPLE_FRAMES))
    sample = frames[np.random.default_rng(0).permutation(len(frames))[:count]].astype(np.float32)
    mean = sample.mean(axis=0, dtype=float).astype(np.float32)
    variance = np.square(sample - mean).mean(axis=0, dtype=float)
    if not np.ptp(sample, axis=0).any():
        raise InputError(f"{episodes.name}: all frames are the same, so there is nothing to learn")
    if episodes.form.is_picture:  # a pixel that seldom changes must not be blown up
        variance += np.median(variance[variance > 0])
    scale = np.sqrt(np.where(variance > 0, variance, 1)).astype(np.float32)

    is_whole = actions.dtype.kind != "f" or bool((actions % 1 == 0).all())
    choices = np.unique(actions, axis=0) if is_whole else actions
    if not (is_discrete := is_whole and len(choices) <= MAX_CHOICES):
        if actions.dtype.kind != "f":
            raise InputError(
                f"{episodes.name} has {len(choices):,} different discrete actions, and the limit is"
                f" {MAX_CHOICES}; if they are amounts, store them as floats"
            )
        choices = np.stack([actions.min(axis=0), actions.max(axis=0)])
    if (choices == choices[0]).all():
        raise InputError(f"{episodes.name}: every action is the same, so none can be learned")
    with threadpool_limits(1, "blas"):  # on a busy machine, QR's threads wait for each other
        axes = _leading_axes(((sample - mean) / scale).reshape(len(sample), -1))
    return Problem(episodes.form, mean, scale, axes, choices, is_discrete)


def _leading_axes(x: Floats32) -> Floats32:
    """The principal axes, sought in a subspace that one round of power iteration gives."""
    axes = np.eye(x.shape[1], dtype=np.float32) if x.shape[1] <= MAX_COMPONENTS else None
    if axes is None:
        mixes = np.random.default_rng(0).standard_normal((len(x), MAX_COMPONENTS), np.float32)
        axes = np.linalg.qr(x.T @ (x @ (x.T @ mixes)))[0]
    variances, turn = linear.principal_axes(x @ axes)
    return np.asarray(axes @ turn / variances.mean() ** 0.5, np.float32)


def draws(
    problem: Problem,
    episodes: Episodes,
    frames: NDArray[Any],
    history: int,
    horizon: int,
    size: tuple[int, int | None],
    seed: int,
) -> Batches:
    """Random stretches of the episodes' `frames`. `size` is the batch and its number of shards."""
    (batch, shards), actions = size, problem.encoded(episodes.actions)
    moments = episodes.moments(episodes.usable(history) - 1, 1)
    values = batch * (history + horizon) * frames[0].size
    room = _BLOCK_VALUES if isinstance(frames, np.ndarray) else _GPU_BLOCK_VALUES
    steps = int(np.clip(room // values, 1, _BLOCK_STEPS))
    shape = block_shape(steps, batch, shards)

    def block(number: int) -> Batch:
        drawn = np.random.default_rng([seed, 2, number]).choice(moments, shape)
        rows = episodes.around(drawn, history - 1, horizon)
        ahead = rows[..., history - 1 :]
        is_real = np.diff(ahead).astype(np.float32)
        return Batch(frames[rows], actions[ahead[..., :-1]], is_real)

    return Blocks(steps, block)
