"""`play`: a world model steers an environment to goals, beside random actions."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from jepalab import measures
from jepalab.arguments import checked
from jepalab.arrays import Floats
from jepalab.data.episodes.environments import Environment, Moment
from jepalab.data.episodes.frames import drawn, resized
from jepalab.data.episodes.model import LearnedWorld
from jepalab.errors import InputError, check_range, check_seed
from jepalab.folders import AnyPath
from jepalab.outputs import MAKER, Output, output
from jepalab.training.stored import Run, load
from jepalab.training.task import Record

_TOGETHER, _FILMED, _FILM_SIDE = 16, 4, 128
_EXPLORED = 20  # episodes of random play, which give the goals and the spread of the states

log = logging.getLogger(__name__)


@dataclass
class Trial:
    seed: int
    goal: Moment
    states: list[Floats] = field(default_factory=list)
    rewards: float = 0.0
    film: list[NDArray[Any]] = field(default_factory=list)


@checked
def play(
    run: AnyPath | Run,
    env: str,
    *,
    goal: AnyPath | None = None,
    trials: int = 50,
    steps: int = 150,
    tolerance: float = 0.2,
    options: Mapping[str, Any] | None = None,
    out: AnyPath | None = None,
    seed: int = 0,
    force: bool = False,
    backend: str | None = None,
    trust: bool = False,
    watch: Callable[[float], None] | None = None,
) -> Record:
    """How often a run reaches goals in an environment, and how often random actions do.

    Goals are frames of other episodes, or the picture or .npy file `goal`. One is reached when the
    environment's state is within `tolerance` standard deviations of the goal's, as a root mean
    square. `out` is a .gif of the first trials.
    """
    check_range("`trials=`", trials, 1, 10_000)
    check_range("`steps=`", steps, 1, 10_000)
    check_range("`tolerance=`", tolerance, 0, 10)
    target = None if out is None else output(out, [".gif"], force, goal)
    if not isinstance(model := (run := load(run, backend, trust)).model, LearnedWorld):
        raise InputError(f"{run.folder} was trained on {run.task.title}, and not on episodes")
    form, rng = model.problem.form, np.random.default_rng([check_seed(seed), 1])
    with ExitStack() as stack:
        worlds = []
        for index in range(min(trials, _TOGETHER)):
            is_filmed = bool(target) and index < _FILMED
            worlds.append(world := Environment(env, options, form.is_picture, is_filmed))
            stack.enter_context(world.env)
            world.shape = form.given if form.is_picture else ()
        model.problem.encoded(worlds[0].random_action()[None])
        form.check(env, worlds[0].reset(seed).frame.shape)
        game = _Game(model, worlds, steps, tolerance, rng)
        given = None if goal is None else Moment(_read_goal(Path(goal), form.given), None)
        starts = game.starts(trials, given)
        players: dict[str, list[Trial]] = {"": [], "random_": []}
        for first in range(0, trials, _TOGETHER):
            for name, done in players.items():
                some = [Trial(*start) for start in starts[first : first + _TOGETHER]]
                game.run(some, name == "", _FILMED * (bool(target) and not first and not name))
                done += some
            if watch:
                watch(min(first + _TOGETHER, trials) / trials)
    result: Record = {"trials": trials, "steps": steps}
    for name, done in players.items():
        result |= {name + key: value for key, value in game.scores(done).items()}
    if given and game.goal is given:
        log.warning("no frame that was seen is like %s, so no trial counts as a success", goal)
    if target:
        _animate(players[""][:_FILMED], target)
    return result | {"out": target and str(target.path), "run": str(run.folder)}


class _Game:
    """Success is judged by the environment's state, or else its frames, and never by the model."""

    def __init__(
        self,
        model: LearnedWorld,
        worlds: Sequence[Environment],
        steps: int,
        tolerance: float,
        rng: np.random.Generator,
    ) -> None:
        self.model, self.worlds, self.steps, self.rng = model, worlds, steps, rng
        self.tolerance, self.seen, world = tolerance, [], worlds[0]
        for _ in range(_EXPLORED):
            self.seen.append(world.reset(self._seed()))
            for _ in range(min(steps, 50)):
                self.seen.append(world.step(world.random_action()))
                if self.seen[-1].is_last:
                    break
        self.has_rewards = any(moment.reward for moment in self.seen)
        spread = np.std([_state(moment) for moment in self.seen], axis=0)
        if self.seen[0].state is None and self.seen[0].frame.ndim > 1:
            spread[:] = np.sqrt(np.square(spread).mean())
        self.weights = np.divide(1, spread, out=0 * spread, where=spread > 0)
        self.weights /= max(int((spread > 0).sum()), 1) ** 0.5
        self.likeness = np.inf  # of a goal from a file: its distance from the nearest real frame

    def _seed(self) -> int:
        return int(self.rng.integers(2**31))

    def starts(self, count: int, given: Moment | None) -> list[tuple[int, Moment]]:
        """Seeds and goals. No trial starts at a goal from random play."""
        if given:
            distances = [np.linalg.norm(x.frame - given.frame.astype(float)) for x in self.seen]
            self.likeness, self.goal = float(np.median(distances)) / 2, given
            for moment in self.seen:
                self._compare(moment)
            return [(self._seed(), given) for _ in range(count)]
        found = []
        for _ in range(count):
            start = _state(self.worlds[0].reset(seed := self._seed()))
            others = (self.seen[index] for index in self.rng.permutation(len(self.seen)))
            if not (goal := next((x for x in others if not self._is_at(start, x)), None)):
                raise InputError("random play never leaves `tolerance=` of the start; lower that")
            found.append((seed, goal))
        return found

    def _compare(self, moment: Moment) -> None:
        """A goal from a file takes the state of the real frame most like it, if any is."""
        distance = float(np.linalg.norm(moment.frame - self.goal.frame.astype(float)))
        if distance < self.likeness:
            self.likeness, self.goal = distance, Moment(self.goal.frame, moment.state)

    def _is_at(self, state: Floats, goal: Moment) -> bool:
        return bool(np.linalg.norm((state - _state(goal)) * self.weights) <= self.tolerance)

    def run(self, trials: Sequence[Trial], planned: bool, filmed: int) -> None:
        """A trial ends at its goal, unless there are rewards to add up."""
        is_given, history = self.likeness < np.inf, self.model.history
        now = {at: self.worlds[at].reset(trial.seed) for at, trial in enumerate(trials)}
        past = {at: [moment.frame] * history for at, moment in now.items()}
        for step in range(self.steps + 1):
            for at, moment in list(now.items()):
                trial, past[at] = trials[at], [*past[at][1:], moment.frame]
                trial.states.append(_state(moment))
                trial.rewards += moment.reward
                if is_given:
                    self._compare(moment)
                if at < filmed:
                    trial.film.append(self.worlds[at].shown(moment))
                goes_on = (
                    self.has_rewards or is_given or not self._is_at(_state(moment), trial.goal)
                )
                if moment.is_last or step == self.steps or not goes_on:
                    del now[at]
            if not now:
                return
            if planned:
                goals = [trials[at].goal.frame for at in now]
                actions: Any = self.model.act([past[at] for at in now], goals, seed=self._seed())
            else:
                actions = [self.worlds[at].random_action() for at in now]
            now = {at: self.worlds[at].step(x) for at, x in zip(now, actions, strict=True)}

    def scores(self, trials: Sequence[Trial]) -> Record:
        firsts = []
        for trial in trials:
            goal = self.goal if self.likeness < np.inf else trial.goal
            is_known = goal.state is not None or self.seen[0].state is None
            found = (at for at, x in enumerate(trial.states) if is_known and self._is_at(x, goal))
            firsts.append(next(found, -1))
        hits = np.array(firsts) >= 0
        interval = measures.percent_interval(hits, np.arange(len(hits)), len(hits))
        returns = [trial.rewards for trial in trials]
        return {
            "success_pct": 100 * float(hits.mean()),
            "interval": interval,
            "mean_steps": float(np.mean(firsts, where=hits)) if hits.any() else None,
            "mean_return": float(np.mean(returns)) if self.has_rewards or any(returns) else None,
        }


def _state(moment: Moment) -> Floats:
    return moment.frame.astype(np.float32).ravel() if moment.state is None else moment.state


def _read_goal(path: Path, shape: tuple[int, ...]) -> NDArray[Any]:
    try:
        if path.suffix.lower() == ".npy":
            goal = np.load(path)
        else:
            with Image.open(path) as picture:
                goal = np.asarray(picture.convert("RGB" if shape[2:] == (3,) else "L"))
            goal = resized(goal[None], shape[:2])[0] if len(shape) > 1 else goal
            goal = goal[..., None] if shape[2:] == (1,) else goal
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path}: not a readable picture or .npy file ({error})") from error
    if goal.shape != shape or goal.dtype.kind not in "biuf":
        raise InputError(f"{path} has shape {list(goal.shape)}, and a frame is {list(shape)}")
    return np.asarray(goal)


def _animate(trials: Sequence[Trial], target: Output) -> None:
    """Trials side by side, each above its goal if that is a picture."""

    def tile(frame: NDArray[Any]) -> NDArray[Any]:
        scaled = Image.fromarray(drawn(frame)).resize((_FILM_SIDE,) * 2, Image.Resampling.BOX)
        return np.pad(np.asarray(scaled), [(2, 2), (2, 2), (0, 0)], constant_values=255)

    goals = (
        [np.hstack([tile(x.goal.frame) for x in trials])] if trials[0].goal.frame.ndim > 1 else []
    )
    length = max(len(trial.film) for trial in trials)
    first, *rest = (
        Image.fromarray(
            np.vstack([np.hstack([tile(x.film[: at + 1][-1]) for x in trials]), *goals])
        ).quantize(method=Image.Quantize.FASTOCTREE)  # the default method takes seconds
        for at in range(length - 1, -1, -(length // 300 + 1))[::-1]
    )
    with target.open() as file:
        first.save(
            file, "GIF", save_all=True, append_images=rest, duration=80, loop=0, comment=MAKER
        )
