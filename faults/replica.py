"""A saltgate with a clock and a disk of its own."""

import contextlib
import ctypes
import errno
import functools
import resource
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.gateway import Gateway
from lab.host import CACHE, LabError

CLONE_NEWNS = 0x20000
DISK_MIB = 64


@functools.cache
def may_mount() -> bool:
    """Move to a namespace whose mounts end with this process. The first call must come before any thread."""
    if ctypes.CDLL(None).unshare(CLONE_NEWNS):
        return False
    return subprocess.run(["mount", "--make-rprivate", "/"], capture_output=True).returncode == 0


def libfaketime() -> Path:
    for prefix in (Path("/usr"), CACHE / "debs/usr"):
        for pattern in ("lib*/faketime", "lib/*/faketime"):
            for library in prefix.glob(f"{pattern}/libfaketimeMT.so.1"):
                return library
    raise LabError("libfaketime is not installed; scripts/setup installs it")


@dataclass
class Replica(Gateway):
    has_own_disk: bool = False

    def prepare(self) -> None:
        super().prepare()
        self.data = self.root / "data"
        self.data.mkdir(mode=0o700)
        mount = ["mount", "-t", "tmpfs", "-o", f"size={DISK_MIB}m,mode=0700", "tmpfs", str(self.data)]
        self.has_own_disk = may_mount() and subprocess.run(mount, capture_output=True).returncode == 0
        self.set_clock(0)
        settings = {
            "LD_PRELOAD": libfaketime(),
            "FAKETIME_TIMESTAMP_FILE": self.root / "clock",
            "FAKETIME_CACHE_DURATION": 1,
            "FAKETIME_DONT_FAKE_MONOTONIC": 1,
            "NO_FAKE_STAT": 1,
        }
        # With SIGXFSZ ignored, a write beyond the limit on file sizes fails as one to a full disk does.
        launcher = ["env", "--ignore-signal=XFSZ", *(f"{name}={value}" for name, value in settings.items())]
        self.part.argv = [*launcher, *self.part.argv]

    def __exit__(self, *_: object) -> None:
        self.kill()
        if self.has_own_disk:
            subprocess.run(["umount", "--lazy", self.data], check=True)
        super().__exit__()

    def kill(self, *names: str) -> None:
        pids = self.part.pids()
        super().kill(*names)
        for pid in pids:  # libfaketime removes these only at a clean exit.
            for name in (f"faketime_shm_{pid}", f"sem.faketime_sem_{pid}"):
                Path("/dev/shm", name).unlink(missing_ok=True)

    def set_clock(self, seconds: int) -> None:
        """Within a second, its time of day differs from the machine's by this much."""
        self.write("clock.new", f"{seconds:+}\n").replace(self.root / "clock")

    @contextlib.contextmanager
    def full_disk(self) -> Iterator[None]:
        if not self.has_own_disk:
            (pid,) = self.part.pids()
            limits = resource.prlimit(pid, resource.RLIMIT_FSIZE)
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, limits[1]))
            yield
            resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)
            return
        filler = self.data / "filler"
        try:
            filler.write_bytes(bytes(DISK_MIB + 1 << 20))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
        yield
        filler.unlink()
