"""How far the headline paths are from the machine's limit: `python benchmarks/limits.py`.

The limit is the rate of large float32 matrix products, measured in the same run. Only the
multiply-adds of a path's definition count as its work.
"""

import gzip
import json
import re
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import jax
import numpy as np
from measure import train_for

import jepalab
from jepalab.cube.lcn import Schedule

KINDS = {"matrix kernels": "ynn|dot", "waiting": "psum|all-reduce", "lookups": "gather|scatter"}


def seconds(call, rounds=7):
    """The median, after a first call and a pause in which other threads stop spinning."""
    call()
    time.sleep(0.3)
    found = []
    for _ in range(rounds):
        began = time.perf_counter()
        call()
        found.append(time.perf_counter() - began)
    return np.median(found)


def matmul_flops(name, s, block):
    """Floating-point operations in one pair's matrix products, forward and backward."""
    time_, span = block.context.shape[-1], block.span.shape[-1]
    if name == "classic":
        time_, span = ((x != 0).sum(axis=-1).mean() for x in (block.context, block.span))
        token = s.depth * (4 * s.width**2 + 2 * s.width * s.hidden)
        predictor = 2 * s.width * s.hidden + s.hidden**2
        attention = s.depth * 2 * s.width * (3 * time_**2 + span**2)
        return 2 * ((3 * time_ + span) * token + attention + 6 * predictor)
    layer, slot = 3 * s.width * s.hidden, s.token_size * s.width
    context = time_ * slot + (s.encoder_depth + s.predictor_depth) * layer + s.width**2
    candidates = block.candidates.shape[-2]
    spans = candidates * s.shards / s.batch * (span * slot + s.encoder_depth * layer)
    return 2 * (3 * context + 4 * spans + 4 * candidates * s.width)


def profile(loop, count):
    """Each kind of operation's share of a step, by JAX's profiler."""
    steps, block = loop.compiled, loop.block(0)
    given = block, np.full(len(block.context), 0.5, np.float32)
    state = jax.block_until_ready(steps(loop.state, given, 0, 1)[0])
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            jax.block_until_ready(steps(state, given, 0, count))
        (path,) = Path(folder).rglob("*.trace.json.gz")
        trace = json.loads(gzip.decompress(path.read_bytes()))
    spent = Counter()
    for event in trace["traceEvents"]:
        if "hlo_op" in event.get("args", {}) and not event["name"].startswith(("while", "call")):
            kinds = (kind for kind, pattern in KINDS.items() if re.search(pattern, event["name"]))
            spent[next(kinds, "elementwise")] += event["dur"]
    return ", ".join(f"{kind} {x / spent.total():.0%}" for kind, x in spent.most_common())


def main():
    matrix, rng = np.ones((2048, 2048), np.float32), np.random.default_rng()
    limit = 2 * len(matrix) ** 3 / seconds(lambda: matrix @ matrix, 15)
    print(f"the limit: {limit / 1e9:.0f} GFLOP/s")

    def show(name, rate, flops, note=""):
        print(f"{name}: {rate:,.0f}/s, {rate * flops / limit:.0%} of the limit", note, flush=True)

    for name, count in (("fast", 64), ("classic", 4)):
        model, loop = train_for(5, name)
        s, clock = model.recipe.settings, loop.clock
        flops = matmul_flops(name, s, loop.block(0))
        show(name, clock.steps * s.batch / clock.seconds, flops, profile(loop, count))

    for dim in (8, 12):
        encoder, net = jepalab.Encoder(dim, dim - 1), jepalab.LCN(dim, 3 * (dim - 1))
        x = rng.uniform(-1, 1, (2**21 >> dim, 2**dim)).astype(np.float32)
        y = encoder.encode(x)
        # Taps that would read the start state, or the zeros before the input, cost nothing.
        taps = sum(1 + min(c, encoder.history) for c in range(encoder.passes))
        weights = sum(min(z + 1, net.span) for z in range(net.depth)) * dim << dim
        for name, call, flops in (
            ("encode", partial(encoder.encode, x), 2 * taps * dim << dim),
            ("LCN predict", partial(net.predict, x), 2 * weights),
            ("LCN fit, batch 64", partial(net.fit, x, y, Schedule(1, 64)), 6 * weights),
            ("LCN fit, one batch", partial(net.fit, x, y, Schedule(1, None)), 6 * weights),
        ):
            show(f"{name}, dim {dim}", len(x) / seconds(call), flops)


if __name__ == "__main__":
    main()
