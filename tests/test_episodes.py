"""World models from episodes: reading, training, planning and playing."""

import pickle
import shutil
import subprocess

import gymnasium
import numpy as np
import pytest
from conftest import COMMAND, needs_mlx
from PIL import Image

import jepalab
from jepalab.data.episodes import scoring
from jepalab.data.episodes.atlas import fit_atlas
from jepalab.data.episodes.dynamics import Dynamics
from jepalab.data.episodes.reading import read
from jepalab.data.episodes.splits import split
from jepalab.data.episodes.task import EpisodeTask
from jepalab.errors import InputError
from jepalab.research.opening import open_workspace

SMALL = {"width": 32, "hidden": 32, "size": 8, "batch": 64}


def moved(places, actions):
    """In a square of side 2, where a wall along x = 0 ends at y = 0.5."""
    new = (places + 0.15 * actions).clip(-1, 1)
    is_blocked = (np.abs(new[:, 0]) < 0.15) & (new[:, 1] < 0.5)
    return np.where(is_blocked[:, None], places, new)


def walks(count=150, steps=60, seed=0):
    rng = np.random.default_rng(seed)
    actions, places = rng.uniform(-1, 1, (count, steps, 2)), [rng.uniform(-1, 1, (count, 2))]
    places[0][:, 0] = np.sign(places[0][:, 0]) * (0.15 + 0.85 * np.abs(places[0][:, 0]))
    for step in range(steps):
        places.append(moved(places[-1], actions[:, step]))
    places = np.stack(places, axis=1).astype(np.float32)
    return {"observations": places, "actions": actions.astype(np.float32), "states": places}


def true_step(past, actions):
    return moved(past[:, -1], actions).astype(np.float32)


@pytest.fixture(scope="module")
def walker(tmp_path_factory):
    np.savez((folder := tmp_path_factory.mktemp("walker")) / "walks.npz", **walks())
    scores = jepalab.train(folder / "walks.npz", steps=700, settings=SMALL, out=folder / "run")
    return folder, scores


@pytest.fixture(scope="module")
def maze(tmp_path_factory):
    folder, sizes = tmp_path_factory.mktemp("maze"), ["--size=16", "--episodes=150"]
    command = [*COMMAND, "record", "maze", "--out=maze.npz", "--option=discrete=True", *sizes]
    subprocess.run(command, cwd=folder, check=True)
    jepalab.train(folder / "maze.npz", steps=800, settings={"batch": 64}, out=folder / "run")
    return folder


def test_the_atlas_counts_steps_around_a_wall():
    episodes, truth = read(walks(300), None), Dynamics(np.asarray, true_step, 1)
    atlas = fit_atlas(episodes, episodes.frames, episodes.actions, 1, truth.rollout)

    def steps(start, goal):
        start, goal = (atlas.places(np.array([[x]], np.float32)) for x in (start, goal))
        return atlas.judge(start, goal, 2)(start[:, None]).item()

    # At full speed these take 4, and 8 up, 2 across and 8 down.
    assert 3 < steps([0.2, -0.7], [0.8, -0.7]) < 10
    assert 17 < steps([0.3, -0.7], [-0.3, -0.7]) < 40


def test_scores_of_the_true_dynamics_and_of_a_collapsed_model():
    task = EpisodeTask(walks())
    given, truth = (task.problem(), task.parts["validation"]), Dynamics(np.asarray, true_step, 1)
    assert scoring.future_match(truth, *given, 500).value > 97
    assert max(scoring.errors(truth, *given)) < 0.01 < scoring.errors(truth, *given, True)[0]
    flat = Dynamics(np.ones_like, lambda past, _: past[:, -1], 1)
    assert scoring.future_match(flat, *given, 500).value == 0


def test_it_beats_copying_and_needs_its_actions(walker):
    scores = walker[1]
    assert scores["future_match_pct"] > 40 > 10 > scores["copy_last_future_match_pct"]
    assert scores["swapped_error_ratio"] > 3 and scores["states_r2"] > 0.95
    assert scores["errors"]["model"][19] < scores["errors"]["copy_last"][19] / 2
    assert jepalab.evaluate(walker[0] / "run")["future_match_pct"] == scores["future_match_pct"]
    assert jepalab.evaluate(walker[0] / "run", walks(20, seed=1))["held_out_episodes"] == 20
    with pytest.raises(InputError, match="every episode"):
        jepalab.evaluate(walker[0] / "run", {key: x[:9] for key, x in walks().items()})


def test_it_walks_around_a_wall_without_its_data(walker, tmp_path):
    model = jepalab.load(shutil.copytree(walker[0] / "run", tmp_path / "run"))
    goals = np.random.default_rng(0).uniform([-0.9, -0.9], [-0.3, -0.2], (20, 2))
    places, nearest = goals * [-1, 1], np.inf
    before = places
    for _ in range(70):
        before, places = places, moved(places, model.act(np.stack([before, places], 1), goals))
        nearest = np.minimum(nearest, np.linalg.norm(places - goals, axis=1))
    assert (nearest < 0.15).mean() >= 0.85
    jepalab.report(tmp_path / "run", out=tmp_path / "a.html")
    assert "Its data is gone" in (tmp_path / "a.html").read_text()


def test_predict_rollout_and_plan_agree(walker):
    model, data = jepalab.load(walker[0] / "run"), walks(5, seed=2)
    frames, actions = data["observations"], data["actions"]
    path = model.rollout(frames[:, :3], actions[:, 2:6])
    assert (
        model.history == 2 and path.shape == (5, 4, 8) and model.embed(frames).shape == (5, 61, 8)
    )
    assert np.allclose(model.predict(frames[:, 1:3], actions[:, 2]), path[:, 0], atol=1e-5)
    assert np.array_equal(
        model.predict(frames[:, 0], actions[:, 0]), model.predict(frames[:, [0, 0]], actions[:, 0])
    )
    plan = model.plan(frames[:, 0], frames[:1, 9], horizon=5, seed=3)
    assert plan.actions.shape == (5, 5, 2) and np.abs(plan.actions).max() <= 1
    assert np.array_equal(
        model.act(frames[:, 0], frames[:1, 9], horizon=5, seed=3), plan.actions[:, 0]
    )
    assert len(jepalab.embed(model, data)[0]) == 5 * 61


def test_a_model_refuses_what_it_cannot_take(walker, maze):
    model, seer, good = jepalab.load(walker[0] / "run"), jepalab.load(maze / "run"), np.ones((3, 2))
    frames = np.load(maze / "maze.npz")["observations"][0, :3]
    for cause, call in {
        "a batch": lambda: model.act(good[0], good),
        r"not \[3, 5\]": lambda: model.act(np.ones((3, 5)), good),
        r"goals\[0\] has nan": lambda: model.act(good, good * np.nan),
        r"an array \[4\] here": lambda: model.predict(good, np.ones((3, 4))),
        "no setting": lambda: model.plan(good, good, depth=3),
        r"not \[3, 8, 16, 3\]": lambda: seer.act(frames[:, :8], frames),
        "another scale": lambda: seer.act(frames / 255, frames),
        "none of the 5": lambda: seer.predict(frames, [0, 1, 7]),
    }.items():
        with pytest.raises(InputError, match=cause):
            call()


def changed(**changes):
    data = walks(20)
    return data | {key: change(data.get(key)) for key, change in changes.items()}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (changed(observations=lambda x: x[:, :-1]), "off by one. Add"),
        (changed(actions=lambda x: np.roll(x, 1, axis=1)), r"shows action t \+ 1"),
        (changed(actions=lambda x: np.roll(x, -1, axis=1)), "shows action t - 1"),
        (changed(observations=lambda x: np.where(x == x[3, 7, 0], np.nan, x)), r"\[3, 7\] has nan"),
        (changed(actions=lambda x: 0 * x), "every action is the same"),
        (changed(observations=lambda x: 0 * x), "all frames are the same"),
        (changed(lengths=lambda _: np.full(20, 61)), "at most 60"),
        (changed(groups=lambda _: np.zeros(20, int)), "never split"),
        ({"observations": np.ones((3, 3, 3))}, "needs `observations` and `actions`"),
        (
            {key: x * (np.arange(x.shape[1]) < 50)[:, None] for key, x in walks(9).items()},
            "padding",
        ),
        (walks(2, 20), "at least 100"),
    ],
)
def test_faulty_episodes_are_refused_with_the_cause(data, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        jepalab.train(data, steps=1, out=tmp_path / "run")


def test_files_lists_and_padding_give_the_same_episodes(tmp_path):
    rng, lengths = np.random.default_rng(0), [4, 2, 3]
    frames, actions = rng.random((3, 5, 40, 50, 3)).astype("f"), rng.integers(3, size=(3, 4))
    frames[1, 3:] = np.nan
    lists = {
        "observations": [x[: n + 1] for x, n in zip(frames, lengths, strict=True)],
        "actions": [x[:n] for x, n in zip(actions, lengths, strict=True)],
    }
    np.savez_compressed(tmp_path / "a.npz", observations=frames, actions=actions, lengths=lengths)
    turned = {"observations": np.moveaxis(frames, 4, 2), "actions": actions, "lengths": lengths}
    (each := tmp_path / "each").mkdir()
    for index in range(3):
        np.savez(each / f"{index}.npz", **{key: x[index] for key, x in lists.items()})
    found = [read(data, 16) for data in (tmp_path / "a.npz", lists, turned, each)]
    assert len({one.digest for one in found}) == 1 and found[0].frames.shape == (12, 14, 18, 3)
    assert found[0].frames[5].mean() == pytest.approx(frames[1, 0].mean(), abs=0.01)


def test_no_frame_is_both_trained_on_and_held_out():
    twice = {key: np.concatenate([x, x]) for key, x in walks(30).items()}
    for data in (twice, twice | {"groups": np.arange(60) // 7}, walks(1, 500)):
        data["observations"] = (
            data["observations"] + np.arange(data["actions"].shape[1] + 1)[:, None]
        )
        parts = split(read(data, None), ["test", "validation"])
        sets = [{frame.tobytes() for frame in part.frames} for part in parts.values()]
        assert all(sets) and sum(map(len, sets)) == len(set.union(*sets))


def test_a_resumed_run_is_the_whole_one_and_a_cut_off_one_says_so(tmp_path):
    np.savez(data := tmp_path / "a.npz", **walks(20))
    how, point = {"settings": SMALL, "out": tmp_path / "run"}, np.zeros((1, 2))

    def crash(now):
        if now.steps > 60:
            raise KeyError

    with pytest.raises(KeyError):
        jepalab.train(data, steps=100, watch=crash, **how)
    with pytest.raises(InputError, match="resume its training"):
        jepalab.load(how["out"]).act(point, point)
    jepalab.train(resume=True, **how)
    jepalab.train(data, steps=100, settings=SMALL, out=tmp_path / "whole")
    plans = [jepalab.load(tmp_path / name).plan(point, point + 1) for name in ("run", "whole")]
    assert np.array_equal(plans[0].actions, plans[1].actions)


@pytest.mark.slow
def test_it_takes_single_steps_on_a_grid(tmp_path):
    rng, moves = np.random.default_rng(0), np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])
    actions, cells = rng.integers(4, size=(100, 40)), [rng.integers(6, size=(100, 2))]
    for column in actions.T:
        cells.append((cells[-1] + moves[column]).clip(0, 5))
    data = {"observations": np.stack(cells, axis=1), "actions": actions}
    jepalab.train(data, steps=500, settings=SMALL, out=tmp_path / "run")
    model, now, goals, reached = jepalab.load(tmp_path / "run"), cells[0], cells[0][::-1], False
    for _ in range(14):  # no goal is more than 10 away
        now = (now + moves[model.act(now, goals)]).clip(0, 5)
        reached |= (now == goals).all(axis=1)
    assert reached.mean() > 0.95


@pytest.mark.slow
def test_play_reaches_goals_that_random_actions_do_not(maze, cli, monkeypatch):
    monkeypatch.chdir(maze)
    result = cli("play", "run", "maze", "--option=discrete=true", "--trials=20", "--json").json
    assert result["success_pct"] >= 80 and result["random_interval"][1] < result["interval"][0]
    with Image.open("play.gif") as film:
        assert film.n_frames > 5
    Image.fromarray(np.load("maze.npz")["observations"][0, 0]).save("goal.png")
    how = {"options": {"discrete": True}, "trials": 5, "steps": 100, "out": "play.gif"}
    assert jepalab.play("run", "maze", goal="goal.png", **how)["success_pct"] >= 60
    with pytest.raises(InputError, match="one number for this model"):
        jepalab.play("run", "maze")
    jepalab.report("run", out="a.html")
    assert "Plans" in (maze / "a.html").read_text()


def test_record_gives_what_the_environment_does(tmp_path):
    for _ in range(2):  # it may replace its own file
        jepalab.record("CartPole-v1", out=tmp_path / "a.npz", episodes=5)
    data, env = np.load(tmp_path / "a.npz"), gymnasium.make("CartPole-v1").unwrapped
    assert len(set(data["lengths"])) > 1
    for frames, actions, length in zip(*map(data.get, ("observations", "actions", "lengths"))):  # noqa: B905
        env.reset()
        env.state = frames[0].astype(float)
        steps = [env.step(int(action)) for action in actions[:length]]
        assert np.allclose([x[0] for x in steps], frames[1 : length + 1], atol=1e-3)
    np.savez(tmp_path / "mine.npz", x=1)
    with pytest.raises(InputError, match="exists"):
        jepalab.record("maze", out=tmp_path / "mine.npz")
    with pytest.raises(InputError, match="MODULE:NAME"):
        jepalab.record("Nothing-v0", out=tmp_path / "b.npz")


@pytest.mark.slow
def test_research_discards_a_predictor_that_ignores_its_actions(walker, tmp_path):
    jepalab.research.init(lab := tmp_path / "lab", data=walker[0] / "walks.npz", seconds=0.5)
    sent = pickle.loads(pickle.dumps(open_workspace(lab).task().only("training")))
    assert list(sent.parts) == ["training"] and sent.parts["training"].states is None
    (lab / "plan.md").write_text("Copy the last embedding.")
    with (lab / "train_jepa.py").open("a") as file:
        file.write("\ndef predict(be, s, state, given):\n    return given[0][:, -1]\n")
    assert jepalab.research.try_edit(lab, seed=0)["status"] == "discard"


@needs_mlx
def test_mlx_predicts_the_same(walker):
    data = walks(4, 3)
    paths = [
        jepalab.load(walker[0] / "run", backend).rollout(data["states"][:, 0], data["actions"])
        for backend in ("jax", "mlx")
    ]
    assert np.allclose(*paths, atol=1e-4)


def test_the_cube_takes_short_vectors():
    model = jepalab.WorldModel(jepalab.Encoder(3, 2))
    assert np.array_equal(model.encode([[1, -1]]), model.encode([[1] * 4 + [-1] * 4]))


def test_a_frame_keeps_its_episodes_number_after_an_empty_one(walker):
    data = walks(3, 4) | {"lengths": [2, 0, 1]}
    origins = jepalab.embed(walker[0] / "run", data)[1]
    assert [one["index"] for one in origins] == ["0:0", "0:1", "0:2", "2:0", "2:1"]


def test_slow_fitting_to_the_data_leaves_time_for_the_steps(tmp_path):
    (task := EpisodeTask(walks())).problem()
    task.fitting_seconds = 60
    scores = jepalab.train(task=task, seconds=1, settings=SMALL, out=tmp_path / "run")
    assert scores["num_steps"] > 1 and scores["training_seconds"] > 60.25
