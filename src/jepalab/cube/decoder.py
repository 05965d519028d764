"""From a code back to its field. A meter of what a code keeps: prediction never goes through it."""

from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from jepalab import runs
from jepalab.arguments import checked
from jepalab.arrays import Floats32, as_rows, check_counts, check_memory
from jepalab.cube.encoder import Encoder
from jepalab.cube.lcn import LCN, History, Schedule, Watch
from jepalab.errors import InputError
from jepalab.folders import AnyPath

KIND = "decoder"


class Decoder:
    """Turns codes back into fields.

    An LCN on the encoder's whole cube, with the code on its low vertices.

    `depth` is 3 x dim unless given. With `last_tanh`, no output can pass 1.
    """

    @checked
    def __init__(
        self,
        encoder: Encoder,
        depth: int | None = None,
        span: int = 5,
        *,
        last_tanh: bool = False,
        seed: int = 0,
    ) -> None:
        depth = 3 * encoder.dim if depth is None else depth
        self.net, self._k = LCN(encoder.dim, depth, span, last_tanh, seed), int(encoder.k)
        self.scale: float | None = None  # the largest magnitude among the first training codes
        self.history = History()

    @checked
    def fit(
        self,
        codes: ArrayLike,
        fields: ArrayLike,
        *,
        epochs: int = Schedule.epochs,
        batch_size: int | None = Schedule.batch_size,
        rate: float = Schedule.rate,
        final_rate: float = Schedule.final_rate,
        validation: tuple[ArrayLike, ArrayLike] | None = None,
        watch: Watch | None = None,
    ) -> Self:
        """Train as `WorldModel.fit` does; `validation` is `(codes, fields)`."""
        schedule = Schedule(epochs, batch_size, rate, final_rate)
        inputs, targets = self._samples(codes, fields)
        scale = self.scale or float(np.abs(inputs).max(initial=0)) or 1.0
        held = None
        if validation is not None:
            others, answers = self._samples(*validation)
            held = others / scale, answers
        self.history = self.net.fit(inputs / scale, targets, schedule, held, watch)
        self.scale = scale
        return self

    def decode(self, codes: ArrayLike) -> Floats32:
        """[..., 2**k] -> [..., 2**dim]"""
        rows, leading = as_rows("codes", codes, 1 << self._k)
        check_memory("the decoded fields", len(rows) * self.net.size)
        fields = self.net.run(rows / self._fitted_scale(), self.net.size)
        return fields.reshape(*leading, self.net.size)

    @checked
    def save(self, folder: AnyPath, *, force: bool = False) -> None:
        """Write it as a run."""
        net = self.net
        record = {
            "cube": {"dim": net.dim, "k": self._k},
            "settings": {"depth": net.depth, "span": net.span, "last_tanh": net.last_tanh},
            "scale": self._fitted_scale(),
            "history": vars(self.history),
        }
        runs.save(folder, runs.Stored(KIND, record, {"weights": net.weights}), force)

    @classmethod
    @checked
    def load(cls, folder: AnyPath) -> Self:
        """Open a run that `save` wrote."""
        stored = runs.load(Path(folder), KIND)
        with runs.reading(Path(folder)):
            decoder = cls(Encoder(**stored.record["cube"]), **stored.record["settings"])
            decoder.net.weights, decoder.scale = stored.tensors["weights"], stored.record["scale"]
            decoder.history = History(**stored.record["history"])
        return decoder

    def _fitted_scale(self) -> float:
        if self.scale is None:
            raise InputError("this decoder has learned nothing yet; call fit first")
        return self.scale

    def _samples(self, codes: ArrayLike, fields: ArrayLike) -> tuple[Floats32, Floats32]:
        inputs, leading = as_rows("codes", codes, 1 << self._k)
        targets, count = as_rows("fields", fields, self.net.size)
        check_counts(codes=leading, fields=count)
        return inputs, targets
