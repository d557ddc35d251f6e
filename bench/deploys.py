"""Deploys: a turn with its steps on real minions, and rollouts that share a rule on simulated minions."""

import contextlib
import json
import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from typing import Any

from bench.api import Api
from bench.bare import Bare
from bench.gateway import SQLITE, Gateway
from bench.measure import check, growth, medians, timed
from bench.rig import BARE, Rig
from bench.rollouts import MINIONS, alone
from bench.table import Row, ms, times
from lab.salt import Salt

PING = {"fun": "test.ping"}
TURN = {**PING, "batch": 1, "before": [PING], "check": {**PING, "timeout": 60}, "after": [PING]}
CALLS_IN_A_TURN = 4

ROLLOUTS = 20
RULE = "shared"
LIMITS: dict[str, dict[str, object]] = {
    # The rollouts' batches together ask for four times as many places.
    "`max_unavailable: 50`": {"max_unavailable": 50},
    # Embedded minions differ in their names alone. So this has the most pools, and nobody waits.
    "`max_unavailable: 1` per `host`, a pool for each minion": {"max_unavailable": 1, "per": "host"},
}


def _name(database: str) -> str:
    return "SQLite" if database == SQLITE else "Postgres"


def _run(api: Api, call: dict[str, object]) -> str:
    """Waits for its end, and gives the job's path."""
    api = api.another()
    path = f"/v1/jobs/{api.post('/v1/local/async', call, 202)['jid']}"
    while api.get(f"{path}?wait=100&results=false")["status"] == "running":
        pass
    return path


def _succeeded(api: Api, path: str, minions: list[str]) -> Any:
    job = api.another().get(path)
    done = {minion for minion, result in job["results"].items() if result["status"] == "succeeded"}
    check(job["status"] == "succeeded" and done == set(minions), job)
    return job


def _steady_turn(api: Api, path: str, minions: list[str]) -> float:
    """From one minion's result to the next one's lie four calls, and nothing of the rollout's start."""
    results = _succeeded(api, path, minions)["results"].values()
    calls = api.another().get(f"/v1/jobs?parent={path.rpartition('/')[2]}&limit=400")["items"]
    purposes = [call["purpose"] for call in calls]
    check(all(purposes.count(own) == len(minions) for own in ("before", "check", "after")), purposes)
    ends = [datetime.fromisoformat(result["ended_at"]).timestamp() for result in results]
    return (max(ends) - min(ends)) / (len(minions) - 1)


def _turns_on(rig: Rig, salt: Salt, database: str) -> Iterator[Row]:
    minions, paths = salt.minions, []
    with Gateway(rig.binary, database, salt, 0) as gateway, contextlib.closing(Bare(salt)) as bare:

        def on_bare_protocol() -> None:
            for minion in minions:
                for _ in range(CALLS_IN_A_TURN):
                    # As saltgate sends them. The master publishes a list faster than a glob.
                    bare.ping(minion, as_list=True)

        def through_saltgate() -> None:
            paths.append(_run(gateway.api, {"tgt": "*", **TURN}))

        contenders = {"saltgate": through_saltgate, BARE: on_bare_protocol}
        taken = medians(contenders, rig.size(11, 2), partial(alone, gateway, bare))
        steady = statistics.median(_steady_turn(gateway.api, path, minions) for path in paths[1:])
    floor = taken[BARE] / len(minions)
    whole = taken["saltgate"] / len(minions)
    for what, own in (("its share of the whole request", whole), ("one more turn", steady)):
        yield Row(
            f"a turn of four calls, over {len(minions)} real minions on {_name(database)}: {what}",
            f"{ms(own)} ({times(own / floor)})",
            f"{BARE} {ms(floor)}",
            "1.1 times the bare protocol",
            own <= floor * 1.1,
        )


def turns(rig: Rig) -> Iterator[Row]:
    with Salt(minions=MINIONS[: rig.size(len(MINIONS), 3)], master_config={"worker_threads": 5}) as salt:
        for database in rig.databases():
            yield from _turns_on(rig, salt, database)


def _share_a_rule(rig: Rig, database: str, minions: int, limit: dict[str, object]) -> tuple[float, float]:
    """The time until all rollouts have ended, and the gateway's processor time in it."""
    ids = [f"minion{number + 1}" for number in range(minions)]
    shares = [ids[first::ROLLOUTS] for first in range(ROLLOUTS)]
    calls = [
        {"tgt": own, "tgt_type": "list", "fun": "test.echo", "arg": ["x"], "batch": 10} for own in shares
    ]
    rules = {"rules": [{"name": RULE, "when": {"fun": "test.echo"}, "then": limit}]}
    paths: list[str] = []
    with rig.gateway(minions=minions, database=database) as gateway, ThreadPoolExecutor(ROLLOUTS) as callers:
        gateway.api.request("PUT", "/v1/rules", json.dumps(rules).encode())
        rig.settle()
        before = gateway.processor_time()
        taken = timed(lambda: paths.extend(callers.map(partial(_run, gateway.api), calls)))
        processor_time = gateway.processor_time() - before
        for path, share in zip(paths, shares, strict=True):
            job = _succeeded(gateway.api, path, share)
            check(job.get("rules") == [RULE], ("the rule did not bind it", job))
    return taken, processor_time


def shared_rule(rig: Rig) -> Iterator[Row]:
    few = rig.size(1000, 100)
    for rule, limit in LIMITS.items():
        for first, second in zip(rig.databases(), rig.databases(), strict=True):
            small, large = _share_a_rule(rig, first, few, limit), _share_a_rule(rig, second, few * 10, limit)
            measure = (
                f"{ROLLOUTS} rollouts over {few:,}, then {few * 10:,} embedded minions on {_name(first)}"
            )
            yield growth(f"{measure}, under {rule}", small[0], large[0], ms)
            yield growth("the gateway's processor time for those", small[1], large[1], ms)
