"""A world model: from a code, and an action if there is one, to the next code."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from jepalab import runs
from jepalab.arguments import checked
from jepalab.arrays import Floats32, as_rows, check_counts, check_memory
from jepalab.cube import planning
from jepalab.cube.encoder import ActionEncoder, Encoder
from jepalab.cube.lcn import LCN, History, Schedule, Watch, check_shape
from jepalab.errors import InputError, check_range, check_seed, check_whole
from jepalab.folders import AnyPath
from jepalab.nn.backend import check_backend

KIND = "world model"


class WorldModel:
    """Predicts the next code from the present one, and plans with that.

    An LCN on the codes of a frozen encoder. Its first `fit` decides whether it takes actions.

    `depth` is 3k unless given. Arrays may have any leading axes, or none. With `backend`, "jax"
    or "mlx", it runs there and not in the CPU kernels.
    """

    @checked
    def __init__(
        self,
        encoder: Encoder,
        depth: int | None = None,
        span: int = 5,
        *,
        last_tanh: bool = True,
        action_scale: float = 0.5,
        seed: int = 0,
        backend: str | None = None,
    ) -> None:
        self.encoder, self.backend = encoder, backend and check_backend(backend)
        self.depth, self.span = 3 * encoder.k if depth is None else depth, span
        check_shape(encoder.k, self.depth, span)
        check_range("action_scale", action_scale, 0, 1000)
        check_seed(seed)
        self.last_tanh, self.action_scale, self.seed = last_tanh, action_scale, seed
        self.net: LCN | None = None
        self.history = History()  # of the last `fit`
        self._size = encoder.code_size

    @cached_property
    def action_encoder(self) -> Encoder:
        return ActionEncoder(**self.encoder.settings() | {"dim": self.encoder.k})

    def encode(self, fields: ArrayLike) -> Floats32:
        """[..., at most 2**dim] -> [..., 2**k]. A shorter vector is painted as equal stripes."""
        rows, leading = as_rows("fields", fields, None)
        if rows.shape[1] < (size := self.encoder.field_size):
            check_memory("these fields", len(rows) * size)
            rows = stripes(rows, size)
        return self.encoder.encode(rows.reshape(*leading, rows.shape[1]), backend=self.backend)

    def encode_action(self, actions: ArrayLike) -> Floats32:
        """Action vectors [..., at most 2**k] -> action codes [..., 2**k].

        A vector is painted as equal stripes. Scale its values to about -1..1.
        """
        rows, leading = as_rows("actions", actions, None)
        if rows.shape[1] > self._size:
            raise InputError(
                f"an action has at most 2**k = {self._size} values, not {rows.shape[1]};"
                " give n actions as [n, values]"
            )
        codes = self.action_encoder.encode(stripes(rows, self._size), backend=self.backend)
        return (codes * np.float32(self.action_scale)).reshape(*leading, self._size)

    @checked
    def fit(
        self,
        codes: ArrayLike,
        next_codes: ArrayLike,
        actions: ArrayLike | None = None,
        *,
        epochs: int = Schedule.epochs,
        batch_size: int | None = Schedule.batch_size,
        rate: float = Schedule.rate,
        final_rate: float = Schedule.final_rate,
        validation: Sequence[ArrayLike] | None = None,
        watch: Watch | None = None,
    ) -> Self:
        """Train, going on from any earlier `fit`. `actions` are codes from `encode_action`.

        `validation` is `(codes, next_codes)`, with actions as a third item if there are any; the
        weights of its best epoch are kept. `batch_size=None` takes all the data in each step.
        """
        schedule = Schedule(epochs, batch_size, rate, final_rate)
        dim = self.encoder.k + (actions is not None)
        net = self.net or LCN(dim, self.depth, self.span, self.last_tanh, self.seed, self.backend)

        def samples(now: Any, then: Any, moves: Any = None) -> tuple[Floats32, Floats32]:
            inputs, leading = self._inputs(net, now, moves)
            targets, count = as_rows("next_codes", then, self._size)
            check_counts(codes=leading, next_codes=count)
            return inputs, targets

        if validation is not None and len(validation) not in (2, 3):
            raise InputError("validation is (codes, next_codes) or (codes, next_codes, actions)")
        held = None if validation is None else samples(*validation)
        self.history = net.fit(*samples(codes, next_codes, actions), schedule, held, watch)
        self.net = net
        return self

    def predict(self, codes: ArrayLike, actions: ArrayLike | None = None) -> Floats32:
        """The next codes: [..., 2**k] -> [..., 2**k]."""
        net = self._fitted()
        inputs, leading = self._inputs(net, codes, actions)
        return net.run(inputs, self._size).reshape(*leading, self._size)

    def rollout(
        self, codes: ArrayLike, actions: ArrayLike | None = None, *, steps: int | None = None
    ) -> Floats32:
        """Feed predictions back in: [..., 2**k] -> [..., steps, 2**k].

        Give action codes [..., steps, 2**k], or `steps` for a model without actions.
        """
        rows, leading = as_rows("codes", codes, self._size)
        moves = None
        if actions is not None:
            moves, shape = as_rows("actions", actions, self._size)
            if shape[:-1] != leading or not shape or steps not in (None, shape[-1]):
                wanted = [*leading, steps or "steps", self._size]
                raise InputError(f"actions must have shape {wanted}, not {[*shape, self._size]}")
            steps = shape[-1]
            moves = moves.reshape(len(rows), steps, self._size)
        if steps is None:
            raise InputError("a rollout needs actions, or steps=N for a model without them")
        check_whole("steps", steps, 1, 2**40)
        check_memory("this rollout", rows.size * int(steps))
        path = np.empty((len(rows), steps, self._size), np.float32)
        for step in range(steps):
            path[:, step] = rows = self.predict(rows, None if moves is None else moves[:, step])
        return path.reshape(*leading, steps, self._size)

    def plan(
        self, codes: ArrayLike, goals: ArrayLike, low: ArrayLike, high: ArrayLike, **search: Any
    ) -> planning.Plan:
        """Find action vectors between `low` and `high` that take each code to its goal.

        `search` takes the fields of `jepalab.cube.planning.Search`, such as `horizon`.
        """
        if self._fitted().size == self._size:
            raise InputError("this model was fitted without actions, so it cannot plan")
        return planning.plan(
            lambda now, moves: self.predict(now, self.encode_action(moves)),
            self._size,
            codes,
            goals,
            low,
            high,
            planning.Search(**search),
        )

    @checked
    def save(self, folder: AnyPath, *, force: bool = False) -> None:
        """Write a run, with the reservoirs in it."""
        net = self._fitted()
        tensors = {"weights": net.weights} | self.encoder.packed("encoder")
        if net.size > self._size:
            tensors |= self.action_encoder.packed("action_encoder")
        settings = {"depth": net.depth, "span": net.span, "last_tanh": net.last_tanh}
        record = {
            "encoder": self.encoder.settings(),
            "settings": settings
            | {"action_scale": float(self.action_scale), "seed": int(self.seed)},
            "history": vars(self.history),
        }
        runs.save(folder, runs.Stored(KIND, record, tensors), force)

    @classmethod
    @checked
    def load(cls, folder: AnyPath, *, backend: str | None = None) -> Self:
        """Open a run that `save` wrote."""
        stored = runs.load(Path(folder), KIND)
        record, tensors = stored.record, stored.tensors
        with runs.reading(Path(folder)):
            encoder = Encoder(**record["encoder"]).unpacked(tensors, "encoder")
            model = cls(encoder, **record["settings"], backend=backend)
            acts = "action_encoder/input" in tensors
            if acts:
                model.action_encoder = model.action_encoder.unpacked(tensors, "action_encoder")
            dim = model.encoder.k + acts
            model.net = LCN(dim, model.depth, model.span, model.last_tanh, model.seed, backend)
            model.net.weights, model.history = tensors["weights"], History(**record["history"])
        return model

    def _fitted(self) -> LCN:
        if self.net is None:
            raise InputError("this model has learned nothing yet; call fit first")
        return self.net

    def _inputs(
        self, net: LCN, codes: ArrayLike, actions: ArrayLike | None
    ) -> tuple[Floats32, tuple[int, ...]]:
        if (actions is None) != (net.size == self._size):
            how = (
                "with actions, so it needs"
                if actions is None
                else "without actions, so it takes no"
            )
            raise InputError(f"this model is fitted {how} action codes")
        rows, leading = as_rows("codes", codes, self._size)
        if actions is None:
            return rows, leading
        moves, count = as_rows("actions (codes from encode_action)", actions, self._size)
        check_counts(codes=leading, actions=count)
        return np.concatenate([rows, moves], axis=1), leading


def stripes(vectors: ArrayLike, size: int) -> Floats32:
    """Paint short vectors [..., values] on `size` cells each, as equal stripes."""
    array = np.asarray(vectors, np.float32)
    return np.asarray(array.take(np.arange(size) * array.shape[-1] // size, axis=-1))
