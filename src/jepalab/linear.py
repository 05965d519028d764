"""Linear fits: the plain baselines that every learned model is shown beside."""

from dataclasses import dataclass

import numpy as np

from jepalab.arrays import Floats

_PENALTIES = 10.0 ** np.arange(-10, 2)  # times the inputs' mean variance


@dataclass(frozen=True)
class Affine:
    matrix: Floats
    offset: Floats

    def __call__(self, x: Floats) -> Floats:
        return np.asarray(x @ self.matrix + self.offset)


def principal_axes(x: Floats) -> tuple[Floats, Floats]:
    """Of [n, size]: the variances, largest first, and their directions as columns."""
    centred = x - x.mean(axis=0, dtype=float)
    if len(x) < x.shape[1]:
        axes, singular, _ = np.linalg.svd(centred.T, full_matrices=False)
        return singular**2 / len(x), axes
    variances, axes = np.linalg.eigh(centred.T @ centred / len(x))  # several times quicker
    return np.maximum(variances[::-1], 0), axes[:, ::-1].copy()


def components_for(variances: Floats, share: float) -> int:
    """How many leading components hold this share of the variance."""
    return min(
        int(np.searchsorted(variances.cumsum(), share * variances.sum())) + 1, len(variances)
    )


def ridge(training: tuple[Floats, Floats], validation: tuple[Floats, Floats]) -> Affine:
    """Ridge regression from x to y, with the penalty that does best on the validation pair."""
    x, y = training
    x_mean, y_mean = x.mean(axis=0, dtype=float), y.mean(axis=0, dtype=float)
    variances, axes = principal_axes(x)
    covariance = ((x - x_mean) @ axes).T @ (y - y_mean) / len(x)
    shrink = 1 / (variances + _PENALTIES[:, None] * variances.mean() + 1e-30)
    # Less a constant, the validation error is quadratic in `shrink`, so no fit need be tried.
    held = (validation[0] - x_mean) @ axes
    square = (held.T @ held) * (covariance @ covariance.T)
    cross = ((held.T @ (validation[1] - y_mean)) * covariance).sum(axis=1)
    best = ((shrink @ square - 2 * cross) * shrink).sum(axis=1).argmin()
    matrix = axes @ (shrink[best, :, None] * covariance)
    return Affine(matrix, y_mean - x_mean @ matrix)
