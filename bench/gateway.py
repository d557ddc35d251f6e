"""The saltgate under test."""

import json
import os
import socket
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from bench.api import SALT_LOGIN, Api
from bench.measure import WrongAnswerError, check, kernel_figure
from lab.host import LOOPBACK, connect, free_port
from lab.process import Part
from lab.salt import Salt
from lab.service import Service

# In the place of a database's URL.
SQLITE = "sqlite"
LOCAL_LOGIN = {"username": "admin", "password": "benchmark-password", "eauth": "local"}


def lines(events: Iterable[tuple[str, object]]) -> bytes:
    """Events as the bus's own socket takes them."""
    return "".join(json.dumps({"tag": tag, "data": data}) + "\n" for tag, data in events).encode()


@dataclass
class Gateway(Service):
    """With its default settings. `api` is logged in as the master's `admin`, or else as the local one."""

    binary: Path
    database: str
    salt: Salt | None
    minions: int
    flags: list[str] = field(default_factory=list)

    def prepare(self) -> None:
        self.api = Api(free_port())
        self._bus: socket.socket | None = None
        flags = [f"--listen={LOOPBACK}:{self.api.port}", f"--data-dir={self.root}/data"]
        flags += [f"--database={self.database}"] if self.database != SQLITE else []
        self.part = self.parts["saltgate"] = Part(
            [self.binary, "serve", *flags, self.engine_flag(), *self.flags],
            self.root / "saltgate.log",
            self.is_ready,
            env={"SALTGATE_ADMIN_PASSWORD": LOCAL_LOGIN["password"]},
        )

    def first_start(self) -> None:
        self.start()
        self.api.token = self.api.post("/v1/login", SALT_LOGIN if self.salt else LOCAL_LOGIN)["token"]

    def describe(self) -> dict[str, object]:
        return {"url": self.api.url}

    def engine_flag(self) -> str:
        return f"--salt-config={self.salt.config_dir}" if self.salt else f"--embedded-minions={self.minions}"

    def is_ready(self, _: Part) -> bool:
        try:
            self.api.another().get("/readyz")
        except (OSError, WrongAnswerError):
            return False
        return True

    def push(self, events: bytes) -> None:
        """Write what `lines` made to the bus's own socket."""
        self._bus = self._bus or connect(str(self.root / "data/events.sock"))
        self._bus.sendall(events)

    def sync(self) -> None:
        """Wait until all that was pushed is stored."""
        self.push(b'{"sync": true}\n')
        assert self._bus
        with self._bus.makefile("rb") as answers:
            answer = answers.readline()
        check(json.loads(answer) == {"ok": True}, answer)

    def memory(self) -> int:
        return kernel_figure(self.part.pids(), "smaps_rollup", "Rss")

    def processor_time(self) -> float:
        stats = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in self.part.pids()]
        return sum(int(own[11]) + int(own[12]) for own in stats) / os.sysconf("SC_CLK_TCK")

    def open_files(self) -> int:
        return sum(len(list(Path(f"/proc/{pid}/fd").iterdir())) for pid in self.part.pids())

    def forget_peak_memory(self) -> None:
        for pid in self.part.pids():
            Path(f"/proc/{pid}/clear_refs").write_text("5")

    def peak_memory(self) -> int:
        return kernel_figure(self.part.pids(), "status", "VmHWM")
