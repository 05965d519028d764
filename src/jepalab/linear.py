"""Linear fits: ridge regression and principal axes."""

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


def solve(gram: Floats, cross: Floats, penalty: Floats | float) -> Floats:
    """Ridge weights [..., size, outputs] from x'x and x'y. A diagonal x'x may come as a vector."""
    if gram.ndim == 1:
        return np.asarray(1 / (gram + penalty)[:, None] * cross)
    return np.linalg.solve(gram + np.multiply.outer(penalty, np.eye(gram.shape[-1])), cross)


def fit(x: Floats, y: Floats, fixed: float, relative: float = 0) -> Affine:
    """Ridge regression, with the penalty `fixed` + `relative` times the mean diagonal of x'x."""
    x_mean, y_mean = x.mean(axis=0, dtype=float), y.mean(axis=0, dtype=float)
    gram = (centred := x - x_mean).T @ centred
    matrix = solve(gram, centred.T @ y, fixed + relative * np.trace(gram) / len(gram))
    return Affine(matrix, y_mean - x_mean @ matrix)


def ridge(training: tuple[Floats, Floats], validation: tuple[Floats, Floats]) -> Affine:
    """Ridge regression from x to y, with the penalty that does best on the validation pair."""
    x, y = training
    x_mean, y_mean = x.mean(axis=0, dtype=float), y.mean(axis=0, dtype=float)
    variances, axes = principal_axes(x)
    covariance = ((x - x_mean) @ axes).T @ (y - y_mean) / len(x)
    penalties = _PENALTIES * variances.mean() + 1e-30
    shrink = 1 / (variances + penalties[:, None])
    # Less a constant, the validation error is quadratic in `shrink`, so no fit need be tried.
    held = (validation[0] - x_mean) @ axes
    square = (held.T @ held) * (covariance @ covariance.T)
    cross = ((held.T @ (validation[1] - y_mean)) * covariance).sum(axis=1)
    best = ((shrink @ square - 2 * cross) * shrink).sum(axis=1).argmin()
    matrix = axes @ solve(variances, covariance, penalties[best])
    return Affine(matrix, y_mean - x_mean @ matrix)
