"""Encode, fit and predict beside the C++ original: `python benchmarks/cube_speed.py`.

Needs `hypercube-worldmodel==1.0.0`. Both go through their public Python calls with the published
settings (k = dim - 1, depth 3k, span 5, actions), taking turns; each figure is a median of three.
"""

import argparse
import os
import time

import hypercube_worldmodel
import numpy as np

import jepalab
from jepalab.machine import usable_cores


def rate(call, items, seconds):
    began, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < seconds or not calls:
        call()
        calls += 1
    return calls * items / elapsed


def compare(dim, rng, seconds):
    k = dim - 1
    ours = jepalab.WorldModel(jepalab.Encoder(dim, k), depth=3 * k, span=5)
    peer = hypercube_worldmodel.WorldModel(
        dim,
        k,
        leak_rate=0.25,
        input_scaling=0.8,
        passes=16,
        z_max=3 * k,
        gather_span=5,
        tanh_last=True,
    )
    # Sizes are drawn afresh, so nothing can be tuned to them.
    n, batch = int(rng.integers(600, 1200)) * 2**8 // 2**dim + 64, int(rng.integers(20, 100))
    fields = rng.uniform(-1, 1, (n + 1, 2**dim)).astype(np.float32)
    codes = ours.encode(fields)
    now, then, acts = codes[:-1], codes[1:], ours.encode_action(rng.uniform(-1, 1, (n, 2)))
    options = {"epochs": 3, "batch_size": batch}
    ours.fit(now, then, acts, **options)
    jobs = {
        "encode": (n + 1, lambda m: m.encode(fields)),
        "fit": (
            3 * n,
            lambda m: m.fit(now, *((then, acts) if m is ours else (acts, then)), **options),
        ),
        "predict": (n, lambda m: m.predict(now, acts)),
        "encode one": (1, lambda m: m.encode(fields[0])),
        "predict one": (1, lambda m: m.predict(now[0], acts[0])),
    }
    for name, (items, job) in jobs.items():
        job(ours)
        rounds = []
        for _ in range(3):
            rounds.append([])
            for model, threads in ((peer, 1), (ours, 1), (ours, usable_cores())):
                os.environ["JEPALAB_THREADS"] = str(threads)
                rounds[-1].append(rate(lambda: job(model), items, seconds))  # noqa: B023
        theirs, one, every = np.median(rounds, axis=0)
        print(
            f"dim {dim:2} n {n:4} batch {batch:2} {name:11} peer {theirs:8,.0f}/s"
            f"  ours {every:10,.0f}/s  one thread {one / theirs:5.1f}x  all {every / theirs:5.1f}x",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dims", type=int, nargs="+", default=range(6, 13))
    parser.add_argument("--seconds", type=float, default=0.1)
    parser.add_argument("--seed", type=int)
    arguments = parser.parse_args()
    for dim in arguments.dims:
        compare(dim, np.random.default_rng(arguments.seed), arguments.seconds)
