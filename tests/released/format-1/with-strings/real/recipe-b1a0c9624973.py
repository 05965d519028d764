"""The default for real code: predict the embedding of a token as this file uses it.

A local name means nothing outside its form. So the target encoder embeds a candidate from its
spelling and from where else it stands, seen from the hole: bound above, unused so far, always an
argument of the same function. The context encoder sees the hole's neighbours and brackets.

There are three such models, each kept from a third of the forms. New code gets their mean. Code
that was trained on is judged by the one that never saw it, and so cannot know its slips by heart.
"""

from dataclasses import dataclass

import numpy as np

from jepalab.code.project.batches import Holes, Problem
from jepalab.nn import layers, losses, optim
from jepalab.nn.backend import Array, Backend, Tree


@dataclass(frozen=True)
class Settings:
    batch: int = 192
    shards: int = 2
    folds: int = 3  # models; a shard's rows are theirs in equal runs
    word_size: int = 12
    use_size: int = 4
    width: int = 96  # of the context encoder
    depth: int = 2
    size: int = 64  # of a target embedding
    target_depth: int = 1
    dropout: float = 0.3  # chance that a word is shown as its kind, as a stranger's name would be
    alone_weight: float = 0.5  # of the loss without the counts
    tau: float = 0.9
    rate: float = 0.004
    embedding_rate: float = 0.03
    memory: float = 0.5  # passes over the data in which decay forgets a weight
    warmup: float = 0.03
    cooldown: float = 0.8


PRESETS = {"real on a GPU": {"shards": 1}}


def _init_model(s: Settings, problem: Problem, rng: np.random.Generator) -> Tree:
    def blocks(width: int, depth: int) -> list[Tree]:
        return [layers.init_gated_block(rng, width, width) for _ in range(depth)]

    words, seen = len(problem.kinds), problem.context_words * s.word_size + problem.context_facts
    context = {
        "embedding": layers.normal(rng, words, s.word_size),
        "in": layers.linear(rng, seen, s.width),
        "blocks": blocks(s.width, s.depth),
    }
    target = {
        "embedding": layers.normal(rng, words, s.size, std=0.3),
        "use_embedding": layers.normal(rng, problem.common_words, s.use_size, std=0.5),
        "uses": layers.linear(rng, problem.use_words * s.use_size, s.size),
        "facts": layers.linear(rng, problem.facts, s.size),
        "blocks": blocks(s.size, s.target_depth),
    }
    predictor = layers.linear(rng, s.width, 2 * s.size + 1, gain=0.1)
    return {"context": context, "target": target, "predictor": predictor}


def init(s: Settings, problem: Problem, rng: np.random.Generator) -> Tree:
    weights = [_init_model(s, problem, rng) for _ in range(s.folds)]
    target = [model["target"] for model in weights]
    # Tied to the amount of data, decay keeps a long run from learning a small project by heart.
    forgetting = np.array(
        1 / max(s.memory * problem.holes * max(s.folds - 1, 1) / s.batch, 20), np.float32
    )
    state = {"weights": weights, "target": target, "moments": optim.init_adamw(weights)}
    return state | {"kinds": problem.kinds, "forgetting": forgetting}


def encode(be: Backend, target: Tree, holes: Holes) -> Array:
    """Each candidate's embedding: [n, candidates, size]."""
    xp, rows = be.xp, holes.words.size
    uses = target["use_embedding"][holes.uses.astype(xp.int32)].reshape(rows, -1)
    facts = holes.facts.reshape(rows, -1).astype(xp.float32) / 16
    x = target["embedding"][holes.words.reshape(rows)] + uses @ target["uses"]
    x = x + facts @ target["facts"]
    for block in target["blocks"]:
        x = layers.gated_block(be, block, x)
    return x.reshape(*holes.words.shape, -1)


def _predict(be: Backend, s: Settings, weights: Tree, holes: Holes) -> tuple[Array, Array]:
    xp, context = be.xp, weights["context"]
    words = context["embedding"][holes.context].reshape(len(holes.context), -1)
    x = xp.concatenate([words, holes.context_facts.astype(xp.float32) / 16], axis=1) @ context["in"]
    for block in context["blocks"]:
        x = layers.gated_block(be, block, x)
    return x, be.rms_norm(x) @ weights["predictor"]


def _logits(s: Settings, output: Array, targets: Array, holes: Holes) -> tuple[Array, Array]:
    """The second prediction is what the counts miss, and the last output how far to trust them."""
    alone, rest = ((output[:, None, at : at + s.size] * targets).sum(axis=-1) for at in (0, s.size))
    alone = alone + holes.unused
    return alone, alone + rest + (0.5 + output[:, -1:]) * holes.log_chance


def predict(be: Backend, s: Settings, state: Tree, holes: Holes) -> tuple[Array, Array]:
    found = [_predict(be, s, model, holes) for model in state["weights"]]
    embeddings, predictions = [x for x, _ in found], [output[:, : s.size] for _, output in found]
    return be.xp.concatenate(embeddings, axis=-1), be.xp.concatenate(predictions, axis=-1)


def embed(be: Backend, s: Settings, state: Tree, holes: Holes) -> Array:
    return be.xp.concatenate([encode(be, target, holes) for target in state["target"]], axis=-1)


def rank(be: Backend, s: Settings, state: Tree, holes: Holes) -> tuple[Array, Array]:
    """Each candidate's logit by the JEPA alone, and with the counts."""
    alone = mixed = 0
    for fold, (model, target) in enumerate(zip(state["weights"], state["target"], strict=True)):
        logits = _logits(s, _predict(be, s, model, holes)[1], encode(be, target, holes), holes)
        say = ((holes.form < 0) / s.folds + (holes.form >= 0) * (holes.form % s.folds == fold))[
            :, None
        ]
        alone, mixed = alone + say * logits[0], mixed + say * logits[1]
    return alone, mixed


def _loss(be: Backend, s: Settings, model: Tree, target: Tree, holes: Holes) -> Array:
    def info_nce(output: Array, targets: Array) -> Array:
        logits = _logits(s, output, targets, holes)
        alone, mixed = (losses.cross_entropy(be, x, holes.answer) for x in logits)
        return s.alone_weight * alone + mixed

    # As in `fast`: the prediction chases the trailing target, and the live encoder the prediction.
    output = _predict(be, s, model, holes)[1]
    forward = info_nce(output, be.stop_gradient(encode(be, target, holes)))
    return (forward + info_nce(be.stop_gradient(output), encode(be, model["target"], holes))) / 2


def loss(be: Backend, s: Settings, state: Tree, holes: Holes) -> Array:
    xp, (n, split) = be.xp, holes.context.shape
    words = xp.concatenate([holes.context, holes.words], axis=1).astype(xp.int32)
    chance = s.dropout * xp.where(xp.arange(words.shape[1]) < split, 1, 0.5)
    words = xp.where(be.uniform(holes.key, words.shape) < chance, state["kinds"][words], words)
    holes = holes._replace(context=words[:, :split], words=words[:, split:])
    parts = (holes.rows(slice(at, at + n // s.folds)) for at in range(0, n, n // s.folds))
    models = zip(state["weights"], state["target"], parts, strict=True)
    return sum(_loss(be, s, *one) for one in models) / s.folds


def update(
    be: Backend, s: Settings, state: Tree, holes: Holes, progress: Array
) -> tuple[Tree, Array]:
    value, gradients = be.mean_value_and_grad(
        lambda weights, shard: loss(be, s, {**state, "weights": weights}, shard)
    )(state["weights"], holes)
    scale = optim.trapezoid(be, progress, s.warmup, s.cooldown)

    def rates(path: str) -> tuple[Array, Array]:
        rate = s.embedding_rate if "embedding" in path else s.rate
        return scale * rate, state["forgetting"] / max(rate, 1e-9)

    weights, moments = optim.adamw(
        be, state["weights"], gradients, state["moments"], rates, betas=(0.9, 0.99)
    )
    target = optim.ema(state["target"], [model["target"] for model in weights], s.tau)
    return {**state, "weights": weights, "target": target, "moments": moments}, value
