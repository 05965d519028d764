"""A lab for joint-embedding predictive architectures."""

import time
from typing import TYPE_CHECKING

from jepalab import code as code, meter as meter, research as research, signal as signal
from jepalab.errors import InputError as InputError
from jepalab.lazy import exports

if TYPE_CHECKING:
    from jepalab.cube.decoder import Decoder as Decoder
    from jepalab.cube.encoder import Encoder as Encoder
    from jepalab.cube.lcn import LCN as LCN
    from jepalab.cube.world import WorldModel as WorldModel
    from jepalab.data.episodes.playing import play as play
    from jepalab.data.episodes.recording import record as record
    from jepalab.data.estimator import JEPA as JEPA
    from jepalab.data.jobs import evaluate as evaluate, train as train
    from jepalab.data.tools import classify as classify, embed as embed, similar as similar
    from jepalab.nn.installation import doctor as doctor
    from jepalab.reports import report as report
    from jepalab.training.stored import load as load

__version__ = "0.2.0"
__getattr__ = exports(__name__, extras=("JEPA",))

IMPORTED_AT = time.perf_counter()  # a command's `total_seconds` counts from here
