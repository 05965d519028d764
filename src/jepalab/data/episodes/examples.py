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
        x, problem = episodes.frames[frame], model.problem
        return caption, drawn(x) if x.ndim > 1 else (x - problem.mean) / problem.scale

    rows = []
    for index, left in enumerate(np.transpose(costs)):
        last, row = np.argmax(left <= left.min() + 0.5), [shown("start", ends[0, index])]
        for step in np.linspace(0, last, _SHOWN + 1)[1:].astype(int):
            nearest = np.square(embeddings - path[step][index]).sum(axis=1).argmin()
            row.append(shown(f"step {step + 1}", pool[nearest]))
        rows.append([*row, shown("goal", ends[1, index])])
    note = (
        "The model plans from one held-out frame to another, and follows its own predictions."
        " Each step is shown as the held-out frame nearest to the predicted embedding."
    )
    return Gallery("Plans", note, rows)


def thirds(episodes: Episodes, moments: NDArray[Any]) -> list[str]:
    """Groups that colour the embeddings' map by the first two values of the true state."""
    if episodes.states is None:
        return []
    states = episodes.states[moments, :2]
    levels = (states > np.quantile(states, [1 / 3, 2 / 3], axis=0)[:, None]).sum(axis=0)
    return ["state " + ", ".join(("low", "middle", "high")[x] for x in row) for row in levels]
