"""The default for series: each short stretch predicts the embedding of its series' other stretches.

Every layer halves the time, and the embedding has each layer's mean and deviation, so it holds fast
and slow patterns alike. The series' outline and spectrum are added, so no training can lose its
level, its amplitude or its pitch.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from jepalab.data.batches import Batch, Problem
from jepalab.nn import layers, losses, optim, views
from jepalab.nn.backend import Array, Backend, Tree
from jepalab.nn.pooling import grid_means, log_spectra
from jepalab.nn.tree import tree_map


@dataclass(frozen=True)
class Settings:
    batch: int = 128
    shards: int = 2  # parts of a batch, each with its own negatives and, on a CPU, its own core
    views: int = 3
    crop: float = 0.35  # this and the next four are explained in `views.of_series`
    stretch: float = 0.1
    gap: float = 0.5
    gain: float = 0.3
    drift: float = 0.2
    widths: tuple[int, ...] = (32, 64, 96, 128, 128, 128)  # a short series uses only some
    last_width: int = 384
    last_rows: int = 8  # layers are added until a series has about this many left
    hidden: int = 256
    target_size: int = 128
    sharpness: float = 5.0
    rate: float = 0.03
    decay: float = 0.02
    warmup: float = 0.02
    cooldown: float = 0.7


PRESETS = {"series on a GPU": {"batch": 256, "shards": 1}}
LEARNED_VALUES, SUMMARY_VALUES = 1536, 512  # of an embedding, at most


def init(s: Settings, problem: Problem, rng: np.random.Generator) -> Tree:
    time, channels = problem.shape
    depth = int(np.clip(round(np.log2(time / s.last_rows)), 1, len(s.widths)))
    widths = s.widths[: max(depth, 4)][-depth:]
    shapes = [(9, 3 * channels, widths[0]), *((5, *pair) for pair in pairwise(widths))]
    weights = {
        "encoder": [layers.init_conv(rng, *x) for x in (*shapes, (3, widths[-1], s.last_width))],
        "projector": layers.init_projector(rng, s.last_width, s.hidden, s.target_size),
        "predictor": np.eye(s.target_size, dtype=np.float32),
    }
    return {"weights": weights, "momentum": tree_map(np.zeros_like, weights)}


def encode(be: Backend, encoder: Tree, x: Array) -> list[Array]:
    """Each layer's map [n, time, channels]. A faint series is also seen at a standard scale."""
    xp = be.xp
    changes = xp.pad(x[:, 1:] - x[:, :-1], [(0, 0), (1, 0), (0, 0)])
    shapes = xp.concatenate([x, changes], axis=2)
    shapes = shapes - shapes.mean(axis=1, keepdims=True)
    shapes = shapes / xp.sqrt((shapes * shapes).mean(axis=1, keepdims=True) + 1e-6)
    maps = [xp.concatenate([x, shapes], axis=2)]
    for depth, layer in enumerate(encoder):
        maps.append(be.conv_relu(maps[-1], **layer, pool=depth < len(encoder) - 1))
    return maps[1:]


def embed(be: Backend, s: Settings, state: Tree, x: Array) -> Array:
    xp, maps = be.xp, encode(be, state["weights"]["encoder"], x)
    pooled = [one.mean(axis=1) for one in maps] + [one.std(axis=1) for one in maps[:-1]]
    if (places := (LEARNED_VALUES - sum(one.shape[1] for one in pooled)) // maps[0].shape[2]) > 1:
        pooled.append(grid_means(xp, maps[0], places))  # a short series has room for what is where
    each = SUMMARY_VALUES // x.shape[2]
    cells = min(max(each // 4, 1), 32)
    summary = [2 * grid_means(xp, x, cells), log_spectra(xp, x, min(each - cells - 1, 64))]
    # The factor gives the summary about the spread of the learned values.
    return xp.concatenate([*map(xp.sqrt, pooled), *(0.1 * one for one in summary)], axis=1)


def loss(be: Backend, s: Settings, weights: Tree, batch: Batch) -> Array:
    changes = s.crop, s.stretch, s.gap, s.gain, s.drift
    x = views.of_series(be, batch.key, batch.inputs, s.views, *changes)
    pooled = encode(be, weights["encoder"], x)[-1].mean(axis=1)
    targets = layers.batch_norm(be, layers.projector(be, weights["projector"], pooled))
    targets = targets.reshape(-1, s.views, s.target_size)
    return losses.other_views(be, targets @ weights["predictor"], targets, s.sharpness)


def update(
    be: Backend, s: Settings, state: Tree, batch: Batch, progress: Array
) -> tuple[Tree, Array]:
    value, gradients = be.mean_value_and_grad(lambda weights, shard: loss(be, s, weights, shard))(
        state["weights"], batch
    )
    rate = s.rate * optim.trapezoid(be, progress, s.warmup, s.cooldown)
    weights, momentum = optim.muon(
        be, state["weights"], gradients, state["momentum"], rate, s.decay
    )
    return {"weights": weights, "momentum": momentum}, value
