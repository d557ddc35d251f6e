"""Rollouts: waves of one on real minions, and large ones on simulated minions."""

import contextlib
import time
from collections.abc import Callable, Iterator
from functools import partial

from bench.api import Api
from bench.bare import Bare
from bench.gateway import Gateway
from bench.measure import check, growth, listed, medians, timed
from bench.rig import BARE, Rig
from bench.table import Row, ms, times
from lab.host import run
from lab.salt import Salt

# A hundred real minions would not fit beside their master on a small machine.
MINIONS = [f"web{number}" for number in range(10)]


def _roll_out(api: Api, minions: int, **fields: object) -> None:
    jid = api.post("/v1/local/async", {"tgt": "*", "fun": "test.ping", **fields}, 202)["jid"]
    job = api.get(f"/v1/jobs/{jid}?wait=100&results=false")
    check(job["counts"]["succeeded"] == minions, job)


@contextlib.contextmanager
def alone(gateway: Gateway, bare: Bare, contender: str) -> Iterator[None]:
    """saltgate would record the others' jobs, and take processor time from them."""
    time.sleep(0.5)
    bare.catch_up()
    if contender != "saltgate":
        gateway.freeze()
    yield
    gateway.thaw()


def waves(rig: Rig) -> Iterator[Row]:
    rollouts = rig.size(10, 1)

    def on_bare_protocol() -> None:
        # The ping before a batch is one of its calls.
        bare.ping_all(len(MINIONS))
        for minion in MINIONS:
            bare.ping(minion)

    def each(action: Callable[[], object]) -> Callable[[], object]:
        return lambda: [action() for _ in range(rollouts)]

    with (
        Salt(minions=MINIONS, master_config={"worker_threads": 5}) as salt,
        Gateway(rig.binary, rig.postgres.fresh_database(), salt, 0) as gateway,
        contextlib.closing(Bare(salt)) as bare,
    ):
        ours = each(lambda: _roll_out(gateway.api.another(), len(MINIONS), batch=[1], max_failures=0))
        contenders = {"saltgate": ours, BARE: each(on_bare_protocol)}
        taken = medians(contenders, rig.size(3, 1), partial(alone, gateway, bare))
        with alone(gateway, bare, "salt"):
            command = [str(salt.bin / "salt"), "-c", str(salt.config_dir), "-b", "1", "*", "test.ping"]
            taken["`salt -b 1`"] = timed(each(lambda: run(command)))
    own = taken.pop("saltgate")
    ratio = own / taken[BARE]
    measure = f"{rollouts * len(MINIONS)} waves of one: {rollouts} rollouts on {len(MINIONS)} real minions"
    yield Row(
        measure, f"{ms(own)} ({times(ratio)})", listed(taken, ms), "1.1 times the bare protocol", ratio <= 1.1
    )


def large_rollout(rig: Rig) -> Iterator[Row]:
    few, taken = rig.size(10_000, 100), []
    for minions in (few, few * 10):
        with rig.gateway(minions=minions) as gateway:

            def roll_out(api: Api = gateway.api, minions: int = minions) -> None:
                _roll_out(api.another(), minions, batch=[100], max_failures="1%")

            taken.append(medians({"saltgate": roll_out}, rig.size(3, 1))["saltgate"])
    yield growth(
        f"a rollout in waves of 100 over {few:,}, then {few * 10:,} embedded minions", taken[0], taken[1], ms
    )
