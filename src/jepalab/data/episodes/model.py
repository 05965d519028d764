"""A learned world model: it embeds frames, predicts, plans and acts."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from jepalab.arrays import Floats32, check_counts, check_memory, unmasked
from jepalab.cube import planning
from jepalab.data.episodes import dynamics
from jepalab.data.episodes.atlas import Atlas, fit_atlas
from jepalab.data.episodes.batches import Problem
from jepalab.data.episodes.frames import check_finite
from jepalab.data.episodes.reading import Episodes, read
from jepalab.data.reading.sources import Data
from jepalab.errors import InputError
from jepalab.nn.backend import Tree
from jepalab.training.recipe import Model
from jepalab.training.task import Record

# The atlas knows the long way, so a short look ahead is enough.
SEARCH = planning.Search(horizon=6, samples=64, iterations=2, cost="path")
_FADE = 0.8  # of each further step's weight, since only the first action is sure to be taken
_STEPS = "several steps"  # a function: one call for each step would take most of the time
_FAR = 3  # steps
_STRANGE = 5  # deviations from the training frames' mean, on average over a picture
_TOGETHER = 2**10  # sequences that are judged at once, so that the work stays in the cache


class LearnedWorld(Model):
    """A world model, which predicts and plans.

    Observations are a batch [n, *frame] or [n, frames, *frame], oldest first.

    Only the last `history` frames count. With fewer, the first one is repeated, as if at rest.
    """

    problem: Problem
    _calls = 0  # of `act`

    @property
    def history(self) -> int:
        """How many of the latest frames it can use."""
        return int(self.recipe.settings.history)

    @property
    def dynamics(self) -> dynamics.Dynamics:
        return dynamics.of_recipe(self, self.history)

    def embed(self, observations: ArrayLike) -> Floats32:
        """[..., *frame] -> [..., size]"""
        given = _array("observations", observations)
        leading = given.shape[: max(given.ndim - len(self.problem.form.given), 0)]
        return self.dynamics.embed(self._frames("observations", given)).reshape(*leading, -1)

    def embed_episodes(self, data: Data) -> tuple[Floats32, list[Record]]:
        """Every frame but the padding, with its `index` as "EPISODE:STEP"."""
        episodes = read(data, None, self.problem.form)
        counts = zip(episodes.numbers.tolist(), (episodes.lengths + 1).tolist(), strict=True)
        origins = [{"index": f"{one}:{step}"} for one, count in counts for step in range(count)]
        return self.dynamics.at(episodes, np.arange(len(episodes.frames))), origins

    def predict(self, observations: ArrayLike, actions: ArrayLike) -> Floats32:
        """The next frames' embeddings [n, size], after one action each."""
        return self.rollout(observations, np.atleast_1d(_array("actions", actions))[:, None])[:, 0]

    def rollout(self, observations: ArrayLike, actions: ArrayLike) -> Floats32:
        """The embeddings [n, steps, size] that follow from actions [n, steps, ...]."""
        (past,), given = self._pasts(observations=observations), _array("actions", actions)
        if given.ndim < 2:
            raise InputError(f"actions must be [n, steps, ...], not {list(given.shape)}")
        check_counts(observations=past.shape[:1], actions=given.shape[:1])
        check_memory("this rollout", past[:, 0].size * given.shape[1])
        flat = given.reshape(-1, *given.shape[2:])
        check_finite("actions", flat, np.argwhere(np.ones(given.shape[:2])))
        return self.dynamics.rollout(past, self.problem.encoded(flat).reshape(*given.shape[:2], -1))

    def plan(self, observations: ArrayLike, goals: ArrayLike, **search: Any) -> planning.Plan:
        """Actions [n, horizon, ...] toward the goals, and about how many steps are left on the way.

        `goals` are given as observations are; one goal serves for all. `search` takes the fields
        of `jepalab.cube.planning.Search`.
        """
        found = self.search(*self._asked(observations, goals), _search(search))
        return replace(found, actions=self.problem.decoded(found.actions))

    def act(self, observations: ArrayLike, goals: ArrayLike, **search: Any) -> NDArray[Any]:
        """The next actions [n, ...]. Each call searches with new noise, unless given a `seed`.

        Where the frames given show no motion though the goal is far, the predictor may be wrong
        about an obstacle, and would be so forever. So half of those actions are random.
        """
        self._calls += 1
        given, how = _array("observations", observations), _search({"seed": self._calls} | search)
        past, goal = self._asked(given, goals)
        found, rng = self.search(past, goal, how), np.random.default_rng([how.seed, 1])
        actions = found.actions[:, 0]
        if given.ndim == len(self.problem.form.given) + 2 and min(given.shape[1], self.history) > 1:
            is_stuck = self.atlas.are_still(past) & (found.cost > _FAR)
            is_stuck &= rng.random(len(past)) < 0.5
            actions[is_stuck] = rng.uniform(-1, 1, actions.shape)[is_stuck]
        return self.problem.decoded(actions)

    def _asked(self, observations: ArrayLike, goals: ArrayLike) -> tuple[Floats32, Floats32]:
        past, goal = self._pasts(observations=observations, goals=goals)
        if len(goal) > 1:
            check_counts(observations=past.shape[:1], goals=goal.shape[:1])
        return past, np.broadcast_to(goal, past.shape)

    def search(self, past: Floats32, goals: Floats32, how: planning.Search) -> planning.Plan:
        """As `plan`, from embeddings [n, history, size] to encoded actions."""
        check_memory("this search", 4 * how.samples * how.horizon * len(self.atlas.landmarks))
        count, plans = max(_TOGETHER // how.samples, 1), []
        for first in range(0, len(past), count):
            own = slice(first, first + count)
            plans.append(self._searched(past[own], goals[own], how))
        actions, costs = zip(*((plan.actions, plan.cost) for plan in plans), strict=True)
        return planning.Plan(np.concatenate(actions), np.concatenate(costs))

    def _searched(self, past: Floats32, goals: Floats32, how: planning.Search) -> planning.Plan:
        atlas, problem = self.atlas, self.problem
        steps_left = atlas.judge(atlas.places(past), atlas.places(goals), how.horizon)
        starts = past.repeat(how.samples, axis=0)
        weights = _FADE ** np.arange(how.horizon, dtype=np.float32)
        weights /= weights.sum()

        def held(choices: Floats32) -> Floats32:
            """After the first, each lasts two steps; single ones would mostly cancel out."""
            return problem.snapped(choices).repeat(2, axis=1)[:, 1 : how.horizon + 1]

        def cost(tried: Floats32) -> Floats32:
            actions = held(tried.reshape(len(starts), *tried.shape[2:]))
            path = starts
            for first in range(0, how.horizon, SEARCH.horizon):
                some = actions.take(np.arange(first, first + SEARCH.horizon), 1, mode="clip")
                given = path[:, -self.history :], some
                path = np.hstack([path, dynamics.in_pieces(self, _STEPS, given, len(path))])
            path = path[:, 1 : self.history + how.horizon]
            places = atlas.places(sliding_window_view(path, self.history, 1).swapaxes(2, 3))
            left = steps_left(places.reshape(len(past), -1, places.shape[2]))
            left = left.reshape(*tried.shape[:2], -1)
            return np.asarray(left[..., -1] if how.cost == "final" else left @ weights)

        # The greatest value picks a discrete action, and values at a bound would tie.
        high, spread = np.ones(problem.action_size), 0.2 if problem.is_discrete else 1
        coarse = replace(how, horizon=how.horizon // 2 + 1)
        found = planning.cheapest(cost, past.shape[:1], -high, high, coarse, spread)
        return replace(found, actions=held(found.actions))

    def function(self, name: str) -> Callable[[Tree, Tree], Tree]:
        if name != _STEPS:
            return super().function(name)
        predict, xp = super().function("predict"), self.backend.xp

        def steps(state: Tree, given: Tree) -> Tree:
            path, actions = given
            for step in range(actions.shape[1]):
                guess = predict(state, (path[:, step:], actions[:, step]))
                path = xp.concatenate([path, guess[:, None]], axis=1)
            return path[:, self.history :]

        return steps

    def fit_atlas(self, episodes: Episodes) -> None:
        own, actions = self.dynamics, self.problem.encoded(episodes.actions)
        embeddings = own.at(episodes, np.arange(len(episodes.frames)))
        atlas = fit_atlas(episodes, embeddings, actions, self.history, own.rollout)
        self.fitted = dict(vars(atlas))
        vars(self).pop("atlas", None)

    @cached_property
    def atlas(self) -> Atlas:
        if not self.fitted:
            raise InputError("this run was cut off before it could plan; resume its training")
        return Atlas(**self.fitted)

    def _pasts(self, **batches: ArrayLike) -> list[Floats32]:
        """Embeddings [n, history, size] of each, from one call."""
        frames: list[NDArray[Any]] = []
        rows, frame = [], self.problem.form.given
        for what, batch in batches.items():
            given = _array(what, batch)
            if (axes := given.ndim - len(frame)) not in (1, 2) or given.shape[axes:] != frame:
                sizes = ", ".join(map(str, frame))
                raise InputError(
                    f"{what} must be a batch [n, {sizes}] or [n, frames, {sizes}], not"
                    f" {list(given.shape)}"
                )
            own = self._frames(what, given[:, -self.history :] if axes == 2 else given)
            numbers = sum(map(len, frames)) + np.arange(len(own)).reshape(len(given), -1)
            rows.append(numbers[:, np.arange(-self.history, 0).clip(-numbers.shape[1])])
            frames.append(own)
        found = self.dynamics.embed(np.concatenate(frames))
        return [found[own] for own in rows]

    def _frames(self, what: str, given: NDArray[Any]) -> NDArray[Any]:
        """[..., *frame] -> [n, *shape], once they are found fit."""
        problem, form = self.problem, self.problem.form
        leading = given.shape[: max(given.ndim - len(form.given), 0)]
        form.check(what, given.shape[len(leading) :])
        check_finite(what, frames := given.reshape(-1, *form.given), np.argwhere(np.ones(leading)))
        frames = form.shrunk(frames)
        some = frames[:: len(frames) // 8 + 1]
        is_faint = 0 < _STRANGE**2 * np.abs(some).max().astype(float) < np.abs(problem.mean).max()
        if form.is_picture and (is_faint or np.abs(problem.standardised(some)).mean() > _STRANGE):
            raise InputError(
                f"{what} look unlike all that this model was trained on. Their values run from"
                f" {some.min():.3g} to {some.max():.3g}, and the training frames had a mean of"
                f" {problem.mean.mean():.3g}: is it another scale, or another scene?"
            )
        return frames


def _array(what: str, values: ArrayLike) -> NDArray[Any]:
    try:
        array = unmasked(values)
    except (ValueError, TypeError) as error:
        raise InputError(f"{what} must be an array of numbers: {error}") from error
    if array.dtype.kind not in "biuf" or not array.size:
        raise InputError(f"{what} must hold numbers, not {array.dtype} {list(array.shape)}")
    return array


def _search(changes: dict[str, Any]) -> planning.Search:
    if unknown := changes.keys() - (vars(SEARCH).keys() - {"start"}):
        raise InputError(f"the search has no setting `{min(unknown)}`")
    return replace(SEARCH, **changes)
