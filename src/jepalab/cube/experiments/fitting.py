"""What the meters that train a net share: the published settings, and the test of the process."""

from dataclasses import dataclass
from typing import Any

from jepalab.arrays import Floats32
from jepalab.errors import InputError

Samples = tuple[Floats32, Floats32]  # inputs and targets

RECIPES = ("fast", "classic")
PUBLISHED: dict[str, Any] = {"batch_size": None, "rate": 0.03, "final_rate": 0.05}


@dataclass(frozen=True)
class FitErrors:
    """A trained net's mean squared errors."""

    method: str
    first_train_mse: float
    train_mse: float
    test_mse: float

    def scores(self, zero_mse: float) -> dict[str, float | str | bool]:
        """`ok` says only that the process worked: training helped, and guessing zero is worse."""
        ok = self.train_mse < self.first_train_mse and self.test_mse < zero_mse
        return vars(self) | {"ok": ok}


def check_recipe(recipe: str) -> None:
    if recipe not in RECIPES:
        raise InputError(f"no recipe is called {recipe!r}; choose {' or '.join(RECIPES)}")
