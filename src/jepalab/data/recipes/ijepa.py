"""I-JEPA (Assran and others, 2023), for images and series, with a small transformer.

From the patches of one large block, a predictor gives the embeddings of four hidden blocks. The
targets come from a moving average of the encoder, which sees the whole input. Here one pass of the
predictor serves all four blocks.
"""

import math
from dataclasses import dataclass

import numpy as np

from jepalab.data.batches import Batch, Problem
from jepalab.nn import layers, optim
from jepalab.nn.backend import Array, Backend, Tree


@dataclass(frozen=True)
class Settings:
    batch: int = 64
    shards: int = 2  # parts of a batch, each with its own core on a CPU
    patches: int = 36  # at most
    width: int = 64
    heads: int = 2
    encoder_depth: int = 3
    predictor_depth: int = 1
    blocks: int = 4
    least_block: float = 0.15  # of the area
    most_block: float = 0.2
    tau: float = 0.99  # rises to 1; the paper's 0.996 is for far more steps
    rate: float = 0.002
    decay: float = 0.04
    warmup: float = 0.1
    cooldown: float = 0.9


PRESETS = {f"{kind} on a GPU": {"batch": 512, "shards": 1} for kind in ("images", "series")}


def grid(s: Settings, shape: tuple[int, ...]) -> list[tuple[int, int]]:
    """The number and the size of the patches, down and across. A series is one row of them."""
    most = int(s.patches ** (1 / len(shape[:-1])))
    sizes = [(side, math.ceil(side / most)) for side in (1, *shape[:-1])[-2:]]
    return [(math.ceil(side / size), size) for side, size in sizes]


def patches(be: Backend, s: Settings, x: Array) -> Array:
    """[n, patches, values]"""
    (down, high), (across, wide) = grid(s, x.shape[1:])
    x = x if x.ndim == 4 else x[:, None]
    x = be.xp.pad(
        x, [(0, 0), (0, down * high - x.shape[1]), (0, across * wide - x.shape[2]), (0, 0)]
    )
    x = x.reshape(len(x), down, high, across, -1).transpose(0, 1, 3, 2, 4)
    return x.reshape(len(x), down * across, -1)


def init(s: Settings, problem: Problem, rng: np.random.Generator) -> Tree:
    (down, high), (across, wide) = grid(s, problem.shape)

    def transformer(inputs: int, depth: int) -> Tree:
        return {
            "in": layers.linear(rng, inputs, s.width),
            "places": layers.normal(rng, down * across, s.width, std=0.3),
            "blocks": [
                layers.init_transformer_block(rng, s.width, 2 * s.width) for _ in range(depth)
            ],
        }

    encoder = transformer(high * wide * problem.shape[-1], s.encoder_depth)
    predictor = transformer(s.width, s.predictor_depth) | {
        "out": layers.linear(rng, s.width, s.width)
    }
    weights = {"encoder": encoder, "predictor": predictor}
    return {"weights": weights, "target": encoder, "moments": optim.init_adamw(weights)}


def run(be: Backend, s: Settings, net: Tree, x: Array, visible: Array | None) -> list[Array]:
    """The input of the first block, and the output of each."""
    found = [x @ net["in"] + net["places"]]
    for block in net["blocks"]:
        found.append(layers.transformer_block(be, block, found[-1], visible, s.heads))
    return found


def embed(be: Backend, s: Settings, state: Tree, x: Array) -> Array:
    """The mean over patches, for each of the last four layers."""
    found = run(be, s, state["target"], patches(be, s, x), None)[-4:]
    return be.xp.concatenate([one.mean(axis=1) for one in found], axis=1)


def blocks(
    be: Backend, s: Settings, key: Array, x: Array, count: int, areas: tuple[float, float]
) -> Array:
    """[n, patches]: whether a patch is in one of `count` random blocks."""
    xp, ((down, _), (across, _)) = be.xp, grid(s, x.shape[1:])
    area, aspect, top, left = be.uniform(key, (4, len(x), count, 1))
    area = areas[0] + (areas[1] - areas[0]) * area
    height = (
        xp.clip(xp.sqrt(area * (0.75 + 0.75 * aspect)), area, 1) if down > 1 else xp.ones_like(area)
    )

    def within(cells: int, share: Array, place: Array) -> Array:
        length = xp.maximum(xp.round(share * cells), 1)
        offset = xp.arange(cells) - xp.floor(place * (cells - length + 1))
        return (offset >= 0) & (offset < length)

    inside = within(down, height, top)[..., None] & within(across, area / height, left)[:, :, None]
    return inside.any(axis=1).reshape(len(x), -1)


def loss(be: Backend, s: Settings, state: Tree, batch: Batch) -> Array:
    weights, keys, x = state["weights"], be.split(batch.key, 2), patches(be, s, batch.inputs)
    hidden = blocks(be, s, keys[0], batch.inputs, s.blocks, (s.least_block, s.most_block))
    context = blocks(be, s, keys[1], batch.inputs, 1, (0.85, 1)) & ~hidden
    seen = run(be, s, weights["encoder"], x * context[..., None], context)[-1]
    seen = layers.layer_norm(be, seen) * context[..., None]  # elsewhere only the place is told
    guess = (
        run(be, s, weights["predictor"], seen, context | hidden)[-1] @ weights["predictor"]["out"]
    )
    target = be.stop_gradient(layers.layer_norm(be, run(be, s, state["target"], x, None)[-1]))
    return (((guess - target) ** 2).mean(axis=2) * hidden).sum() / hidden.sum()


def update(
    be: Backend, s: Settings, state: Tree, batch: Batch, progress: Array
) -> tuple[Tree, Array]:
    value, gradients = be.mean_value_and_grad(
        lambda weights, shard: loss(be, s, {**state, "weights": weights}, shard)
    )(state["weights"], batch)
    rate = s.rate * optim.cosine_trapezoid(be, progress, s.warmup, s.cooldown)
    weights, moments = optim.adamw(
        be, state["weights"], gradients, state["moments"], lambda path: (rate, s.decay)
    )
    target = optim.ema(state["target"], weights["encoder"], s.tau + (1 - s.tau) * progress)
    return {"weights": weights, "target": target, "moments": moments}, value
