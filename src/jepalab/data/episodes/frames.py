"""Frames: the pictures or vectors that are observed, and how a model is shown them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from jepalab.data.items import MIN_SIDE
from jepalab.data.reading.images import DEFAULT_SIZE, MAX_CHANNELS
from jepalab.errors import InputError

MAX_FRAMES = 5_000_000  # of all episodes together
_LARGEST = 1e15  # its square fits in float32


@dataclass(frozen=True)
class FrameForm:
    given: tuple[int, ...]  # the shape of one frame in the user's data
    shape: tuple[int, ...]  # and as the model's input: (height, width, channels) or (values,)

    def __post_init__(self) -> None:
        vars(self).update(given=tuple(self.given), shape=tuple(self.shape))

    @staticmethod
    def of(name: str, given: tuple[int, ...], size: int | None) -> FrameForm:
        shape = (*given[1:], given[0]) if _has_channels_first(given) else given
        if len(shape) > 3 or (is_picture(shape) and math.prod(shape[2:]) > MAX_CHANNELS):
            raise InputError(
                f"{name} has frames of shape {list(given)}; a frame is a vector, or a picture"
                f" [height, width, channels] of up to {MAX_CHANNELS} channels"
            )
        if not is_picture(shape):
            return FrameForm(given, (math.prod(given),))
        return FrameForm(given, (*sides_for(shape, size or DEFAULT_SIZE), math.prod(shape[2:])))

    @property
    def is_picture(self) -> bool:
        return len(self.shape) > 1

    def check(self, name: str, given: tuple[int, ...]) -> None:
        if given != self.given:
            raise InputError(
                f"{name} has frames of shape {list(given)}, and this model's are {list(self.given)}"
            )

    def shrunk(self, frames: NDArray[Any]) -> NDArray[Any]:
        """[n, *given] -> [n, *shape], as float32 unless they are pictures of 8 bits."""
        if not (self.is_picture and frames.dtype == np.uint8):
            frames = frames.astype(np.float32, copy=False)
        if self.is_picture:
            frames = np.moveaxis(frames, 1, -1) if _has_channels_first(self.given) else frames
            frames = resized(frames, self.shape[:2])
        return frames.reshape(len(frames), *self.shape)


def _has_channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] < MIN_SIDE <= min(shape[1:])


def check_finite(what: str, rows: NDArray[Any], places: NDArray[Any]) -> None:
    """`places` [n, axes] says where each row is in the user's array."""
    if rows.dtype.kind == "f" and not (fine := np.abs(rows) < np.float32(_LARGEST)).all():
        row = fine.reshape(len(rows), -1).all(axis=1).argmin()
        raise InputError(
            f"{what}{places[row].tolist() or ''} has {rows[~fine][0]}: NaN and infinite values are"
            " refused. If it pads a short episode, give `lengths`"
        )


def is_picture(shape: tuple[int, ...]) -> bool:
    """Whether one frame is [height, width] or [height, width, channels]. Others are vectors."""
    return len(shape) in (2, 3) and min(shape[:2]) >= MIN_SIDE


def sides_for(shape: tuple[int, ...], size: int) -> tuple[int, int]:
    """The height and width, in the picture's proportions, that have at most `size`² pixels."""
    scale = min(size / math.sqrt(shape[0] * shape[1]), 1)
    return max(round(shape[0] * scale), MIN_SIDE), max(round(shape[1] * scale), MIN_SIDE)


def drawn(frame: NDArray[Any]) -> NDArray[np.uint8]:
    """A picture of any type and channels as [height, width, 3] of 8 bits."""
    if frame.dtype != np.uint8:
        frame = frame.astype(float) - frame.min()
        frame = (255 * frame / (frame.max() or 1)).astype(np.uint8)
    frame = np.atleast_3d(frame)
    return np.ascontiguousarray(frame[..., [0, 1, 2] if frame.shape[2] >= 3 else [0, 0, 0]])


def resized(pictures: NDArray[Any], sides: tuple[int, ...]) -> NDArray[Any]:
    """[n, height, width, ...] with each new pixel the mean of those that it covers."""
    if pictures.shape[1:3] == sides:
        return pictures
    # One above the other they are one picture, and no new pixel covers parts of two.
    tall = pictures.reshape(len(pictures) * pictures.shape[1], pictures.shape[2], -1)
    tall = tall if tall.dtype == np.uint8 else tall.astype(np.float32, copy=False)
    planes = [tall] if tall.dtype == np.uint8 and tall.shape[2] == 3 else np.moveaxis(tall, 2, 0)
    size = sides[1], len(pictures) * sides[0]
    shrunk = [np.asarray(Image.fromarray(x).resize(size, Image.Resampling.BOX)) for x in planes]
    return np.dstack(shrunk).reshape(len(pictures), *sides, *pictures.shape[3:])
