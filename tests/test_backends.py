"""MLX against JAX, and the paths that a GPU takes, on the CPU."""

import functools
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from conftest import TINY, needs_mlx, start, train_tiny
from scipy import stats

import jepalab
from jepalab.code import batches
from jepalab.code.synthetic import device
from jepalab.code.synthetic.posterior import posterior
from jepalab.code.synthetic.tasks import MaskTask
from jepalab.code.vocabulary import MASK, digest, lengths
from jepalab.nn import backend as seam, installation
from jepalab.nn.tree import flatten, tree_map
from jepalab.training.finding import find_task


def weights(run, backend="jax"):
    state = jepalab.code.load(run, backend).model.state["weights"]
    return {path: np.asarray(x) for path, x in flatten(state).items()}


def assert_close(found, expected, share):
    for path, x in expected.items():
        assert np.linalg.norm(np.asarray(found[path]) - x) <= share * np.linalg.norm(x), path


@needs_mlx
@pytest.mark.parametrize(
    ("name", "task"), [("fast", "mask"), ("classic", "value"), ("real", "mask")]
)
@pytest.mark.slow
def test_mlx_gives_the_loss_gradients_and_ten_updates_of_jax(name, task, project, monkeypatch):
    monkeypatch.setattr("jepalab.nn.jax_backend.has_bfloat16", lambda: False)
    is_real = name == "real"
    settings = TINY[name] | ({"dropout": 0} if is_real else {})
    task = find_task(task, is_real)([project] * is_real)

    def measure(backend, same=None):
        model, batcher = start(name, task, settings, backend, preset="")
        recipe = model.recipe
        be, module, s, block = model.backend, recipe.module, recipe.settings, batcher.block(0)
        monkeypatch.setattr(be, "compiles", name == "fast", raising=False)  # as on an Apple GPU
        first = {path: np.array(x) for path, x in flatten(model.state["weights"]).items()}
        steps = be.repeat(lambda state, given: module.update(be, s, state, *given))
        state, total = steps(model.state, (block, np.full(batcher.steps, 0.3, np.float32)), 0, 10)
        moves = {path: np.asarray(x) - first[path] for path, x in flatten(state["weights"]).items()}
        same = same or tree_map(np.asarray, state)
        shard = tree_map(lambda x: x[10, 0] if recipe.shards else x[10], block)
        state, shard = be.put((same, shard))
        differentiate = be.value_and_grad(
            lambda w: module.loss(be, s, state | {"weights": w}, shard)
        )
        loss, gradients = be.compile(differentiate)(state["weights"])
        return float(total), float(loss), flatten(gradients), moves, same

    expected = measure("jax")
    found = measure("mlx", expected[-1])
    assert found[:2] == pytest.approx(expected[:2], rel=1e-3)
    assert_close(found[2], expected[2], 1e-3)
    assert_close(found[3], expected[3], 0.02)


@needs_mlx
@pytest.mark.parametrize("order", [("jax", "mlx"), ("mlx", "jax")])
def test_a_run_goes_on_and_scores_alike_in_the_other_backend(order, tmp_path):
    then = train_tiny(tmp_path / "run", backend=order[0])
    now = jepalab.code.evaluate(tmp_path / "run", backend=order[1])
    assert (then["backend"], now["backend"]) == order
    assert now["val_mean_cos"] == pytest.approx(then["val_mean_cos"], abs=1e-3)
    assert jepalab.code.train(out=tmp_path / "run", resume=True, steps=9, backend=order[1])[
        "finished"
    ]


@needs_mlx
def test_mlx_is_the_default_on_apple_silicon_alone(monkeypatch):
    seam.get_backend("mlx")
    for system, machine, name in [
        ("darwin", "arm64", "mlx"),
        ("darwin", "x86_64", "jax"),
        ("linux", "arm64", "jax"),
    ]:
        monkeypatch.setattr(seam.sys, "platform", system)
        monkeypatch.setattr(seam.platform, "machine", lambda machine=machine: machine)
        assert seam.default_backend() == name


@pytest.mark.parametrize("error", [ImportError, RuntimeError])
def test_without_metal_the_default_is_jax(error, monkeypatch):
    def load(name):
        tried.append(name)
        raise error("[metal::load_device] No Metal device available.")

    tried = []
    monkeypatch.setattr(seam, "_create", functools.cache(seam._create.__wrapped__))
    monkeypatch.setattr(seam, "import_module", load)
    monkeypatch.setattr(seam.sys, "platform", "darwin")
    monkeypatch.setattr(seam.platform, "machine", lambda: "arm64")
    assert seam.default_backend() == "jax"
    with pytest.raises(jepalab.InputError, match="No Metal device"):
        seam.get_backend("mlx")
    assert len(tried) == 1


def test_scoring_asks_for_full_float32():
    x = np.ones((4, 4), np.float32)
    assert "HIGHEST" in seam.get_backend("jax").compile(lambda x: x @ x).lower(x).as_text()


def test_batches_drawn_on_the_device_are_like_the_hosts():
    options = MaskTask().stream, 256, 2, 0, 2**15
    theirs, ours = (
        batches.WindowBatches(*options).block(0),
        tree_map(np.asarray, device.DeviceBatches(*options).block(0)),
    )
    assert [(x.shape, x.dtype) for x in ours] == [(x.shape, x.dtype) for x in theirs]
    ours, theirs = (tree_map(lambda x: x.reshape(-1, *x.shape[2:]), one) for one in (ours, theirs))
    for feature in (
        lambda b: lengths(b.context) * 8 + lengths(b.span),
        lambda b: (b.context == MASK).argmax(axis=-1),
        lambda b: b.span[..., 1],
    ):
        table = np.array(
            [np.bincount(feature(one).ravel(), minlength=256) for one in (ours, theirs)]
        )
        assert stats.chi2_contingency(table[:, table.min(axis=0) > 5]).pvalue > 1e-3
    single = lengths(ours.span) == 2
    chances = posterior(ours.context[single][:, 1:])
    assert chances[np.arange(len(chances)), ours.span[single][:, 1]].min() > 0
    named = np.take_along_axis(ours.candidates, ours.answer[..., None], axis=1)
    assert (named == ours.span)[ours.answer >= 0].all() and (ours.answer >= 0).mean() > 0.995
    used = theirs.log_chance < 1e3
    known = dict(zip(digest(theirs.candidates[used]), theirs.log_chance[used], strict=True))
    pairs = zip(digest(ours.candidates).ravel(), ours.log_chance.ravel(), strict=True)
    shared = [(known[span], chance) for span, chance in pairs if chance < 1e3 and span in known]
    assert sum(chance < 0 for _, chance in shared) > 1000  # spans of several tokens
    assert all(expected == chance for expected, chance in shared)


@pytest.mark.slow
def test_the_gpu_path_learns(tmp_path, monkeypatch):
    monkeypatch.setattr(seam.get_backend("jax"), "is_cuda", True)
    monkeypatch.setattr(seam.get_backend("jax"), "bfloat16", True)
    scores = jepalab.code.train(steps=100, out=tmp_path / "run", backend="jax")
    assert jepalab.code.load(scores["run"]).model.recipe.settings.batch == 2048
    assert scores["regret_pct"] < 10


@pytest.mark.parametrize("backend", ["jax", pytest.param("mlx", marks=needs_mlx)])
def test_seeds_trained_at_once_are_the_runs_trained_alone(backend, tmp_path):
    together = train_tiny(tmp_path / "all", seed=3, seeds=2, backend=backend)
    train_tiny(tmp_path / "one", seed=4, backend=backend)
    assert [one["seed"] for one in together["seeds"]] == [3, 4] and together["regret_pct_sd"] > 0
    assert_close(weights(tmp_path / "all/seed-4"), weights(tmp_path / "one"), 1e-3)
    last = [
        jepalab.load(tmp_path / x).curves[0]["loss"] for x in ("all/seed-3", "all/seed-4", "one")
    ]
    assert last[0] != pytest.approx(last[2], rel=1e-4) and last[1] == pytest.approx(
        last[2], rel=1e-4
    )


@pytest.mark.slow
def test_four_devices_give_the_result_of_one(tmp_path):
    for count in (1, 4):
        flags = {
            "XLA_FLAGS": f"--xla_force_host_platform_device_count={count}",
            "JAX_PLATFORMS": "cpu",
        }
        script = f"""import jax, jepalab
jepalab.code.train(steps=10, settings={TINY["fast"] | {"shards": 4}}, backend="jax",
    out={str(tmp_path / str(count))!r},
    watch=lambda _: print(max(len(x.devices()) for x in jax.live_arrays())))"""
        used = subprocess.check_output([sys.executable, "-c", script], env=os.environ | flags)
        assert int(used.split()[-1]) == count
    assert_close(weights(tmp_path / "4"), weights(tmp_path / "1"), 1e-3)


@pytest.mark.parametrize("backend", ["jax", pytest.param("mlx", marks=needs_mlx)])
def test_the_world_model_on_a_backend_is_the_kernels_model(backend):
    rng, encoder = np.random.default_rng(0), jepalab.Encoder(4, 3, passes=4)
    fields, moves, found = rng.normal(size=(71, 16)), rng.normal(size=(70, 2)), []
    for name in (None, backend):
        model = jepalab.WorldModel(encoder, depth=3, backend=name)
        codes, actions = model.encode(fields), model.encode_action(moves)
        model.fit(codes[:-1], codes[1:], actions, epochs=3, batch_size=32)
        found.append([codes, model.history.training, model.predict(codes[:-1], actions)])
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_doctor_names_what_is_missing_and_how_to_get_it(cli, monkeypatch):
    monkeypatch.setattr(installation, "find_spec", lambda name: name != "ray")
    found = json.loads(cli("doctor", "--json").out)
    parts = {part["name"]: part for part in found["parts"]}
    assert parts["jax"]["found"] and found["threads"] >= 1
    assert (
        not parts["ray"]["found"]
        and "install" in parts["ray"]["fix"]
        and "[ray]" in parts["ray"]["fix"]
    )
