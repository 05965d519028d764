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


def info_nce(
    be: Backend, queries: Array, keys: Array, answer: Array, log_chance: Array, sharpness: float
) -> Array:
    """Cross-entropy of picking `answer` [batch] among keys [n, size] by cosine times sharpness.

    Subtracting the log chance [n] that each key was sampled makes the cosines learn probabilities
    rather than their ratio to the keys' frequencies. A row whose answer is -1 counts as 0.
    """
    xp = be.xp
    queries, keys = sharpness * unit(be, queries), unit(be, keys)
    # Cosines are bounded, so up to a sharpness of 70 no maximum need be taken out first.
    total = xp.exp(queries @ keys.T - log_chance).sum(axis=-1)
    chosen = (queries * keys[answer]).sum(axis=-1) - log_chance[answer]
    return ((xp.log(total) - chosen) * (answer >= 0)).mean()


def cross_entropy(be: Backend, logits: Array, answer: Array) -> Array:
    """The mean surprise at `answer` [batch] under a softmax of logits [batch, choices]."""
    return _surprises(be, logits, answer).mean()


def _surprises(be: Backend, logits: Array, answer: Array) -> Array:
    xp = be.xp
    logits = logits - be.stop_gradient(logits.max(axis=-1, keepdims=True))
    chosen = (logits * (xp.arange(logits.shape[-1]) == answer[:, None])).sum(axis=-1)
    return xp.log(xp.exp(logits).sum(axis=-1)) - chosen


def other_views(be: Backend, predictions: Array, targets: Array, sharpness: float) -> Array:
    """Both are [batch, views, size]. Each prediction is to pick out its own item's other views.

    Those count by their mean embedding, against the same mean of every other item.
    """
    xp, (batch, views, _) = be.xp, targets.shape
    targets = unit(be, targets)
    others, answer = targets.sum(axis=1, keepdims=True) - targets, xp.arange(batch)
    each = (
        info_nce(be, predictions[:, view], others[:, view], answer, xp.zeros(batch), sharpness)
        for view in range(views)
    )
    return sum(each) / views


def nearest(be: Backend, guesses: Array, targets: Array, counts: Array, sharpness: float) -> Array:
    """Cross-entropy of each guess picking its own row of the targets, by squared distance.

    `counts` [batch] is 1, or 0 for a row that is left out.
    """
    logits = 2 * be.exact_matmul(guesses, targets.T) - (targets * targets).sum(axis=1)
    logits = sharpness * logits - 1e9 * (1 - counts)
    return (_surprises(be, logits, be.xp.arange(len(logits))) * counts).sum() / counts.sum()
