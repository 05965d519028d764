"""The `meter` commands as functions."""

from typing import TYPE_CHECKING

from jepalab.lazy import exports

if TYPE_CHECKING:
    from jepalab.code.meter import code
    from jepalab.signal.meters import compression, encoder, predictor, world

__all__ = ["code", "compression", "encoder", "predictor", "world"]
__getattr__ = exports(
    "jepalab",
    {
        "code.meter": ["code"],
        "signal.meters": ["compression", "encoder", "predictor", "world"],
    },
)
