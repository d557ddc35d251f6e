"""Programs that a lab runs, each handled together with every process that it forks."""

import contextlib
import ctypes
import os
import pwd
import signal
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from lab.host import Address, Argv, LabError, accepts, wait_until

PR_SET_CHILD_SUBREAPER = 36
GRACE_SECONDS = 20


class Process(NamedTuple):
    pid: int
    parent: int
    group: int


def _stat(entry: Path) -> list[bytes]:
    """The fields after the name, for a process or a thread in /proc."""
    return (entry / "stat").read_bytes().rpartition(b")")[2].split()


def _living() -> Iterator[Process]:
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            state, parent, group = _stat(entry)[:3]
            if state != b"Z":
                yield Process(int(entry.name), int(parent), int(group))


def _with_offspring(is_root: Callable[[Process], bool]) -> set[int]:
    processes = list(_living())
    found = {process.pid for process in processes if is_root(process)}
    while more := {process.pid for process in processes if process.parent in found} - found:
        found |= more
    return found


def descendants() -> set[int]:
    """Every process below this one."""
    me = os.getpid()
    return _with_offspring(lambda process: process.parent == me)


def send(pids: Iterable[int], number: signal.Signals) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def _is_stopped(pid: int) -> bool:
    """A thread that is held in the kernel counts, since it stops on its way out."""
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):
                if _stat(thread)[0] in (b"R", b"S"):
                    return False
    return True


def _freeze(find: Callable[[], set[int]]) -> set[int]:
    """Stop processes until none is left that could fork another."""
    frozen: set[int] = set()
    while fresh := find() - frozen:
        send(fresh, signal.SIGSTOP)
        wait_until("processes to stop", lambda: all(map(_is_stopped, fresh)))
        frozen |= fresh
    return frozen


def _kill(pids: set[int]) -> None:
    send(pids, signal.SIGKILL)
    wait_until("killed processes to end", lambda: pids.isdisjoint(process.pid for process in _living()))


def reap() -> None:
    """Collect the children that have ended, adopted ones included."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


@contextlib.contextmanager
def no_strays() -> Iterator[None]:
    """Adopt whatever detaches itself, as Salt's runners do, and kill all that is left on the way out."""
    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise LabError("the kernel does not let this process adopt orphans")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        _kill(_freeze(descendants))
        reap()


@dataclass
class Part:
    """One program of a service. It can be started again, with the same ports and files."""

    argv: Argv
    log: Path
    is_ready: Callable[["Part"], object]
    account: pwd.struct_passwd | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    stop_signal: signal.Signals = signal.SIGTERM
    _child: subprocess.Popen[bytes] | None = None
    _log_start: int = 0

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def pids(self) -> set[int]:
        leader = self._child.pid if self._child else None
        return _with_offspring(lambda process: process.group == leader)

    def output(self) -> str:
        """What it has printed since it was last started."""
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    def spawn(self) -> None:
        if self.running:
            return
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            self._child = subprocess.Popen(
                self.argv,
                cwd=self.log.parent,
                env={**os.environ, **self.env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # Not a session of its own: Linux gives each session an equal share of the CPU, which
                # would leave one share to all the gateways under test.
                process_group=0,
                user=self.account.pw_uid if self.account else None,
                group=self.account.pw_gid if self.account else None,
            )

    def wait_ready(self) -> None:
        try:
            wait_until("it", lambda: not self.running or self.is_ready(self))
            if not self.running:
                raise LabError("it exited")
        except LabError as error:
            raise LabError(f"{self.log.stem} did not come up: {error}\n{self.output()[-3000:]}") from None

    def wait_exit(self) -> int:
        return self._child.wait() if self._child else 0

    def stop(self, number: signal.Signals | None = None) -> None:
        if self._child and self.running:
            self.thaw()
            self._child.send_signal(number or self.stop_signal)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(GRACE_SECONDS)
        self.kill()

    def kill(self) -> None:
        _kill(_freeze(self.pids))
        self.wait_exit()
        self._child = None

    def freeze(self) -> None:
        _freeze(self.pids)

    def thaw(self) -> None:
        send(self.pids(), signal.SIGCONT)


def listening_on(*addresses: Address) -> Callable[[Part], bool]:
    """A readiness check: each of these ports or sockets takes a connection."""
    return lambda _: all(map(accepts, addresses))
