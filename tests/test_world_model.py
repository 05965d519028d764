"""Encoder, WorldModel and Decoder as NumPy users meet them."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
from conftest import amend
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from jepalab import LCN, Decoder, Encoder, InputError, WorldModel, runs
from jepalab.cube.experiments.songs import songs
from jepalab.cube.world import stripes
from jepalab.measures import mse

ROOT = Path(__file__).parent.parent
SMALL = Encoder(dim=5, k=4)


def place(points):
    return SMALL.encode(stripes(points, 32))


@pytest.fixture(scope="module")
def plane():
    """A model of a point in a square that an action moves by up to 0.25 along each axis."""
    rng, model = np.random.default_rng(0), WorldModel(SMALL, depth=8, action_scale=1)
    here, move = rng.uniform(-1, 1, (2, 8000, 2))
    return model.fit(place(here), place(here + move / 4), model.encode_action(move), epochs=30)


def test_the_weights_are_drawn_as_specified():
    inputs, recurrent, start = Encoder().reservoir
    assert (inputs.shape, recurrent.shape, start.shape) == ((256, 8), (256, 8, 8), (8, 256))
    assert np.abs(inputs).max() == pytest.approx(0.8 / 8**0.5, rel=0.01)
    assert np.abs(recurrent).max() * 8 == pytest.approx(1.33, abs=0.08)
    assert (start.min(), start.max()) == pytest.approx((-0.5, 0.5), abs=0.01)
    assert LCN(7, 21).weights.std() == pytest.approx(35**-0.5, rel=0.01)


def test_codes_follow_from_seed_and_settings_and_faces_nest():
    x = songs(np.random.default_rng(0), 6, 256)
    codes = Encoder().encode(x)
    assert np.array_equal(Encoder(k=5).encode(x), codes[:, :32])
    assert not np.allclose(Encoder(seed=1).encode(x), codes, atol=0.1)
    assert np.array_equal(Encoder().encode(x.reshape(2, 3, 256)), codes.reshape(2, 3, 128))
    assert np.array_equal(Encoder().encode(np.asfortranarray(x, float)), codes)
    assert np.array_equal(Encoder().encode(x[0].tolist()), codes[0])
    assert Encoder().encode(x[:0]).shape == (0, 128)


def test_a_changed_setting_takes_effect():
    encoder, x = Encoder(5, 4), np.ones(32)
    encoder.encode(x)
    encoder.leak = 0.5
    assert np.array_equal(encoder.encode(x), Encoder(5, 4, leak=0.5).encode(x))


def test_the_encoder_is_a_scikit_learn_step():
    x = songs(np.random.default_rng(0), 400, 64)
    pipeline = make_pipeline(Encoder(6, 5), Ridge(1e-3))
    search = GridSearchCV(pipeline, {"encoder__k": [1, 5]}, cv=2).fit(x[:300], x[:300, 5])
    assert search.best_params_ == {"encoder__k": 5}
    assert pickle.loads(pickle.dumps(search)).score(x[300:], x[300:, 5]) > 0.8
    assert make_pipeline(clone(Encoder(6, 3))).fit(x).transform(x).shape == (400, 8)


def test_actions_are_learned_and_swapping_them_hurts(plane):
    here, move = np.random.default_rng(1).uniform(-1, 1, (2, 500, 2))
    now, then, moves = place(here), place(here + move / 4), plane.encode_action(move)
    error = mse(plane.predict(now, moves), then)
    assert 5 * error < mse(now, then) < mse(plane.predict(now, moves[::-1]), then)


def test_a_rollout_feeds_predictions_back(plane):
    now, moves = place([[0, 0], [0.5, 0]]), plane.encode_action(np.ones((2, 3, 2)))
    path = plane.rollout(now, moves)
    assert np.array_equal(path[:, 0], plane.predict(now, moves[:, 0]))
    assert np.array_equal(path[:, 2], plane.predict(path[:, 1], moves[:, 2]))
    assert np.array_equal(plane.rollout(now[1], moves[1]), path[1])


def test_plans_reach_their_goals_in_the_real_system(plane):
    here, there = np.random.default_rng(2).uniform(-0.4, 0.4, (2, 6, 2))
    found = plane.plan(place(here), place(there), [-1, -1], [1, 1], horizon=4)
    assert np.abs(found.actions).max() <= 1
    assert np.abs(here + found.actions.sum(axis=1) / 4 - there).max() < 0.15
    end = plane.rollout(place(here), plane.encode_action(found.actions))[:, -1]
    np.testing.assert_allclose(found.cost, ((end - place(there)) ** 2).mean(axis=1), rtol=1e-4)
    alone = plane.plan(place(here[3]), place(there[3]), [-1, -1], [1, 1], horizon=4)
    assert np.array_equal(alone.actions, found.actions[3])


def test_the_best_validation_epoch_is_kept_and_a_seed_repeats():
    x, y, other = np.random.default_rng(0).uniform(-0.5, 0.5, (3, 40, 16))
    a, b = (WorldModel(SMALL).fit(x, y, epochs=60, validation=(x, y + other)) for _ in range(2))
    assert np.array_equal(a.net.weights, b.net.weights)
    a.fit(x, other, epochs=60, validation=(x, y))
    assert mse(a.predict(x), y) == pytest.approx(min(a.history.validation))
    assert a.history.validation[-1] > 2 * min(a.history.validation)
    assert a.rollout(x, steps=3).shape == (40, 3, 16)


def test_a_saved_model_predicts_the_same_and_is_not_overwritten(plane, tmp_path):
    plane.save(tmp_path / "model")
    amend(tmp_path / "model", encoder=SMALL.settings() | {"seed": 99})  # weights are stored
    again, x, move = WorldModel.load(tmp_path / "model"), np.linspace(-1, 1, 32), [0.3, -1]
    assert np.array_equal(
        *(model.predict(model.encode(x), model.encode_action(move)) for model in (plane, again))
    )
    with pytest.raises(InputError, match="already holds a run"):
        plane.save(tmp_path / "model")
    with pytest.raises(InputError, match="not a decoder run"):
        Decoder.load(tmp_path / "model")


def test_a_decoder_gives_fields_back_and_can_be_saved(tmp_path):
    fields = stripes(np.random.default_rng(0).uniform(-2, 2, (2200, 4)), 32)
    codes = SMALL.encode(fields)
    decoder = Decoder(SMALL).fit(codes[200:], fields[200:], epochs=20)
    assert decoder.scale == np.abs(codes[200:]).max()
    assert mse(decoder.decode(codes[:200]), fields[:200]) < 0.05 * mse(0, fields)
    decoder.save(tmp_path / "decoder")
    assert np.array_equal(Decoder.load(tmp_path / "decoder").decode(codes), decoder.decode(codes))


def test_models_in_released_formats_open_and_predict_as_they_did():
    folder = ROOT / "tests" / "released" / "format-1"
    model, decoder = WorldModel.load(folder / "world-model"), Decoder.load(folder / "decoder")
    code = model.predict(model.encode(np.linspace(-1, 1, 16)), model.encode_action([0.5]))
    then = runs.read_record(folder / "decoder")["expected"]
    np.testing.assert_allclose(decoder.decode(code), then, atol=1e-4)


CODES = np.zeros((3, 16))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda _: Encoder(dim=6, k=6), "k must be less than dim"),
        (lambda _: Encoder(dim=40), "dim must be from 1 to 24"),
        (lambda _: Encoder(dim=7.5, k=3), "whole number"),
        (lambda _: Encoder(leak=float("nan")), "leak"),
        (lambda _: LCN(24, 4000), "GiB of memory"),
        (lambda _: SMALL.encode(np.broadcast_to(0.0, (10**12, 32))), "GiB of memory"),
        (lambda _: SMALL.encode(np.zeros((32, 5))), r"shape \[n, 32\], not \(32, 5\)"),
        (lambda _: SMALL.encode(np.where(np.eye(3, 32, 4), np.nan, 0)), r"fields\[0, 4\] is nan"),
        (lambda _: SMALL.encode([np.inf, -np.inf] * 16), r"fields\[0\] is inf"),
        (lambda _: SMALL.encode(np.full(32, 1e300)), "too large"),
        (lambda _: SMALL.encode(["1"] * 32), "real numbers"),
        (lambda _: SMALL.encode(np.ones(32, complex)), "real numbers"),
        (lambda _: WorldModel(SMALL).predict(CODES), "call fit first"),
        (lambda _: WorldModel(SMALL).fit(CODES, CODES[:2]), "one row for each sample"),
        (lambda _: WorldModel(SMALL).fit(CODES[:0], CODES[:0]), "no samples"),
        (lambda _: WorldModel(SMALL).fit(CODES, CODES, epochs=0), "epochs"),
        (lambda _: WorldModel(SMALL).fit(CODES, CODES).predict(CODES, CODES), "takes no action"),
        (lambda _: WorldModel(SMALL).fit(CODES, CODES).plan(CODES, CODES, 0, 1), "cannot plan"),
        (lambda model: model.predict(CODES), "needs action codes"),
        (lambda model: model.predict(CODES, np.zeros((3, 2))), "encode_action"),
        (lambda model: model.rollout(CODES, CODES), "actions must have shape"),
        (lambda model: model.encode_action(np.zeros(100)), "at most"),
        (lambda model: model.plan(CODES, CODES, [1, 1], [0, 0]), "low <= high"),
        (lambda model: model.plan(CODES, CODES, 0, 1, samples=10**9), "GiB of memory"),
    ],
)
def test_wrong_input_is_refused_with_its_cause(call, cause, plane):
    with pytest.raises(InputError, match=cause):
        call(plane)


def test_the_walker_example_uses_its_steps():
    errors = runpy.run_path(ROOT / "examples" / "walker.py")["main"]()
    assert 2 * errors["world model"] < errors["copy-last"] < errors["world model, steps swapped"]


@pytest.mark.slow
def test_the_pendulum_example_beats_random_actions():
    returns = runpy.run_path(ROOT / "examples" / "pendulum.py")["main"](episodes=4)
    assert returns["planning"].mean() > returns["random actions"].mean() / 2
