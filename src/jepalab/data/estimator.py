"""`jepalab.JEPA`, the transformer for scikit-learn."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Self

import numpy as np

from jepalab.arguments import plain_arguments
from jepalab.arrays import Floats
from jepalab.data import jobs, splits
from jepalab.data.items import Reading
from jepalab.data.model import Embedder
from jepalab.data.reading.sources import Data, paths_in
from jepalab.data.task import task_on
from jepalab.errors import InputError, check_seed
from jepalab.folders import AnyPath
from jepalab.nn.backend import get_backend
from jepalab.nn.tree import tree_map
from jepalab.training.learner import Learner
from jepalab.training.loop import Clock
from jepalab.training.recipe import Recipe, find_recipe
from jepalab.training.trainer import check_budget

try:
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils.validation import check_is_fitted
except ImportError as error:
    raise ImportError(
        "jepalab.JEPA needs scikit-learn: install jepalab's `sklearn` extra"
    ) from error


class JEPA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Learns embeddings of series or images, one for each row of X. It never looks at y.

    X is [n, time], [n, time, channels], [n, height, width, channels], or a list of series, images
    or files. It trains on all of X, for `steps` if they are given, and writes nothing to disk.
    """

    def __init__(
        self,
        recipe: AnyPath = "fast",
        *,
        seconds: float | None = None,
        steps: int | None = None,
        settings: Mapping[str, Any] | None = None,
        kind: str | None = None,
        size: int | None = None,
        seed: int = 0,
        backend: str | None = None,
    ) -> None:
        self.recipe, self.seconds, self.steps, self.settings = recipe, seconds, steps, settings
        self.kind, self.size, self.seed, self.backend = kind, size, seed, backend

    def fit(self, X: Data, y: Any = None) -> Self:
        """Train on X, and return the estimator."""
        given = plain_arguments(jobs.train, self.get_params())
        seconds, steps, be = given["seconds"], given["steps"], get_backend(given["backend"])
        check_budget(seconds, steps)
        task = task_on(_rows(X, self.kind), Reading(given["kind"], given["size"]))
        script = find_recipe(given["recipe"], task.recipes)
        recipe = Recipe(script, task.preset(), given["settings"] or {}, be.is_cuda)
        recipe.require(task.functions)
        task.parts = {"training": splits.whole(task.items)}
        model = task.model(recipe, be, check_seed(given["seed"] or 0))
        clock = Clock(
            seconds or (None if steps else task.usual_seconds), steps, task.fitting_seconds
        )
        learner = Learner([model], [task.batches(recipe, model.seed, be.is_cuda)], clock)
        self.loss_curve_ = [losses["loss"] for losses in learner]
        learner.hand_back()
        self.model_ = model
        self._n_features_out = model.embed_items(task.items, np.arange(1)).shape[1]
        if hasattr(X, "shape"):
            self.n_features_in_ = X.shape[1] if len(X.shape) > 1 else 1
        return self

    def transform(self, X: Data) -> Floats:
        """The embeddings [n, size] of X."""
        check_is_fitted(self, "model_")
        found = self.model_.embed(_rows(X, self.model_.problem.layout.kind))
        if len(found) != len(X):
            raise InputError(
                f"X has {len(X):,} rows but {len(found):,} items; each must be one item"
            )
        return found

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if model := state.get("model_"):
            recipe = model.recipe.script, "", asdict(model.recipe.settings)
            state["model_"] = recipe, model.problem, model.seed, tree_map(np.asarray, model.state)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "model_" in state:
            recipe, problem, seed, weights = state["model_"]
            self.model_ = Embedder(Recipe(*recipe), get_backend(self.backend), problem, seed)
            self.model_.state = self.model_.backend.put(weights)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        tags.non_deterministic, tags.transformer_tags.preserves_dtype = not self.steps, ["float32"]
        return tags


def _rows(X: Data, kind: str | None) -> Data:
    """In scikit-learn a table's row is an item, where elsewhere in jepalab it is a moment."""
    X = X.to_numpy() if hasattr(X, "to_numpy") else X
    X = list(X) if isinstance(X, np.ndarray) and X.ndim == 1 and X.dtype.kind in "OU" else X
    if paths_in(X):
        return X
    kind = kind or ("series" if len(getattr(X, "shape", ())) == 2 else None)
    return {kind: X} if kind else X
