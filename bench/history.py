"""Pages of the job list, on a short history and on one ten times as long."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import partial

from bench.api import Api
from bench.gateway import Gateway, lines
from bench.measure import check, medians
from bench.rig import Rig
from bench.table import Row, ms, times
from lab.host import wait_until

MINIONS_A_JOB = 10
JOBS_A_PUSH = 500
PAGE = 50
# The oldest jobs differ from the rest in every field, so a filter that scans has the whole history to read.
RARE_JOBS = 100
FIRST_JOB = datetime.now(UTC) - timedelta(days=7)


def _time(job: int) -> datetime:
    return FIRST_JOB + timedelta(seconds=job)


def _jid(job: int) -> str:
    return _time(job).strftime("%Y%m%d%H%M%S%f")


def _events(job: int, fleet: int) -> Iterator[tuple[str, object]]:
    jid, rare = _jid(job), job < RARE_JOBS
    minions = [
        f"rare{n}" if rare else f"node{(job * MINIONS_A_JOB + n) % fleet}" for n in range(MINIONS_A_JOB)
    ]
    load = {"jid": jid, "fun": "rare.call" if rare else "test.ping", "user": "rare" if rare else "root"}
    yield f"salt/job/{jid}/new", {**load, "arg": [], "tgt": minions, "tgt_type": "list", "minions": minions}
    for minion in minions:
        outcome = {"return": True, "retcode": int(rare), "success": not rare}
        yield f"salt/job/{jid}/ret/{minion}", {**load, "id": minion, "fun_args": [], **outcome}


def _rare_kinds() -> Iterator[tuple[str, object]]:
    """Runner jobs and minions' own jobs, from before all others."""
    for job in range(-2 * RARE_JOBS, 0, 2):
        outcome = {"return": True, "success": True}
        runner = {"jid": _jid(job), "fun": "runner.manage.up", "user": "root", "fun_args": []}
        yield f"salt/run/{_jid(job)}/new", runner
        yield f"salt/run/{_jid(job)}/ret", runner | outcome
        own = {"jid": _jid(job + 1), "id": "node0", "fun": "state.apply", "fun_args": [], "retcode": 0}
        yield f"salt/job/{_jid(job + 1)}/ret/node0", own | outcome


def _has_ended(api: Api, job: int) -> bool:
    newest = api.get(f"/v1/jobs?limit=1&until={_time(job + 1):%Y-%m-%dT%H:%M:%S}Z")["items"]
    return bool(newest) and newest[0]["jid"] == _jid(job) and newest[0]["status"] != "running"


def _fill(gateway: Gateway, returns: int, fleet: int) -> None:
    """Through the bus, as real history comes, and never far ahead of the store."""
    api, jobs = gateway.api.another(), returns // MINIONS_A_JOB
    gateway.push(lines(_rare_kinds()))
    for first in range(0, jobs + 2 * JOBS_A_PUSH, JOBS_A_PUSH):
        pushed = range(first, min(first + JOBS_A_PUSH, jobs))
        gateway.push(lines(event for job in pushed for event in _events(job, fleet)))
        if (due := first - JOBS_A_PUSH - 1) > 0:
            wait_until("pushed jobs to be stored", partial(_has_ended, api, due))


def _page(api: Api, query: str) -> None:
    page = api.get(f"/v1/jobs?limit={PAGE}&{query}")
    check(len(page["items"]) == (0 if "running" in query else PAGE), f"{query} does not fill a page")


def job_pages(rig: Rig) -> Iterator[Row]:
    few = rig.size(100_000, 5000)
    fleet = few // 100  # Each minion has enough jobs to fill a page in both histories.
    early = f"{_time(2 * RARE_JOBS):%Y-%m-%dT%H:%M:%S}Z"
    filters = {
        "status": ["succeeded", "failed", "running"],
        "fun": ["test.ping", "rare.call"],
        "minion": ["node7", "rare7"],
        "user": ["root", "rare"],
        "client": ["local", "runner"],
        "origin": ["master", "minion"],
        "since": [early],
        "until": [early],
    }
    with rig.gateway() as short, rig.gateway() as long:
        for gateway, returns in ((short, few), (long, few * 10)):
            _fill(gateway, returns, fleet)
            rig.postgres.sql(gateway.database, "ANALYZE")  # As autovacuum does, had the history taken days.
        apis = {"short": short.api.another(), "long": long.api.another()}
        filters["cursor"] = [apis["short"].get(f"/v1/jobs?limit={PAGE}&until={early}")["next"]]
        for name, values in filters.items():
            pairs = [
                medians(
                    {size: partial(_page, api, f"{name}={value}") for size, api in apis.items()},
                    rig.size(31, 3),
                )
                for value in values
            ]
            worst = max(pairs, key=lambda pair: pair["long"] / pair["short"])
            ratio = worst["long"] / worst["short"]
            yield Row(
                f"a page of `/v1/jobs` by `{name}`, {few * 10:,} returns stored",
                f"{ms(worst['long'])} ({times(ratio)})",
                f"with {few:,} returns {ms(worst['short'])}",
                "twice at most",
                ratio <= 2,
            )
