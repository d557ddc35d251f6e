"""Clients that keep calling while parts are killed."""

import contextlib
import itertools
import random
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Generic, TypeVar

from faults.checks import require
from faults.load import HANGS_AFTER, Client

CALLERS = 2
Call = TypeVar("Call")


class Callers(ABC, Generic[Call]):
    """Each call notes its runs in the file `effects`."""

    def __init__(self, clients: list[Client], effects: Path, patience: float = HANGS_AFTER) -> None:
        self.clients, self.effects, self._patience = clients, effects, patience
        self.calls: list[Call] = []
        self.errors: list[str] = []
        self._numbers, self._stop = itertools.count(), threading.Event()
        effects.write_text("")

    @abstractmethod
    def new_call(self, number: int, dice: random.Random) -> Call: ...

    @abstractmethod
    def make(self, call: Call, dice: random.Random) -> None: ...

    def pause(self, dice: random.Random) -> float:
        return 0

    @contextlib.contextmanager
    def running(self, seed: int) -> Iterator[None]:
        dice = [random.Random(f"{seed} {caller}") for caller in range(CALLERS)]
        threads = [threading.Thread(target=self._keep_calling, args=(own,), daemon=True) for own in dice]
        for thread in threads:
            thread.start()
        yield
        self._stop.set()
        for thread in threads:
            thread.join(self._patience)
            require(not thread.is_alive(), f"a call never ends: {self.calls[-CALLERS:]}")

    def _keep_calling(self, dice: random.Random) -> None:
        while not self._stop.wait(self.pause(dice)):
            call = self.new_call(next(self._numbers), dice)
            self.calls.append(call)
            try:
                self.make(call, dice)
            except Exception as error:  # In a thread it would otherwise go unnoticed.
                self.errors.append(f"{error!r}: {call}")
