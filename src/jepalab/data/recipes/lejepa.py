"""LeJEPA (Balestriero and LeCun, 2025), for images and series, with a small convolutional encoder.

Every view of an item predicts the mean embedding of its views. There is no moving average and no
stopped gradient: SIGReg prevents collapse, by asking that embeddings look normally distributed
along random directions.
"""

from dataclasses import dataclass

import numpy as np

from jepalab.data.batches import Batch, Problem
from jepalab.nn import layers, optim, views
from jepalab.nn.backend import Array, Backend, Tree


@dataclass(frozen=True)
class Settings:
    batch: int = 128
    shards: int = 2  # parts of a batch, each tested by itself and, on a CPU, with its own core
    views: int = 4
    widths: tuple[int, ...] = (32, 64, 128, 256)
    hidden: int = 256
    target_size: int = 32
    directions: int = 64  # drawn anew at each step
    knots: int = 17  # at which characteristic functions are compared
    sigreg: float = 0.05  # its share of the loss: the paper's lambda
    rate: float = 0.003
    decay: float = 0.05
    warmup: float = 0.05
    cooldown: float = 0.95


PRESETS = {f"{kind} on a GPU": {"batch": 512, "shards": 1} for kind in ("images", "series")}


def init(s: Settings, problem: Problem, rng: np.random.Generator) -> Tree:
    *sides, channels = problem.shape
    kernel = (3, 3) if len(sides) == 2 else (7,)
    sizes = zip((channels, *s.widths), s.widths, strict=False)
    weights = {
        "encoder": [layers.init_conv(rng, *kernel, *pair) for pair in sizes],
        "projector": layers.init_projector(rng, s.widths[-1], s.hidden, s.target_size),
    }
    return {"weights": weights, "moments": optim.init_adamw(weights)}


def embed(be: Backend, s: Settings, state: Tree, x: Array) -> Array:
    """The means of the last two layers. Images are halved twice, and series at each layer."""
    pooled = []
    for depth, layer in enumerate(state["weights"]["encoder"]):
        x = be.conv_relu(x, **layer, stride=1 + (x.ndim == 3 or depth % 2 == 0))
        pooled.append(x.mean(axis=tuple(range(1, x.ndim - 1))))
    return be.xp.concatenate(pooled[-2:], axis=1)


def sigreg(be: Backend, s: Settings, key: Array, z: Array) -> Array:
    """The Epps-Pulley statistic of z [n, views, size], averaged over views and directions."""
    xp, directions = be.xp, layers.unit(be, be.normal(key, (s.directions, z.shape[-1])))
    t = xp.linspace(0, 3, s.knots)  # the functions are even, so this stands for -3 to 3
    angles, normal = (z @ directions.T)[..., None] * t, xp.exp(-t * t / 2)
    gaps = ((xp.cos(angles).mean(axis=0) - normal) ** 2 + xp.sin(angles).mean(axis=0) ** 2) * normal
    area = (gaps[..., 1:] + gaps[..., :-1]).sum(axis=-1) * t[1]
    return len(z) * area.mean()


def loss(be: Backend, s: Settings, weights: Tree, batch: Batch) -> dict[str, Array]:
    keys, draw = (
        be.split(batch.key, 2),
        views.of_images if batch.inputs.ndim == 4 else views.of_series,
    )
    x = embed(be, s, {"weights": weights}, draw(be, keys[0], batch.inputs, s.views))
    z = layers.projector(be, weights["projector"], x[:, -s.widths[-1] :])
    z = z.reshape(-1, s.views, s.target_size)
    return {
        "prediction": (1 - s.sigreg) * ((z - z.mean(axis=1, keepdims=True)) ** 2).mean(),
        "sigreg": s.sigreg * sigreg(be, s, keys[1], z),
    }


def update(
    be: Backend, s: Settings, state: Tree, batch: Batch, progress: Array
) -> tuple[Tree, dict[str, Array]]:
    terms, gradients = be.mean_value_and_grad(lambda weights, shard: loss(be, s, weights, shard))(
        state["weights"], batch
    )
    rate = s.rate * optim.cosine_trapezoid(be, progress, s.warmup, s.cooldown)
    weights, moments = optim.adamw(
        be, state["weights"], gradients, state["moments"], lambda path: (rate, s.decay)
    )
    return {"weights": weights, "moments": moments}, terms
