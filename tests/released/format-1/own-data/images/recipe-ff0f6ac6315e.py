"""The default for images: each small crop predicts the embedding of its image's other crops.

The first layer sees whitened patches, so it need not spend its seconds learning that neighbouring
pixels are alike. The embedding pools three layers: the deeper, the coarser the grid.
"""

from dataclasses import dataclass

import numpy as np

from jepalab.data.batches import Batch, Problem
from jepalab.nn import layers, losses, optim, views
from jepalab.nn.backend import Array, Backend, Tree
from jepalab.nn.pooling import grid_means
from jepalab.nn.tree import tree_map


@dataclass(frozen=True)
class Settings:
    batch: int = 128
    shards: int = 2  # parts of a batch, each with its own negatives and, on a CPU, its own core
    views: int = 4
    least_crop: float = 0.4  # of the image's side
    most_crop: float = 0.8
    flip: float = 0.5  # the share of views that are mirrored
    colour: float = 0.6  # how far views differ in colour, and in brightness and contrast
    light: float = 0.5
    patch: int = 4
    damping: float = 0.5  # patterns with less variance than this are whitened less
    widths: tuple[int, ...] = (32, 64, 128, 512)
    hidden: int = 256
    target_size: int = 128
    sharpness: float = 8.0
    rate: float = 0.05
    decay: float = 0.02
    warmup: float = 0.02
    cooldown: float = 0.7


PRESETS = {"images on a GPU": {"batch": 512, "shards": 1}}


def init(s: Settings, problem: Problem, rng: np.random.Generator) -> Tree:
    height, width, channels = problem.shape
    variances, axes = np.linalg.eigh(problem.patch_covariance(s.patch))
    gains = (variances + s.damping) ** -0.5
    whitening = (axes * gains) @ axes.T / np.sqrt(np.mean(variances * gains**2) + 1e-6)
    first, second, third, last = s.widths
    halvings = max(round(np.log2(np.sqrt(height * width) / 32)), 0)  # down to the size of 32 pixels
    shapes = [(s.patch, s.patch, channels, first), *[(3, 3, first, first)] * halvings]
    shapes += [(3, 3, first, second), (3, 3, second, third), (1, 1, third, last)]
    weights = {
        "encoder": [layers.init_conv(rng, *shape) for shape in shapes],
        "projector": layers.init_projector(rng, last, s.hidden, s.target_size),
        "predictor": np.eye(s.target_size, dtype=np.float32),
    }
    momentum = tree_map(np.zeros_like, weights)
    return {"weights": weights, "whitening": whitening.astype(np.float32), "momentum": momentum}


def encode(be: Backend, state: Tree, x: Array) -> list[Array]:
    """The maps [n, height, width, channels] of the layers after the first."""
    stem, *rest = state["weights"]["encoder"]
    kernel = state["whitening"] @ stem["kernel"].reshape(len(state["whitening"]), -1)
    maps = [be.conv_relu(x, kernel.reshape(stem["kernel"].shape), stem["bias"], stride=2)]
    for depth, layer in enumerate(rest):
        maps.append(be.conv_relu(maps[-1], **layer, pool=depth < len(rest) - 2))
    return maps[1:]


def embed(be: Backend, s: Settings, state: Tree, x: Array) -> Array:
    maps = zip(encode(be, state, x)[-3:], (4, 2, 1), strict=True)
    return be.xp.sqrt(be.xp.concatenate([grid_means(be.xp, *one) for one in maps], axis=1))


def loss(be: Backend, s: Settings, state: Tree, batch: Batch) -> Array:
    weights, sides = state["weights"], (s.least_crop, s.most_crop)
    x = views.of_images(be, batch.key, batch.inputs, s.views, sides, s.flip, s.colour, s.light)
    pooled = encode(be, state, x)[-1].mean(axis=(1, 2))
    targets = layers.batch_norm(be, layers.projector(be, weights["projector"], pooled))
    targets = targets.reshape(-1, s.views, s.target_size)
    return losses.other_views(be, targets @ weights["predictor"], targets, s.sharpness)


def update(
    be: Backend, s: Settings, state: Tree, batch: Batch, progress: Array
) -> tuple[Tree, Array]:
    value, gradients = be.mean_value_and_grad(
        lambda weights, shard: loss(be, s, {**state, "weights": weights}, shard)
    )(state["weights"], batch)
    rate = s.rate * optim.trapezoid(be, progress, s.warmup, s.cooldown)
    weights, momentum = optim.muon(
        be, state["weights"], gradients, state["momentum"], rate, s.decay
    )
    return {**state, "weights": weights, "momentum": momentum}, value
