"""Plain stand-ins for an embedding. Each takes standardised inputs [n, ..., channels]."""

from collections.abc import Callable

import numpy as np

from jepalab import linear
from jepalab.arrays import Floats
from jepalab.nn.pooling import log_spectra

Encode = Callable[[Floats], Floats]  # inputs to [n, size]

_MOST_VALUES, _MOST_COMPONENTS, _MOST_BANDS = 1024, 256, 64


def shrunk(x: Floats, most: int) -> Floats:
    """Averaged over blocks of rows or pixels, until an input has about `most` values at most."""
    factor = (x[0].size / most) ** (1 / (x.ndim - 2))
    for axis in range(1, x.ndim - 1) if factor > 1 else ():
        length = x.shape[axis]
        block = np.arange(length) * max(int(length / factor + 1e-6), 1) // length
        means = np.eye(block[-1] + 1, dtype=x.dtype)[:, block]
        means /= means.sum(axis=1, keepdims=True)
        x = (means @ x.reshape(*x.shape[: axis + 1], -1)).reshape(
            *x.shape[:axis], -1, *x.shape[axis + 1 :]
        )
    return x


def raw(x: Floats) -> Floats:
    return shrunk(x, _MOST_VALUES).reshape(len(x), -1)


def pca(sample: Floats) -> Encode:
    """The leading components that hold 95 % of the variance of a sample of `raw` values."""
    variances, axes = linear.principal_axes(sample)
    count = min(linear.components_for(variances, 0.95), _MOST_COMPONENTS)
    leading = axes[:, :count].astype(np.float32)
    return lambda x: raw(x) @ leading


def statistics(x: Floats) -> Floats:
    """For each channel of a series: its mean, its log variance, and its log spectrum in bands."""
    bands = min(_MOST_BANDS, _MOST_VALUES // x.shape[2])
    return np.concatenate([x.mean(axis=1), log_spectra(np, x, bands)], axis=1)
