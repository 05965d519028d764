"""Training pairs a second beside PyTorch: `python benchmarks/code_speed.py` (needs torch).

Contestants take turns. jepalab's figure is the one `train` reports, with drawing the data on the
clock; PyTorch is handed ready tensors.
"""

import argparse
from itertools import cycle

import numpy as np
import torch
import torch_peer
from measure import show, train_for
from torch_peer import DEVICE, MODES

from jepalab.code.batches import Batch, WindowBatches
from jepalab.code.synthetic.tasks import MaskTask

PEERS = {"fast": torch_peer.Fast, "classic": torch_peer.Classic}


def compare(name, seeds, seconds):
    model, _ = train_for(0.01, name)
    s, problem, peer = model.recipe.settings, model.problem, PEERS[name]
    block = WindowBatches(MaskTask().stream, s.batch, None, 0).block(0)
    tensors = [torch.from_numpy(x if x.dtype == np.float32 else x.astype(np.int64)) for x in block]
    batches = cycle(Batch(*fields) for fields in zip(*(x.to(DEVICE) for x in tensors), strict=True))

    def training(mode):
        step = torch_peer.trainer(peer(s, problem).to(DEVICE), mode)

        def work():
            step(next(batches))
            return s.batch

        return work

    works, results = {mode: training(mode) for mode in MODES}, []
    for work in [*works.values()] * 3:
        work()
    for seed in range(seeds):
        clock = train_for(seconds, name, seed)[1].clock
        results.append(torch_peer.ratios(clock.steps * s.batch / clock.seconds, works, seconds))
    theirs = sum(p.numel() for p in peer(s, problem).parameters() if p.requires_grad)
    show(f"{name} (weights {model.num_params}, {theirs})", results, *results[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3)
    options = parser.parse_args()
    for recipe in PEERS:
        compare(recipe, options.seeds, options.seconds)
