"""Planning from pixels: `python benchmarks/world_scores.py FOLDER [STAGE...]`.

It needs stable-worldmodel and pygame. The stages keep their files in FOLDER. Only `train` and
`act` are timed; the others use every core. Success is judged by each environment's true state.
"""

import argparse
import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import count, product
from multiprocessing import get_context
from pathlib import Path

import gymnasium
import numpy as np
from measure import show

import jepalab
from jepalab.data.episodes.frames import resized
from jepalab.data.episodes.maze import Maze
from jepalab.machine import usable_cores

os.environ["SDL_VIDEODRIVER"] = "dummy"
ROOM, SIZE, TOGETHER = "stable_worldmodel:swm/TwoRoom-v1", 32, 20
MAZES = ("maze", "flicker")
FIRST = 20  # seed and layout; the design used lower ones


def recorded(folder, name, seed):
    """Each seed has its own maze. The other two take minutes to record, so their seeds share."""
    if not (path := folder / f"{name}-{seed if name in MAZES else 0}.npz").exists():
        env, how = {
            "room": (ROOM, {"episodes": 600}),
            "pendulum": ("Pendulum-v1", {"episodes": 400, "steps": 200}),
        }.get(name, ("maze", {"options": maze_options(name, seed)}))
        jepalab.record(env, out=path, pixels=True, size=SIZE, seed=FIRST + seed, **how)
    return path


def maze_options(name, seed):
    return {"layout": FIRST + seed, "flicker": name == "flicker"}


def far_start(env, seeds, room_of):
    """Resets to a start. Gives the state and the picture of a goal in another room."""
    start = env.reset(seed=(first := next(seeds)))[1]["state"].copy()
    goal = start
    while np.array_equal(room_of(goal), room_of(start)):
        goal = env.reset(seed=next(seeds))[1]["state"].copy()
    picture = env.render()
    env.reset(seed=first, options={"state": start, "target_state": goal})
    return goal, picture


# Each kind of trial gives an environment, a goal's picture, and a step's worth from its outcome.


def maze_trial(name, seed, seeds):
    env = Maze(**maze_options(name, seed))
    goal, picture = far_start(env, seeds, lambda state: state > env.crossing)
    return env, picture, lambda outcome: np.linalg.norm(outcome[4]["state"] - goal) < 3


def far_room_trial(name, seed, seeds):
    env = gymnasium.make(ROOM, render_mode="rgb_array").unwrapped
    return env, far_start(env, seeds, lambda state: state[0] > 112)[1], lambda outcome: outcome[2]


def near_room_trial(name, seed, seeds):
    """The goal is where 25 random steps end, unless that is within reach of the start already."""
    env = gymnasium.make(ROOM, render_mode="rgb_array").unwrapped
    start = goal = np.zeros(2)
    while np.linalg.norm(goal - start) < 16:
        start = env.reset(seed=(first := next(seeds)))[1]["state"].copy()
        for action in np.random.default_rng(first).uniform(-1, 1, (25, 2)).astype(np.float32):
            goal = env.step(action)[4]["state"].copy()
    picture = env.render()
    env.reset(seed=first, options={"state": start, "target_state": goal})
    return env, picture, lambda outcome: outcome[2]


def pendulum_trial(name, seed, seeds):
    env = gymnasium.make("Pendulum-v1", render_mode="rgb_array").unwrapped
    env.reset()
    env.state = np.zeros(2)
    picture = env.render()
    env.reset(seed=next(seeds))
    return env, picture, lambda outcome: outcome[1]


# The data, the kind of trial, and the steps allowed.
TESTS = {
    "Pendulum, return": ("pendulum", pendulum_trial, 200),
    "TwoRoom, other room": ("room", far_room_trial, 150),
    "TwoRoom, 25 steps away": ("room", near_room_trial, 50),
    "maze": ("maze", maze_trial, 150),
    "maze with flicker": ("flicker", maze_trial, 150),
}


def played(folder, trials, test, seed, planned):
    name, trial, steps = TESTS[test]
    model, worth = jepalab.load(folder / f"{name}-{seed}"), []
    seeds, rng = count(10**6 * (FIRST + seed)), np.random.default_rng(seed)

    def small(picture):
        return resized(picture[None], (SIZE, SIZE))[0]

    for _ in range(trials // TOGETHER):
        envs, goals, judges = zip(*(trial(name, seed, seeds) for _ in range(TOGETHER)), strict=True)
        goals, totals = list(map(small, goals)), np.zeros(TOGETHER)
        past = {at: [small(env.render())] * model.history for at, env in enumerate(envs)}
        for _ in range(steps):
            space = envs[0].action_space
            actions = rng.uniform(space.low, space.high, (len(past), *space.shape)).astype("f")
            if planned:
                actions = model.act(list(past.values()), [goals[at] for at in past])
            for at, action in zip(list(past), actions, strict=True):
                totals[at] += judges[at](envs[at].step(action))
                if totals[at] > 0:
                    del past[at]
                elif planned:
                    past[at] = [*past[at][1:], small(envs[at].render())]
            if not past:
                break
        worth += list(totals if name == "pendulum" else 100 * totals)
    return float(np.mean(worth))


def act_milliseconds(run, data):
    model, frames, times = jepalab.load(run), np.load(data)["observations"], []
    for episode in frames[:200]:
        began = time.perf_counter()
        model.act(episode[None, :2], frames[-1, :1])
        times.append(1000 * (time.perf_counter() - began))
    return {"first": times[0], "median": np.median(times), "p99": np.quantile(times[1:], 0.99)}


def main(folder, stages, seeds, trials):
    names = list(dict.fromkeys(name for name, *_ in TESTS.values()))
    folder.mkdir(exist_ok=True)
    with ProcessPoolExecutor(usable_cores(), get_context("spawn")) as pool:
        if "record" in stages:
            cases = [(x, seed) for x in names for seed in (seeds if x in MAZES else [0])]
            list(pool.map(partial(recorded, folder), *zip(*cases, strict=True)))
        for name in names if "train" in stages else ():
            train = partial(jepalab.train, seconds=60 if name == "pendulum" else 30)
            results = [
                train(recorded(folder, name, x), seed=x, out=folder / f"{name}-{x}") for x in seeds
            ]
            keys = [key for key in results[0] if key.endswith(("_pct", "_seconds"))]
            show(name, results, *keys)
        for name in names if "act" in stages else ():
            found = [act_milliseconds(folder / f"{name}-0", recorded(folder, name, 0))]
            show(f"{name}, ms for one `act`", found, *found[0])
        if "play" in stages:
            os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
            cases = [*product(TESTS, seeds, [True]), *product(TESTS, [0], [False])]
            jobs = {case: pool.submit(played, folder, trials, *case) for case in cases}
            for (test, seed, planned), job in jobs.items():
                print(f"{test}, {f'seed {seed}' if planned else 'random'}: {job.result():.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("stages", nargs="*", default=["record", "train", "act", "play"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--trials", type=int, default=200)
    options = parser.parse_args()
    main(options.folder, options.stages, range(options.seeds), options.trials)
