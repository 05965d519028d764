"""A walker on a height map: predict the code of its next view from this view and its step.

If the model has understood the steps, giving it other walkers' steps must make it worse.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import jepalab
from jepalab.linear import ridge
from jepalab.measures import mse

SIDE, VIEW, REACH = 256, 16, 2  # of the map, of a view, and of a step along each axis


def height_map(rng):
    """Smooth hills: noise with its high frequencies damped."""
    frequency = np.hypot(*np.meshgrid(np.fft.fftfreq(SIDE), np.fft.fftfreq(SIDE)))
    spectrum = np.fft.fft2(rng.standard_normal((SIDE, SIDE))) * np.exp(-((frequency * 14) ** 2))
    heights = np.fft.ifft2(spectrum).real
    return 0.5 * heights / heights.std()


def walk(model, rng, n):
    """Codes before and after n steps on a new map, and the steps' codes."""
    views = sliding_window_view(height_map(rng), (VIEW, VIEW))
    here = rng.integers(REACH, len(views) - REACH, (n, 2))
    step = rng.integers(-REACH, REACH + 1, (n, 2))
    before, after = (model.encode(views[*place.T].reshape(n, -1)) for place in (here, here + step))
    return before, after, model.encode_action(step / REACH)


def main():
    rng = np.random.default_rng(0)
    model = jepalab.WorldModel(jepalab.Encoder(dim=8, k=6), depth=10)
    training, validation, test = (walk(model, rng, n) for n in (20_000, 2000, 2000))
    model.fit(*training, epochs=25, validation=validation)

    before, after, steps = test
    line = ridge(*((np.hstack([now, moves]), then) for now, then, moves in (training, validation)))
    errors = {
        "world model": mse(model.predict(before, steps), after),
        "world model, steps swapped": mse(model.predict(before, rng.permutation(steps)), after),
        "ridge": mse(line(np.hstack([before, steps])), after),
        "copy-last": mse(before, after),
        "zero": mse(0, after),
    }
    print("Mean squared error of the next code, on a map never seen:")
    for name, error in errors.items():
        print(f"  {name:28}{error:.5f}")
    return errors


if __name__ == "__main__":
    errors = main()
    rise = errors["world model, steps swapped"] / errors["world model"]
    print(f"Swapping the steps multiplies the error by {rise:.1f}.")
    raise SystemExit(0 if rise > 1.5 else "The model does not use the steps.")
