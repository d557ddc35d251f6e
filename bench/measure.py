"""Ways to take a figure, and to compare two."""

import contextlib
import random
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from bench.table import Row, times
from lab.host import program, run, wait_until

# Ten times the work counts as linear while it costs no more than this many times as much.
LINEAR = 12.5


class WrongAnswerError(Exception):
    """A server did not do the work that was being timed."""


def check(holds: object, answer: object) -> None:
    if not holds:
        raise WrongAnswerError(str(answer)[:1000])


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def medians(
    contenders: Mapping[str, Callable[[], object]],
    rounds: int,
    around: Callable[[str], contextlib.AbstractContextManager[object]] = contextlib.nullcontext,
) -> dict[str, float]:
    """Each contender's median time, after one round to warm up.

    They take turns in a shuffled order, so that drift and each one's after-effects fall on all alike.
    """
    names, shuffler = list(contenders), random.Random(0)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(rounds + 1):
        for name in shuffler.sample(names, len(names)):
            with around(name):
                samples[name].append(timed(contenders[name]))
    return {name: statistics.median(taken[1:]) for name, taken in samples.items()}


def wait_for_quiet() -> None:
    """Until the cores are idle: the master's own subscribers work off a burst long after it was sent."""

    def idle_and_all() -> tuple[int, int]:
        ticks = [int(count) for count in Path("/proc/stat").read_text().split()[1:8]]
        return ticks[3], sum(ticks)

    def is_quiet() -> bool:
        before = idle_and_all()
        time.sleep(0.5)
        idle, whole = (now - then for now, then in zip(idle_and_all(), before, strict=True))
        return idle > 0.9 * whole

    wait_until("the machine to be idle", is_quiet)


def listed(figures: Mapping[str, float], show: Callable[[float], str]) -> str:
    return "; ".join(f"{name} {show(figure)}" for name, figure in figures.items())


def growth(measure: str, small: float, large: float, show: Callable[[float], str]) -> Row:
    """The row for a cost that was taken at one size and at ten times that."""
    figures = f"{show(small)}, then {show(large)} ({times(large / small)})"
    return Row(measure, figures, "", f"linear: {times(LINEAR)} at most", large <= small * LINEAR)


def kernel_figure(pids: Iterable[int], file: str, field: str) -> int:
    """The sum, in bytes, of one of the kernel's memory figures for these processes."""
    lines = [line for pid in pids for line in Path(f"/proc/{pid}/{file}").read_text().splitlines()]
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(f"{field}:"))


def wrk(url: str, token: str, connections: int, seconds: int, script: Path | None = None) -> float:
    """Requests a second, none of which may fail."""
    flags = [f"-c{connections}", f"-d{seconds}s", "-t1", "--timeout=60s", f"-HX-Auth-Token: {token}"]
    report = run([program("wrk"), *flags, *([f"-s{script}"] if script else []), url])
    check("Non-2xx" not in report and "Socket errors" not in report, report)
    return float(re.findall(r"Requests/sec:\s+(\S+)", report)[0])
