"""Stretches of episodes a second, beside PyTorch: `python benchmarks/world_speed.py` (needs torch).

jepalab's clock has the drawing of batches. PyTorch is handed ready tensors.
"""

import tempfile

import numpy as np
import torch
from measure import show, train_for
from torch import nn
from torch_peer import DEVICE, MODES, in_mode, ratios

import jepalab
from jepalab.data.episodes.task import EpisodeTask


def net(layers):
    first, second, third = (nn.Linear(*one["matrix"].shape) for one in layers)
    return nn.Sequential(first, nn.SiLU(), second, nn.SiLU(), third)


def nearest(guesses, targets, sharpness):
    logits = sharpness * (2 * guesses @ targets.mT - targets.square().sum(-1)[:, None])
    return -logits.float().log_softmax(-1).diagonal(dim1=1, dim2=2).mean()


class Peer(nn.Module):
    """The same nets and loss, on arrays that begin with [shards, rows]."""

    def __init__(self, model):
        super().__init__()
        self.s, weights = model.recipe.settings, model.state["weights"]
        self.encoder, self.predictor = net(weights["encoder"]), net(weights["predictor"])

    def forward(self, frames, actions):
        s, seen = self.s, self.encoder(frames)
        path = list(seen[:, :, : s.history].unbind(2))
        for step in range(s.horizon):
            changes = [path[-n] - path[-n - 1] for n in range(1, s.history)]
            x = torch.cat([path[-1], *changes, actions[:, :, step]], -1)
            path.append(path[-1] + 0.3 * self.predictor(x))
        guesses = torch.stack(path[s.history :], 2).flatten(1, 2)
        targets = seen[:, :, s.history :].flatten(1, 2)
        pull = (guesses - targets.detach()).square().sum(-1).mean()
        near = nearest(seen[:, :, 0], seen[:, :, -1], 1)
        return nearest(guesses, targets, s.sharpness) + s.pull * pull + s.near * near


def compare(rounds, seconds):
    with tempfile.TemporaryDirectory() as folder:
        jepalab.record("maze", out=f"{folder}/walks.npz", episodes=50, size=32)
        task = EpisodeTask(dict(np.load(f"{folder}/walks.npz")))
    model, _ = train_for(0.01, "fast", task=task)
    block, batch = task.batches(model.recipe, 0, False).block(0), model.recipe.settings.batch
    given = [torch.from_numpy(x[0]).to(DEVICE) for x in (block.frames, block.actions)]

    def training(mode):
        peer = Peer(model).to(DEVICE)
        # AdamW is less work than the recipe's Muon, which favours PyTorch.
        loss, optimiser = in_mode(peer, mode), torch.optim.AdamW(peer.parameters(), fused=True)

        def step():
            optimiser.zero_grad()
            loss(*given).backward()
            optimiser.step()
            return batch

        return step

    works, results = {mode: training(mode) for mode in MODES}, []
    for work in [*works.values()] * 3:
        work()
    for seed in range(rounds):
        clock = train_for(seconds, "fast", seed, task)[1].clock
        results.append(ratios(clock.steps * batch / clock.seconds, works, seconds))
    show("episodes, training", results, *results[0])


if __name__ == "__main__":
    compare(rounds=5, seconds=2)
