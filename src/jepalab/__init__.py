"""A lab for joint-embedding predictive architectures."""

import time

from jepalab import code
from jepalab.errors import InputError

__all__ = ["InputError", "code"]
__version__ = "0.1.0"

IMPORTED_AT = time.perf_counter()  # a command's `total_seconds` counts from here
