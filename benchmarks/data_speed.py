"""Items a second of `fast` on images and series, beside PyTorch: `python benchmarks/data_speed.py`.

Contestants take turns. Both draw their views in each step. jepalab's clock also has the drawing and
standardising of batches; PyTorch is handed ready tensors. It needs torch.
"""

import argparse
import time
from contextlib import nullcontext
from itertools import product

import numpy as np
import torch
from measure import show
from torch import nn
from torch.nn import functional as F

from jepalab.data import splits
from jepalab.data.items import Reading
from jepalab.data.task import task_on
from jepalab.nn.backend import get_backend
from jepalab.training.learner import Learner
from jepalab.training.loop import Clock
from jepalab.training.recipe import Recipe, find_recipe

EMBEDDED, CHUNK = 4096, 128


class Peer(nn.Module):
    """The same layers, views and loss. It leaves out the embedding's outline and spectrum."""

    def __init__(self, model):
        super().__init__()
        self.s, weights = model.recipe.settings, model.state["weights"]
        self.is_image = len(model.problem.shape) == 3
        conv, self.layers = nn.Conv2d if self.is_image else nn.Conv1d, nn.ModuleList()
        for depth, layer in enumerate(weights["encoder"]):
            side, *_, inputs, outputs = layer["kernel"].shape
            stride = 2 if self.is_image and not depth else 1
            self.layers.append(conv(inputs, outputs, side, stride, (side - 1) // 2))
        self.hidden, self.out = (nn.Linear(*x.shape, bias=False) for x in weights["projector"])
        self.predictor = nn.Linear(self.s.target_size, self.s.target_size, bias=False)

    def maps(self, x):
        if not self.is_image:
            shapes = torch.cat([x, F.pad(x.diff(), (1, 0))], 1)
            x = torch.cat([x, F.layer_norm(shapes, shapes.shape[2:])], 1)
        found = []
        for depth, layer in enumerate(self.layers):
            x = layer(x).relu()
            if self.is_image and depth == 1:
                x = F.avg_pool2d(x, 2)
            if not self.is_image and depth < len(self.layers) - 1:
                x = F.avg_pool1d(x, 2)
            found.append(x)
        return found

    def embed(self, x):
        maps = self.maps(x)
        if self.is_image:
            pooled = [
                F.adaptive_avg_pool2d(one, n).flatten(1)
                for one, n in zip(maps[1:], (4, 2, 1), strict=True)
            ]
        else:
            pooled = [one.mean(2) for one in maps] + [one.std(2) for one in maps[:-1]]
        return torch.cat(pooled, 1).sqrt()

    def views(self, x):
        x = x.repeat_interleave(self.s.views, 0)
        n, u = len(x), torch.rand(8, len(x), 1, 1)
        if not self.is_image:
            rows = int(x.shape[2] * self.s.crop)
            along = torch.linspace(0, 1, rows)
            span = rows * (0.9 + 0.2 * u[0])
            at = (u[1] * (x.shape[2] - 2 - span) + span * along).expand(n, x.shape[1], rows)
            y = torch.lerp(x.gather(2, at.long()), x.gather(2, at.long() + 1), at.frac())
            mean, kept = y.mean(2, keepdim=True), (along - u[2]).abs() > u[3] / 4
            return (
                mean
                + (y - mean) * kept * (0.5 + u[4])
                + x.std(2, keepdim=True) * (u[5] + u[6] * along)
            )
        side, steps = 0.4 + 0.4 * u[0], torch.linspace(-1, 1, x.shape[2] // 2)
        across = side * steps * (u[1] - 0.5).sign() + (1 - side) * (2 * u[2] - 1)
        down = side * steps[:, None] + (1 - side) * (2 * u[3] - 1)
        grid = torch.stack(torch.broadcast_tensors(across, down), -1)
        y, u = F.grid_sample(x, grid, align_corners=False), u[..., None]
        grey = y.mean(1, keepdim=True)
        y = grey + (u[4] > 0.2) * ((y - grey) * (0.5 + u[5]) + 0.3 * torch.randn(n, 3, 1, 1))
        return (y * (0.5 + u[6]) + u[7]).contiguous(memory_format=torch.channels_last)

    def forward(self, x):
        pooled = self.maps(self.views(x))[-1].flatten(2).mean(2)
        hidden = F.batch_norm(self.hidden(pooled), None, None, training=True).relu()
        z = F.batch_norm(self.out(hidden), None, None, training=True).float()
        z = z.view(self.s.shards, -1, self.s.views, z.shape[1]).transpose(1, 2)
        guesses, z = F.normalize(self.predictor(z), dim=3), F.normalize(z, dim=3)
        logits = self.s.sharpness * guesses @ F.normalize(z.sum(1, keepdim=True) - z, dim=3).mT
        return -logits.log_softmax(3).diagonal(dim1=2, dim2=3).mean()


def contestants(model, x):
    """For each way to run PyTorch, a step of training and one of embedding, with their sizes."""
    for compiled, rounded in product((False, True), repeat=2):
        peer = Peer(model)
        peer = peer.to(memory_format=torch.channels_last) if peer.is_image else peer
        # AdamW is less work than the recipe's Muon, which favours PyTorch.
        optimiser = torch.optim.AdamW(peer.parameters(), fused=True)
        loss, embed = (
            torch.compile(f, dynamic=False) if compiled else f for f in (peer, peer.embed)
        )
        precision = (lambda: torch.autocast("cpu")) if rounded else nullcontext

        def step(loss=loss, optimiser=optimiser, precision=precision):
            with precision():
                value = loss(x[: model.recipe.settings.batch])
            optimiser.zero_grad()
            value.backward()
            optimiser.step()
            return model.recipe.settings.batch

        def embed_some(embed=embed, precision=precision):
            with torch.no_grad(), precision():
                return len(embed(x[:CHUNK]))

        yield ("compiled" if compiled else "eager") + " bfloat16" * rounded, step, embed_some


def rate(work, seconds):
    began, items = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < seconds:
        items += work()
    return items / elapsed


def compare(data, rounds, seconds):
    task = task_on(data, Reading())
    task.parts = {"training": splits.whole(task.items)}
    recipe = Recipe(find_recipe("fast", task.recipes), task.preset(), {})
    model = task.model(recipe, get_backend("jax"), 0)
    peers = list(
        contestants(model, torch.from_numpy(model.problem.standardised(data)).movedim(-1, 1))
    )
    for work in [lambda: model.embed(data), *(x for _, *both in peers for x in both)] * 3:
        work()
    training, embedding = [], []
    for seed in range(rounds):
        learner = Learner(
            [task.model(recipe, model.backend, seed)],
            [task.batches(recipe, seed, False)],
            clock := Clock(seconds, None),
        )
        list(learner)
        training.append({"jepalab": clock.steps * recipe.settings.batch / clock.seconds})
        training[-1] |= {name: rate(step, seconds) for name, step, _ in peers}
        embedding.append({"jepalab": rate(lambda: len(model.embed(data)), seconds / 2)})
        embedding[-1] |= {name: rate(embed, seconds / 2) for name, _, embed in peers}
    for title, results in (("training", training), ("embedding", embedding)):
        for one in results:
            one["ratio to float32"] = one["jepalab"] / max(one["eager"], one["compiled"])
            one["ratio to the fastest"] = one["jepalab"] / max(one[name] for name, _, _ in peers)
        show(f"{task.form}, {title}", results, *results[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    compare(
        rng.integers(256, size=(EMBEDDED, 32, 32, 3), dtype=np.uint8),
        options.rounds,
        options.seconds,
    )
    compare(rng.standard_normal((EMBEDDED, 256, 1), np.float32), options.rounds, options.seconds)
