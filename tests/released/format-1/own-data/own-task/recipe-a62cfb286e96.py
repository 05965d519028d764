"""A small JEPA for tones_task.py: an encoder, a predictor, and a target that trails the encoder."""

from dataclasses import dataclass

from jepalab.nn import layers, losses, optim


@dataclass(frozen=True)
class Settings:
    batch: int = 128
    width: int = 64
    rate: float = 0.005


def init(s, length, rng):
    def net(inputs):
        return [layers.linear(rng, size, s.width, 1.4) for size in (inputs, s.width, s.width)]

    weights = {"encoder": net(length), "predictor": net(s.width)}
    return {"weights": weights, "target": weights["encoder"], "moments": optim.init_adamw(weights)}


def predict(be, s, state, context):
    embedding = layers.relu_mlp(be, state["weights"]["encoder"], context)
    return embedding, layers.relu_mlp(be, state["weights"]["predictor"], embedding)


def embed(be, s, state, target):
    return layers.relu_mlp(be, state["target"], target)


def update(be, s, state, batch, progress):
    def loss(weights):
        guesses = predict(be, s, {"weights": weights}, batch[0])[1]
        answers, even = be.xp.arange(s.batch), be.xp.zeros(s.batch)
        return losses.info_nce(be, guesses, embed(be, s, state, batch[1]), answers, even, 16)

    value, gradients = be.value_and_grad(loss)(state["weights"])
    rate = s.rate * optim.trapezoid(be, progress, 0.05, 0.5)
    weights, moments = optim.adamw(
        be, state["weights"], gradients, state["moments"], lambda _: (rate, 0)
    )
    target = optim.ema(state["target"], weights["encoder"], 0.9)
    return {"weights": weights, "target": target, "moments": moments}, value
