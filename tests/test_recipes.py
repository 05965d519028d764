import jax
import numpy as np
import pytest
from conftest import TINY, start, train_tiny

from jepalab.code.synthetic import sampling
from jepalab.code.synthetic.tasks import MaskTask
from jepalab.code.vocabulary import BOS, fit_width, lengths
from jepalab.nn import packing
from jepalab.nn.tree import flatten, tree_map

both = pytest.mark.parametrize("name", ["fast", "classic"])


def untrained(name, settings):
    return start(name, MaskTask(), settings)


def shaken(name):
    """A tiny model with no weight at zero, so that every path matters."""
    model, batcher = untrained(name, TINY[name])
    rng = np.random.default_rng(0)
    for part in ("weights", "target"):
        moved = tree_map(lambda x: rng.normal(x, 0.1).astype(np.float32), model.state[part])
        model.state[part] = model.backend.put(moved)
    return model, tree_map(lambda x: x[0], batcher.block(0))


def test_classic_has_the_published_size():
    model, _ = untrained("classic", {})
    assert model.num_params == 6_316_032
    assert sum(x.size for x in flatten(model.state["target"]).values()) == 3_170_304


@both
def test_padding_and_batch_mates_never_change_an_embedding(name):
    model, _ = shaken(name)
    module, arguments = model.recipe.module, (model.backend, model.recipe.settings, model.state)
    pairs = sampling.mask_pairs(np.random.default_rng(0), 300)
    wrapped = MaskTask().wrap(model)
    together = *wrapped.predict(pairs.context), wrapped.embed(pairs.span)
    for index in range(2):
        one = pairs[index : index + 1]
        for padding in (0, 9):
            context, span = (
                np.insert(fit_width(x, lengths(x)[0] + padding), 0, BOS, axis=1)
                for x in (one.context, one.span)
            )
            embedding, prediction = jax.jit(lambda x: module.predict(*arguments, x))(context)
            target = jax.jit(lambda x: module.embed(*arguments, x))(span)
            alone = embedding, *(x / np.linalg.norm(x) for x in (prediction, target))
            for found, expected in zip(alone, together, strict=True):
                np.testing.assert_allclose(found[0], expected[index], atol=2e-5)


@both
def test_the_target_encoder_gets_no_gradient_and_moves_only_by_averaging(name):
    model, batch = shaken(name)
    module, be, s = model.recipe.module, model.backend, model.recipe.settings
    shard = tree_map(lambda x: x[0], batch) if model.recipe.shards else batch
    state = {part: model.state[part] for part in ("weights", "target")}
    gradients = jax.jit(jax.grad(lambda *x: module.loss(be, s, *x)))(state, shard)
    assert not any(np.asarray(g).any() for g in flatten(gradients["target"]).values())
    assert all(np.asarray(g).any() for g in flatten(gradients["weights"]).values())

    after, _ = jax.jit(lambda *x: module.update(be, s, *x))(model.state, batch, 0.5)
    after, before = tree_map(np.asarray, (after, model.state))
    live, old = flatten(after["weights"]["encoder"]), flatten(before["target"])
    for path, new in flatten(after["target"]).items():
        np.testing.assert_allclose(new, s.tau * old[path] + (1 - s.tau) * live[path], atol=1e-6)


@pytest.mark.parametrize(("room", "fits"), [(0.9, True), (0.4, False)])
def test_packing_changes_neither_the_loss_nor_the_gradients(room, fits):
    settings = TINY["classic"] | {"depth": 2, "context_room": room, "span_room": room}
    model, batcher = untrained("classic", settings)
    module, be, s, state = model.recipe.module, model.backend, model.recipe.settings, model.state
    batch = tree_map(lambda x: x[0], batcher.block(0))
    batch.context[5], batch.span[7] = batch.context[2], batch.span[3]
    assert jax.jit(lambda x: packing.packed(be, x, 4, room).fits)(batch.context) == fits
    found = jax.jit(lambda x: module.loss_and_gradients(be, s, state, x))(batch)
    plain = be.value_and_grad(lambda w: module.loss(be, s, state | {"weights": w}, batch))
    for path, expected in flatten(jax.jit(plain)(state["weights"])).items():
        np.testing.assert_allclose(flatten(found)[path], expected, rtol=1e-3, atol=1e-5)


def test_fast_comes_near_the_ceiling(trained):
    assert trained["regret_pct"] < 2
    assert trained["untrained_class_acc_pct"] < 10 < trained["frequent_class_acc_pct"] < 25
    assert trained["val_span_acc_pct"] > 40
    assert trained["probe_acc_pct"] > trained["untrained_probe_acc_pct"]
    assert not trained["collapsed"]


@pytest.mark.parametrize(("name", "task"), [("fast", "value"), ("classic", "mask")])
@pytest.mark.slow
def test_the_other_task_and_the_other_recipe_learn_too(name, task, tmp_path):
    scores = train_tiny(tmp_path / "run", name, task=task, steps=3000)
    assert scores["val_class_acc_pct"] > max(6, 3 * scores["untrained_class_acc_pct"])
