"""Every GPU figure, beside PyTorch: `python benchmarks/gpu.py [PART...]` (needs torch).

It downloads nothing. Without a GPU it gives the same figures for the CPU.
"""

import argparse
import tempfile
from functools import partial

import code_speed
import data_speed
import numpy as np
import world_speed
from measure import rate, show

import jepalab
from jepalab.nn.backend import get_backend


def regret(rounds, _):
    with tempfile.TemporaryDirectory() as folder:
        results = [
            jepalab.code.train(seconds=5, seed=seed, out=f"{folder}/{seed}")
            for seed in range(rounds)
        ]
    show("mask task, 5 s", results, "regret_pct", "total_seconds")


def reservoir(rounds, seconds):
    """From NumPy arrays to NumPy arrays, beside the kernels on all of the CPU's cores."""
    encoder = jepalab.Encoder(8, 7)
    fields = (
        np.random.default_rng(0)
        .uniform(-1, 1, (2**18 if get_backend("jax").is_cuda else 2**10, 256))
        .astype(np.float32)
    )

    def encode(backend):
        return len(encoder.encode(fields, backend=backend))

    works = {"jax": partial(encode, "jax"), "kernels": partial(encode, None)}
    results = [
        {name: rate(work, seconds) for name, work in works.items()} for _ in range(rounds + 1)
    ]
    show("fields a second, dim 8", results[1:], *works)  # the first round compiles


PARTS = {name: partial(code_speed.compare, name) for name in code_speed.PEERS}
PARTS |= {kind: partial(data_speed.compare, kind) for kind in data_speed.SHAPES}
PARTS |= {"episodes": world_speed.compare, "regret": regret, "reservoir": reservoir}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"of {', '.join(PARTS)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2)
    options = parser.parse_args()
    print(get_backend("jax").device, flush=True)
    for part in options.parts:
        PARTS[part](options.rounds, options.seconds)
