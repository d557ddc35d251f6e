"""An incident's questions, on a month of history and on a tenth of that."""

import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlencode

from bench.api import Api
from bench.gateway import Gateway
from bench.inventory import BesideFiles, wait_for_grains
from bench.measure import check, medians, timed, wrk
from bench.month import MASTER, RARE, Month
from bench.rig import Rig
from bench.scheduled import STATES
from bench.store import Store
from bench.table import Row, mib, ms, times

PAGE = 50
DAYS = 29
AUDITORS = 6
REPEATS = 100
# For each route: what tells its items apart, and the query for that of the newest rows with a condition.
ANSWERS = {
    "changes": (None, "SELECT change FROM changes WHERE {} ORDER BY changed_at DESC, place DESC"),
    "jobs": ("jid", "SELECT jid FROM jobs WHERE origin = 'api' AND {} ORDER BY jid DESC"),
    "audit": ("id", "SELECT id FROM audit WHERE {} ORDER BY id DESC"),
}


class Question(NamedTuple):
    route: str
    filter: str
    # What kind of value this is.
    case: str
    value: str
    # The same in SQL.
    condition: str


def _times(store: Store, route: str, column: str) -> Iterator[Question]:
    """A time near each end of the history."""
    for case, order in (("an early time", "ASC"), ("a late time", "DESC")):
        (key,) = store.column(f"SELECT {column} FROM {route} ORDER BY {column} {order} LIMIT 1 OFFSET 100")
        micros, bound = (int(key[:16], 16), f"'{key[:16]}'") if route == "audit" else (int(key), key)
        moment = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=micros)
        for name, sign in (("since", ">="), ("until", "<")):
            yield Question(route, name, case, f"{moment:%Y-%m-%dT%H:%M:%S.%fZ}", f"{column} {sign} {bound}")


def _of_changes(store: Store) -> Iterator[Question]:
    question = partial(Question, "changes")
    for field, rare, glob in (
        ("minion", f"{RARE}.example.com", "web*"),
        ("name", f"/opt/{RARE}/app.conf", "/etc/*"),
        ("sls", f"{RARE}.file", "*.file"),
    ):
        (common,) = store.column(
            f"SELECT {field} FROM changes WHERE sls IS NOT NULL GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 1"
        )
        for case, value in (("a common value", common), ("a rare value", rare)):
            yield question(field, case, value, f"{field} = '{value}'")
        for case, value in (("a wide glob", glob), ("a narrow glob", f"*{RARE}*")):
            yield question(field, case, value, f"{field} LIKE '{value.replace('*', '%')}'")
    yield question("kind", "a common value", "state", "outcome <> 'grain'")
    yield question("kind", "a rare value", "grain", "outcome = 'grain'")
    for field, common, rare in (("outcome", "changed", "failed"), ("master", MASTER, RARE)):
        for case, value in (("a common value", common), ("a rare value", rare)):
            yield question(field, case, value, f"{field} = '{value}'")
    yield from _times(store, "changes", "changed_at")


def _of_jobs(store: Store) -> Iterator[Question]:
    (oldest,) = store.column("SELECT load FROM jobs WHERE origin = 'api' ORDER BY jid LIMIT 1")
    ticket = json.loads(oldest)["metadata"]["ticket"]
    for case, key, value in (("a common value", "team", "web"), ("a rare value", "ticket", ticket)):
        condition = f"""CAST(load AS TEXT) LIKE '%"{key}":"{value}"%'"""
        yield Question("jobs", "metadata", case, f"{key}:{value}", condition)
    for case, text in (("a common value", "restart nginx"), ("a rare value", f"build{ticket[3:]}.")):
        yield Question("jobs", "search", case, text, f"CAST(load AS TEXT) LIKE '%{text}%'")


def _of_audit(store: Store) -> Iterator[Question]:
    question = partial(Question, "audit")
    for case, user, what, minion in (
        ("a common value", "user7", "call", "minion17"),
        ("a rare value", RARE, "logout", RARE),
    ):
        yield question("user", case, user, f"username = '{user}'")
        yield question("what", case, what, f"what = '{what}'")
        targets = (
            f"""SELECT digest FROM audit_members WHERE minion = '"{minion}"' UNION SELECT '"{minion}"'"""
        )
        calls = f"SELECT id FROM audit_targets WHERE target IN ({targets}) ORDER BY id DESC LIMIT {PAGE}"
        yield question("minion", case, minion, f"id IN ({calls})")
    for case, end in (("the oldest job", "min"), ("the newest job", "max")):
        (jid,) = store.column(f"SELECT {end}(jid) FROM audit WHERE jid IS NOT NULL")
        yield question("jid", case, jid, f"jid = '{jid}'")
    yield from _times(store, "audit", "id")


def _path(question: Question) -> str:
    return f"/v1/{question.route}?{urlencode({question.filter: question.value, 'limit': PAGE})}"


def _page(api: Api, path: str) -> list[Any]:
    """A search may give short pages, and then its next ones count too."""
    page = api.get(path)
    items = page["items"]
    while len(items) < PAGE and page["next"]:
        page = api.get(f"{path}&cursor={page['next']}")
        items += page["items"]
    return list(items[:PAGE])


def _checked_questions(store: Store) -> list[Question]:
    questions = [*_of_changes(store), *_of_jobs(store), *_of_audit(store)]
    for question in questions:
        key, query = ANSWERS[question.route]
        stored = store.column(f"{query.format(question.condition)} LIMIT {PAGE}")
        items = _page(store.gateway.api.another(), _path(question))
        is_right = [item[key] for item in items] == stored if key else items == list(map(json.loads, stored))
        check(
            stored and is_right, f"{question} gives {len(items)} items, not the {len(stored)} that SQL does"
        )
    return questions


def _filters(rig: Rig, tenth: Store, whole: Store) -> Iterator[Row]:
    found: dict[tuple[str, str], list[tuple[float, float, str]]] = {}
    pairs = list(zip(_checked_questions(tenth), _checked_questions(whole), strict=True))
    rig.settle()
    for small, large in pairs:
        asked = {"tenth": (tenth, small), "whole": (whole, large)}
        taken = medians(
            {
                size: partial(_page, store.gateway.api.another(), _path(question))
                for size, (store, question) in asked.items()
            },
            rig.size(11, 1),
        )
        figures = (taken["whole"], taken["whole"] / taken["tenth"], large.case)
        found.setdefault((large.route, large.filter), []).append(figures)
    for (route, name), cases in found.items():
        seconds, _, slowest = max(cases)
        _, ratio, steepest = max(cases, key=lambda case: case[1])
        yield Row(
            f"`/v1/{route}` by `{name}`, on {whole.name}",
            f"{ms(seconds)} for {slowest}; {times(ratio)} a tenth's for {steepest}",
            "",
            "100 ms, and twice at most",
            seconds <= 0.1 and ratio <= 2,
        )


def _beside_auditors(rig: Rig, store: Store) -> Row:
    api, slowest = store.gateway.api.another(), {"/v1/jobs": 0.0, "/readyz": 0.0}
    with ThreadPoolExecutor(1) as pool:
        url = f"{api.url}/v1/audit?minion=minion17&limit=1000"
        auditors = pool.submit(wrk, url, api.token, AUDITORS, rig.size(5, 2))
        while not auditors.done():
            for path in slowest:
                slowest[path] = max(slowest[path], timed(partial(api.get, path)))
            time.sleep(0.02)
        check(auditors.result() > 0, "no audit query was answered")
    return Row(
        f"the slowest other request while six audit queries by `minion` run, on {store.name}",
        "; ".join(f"`{path}` {ms(seconds)}" for path, seconds in slowest.items()),
        "",
        "1 s, and no 503",
        max(slowest.values()) <= 1,
    )


def _wide_csv(rig: Rig) -> Row:
    minions, path = rig.size(5000, 100), f"/v1/minions?grains={','.join(['cpu_flags'] * REPEATS)}"
    with BesideFiles(rig.binary, rig.postgres.fresh_database(), None, minions, [], MASTER) as gateway:
        wait_for_grains(gateway, minions)
        rig.settle()
        gateway.forget_peak_memory()
        idle, size, rows = gateway.memory(), 0, 0
        for chunk in gateway.api.chunks(path, "text/csv"):
            size, rows = size + len(chunk), rows + chunk.count(b"\n")
        check(rows == 1 + minions and size > 1000 * minions, (rows, size))
        memory = max(gateway.peak_memory() - idle, 0)
    return Row(
        f"peak memory above idle for a CSV of {minions:,} minions that names a large grain {REPEATS} times",
        f"{mib(memory)}, for {mib(size)} of CSV",
        "",
        "under 100 MiB",
        memory < 100 << 20,
    )


def history_queries(rig: Rig) -> Iterator[Row]:
    minions, records = rig.size(1000, 200), rig.size(2_000_000, 80_000)
    runs = minions * rig.size(48 * 30, 100)
    sample = Month.sample(minions, rig.size(2, 1), rig.size(STATES, 20))
    for databases in zip(rig.databases(), rig.databases(), strict=True):
        short, long = (
            Gateway(rig.binary, own, None, minions, [f"--master-name={MASTER}"]) for own in databases
        )
        with short, long:
            tenth, whole = Store(short), Store(long)
            months = [
                Month(tenth, minions, runs // 10, records // 10, DAYS / 10),
                Month(whole, minions, runs, records, DAYS),
            ]
            with ThreadPoolExecutor(len(months)) as pool:
                list(pool.map(lambda month: month.fill(sample), months))
            yield from _filters(rig, tenth, whole)
            yield _beside_auditors(rig, whole)
        if not whole.is_sqlite:
            for database in databases:
                rig.postgres.drop_database(database)
    yield _wide_csv(rig)
