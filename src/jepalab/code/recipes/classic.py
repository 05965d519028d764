"""The published nanoJEPA design: a pooled transformer, an EMA target, cosine loss with VICReg."""

from dataclasses import dataclass

import numpy as np

from jepalab.code.batches import Batch, Problem
from jepalab.nn import layers, losses, optim, packing
from jepalab.nn.backend import Array, Backend, Tree

POOLED = True  # the encoder averages over positions, so it needs no MASK to embed a form
_CONTEXTS_IN_ROW, _SPANS_IN_ROW = 4, 16  # more would pack tighter, but cost more in attention
_MOST_PACKED = 1024  # a larger batch would spend more on finding each token's sequence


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
    # Shares of the padded size that about 97 % of batches fit in. They change only the speed.
    context_room: float = 0.615
    span_room: float = 0.625


PRESETS = {"value": {"span_room": 0.8}, "real": {"context_room": 1.0}}  # real windows are full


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


def encode(be: Backend, s: Settings, encoder: Tree, rows: packing.Rows) -> Array:
    """Each sequence's embedding: [n, width]."""
    x, (*blocks, last) = be.rms_norm(encoder["embedding"][rows.tokens]), encoder["blocks"]
    for block in blocks:
        x = layers.transformer_block(be, block, x, rows.visible, s.heads, times=be.large_matmul)
    x = layers.attention_half(be, last, x, rows.visible, s.heads, times=be.large_matmul)
    # The last matrix is linear, so it can come after the mean: once a sequence, not once a token.
    hidden = rows.mean(be, layers.hidden_half(be, last, x, be.large_matmul))
    return layers.layer_norm(be, rows.mean(be, x) + hidden @ last["down"])


def predict(be: Backend, s: Settings, state: Tree, context: Array) -> tuple[Array, Array]:
    embedding = encode(be, s, state["weights"]["encoder"], packing.padded(context))
    return embedding, layers.relu_mlp(be, state["weights"]["predictor"], embedding)


def embed(be: Backend, s: Settings, state: Tree, span: Array) -> Array:
    return be.stop_gradient(encode(be, s, state["target"], packing.padded(span)))


def _loss(be: Backend, s: Settings, state: Tree, seen: packing.Rows, hidden: packing.Rows) -> Array:
    weights = state["weights"]
    context = encode(be, s, weights["encoder"], seen)
    target = be.stop_gradient(encode(be, s, state["target"], hidden))
    prediction = layers.relu_mlp(be, weights["predictor"], context)
    back = layers.relu_mlp(be, weights["reverse"], target)
    spread = sum(losses.variance_hinge(be, x, s.gamma) for x in (prediction, context))
    return (
        losses.cosine_loss(be, prediction, target)
        + s.variance_weight * spread
        + s.covariance_weight * losses.covariance_penalty(be, context)
        + s.reverse_weight * losses.cosine_loss(be, back, context)
    )


def loss(be: Backend, s: Settings, state: Tree, batch: Batch) -> Array:
    return _loss(be, s, state, packing.padded(batch.context), packing.padded(batch.span))


def loss_and_gradients(be: Backend, s: Settings, state: Tree, batch: Batch) -> Tree:
    """Those of `loss`. A batch that fits is packed, which spares the work on its padding."""

    def of(*rows: packing.Rows) -> tuple[Array, Tree]:
        differentiate = be.value_and_grad(lambda w: _loss(be, s, {**state, "weights": w}, *rows))
        return differentiate(state["weights"])

    plain = packing.padded(batch.context), packing.padded(batch.span)
    if s.context_room >= 1 or s.batch % _SPANS_IN_ROW or s.batch > _MOST_PACKED:
        return of(*plain)
    seen = packing.packed(be, batch.context, _CONTEXTS_IN_ROW, s.context_room)
    hidden = packing.packed(be, batch.span, _SPANS_IN_ROW, s.span_room)
    return be.shortcut(seen.fits & hidden.fits, lambda: of(seen, hidden), lambda: of(*plain))


def update(
    be: Backend, s: Settings, state: Tree, batch: Batch, progress: Array
) -> tuple[Tree, Array]:
    value, gradients = loss_and_gradients(be, s, state, batch)
    scale = optim.cosine_trapezoid(be, progress, s.warmup, s.cooldown)

    def rates(path: str) -> tuple[Array, float]:
        return (scale * s.embedding_rate, 0) if "embedding" in path else (scale * s.rate, s.decay)

    weights, moments = optim.adamw(be, state["weights"], gradients, state["moments"], rates)
    target = optim.ema(state["target"], weights["encoder"], s.tau)
    return {"weights": weights, "target": target, "moments": moments}, value
