"""Half the width of an interval, for each step ahead."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from jepalab.arrays import Floats
from jepalab.signal.prediction.smoothing import Smoothing

_ORIGINS = 48  # the latest, since the size of errors changes
# Errors within a fit are too small, most of all for a short series, far ahead, where they grow with
# the step. These three make 90 % intervals hold that share on the M1 and Tourism series.
_SHORT, _FAR, _GROWING = 8, 2, 4


def from_fit(smoothing: Smoothing, values: Floats, horizon: int, coverage: float) -> Floats:
    """For a short series: from the fit's own errors, whose size is taken as a power of the step."""
    size = len(values)
    reach = max(min(horizon, size // 3), 2)
    origins = np.arange(max(size - _ORIGINS - reach, smoothing.first + 1), size)
    targets = origins[:, None] + np.arange(reach)
    errors = values[np.minimum(targets, size - 1)] - smoothing(values, origins, reach)
    squares = np.square(errors).mean(axis=0, where=targets < size)
    x, y = np.log(np.arange(1, reach + 1)), np.log(squares + 1e-24) / 2
    power = np.clip((x - x.mean()) @ y / (reach * x.var()), 0, 1)
    steps = np.arange(1, horizon + 1)
    deviations = np.exp(y.mean() - power * x.mean()) * steps**power
    z = NormalDist().inv_cdf((1 + coverage) / 2)
    student = z * (1 + (z * z + 1) / (4 * max(len(origins) - 3, 1)))
    unseen = _SHORT / size + (_FAR + _GROWING * power) * np.minimum(steps / size, 1)
    return np.asarray(student * deviations * (1 + unseen))


def from_validation(errors: Sequence[Floats], coverage: float) -> list[Floats]:
    """The size of error that this share stayed within, pooled over neighbouring steps."""
    margins: list[Floats] = []
    for error in errors:
        horizon = error.shape[1]
        # Overlapping forecasts err together, so there are fewer trials than origins.
        level = min(coverage * (1 + 1 / max(len(error) / horizon**0.5, 1)), 1)
        groups = np.split(
            np.arange(horizon), np.unique(np.geomspace(1, horizon, 12).astype(int))[:-1]
        )
        sizes = [np.abs(error[:, group]).ravel() for group in groups]
        known = [(group.mean(), x[~np.isnan(x)]) for group, x in zip(groups, sizes, strict=True)]
        steps, widths = zip(
            *((step, np.quantile(x, level)) for step, x in known if len(x)), strict=True
        )
        margins.append(np.interp(np.arange(horizon), steps, widths))
    return margins


def share_within(errors: Sequence[Floats], margins: list[Floats]) -> float:
    pairs = zip(errors, margins, strict=True)
    return float(
        np.mean([(np.abs(e) <= margin).sum() / (~np.isnan(e)).sum() for e, margin in pairs])
    )
