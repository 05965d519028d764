"""Training data that stays on a GPU, so that a batch costs only its row numbers to send."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepalab.nn.backend import Array, get_backend

MOST_VALUES = 2**28  # 1 GB, and twice that while it is put together: a small card has room
_CHUNK_VALUES = 2**24


def on_device(rows: NDArray[Any], prepare: Callable[[NDArray[Any]], Array]) -> Array | None:
    """`prepare(rows)` on JAX's device, or None if that would take too much of it."""
    if rows.size > MOST_VALUES:
        return None
    be, chunks = get_backend("jax"), min(rows.size // _CHUNK_VALUES + 1, len(rows))
    return be.xp.concatenate([be.put(prepare(part)) for part in np.array_split(rows, chunks)])
