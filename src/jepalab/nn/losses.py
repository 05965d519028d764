"""Losses on embeddings [batch, size]."""

from jepalab.nn.backend import Array, Backend
from jepalab.nn.layers import unit


def cosine_loss(be: Backend, a: Array, b: Array) -> Array:
    """The mean of 1 - cosine."""
    return 1 - (unit(be, a) * unit(be, b)).sum(axis=-1).mean()


def variance_hinge(be: Backend, x: Array, gamma: float) -> Array:
    """VICReg: how far each dimension's standard deviation falls short of gamma, on average."""
    return be.xp.maximum(gamma - be.xp.sqrt(x.var(axis=0) + 1e-4), 0).mean()


def covariance_penalty(be: Backend, x: Array) -> Array:
    """VICReg: the summed squares of the covariances between dimensions, over the size."""
    batch, size = x.shape
    centred = x - x.mean(axis=0)
    covariance = centred.T @ centred / max(batch - 1, 1)
    return ((covariance * (1 - be.xp.eye(size))) ** 2).sum() / size


def cross_entropy(be: Backend, logits: Array, answer: Array) -> Array:
    """The mean of -log softmax(logits [batch, classes]) at `answer` [batch]; -1 counts as 0."""
    xp = be.xp
    shifted = logits - be.stop_gradient(logits.max(axis=-1, keepdims=True))
    chosen = xp.where(xp.arange(logits.shape[-1]) == answer[:, None], shifted, 0).sum(axis=-1)
    return ((xp.log(xp.exp(shifted).sum(axis=-1)) - chosen) * (answer >= 0)).mean()
