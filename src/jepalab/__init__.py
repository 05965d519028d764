"""A lab for joint-embedding predictive architectures."""

import time
from typing import TYPE_CHECKING

from jepalab import code, meter, signal
from jepalab.errors import InputError
from jepalab.lazy import exports

if TYPE_CHECKING:
    from jepalab.cube.decoder import Decoder
    from jepalab.cube.encoder import Encoder
    from jepalab.cube.lcn import LCN
    from jepalab.cube.world import WorldModel

__all__ = ["LCN", "Decoder", "Encoder", "InputError", "WorldModel", "code", "meter", "signal"]
__version__ = "0.1.0"
__getattr__ = exports(
    __name__,
    {
        "cube.decoder": ["Decoder"],
        "cube.encoder": ["Encoder"],
        "cube.lcn": ["LCN"],
        "cube.world": ["WorldModel"],
    },
)

IMPORTED_AT = time.perf_counter()  # a command's `total_seconds` counts from here
