"""Training pairs a second beside PyTorch: `python benchmarks/code_speed.py` (needs torch).

Contestants take turns. jepalab's figure is the one `train` reports, with drawing the data on the
clock; PyTorch is handed ready tensors.
"""

import argparse
import time

import numpy as np
import torch
import torch_peer
from measure import show, train_for

from jepalab.code.batches import Batch, WindowBatches
from jepalab.code.synthetic.tasks import MaskTask

MODES = ("eager", "compiled")


def torch_rate(step, batches, seconds):
    began, steps = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < seconds:
        step(batches[steps % len(batches)])
        steps += 1
    return steps * len(batches[0].context) / elapsed


def compare(name, peer, seeds, seconds):
    model, _ = train_for(0.01, name)
    s, problem = model.recipe.settings, model.problem
    block = WindowBatches(MaskTask().stream, s.batch, None, 0).block(0)
    tensors = [torch.from_numpy(x if x.dtype == np.float32 else x.astype(np.int64)) for x in block]
    batches = [Batch(*fields) for fields in zip(*tensors, strict=True)]
    steps = {mode: torch_peer.trainer(peer(s, problem), mode == "compiled") for mode in MODES}
    for step in steps.values():
        for batch in batches[:3]:
            step(batch)
    results = []
    for seed in range(seeds):
        clock = train_for(seconds, name, seed)[1].clock
        ours = clock.steps * s.batch / clock.seconds
        theirs = {mode: torch_rate(step, batches, seconds) for mode, step in steps.items()}
        ratio = ours / max(theirs.values())
        results.append({"jepalab": ours, **theirs, "ratio": ratio})
    sizes = (
        model.num_params,
        sum(p.numel() for p in peer(s, problem).parameters() if p.requires_grad),
    )
    show(f"{name} (weights {sizes})", results, *results[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3)
    options = parser.parse_args()
    compare("fast", torch_peer.Fast, options.seeds, options.seconds)
    compare("classic", torch_peer.Classic, options.seeds, options.seconds)
