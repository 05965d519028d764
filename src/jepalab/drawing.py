"""What the pictures of signals and those in reports have in common."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.text import Text

from jepalab.outputs import MAKER
from jepalab.words import printable

BLUE, RED, GREY, GREEN = "#2563a8", "#c9372c", "#8a8f98", "#2e8b57"


@contextmanager
def plain_text() -> Iterator[None]:
    """Within this, no label is read as a formula, whatever the user's Matplotlib settings."""
    names: Any = ("text.parse_math", "text.usetex", "axes.formatter.use_mathtext")
    with rc_context(dict.fromkeys(names, False)):
        yield


def rendered(figure: Figure, dpi: int, kind: str = "png") -> bytes:
    """Of a figure that was made within `plain_text`."""
    for text in figure.findobj(Text):
        text.set_text("\n".join(map(printable, text.get_text().split("\n"))))
    metadata = {"Software" if kind == "png" else "Creator": MAKER}
    with plain_text(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks
        if engine := figure.get_layout_engine():  # left to `savefig`, it costs a second drawing
            figure.set_dpi(dpi)
            engine.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(buffer := io.BytesIO(), format=kind, dpi=dpi, metadata=metadata)
        if engine:  # for a second rendering, at another size
            figure.set_layout_engine(engine)
    return buffer.getvalue()
