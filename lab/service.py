"""What all services share: a scratch folder, named parts, and the faults that those can be given."""

import json
import shutil
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Self

from lab.host import LabError
from lab.process import Part


class Service(ABC):
    """A context manager: ready on entry, gone on exit. A command that names no part applies to all."""

    commands: tuple[str, ...] = ("start", "stop", "kill", "freeze", "thaw")
    root: Path
    parts: dict[str, Part]

    @abstractmethod
    def prepare(self) -> None:
        """Write the files and fill in `parts`."""

    @abstractmethod
    def describe(self) -> dict[str, object]:
        """What a client needs to know."""

    def first_start(self) -> None:
        self.start()

    def __enter__(self) -> Self:
        self.root = Path(tempfile.mkdtemp(prefix=f"{type(self).__name__.lower()}-"))
        self.parts = {}
        try:
            self.prepare()
            self.first_start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self.root, ignore_errors=True)

    def write(self, path: str, content: object) -> Path:
        """Write text as it is and anything else as JSON. `$LAB` in it stands for the scratch folder."""
        text = content if isinstance(content, str) else json.dumps(content, indent=1)
        target = self.root / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text.replace("$LAB", str(self.root)))
        return target

    def select(self, names: tuple[str, ...]) -> list[Part]:
        if unknown := set(names) - set(self.parts):
            raise LabError(f"no part is called {sorted(unknown)}; there are {list(self.parts)}")
        return [self.parts[name] for name in names or self.parts]

    def start(self, *names: str) -> None:
        for part in self.select(names):
            part.spawn()
        for part in self.select(names):
            part.wait_ready()

    def stop(self, *names: str) -> None:
        for part in reversed(self.select(names)):
            part.stop()

    def kill(self, *names: str) -> None:
        for part in self.select(names):
            part.kill()

    def freeze(self, *names: str) -> None:
        for part in self.select(names):
            part.freeze()

    def thaw(self, *names: str) -> None:
        for part in self.select(names):
            part.thaw()
