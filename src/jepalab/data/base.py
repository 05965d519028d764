"""What the tasks on series, images and episodes share: data that is read only when it is needed."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, Self, TypeGuard

from jepalab.data.items import Reading
from jepalab.data.reading.sources import Data, paths_in
from jepalab.errors import InputError
from jepalab.training.task import Task


class Content(Protocol):
    @property
    def digest(self) -> str: ...


class DataTask[Part](Task):
    """So a run opens, embeds and plans without its data."""

    trained_on = ""

    def __init__(
        self, data: Data = (), reading: Reading | None = None, sealed: bool = False
    ) -> None:
        """`sealed` holds out a test split as well."""
        super().__init__(paths_in(data))
        self.data, self.reading, self.sealed = data, reading or Reading(), sealed
        self._fitted: Any = None  # the `problem`

    @property
    @abstractmethod
    def content(self) -> Content:
        """All of the data."""

    @abstractmethod
    def split(self, held_out: list[str]) -> dict[str, Part]:
        """The training part, and those with these names."""

    @abstractmethod
    def anonymous(self, part: Part) -> Part:
        """Without the labels, states and names that a recipe must not see."""

    @cached_property
    def parts(self) -> dict[str, Part]:
        return self.split(["test", "validation"] if self.sealed else ["validation"])

    def own_data[Found: Content](self, read: Callable[[], Found]) -> Found:
        """What `read` gives. For a stored run, it must be what that was trained on."""
        if self.trained_on and not self.paths:
            raise InputError("this run was trained on data in memory; give that or other data")
        if gone := [path for path in self.paths if self.trained_on and not path.exists()]:
            raise InputError(f"this run's data is no longer at {gone[0]}; give the DATA")
        if self.trained_on not in ("", (found := read()).digest):
            raise InputError(
                f"{self.paths[0]} is not the data that this run was trained on; to score on it as"
                " it is now, give it to `eval`"
            )
        return found

    @cached_property
    def digest(self) -> str:
        return self.trained_on or self.content.digest

    @property
    def identity(self) -> object:
        return self.name, self.digest, self.sealed

    @property
    def can_score(self) -> bool:
        try:
            return bool(self.content.digest)
        except InputError:
            return False

    def can_borrow(self, other: Task) -> TypeGuard[Self]:
        """The same pictures at another size have the same digest, but are other inputs."""
        return (
            isinstance(other, DataTask)
            and (self.identity, self.reading) == (other.identity, other.reading)
            and other.can_score
        )

    def resumed(self, paths: Sequence[Path], folder: Path) -> Self:
        if paths:
            self.data, self.paths = paths, [path.resolve() for path in paths]
        return self.check_data(self.content.digest)

    @classmethod
    def from_copy(
        cls, paths: Sequence[Path], folder: Path, splits: Mapping[str, str], **reading: Any
    ) -> Self:
        return cls(paths, Reading(**reading), sealed=True).check_data(*splits)

    def only(self, *splits: str) -> Self:
        twin = type(self)()
        twin._fitted, twin.fitting_seconds = self.problem(), self.fitting_seconds
        twin.parts = {name: self.parts[name] for name in splits}
        if splits == ("training",):  # for the recipe's process
            twin.parts["training"] = self.anonymous(self.parts["training"])
        return twin
