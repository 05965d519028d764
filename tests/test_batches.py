import jax
import numpy as np
import pytest

from jepalab.code.batches import WindowBatches
from jepalab.code.synthetic.tasks import MaskTask, ValueTask
from jepalab.code.vocabulary import BOS, digest
from jepalab.data.episodes.task import EpisodeTask
from jepalab.data.items import Reading
from jepalab.data.task import task_on
from jepalab.training.recipe import Recipe, find_recipe


@pytest.mark.parametrize(("task", "batch"), [(MaskTask, 1), (MaskTask, 128), (ValueTask, 64)])
def test_each_answer_points_at_its_span_among_distinct_candidates(task, batch):
    block = WindowBatches(task().stream, batch, None, seed=0).block(3)
    assert (block.context[..., 0] == BOS).all()
    assert (block.answer < 0).mean() < 0.005
    for span, candidates, answer, log_chance in list(zip(*block[1:5], strict=True))[:100]:
        assert (candidates[answer] == span)[answer >= 0].all()
        used = digest(candidates[log_chance <= 0])
        assert len(set(used)) == len(used) >= 96


def test_log_chance_is_how_often_a_span_is_a_candidate():
    batcher = WindowBatches(MaskTask().stream, 64, None, seed=0)
    blocks = [batcher.block(number) for number in range(4)]
    hashes = np.concatenate([digest(block.candidates) for block in blocks])
    log_chance = np.concatenate([block.log_chance for block in blocks])
    for span in digest(np.insert(MaskTask().bank[:80], 0, BOS, axis=1)):
        stated = np.exp(log_chance[hashes == span].mean())
        assert (hashes == span).any(axis=1).mean() == pytest.approx(stated, abs=0.06)


def test_a_block_depends_on_seed_and_number_only():
    def block(seed, number):
        return WindowBatches(MaskTask().stream, 64, 2, seed).block(number).context

    assert block(1, 5).shape[1:] == (2, 32, 26)
    assert np.array_equal(block(1, 5), block(1, 5))
    assert not np.array_equal(block(1, 5), block(1, 6))
    assert not np.array_equal(block(1, 5), block(2, 5))


@pytest.mark.parametrize("kind", ["series", "episodes"])
def test_data_kept_on_the_device_gives_the_batches_of_the_host(kind):
    x = np.random.default_rng(0).normal(5, 2, (40, 33, 2)).astype(np.float32)
    episodes = {"observations": x, "actions": x[:, 1:]}
    task = task_on(x, Reading(kind=kind)) if kind == "series" else EpisodeTask(episodes)
    recipe = Recipe(find_recipe("fast", task.recipes), task.preset(), {"batch": 8})
    host, device = (task.batches(recipe, 1, on_gpu).block(2) for on_gpu in (False, True))
    assert isinstance(device[0], jax.Array) and isinstance(host[0], np.ndarray)
    for found, expected in zip(device, host, strict=True):
        np.testing.assert_array_equal(found, expected)
