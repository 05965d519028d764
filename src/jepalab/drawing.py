"""What the pictures of signals and those in reports have in common."""

import io
import warnings

from matplotlib.figure import Figure

BLUE, RED, GREY, GREEN = "#2563a8", "#c9372c", "#8a8f98", "#2e8b57"


def rendered(figure: Figure, dpi: int, kind: str = "png") -> bytes:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks
        figure.savefig(buffer := io.BytesIO(), format=kind, dpi=dpi)
    return buffer.getvalue()
