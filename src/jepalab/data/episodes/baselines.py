"""Plain world models, and the check by one of them that actions and frames are in step."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepalab import linear
from jepalab.arrays import Floats32
from jepalab.cube.encoder import Encoder
from jepalab.cube.world import stripes
from jepalab.data.episodes.batches import Problem
from jepalab.data.episodes.dynamics import Dynamics
from jepalab.data.episodes.reading import Episodes
from jepalab.errors import InputError

_COMPONENTS, _SAMPLE, _HISTORY = 64, 4096, 2
_LEAST_CHECKED = 200  # steps; fewer prove nothing


class Plain:
    """Methods that are fitted to the training episodes in a moment."""

    def __init__(self, problem: Problem, episodes: Episodes) -> None:
        self.problem, self.episodes = problem, episodes
        self._moments = np.random.default_rng(0).permutation(episodes.moments(0, 1))[:_SAMPLE]

    def components(self, frames: NDArray[Any]) -> Floats32:
        leading = self.problem.axes[:, :_COMPONENTS]
        return np.asarray(self.problem.standardised(frames) @ leading)

    def copying(self, embed: Any) -> Dynamics:
        return Dynamics(embed, lambda past, _: past[:, -1], 1)

    def ridge(self, embed: Any) -> Dynamics:
        """Ridge regression from the last two embeddings and the action to the next embedding."""

        def inputs(past: Floats32, actions: Floats32) -> Floats32:
            return np.hstack([past[:, -1], past[:, -1] - past[:, 0], actions])

        rows = self.episodes.around(self._moments, _HISTORY - 1, 1)
        seen = self.copying(embed).at(self.episodes, rows)
        x = inputs(seen[:, :-1], self.problem.encoded(self.episodes.actions[self._moments]))
        scale = x.std(axis=0) + 1e-6
        change = linear.fit(x / scale, seen[:, -1] - seen[:, -2], 1e-9, 1e-4)

        def step(past: Floats32, actions: Floats32) -> Floats32:
            return np.asarray(past[:, -1] + change(inputs(past, actions) / scale), np.float32)

        return Dynamics(embed, step, _HISTORY)

    @cached_property
    def reservoir(self) -> Dynamics:
        encoder = Encoder(7, 6)
        return self.ridge(
            lambda x: encoder.encode(stripes(self.components(x) / 3, encoder.field_size))
        )

    def check_in_step(self) -> None:
        """Refuse the actions if the change between two frames shows a neighbour of its action."""
        episodes = self.episodes
        moments = np.random.default_rng(0).permutation(episodes.moments(1, 2))[: _SAMPLE // 4]
        if len(moments) < _LEAST_CHECKED:
            return
        seen = self.copying(self.components).at(episodes, episodes.around(moments, 0, 1))
        changes, half, shown = seen[:, 1] - seen[:, 0], len(moments) // 2, {}
        for shift in (-1, 0, 1):
            actions = self.problem.encoded(episodes.actions[moments + shift])
            guesses = linear.fit(changes[:half], actions[:half], 1e-9, 1e-3)(changes[half:])
            errors = np.square(guesses - actions[half:]).mean(axis=0).sum()
            shown[shift] = 1 - errors / (actions[half:].var(axis=0).sum() + 1e-30)
        shift = max(shown, key=lambda shift: shown[shift])
        if shift and shown[shift] > 0.25 and shown[0] < 0.1 * shown[shift]:
            cure = {
                1: "actions[:, 1:] with observations[:, :-1]",
                -1: "actions[:, :-1] with observations[:, 1:]",
            }
            raise InputError(
                f"{episodes.name}: the actions are off by one. Action t must lead from observation"
                f" t to t + 1, but that change shows action t {'+' if shift > 0 else '-'} 1; use"
                f" {cure[shift]}"
            )
