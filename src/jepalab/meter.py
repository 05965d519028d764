"""The `meter` commands as functions."""

from typing import TYPE_CHECKING

from jepalab.lazy import exports

if TYPE_CHECKING:
    from jepalab.code.tools.noise import code as code
    from jepalab.signal.measuring import (
        compression as compression,
        encoder as encoder,
        predictor as predictor,
        world as world,
    )

__getattr__ = exports(__name__)
