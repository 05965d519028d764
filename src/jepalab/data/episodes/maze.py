"""A small maze, seen from above, as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

SIDE = 64  # pixels, as are all lengths here
_WALL, _DOOR, _RADIUS, _SPEED, _PATCH = 2, 10, 2.0, 2.0, 14
_MOVES = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])
_CENTRES = np.arange(SIDE) + 0.5


class Maze(gymnasium.Env[Any, Any]):
    """Four rooms with textured floors. Of their four doors one is shut, and a red dot moves.

    `layout` seeds the walls, doors and floors. With `flicker`, a patch of the floor shows new noise
    in every frame. An action is a velocity or, if `discrete`, one of five moves. There is no
    reward, and `info["state"]` is the dot's place.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(
        self,
        layout: int = 0,
        flicker: bool = False,
        discrete: bool = False,
        render_mode: str | None = None,
    ) -> None:
        self.render_mode, self._flickers, self._is_discrete = render_mode, flicker, discrete
        self.observation_space = gymnasium.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
        velocities = gymnasium.spaces.Box(-1, 1, (2,))
        self.action_space = gymnasium.spaces.Discrete(len(_MOVES)) if discrete else velocities

        rng, walls = np.random.default_rng(layout), np.ones((SIDE, SIDE), bool)
        self.crossing = rng.integers(SIDE // 2 - 6, SIDE // 2 + 5, 2)  # of the inner walls
        walls[_WALL:-_WALL, _WALL:-_WALL] = False
        down, across = (x < _CENTRES for x in self.crossing)
        tiles = rng.normal(0, 18, (SIDE // 4, SIDE // 4, 3)).repeat(4, 0).repeat(4, 1)
        floor = rng.uniform(110, 210, (4, 3))[2 * down[:, None] + across] + tiles
        floor += rng.normal(0, 8, floor.shape)
        doors = []
        for axis, (line, other) in enumerate([self.crossing, self.crossing[::-1]]):
            walls.swapaxes(0, axis)[line : line + _WALL] = True
            for low, high in ((_WALL, other), (other + _WALL, SIDE - _WALL)):
                first = rng.integers(low + 2, high - _DOOR - 1)
                door = slice(line, line + _WALL), slice(first, first + _DOOR)
                doors.append(door[:: 1 - 2 * axis])
        shut, *opened = (doors[index] for index in rng.permutation(4))
        for door in opened:
            walls[door] = False
        floor[walls], floor[shut] = 30, (120, 80, 40)
        self._floor, side = floor.clip(0, 255).astype(np.uint8), int(2 * _RADIUS) + 1
        # By the top left pixel of the dot's square. Lists are quicker to look up than arrays.
        squares = sliding_window_view(np.pad(walls, (0, side - 1)), (side, side))
        self._touches_wall: list[list[bool]] = squares.any(axis=(2, 3)).tolist()
        self._patch = tuple(slice(x, x + _PATCH) for x in rng.integers(4, SIDE - _PATCH - 4, 2))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        self._place = [0.0, 0.0]
        while self._is_blocked(*self._place):
            self._place = self.np_random.uniform(0, SIDE, 2).tolist()
        return self.render(), {"state": np.array(self._place)}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Any]:
        velocity = _MOVES[action] if self._is_discrete else np.asarray(action).clip(-1, 1)
        (y, x), (down, across) = self._place, (velocity * _SPEED / 4).tolist()
        for _ in range(4):  # short moves along one axis at a time, so the dot slides along a wall
            y = y if self._is_blocked(y + down, x) else y + down
            x = x if self._is_blocked(y, x + across) else x + across
        self._place = [y, x]
        return self.render(), 0.0, False, False, {"state": np.array(self._place)}

    def render(self) -> Any:
        frame = self._floor.copy()
        if self._flickers:
            frame[self._patch] = self.np_random.integers(256, size=(_PATCH, _PATCH, 3))
        down, across = near = _around(self._place)
        distances = np.hypot(
            _CENTRES[down, None] - self._place[0], _CENTRES[across] - self._place[1]
        )
        cover = np.clip(_RADIUS + 0.5 - distances, 0, 1)[..., None]
        frame[near] = frame[near] * (1 - cover) + cover * (255, 0, 0)
        return frame

    def _is_blocked(self, y: float, x: float) -> bool:
        return min(y, x) < _RADIUS or self._touches_wall[int(y - _RADIUS)][int(x - _RADIUS)]


def _around(place: list[float]) -> tuple[slice, ...]:
    """The pixels that the dot touches."""
    return tuple(slice(int(x - _RADIUS), int(x + _RADIUS) + 1) for x in place)
