"""Items a second of `fast` on images and series, beside PyTorch: `python benchmarks/data_speed.py`.

Contestants take turns. Both draw their views in each step. jepalab's clock also has the drawing and
standardising of batches; PyTorch is handed ready tensors. It needs torch.
"""

import argparse

import numpy as np
import torch
from measure import rate, show, train_for
from torch import nn
from torch.nn import functional as F
from torch_peer import DEVICE, MODES, in_mode, ratios

from jepalab.data import splits
from jepalab.data.items import Reading
from jepalab.data.task import task_on

SHAPES = {"images": (32, 32, 3), "series": (256, 1)}
EMBEDDED, CHUNK = (2**15, 2**12) if DEVICE == "cuda" else (2**12, 2**7)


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
        n, u = len(x), torch.rand(8, len(x), 1, 1, device=DEVICE)
        if not self.is_image:
            rows = int(x.shape[2] * self.s.crop)
            along = torch.linspace(0, 1, rows, device=DEVICE)
            span = rows * (0.9 + 0.2 * u[0])
            at = (u[1] * (x.shape[2] - 2 - span) + span * along).expand(n, x.shape[1], rows)
            y = torch.lerp(x.gather(2, at.long()), x.gather(2, at.long() + 1), at.frac())
            mean, kept = y.mean(2, keepdim=True), (along - u[2]).abs() > u[3] / 4
            return (
                mean
                + (y - mean) * kept * (0.5 + u[4])
                + x.std(2, keepdim=True) * (u[5] + u[6] * along)
            )
        side, steps = 0.4 + 0.4 * u[0], torch.linspace(-1, 1, x.shape[2] // 2, device=DEVICE)
        across = side * steps * (u[1] - 0.5).sign() + (1 - side) * (2 * u[2] - 1)
        down = side * steps[:, None] + (1 - side) * (2 * u[3] - 1)
        grid = torch.stack(torch.broadcast_tensors(across, down), -1)
        y, u = F.grid_sample(x, grid, align_corners=False), u[..., None]
        grey = y.mean(1, keepdim=True)
        y = grey + (u[4] > 0.2) * (
            (y - grey) * (0.5 + u[5]) + 0.3 * torch.randn(n, 3, 1, 1, device=DEVICE)
        )
        return (y * (0.5 + u[6]) + u[7]).contiguous(memory_format=torch.channels_last)

    def forward(self, x):
        pooled = self.maps(self.views(x))[-1].flatten(2).mean(2)
        hidden = F.batch_norm(self.hidden(pooled), None, None, training=True).relu()
        z = F.batch_norm(self.out(hidden), None, None, training=True).float()
        z = z.view(self.s.shards, -1, self.s.views, z.shape[1]).transpose(1, 2)
        guesses, z = F.normalize(self.predictor(z), dim=3), F.normalize(z, dim=3)
        logits = self.s.sharpness * guesses @ F.normalize(z.sum(1, keepdim=True) - z, dim=3).mT
        return -logits.log_softmax(3).diagonal(dim1=2, dim2=3).mean()


def contestant(model, x, mode):
    """A step of training and one of embedding, each of which gives its number of items."""
    peer = Peer(model).to(DEVICE)
    peer = peer.to(memory_format=torch.channels_last) if peer.is_image else peer
    # AdamW is less work than the recipe's Muon, which favours PyTorch.
    optimiser = torch.optim.AdamW(peer.parameters(), fused=True)
    loss, embed = in_mode(peer, mode), in_mode(peer.embed, mode)
    batch = x[: model.recipe.settings.batch].to(DEVICE)

    def step():
        optimiser.zero_grad()
        loss(batch).backward()
        optimiser.step()
        return len(batch)

    @torch.no_grad()
    def embed_some():
        return len(embed(x[:CHUNK].to(DEVICE)).cpu())

    return step, embed_some


def compare(kind, rounds, seconds):
    data = np.random.default_rng(0).integers(256, size=(EMBEDDED, *SHAPES[kind]), dtype=np.uint8)
    data = data if kind == "images" else data.astype(np.float32)
    task = task_on(data, Reading(kind=kind))
    task.parts = {"training": splits.whole(task.items)}
    model, _ = train_for(0.01, "fast", task=task)
    x, steps, embeds = torch.from_numpy(model.problem.standardised(data)).movedim(-1, 1), {}, {}
    for mode in MODES:
        steps[mode], embeds[mode] = contestant(model, x, mode)
    for work in [lambda: model.embed(data), *steps.values(), *embeds.values()] * 3:
        work()
    training, embedding, batch = [], [], model.recipe.settings.batch
    for seed in range(rounds):
        clock = train_for(seconds, "fast", seed, task)[1].clock
        training.append(ratios(clock.steps * batch / clock.seconds, steps, seconds))
        ours = rate(lambda: len(model.embed(data)), seconds / 2)
        embedding.append(ratios(ours, embeds, seconds / 2))
    for title, results in (("training", training), ("embedding", embedding)):
        show(f"{task.form}, {title}", results, *results[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2)
    options = parser.parse_args()
    for one in SHAPES:
        compare(one, options.rounds, options.seconds)
