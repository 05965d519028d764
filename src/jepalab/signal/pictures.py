"""Plots of anomalies and forecasts."""

import textwrap
from collections.abc import Sequence
from itertools import batched
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, num2date
from matplotlib.figure import Figure

from jepalab.arrays import Floats
from jepalab.drawing import BLUE, GREEN, GREY, RED, plain_text, rendered
from jepalab.outputs import Output
from jepalab.runs import Writer
from jepalab.signal.detection.search import Detections, Finding
from jepalab.tables.series import Channel, Series, count_between, runs_of

_CHANNELS, _CLOSE_UPS, _POINTS = 6, 3, 2000
_MARKED, _LABELLED = 100, "#e69f00"
_TITLE_LETTERS = 110  # on a line


def save(
    figure: Figure, picture: Output | None, run: Writer | None, kind: str, result: dict[str, Any]
) -> None:
    """To a file, to a stored run with the result, or both."""
    data = rendered(figure, 110, picture.kind) if picture else b""
    if run:  # first, so that a folder with the file in it is a run
        figure.suptitle("")  # a report leads with the verdict
        figure.set_figwidth(7.5)  # so that it can be read on a phone
        run.keep(kind, result, rendered(figure, 170))
    if picture:
        picture.write(data)


@plain_text()
def anomalies(
    series: Series,
    detections: Detections,
    verdict: str,
    references: list[Channel],
    known: int | None,
) -> Figure:
    """The channels, the score, and each of the worst stretches over its nearest normal one."""
    found, scores = detections.findings, detections.scores
    blamed = [one.channel for one in found]
    named = {one.name: one for one in series.channels}
    shown = [named[name] for name in dict.fromkeys([*blamed, *named])][:_CHANNELS]
    close = found[:_CLOSE_UPS]
    figure = Figure(figsize=(11, 2.2 + 1.25 * len(shown) + 2.2 * bool(close)), layout="constrained")
    # Matplotlib's own wrapping reads $...$ as a formula, whatever it is told.
    figure.suptitle(textwrap.fill(verdict, _TITLE_LETTERS, max_lines=3))
    grid = figure.add_gridspec(
        len(shown) + 1 + bool(close), 1, height_ratios=[1] * (len(shown) + 1) + [1.5] * bool(close)
    )
    line = series.timeline
    at = np.arange(len(series)) if line.times is None else line.times
    first = None
    for row, channel in enumerate([*shown, None]):
        axes = figure.add_subplot(grid[row], sharex=first)
        first = first or axes
        _trace(axes, at, channel.measured if channel else scores)
        _tidy(axes, channel.name if channel else "score", line.is_dated)
        axes.tick_params(labelbottom=channel is None)
        if known:
            axes.axvspan(at[0], at[known], color=GREEN, alpha=0.08, lw=0)
        for start, stop in [] if series.labels is None else runs_of(series.labels)[:_MARKED]:
            axes.axvspan(at[start], at[stop - 1], 0, 0.06, color=_LABELLED, zorder=1.5)
        for one in found[:_MARKED]:
            if channel is None or one.channel == channel.name:
                axes.axvspan(
                    at[one.start],
                    at[one.stop - 1],
                    color=RED if one.significant else GREY,
                    alpha=0.3,
                )
        gaps = runs_of(channel.filled) if channel else np.zeros((0, 2), int)
        for start, stop in gaps[np.diff(gaps).ravel() > len(series) / 1000][:100]:
            axes.axvspan(at[start], at[stop - 1], fill=False, hatch="///", color=GREY, lw=0)
    axes.axhline(detections.threshold, color=RED, lw=0.8, ls="--")
    key = ["red: found, on the channel to blame", "dashed: the threshold"]
    key += ["green: given as normal"] * bool(known)
    key += ["orange: labelled as a fault"] * (series.labels is not None)
    key += [f"{len(shown)} of {len(named)} channels are shown"] * (len(shown) < len(named))
    axes.set_xlabel("\n".join(map("; ".join, batched(key, 3, strict=False))), size=9, labelpad=16)
    if close:
        cells = grid[-1].subgridspec(1, len(close))
        for column, one in enumerate(close):
            reference = next(c for c in references if c.name == one.channel)
            own = np.shares_memory(reference.filled, named[reference.name].filled)
            axes = figure.add_subplot(cells[column])
            grey = _close_up(axes, series, reference, found if own else None, one)
            axes.set_title(f"{one.check}, score {one.score:.2f}\ngrey: {grey}", size=8, loc="left")
    return figure


def _close_up(
    axes: Axes, series: Series, reference: Channel, avoided: list[Finding] | None, finding: Finding
) -> str:
    """Draw a finding over the stretch of `reference` that is nearest to it, and say which that is.

    `avoided` is None if the reference is another series.
    """
    length = finding.stop - finding.start
    size = min(max(3 * length // 2, 32), 4096, len(reference.values) // 4, len(series))
    middle = finding.start + length // 2 if length < size else finding.peak
    start = min(max(middle - size // 2, 0), len(series) - size)
    piece = next(x for x in series.channels if x.name == finding.channel)[start : start + size]
    mean = piece.values.mean(dtype=float)
    other = reference.values[: 2**21] - mean
    # Shifting would hide a fault in the level. So only a shape gets it, or a drift out of reach.
    has_drifted = finding.check in ("jump", "noise") and not other.min() <= 0 <= other.max()
    is_shifted = finding.check == "shape" or has_drifted
    # Squared distances for every offset at once.
    spectrum = (
        np.fft.rfft(other, 2 * len(other)) * np.fft.rfft(piece.values - mean, 2 * len(other)).conj()
    )
    sums, squares = (np.append(0, x.cumsum()) for x in (other, other**2))
    sums, squares = sums[size:] - sums[:-size], squares[size:] - squares[:-size]
    distance = squares - is_shifted * sums**2 / size - 2 * np.fft.irfft(spectrum)[: len(sums)]
    offsets = np.arange(len(distance))
    distance[count_between(reference.filled, offsets, offsets + size) > size / 8] = np.inf
    for one in avoided or ():
        distance[max(one.start - size, 0) : one.stop] = np.inf
    rows, best = series.timeline.row(start) + np.arange(size), int(distance.argmin())
    shift = -sums[best] / size * is_shifted
    axes.plot(rows, other[best : best + size] + mean + shift, color=GREY, lw=1)
    axes.plot(rows, piece.measured, color=RED, lw=1)
    axes.locator_params(axis="x", nbins=2)
    _tidy(axes, piece.name, False)
    axes.set_xlabel("row")
    origin = f"from row {series.timeline.row(best)}" if avoided else "in the model"
    return f"normal {origin}" + f",\nshifted by {shift:+.3g}" * is_shifted


@plain_text()
def forecasts(found: Sequence[tuple[Series, dict[str, Any], list[tuple[int, Floats]]]]) -> Figure:
    """Of each series, its result and the backtest's forecasts [channels, horizon] by origin."""
    panels = [(*one, index) for one in found for index in range(len(one[0].channels))][:_CHANNELS]
    figure = Figure(figsize=(11, 1.2 + 1.9 * len(panels)), layout="constrained")
    figure.suptitle(f"Forecast, with {100 * found[0][1]['coverage_asked']:g} % intervals")
    every = figure.subplots(len(panels), sharex=len(found) == 1, squeeze=False)[:, 0]
    for (series, result, trials, index), axes in zip(panels, every, strict=True):
        line, channel, horizon = series.timeline, series.channels[index], result["horizon"]
        past = np.arange(max(len(series) - max(4 * horizon, 100), 0), len(series))
        at: Any = np.arange(len(series)) if line.times is None else line.times
        coming: Any = len(series) + np.arange(horizon) if line.times is None else result["times"]
        if line.is_dated:
            coming = np.array([time.removesuffix("+00:00") for time in coming], "M8[us]")
        _trace(axes, at[past], channel[past[0] :].measured)
        axes.lines[-1].set(label="actual", linewidth=1)
        for origin, path in trials:
            label = (
                "backtest: forecast from what was known then" if origin == trials[0][0] else None
            )
            style = {"marker": "." if horizon < 3 else "", "label": label}
            axes.plot(at[origin : origin + horizon], path[index], color=_LABELLED, lw=1, **style)
        middle, lower, upper = (result[key][channel.name] for key in ("forecast", "lower", "upper"))
        axes.fill_between(coming, lower, upper, color=RED, alpha=0.2, lw=int(horizon == 1))
        marker = "." if horizon < 30 else ""
        axes.plot(coming, middle, color=RED, lw=1.2, marker=marker, label="forecast")
        _tidy(axes, channel.name, line.is_dated)
        axes.ticklabel_format(axis="y", scilimits=(-6, 12), useOffset=False)
        axes.set_title(result.get("series", "")[:80], fontsize=10, loc="left")
    figure.legend(
        *every[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    if line.times is None:
        axes.set_xlabel("row")
    return figure


def _trace(axes: Axes, at: Any, values: Floats) -> None:
    """A long signal is drawn as its lowest and highest values, so that no spike is lost."""
    if len(values) > 2 * _POINTS:
        edges = np.linspace(0, len(values), _POINTS, endpoint=False).astype(int)
        ends = np.fmin.reduceat(values, edges), np.fmax.reduceat(values, edges)
        at, values = np.repeat(at[edges], 2), np.column_stack(ends).ravel()
    axes.plot(at, values, color=BLUE, lw=0.6)


def _tidy(axes: Axes, label: str, dated: bool) -> None:
    axes.set_ylabel(textwrap.fill(label, 14, max_lines=3, placeholder="…"), fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.005)
    if dated:
        axes.xaxis.set_major_formatter(_Dates(AutoDateLocator()))


class _Dates(ConciseDateFormatter):
    def get_offset(self) -> str:
        """Matplotlib gives the last tick's month, which then seems to be that of all days."""
        axis: Any = self.axis
        return f"from {num2date(axis.get_data_interval()[0]):%Y-%m-%d}"
