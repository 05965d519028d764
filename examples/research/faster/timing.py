"""Time one call on random numbers."""

import os
import random
import time

from pairs import close_pairs

random.seed(int(os.environ.get("JEPALAB_SEED", 0)))
values = [random.randrange(100_000) for _ in range(2000)]
began = time.perf_counter()
close_pairs(values, 500)
print(f"milliseconds: {1000 * (time.perf_counter() - began):.4f}")
