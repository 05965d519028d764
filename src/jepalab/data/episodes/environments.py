"""Gymnasium environments, as frames, states and actions in NumPy arrays."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from jepalab.arrays import Floats
from jepalab.data.episodes.frames import is_picture, resized
from jepalab.errors import InputError
from jepalab.words import brief

MAZE = "maze"


@dataclass(frozen=True)
class Moment:
    frame: NDArray[Any]
    state: Floats | None  # what the environment tells of itself beside the frame
    reward: float = 0.0
    is_last: bool = False


class Environment:
    """Frames are the observations or, with `pixels`, pictures of them.

    Pictures are brought to `shape`, once that is set.
    """

    def __init__(
        self, name: str, options: Mapping[str, Any] | None, pixels: bool, render: bool = False
    ) -> None:
        self.name, self.shape = name, tuple[int, ...]()
        self.env = _made(name, dict(options or {}))
        self.has_pictures = is_picture(self.env.observation_space.shape or ())
        self._renders = pixels and not self.has_pictures
        if self._renders or (render and not self.has_pictures):
            self.env.close()
            self.env = _made(name, {"render_mode": "rgb_array", **(options or {})})
        self.actions: Any = self.env.action_space
        is_box = isinstance(self.actions, spaces.Box) and self.actions.dtype.kind == "f"
        if not (is_box or isinstance(self.actions, spaces.Discrete)):
            raise InputError(
                f"{name} has the actions {brief(str(self.actions))}; they must be Discrete, or a"
                " Box of floats"
            )

    def reset(self, seed: int) -> Moment:
        self.actions.seed(seed + 1)  # or the first action would go with the first state
        return self._moment(*self.env.reset(seed=seed))

    def step(self, action: Any) -> Moment:
        action = np.asarray(action, self.actions.dtype).reshape(self.actions.shape)
        seen, reward, ended, cut, info = self.env.step(action if action.ndim else int(action))
        return self._moment(seen, info, float(reward), bool(ended or cut))

    def random_action(self) -> NDArray[Any]:
        action = np.asarray(self.actions.sample())
        return action if isinstance(self.actions, spaces.Discrete) else action.ravel()

    def shown(self, now: Moment) -> NDArray[Any]:
        """The present as a picture for people."""
        return now.frame if now.frame.ndim > 1 else self.picture()

    def picture(self) -> NDArray[Any]:
        try:
            picture = np.asarray(self.env.render())
        except gymnasium.error.Error as error:
            raise InputError(f"{self.name} cannot draw itself: {error}") from error
        if not is_picture(picture.shape):
            raise InputError(f"{self.name} draws no pictures")
        return picture

    def _moment(self, seen: Any, info: Any, reward: float = 0.0, is_last: bool = False) -> Moment:
        space = self.env.observation_space
        frame = np.array(seen) if self.has_pictures else spaces.flatten(space, seen)
        state = info.get("state", frame if self._renders else None)
        frame = self.picture() if self._renders else np.asarray(frame)
        if frame.ndim > 1 and self.shape:
            frame = resized(frame[None], self.shape[:2])[0]
        state = None if state is None else np.asarray(state, np.float32).flatten()
        return Moment(frame if frame.ndim > 1 else frame.astype(np.float32), state, reward, is_last)


def _made(name: str, options: dict[str, Any]) -> Any:
    maze = gymnasium.envs.registration.EnvSpec(MAZE, "jepalab.data.episodes.maze:Maze")
    if ":" in name and "" not in sys.path:
        sys.path.append("")  # the module may be in the current folder, as under `python -m`
    try:
        return gymnasium.make(maze if name == MAZE else name, disable_env_checker=True, **options)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        hint = "; for one from a package, write MODULE:NAME" * isinstance(
            error, gymnasium.error.UnregisteredEnv
        )
        raise InputError(f"cannot make {name}: {brief(str(error)).rstrip('.')}{hint}") from error
