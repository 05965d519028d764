"""The default recipe: one wide stream at the hole, trained to pick out the hidden span's embedding.

A context has one hole, so it is turned until the hole comes first. Each token then has a fixed slot
relative to the hole, one matrix reads all slots, and the depth is spent once an expression rather
than once a token. A span goes through the same encoder, with BOS in the hole's slot.
"""

from dataclasses import dataclass

import numpy as np

from jepalab.code.batches import Batch, Problem
from jepalab.code.vocabulary import MASK, PAD
from jepalab.nn import layers, losses, optim
from jepalab.nn.backend import Array, Backend, Tree


@dataclass(frozen=True)
class Settings:
    batch: int = 256
    shards: int = 2  # parts of a batch, each with its own candidates and, on a CPU, its own core
    token_size: int = 16
    width: int = 64
    hidden: int = 64
    encoder_depth: int = 1
    predictor_depth: int = 2
    sharpness: float = 16.0  # cosines times this are logits
    tau: float = 0.9
    rate: float = 0.004
    embedding_rate: float = 0.1
    decay: float = 0.1
    warmup: float = 0.03
    cooldown: float = 0.6


PRESETS = {
    "value": {"hidden": 96, "predictor_depth": 7, "rate": 0.005, "embedding_rate": 0.2},
    # A GPU takes about as long for a step of 2,048 as for one of 256.
    "mask on a GPU": {"batch": 2048, "shards": 1},
    "value on a GPU": {"batch": 512, "shards": 1},
}


def init(s: Settings, problem: Problem, rng: np.random.Generator) -> Tree:
    def blocks(depth: int) -> list[Tree]:
        return [layers.init_gated_block(rng, s.width, s.hidden) for _ in range(depth)]

    encoder = {
        "embedding": layers.normal(rng, problem.vocabulary, s.token_size),
        "slots": layers.linear(rng, problem.width * s.token_size, s.width),
        "blocks": blocks(s.encoder_depth),
    }
    predictor = {"blocks": blocks(s.predictor_depth), "out": layers.linear(rng, s.width, s.width)}
    weights = {"encoder": encoder, "predictor": predictor}
    return {"weights": weights, "target": encoder, "moments": optim.init_adamw(weights)}


def turn(be: Backend, tokens: Array, slots: int) -> Array:
    """Rotate rows so that MASK, if any, is first and what came before it is last: [n, slots]."""
    xp = be.xp
    ring = xp.pad(tokens, [(0, 0), (0, max(slots - tokens.shape[1], 0))])
    hole = xp.argmax(ring == MASK, axis=1).astype(xp.int32)
    return xp.take_along_axis(ring, (hole[:, None] + xp.arange(slots)) % slots, axis=1)


def encode(be: Backend, encoder: Tree, tokens: Array) -> Array:
    """[n, at most the slots] -> [n, width]. An empty slot adds nothing."""
    table = encoder["embedding"]
    x = (table * (be.xp.arange(len(table)) != PAD)[:, None])[tokens].reshape(len(tokens), -1)
    x = x @ encoder["slots"][: x.shape[1]]
    for block in encoder["blocks"]:
        x = layers.gated_block(be, block, x)
    return x


def predict(be: Backend, s: Settings, state: Tree, context: Array) -> tuple[Array, Array]:
    encoder, predictor = state["weights"]["encoder"], state["weights"]["predictor"]
    x = embedding = encode(be, encoder, turn(be, context, len(encoder["slots"]) // s.token_size))
    for block in predictor["blocks"]:
        x = layers.gated_block(be, block, x)
    return embedding, be.rms_norm(x) @ predictor["out"]


def embed(be: Backend, s: Settings, state: Tree, span: Array) -> Array:
    return be.stop_gradient(encode(be, state["target"], span))


def loss(be: Backend, s: Settings, state: Tree, batch: Batch) -> Array:
    def info_nce(predictions: Array, candidates: Array) -> Array:
        return losses.info_nce(
            be, predictions, candidates, batch.answer, batch.log_chance, s.sharpness
        )

    prediction = predict(be, s, state, batch.context)[1]
    forward = info_nce(prediction, embed(be, s, state, batch.candidates))
    # The live encoder learns to put a span where it was predicted, and the target trails it.
    # Without this term nothing keeps apart spans that contexts tell apart.
    live = encode(be, state["weights"]["encoder"], batch.candidates)
    return (forward + info_nce(be.stop_gradient(prediction), live)) / 2


def optimise(
    be: Backend, s: Settings, state: Tree, gradients: Tree, progress: Array
) -> tuple[Tree, Tree]:
    scale = optim.trapezoid(be, progress, s.warmup, s.cooldown)

    def rates(path: str) -> tuple[Array, float]:
        return (scale * s.embedding_rate, 0) if "embedding" in path else (scale * s.rate, s.decay)

    return optim.adamw(be, state["weights"], gradients, state["moments"], rates, betas=(0.9, 0.99))


def update(
    be: Backend, s: Settings, state: Tree, batch: Batch, progress: Array
) -> tuple[Tree, Array]:
    value, gradients = be.mean_value_and_grad(
        lambda weights, shard: loss(be, s, {**state, "weights": weights}, shard)
    )(state["weights"], batch)
    weights, moments = optimise(be, s, state, gradients, progress)
    target = optim.ema(state["target"], weights["encoder"], s.tau)
    return {"weights": weights, "target": target, "moments": moments}, value
