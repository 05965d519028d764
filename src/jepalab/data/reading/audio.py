"""Sound as a series of spectra. A model that is trained for seconds cannot learn that step."""

from functools import cache

import numpy as np

from jepalab.arrays import Floats

LEAST_RATE = 4000  # a slower recording is a sensor's, and stays a waveform
HOP_SECONDS, BANDS = 0.01, 40
_FRAME_SECONDS, _HIGHEST_HERTZ = 0.032, 20_000
_SILENCE = 1e-13  # power in one hertz, about that of the rounding to 16 bits
_CHUNK = 1024


def spectra(samples: Floats, rate: float, top: float) -> Floats:
    """[samples, channels] -> log power [frames, BANDS] of the channels' mean, up to `top` hertz.

    Frames are in seconds and bands in hertz, so a sound gives much the same at any rate.
    """
    size = round(_FRAME_SECONDS * rate)
    sound = np.pad(np.nan_to_num(samples.mean(axis=1)), (0, max(size - len(samples), 0)))
    starts = np.arange(0, len(sound) - size + 0.5, HOP_SECONDS * rate).astype(int)
    frames, taper = np.lib.stride_tricks.sliding_window_view(sound, size), np.hanning(size)
    bands = _bands(size, rate, min(top, _HIGHEST_HERTZ)) / (rate * (taper**2).sum())
    power = [
        np.abs(np.fft.rfft(frames[starts[first : first + _CHUNK]] * taper)) ** 2 @ bands
        for first in range(0, len(starts), _CHUNK)
    ]
    return np.asarray(np.log(np.concatenate(power) + _SILENCE), np.float32)


@cache
def _bands(size: int, rate: float, top: float) -> Floats:
    """[frequencies, BANDS]: triangles, evenly spaced on the mel scale, each of which sums to 1."""
    places = np.log1p(np.fft.rfftfreq(size, 1 / rate) / 700) / np.log1p(top / 700) * (BANDS + 1)
    weights = np.maximum(1 - np.abs(places[:, None] - np.arange(1, BANDS + 1)), 0)
    return np.asarray(weights / np.maximum(weights.sum(axis=0), 1e-9))
