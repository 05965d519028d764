"""A recipe for comparison, and no JEPA: the `fast` network with a masked-token head.

It sees the same pairs. A one-token span is its class, and all longer spans share one more class.
"""

import numpy as np

from jepalab.code.recipes import fast
from jepalab.nn import layers, optim

Settings, PRESETS, predict = fast.Settings, fast.PRESETS, fast.predict


def init(s, problem, rng):
    weights = fast.init(s, problem, rng)["weights"]
    weights["predictor"]["out"] = layers.linear(rng, s.width, problem.vocabulary + 1)
    return {"weights": weights, "moments": optim.init_adamw(weights)}


def embed(be, s, state, span):
    """One-hot classes: the nearest to a vector of logits is its largest."""
    classes = state["weights"]["predictor"]["out"].shape[1]
    label = be.xp.where((span[:, 2:] > 0).any(axis=1), classes - 1, span[:, 1])
    return (label[:, None] == np.arange(classes)).astype(be.xp.float32)


def loss(be, s, state, batch):
    logits = predict(be, s, state, batch.context)[1]
    logits = logits - be.stop_gradient(logits.max(axis=1, keepdims=True))
    chosen = (logits * embed(be, s, state, batch.span)).sum(axis=1)
    return (be.xp.log(be.xp.exp(logits).sum(axis=1)) - chosen).mean()


def update(be, s, state, batch, progress):
    differentiate = be.mean_value_and_grad(lambda w, shard: loss(be, s, {"weights": w}, shard))
    value, gradients = differentiate(state["weights"], batch)
    weights, moments = fast.optimise(be, s, state, gradients, progress)
    return {"weights": weights, "moments": moments}, value
