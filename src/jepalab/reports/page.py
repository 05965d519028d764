"""The parts of a report, and the page that shows them. Every text is escaped by the template."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

import jinja2
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jepalab import __version__
from jepalab.drawing import plain_text, rendered
from jepalab.words import tabulate


@dataclass
class Section:
    title: str
    note: str = ""
    pictures: list[dict[str, Any]] = field(default_factory=list)
    tables: list[dict[str, Any]] = field(default_factory=list)
    folds: list[dict[str, Any]] = field(default_factory=list)  # a `summary`, `text` and `diff` each

    def table(
        self, rows: Sequence[Mapping[str, Any]], columns: Mapping[str, str], code: bool = False
    ) -> "Section":
        if rows:
            head, *cells = tabulate(rows, columns)
            self.tables.append({"head": head, "rows": cells, "code": code})
        return self

    def picture(self, png: bytes, label: str, wide: bool = False) -> None:
        source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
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
            if count := len(axes.get_legend_handles_labels()[1]):
                figure.legend(
                    loc="outside lower center",
                    ncols=min(count, 3),
                    frameon=False,
                    fontsize=7.5,
                    columnspacing=1,
                    handletextpad=0.3,
                )
            self.picture(rendered(figure, 170), title)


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
