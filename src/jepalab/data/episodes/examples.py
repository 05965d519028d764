"""What a report shows of a world model: plans, as the real frames nearest to what it imagines."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepalab.data.episodes.frames import drawn
from jepalab.data.episodes.model import SEARCH, LearnedWorld
from jepalab.data.episodes.reading import Episodes
from jepalab.training.task import Gallery

_ROWS, _SHOWN, _STEPS, _POOL = 4, 8, 80, 8000


def plans(model: LearnedWorld, episodes: Episodes) -> Gallery:
    own, pool = model.dynamics, np.random.default_rng(0).permutation(len(episodes.frames))[:_POOL]
    embeddings, ends = own.at(episodes, pool), np.resize(pool, (2, _ROWS))
    past, goals = own.past(episodes, ends[0]), own.at(episodes, ends[1:].T.repeat(own.history, 1))
    path, costs = [], []
    for step in range(_STEPS):
        plan = model.search(past, goals, replace(SEARCH, seed=step))
        past = np.concatenate([past[:, 1:], own.rollout(past, plan.actions[:, :1])], axis=1)
        path.append(past[:, -1])
        costs.append(plan.cost)

    def shown(caption: str, frame: int) -> tuple[str, NDArray[Any]]:
        if (x := episodes.frames[frame]).ndim > 1:
            return caption, drawn(x)
        return caption, _bars((x - model.problem.mean) / model.problem.scale)

    rows = []
    for index, left in enumerate(np.transpose(costs)):
        last, row = np.argmax(left <= left.min() + 0.5), [shown("start", ends[0, index])]
        for step in np.linspace(-1, max(int(last), _SHOWN - 1), _SHOWN + 1)[1:].astype(int):
            nearest = np.square(embeddings - path[step][index]).sum(axis=1).argmin()
            row.append(shown(f"step {step + 1}", pool[nearest]))
        rows.append([*row, shown("goal", ends[1, index])])
    note = (
        "The model plans from one held-out frame to another, and follows its own predictions."
        " Each step is shown as the held-out frame nearest to the predicted embedding."
    )
    note += " A bar is one of its values, against their mean." * (episodes.frames.ndim == 2)
    return Gallery("Plans", note, rows)


def _bars(values: NDArray[Any]) -> NDArray[np.uint8]:
    """A picture of up to 16 standardised values, from -3 to 3."""
    heights, values = np.linspace(3, -3, 61)[:, None], values[:16].repeat(8)
    is_bar = (heights * (heights - values) <= 0) & (np.arange(len(values)) % 8 > 0)
    return np.where(is_bar[..., None], (37, 99, 168), (235, 235, 235)).astype(np.uint8)


def thirds(episodes: Episodes, moments: NDArray[Any]) -> list[str]:
    """Groups that colour the embeddings' map by the first two values of the true state."""
    if episodes.states is None:
        return []
    states = episodes.states[moments, :2]
    names = "low", "middle", "high"
    levels = (states > np.quantile(states, [1 / 3, 2 / 3], axis=0)[:, None]).sum(axis=0)
    return [", ".join(f"state {n} {names[x]}" for n, x in enumerate(row)) for row in levels]
