"""`record`: episodes of random play in a Gymnasium environment."""

import zipfile
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jepalab.arguments import checked
from jepalab.arrays import check_memory
from jepalab.data.episodes.environments import Environment
from jepalab.data.episodes.frames import MAX_FRAMES, sides_for
from jepalab.data.items import MAX_SIZE, MIN_SIDE
from jepalab.errors import check_range, check_seed
from jepalab.folders import AnyPath
from jepalab.outputs import MAKER, output
from jepalab.training.task import Record


@checked
def record(
    env: str,
    *,
    out: AnyPath,
    episodes: int = 400,
    steps: int = 100,
    pixels: bool = False,
    size: int = 64,
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    force: bool = False,
    watch: Callable[[float], None] | None = None,
) -> Record:
    """Write episodes of up to `steps` random actions to an .npz file, for `train`.

    `env` is "maze" or what `gymnasium.make` takes, with `options` as its keyword arguments. With
    `pixels`, pictures of the environment are recorded. Pictures shrink to about `size` a side.
    """
    check_range("`steps=`", steps, 1, MAX_FRAMES // 2)
    check_range("`episodes=`", episodes, 1, MAX_FRAMES // (steps + 1))
    check_range("`size=`", size, MIN_SIDE, MAX_SIZE)
    seeds = np.random.default_rng([check_seed(seed), 0]).integers(2**31, size=episodes).tolist()
    target, world = output(out, [".npz"], force), Environment(env, options, pixels)
    with world.env:
        shape = world.reset(seed).frame.shape
        world.shape = sides_for(shape, size) if len(shape) > 1 else ()
        first = world.reset(seed)
        like = {
            "observations": first.frame,
            "actions": world.random_action(),
            "states": first.state,
        }
        needed = sum(x.nbytes for x in like.values() if x is not None) * episodes * (steps + 1)
        check_memory("these episodes", needed // 4)
        arrays = {
            key: np.zeros((episodes, steps + (key != "actions"), *x.shape), x.dtype)
            for key, x in like.items()
            if x is not None
        }
        lengths = np.zeros(episodes, int)
        for episode in range(episodes):
            now = world.reset(seeds[episode])
            for step in range(steps + 1):
                arrays["observations"][episode, step], lengths[episode] = now.frame, step
                if "states" in arrays:
                    arrays["states"][episode, step] = now.state
                if now.is_last or step == steps:
                    break
                arrays["actions"][episode, step] = world.random_action()
                now = world.step(arrays["actions"][episode, step])
            if watch:
                watch((episode + 1) / episodes)
    arrays = {key: x[:, : x.shape[1] - steps + lengths.max()] for key, x in arrays.items()}
    with (
        target.open() as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.comment = MAKER.encode()
        for key, array in (arrays | {"lengths": lengths}).items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
    return {
        "out": str(target.path),
        "episodes": episodes,
        "frames": int(lengths.sum()) + episodes,
        "frame_shape": list(first.frame.shape),
        "has_states": "states" in arrays,
    }
