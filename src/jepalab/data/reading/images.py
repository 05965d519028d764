"""Pictures of any size and depth, as arrays of one shape on the scale of 8 bits."""

import hashlib
import io
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from jepalab.arrays import check_memory, unmasked
from jepalab.data.items import MIN_SIDE, Layout
from jepalab.data.reading.collecting import Collector
from jepalab.data.reading.sources import Single, Sources, Stack
from jepalab.errors import InputError
from jepalab.machine import thread_count

DEFAULT_SIZE = 32  # within seconds or minutes, more pictures teach more than more pixels
MAX_CHANNELS = 32
_SAMPLE = 200  # pictures that decide the shape
_BACKDROP = 128  # behind what is transparent: black and white drawings both show on it
_SMALL_FILE = 20_000  # bytes; below it Python's share of the work is too large for threads to help
_CHUNK = 256
_TROUBLE = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)


def read(sources: Sources, size: int | None, like: Layout | None, found: Collector) -> Layout:
    layout = like or _layout(sources, size)
    count = sum(len(x.values) if isinstance(x, Stack) else 1 for x in sources.parts)
    check_memory(f"{count:,} images of this size", count * int(np.prod(layout.shape)) // 2)

    def decoded(part: Single | Stack) -> tuple[NDArray[Any], bytes] | InputError:
        try:
            return _pictures(part, layout)
        except InputError as error:
            return error

    files = [x.content for x in _sample(sources) if isinstance(x, Single)]
    sizes = [x.stat().st_size for x in files if isinstance(x, Path) and x.exists()]
    with ThreadPoolExecutor(thread_count()) as pool, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of odd metadata, and of sizes below the refusal
        each: Any = pool.map if sum(sizes) > _SMALL_FILE * len(sizes) else map
        for first in range(0, len(sources.parts), _CHUNK):
            parts = sources.parts[first : first + _CHUNK]
            for part, result in zip(parts, each(decoded, parts), strict=True):
                if isinstance(result, InputError):
                    found.skip(part, result)
                else:
                    found.add_whole(part, *result)
    return layout


def _sample(sources: Sources) -> list[Single | Stack]:
    return sources.parts[:: 1 + len(sources.parts) // _SAMPLE]


def _layout(sources: Sources, size: int | None) -> Layout:
    """The usual picture's proportions. Files count as colour until all are seen to be grey."""
    shapes: list[tuple[int, ...]] = []
    own_units = False
    for part in _sample(sources):
        values = part.values if isinstance(part, Stack) else [part.content]
        own_units |= any(map(_has_own_units, [values] if hasattr(values, "shape") else values))
        for one in values[:: 1 + len(values) // _SAMPLE]:
            try:
                picture = one if isinstance(one, np.ndarray) else _opened(one, None)[0]
            except InputError:
                continue
            own_units |= isinstance(one, Path) and _has_own_units(picture)
            shapes.append((*picture.shape[:2], np.atleast_3d(picture).shape[2]))
            if isinstance(one, Path | Image.Image):
                shapes[-1] = (*shapes[-1][:2], 3)
    sides = np.median(shapes or [(DEFAULT_SIZE,) * 3], axis=0)[:2]
    ratio = np.clip(sides[0] / sides[1], 1 / 4, 4) ** 0.5
    side = size or min(sides.prod() ** 0.5, DEFAULT_SIZE)
    height, width = (max(round(side * x), MIN_SIDE) for x in (ratio, 1 / ratio))
    channels = max((shape[2] for shape in shapes), default=3)
    if channels > MAX_CHANNELS:
        raise InputError(
            f"{sources.name} has images of {channels} channels and the limit is {MAX_CHANNELS}; the"
            " order of the axes is [n, height, width, channels]"
        )
    return Layout("images", (height, width, channels), own_units=own_units)


def _has_own_units(values: Any) -> bool:
    is_float = isinstance(values, np.ndarray) and values.dtype.kind == "f"
    return is_float and bool(np.fmax.reduce(values, axis=None) > 1.001)


def _pictures(part: Single | Stack, layout: Layout) -> tuple[NDArray[Any], bytes]:
    """[n, *layout.shape], and what the hash takes of them."""
    if isinstance(part, Single):
        picture, content = _opened(part.content, layout)
        return _fitted(str(part.content)[:200], picture[None], layout), content
    name = part.file or "the data"
    if isinstance(part.values, np.ndarray):
        pictures = _fitted(name, part.values, layout)
    else:
        each = (_fitted(name, _opened(x, layout)[0][None], layout) for x in part.values)
        pictures = np.concatenate(list(each))
    return pictures, hashlib.sha256(np.ascontiguousarray(pictures).data).digest()


def _opened(source: Any, layout: Layout | None) -> tuple[NDArray[Any], bytes]:
    """One picture, upright, as [height, width, channels]; and a hash of its file."""
    if not isinstance(source, Path | Image.Image):
        return np.atleast_3d(array := unmasked(source)), array.tobytes()
    try:
        content = source.read_bytes() if isinstance(source, Path) else b""
        image = Image.open(io.BytesIO(content)) if isinstance(source, Path) else source.copy()
        if layout is None or min(image.size) >= 8 * max(layout.shape[:2]):
            # A JPEG file decodes many times as fast at a part of its size.
            image.draft(None, (4 * max(layout.shape[:2]) if layout else 256,) * 2)
        if "exif" in image.info or image.format != "JPEG":
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):
            picture = np.asarray(image).clip(0, 2**16 - 1).astype(np.uint16)
        elif image.has_transparency_data:
            picture = np.asarray(image.convert("RGBA"))
        else:
            picture = np.asarray(image if image.mode in ("L", "RGB", "F") else image.convert("RGB"))
    except _TROUBLE as error:
        known = isinstance(error, UnidentifiedImageError)
        cause = "damaged, or in a format that Pillow lacks" if known else error
        raise InputError(f"{source}: not a readable image ({cause})") from error
    return np.atleast_3d(picture), hashlib.sha256(content or picture.tobytes()).digest()


def _fitted(name: str, pictures: NDArray[Any], layout: Layout) -> NDArray[Any]:
    """[n, height, width, channels] in the layout's shape: uint8 if they were, else float32."""
    if pictures.dtype == np.uint8 and pictures.shape[1:] == layout.shape:
        return pictures
    if pictures.ndim != 4:
        raise InputError(f"{name}: an image has 2 or 3 axes, not shape {list(pictures.shape[1:])}")
    scale: float = {"uint16": 1 / 257, "bool": 255}.get(pictures.dtype.name, 1)
    if pictures.dtype.kind == "f":
        if not (finite := np.isfinite(pictures).all(axis=(1, 2, 3))).all():
            raise InputError(f"{name}: image {np.argmin(finite)} has NaN or infinite values")
        scale = 1 if layout.own_units or _has_own_units(pictures) else 255
    is_8_bits = pictures.dtype == np.uint8
    found = np.empty((len(pictures), *layout.shape), np.uint8 if is_8_bits else np.float32)
    for index, picture in enumerate(pictures):
        picture = picture if is_8_bits else picture.astype(np.float32) * np.float32(scale)
        found[index] = _resized(_with_channels(name, picture, layout.shape[2]), layout)
    return found


def _with_channels(name: str, picture: NDArray[Any], wanted: int) -> NDArray[Any]:
    """One grey channel stays one: it is copied after it has shrunk."""
    has = picture.shape[2]
    if has == wanted:
        return picture
    if has > 4 or wanted not in (1, 3, 4):
        raise InputError(f"{name} has images of {has} channels, where {wanted} are needed")
    values = picture.astype(np.float32) if has != 1 else picture
    if has in (2, 4):
        values = _BACKDROP + (values[..., :-1] - _BACKDROP) * (values[..., -1:] / 255)
    if wanted == 1 and values.shape[2] == 3:
        values = values @ np.array([[0.299], [0.587], [0.114]], np.float32)
    if wanted == 4:
        opaque = np.full_like(values[..., :1], 255)
        values = np.concatenate([np.broadcast_to(values, (*values.shape[:2], 3)), opaque], axis=2)
    return values.round().astype(np.uint8) if picture.dtype == np.uint8 and has != 1 else values


def _resized(picture: NDArray[Any], layout: Layout) -> NDArray[Any]:
    if picture.shape[:2] == layout.shape[:2]:
        return picture
    is_rgb = picture.dtype == np.uint8 and picture.shape[2] == 3
    planes = [picture] if is_rgb else np.moveaxis(picture, 2, 0)
    size = layout.shape[1], layout.shape[0]
    shrunk = (Image.fromarray(x).resize(size, Image.Resampling.BILINEAR) for x in planes)
    return np.dstack(list(map(np.asarray, shrunk)))
