"""Random views of standardised images and series. Each gives [n * count, ...], item by item."""

from jepalab.nn.backend import Array, Backend

_ASPECT, _GREY = 0.2, 0.2  # the log of the most that a crop is squeezed; the share of grey views
_LEAST_SIDE = 8


def of_images(
    be: Backend,
    key: Array,
    x: Array,
    count: int,
    sides: tuple[float, float] = (0.4, 0.8),
    flip: float = 0.5,
    colour: float = 0.6,
    light: float = 0.5,
) -> Array:
    """Crops of x [n, height, width, channels] at half its size, with their colours changed.

    `sides` is the range of a crop's side over the image's, and `flip` the share that is mirrored.
    """
    xp, (n, height, width, channels), keys = be.xp, x.shape, be.split(key, 2)
    side, aspect, top, left, turn, grey, vivid, contrast, bright = be.uniform(
        keys[0], (9, n, count)
    )
    side, aspect = sides[0] + (sides[1] - sides[0]) * side, xp.exp(_ASPECT * (2 * aspect - 1))

    def sampler(length: int, share: Array, place: Array, sign: Array) -> Array:
        """Interpolation as matrices [n, count, pixels, length], quicker than picking pixels."""
        share, pixels = xp.minimum(share, 1), max(length // 2, _LEAST_SIDE)
        steps = (xp.arange(pixels) + 0.5) / pixels - 0.5
        at = (share / 2 + place * (1 - share))[..., None] + (share * sign)[..., None] * steps
        at = xp.clip(at * length - 0.5, 0, length - 1)
        return xp.maximum(1 - xp.abs(at[..., None] - xp.arange(length)), 0)

    def each(values: Array) -> Array:
        return values[..., None, None, None]

    down = sampler(height, side * aspect, top, 1)
    across = sampler(width, side / aspect, left, xp.where(turn < flip, -1, 1))
    y = down.reshape(n, -1, height) @ x.transpose(0, 1, 3, 2).reshape(n, height, -1)
    y = y.reshape(n, count, -1, width) @ across.transpose(0, 1, 3, 2)
    y = y.reshape(n, count, -1, channels, y.shape[-1])
    if channels == 3 and colour:
        shade = (y[:, :, :, :1] + y[:, :, :, 1:2] + y[:, :, :, 2:]) / 3
        tint = colour / 2 * be.normal(keys[1], (n, count, 1, 3, 1))
        y = shade + each(grey >= _GREY) * ((y - shade) * each(1 + colour * (2 * vivid - 1)) + tint)
    y = y * each(xp.exp(light * (2 * contrast - 1))) + each(2 * light * (2 * bright - 1))
    return y.transpose(0, 1, 2, 4, 3).reshape(n * count, -1, y.shape[-1], channels)


def of_series(
    be: Backend,
    key: Array,
    x: Array,
    count: int,
    share: float = 0.35,
    stretch: float = 0.1,
    gap: float = 0.5,
    gain: float = 0.3,
    drift: float = 0.2,
) -> Array:
    """Stretches of x [n, time, channels], each `share` of its length, and a little distorted.

    `stretch` and `gain` are logs of how much time and amplitude are scaled, `gap` is the longest
    share that is flattened, and `drift` moves the level and the slope by so many deviations.
    """
    xp, (n, time, channels), keys = be.xp, x.shape, be.split(key, 2)
    speed, place, gap_place, gap_length = be.uniform(keys[0], (4, n, count, 1))
    scale, level, slope = be.normal(keys[1], (3, n, count, 1, channels))
    rows = max(int(time * share), 4)
    span, along = (
        xp.minimum(rows * xp.exp(stretch * (2 * speed - 1)), time - 1),
        xp.linspace(0, 1, rows),
    )
    at = xp.clip(place * (time - 1 - span) + span * along, 0, time - 1.001)
    before, flat = at.astype(xp.int32), x.reshape(-1, channels)
    past, before = (at - before)[..., None], before + time * xp.arange(n)[:, None, None]
    y = flat[before] * (1 - past) + flat[before + 1] * past

    mean, kept = y.mean(axis=2, keepdims=True), xp.abs(along - gap_place) >= gap * gap_length / 2
    moved = drift * x.std(axis=1)[:, None, None] * (level + slope * (2 * along[:, None] - 1))
    y = mean + (y - mean) * kept[..., None] * xp.exp(gain * scale) + moved
    return y.reshape(n * count, rows, channels)
