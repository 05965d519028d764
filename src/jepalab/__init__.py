"""A lab for joint-embedding predictive architectures."""

import time
from typing import TYPE_CHECKING

from jepalab import code, meter, research, signal
from jepalab.errors import InputError
from jepalab.lazy import exports

if TYPE_CHECKING:
    from jepalab.checkup import doctor
    from jepalab.cube.decoder import Decoder
    from jepalab.cube.encoder import Encoder
    from jepalab.cube.lcn import LCN
    from jepalab.cube.world import WorldModel
    from jepalab.reports import report

__all__ = [
    "LCN",
    "Decoder",
    "Encoder",
    "InputError",
    "WorldModel",
    "code",
    "doctor",
    "meter",
    "report",
    "research",
    "signal",
]
__version__ = "0.2.0"
__getattr__ = exports(
    __name__,
    {
        "checkup": ["doctor"],
        "reports": ["report"],
        "cube.decoder": ["Decoder"],
        "cube.encoder": ["Encoder"],
        "cube.lcn": ["LCN"],
        "cube.world": ["WorldModel"],
    },
)

IMPORTED_AT = time.perf_counter()  # a command's `total_seconds` counts from here
