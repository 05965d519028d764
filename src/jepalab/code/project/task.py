"""What the two tasks on a user's own Clojure share: its files, and which are held out."""

import copy
import logging
from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from jepalab.code.project import files
from jepalab.code.project.files import Document
from jepalab.code.project.splits import hold_out
from jepalab.code.task import CodeTask
from jepalab.code.windows.pairs import VALIDATION_SEED
from jepalab.errors import InputError
from jepalab.folders import path_from, relative_path, write_atomically
from jepalab.training.task import Metric, Record

_EXAMPLES, _SIDE = 2000, 12  # holes for people to read, and the tokens on each side of one

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FileEntry:
    """What a run remembers of a file."""

    path: Path
    digest: str
    split: str


class ProjectTask(CodeTask):
    """One that is unpacked from a run has its `entries`, but no `documents`."""

    title, headline = "real Clojure", ("nonbracket", "hidden tokens other than brackets")
    metric = Metric(
        "val_nonbracket_acc_pct",
        True,
        "points",
        explanation="accuracy on hidden tokens other than brackets, in held-out files",
    )
    recipes: ClassVar[Mapping[str, str]] = {**CodeTask.recipes, "fast": CodeTask.recipes["real"]}

    def __init__(self, paths: Sequence[Path], documents: Sequence[Document] | None = None) -> None:
        super().__init__(paths)
        if documents is None:
            documents = hold_out(files.read_to_keep(paths))
            sizes = Counter(one.split for one in documents)
            counts = (sizes[split] for split in ("training", "validation", "test"))
            log.info("files: %d to train on, %d to score on, %d sealed", *counts)
        self.documents = documents
        self._stored_entries: list[FileEntry] = []

    @classmethod
    def preset(cls) -> str:
        return "real"

    @property
    def entries(self) -> list[FileEntry]:
        found = [FileEntry(x.path.resolve(), x.digest, x.split) for x in self.documents]
        return found or self._stored_entries

    def in_split(self, split: str) -> list[Document]:
        return [one for one in self.documents if one.split == split]

    @abstractmethod
    def hold(self, documents: Sequence[Document]) -> None:
        """Make these the validation split."""

    def pack_files(self, folder: Path) -> Record:
        paths = [relative_path(path, folder) for path in self.paths]
        entries = (asdict(x) | {"path": relative_path(x.path, folder)} for x in self.entries)
        return {"files": {"paths": paths, "entries": list(entries)}}

    @classmethod
    def unpack_files(cls, record: Record, folder: Path) -> Self:
        task = cls([path_from(folder, path) for path in record["files"]["paths"]], ())
        entries = (FileEntry(**entry) for entry in record["files"]["entries"])
        task._stored_entries = [replace(x, path=path_from(folder, x.path)) for x in entries]
        return task

    def shareable(self) -> Self:
        return type(self)(self.paths, [one.blank for one in self.documents])

    def resumed(self, paths: Sequence[Path], folder: Path) -> Self:
        """Its files may have moved, but not changed."""
        if not (paths or all(path.exists() for path in self.paths)):
            raise InputError(f"{folder} does not find its code at {self.paths[0]}; give the PATH")
        splits = [(entry.digest, entry.split) for entry in self.entries]
        documents, new = files.find_again(paths or self.paths, splits)
        if new or not documents:
            raise InputError(f"the files have changed since {folder} began; start a new run")
        self.paths, self.documents = [path.resolve() for path in paths or self.paths], documents
        return self

    def scoring_on(self, paths: Sequence[Path], folder: Path) -> Self:
        # By path too: a training file that has been edited since is still no fair test.
        seen = {key for x in self.entries if x.split != "validation" for key in (x.path, x.digest)}
        found = files.read_documents(paths)
        unseen = [x for x in found if not {x.digest, x.blank.digest, x.path.resolve()} & seen]
        if not (unseen := files.distinct(unseen)):
            raise InputError(f"{paths[0]}: every file was trained on or is sealed in {folder}")
        log.info("files: %d to score on, %d left out", len(unseen), len(found) - len(unseen))
        (other := copy.copy(self)).hold(unseen)
        return other

    @property
    def identity(self) -> object:
        return self.name, *(x.digest for x in self.entries if x.split == "validation")

    @classmethod
    def keep_copy(cls, paths: Sequence[Path], folder: Path, **reading: Any) -> dict[str, str]:
        found = {one.blank.digest: one for one in files.read_to_keep(paths)}
        documents = [one.blank for one in hold_out([*found.values()], sealed=True)]
        _write_copies(folder, documents)
        return {one.digest: one.split for one in documents}

    @classmethod
    def from_copy(
        cls, paths: Sequence[Path], folder: Path, splits: Mapping[str, str], **reading: Any
    ) -> Self:
        """From the copies or, if those are gone, from where they were taken."""
        for sources in (sorted(folder.glob("code/*.clj")), paths):
            if sources and sources[0].exists():
                documents, _ = files.find_again(sources, sorted(splits.items()))
                if documents and sources is paths:
                    _write_copies(folder, documents)
                if documents:
                    return cls([folder / "code"], documents)
        raise InputError(f"{folder} is incomplete, and {paths[0]} no longer has the same files")

    def only(self, *splits: str) -> Self:
        return type(self)((), [one for one in self.documents if one.split in splits])

    def examples(self) -> str:
        held = [one.source.tokens for one in self.in_split("validation")]
        places, lines = [(tokens, at) for tokens in held for at in range(len(tokens))], []
        for index in np.random.default_rng(VALIDATION_SEED).permutation(len(places))[:_EXAMPLES]:
            tokens, at = places[index]
            context = [*tokens[max(at - _SIDE, 0) : at], "MASK", *tokens[at + 1 : at + _SIDE + 1]]
            parts = " ".join(context), tokens[at]
            lines.append("\t".join(" ".join(part.split()) for part in parts) + "\n")
        return "".join(lines)


def _write_copies(folder: Path, documents: Sequence[Document]) -> None:
    (folder / "code").mkdir(parents=True, exist_ok=True)
    for one in documents:
        write_atomically(folder / "code" / f"{one.digest[:16]}.clj", one.source.text.encode())
