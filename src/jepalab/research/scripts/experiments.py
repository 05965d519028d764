"""Runs of a script: in the user's own folder or, on a cluster, in a copy of it."""

import io
import os
import socket
import tarfile
import tempfile
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from jepalab.research.ledger import RunResult
from jepalab.research.scripts.commands import Script, Shell


@dataclass(frozen=True)
class InPlace:
    """Ignored data, environments and installed packages are all as when the user runs it."""

    script: Script
    split: str
    shell: Shell
    show: Callable[[str, float], None]  # puts a commit's editable files in the folder
    pack: Callable[[], tuple[Mapping[str, list[bytes]], Collection[str]]]  # for `Copied`
    is_timed = True

    def run(self, version: str, seed: int, deadline: float) -> RunResult:
        self.show(version, deadline)
        return self.shell.scored(self.script, self.split, seed, deadline)

    def portable(self) -> Copied:
        shell = replace(self.shell, folder=self.shell.folder.resolve())
        return Copied(self.script, self.split, shell, *self.pack())


@dataclass(frozen=True)
class Copied:
    script: Script
    split: str
    shell: Shell
    archives: Mapping[str, list[bytes]]  # of the tracked files, by commit
    edited: Collection[str]  # files that one version may have and another not
    is_timed = True

    def run(self, version: str, seed: int, deadline: float) -> RunResult:
        with tempfile.TemporaryDirectory() as folder:
            for data in self.archives[version]:
                with tarfile.open(fileobj=io.BytesIO(data)) as archive:
                    archive.extractall(folder, filter="tar")
            self._link(Path(folder), self.shell.folder)
            # A package that is installed from the user's folder must come from the copy.
            paths = [folder, f"{folder}/src", *filter(None, [os.environ.get("PYTHONPATH")])]
            variables = {"PYTHONPATH": os.pathsep.join(paths), "UV_NO_SYNC": "1"}
            shell = replace(self.shell, folder=Path(folder), variables=variables)
            result = shell.scored(self.script, self.split, seed, deadline)
        return replace(result, device=socket.gethostname())

    def _link(self, copy: Path, origin: Path) -> None:
        """What git does not track, where this machine has the user's folder too."""
        for path in origin.iterdir() if origin.is_dir() else ():
            own, name = copy / path.name, path.relative_to(self.shell.folder)
            is_code = path.name in (".git", "__pycache__") or str(name) in self.edited
            if own.is_dir() and not own.is_symlink():
                self._link(own, path)
            elif not (own.exists(follow_symlinks=False) or is_code):
                own.symlink_to(path)

    def portable(self) -> Copied:
        return self
