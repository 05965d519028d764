"""The trainer. It knows no kind of data: that is a `Task`'s job."""

from typing import TYPE_CHECKING

from jepalab.lazy import exports

if TYPE_CHECKING:
    from jepalab.training.loop import random_batches as random_batches
    from jepalab.training.task import Metric as Metric, Score as Score, Task as Task

__getattr__ = exports(__name__)
