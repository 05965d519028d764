"""Measures of what embeddings and accuracies are worth, whatever model they come from."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepalab import linear
from jepalab.arrays import Floats

_Z = 1.959964  # intervals hold 95 %


def unit_rows(x: Floats) -> Floats:
    return np.asarray(x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-30))


def mse(guess: Floats | float, truth: Floats) -> float:
    return float(np.square(truth - guess).mean(dtype=float))


def effective_rank(x: Floats) -> float:
    """exp of the entropy of the normalised singular values of [n, size]; 1 for a constant.

    The mean stays in: without it, rounding noise around a constant would look like full rank.
    """
    x = x.astype(float) if len(x) >= x.shape[1] else x.T.astype(float)
    singular = np.sqrt(np.maximum(np.linalg.eigvalsh(x.T @ x), 0))
    share = singular[singular > 0] / singular.sum()
    return float(np.exp(-(share * np.log(share)).sum()))


def is_collapsed(x: Floats) -> bool:
    """Whether the rows lie along one line, or nearly all point the same way."""
    return effective_rank(x) < 2 or float(np.linalg.norm(unit_rows(x).mean(axis=0))) > 0.995


def linear_probe(x: Floats, labels: NDArray[Any], queries: Floats) -> NDArray[np.intp]:
    """Fit ridge regression from x [n, size] to one-hot labels, and label the queries."""
    mean, scale = x.mean(axis=0, dtype=float), x.std(axis=0, dtype=float) + 1e-6
    classify = linear.fit((x - mean) / scale, np.eye(labels.max() + 1)[labels], fixed=1)
    return np.asarray(classify((queries - mean) / scale).argmax(axis=1))


def percent(shares: NDArray[Any]) -> float | None:
    return float((100.0 * shares).mean(dtype=float)) if len(shares) else None


def percent_interval(hits: NDArray[Any], units: NDArray[Any], most: int) -> list[float]:
    """Wilson's interval for the percentage of hits, where trials of one unit may go together.

    The number of trials is replaced by the number of independent ones that would give the
    variance seen between units, and by `most` at most.
    """
    p = float(hits.mean())
    residuals = np.bincount(np.unique(units, return_inverse=True)[1], hits - p)
    variance = float((residuals**2).sum()) / len(hits) ** 2
    n = min(most, p * (1 - p) / variance) if variance > 0 else most
    centre = p + _Z**2 / (2 * n)
    half = _Z * (p * (1 - p) / n + (_Z / (2 * n)) ** 2) ** 0.5
    return [100 * min(max(x / (1 + _Z**2 / n), 0), 1) for x in (centre - half, centre + half)]


def mean_interval(values: Floats) -> tuple[float, float]:
    """The normal interval for the mean of many independent values."""
    half = _Z * float(values.std()) / len(values) ** 0.5
    return float(values.mean()) - half, float(values.mean()) + half


def distance(a: Floats, b: Floats) -> float:
    """The mean over rows of the root mean squared difference."""
    return float(np.sqrt(np.square(a - b).mean(axis=1, dtype=float)).mean())


def noise_against_content(
    codes: Sequence[Floats], reference: Sequence[Floats]
) -> dict[str, float | str | None]:
    """Whether a code cares less for noise than the data does.

    Both are triples of rows: originals, the originals with noise, and other content. `rel` is the
    code's ratio of noise to content over the reference's.
    """
    (noise, content), (raw_noise, raw_content) = (
        (distance(original, noisy), distance(original, other))
        for original, noisy, other in (codes, reference)
    )
    rel = noise / content / (raw_noise / raw_content) if content else None
    if rel is None or content < 0.01 * raw_content:
        verdict = "dead"
    else:
        verdict = "filter" if rel < 0.8 else "copy" if rel <= 1.25 else "amplifier"
    return {"noise": noise, "content": content, "rel": rel, "verdict": verdict}
