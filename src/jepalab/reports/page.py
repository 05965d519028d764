"""The parts of a report, and the page that shows them. Every text is escaped by the template."""

import base64
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jepalab import __version__
from jepalab.drawing import BLUE, GREEN, GREY, RED, plain_text
from jepalab.reports.rendering import drawn
from jepalab.words import Exhibit

_MARKS = (("o", BLUE), ("|", GREEN), ("+", "k"), ("x", RED))


@dataclass
class Section:
    title: str
    note: str = ""
    pictures: list[dict[str, Any]] = field(default_factory=list)
    exhibit: Exhibit | None = None
    folds: list[dict[str, Any]] = field(default_factory=list)  # a `summary`, `text` and `diff` each

    @classmethod
    def of(cls, exhibit: Exhibit) -> Section:
        section = cls(exhibit.title, exhibit.note, exhibit=exhibit)
        if exhibit.charted and exhibit.rows:
            section._chart(exhibit)
        return section

    def _chart(self, exhibit: Exhibit) -> None:
        rows, keys = exhibit.rows, exhibit.charted
        places, name = -np.arange(len(rows)), next(iter(exhibit.columns))
        title = exhibit.columns[keys[0]] if len(keys) == 1 else exhibit.title
        with self.plot(title, height=1.2 + 0.22 * len(rows)) as axes:
            axes.set_yticks(
                places, [row[name] + (f", k {row['k']}" if "k" in row else "") for row in rows]
            )
            if len(keys) == 1:  # the baselines are grey
                values = [row[keys[0]] or 0 for row in rows]
                colours = [BLUE if row[name] in exhibit.ours else GREY for row in rows]
                bars = axes.barh(places, values, color=colours)
                axes.bar_label(bars, [f"{value:.3g}" for value in values], padding=2)
                axes.margins(x=0.2)
                return
            axes.hlines(places, *np.transpose([row["interval"] for row in rows]), color=BLUE, lw=1)
            for key, (marker, colour) in zip(keys, _MARKS, strict=False):
                if not np.isnan(marks := np.array([row.get(key) for row in rows], float)).all():
                    size = 9 if marker == "|" else 4
                    axes.plot(
                        marks, places, marker, color=colour, ms=size, label=exhibit.columns[key]
                    )

    def picture(self, png: bytes | Future[bytes], label: str, wide: bool = False) -> None:
        def source() -> str:
            data = png if isinstance(png, bytes) else png.result()
            return f"data:image/png;base64,{base64.b64encode(data).decode()}"

        self.pictures.append({"source": source, "label": label, "wide": wide})

    @contextmanager
    def plot(self, title: str, x: str = "", y: str = "", height: float = 3.2) -> Iterator[Axes]:
        """Narrow enough to read on a phone."""
        style: Any = {
            "font.size": 9,
            "axes.spines.top": False,
            "axes.spines.right": False,
        }
        with plain_text(), rc_context(style):
            figure = Figure(figsize=(4.4, height), layout="constrained")
            axes = figure.add_subplot(xlabel=x, ylabel=y)
            figure.suptitle(title, fontsize=10)
            yield axes
            if labels := axes.get_legend_handles_labels()[1]:
                figure.legend(
                    loc="outside lower center",
                    ncols=min(len(labels), 3 if max(map(len, labels)) < 21 else 2),
                    frameon=False,
                    fontsize=7.5,
                    columnspacing=1,
                    handletextpad=0.3,
                )
            self.picture(drawn(figure, 170), title or self.title)


@dataclass(frozen=True)
class Chapter:
    title: str
    verdict: str
    sections: list[Section]


def render(chapters: list[Chapter]) -> str:
    source = files("jepalab.reports").joinpath("page.html.jinja").read_text("utf-8")
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    return environment.from_string(source).render(chapters=chapters, version=__version__)
