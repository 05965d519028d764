"""The published nanoJEPA design: a pooled transformer, an EMA target, cosine loss with VICReg."""

from dataclasses import dataclass

import numpy as np

from jepalab.code.batches import Batch, Problem
from jepalab.code.vocabulary import PAD
from jepalab.nn import layers, losses, optim
from jepalab.nn.backend import Array, Backend, Tree

POOLED = True  # the encoder averages over positions, so it needs no MASK to embed a form


@dataclass(frozen=True)
class Settings:
    batch: int = 32
    width: int = 256
    depth: int = 4
    heads: int = 8
    hidden: int = 1024
    tau: float = 0.996
    gamma: float = 1.0
    variance_weight: float = 1.0
    covariance_weight: float = 0.04
    reverse_weight: float = 0.5
    rate: float = 1.2e-3
    embedding_rate: float = 1.2e-2
    decay: float = 0.01
    warmup: float = 0.05
    cooldown: float = 0.4


def init(s: Settings, problem: Problem, rng: np.random.Generator) -> Tree:
    def predictor() -> list[Array]:
        shapes = (s.width, s.hidden), (s.hidden, s.hidden), (s.hidden, s.width)
        return [layers.linear(rng, *shape, gain=3**-0.5) for shape in shapes]

    encoder = {
        "embedding": layers.normal(rng, problem.vocabulary, s.width, std=s.width**-0.5),
        "blocks": [layers.init_transformer_block(rng, s.width, s.hidden) for _ in range(s.depth)],
    }
    weights = {"encoder": encoder, "predictor": predictor(), "reverse": predictor()}
    return {"weights": weights, "target": encoder, "moments": optim.init_adamw(weights)}


def encode(be: Backend, s: Settings, encoder: Tree, tokens: Array) -> Array:
    """[n, time] -> [n, width]"""
    visible = tokens != PAD
    x = be.rms_norm(encoder["embedding"][tokens])
    for block in encoder["blocks"]:
        x = layers.transformer_block(be, block, x, visible, s.heads)
    mean = (x * visible[..., None]).sum(axis=1) / visible.sum(axis=1, keepdims=True)
    return layers.layer_norm(be, mean)


def predict(be: Backend, s: Settings, state: Tree, context: Array) -> tuple[Array, Array]:
    embedding = encode(be, s, state["weights"]["encoder"], context)
    return embedding, layers.relu_mlp(be, state["weights"]["predictor"], embedding)


def embed(be: Backend, s: Settings, state: Tree, span: Array) -> Array:
    return be.stop_gradient(encode(be, s, state["target"], span))


def loss(be: Backend, s: Settings, state: Tree, batch: Batch) -> Array:
    context, prediction = predict(be, s, state, batch.context)
    target = embed(be, s, state, batch.span)
    back = layers.relu_mlp(be, state["weights"]["reverse"], target)
    spread = sum(losses.variance_hinge(be, x, s.gamma) for x in (prediction, context))
    return (
        losses.cosine_loss(be, prediction, target)
        + s.variance_weight * spread
        + s.covariance_weight * losses.covariance_penalty(be, context)
        + s.reverse_weight * losses.cosine_loss(be, back, context)
    )


def update(
    be: Backend, s: Settings, state: Tree, batch: Batch, progress: Array
) -> tuple[Tree, Array]:
    differentiate = be.value_and_grad(lambda w: loss(be, s, {**state, "weights": w}, batch))
    value, gradients = differentiate(state["weights"])
    scale = optim.cosine_trapezoid(be, progress, s.warmup, s.cooldown)

    def rates(path: str) -> tuple[Array, float]:
        return (scale * s.embedding_rate, 0) if "embedding" in path else (scale * s.rate, s.decay)

    weights, moments = optim.adamw(be, state["weights"], gradients, state["moments"], rates)
    target = optim.ema(state["target"], weights["encoder"], s.tau)
    return {"weights": weights, "target": target, "moments": moments}, value
