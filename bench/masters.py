"""Calls that go to another replica's master, and to four masters at once."""

import contextlib
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bench.api import Api
from bench.calls import PING
from bench.gateway import LOCAL_LOGIN, Gateway
from bench.measure import check, medians
from bench.rig import MINION, Rig
from bench.table import Row, ms, times
from lab.host import wait_until
from lab.salt import Salt

NAMES = ("north", "east", "south", "west")


@contextlib.contextmanager
def _fleets(rig: Rig) -> Iterator[dict[str, Api]]:
    """By master, the local admin's session on the replica beside it."""
    database, apis = rig.postgres.fresh_database(), {}
    with contextlib.ExitStack() as stack:
        for name in NAMES:
            salt = stack.enter_context(Salt(minions=[f"{name}-{MINION}"]))
            flags = [f"--master-name={name}", f"--secret-file={rig.postgres.root}/secret"]
            api = apis[name] = stack.enter_context(Gateway(rig.binary, database, salt, 0, flags)).api
            api.token = api.post("/v1/login", LOCAL_LOGIN)["token"]
        wait_until("the replicas to know each other", lambda: all(map(_knows_all, apis.values())))
        yield apis


def _knows_all(api: Api) -> bool:
    return [master["status"] for master in api.another().get("/v1/masters")["items"]] == ["up"] * len(NAMES)


def _ping(api: Api, master: str, minions: int = 1) -> None:
    # A connection would be closed while it idles.
    job = api.another().post("/v1/local", {**PING, "tgt": "*", "master": master})
    check([result["return"] for result in job["results"].values()] == [True] * minions, job)


@contextlib.contextmanager
def _at_rest(_: str) -> Iterator[None]:
    yield
    time.sleep(0.25)  # The minions' processes exit.


def masters(rig: Rig) -> Iterator[Row]:
    with _fleets(rig) as apis, ThreadPoolExecutor(len(NAMES)) as pool:
        ways = {name: partial(_ping, apis[name], "west") for name in ("west", "east")}
        taken = medians(ways, rig.size(101, 2), _at_rest)
        direct, routed = taken["west"], taken["east"]
        yield Row(
            "sync `test.ping` through another master's replica, median",
            f"{ms(routed)} ({(routed - direct) * 1e3:+.1f} ms)",
            f"direct {ms(direct)}",
            "at most 10 ms more than direct",
            routed - direct <= 0.010,
        )

        def four_at_once() -> None:
            list(pool.map(_ping, apis.values(), apis))

        fan_out = partial(_ping, apis["east"], "*", len(NAMES))
        taken = medians({"fan-out": fan_out, "direct": four_at_once}, rig.size(61, 2), _at_rest)
        ratio = taken["fan-out"] / taken["direct"]
        yield Row(
            "sync `test.ping` to four masters, median",
            f"{ms(taken['fan-out'])} ({times(ratio)})",
            f"slowest of four direct calls {ms(taken['direct'])}",
            "1.1 times at most",
            ratio <= 1.1,
        )
