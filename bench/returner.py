"""Returns stored a second on Postgres: by saltgate, by Salt's `pgjsonb` returner, and by a bare COPY.

saltgate is timed end to end, from the first byte on the bus's socket until the last return is committed. It
stores each return, its event and its job. COPY loads those same rows into empty tables with the same
indexes. `pgjsonb` is only asked for the returns, in the tables that its manual gives.
"""

import contextlib
import io
import re
import statistics
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import psycopg2
import salt.config
import salt.loader
import salt.returners.pgjsonb

from bench.gateway import lines
from bench.generated import highstate
from bench.measure import check, timed
from bench.rig import Rig
from bench.table import Row, number, times
from lab.host import LOOPBACK

MINIONS_A_JOB = 100
ROUNDS = 3
PATIENCE = 600
TABLES = (
    *("jobs", "job_notes", "job_texts", "silent_minions", "stored_returns", "stored_events"),
    *("packed_values", "layouts", "pieces", "changes", "change_names"),
)

Event = tuple[str, dict[str, Any]]


def _events(returns: int) -> Iterator[Event]:
    """Jobs on 100 of 1,000 minions; every other one a ping, and a run of five states."""
    first = datetime.now(UTC) - timedelta(hours=1)
    for job in range(returns // MINIONS_A_JOB):
        jid = (first + timedelta(milliseconds=job)).strftime("%Y%m%d%H%M%S%f")
        minions = [f"node{(job * MINIONS_A_JOB + n) % 1000}" for n in range(MINIONS_A_JOB)]
        load = {"jid": jid, "fun": "state.apply" if job % 2 else "test.ping", "user": "root"}
        yield f"salt/job/{jid}/new", {**load, "arg": [], "tgt": "node*", "minions": minions}
        for minion in minions:
            outcome = {
                "return": highstate(minion, 5, set()) if job % 2 else True,
                "retcode": 0,
                "success": True,
            }
            yield f"salt/job/{jid}/ret/{minion}", {**load, "id": minion, "fun_args": [], **outcome}


@contextlib.contextmanager
def cursor_on(url: str) -> Iterator[Any]:
    with contextlib.closing(psycopg2.connect(url)) as connection:
        connection.autocommit = True
        yield connection.cursor()


def _one(cursor: Any, query: str) -> Any:
    cursor.execute(query)
    return cursor.fetchone()[0]


def _through_saltgate(rig: Rig, url: str, returns: int) -> float:
    pushed = lines(_events(returns))
    with rig.gateway(database=url) as gateway, cursor_on(url) as cursor:
        start = time.perf_counter()
        gateway.push(pushed)
        while _one(cursor, "SELECT coalesce(sum(succeeded), 0) FROM jobs") < returns:
            check(time.perf_counter() - start < PATIENCE, "the returns were not all stored")
            time.sleep(0.01)
        taken = time.perf_counter() - start
        check(_one(cursor, "SELECT count(*) FROM stored_returns") == returns, "not one row for each return")
    return taken


def _through_copy(url: str) -> float:
    """Loads what saltgate has left in that database once more."""
    taken = 0.0
    with cursor_on(url) as cursor:
        for table in TABLES:
            rows = io.BytesIO()
            cursor.copy_expert(f"COPY {table} TO STDOUT", rows)
            cursor.execute(f"CREATE TABLE bare_{table} (LIKE {table} INCLUDING ALL)")
            rows.seek(0)
            start = time.perf_counter()
            cursor.copy_expert(f"COPY bare_{table} FROM STDIN", rows, size=1 << 20)
            taken += time.perf_counter() - start
    return taken


def through_pgjsonb(rig: Rig, loads: list[dict[str, Any]]) -> float:
    url = rig.postgres.fresh_database()
    manual = salt.returners.pgjsonb.__doc__
    settings = {"host": LOOPBACK, "port": rig.postgres.port, "user": "postgres", "db": url.rsplit("/")[-1]}
    options = dict(salt.config.master_config(None)) | {
        f"returner.pgjsonb.{k}": v for k, v in settings.items()
    }
    store = salt.loader.returners(options, {}, whitelist=["pgjsonb"])["pgjsonb.returner"]
    with cursor_on(url) as cursor:
        cursor.execute("".join(re.findall(r"CREATE (?:TABLE|INDEX|SEQUENCE) [^;]*;", manual)))
        taken = timed(lambda: [store(load) for load in loads])
        check(_one(cursor, "SELECT count(*) FROM salt_returns") == len(loads), "pgjsonb dropped returns")
    return taken


def returner(rig: Rig) -> Iterator[Row]:
    returns, few = rig.size(100_000, 2000), rig.size(1000, 200)
    ours, copies = [], []
    for _ in range(rig.size(ROUNDS, 1)):
        url = rig.postgres.fresh_database()
        ours.append(returns / _through_saltgate(rig, url, returns))
        copies.append(returns / _through_copy(url))
    loads = [data for _, data in _events(few) if "return" in data]
    rate = statistics.median(ours)
    for peer, theirs, target, factor in (
        ("`pgjsonb`", few / through_pgjsonb(rig, loads), "100 times as many", 100),
        ("bare `COPY`", statistics.median(copies), "half as many", 0.5),
    ):
        yield Row(
            f"returns stored a second on Postgres, beside {peer}",
            f"{number(rate)} ({times(rate / theirs)})",
            f"{peer} {number(theirs)}",
            target,
            rate >= factor * theirs,
        )
