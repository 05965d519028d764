"""How well a world model predicts held-out episodes."""

import zlib

import numpy as np

from jepalab import measures
from jepalab.arrays import Floats32
from jepalab.data import probes
from jepalab.data.episodes.batches import Problem
from jepalab.data.episodes.dynamics import Dynamics
from jepalab.data.episodes.reading import Episodes
from jepalab.data.items import Indices
from jepalab.training.task import Score

MOST_MOMENTS = 2000
_AHEAD, _FARTHEST, _PATHS = 10, 20, 400


def steps_ahead(episodes: Episodes) -> int:
    """Of the metric. It is less in short episodes."""
    return int(np.clip(np.median(episodes.lengths) // 2, 1, _AHEAD))


def _some(episodes: Episodes, after: int, most: int) -> Indices:
    """Always the same moments, with a frame before them so that velocity shows."""
    moments = episodes.moments(int(episodes.lengths.max() > after), after)
    return np.random.default_rng(0).permutation(moments)[:most]


def futures(episodes: Episodes, most: int) -> Indices:
    """The frames [n, 1 + steps] from each moment that the metric asks about to its answer."""
    return episodes.around(_some(episodes, ahead := steps_ahead(episodes), most), 0, ahead)


def _actions(problem: Problem, episodes: Episodes, rows: Indices) -> Floats32:
    found = problem.encoded(episodes.actions[rows[:, :-1].ravel()])
    return found.reshape(len(rows), -1, problem.action_size)


def future_match(model: Dynamics, problem: Problem, episodes: Episodes, most: int) -> Score:
    """How often a prediction is nearer to its own frame than to those of up to 99 other moments.

    A tie is a miss, unless the two frames are the very same.
    """
    rows = futures(episodes, most)
    moments, actions = rows[:, 0], _actions(problem, episodes, rows)
    guesses = model.rollout(model.past(episodes, moments), actions)[:, -1].astype(float)
    truths = (embeddings := model.at(episodes, rows[:, -1])).astype(float)
    marks = np.array([zlib.crc32(frame.tobytes()) for frame in episodes.frames[rows[:, -1]]])
    hits = []
    for own in np.array_split(np.arange(len(rows)), -(-len(rows) // probes.CANDIDATES)):
        squares = (truths[own] ** 2).sum(axis=1)
        distances = squares - 2 * guesses[own] @ truths[own].T
        is_farther = distances > distances.diagonal()[:, None] + 1e-9 * squares.mean()
        hits += list((is_farther | (marks[own] == marks[own, None])).all(axis=1))
    owners = np.searchsorted(episodes.starts, moments, "right")
    interval = measures.percent_interval(np.array(hits), owners, len(hits))
    return Score(100 * float(np.mean(hits)), interval, embeddings)


def errors(
    model: Dynamics, problem: Problem, episodes: Episodes, swapped: bool = False
) -> list[float]:
    """After 1, 2, ... steps: the mean squared error, as a share of the embeddings' variance.

    With `swapped`, each moment is given the actions of another.
    """
    ahead = int(np.clip(np.median(episodes.lengths) - 1, 1, _FARTHEST))
    rows = episodes.around(moments := _some(episodes, ahead, _PATHS), 0, ahead)
    actions = _actions(problem, episodes, rows)
    guesses = model.rollout(model.past(episodes, moments), np.roll(actions, int(swapped), axis=0))
    truths = model.at(episodes, rows[:, 1:]).astype(float)
    variance = truths.reshape(-1, truths.shape[2]).var(axis=0).mean() + 1e-30
    return list(map(float, np.square(guesses - truths).mean(axis=(0, 2)) / variance))


def states_r2(model: Dynamics, known: Episodes, asked: Episodes) -> float | None:
    """How much of the true state a ridge probe reads from the embeddings of the last two frames."""
    pairs: list[Floats32] = []
    for part in (known, asked):
        if part.states is None:
            return None
        moments = _some(part, 0, MOST_MOMENTS)
        last, now = model.at(part, part.around(moments, 1, 0)).swapaxes(0, 1)
        pairs += [np.hstack([now, now - last]), part.states[moments]]
    return probes.explained_variance(*pairs) if pairs[1].shape[1] == pairs[3].shape[1] else None
