"""One job on very many minions."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any, NamedTuple

from bench.bare import frames
from bench.gateway import Gateway
from bench.measure import check, growth
from bench.rig import Rig
from bench.table import Row, mib, ms


class Run(NamedTuple):
    seconds: float
    memory: float
    after_last_return: float


def _run(gateway: Gateway, minions: int, answer: Callable[[], float | None]) -> Run:
    """`answer` plays the minions and tells when the last one returned, or leaves both to saltgate."""
    time.sleep(1)
    gateway.forget_peak_memory()
    before, api = gateway.memory(), gateway.api.another()
    call = {"tgt": "minion*", "fun": "test.ping", "timeout": 120, "wait": 120}
    with ThreadPoolExecutor(1) as pool:
        start = time.time()
        reply = pool.submit(api.post, "/v1/local", call)
        last_return = answer()
        job: Any = reply.result()
    results = job["results"].values()
    check(job["status"] == "succeeded" and len(results) == minions, job)
    last_return = last_return or max(datetime.fromisoformat(one["ended_at"]).timestamp() for one in results)
    return Run(api.answered_at - start, gateway.peak_memory() - before, api.answered_at - last_return)


@contextlib.contextmanager
def accepted_keys(rig: Rig, names: list[str]) -> Iterator[None]:
    """Minions that the master expects, though none of them runs."""
    accepted = rig.salt.root / "master/etc/salt/pki/master/minions"
    key = next(accepted.iterdir()).read_text()
    try:
        for name in names:
            (accepted / name).write_text(key)
        yield
    finally:
        for name in names:
            (accepted / name).unlink(missing_ok=True)


def _on_the_masters_bus(rig: Rig, minions: int) -> Run:
    names = [f"minion{index}" for index in range(minions)]

    def answer() -> float:
        jid = bare.next_event(lambda tag: tag.startswith("salt/job/") and tag.endswith("/new"))[1]["jid"]
        common = {"jid": jid, "fun": "test.ping", "fun_args": [], "user": "admin", "cmd": "_return"}
        outcome = {"return": True, "retcode": 0, "success": True}
        returns = frames((f"salt/job/{jid}/ret/{name}", {"id": name, **common, **outcome}) for name in names)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(bare.fire, returns)
            bare.next_event(f"salt/job/{jid}/ret/{names[-1]}".__eq__)
            return time.time()

    with accepted_keys(rig, names), rig.gateway(on_salt=True) as gateway, rig.bare() as bare:
        return _run(gateway, minions, answer)


def _embedded(rig: Rig, minions: int) -> Run:
    with rig.gateway(minions=minions) as gateway:
        return _run(gateway, minions, lambda: None)


def _rows(rig: Rig, kind: str, run: Callable[[Rig, int], Run]) -> Iterator[Row]:
    few = rig.size(1000, 50)
    pairs = [(run(rig, few), run(rig, few * 10)) for _ in range(rig.size(3, 1))]
    small, large = (
        Run(*map(statistics.median, zip(*runs, strict=True))) for runs in zip(*pairs, strict=True)
    )
    yield growth(f"one job on {few:,}, then {few * 10:,} {kind}: time", small.seconds, large.seconds, ms)
    yield growth("the same: peak memory above idle", small.memory, large.memory, mib)
    delay = large.after_last_return
    yield Row(f"the reply after the last of {few * 10:,} returns", ms(delay), "", "250 ms", delay <= 0.25)


def fleet(rig: Rig) -> Iterator[Row]:
    return _rows(rig, "minions whose returns are fired on the master's bus", _on_the_masters_bus)


def embedded_fleet(rig: Rig) -> Iterator[Row]:
    return _rows(rig, "embedded minions", _embedded)
