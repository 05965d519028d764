"""The default for episodes: from a few frames and the actions, predict the next embeddings.

Each prediction must pick out its own frame among all others in the batch, its neighbours in time
included. That keeps embeddings apart, and whatever cannot be predicted is only a burden to them.
"""

from dataclasses import dataclass

import numpy as np

from jepalab.data.episodes.batches import Batch, Problem
from jepalab.nn import layers, losses, optim
from jepalab.nn.backend import Array, Backend, Tree
from jepalab.nn.tree import tree_map


@dataclass(frozen=True)
class Settings:
    batch: int = 96
    shards: int = 2  # parts of a batch, each with its own negatives and, on a CPU, its own core
    history: int = 2  # frames that a prediction starts from
    horizon: int = 6  # steps that it is trained to look ahead
    width: int = 128  # of the encoder
    size: int = 16  # of an embedding
    hidden: int = 128  # the predictor's width
    sharpness: float = 2.0  # more would curl the embedding up, which makes planning worse
    pull: float = 8.0  # toward the target; picking it out would let a prediction drift off the data
    near: float = 1.0  # frames that are near in time are to be near, or far places may look alike
    rate: float = 0.02
    decay: float = 0.02
    warmup: float = 0.02
    cooldown: float = 0.7


PRESETS = {"episodes on a GPU": {"batch": 256, "shards": 1}}


def init(s: Settings, problem: Problem, rng: np.random.Generator) -> Tree:
    def net(*sizes: int, first: float = 1, last: float = 1) -> Tree:
        gains = [first * layers.RELU_GAIN, layers.RELU_GAIN, last]
        return [layers.init_dense(rng, sizes[at], sizes[at + 1], gains[at]) for at in range(3)]

    inputs = s.history * s.size + problem.action_size
    weights = {
        "encoder": net(problem.axes.shape[1], s.width, s.width, s.size, first=0.3),
        "predictor": net(inputs, s.hidden, s.hidden, s.size, last=0),
    }
    fixed = {"mean": problem.mean.ravel(), "axes": problem.axes / problem.scale.reshape(-1, 1)}
    return {"weights": weights, "momentum": tree_map(np.zeros_like, weights), **fixed}


def embed(be: Backend, s: Settings, state: Tree, frames: Array) -> Array:
    """[n, *shape] -> [n, size]"""
    components = be.exact_matmul(frames.reshape(len(frames), -1) - state["mean"], state["axes"])
    return layers.dense_net(be, state["weights"]["encoder"], components)


def predict(be: Backend, s: Settings, state: Tree, given: tuple[Array, Array]) -> Array:
    """Embeddings [n, history or more, size] and actions [n, values] -> the next ones [n, size]."""
    past, actions = given[0][:, -s.history :], given[1]
    changes = (past[:, 1:] - past[:, :-1]).reshape(len(past), (s.history - 1) * s.size)
    x = be.xp.concatenate([past[:, -1], changes, actions], axis=1)
    return past[:, -1] + 0.3 * layers.dense_net(be, state["weights"]["predictor"], x)


def loss(be: Backend, s: Settings, state: Tree, batch: Batch) -> dict[str, Array]:
    xp, n, real = be.xp, len(batch.frames), batch.is_real.reshape(-1)
    seen = layers.dense_net(be, state["weights"]["encoder"], batch.frames)
    path = seen[:, : s.history]
    for step in range(s.horizon):
        guess = predict(be, s, state, (path, batch.actions[:, step]))
        path = xp.concatenate([path, guess[:, None]], axis=1)
    guesses, targets = (x[:, s.history :].reshape(-1, s.size) for x in (path, seen))
    return {
        "pick": losses.nearest(be, guesses, targets, real, s.sharpness),
        "pull": s.pull * (((guesses - be.stop_gradient(targets)) ** 2).sum(axis=1) * real).mean(),
        "near": s.near * losses.nearest(be, seen[:, 0], seen[:, -1], xp.ones(n), 1),
    }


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
