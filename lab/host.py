"""What a lab needs from its machine: programs, ports and patience."""

import os
import random
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "saltgate-lab"
LOOPBACK = "127.0.0.1"
# Below the kernel's ephemeral range, so that no outgoing connection takes the port of a stopped server.
PORTS = range(15000, 32000)
PATIENCE_SECONDS = 300

Argv = Sequence[str | Path]
# A port of `LOOPBACK`, a Unix socket's path, or another loopback address with a port.
Address = int | str | tuple[str, int]
_port_claims: list[socket.socket] = []


class LabError(Exception):
    """A service could not be set up, or did not do as told."""


def find_program(name: str) -> Path | None:
    debian_postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [CACHE / "bin", *debian_postgres, os.environ.get("PATH", os.defpath), "/usr/sbin"]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    return Path(found) if found else None


def program(name: str) -> Path:
    if found := find_program(name):
        return found
    raise LabError(f"{name} is not installed; scripts/setup installs it")


def run(argv: Argv, cwd: Path | None = None) -> str:
    """Run a program to its end, and give its output."""
    done = subprocess.run(argv, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise LabError(f"`{' '.join(map(str, argv))}` failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def free_port() -> int:
    """A port that no other lab or test takes for as long as this process lives."""
    while True:
        port, claim = random.choice(PORTS), socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0saltgate-lab-port-{port}")
            socket.create_server((LOOPBACK, port)).close()
        except OSError:
            claim.close()
        else:
            _port_claims.append(claim)
            return port


def connect(address: Address) -> socket.socket:
    if not isinstance(address, str):
        return socket.create_connection((LOOPBACK, address) if isinstance(address, int) else address)
    stream = socket.socket(socket.AF_UNIX)
    try:
        stream.connect(address)
    except OSError:
        stream.close()
        raise
    return stream


def accepts(address: Address) -> bool:
    try:
        connect(address).close()
    except OSError:
        return False
    return True


def wait_until(what: str, holds: Callable[[], object], seconds: float = PATIENCE_SECONDS) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > deadline:
            raise LabError(f"waited {seconds} s for {what}")
        time.sleep(0.05)
