"""An edit must give the answers of the definition."""

import random
from itertools import combinations

from pairs import close_pairs

random.seed(0)
for size in [*range(40), 2000]:
    values, gap = [random.randrange(-size, size + 1) for _ in range(size)], random.randrange(9)
    right = sum(abs(a - b) <= gap for a, b in combinations(values, 2))
    assert close_pairs(list(values), gap) == right, f"wrong for {size} values and a gap of {gap}"
