"""Both code recipes in ordinary PyTorch, with the same sizes, losses and optimiser settings."""

import copy
from itertools import product

import torch
import torch.nn.functional as F
from measure import rate
from torch import nn

from jepalab.code.vocabulary import MASK, PAD
from jepalab.machine import has_bfloat16

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Whether to compile, and whether to multiply in bfloat16.
MODES = {
    ("compiled" if compiled else "eager") + " bfloat16" * rounded: (compiled, rounded)
    for compiled, rounded in product((False, True), repeat=2)
    if DEVICE == "cuda" or has_bfloat16() or not rounded  # emulated, it is many times slower
}
torch.set_float32_matmul_precision("high" if DEVICE == "cuda" else "highest")


def in_mode(function, mode):
    """On a GPU, compiling includes CUDA graphs, which save most of the time of launches."""
    compiled, rounded = MODES[mode]
    if compiled:
        graphs = "reduce-overhead" if DEVICE == "cuda" else None
        function = torch.compile(function, dynamic=False, mode=graphs)
    return torch.autocast(DEVICE, torch.bfloat16, rounded)(function)


def ratios(ours, works, seconds):
    """Our rate beside that of the work in each mode."""
    wait = getattr(torch, DEVICE).synchronize
    theirs = {mode: rate(work, seconds, wait) for mode, work in works.items()}
    return {
        "jepalab": ours,
        **theirs,
        "ratio to float32": ours / max(theirs["eager"], theirs["compiled"]),
        "ratio to the fastest": ours / max(theirs.values()),
    }


def linear(inputs, outputs):
    return nn.Linear(inputs, outputs, bias=False)


def norm(x):
    return F.rms_norm(x, x.shape[-1:], eps=1e-5)


class GatedBlock(nn.Module):
    def __init__(self, s):
        super().__init__()
        self.gate, self.up = linear(s.width, s.hidden), linear(s.width, s.hidden)
        self.down = linear(s.hidden, s.width)

    def forward(self, x):
        normed = norm(x)
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed))


class SlotEncoder(nn.Module):
    def __init__(self, s, problem):
        super().__init__()
        self.embedding = nn.Embedding(problem.vocabulary, s.token_size, padding_idx=PAD)
        self.slots = linear(problem.width * s.token_size, s.width)
        self.blocks = nn.Sequential(*(GatedBlock(s) for _ in range(s.encoder_depth)))

    def forward(self, tokens):
        x = self.embedding(tokens).flatten(1)
        return self.blocks(F.linear(x, self.slots.weight[:, : x.shape[1]]))


class Fast(nn.Module):
    betas = (0.9, 0.99)

    def __init__(self, s, problem):
        super().__init__()
        self.s, self.encoder = s, SlotEncoder(s, problem)
        self.blocks = nn.Sequential(*(GatedBlock(s) for _ in range(s.predictor_depth)))
        self.out = linear(s.width, s.width)
        self.target = copy.deepcopy(self.encoder).requires_grad_(False)

    def forward(self, batch):
        def info_nce(queries, keys):
            logits = self.s.sharpness * F.normalize(queries) @ F.normalize(keys).T
            logits = logits - batch.log_chance
            total = F.cross_entropy(logits, batch.answer, ignore_index=-1, reduction="sum")
            return total / len(queries)

        slots = batch.context.shape[1]
        hole = (batch.context == MASK).int().argmax(1, keepdim=True)
        turned = batch.context.gather(1, (hole + torch.arange(slots, device=DEVICE)) % slots)
        prediction = self.out(norm(self.blocks(self.encoder(turned))))
        forward = info_nce(prediction, self.target(batch.candidates))
        return (forward + info_nce(prediction.detach(), self.encoder(batch.candidates))) / 2


class TransformerBlock(nn.Module):
    def __init__(self, s, time):
        super().__init__()
        self.heads, size = s.heads, s.width // s.heads
        self.query, self.key, self.value, self.out = (linear(s.width, s.width) for _ in range(4))
        self.up, self.down = linear(s.width, s.hidden), linear(s.hidden, s.width)
        angle = torch.outer(torch.arange(time), 10_000 ** -(torch.arange(0, size, 2) / size))
        self.cos, self.sin = angle.cos().to(DEVICE), angle.sin().to(DEVICE)

    def rope(self, x):
        cos, sin = self.cos[: x.shape[2]], self.sin[: x.shape[2]]
        even, odd = x[..., 0::2], x[..., 1::2]
        return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2)

    def forward(self, x, visible):
        normed = norm(x)
        q, k, v = (
            layer(normed).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        q, k = norm(self.rope(q)), norm(self.rope(k))
        mixed = F.scaled_dot_product_attention(q, k, v, attn_mask=visible[:, None, None])
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.relu(self.up(norm(x))) ** 2)


class PooledEncoder(nn.Module):
    def __init__(self, s, problem):
        super().__init__()
        self.embedding = nn.Embedding(problem.vocabulary, s.width)
        self.blocks = nn.ModuleList(TransformerBlock(s, problem.width) for _ in range(s.depth))

    def forward(self, tokens):
        visible, x = tokens != PAD, norm(self.embedding(tokens))
        for block in self.blocks:
            x = block(x, visible)
        mean = (x * visible[..., None]).sum(1) / visible.sum(1, keepdim=True)
        return F.layer_norm(mean, mean.shape[-1:])


class Classic(nn.Module):
    betas = (0.9, 0.999)

    def __init__(self, s, problem):
        super().__init__()
        self.s, self.encoder = s, PooledEncoder(s, problem)
        self.predictor, self.reverse = (
            nn.Sequential(
                linear(s.width, s.hidden),
                nn.ReLU(),
                linear(s.hidden, s.hidden),
                nn.ReLU(),
                linear(s.hidden, s.width),
            )
            for _ in range(2)
        )
        self.target = copy.deepcopy(self.encoder).requires_grad_(False)

    def forward(self, batch):
        s, context, target = self.s, self.encoder(batch.context), self.target(batch.span)
        prediction = self.predictor(context)
        deviations = [(x.var(0, correction=0) + 1e-4).sqrt() for x in (prediction, context)]
        centred = context - context.mean(0)  # `torch.cov` would wait for a GPU
        covariance = centred.T @ centred / (len(context) - 1)
        covariance = covariance * (1 - torch.eye(s.width, device=DEVICE))
        return (
            (1 - F.cosine_similarity(prediction, target).mean())
            + s.variance_weight * sum(F.relu(s.gamma - x).mean() for x in deviations)
            + s.covariance_weight * covariance.square().sum() / s.width
            + s.reverse_weight * (1 - F.cosine_similarity(self.reverse(target), context).mean())
        )


def trainer(model, mode="eager"):
    """A function that makes one training step on a batch of tensors and returns the loss."""
    s, table = model.s, model.encoder.embedding.weight
    matrices = [p for p in model.parameters() if p.requires_grad and p is not table]
    groups = [
        {"params": [table], "lr": s.embedding_rate, "weight_decay": 0},
        {"params": matrices, "lr": s.rate, "weight_decay": s.decay},
    ]
    optimiser = torch.optim.AdamW(groups, betas=model.betas, fused=True)
    average = torch.optim.swa_utils.get_ema_multi_avg_fn(s.tau)
    target, live = list(model.target.parameters()), list(model.encoder.parameters())
    forward = in_mode(model, mode)

    def step(batch):
        optimiser.zero_grad()
        loss = forward(batch)
        loss.backward()
        optimiser.step()
        average(target, live, None)
        return loss

    return step
