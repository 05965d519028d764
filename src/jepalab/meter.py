"""The `meter` commands as functions."""

from typing import TYPE_CHECKING

from jepalab.lazy import exports

if TYPE_CHECKING:
    from jepalab.code.meter import code
    from jepalab.cube.meters.compression import compression
    from jepalab.cube.meters.filtering import encoder
    from jepalab.cube.meters.prediction import predictor, world

__all__ = ["code", "compression", "encoder", "predictor", "world"]
__getattr__ = exports(
    "jepalab",
    {
        "code.meter": ["code"],
        "cube.meters.compression": ["compression"],
        "cube.meters.filtering": ["encoder"],
        "cube.meters.prediction": ["predictor", "world"],
    },
)
